//! Node: workspace and `file:` dependencies, TypeScript's references and `extends`, and lock files.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;

use super::{Inputs, Manifests, Reach, fixed_part, strings};
use crate::{discover::Project, paths};

pub const LOCK_FILES: [&str; 6] =
    ["pnpm-lock.yaml", "yarn.lock", "npm-shrinkwrap.json", "package-lock.json", "bun.lock", "bun.lockb"];
pub const INSTALL_FILES: [&str; 5] = ["package.json", ".npmrc", ".yarnrc", ".yarnrc.yml", "pnpm-workspace.yaml"];
const DEPENDENCY_KEYS: [&str; 4] = ["dependencies", "devDependencies", "peerDependencies", "optionalDependencies"];

/// The file that a package is loaded from. `exports` comes before `main`.
pub fn main_of(package: &Value) -> Option<&str> {
    let exports = &package["exports"];
    let mut entry = exports.get(".").unwrap_or(exports);
    while let Some(inner) = ["default", "require", "import"].iter().find_map(|condition| entry.get(condition)) {
        entry = inner;
    }
    entry.as_str().or(package["main"].as_str())
}

/// The folder that a dependency's version names. `workspace:*` and `workspace:^1` name none.
fn local_path(version: &str) -> Option<&str> {
    for scheme in ["file:", "link:", "portal:"] {
        if let Some(path) = version.strip_prefix(scheme) {
            return Some(path);
        }
    }
    let path = version.strip_prefix("workspace:").unwrap_or(version);
    path.starts_with('.').then_some(path)
}

impl Manifests<'_> {
    /// The folders of the repository's packages that have `name`.
    fn packages_named(&self, name: &str) -> &[String] {
        let index = self.packages.get_or_init(|| {
            let mut index: HashMap<String, Vec<String>> = HashMap::new();
            for file in self
                .tree
                .under("")
                .filter(|path| paths::file_name(path) == "package.json" && !path.contains("node_modules/"))
            {
                if let Some(name) = self.get(file).and_then(|manifest| Some(manifest["name"].as_str()?.to_owned())) {
                    index.entry(name).or_default().push(paths::parent(file).to_owned());
                }
            }
            index
        });
        index.get(name).map_or(&[], Vec::as_slice)
    }

    /// The packages of this repository that the one in `dir` depends on directly.
    pub fn local_dependencies(&self, dir: &str) -> Vec<String> {
        let Some(manifest) = self.get(&paths::join(dir, "package.json")) else { return Vec::new() };
        let workspace = |dir: &str| self.tree.nearest(dir, &LOCK_FILES);
        let mut found = Vec::new();
        for (name, version) in DEPENDENCY_KEYS.iter().filter_map(|key| manifest[key].as_object()).flatten() {
            let version = version.as_str().unwrap_or_default();
            match local_path(version) {
                Some(path) => found.extend(paths::resolve(dir, path)),
                None => found.extend(
                    self.packages_named(name).iter().filter(|other| workspace(other) == workspace(dir)).cloned(),
                ),
            }
        }
        found
    }

    /// The tsconfig files that `file` references directly.
    pub fn references(&self, file: &str) -> Vec<String> {
        let Some(config) = self.get(file) else { return Vec::new() };
        let listed = config["references"].as_array().into_iter().flatten();
        let targets = listed.filter_map(|reference| paths::resolve(paths::parent(file), reference["path"].as_str()?));
        targets.map(|path| if path.ends_with(".json") { path } else { paths::join(&path, "tsconfig.json") }).collect()
    }

    /// The file that Node starts with: `main` of the project, or of its package. It may not be built yet.
    pub fn entry(&self, project: &Project) -> String {
        let dir = project.program_dir(self.tree);
        if dir != project.main {
            return project.main.clone();
        }
        let package = self.get(&paths::join(dir, "package.json"));
        let main = package.and_then(|package| paths::resolve(dir, main_of(&package)?));
        let typescript = paths::join(dir, "index.ts");
        match main {
            // Templates leave `"main": "index.js"` beside an `index.ts`, which ts-node then loads.
            Some(main) if main != paths::join(dir, "index.js") => main,
            _ if self.tree.has(&typescript) => typescript,
            _ => paths::join(dir, "index.js"),
        }
    }

    /// The tsconfig that governs the program: the one that it names, or the nearest to its entry.
    pub fn tsconfig(&self, project: &Project) -> Option<String> {
        let dir = project.program_dir(self.tree);
        let named = project.options.tsconfig.as_ref().and_then(|path| paths::resolve(dir, path));
        let nearest = self.tree.nearest(paths::parent(&self.entry(project)), &["tsconfig.json"]);
        let package = self.tree.nearest(dir, &["package.json"]);
        let top = package.as_deref().map_or(project.dir.as_str(), paths::parent);
        named
            .or(nearest
                .filter(|file| paths::within(top, file).is_some() || paths::within(&project.dir, file).is_some()))
    }
}

pub fn collect(manifests: &Manifests, project: &Project, inputs: &mut Inputs) {
    let tree = manifests.tree;
    let entry = manifests.entry(project);
    let mut packages: Vec<String> = [project.program_dir(tree), paths::parent(&entry)]
        .iter()
        .filter_map(|dir| Some(paths::parent(&tree.nearest(dir, &["package.json"])?).to_owned()))
        .collect();
    if paths::within(&project.dir, &entry).is_none() {
        inputs.add(packages.last().map_or(paths::parent(&entry), String::as_str), Reach::Deep, "its `main`");
    }
    let mut configs: Vec<String> = manifests.tsconfig(project).into_iter().collect();
    let mut seen = BTreeSet::new();
    while !packages.is_empty() || !configs.is_empty() {
        if let Some(dir) = packages.pop().filter(|dir| seen.insert(dir.clone())) {
            manifests.need(&paths::join(&dir, "package.json"), inputs);
            let lock = tree.nearest(&dir, &LOCK_FILES);
            let root = lock.as_deref().map_or("", paths::parent);
            for above in paths::ancestors(&dir).take_while(|above| paths::within(root, above).is_some()) {
                for name in LOCK_FILES {
                    inputs.file(&paths::join(above, name), "its lock file");
                }
                for name in INSTALL_FILES {
                    inputs.file(&paths::join(above, name), "its install reads it");
                }
            }
            for dependency in manifests.local_dependencies(&dir) {
                inputs.add(&dependency, Reach::Deep, "a package that it depends on");
                configs.push(paths::join(&dependency, "tsconfig.json"));
                packages.push(dependency);
            }
        }
        if let Some(file) = configs.pop().filter(|file| seen.insert(file.clone())) {
            let Some(config) = manifests.need(&file, inputs) else { continue };
            inputs.file(&file, "its TypeScript settings");
            follow_tsconfig(manifests, &file, &config, inputs, &mut configs);
            for reference in manifests.references(&file) {
                let dir = paths::parent(&reference);
                if paths::within(dir, &project.dir).is_none() {
                    inputs.add(dir, Reach::Deep, "a TypeScript project reference");
                }
                packages.extend(tree.has(&paths::join(dir, "package.json")).then(|| dir.to_owned()));
                configs.push(reference);
            }
        }
    }
}

fn follow_tsconfig(manifests: &Manifests, file: &str, config: &Value, inputs: &mut Inputs, configs: &mut Vec<String>) {
    let dir = paths::parent(file);
    for base in strings(&config["extends"]) {
        let targets: Vec<String> = if base.starts_with('.') {
            paths::resolve(dir, base).into_iter().collect()
        } else {
            let split = base
                .match_indices('/')
                .nth(usize::from(base.starts_with('@')))
                .map(|(at, _)| (&base[..at], &base[at + 1..]));
            let (package, inner) = split.unwrap_or((base, "tsconfig.json"));
            manifests.packages_named(package).iter().filter_map(|dir| paths::resolve(dir, inner)).collect()
        };
        for target in targets.into_iter().map(|path| if path.ends_with(".json") { path } else { path + ".json" }) {
            inputs.file(&target, "its tsconfig extends it");
            configs.push(target);
        }
    }
    let options = &config["compilerOptions"];
    let base = paths::resolve(dir, options["baseUrl"].as_str().unwrap_or(".")).unwrap_or_default();
    let aliases = options["paths"]
        .as_object()
        .into_iter()
        .flatten()
        .flat_map(|(_, targets)| strings(targets))
        .map(|glob| (base.as_str(), glob));
    let listed = strings(&config["include"]).chain(strings(&config["files"])).filter(|glob| glob.starts_with(".."));
    for path in
        listed.map(|glob| (dir, glob)).chain(aliases).filter_map(|(from, glob)| paths::resolve(from, fixed_part(glob)))
    {
        // An alias for one module stands for the modules that it imports too.
        let is_module = !manifests.tree.is_dir(&path) && !paths::parent(&path).is_empty();
        inputs.add(if is_module { paths::parent(&path) } else { &path }, Reach::Deep, "its tsconfig names it");
    }
}
