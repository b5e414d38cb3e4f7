//! Maps changed files to the projects and stacks that they affect. A file costs one look-up for each folder above
//! it, however many projects there are.

use std::collections::{BTreeMap, HashMap};

use stackturn_core::config::{self, Config};

use crate::{
    discover::Project,
    inputs::{Inputs, Reach},
    paths,
};

pub struct Index<'a> {
    projects: &'a [Project],
    /// Folders of all project files, broken ones too, so that their files are not put down to the project above.
    owners: HashMap<&'a str, Option<usize>>,
    stack_dirs: HashMap<&'a str, Vec<usize>>,
    dependants: HashMap<&'a str, Vec<(usize, Reach, &'static str)>>,
}

/// Reasons, by project and by single stack.
#[derive(Default)]
pub struct Affected {
    pub projects: BTreeMap<usize, String>,
    pub stacks: BTreeMap<(usize, String), String>,
    /// The changed files that no project is known to use.
    pub unused: Vec<String>,
}

impl<'a> Index<'a> {
    pub fn new(projects: &'a [Project], broken: impl Iterator<Item = &'a str>, inputs: &'a [Inputs]) -> Self {
        let owners = broken.map(|dir| (dir, None)).collect();
        let mut index = Self { projects, owners, stack_dirs: HashMap::new(), dependants: HashMap::new() };
        for (number, project) in projects.iter().enumerate() {
            index.owners.insert(&project.dir, Some(number));
            index.stack_dirs.entry(&project.stack_dir).or_default().push(number);
        }
        for (number, inputs) in inputs.iter().enumerate() {
            for ((path, reach), how) in &inputs.0 {
                index.dependants.entry(path).or_default().push((number, *reach, how));
            }
        }
        index
    }

    pub fn affected(&self, changed: &[String], config: &Config) -> Affected {
        let mut affected = Affected::default();
        let mut indirect = BTreeMap::new();
        for path in changed.iter().filter(|path| !config.ignores(path) && !config::FILE_NAMES.contains(&path.as_str()))
        {
            let candidates = self.stack_dirs.get(paths::parent(path)).into_iter().flatten();
            let stacks: Vec<_> = candidates
                .filter_map(|number| Some((*number, self.projects[*number].stack_of(path)?.to_owned())))
                .collect();
            if !stacks.is_empty() {
                affected.stacks.extend(stacks.into_iter().map(|stack| (stack, format!("`{path}` changed"))));
                continue;
            }
            let owner = paths::ancestors(path).find_map(|dir| self.owners.get_key_value(dir));
            if let Some((_, Some(number))) = owner {
                affected.projects.entry(*number).or_insert_with(|| format!("`{path}` changed"));
            }
            let mut is_used = owner.is_some();
            for place in paths::ancestors(path) {
                let inner = paths::within(place, path).unwrap_or_default();
                let is_in_nested_project = owner.is_some_and(|(dir, _)| dir.len() > place.len());
                for (number, reach, how) in self.dependants.get(place).into_iter().flatten() {
                    if reach.covers(inner) && !(*reach == Reach::Data && is_in_nested_project) {
                        indirect.entry(*number).or_insert_with(|| format!("`{path}` changed ({how})"));
                        is_used = true;
                    }
                }
            }
            if !is_used {
                affected.unused.push(path.clone());
            }
        }
        // A change to the project's own files is the clearer reason.
        indirect.append(&mut affected.projects);
        Affected { projects: indirect, ..affected }
    }
}
