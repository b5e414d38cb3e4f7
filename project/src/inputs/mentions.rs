//! Relative paths written in source code, which no manifest lists: `import "../shared/tags"`, or
//! `new FileArchive("../app")`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::{Inputs, Manifests, Reach};
use crate::{discover::Project, paths};

pub const SOURCE: [&str; 14] =
    ["ts", "tsx", "mts", "cts", "js", "mjs", "cjs", "py", "go", "cs", "fs", "vb", "java", "kt"];

pub struct Mentions<'a> {
    manifests: &'a Manifests<'a>,
    by_file: BTreeMap<String, BTreeSet<String>>,
    project_dirs: BTreeSet<&'a str>,
}

impl<'a> Mentions<'a> {
    pub fn find(manifests: &'a Manifests<'a>, projects: &'a [Project]) -> Result<Self> {
        let tree = manifests.tree;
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
        Ok(Self { manifests, by_file, project_dirs })
    }

    fn is_own(&self, project: &Project, path: &str) -> bool {
        paths::ancestors(path).find(|dir| self.project_dirs.contains(dir)) == Some(&project.dir)
    }

    pub fn collect(&self, project: &Project, inputs: &mut Inputs) {
        let folders = inputs.0.keys().filter(|(path, reach)| *reach == Reach::Deep && !path.is_empty());
        let mut places: Vec<String> = folders.map(|(path, _)| path.clone()).chain([project.dir.clone()]).collect();
        let program_dir = project.program_dir(self.manifests.tree);
        while let Some(place) = places.pop() {
            let mut found = self.siblings_named_by(project, &place);
            let from_here = self.by_file.range(place.clone()..).take_while(|(file, _)| file.starts_with(&place));
            for (file, mentions) in from_here.filter(|(file, _)| paths::within(&place, file).is_some()) {
                if place == project.dir && !self.is_own(project, file) {
                    continue;
                }
                // Imports count from the file, and assets from the folder that the program runs in.
                for origin in [paths::parent(file), program_dir] {
                    found.extend(mentions.iter().filter_map(|mention| paths::resolve(origin, mention)));
                }
            }
            for target in found.into_iter().filter_map(|path| self.target(project, path)) {
                if inputs.add(&target, Reach::Deep, "its source names that path") {
                    places.push(target);
                }
            }
        }
    }

    /// A module in a folder above the project counts alone, without that folder, so its `./` imports matter.
    fn siblings_named_by(&self, project: &Project, file: &str) -> Vec<String> {
        let dir = paths::parent(file);
        let is_script = file.ends_with("ts") || file.ends_with("js");
        if !is_script || paths::within(dir, &project.dir).is_none() {
            return Vec::new();
        }
        let text = self.manifests.tree.read(file).unwrap_or_default();
        let quoted = text.split(['"', '\'', '`']).filter(|piece| piece.starts_with("./"));
        quoted.filter_map(|path| paths::resolve(dir, path)).collect()
    }

    /// What a mentioned path stands for, if it exists and is not the project's own or a folder above it.
    fn target(&self, project: &Project, path: String) -> Option<String> {
        let above_project = |dir: &str| paths::within(dir, &project.dir).is_some();
        if self.is_own(project, &path) || above_project(&path) {
            return None;
        }
        if let Some(submodule) = self.manifests.tree.submodule_of(&path) {
            return Some(submodule.to_owned());
        }
        let stem = [".js", ".mjs", ".cjs"].iter().find_map(|ending| path.strip_suffix(ending)).unwrap_or(&path);
        let mut modules = SOURCE.iter().chain(&["json"]).map(|extension| format!("{stem}.{extension}"));
        match modules.find(|file| self.manifests.is_or_was(file)) {
            // A module may import those beside it.
            Some(module) if !above_project(paths::parent(&module)) => Some(paths::parent(&module).to_owned()),
            Some(module) => Some(module),
            None => self.manifests.is_or_was(&path).then_some(path),
        }
    }
}
