//! Follows a Python program's imports through the repository.
//!
//! Where Python looks depends on installs, `PYTHONPATH` and `sys.path`, which only running would tell. So a name is
//! looked up in every folder that is not itself a package, and the folders near the program win.

use std::{
    cell::RefCell,
    collections::{BTreeSet, HashMap},
    rc::Rc,
};

use super::source::Source;
use crate::{
    discover::Project,
    inputs::{Inputs, Manifests, Reach},
    paths,
};

const HOW: &str = "a Python module that it imports";

/// The repository's Python files.
pub struct Modules {
    /// For each name of a module or folder, the folders that hold one.
    holders: HashMap<String, BTreeSet<String>>,
    sources: RefCell<HashMap<String, Option<Rc<Source>>>>,
}

impl Modules {
    fn new(manifests: &Manifests) -> Self {
        let mut holders: HashMap<String, BTreeSet<String>> = HashMap::new();
        for module in manifests.files_now_or_before().filter_map(|file| file.strip_suffix(".py")) {
            if paths::file_name(module).starts_with("__") && !module.ends_with("__init__") {
                continue;
            }
            for path in paths::ancestors(module.trim_end_matches("/__init__")) {
                let folders = holders.entry(paths::file_name(path).to_owned()).or_default();
                if !folders.insert(paths::parent(path).to_owned()) {
                    break;
                }
            }
        }
        Self { holders, sources: RefCell::default() }
    }

    /// `None` if the file cannot be read.
    fn source(&self, manifests: &Manifests, file: &str) -> Option<Rc<Source>> {
        let read = || Some(Rc::new(Source::scan(&manifests.tree.read(file).ok()?)));
        self.sources.borrow_mut().entry(file.to_owned()).or_insert_with(read).clone()
    }
}

/// The files that run when the dotted `name` is imported from the folder `root`: each package's, then the module's.
fn files_of(manifests: &Manifests, root: &str, name: &str) -> Vec<String> {
    let mut files = Vec::new();
    let mut path = root.to_owned();
    for part in name.split('.') {
        if part == "*" {
            // A package's `__all__` may name any of its modules.
            files.extend(manifests.tree.children(&path).filter(|file| file.ends_with(".py")).map(str::to_owned));
            break;
        }
        path = paths::join(&path, part);
        let candidates = [format!("{path}/__init__.py"), format!("{path}.py")];
        files.extend(candidates.into_iter().filter(|file| manifests.is_or_was(file)));
    }
    files
}

fn resolve_relative(manifests: &Manifests, importer: &str, name: &str) -> Vec<String> {
    let rest = name.trim_start_matches('.');
    let Some(package) = paths::ancestors(importer).nth(name.len() - rest.len()) else { return Vec::new() };
    let mut files = files_of(manifests, package, rest);
    files.extend(Some(paths::join(package, "__init__.py")).filter(|file| manifests.is_or_was(file)));
    files
}

fn resolve(manifests: &Manifests, modules: &Modules, program_dir: &str, name: &str) -> Vec<String> {
    let top = name.split('.').next().unwrap_or(name);
    let Some(holders) = modules.holders.get(top) else { return Vec::new() };
    let own = files_of(manifests, program_dir, name);
    // A folder with no `__init__.py` can be one part of a package, and then hides nothing.
    let hides_others = !files_of(manifests, program_dir, top).is_empty();
    if hides_others {
        return own;
    }
    let search = |roots: Vec<&String>| {
        let mut files = Vec::new();
        for root in roots {
            if !manifests.tree.has(&paths::join(root, "__init__.py")) {
                files.extend(files_of(manifests, root, name));
            }
        }
        files
    };
    let near = paths::ancestors(program_dir).flat_map(|dir| [dir.to_owned(), paths::join(dir, "src")]);
    let mut files = search(near.filter_map(|root| holders.get(&root)).collect());
    if files.is_empty() {
        files = search(holders.iter().collect());
    }
    if files.is_empty() {
        // A stray `__init__.py` does not keep a folder off the search path.
        files = paths::ancestors(program_dir).flat_map(|root| files_of(manifests, root, name)).collect();
    }
    files.extend(own);
    files
}

fn entry_files(manifests: &Manifests, project: &Project, dir: &str) -> Vec<String> {
    let tree = manifests.tree;
    let main = if dir == project.main { paths::join(dir, "__main__.py") } else { project.main.clone() };
    if tree.has(&main) {
        return vec![main];
    }
    tree.under(dir).filter(|file| file.ends_with(".py")).map(str::to_owned).collect()
}

pub fn collect(manifests: &Manifests, project: &Project, inputs: &mut Inputs) {
    let tree = manifests.tree;
    let modules = manifests.python.get_or_init(|| Modules::new(manifests));
    let dir = project.program_dir(tree);
    let mut waiting = entry_files(manifests, project, dir);
    let mut seen: BTreeSet<String> = waiting.iter().cloned().collect();
    let mut resolved = BTreeSet::new();
    while let Some(file) = waiting.pop() {
        let source = modules.source(manifests, &file);
        if tree.has(&file) && source.as_ref().is_none_or(|source| source.is_dynamic) {
            inputs.add("", Reach::Python, "it has an import that cannot be followed, so any Python file may affect it");
        }
        let Some(source) = source else { continue };
        if source.reads_data && paths::parent(&file) != dir {
            inputs.add(paths::parent(&file), Reach::Data, "a Python module that it imports may read it");
        }
        for name in &source.imports {
            let files = if name.starts_with('.') {
                resolve_relative(manifests, &file, name)
            } else if resolved.insert(name.clone()) {
                resolve(manifests, modules, dir, name)
            } else {
                continue;
            };
            for file in files {
                if seen.insert(file.clone()) {
                    inputs.file(&file, HOW);
                    waiting.push(file);
                }
            }
        }
    }
}
