//! The files that a project's program is made from, found by following each language's manifests and imports.

mod declared;
mod dotnet;
pub mod gaps;
pub mod go;
mod java;
mod mentions;
pub mod node;
pub mod python;
pub mod submodules;

use std::{
    cell::{OnceCell, RefCell},
    collections::{BTreeMap, BTreeSet, HashMap},
    rc::Rc,
};

use anyhow::Result;
use serde_json::Value;

use crate::{Tree, discover::Project, paths, tools};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    /// The file, or everything below the folder.
    Deep,
    /// Only the files directly in the folder, as for a Go package.
    Flat,
    /// The Python files below the folder.
    Python,
    /// The other files below the folder, but for those of projects in it.
    Data,
}

impl Reach {
    /// `inner` is a file's path from the folder.
    pub fn covers(self, inner: &str) -> bool {
        match self {
            Self::Deep => true,
            Self::Flat => !inner.is_empty() && !inner.contains('/') && !inner.ends_with("_test.go"),
            Self::Python => inner.ends_with(".py"),
            Self::Data => !inner.ends_with(".py"),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Deep => "all",
            Self::Flat => "direct",
            Self::Python => "python",
            Self::Data => "data",
        }
    }
}

/// Paths, each with how the project depends on it.
#[derive(Debug, Clone, Default)]
pub struct Inputs(pub BTreeMap<(String, Reach), &'static str>);

impl Inputs {
    /// True if it is new.
    fn add(&mut self, path: &str, reach: Reach, how: &'static str) -> bool {
        let before = self.0.len();
        self.0.entry((path.to_owned(), reach)).or_insert(how);
        self.0.len() > before
    }

    fn file(&mut self, path: &str, how: &'static str) -> bool {
        self.add(path, Reach::Deep, how)
    }

    /// A manifest that cannot be read might name anything.
    fn doubt(&mut self) {
        self.add("", Reach::Deep, "one of its manifests cannot be read, so any change may affect it");
    }

    /// Each of `names`, in `dir` and in every folder above, whether or not it exists now.
    fn upwards(&mut self, dir: &str, names: &[&str], how: &'static str) {
        for dir in paths::ancestors(dir) {
            for name in names {
                self.file(&paths::join(dir, name), how);
            }
        }
    }
}

/// Reads a tree's manifests, each only once however many projects share it.
pub struct Manifests<'a> {
    pub tree: &'a Tree,
    /// Files that the change has deleted. Whoever still imports one is affected.
    deleted: BTreeSet<String>,
    parsed: RefCell<HashMap<String, Option<Rc<Value>>>>,
    packages: OnceCell<HashMap<String, Vec<String>>>,
    go_packages: RefCell<HashMap<String, Rc<go::Package>>>,
    python: OnceCell<python::Modules>,
    maven: OnceCell<Vec<(String, String)>>,
}

impl<'a> Manifests<'a> {
    pub fn new(tree: &'a Tree) -> Self {
        Self::after_change(tree, [])
    }

    pub fn after_change<'b>(tree: &'a Tree, changed: impl IntoIterator<Item = &'b String>) -> Self {
        Self {
            tree,
            deleted: changed.into_iter().filter(|path| !tree.has(path)).cloned().collect(),
            parsed: RefCell::default(),
            packages: OnceCell::new(),
            go_packages: RefCell::default(),
            python: OnceCell::new(),
            maven: OnceCell::new(),
        }
    }

    /// Whether `path` is a file or a folder, or was one before the change.
    fn is_or_was(&self, path: &str) -> bool {
        if self.tree.has(path) || self.deleted.contains(path) || self.tree.is_dir(path) {
            return true;
        }
        let folder = format!("{path}/");
        self.deleted.range(folder.clone()..).next().is_some_and(|file| file.starts_with(&folder))
    }

    fn files_now_or_before(&self) -> impl Iterator<Item = &str> {
        self.tree.under("").chain(self.deleted.iter().map(String::as_str))
    }

    /// A TOML or JSON file, the latter with comments and trailing commas. `None` if missing or broken.
    pub fn get(&self, path: &str) -> Option<Rc<Value>> {
        let parse = || {
            let text = self.tree.read(path).ok()?;
            let value = if path.ends_with(".toml") {
                toml::from_str(&text).ok()?
            } else {
                jsonc_parser::parse_to_serde_value(&text, &Default::default()).ok()?
            };
            Some(Rc::new(value))
        };
        self.parsed.borrow_mut().entry(path.to_owned()).or_insert_with(parse).clone()
    }

    /// Like [`Self::get`], but a broken file puts everything in doubt.
    fn need(&self, path: &str, inputs: &mut Inputs) -> Option<Rc<Value>> {
        let value = self.get(path);
        if value.is_none() && self.tree.has(path) {
            inputs.doubt();
        }
        value
    }

    /// What each project depends on outside its own folder.
    pub fn inputs(&self, projects: &[Project]) -> Result<Vec<Inputs>> {
        let mentions = mentions::Mentions::find(self, projects)?;
        let submodules: Vec<_> = self.tree.submodules().collect();
        let mut all = Vec::new();
        for project in projects {
            let mut inputs = Inputs::default();
            let dir = project.program_dir(self.tree);
            if paths::within(&project.dir, dir).is_none() {
                inputs.add(dir, Reach::Deep, "its `main`");
            }
            for file in tools::version_files(self.tree, project) {
                inputs.file(&file, "it names the versions of tools");
            }
            let mut programs = vec![project.clone()];
            while let Some(program) = programs.pop() {
                self.follow_language(&program, &mut inputs);
                programs.extend(declared::collect(self, &program, &mut inputs));
            }
            mentions.collect(project, &mut inputs);
            submodules::collect(self, project, &submodules, &mut inputs);
            all.push(inputs);
        }
        Ok(all)
    }

    fn follow_language(&self, project: &Project, inputs: &mut Inputs) {
        let dir = project.program_dir(self.tree);
        match project.runtime.as_str() {
            "nodejs" | "bun" => node::collect(self, project, inputs),
            "go" => {
                go::collect(self, dir, inputs);
            }
            "python" => python::collect(self, project, inputs),
            "dotnet" => dotnet::collect(self.tree, dir, inputs),
            "java" => java::collect(self, dir, inputs),
            _ => {}
        }
    }
}

/// A JSON value as a list of strings, whether it is one string or several.
fn strings(value: &Value) -> impl Iterator<Item = &str> {
    value.as_array().into_iter().flatten().chain([value]).filter_map(Value::as_str)
}

/// The part of a glob before its first wildcard, up to the last `/`.
fn fixed_part(glob: &str) -> &str {
    glob.find(['*', '?', '[', '{']).map_or(glob, |at| paths::parent(&glob[..at]))
}
