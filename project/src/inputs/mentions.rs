//! Relative paths written in source code, which no manifest lists: `import "../shared/tags"`, or
//! `new FileArchive("../app")`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::{Inputs, Reach};
use crate::{Tree, discover::Project, paths};

const SOURCE: [&str; 11] = ["ts", "tsx", "mts", "cts", "js", "mjs", "cjs", "py", "go", "cs", "fs"];

pub struct Mentions<'a> {
    tree: &'a Tree,
    by_file: BTreeMap<String, BTreeSet<String>>,
    project_dirs: BTreeSet<&'a str>,
}

impl<'a> Mentions<'a> {
    pub fn find(tree: &'a Tree, projects: &'a [Project]) -> Result<Self> {
        let project_dirs: BTreeSet<_> = projects.iter().map(|project| project.dir.as_str()).collect();
        // `./x` can leave a project only by entering one nested in it.
        let nested =
            project_dirs.iter().any(|dir| paths::ancestors(dir).skip(1).any(|above| project_dirs.contains(above)));
        let pattern = format!("[\"'`]{}/[^\"'`]+[\"'`]", if nested { r"\.\.?" } else { r"\.\." });
        let mut by_file: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
        for (file, quoted) in tree.grep(&pattern, &SOURCE.map(|extension| format!("*.{extension}")))? {
            by_file.entry(file).or_default().insert(quoted.trim_matches(['"', '\'', '`']).to_owned());
        }
        for link in tree.under("") {
            if let Some(target) = tree.link_target(link) {
                by_file.entry(link.to_owned()).or_default().insert("../".repeat(link.matches('/').count()) + &target);
            }
        }
        Ok(Self { tree, by_file, project_dirs })
    }

    fn is_own(&self, project: &Project, path: &str) -> bool {
        paths::ancestors(path).find(|dir| self.project_dirs.contains(dir)) == Some(&project.dir)
    }

    pub fn collect(&self, project: &Project, inputs: &mut Inputs) {
        let folders = inputs.0.keys().filter(|(path, reach)| *reach == Reach::Deep && !path.is_empty());
        let mut places: Vec<String> = folders.map(|(path, _)| path.clone()).chain([project.dir.clone()]).collect();
        while let Some(place) = places.pop() {
            let from_here = self.by_file.range(place.clone()..).take_while(|(file, _)| file.starts_with(&place));
            for (file, mentions) in from_here.filter(|(file, _)| paths::within(&place, file).is_some()) {
                let own = self.is_own(project, file);
                if place == project.dir && !own {
                    continue;
                }
                // Imports count from the file, and assets from the folder that the program runs in.
                let origins = [Some(paths::parent(file)), own.then_some(project.dir.as_str())];
                let targets = mentions
                    .iter()
                    .flat_map(|mention| origins.iter().filter_map(move |from| paths::resolve((*from)?, mention)));
                for target in targets.filter_map(|path| self.target(project, path)) {
                    if inputs.add(&target, Reach::Deep, "its source names that path") {
                        places.push(target);
                    }
                }
            }
        }
    }

    /// What a mentioned path stands for, if it exists and is not the project's own or a folder above it.
    fn target(&self, project: &Project, path: String) -> Option<String> {
        let above_project = |dir: &str| paths::within(dir, &project.dir).is_some();
        if self.is_own(project, &path) || above_project(&path) {
            return None;
        }
        if let Some(submodule) = self.tree.submodule_of(&path) {
            return Some(submodule.to_owned());
        }
        let stem = path.strip_suffix(".js").unwrap_or(&path);
        match SOURCE.iter().map(|extension| format!("{stem}.{extension}")).find(|file| self.tree.has(file)) {
            // A module may import those beside it.
            Some(module) if !above_project(paths::parent(&module)) => Some(paths::parent(&module).to_owned()),
            Some(module) => Some(module),
            None => (self.tree.has(&path) || self.tree.is_dir(&path)).then_some(path),
        }
    }
}
