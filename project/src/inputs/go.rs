//! Go: the packages that a program imports from its own module, from `replace` targets and from `go.work`.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use super::{Inputs, Manifests, Reach};
use crate::paths;

#[derive(Default)]
pub struct Package {
    imports: BTreeSet<String>,
    embeds: bool,
    unreadable: bool,
}

/// What a program imports from outside the repository, and the module versions that it requires.
#[derive(Default)]
pub struct External {
    pub imports: BTreeSet<String>,
    pub versions: BTreeMap<String, String>,
}

/// The lines of `go.mod` or `go.work` as words, with the directive of a block put before each of its lines.
fn directives(text: &str) -> Vec<Vec<String>> {
    let mut lines = Vec::new();
    let mut block = None::<String>;
    for line in text.lines() {
        let line = line.split("//").next().unwrap_or_default().replace('(', " ( ").replace('`', "\"");
        let quoted_or_not = line.split('"').enumerate();
        let words = quoted_or_not
            .flat_map(|(index, part)| if index % 2 == 1 { vec![part] } else { part.split_whitespace().collect() });
        match &words.map(str::to_owned).collect::<Vec<_>>()[..] {
            [] => {}
            [directive, open] if open == "(" => block = Some(directive.clone()),
            [close] if close == ")" => block = None,
            words => lines.push(block.iter().chain(words).cloned().collect()),
        }
    }
    lines
}

/// The quoted paths before a file's first declaration, which is where Go requires imports to be.
fn imports(mut source: &str) -> Vec<String> {
    let mut found = Vec::new();
    let past = |text: &str, end: &str| text.find(end).map_or(text.len(), |at| at + end.len());
    while let Some(first) = source.chars().next() {
        let length = match first {
            '/' if source.starts_with("//") => past(source, "\n"),
            '/' if source.starts_with("/*") => past(source, "*/"),
            '"' | '`' => {
                let length = 1 + past(&source[1..], &source[..1]);
                found.push(source[..length].trim_matches(first).to_owned());
                length
            }
            _ if first.is_alphanumeric() => {
                let length = source.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(source.len());
                if matches!(&source[..length], "func" | "type" | "var" | "const") {
                    break;
                }
                length
            }
            _ => first.len_utf8(),
        };
        source = &source[length..];
    }
    found
}

impl Manifests<'_> {
    fn go_package(&self, dir: &str) -> Rc<Package> {
        let read = || {
            let mut package = Package::default();
            for file in self.tree.children(dir).filter(|file| file.ends_with(".go") && !file.ends_with("_test.go")) {
                match self.tree.read(file) {
                    Ok(source) => {
                        package.imports.extend(imports(&source));
                        package.embeds |= source.contains("//go:embed");
                    }
                    Err(_) => package.unreadable = true,
                }
            }
            Rc::new(package)
        };
        self.go_packages.borrow_mut().entry(dir.to_owned()).or_insert_with(read).clone()
    }
}

pub fn collect(manifests: &Manifests, dir: &str, inputs: &mut Inputs) -> External {
    let tree = manifests.tree;
    inputs.upwards(dir, &["go.work", "go.work.sum"], "its Go workspace");
    let mut external = External::default();
    // Module path to folder, for the modules in this repository.
    let mut modules: BTreeMap<String, String> = BTreeMap::new();
    let mut files: Vec<String> =
        tree.nearest(dir, &["go.work"]).into_iter().chain(tree.nearest(dir, &["go.mod"])).collect();
    let mut seen = BTreeSet::new();
    while let Some(file) = files.pop() {
        if !seen.insert(file.clone()) {
            continue;
        }
        let at = paths::parent(&file);
        for name in ["go.mod", "go.sum", "vendor"] {
            inputs.file(&paths::join(at, name), "its Go module");
        }
        for words in directives(&tree.read(&file).unwrap_or_default()) {
            match &words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
                ["module", name] => {
                    modules.entry((*name).to_owned()).or_insert(at.to_owned());
                }
                ["require", name, version, ..] => {
                    external.versions.entry((*name).to_owned()).or_insert((*version).to_owned());
                }
                ["use", path] => files.extend(paths::resolve(at, path).map(|dir| paths::join(&dir, "go.mod"))),
                ["replace", name, .., "=>", path] if path.starts_with('.') => {
                    let Some(target) = paths::resolve(at, path) else { continue };
                    files.push(paths::join(&target, "go.mod"));
                    modules.insert((*name).to_owned(), target);
                }
                _ => {}
            }
        }
    }
    let mut packages = vec![dir.to_owned()];
    let mut seen = BTreeSet::new();
    while let Some(dir) = packages.pop() {
        if !seen.insert(dir.clone()) {
            continue;
        }
        let package = manifests.go_package(&dir);
        if package.unreadable {
            inputs.doubt();
        }
        if seen.len() > 1 {
            inputs.add(&dir, if package.embeds { Reach::Deep } else { Reach::Flat }, "a Go package that it imports");
        }
        for import in &package.imports {
            let local = paths::ancestors(import)
                .find_map(|name| paths::resolve(modules.get(name)?, paths::within(name, import)?));
            match local {
                Some(dir) => packages.push(dir),
                None => {
                    external.imports.insert(import.clone());
                }
            }
        }
    }
    external
}
