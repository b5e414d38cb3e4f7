//! The paths that Pulumi's own files name: local packages and plugins, a YAML program's assets, a runtime's options,
//! and config values.

use serde_json::Value;
use stackturn_core::yaml;

use super::{Inputs, Manifests};
use crate::{discover::Project, paths};

/// Their paths are followed elsewhere, or are no part of the program.
const OTHER_KEYS: [&str; 6] = ["main", "stackConfigDir", "virtualenv", "backend", "description", "template"];
/// How a YAML program writes its own folder.
const OWN_FOLDER: [&str; 2] = ["${pulumi.cwd}", "${pulumi.rootDirectory}"];

/// The paths that `text` may hold. `key` is the one above it.
fn paths_in(key: &str, text: &str) -> Vec<String> {
    let mut text = text.to_owned();
    for variable in OWN_FOLDER {
        text = text.replace(variable, ".");
    }
    let mut found = Vec::new();
    if key.starts_with("fn::") || text.contains('/') {
        found.push(text.as_str());
    }
    // A command, or Node's arguments.
    let words = text.split([' ', '\n', '=', '"', '\'']);
    found.extend(words.filter(|word| word.starts_with("./") || word.starts_with("../") || *word == ".."));
    let mut fixed = Vec::new();
    for path in found {
        let path = path.find(['$', '*']).map_or(path, |at| paths::parent(&path[..at]));
        if !path.is_empty() {
            fixed.push(path.to_owned());
        }
    }
    fixed
}

fn walk(key: &str, value: &Value, found: &mut Vec<String>) {
    match value {
        Value::String(text) => found.extend(paths_in(key, text)),
        Value::Array(items) => {
            for item in items {
                walk(key, item, found);
            }
        }
        Value::Object(map) => {
            for (key, item) in map {
                walk(key, item, found);
            }
        }
        _ => {}
    }
}

fn paths_of_file(manifests: &Manifests, file: &str, inputs: &mut Inputs) -> Vec<String> {
    let mut found = Vec::new();
    let text = manifests.tree.read(file).unwrap_or_default();
    if !["/", "..", "fn::"].iter().any(|sign| text.contains(sign)) {
        return found;
    }
    let Ok(mut document) = yaml::parse::<Value>(file, &text) else {
        inputs.doubt();
        return found;
    };
    if let Some(map) = document.as_object_mut() {
        // As a text, `config` is the old name of `stackConfigDir`.
        map.retain(|key, value| !OTHER_KEYS.contains(&key.as_str()) && (key != "config" || !value.is_string()));
    }
    walk("", &document, &mut found);
    found
}

/// Returns the local plugins, which are programs with inputs of their own.
pub fn collect(manifests: &Manifests, project: &Project, inputs: &mut Inputs) -> Vec<Project> {
    let tree = manifests.tree;
    let program_dir = project.program_dir(tree);
    let mut files = vec![project.file.clone(), paths::join(program_dir, "Main.yaml")];
    files.extend(tree.children(&project.stack_dir).filter(|file| project.stack_of(file).is_some()).map(str::to_owned));
    let mut plugins = Vec::new();
    for file in files.iter().filter(|file| tree.has(file)) {
        for written in paths_of_file(manifests, file, inputs) {
            for origin in [&project.dir, program_dir] {
                let Some(path) = paths::resolve(origin, &written) else { continue };
                let exists = manifests.is_or_was(&path) || tree.submodule_of(&path).is_some();
                if exists && path != origin && inputs.file(&path, "its Pulumi files name that path") {
                    plugins.extend(Project::plugin_at(tree, &path));
                }
            }
        }
    }
    plugins
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_names_paths_whole_or_word_by_word() {
        let cases: [(&str, &str, &[&str]); 6] = [
            ("fn::fileArchive", "site", &["site"]),
            ("stage", "site", &[]),
            ("dir", "../my site", &["../my site", "../my"]),
            ("dir", "${pulumi.cwd}/../sites/${name}.zip", &["./../sites", "./../sites"]),
            ("nodeargs", "--require=../hook.js", &["--require=../hook.js", "../hook.js"]),
            ("fn::toJSON", "${bucket.arn}/*", &[]),
        ];
        for (key, text, expected) in cases {
            assert_eq!(paths_in(key, text), expected, "{text}");
        }
    }
}
