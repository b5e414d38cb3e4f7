//! The path and workspace dependencies of uv, Poetry and pip, and their lock and requirements files.

use std::collections::BTreeSet;

use serde_json::Value;

use super::LOCK_FILES;
use crate::{
    inputs::{Inputs, Manifests, Reach},
    paths,
};

const PACKAGE_FILES: [&str; 3] = ["pyproject.toml", "setup.py", "setup.cfg"];

/// Names compare without case, and with `-`, `_` and `.` alike.
pub fn normalise(name: &str) -> String {
    name.to_lowercase().replace(['_', '.'], "-")
}

/// Every string and key below `value`, as the name that a requirement starts with.
fn required_names(value: &Value, names: &mut BTreeSet<String>) {
    match value {
        Value::String(text) => {
            names.extend(text.split(|c: char| !c.is_alphanumeric() && !"-_.".contains(c)).next().map(normalise));
        }
        Value::Array(items) => {
            for item in items {
                required_names(item, names);
            }
        }
        Value::Object(map) => {
            for item in map.values() {
                required_names(item, names);
            }
        }
        _ => {}
    }
}

/// Every `path = "…"` below `value`, and every requirement of the form `name @ file:…`.
fn path_values<'a>(value: &'a Value, found: &mut Vec<&'a str>) {
    match value {
        Value::String(text) => found.extend(local_path(text).filter(|_| text.contains('@'))),
        Value::Array(items) => {
            for item in items {
                path_values(item, found);
            }
        }
        Value::Object(map) => {
            found.extend(map.get("path").and_then(Value::as_str));
            for item in map.values() {
                path_values(item, found);
            }
        }
        _ => {}
    }
}

fn local_path(requirement: &str) -> Option<&str> {
    let target = requirement.rsplit_once('@').map_or(requirement, |(_, target)| target).trim();
    let target = target.trim_start_matches("file://").trim_start_matches("file:");
    target.split([';', '[', '#']).next().map(str::trim).filter(|path| path.starts_with('.'))
}

pub fn collect(manifests: &Manifests, dir: &str, inputs: &mut Inputs) {
    let tree = manifests.tree;
    let lock = super::lock_file(tree, dir, None);
    let root = lock.as_deref().map_or("", paths::parent);
    for above in paths::ancestors(dir).take_while(|above| paths::within(root, above).is_some()) {
        for name in LOCK_FILES.iter().chain(&["pyproject.toml", "uv.toml", "poetry.toml"]) {
            inputs.file(&paths::join(above, name), "its Python dependencies");
        }
    }
    let workspace = manifests.get(&paths::join(root, "pyproject.toml"));
    let mut files: Vec<String> =
        tree.nearest(dir, &["pyproject.toml"]).into_iter().chain(tree.nearest(dir, &["requirements.txt"])).collect();
    let mut seen = BTreeSet::new();
    while let Some(file) = files.pop() {
        if !seen.insert(file.clone()) {
            continue;
        }
        let at = paths::parent(&file);
        let mut packages = Vec::new();
        if file.ends_with(".toml") {
            let Some(manifest) = manifests.need(&file, inputs) else { continue };
            packages = pyproject_packages(manifests, at, &manifest, root, workspace.as_deref());
        } else {
            for line in tree.read(&file).unwrap_or_default().lines().map(str::trim) {
                let after = |flags: &[&str]| {
                    flags.iter().find_map(|flag| Some(line.strip_prefix(flag)?.trim_start_matches([' ', '='])))
                };
                if let Some(other) = after(&["--requirement", "--constraint", "-r", "-c"])
                    .and_then(|path| paths::resolve(at, path.split(" #").next()?.trim()))
                {
                    inputs.file(&other, "its Python dependencies");
                    files.push(other);
                } else if let Some(path) = local_path(after(&["--editable", "-e"]).unwrap_or(line)) {
                    packages.extend(paths::resolve(at, path));
                }
            }
        }
        for package in packages.into_iter().filter(|package| package != dir) {
            if paths::within(&package, dir).is_some() {
                // The package that holds the project holds its neighbours too, so only its imports count.
                for name in PACKAGE_FILES {
                    inputs.file(&paths::join(&package, name), "its Python dependencies");
                }
            } else {
                inputs.add(&package, Reach::Deep, "a Python package that it depends on");
            }
            files.push(paths::join(&package, "pyproject.toml"));
        }
    }
}

fn pyproject_packages(
    manifests: &Manifests,
    dir: &str,
    manifest: &Value,
    root: &str,
    workspace: Option<&Value>,
) -> Vec<String> {
    let mut relative = Vec::new();
    for part in [&manifest["tool"]["poetry"], &manifest["project"]["dependencies"]] {
        path_values(part, &mut relative);
    }
    let mut packages: Vec<String> = relative.into_iter().filter_map(|path| paths::resolve(dir, path)).collect();
    let mut names = BTreeSet::new();
    for part in [
        &manifest["project"]["dependencies"],
        &manifest["project"]["optional-dependencies"],
        &manifest["dependency-groups"],
    ] {
        required_names(part, &mut names);
    }
    // A member inherits the sources of its workspace's root.
    for (from, declared) in [(dir, Some(manifest)), (root, workspace)] {
        let sources = declared.and_then(|declared| declared["tool"]["uv"]["sources"].as_object());
        for (name, source) in sources.into_iter().flatten().filter(|(name, _)| names.contains(&normalise(name))) {
            let mut relative = Vec::new();
            path_values(source, &mut relative);
            packages.extend(relative.into_iter().filter_map(|path| paths::resolve(from, path)));
            if source["workspace"] == true {
                let named = |file: &&str| {
                    manifests.get(file).is_some_and(|member| {
                        member["project"]["name"].as_str().map(normalise) == Some(normalise(name))
                    })
                };
                let members = manifests.tree.under(root).filter(|file| paths::file_name(file) == "pyproject.toml");
                packages.extend(members.filter(named).map(|file| paths::parent(file).to_owned()));
            }
        }
    }
    packages
}
