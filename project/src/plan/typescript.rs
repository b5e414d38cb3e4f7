//! Which TypeScript projects to compile, and which only to check.

use std::collections::BTreeSet;

use crate::{discover::Project, inputs::Manifests, paths};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TypeScript {
    /// Where to look for the project's own compiler, upwards.
    pub dir: String,
    /// tsconfig files for `tsc --build`, in order.
    pub build: Vec<String>,
    /// The tsconfig of a program that runs through ts-node. It is checked, and nothing is emitted.
    pub check: Option<String>,
    /// Of every project that is compiled: its output folder, and the source files that can explain what is in it.
    pub outputs: Vec<(String, Vec<String>)>,
}

pub fn detect(manifests: &Manifests, project: &Project) -> Option<TypeScript> {
    let tree = manifests.tree;
    let (entry, own) = (manifests.entry(project), manifests.tsconfig(project));
    let compiled = project.options.typescript == Some(false) || (entry.ends_with("js") && !tree.has(&entry));
    let mut build = Vec::new();
    if let Some(package) = tree.nearest(paths::parent(&entry), &["package.json"]) {
        unbuilt_dependencies(manifests, paths::parent(&package), &mut BTreeSet::new(), &mut build);
    }
    match &own {
        Some(own) if compiled => build.push(own.clone()),
        Some(own) => build.extend(manifests.references(own)),
        None => {}
    }
    // `tsc --build` follows references itself.
    let referenced = closure(manifests, build.iter().flat_map(|file| manifests.references(file)).collect());
    let mut listed = BTreeSet::new();
    build.retain(|file| (!referenced.contains(file) || own.as_ref() == Some(file)) && listed.insert(file.clone()));
    let has_typescript = |file: &String| tree.under(paths::parent(file)).any(|source| source.ends_with(".ts"));
    let check = own.clone().filter(|own| !compiled && has_typescript(own));
    let outputs = closure(manifests, build.clone()).into_iter().filter_map(|file| {
        let dir = paths::parent(&file);
        let out = paths::resolve(dir, manifests.get(&file)?["compilerOptions"]["outDir"].as_str()?)?;
        let is_private = paths::within(dir, &out).is_some_and(|inner| !inner.is_empty());
        is_private.then(|| (out, tree.under(dir).map(str::to_owned).collect()))
    });
    let outputs = outputs.collect();
    let dir = own.as_deref().map_or(project.program_dir(tree), paths::parent).to_owned();
    (!build.is_empty() || check.is_some()).then_some(TypeScript { dir, build, check, outputs })
}

fn closure(manifests: &Manifests, mut files: Vec<String>) -> BTreeSet<String> {
    let mut all = BTreeSet::new();
    while let Some(file) = files.pop() {
        if all.insert(file.clone()) {
            files.extend(manifests.references(&file));
        }
    }
    all
}

/// Workspace packages that are loaded from compiler output, deepest first. Many have no reference pointing at them.
fn unbuilt_dependencies(manifests: &Manifests, dir: &str, seen: &mut BTreeSet<String>, build: &mut Vec<String>) {
    for dependency in manifests.local_dependencies(dir) {
        if !seen.insert(dependency.clone()) {
            continue;
        }
        unbuilt_dependencies(manifests, &dependency, seen, build);
        let manifest = manifests.get(&paths::join(&dependency, "package.json"));
        let main = manifest.and_then(|manifest| paths::resolve(&dependency, manifest["main"].as_str()?));
        let tsconfig = paths::join(&dependency, "tsconfig.json");
        let loads_source = main.map_or(manifests.tree.has(&paths::join(&dependency, "index.ts")), |main| {
            main.ends_with(".ts") && manifests.tree.has(&main)
        });
        if manifests.tree.has(&tsconfig) && !loads_source {
            build.push(tsconfig);
        }
    }
}
