//! The files that a project's program is made from, found by following each language's manifests.

mod dotnet;
pub mod go;
mod mentions;
pub mod node;
pub mod python;
pub mod submodules;

use std::{
    cell::{OnceCell, RefCell},
    collections::{BTreeMap, HashMap},
    rc::Rc,
};

use anyhow::Result;
use serde_json::Value;

use crate::{Tree, discover::Project, paths};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    /// The file, or everything below the folder.
    Deep,
    /// Only the files directly in the folder, as for a Go package.
    Flat,
}

/// Paths, each with how the project depends on it.
#[derive(Debug, Default)]
pub struct Inputs(pub BTreeMap<(String, Reach), &'static str>);

impl Inputs {
    /// True if it is new.
    fn add(&mut self, path: &str, reach: Reach, how: &'static str) -> bool {
        let before = self.0.len();
        self.0.entry((path.to_owned(), reach)).or_insert(how);
        self.0.len() > before
    }

    fn file(&mut self, path: &str, how: &'static str) {
        self.add(path, Reach::Deep, how);
    }

    /// A manifest that cannot be read might name anything.
    fn doubt(&mut self) {
        self.add("", Reach::Deep, "one of its manifests cannot be read, so any change may affect it");
    }

    /// Each of `names`, in `dir` and in every folder above, whether or not it exists now.
    fn upwards(&mut self, dir: &str, names: &[&str], how: &'static str) {
        for dir in paths::ancestors(dir) {
            names.iter().for_each(|name| self.file(&paths::join(dir, name), how));
        }
    }
}

/// Reads a tree's manifests, each only once however many projects share it.
pub struct Manifests<'a> {
    pub tree: &'a Tree,
    parsed: RefCell<HashMap<String, Option<Rc<Value>>>>,
    packages: OnceCell<HashMap<String, Vec<String>>>,
    go_packages: RefCell<HashMap<String, Rc<go::Package>>>,
}

impl<'a> Manifests<'a> {
    pub fn new(tree: &'a Tree) -> Self {
        Self { tree, parsed: RefCell::default(), packages: OnceCell::new(), go_packages: RefCell::default() }
    }

    /// A TOML or JSON file, the latter with comments and trailing commas. `None` if missing or broken.
    pub fn get(&self, path: &str) -> Option<Rc<Value>> {
        let parse = || {
            let text = self.tree.read(path).ok()?;
            let value = match path.ends_with(".toml") {
                true => toml::from_str(&text).ok()?,
                false => jsonc_parser::parse_to_serde_value(&text, &Default::default()).ok()?,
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
        let mentions = mentions::Mentions::find(self.tree, projects)?;
        let submodules: Vec<_> = self.tree.submodules().collect();
        let of = |project: &Project| {
            let mut inputs = Inputs::default();
            let dir = project.program_dir(self.tree);
            if paths::within(&project.dir, dir).is_none() {
                inputs.add(dir, Reach::Deep, "its `main`");
            }
            match project.runtime.as_str() {
                "nodejs" | "bun" => node::collect(self, project, &mut inputs),
                "go" => drop(go::collect(self, dir, &mut inputs)),
                "python" => python::collect(self, dir, &mut inputs),
                "dotnet" => dotnet::collect(self.tree, dir, &mut inputs),
                _ => {}
            }
            mentions.collect(project, &mut inputs);
            submodules::collect(self, project, &submodules, &mut inputs);
            inputs
        };
        Ok(projects.iter().map(of).collect())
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
