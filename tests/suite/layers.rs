//! Imports point one way: the top-level modules of these crates form no cycle.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use stackturn_tests::project_root;
use syn::{UseTree, visit::Visit};

/// Each path of a `use`, and each other path, as its names.
#[derive(Default)]
struct Paths(Vec<Vec<String>>);

impl Paths {
    fn of(file: &Path) -> Vec<Vec<String>> {
        let mut paths = Self::default();
        paths.visit_file(&syn::parse_file(&std::fs::read_to_string(file).unwrap()).unwrap());
        paths.0
    }

    fn add(&mut self, before: &[String], tree: &UseTree) {
        let with = |name: &syn::Ident| [before, &[name.to_string()]].concat();
        match tree {
            UseTree::Path(path) => self.add(&with(&path.ident), &path.tree),
            UseTree::Name(name) => self.0.push(with(&name.ident)),
            UseTree::Rename(rename) => self.0.push(with(&rename.ident)),
            UseTree::Glob(_) => self.0.push(before.to_vec()),
            UseTree::Group(group) => group.items.iter().for_each(|item| self.add(before, item)),
        }
    }
}

impl Visit<'_> for Paths {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add(&[], &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.0.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
    }

    /// Only unit tests are modules inside a file.
    fn visit_item_mod(&mut self, _: &syn::ItemMod) {}
}

/// For each top-level module, the others that it uses.
fn imports(source: &Path) -> BTreeMap<String, BTreeSet<String>> {
    let mut exported_from = BTreeMap::new();
    for mut path in Paths::of(&source.join("lib.rs")) {
        path.retain(|name| name != "self" && name != "crate");
        exported_from.extend(path.last().cloned().zip(path.first().cloned()));
    }
    let mut imports: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    for entry in walkdir::WalkDir::new(source) {
        let file = entry.unwrap().into_path();
        if file.extension().is_none_or(|extension| extension != "rs") || file.ends_with("tests.rs") {
            continue;
        }
        let top = file.strip_prefix(source).unwrap().iter().next().unwrap();
        let module = top.to_str().unwrap().trim_end_matches(".rs");
        for path in Paths::of(&file) {
            if let [root, name, ..] = &path[..]
                && root == "crate"
                && let used = exported_from.get(name).unwrap_or(name)
                && used != module
            {
                imports.entry(module.to_owned()).or_default().insert(used.clone());
            }
        }
    }
    imports
}

#[test]
fn no_modules_import_each_other() {
    for name in ["core", "engine", "server", "action"] {
        let mut left = imports(&project_root().join(name).join("src"));
        assert!(left.len() > 3, "{name}: {left:?}");
        // Whatever imports nothing that is left is no part of a cycle.
        while let Some(free) = left.keys().find(|module| left[*module].iter().all(|used| !left.contains_key(used))) {
            left.remove(&free.clone());
        }
        assert!(left.is_empty(), "`{name}` has a cycle among these: {left:#?}");
    }
}
