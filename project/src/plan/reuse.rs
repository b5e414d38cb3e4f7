//! How far the result of an install holds.

use stackturn_core::digest;

use crate::{
    Tree,
    inputs::{Manifests, node},
    paths,
};

const INSTALL_SCRIPTS: [&str; 4] = ["preinstall", "install", "postinstall", "prepare"];
/// Common install scripts that read nothing of a stack, and no source but the patches.
const INERT_SCRIPTS: [&str; 7] = [
    "husky",
    "husky install",
    "lefthook install",
    "simple-git-hooks",
    "patch-package",
    "npx only-allow pnpm",
    "npx only-allow yarn",
];
const PYTHON_FILES: [&str; 5] = ["pyproject.toml", ".python-version", "uv.toml", "poetry.toml", "requirements.txt"];

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Reuse {
    /// For every stack and commit whose manifests have this digest.
    SameInputs(String),
    /// For every stack of this commit.
    #[default]
    SameCommit,
    /// It runs the repository's own commands, which can read the stack's name, secrets and variables.
    Never,
}

fn same_inputs(tree: &Tree, files: &[&str]) -> Reuse {
    Reuse::SameInputs(digest(files.iter().flat_map(|file| [*file, tree.blob(file)])))
}

fn has_own_scripts(manifests: &Manifests, root: &str) -> bool {
    for file in manifests.tree.under(root) {
        if paths::file_name(file) != "package.json" {
            continue;
        }
        let Some(manifest) = manifests.get(file) else { continue };
        for name in INSTALL_SCRIPTS {
            if manifest["scripts"][name].as_str().is_some_and(|script| !INERT_SCRIPTS.contains(&script.trim())) {
                return true;
            }
        }
    }
    false
}

/// npm links a `file:` folder, but the others copy it, and all of them unpack an archive.
fn copies_sources(manifest: &str, lock: &str) -> bool {
    let is_npm = lock.ends_with(".json");
    let has_archive = manifest.contains(".tgz") || manifest.contains(".tar");
    manifest.contains("\"injected\"") || manifest.contains("\"file:") && (!is_npm || has_archive)
}

pub fn of_node_install(manifests: &Manifests, lock: &str) -> Reuse {
    let tree = manifests.tree;
    let root = paths::parent(lock);
    if has_own_scripts(manifests, root) {
        return Reuse::Never;
    }
    let mut files = Vec::new();
    for file in tree.under(root) {
        let name = paths::file_name(file);
        let is_tool_code =
            name == ".pnpmfile.cjs" || file.contains(".yarn/releases/") || file.contains(".yarn/plugins/");
        // A submodule may hold packages of the workspace.
        let is_other_input = file == lock || name.ends_with(".patch") || tree.is_submodule(file);
        if node::INSTALL_FILES.contains(&name) || is_tool_code || is_other_input {
            files.push(file);
        }
        if name == "package.json" && copies_sources(&tree.read(file).unwrap_or_default(), lock) {
            return Reuse::SameCommit;
        }
    }
    same_inputs(tree, &files)
}

pub fn of_python_install(tree: &Tree, lock: &str) -> Reuse {
    let Ok(text) = tree.read(lock) else { return Reuse::SameCommit };
    let reads_other_files = if lock.ends_with("requirements.txt") {
        let is_archive = |line: &str| [".whl", ".zip", ".gz"].iter().any(|end| line.ends_with(end));
        let is_local = |line: &str| line.starts_with(['-', '.']) || line.contains('/') || is_archive(line);
        let is_plain = |line: &str| line.starts_with("--hash") || !is_local(line);
        !text.lines().map(|line| line.split('#').next().unwrap_or_default().trim()).all(is_plain)
    } else {
        let local = ["editable = \"", "directory = \"", "path = \"", "type = \"directory\"", "type = \"file\""];
        local.iter().any(|sign| text.contains(sign))
    };
    if reads_other_files {
        return Reuse::SameCommit;
    }
    let is_input = |file: &&str| *file == lock || PYTHON_FILES.contains(&paths::file_name(file));
    let files: Vec<_> = tree.under(paths::parent(lock)).filter(is_input).collect();
    same_inputs(tree, &files)
}

/// `pulumi install` is not frozen, so it holds for one commit at most.
pub fn of_pulumi_install(manifests: &Manifests, dir: &str) -> Reuse {
    let package = manifests.tree.nearest(dir, &["package.json"]);
    match package {
        Some(package) if has_own_scripts(manifests, paths::parent(&package)) => Reuse::Never,
        _ => Reuse::SameCommit,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kind(lock: &str, file: &str, text: &str) -> &'static str {
        let root = tempfile::tempdir().unwrap();
        std::fs::write(root.path().join(lock), "").unwrap();
        std::fs::write(root.path().join(file), text).unwrap();
        let tree = Tree::disk(root.path()).unwrap();
        let reuse = if file == "package.json" {
            of_node_install(&Manifests::new(&tree), lock)
        } else {
            of_python_install(&tree, lock)
        };
        match reuse {
            Reuse::SameInputs(_) => "inputs",
            Reuse::SameCommit => "commit",
            Reuse::Never => "never",
        }
    }

    #[test]
    fn a_node_install_holds_as_far_as_what_it_reads() {
        let cases = [
            ("package-lock.json", r#"{"scripts": {"build": "tsc"}}"#, "inputs"),
            ("package-lock.json", r#"{"scripts": {"prepare": "husky"}}"#, "inputs"),
            ("package-lock.json", r#"{"scripts": {"prepare": "husky && make"}}"#, "never"),
            ("package-lock.json", r#"{"dependencies": {"a": "file:../a"}}"#, "inputs"),
            ("package-lock.json", r#"{"dependencies": {"a": "file:a.tgz"}}"#, "commit"),
            ("yarn.lock", r#"{"dependencies": {"a": "file:../a"}}"#, "commit"),
            ("pnpm-lock.yaml", r#"{"dependenciesMeta": {"a": {"injected": true}}}"#, "commit"),
        ];
        for (lock, manifest, expected) in cases {
            assert_eq!(kind(lock, "package.json", manifest), expected, "{lock} {manifest}");
        }
    }

    #[test]
    fn a_python_install_holds_for_one_commit_if_it_names_local_files() {
        let cases = [
            ("requirements.txt", "six==1.16.0 \\\r\n  --hash=sha256:ab # see https://example.com\r\n", "inputs"),
            ("requirements.txt", "-r base.txt\n", "commit"),
            ("requirements.txt", "\u{feff}-e .\n", "commit"),
            ("requirements.txt", "libs/shared\n", "commit"),
            ("requirements.txt", "tool-1.0-py3-none-any.whl\n", "commit"),
            ("uv.lock", "source = { virtual = \".\" }\n", "inputs"),
            ("uv.lock", "source = { editable = \".\" }\n", "commit"),
        ];
        for (lock, text, expected) in cases {
            assert_eq!(kind(lock, lock, text), expected, "{text}");
        }
    }
}
