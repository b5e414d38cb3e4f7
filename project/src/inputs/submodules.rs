//! A change inside a submodule shows only as a change of the submodule's own path.

use super::{Inputs, Manifests, fixed_part, strings};
use crate::{discover::Project, paths};

pub fn collect(manifests: &Manifests, project: &Project, submodules: &[&str], inputs: &mut Inputs) {
    for submodule in submodules {
        let holds_input = inputs.0.keys().any(|(path, _)| paths::within(submodule, path).is_some());
        if holds_input {
            inputs.file(submodule, "a submodule that it uses");
        } else if may_hold_package(manifests, project, submodule) {
            inputs.file(submodule, "a submodule that may hold a package that it uses");
        }
    }
}

/// Packages that are found by name cannot be seen inside a submodule, so any that could be there counts.
fn may_hold_package(manifests: &Manifests, project: &Project, submodule: &str) -> bool {
    let tree = manifests.tree;
    for root in paths::ancestors(project.program_dir(tree)) {
        let Some(inside) = paths::within(root, submodule) else { continue };
        let has = |name: &str| tree.has(&paths::join(root, name));
        let found = match project.runtime.as_str() {
            "nodejs" | "bun" => has("pnpm-workspace.yaml") || in_node_workspace(manifests, root, inside),
            "go" => has("go.mod") || has("go.work"),
            "python" => has("pyproject.toml"),
            _ => false,
        };
        if found {
            return true;
        }
    }
    false
}

fn in_node_workspace(manifests: &Manifests, root: &str, submodule: &str) -> bool {
    let Some(manifest) = manifests.get(&paths::join(root, "package.json")) else { return false };
    let workspaces = &manifest["workspaces"];
    let mut globs = strings(workspaces).chain(strings(&workspaces["packages"]));
    globs.any(|glob| overlaps(glob, submodule))
}

/// Whether `glob` could match the folder `dir` or something in it.
pub fn overlaps(glob: &str, dir: &str) -> bool {
    let fixed = fixed_part(glob.trim_start_matches("./")).trim_end_matches('/');
    paths::within(fixed, dir).is_some() || paths::within(dir, fixed).is_some()
}
