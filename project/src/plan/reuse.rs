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
        // npm links a `file:` folder, but the others copy it, and all of them unpack an archive.
        if name == "package.json"
            && manifests.get(file).is_some_and(|manifest| manifest.to_string().contains("\"file:"))
        {
            let links = paths::file_name(lock).contains("package-lock")
                && !tree.read(file).unwrap_or_default().contains(".tgz");
            if !links {
                return Reuse::SameCommit;
            }
        }
    }
    same_inputs(tree, &files)
}

pub fn of_python_install(tree: &Tree, lock: &str) -> Reuse {
    let Ok(text) = tree.read(lock) else { return Reuse::SameCommit };
    let reads_other_files = if lock.ends_with("requirements.txt") {
        let is_plain = |line: &str| line.starts_with("--hash") || !(line.starts_with(['-', '.']) || line.contains('/'));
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
