//! Which TypeScript projects to compile, and which only to check.

use std::collections::BTreeSet;

use crate::{
    discover::Project,
    inputs::{Manifests, node},
    paths,
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TypeScript {
    /// Where to look for the project's own compiler, upwards.
    pub dir: String,
    /// tsconfig files for `tsc --build`, in order.
    pub build: Vec<String>,
    /// For a program that runs through Pulumi's ts-node. Nothing is emitted.
    pub check: Option<Check>,
    /// Of every project that is compiled: its output folder, and the source files that can explain what is in it.
    pub outputs: Vec<(String, Vec<String>)>,
}

/// What Pulumi's Node host would start.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Check {
    /// The folder that the program runs in.
    pub dir: String,
    /// The entry file in it, or `.`.
    pub main: String,
    /// The project's `tsconfig` option.
    pub tsconfig: Option<String>,
}

/// How the program's TypeScript gets to run.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Loader {
    /// Node runs the compiler's output.
    Compiler,
    PulumisTsNode,
    /// One of the project's choice, such as tsx, or Node itself.
    Other,
}

fn loader(manifests: &Manifests, project: &Project) -> Loader {
    let tree = manifests.tree;
    let entry = manifests.entry(project);
    let dir = project.program_dir(tree);
    let arguments = project.options.nodeargs.as_deref().unwrap_or_default();
    let signs = ["tsx", "ts-node", "swc", "esbuild", "jiti", "loader", "-types"];
    let has_loader = signs.iter().any(|sign| arguments.contains(sign));
    let package = tree.nearest(dir, &["package.json"]).and_then(|file| manifests.get(&file));
    let is_module = package.as_ref().is_some_and(|package| package["type"] == "module");
    let names_entry =
        dir != project.main || package.as_deref().and_then(node::main_of).is_some_and(|main| main.ends_with("ts"));
    if entry.ends_with("js") && !tree.has(&entry) {
        Loader::Compiler
    } else if has_loader {
        Loader::Other
    } else if project.options.typescript == Some(false) {
        if names_entry && entry.ends_with("ts") { Loader::Other } else { Loader::Compiler }
    } else if is_module || arguments.contains("-r") || arguments.contains("--import") {
        Loader::Other
    } else {
        Loader::PulumisTsNode
    }
}

pub fn detect(manifests: &Manifests, project: &Project) -> Option<TypeScript> {
    let tree = manifests.tree;
    let program_dir = project.program_dir(tree);
    let entry = manifests.entry(project);
    let loader = loader(manifests, project);
    // A tsconfig above the project is another program's, unless that compiles this one too.
    let is_own = |file: &String| {
        loader == Loader::Compiler
            || project.options.tsconfig.is_some()
            || [&project.dir, program_dir].iter().any(|dir| paths::within(dir, file).is_some())
    };
    let own = manifests.tsconfig(project).filter(is_own);
    let mut build = Vec::new();
    if let Some(package) = tree.nearest(paths::parent(&entry), &["package.json"]) {
        unbuilt_dependencies(manifests, paths::parent(&package), &mut BTreeSet::new(), &mut build);
    }
    match &own {
        Some(own) if loader == Loader::Compiler => build.push(own.clone()),
        Some(own) => build.extend(manifests.references(own)),
        None => {}
    }
    // `tsc --build` follows references itself.
    let referenced = closure(manifests, build.iter().flat_map(|file| manifests.references(file)).collect());
    let mut listed = BTreeSet::new();
    build.retain(|file| (!referenced.contains(file) || own.as_ref() == Some(file)) && listed.insert(file.clone()));
    let check = (loader == Loader::PulumisTsNode && entry.ends_with("ts")).then(|| Check {
        dir: program_dir.to_owned(),
        main: if program_dir == project.main { "." } else { paths::file_name(&project.main) }.to_owned(),
        tsconfig: project.options.tsconfig.clone(),
    });
    let outputs = closure(manifests, build.clone()).into_iter().filter_map(|file| {
        let dir = paths::parent(&file);
        let out = paths::resolve(dir, manifests.get(&file)?["compilerOptions"]["outDir"].as_str()?)?;
        let is_private = paths::within(dir, &out).is_some_and(|inner| !inner.is_empty());
        is_private.then(|| (out, tree.under(dir).map(str::to_owned).collect()))
    });
    let outputs = outputs.collect();
    let dir = own.as_deref().map_or(program_dir, paths::parent).to_owned();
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
        let main = manifest.and_then(|manifest| paths::resolve(&dependency, node::main_of(&manifest)?));
        let tsconfig = paths::join(&dependency, "tsconfig.json");
        let loads_source = main.map_or(manifests.tree.has(&paths::join(&dependency, "index.ts")), |main| {
            let is_compiled = main.strip_suffix(".js").is_some_and(|stem| manifests.tree.has(&format!("{stem}.ts")));
            manifests.tree.has(&main) && (main.ends_with("ts") || !is_compiled && !has_out_dir(manifests, &tsconfig))
        });
        if manifests.tree.has(&tsconfig) && !loads_source {
            build.push(tsconfig);
        }
    }
}

fn has_out_dir(manifests: &Manifests, tsconfig: &str) -> bool {
    manifests.get(tsconfig).is_some_and(|config| config["compilerOptions"]["outDir"].is_string())
}
