//! A Python program's install, into the environment in which Pulumi's host will look for it.

use super::{Reuse, Step, reuse};
use crate::{
    Tree,
    discover::Project,
    inputs::{Manifests, python},
    paths,
};

#[derive(Clone, Copy, PartialEq)]
enum Toolchain {
    Uv,
    Poetry,
    Pip,
}

fn toolchain(tree: &Tree, project: &Project) -> (Toolchain, Option<String>) {
    let named = project.options.toolchain.as_deref();
    let lock = python::lock_file(tree, project.program_dir(tree), named);
    let toolchain = match (named, lock.as_deref().map(paths::file_name)) {
        (Some("uv"), _) | (_, Some("uv.lock")) => Toolchain::Uv,
        (Some("poetry"), _) | (_, Some("poetry.lock")) => Toolchain::Poetry,
        _ => Toolchain::Pip,
    };
    (toolchain, lock)
}

/// The project's `virtualenv`, or else `.venv`: beside the lock file for uv and Poetry, and beside the project for pip.
pub fn environment(tree: &Tree, project: &Project) -> Option<String> {
    let (toolchain, lock) = toolchain(tree, project);
    let venv = match (toolchain, project.options.virtualenv.as_deref()) {
        (Toolchain::Uv | Toolchain::Pip, Some(named)) => paths::resolve(&project.dir, named)?,
        (Toolchain::Pip, None) => paths::join(&project.dir, ".venv"),
        _ => paths::join(paths::parent(&lock?), ".venv"),
    };
    // Making it empties the folder.
    paths::within(&venv, &project.dir).is_none().then_some(venv)
}

/// `path` as seen from `dir`.
fn seen_from(dir: &str, path: &str) -> String {
    format!("./{}{path}", "../".repeat(paths::ancestors(dir).count() - 1))
}

/// Poetry installs the project's own package too, and fails where the project is none.
fn is_poetry_package(manifests: &Manifests, root: &str) -> bool {
    let Some(manifest) = manifests.get(&paths::join(root, "pyproject.toml")) else { return false };
    let poetry = &manifest["tool"]["poetry"];
    let name = manifest["project"]["name"].as_str().or(poetry["name"].as_str()).unwrap_or_default();
    let module = python::normalise(name).replace('-', "_");
    let places = [paths::join(root, &module), paths::join(root, &format!("src/{module}"))];
    let exists = |place: &String| manifests.tree.is_dir(place) || manifests.tree.has(&format!("{place}.py"));
    poetry["packages"].is_array() || places.iter().any(exists)
}

/// `None` leaves it to `pulumi install`.
pub fn install(manifests: &Manifests, project: &Project) -> Option<(Vec<Step>, Reuse)> {
    let tree = manifests.tree;
    let (toolchain, lock) = toolchain(tree, project);
    let venv = environment(tree, project)?;
    let make_venv = Step::new("", &["python3", "-m", "venv", "--clear", &format!("./{venv}")]);
    let Some(lock) = lock.filter(|_| !project.has_packages) else {
        if toolchain != Toolchain::Pip || project.options.virtualenv.is_some() {
            return None;
        }
        // Pulumi would install into the machine's own Python.
        let inside = Step::shell(&project.dir, ". .venv/bin/activate && pulumi install");
        return Some((vec![make_venv, inside], Reuse::SameCommit));
    };
    let root = paths::parent(&lock);
    let steps = match toolchain {
        Toolchain::Uv => {
            let place = format!("UV_PROJECT_ENVIRONMENT={}", seen_from(root, &venv));
            vec![Step::new(project.program_dir(tree), &["env", &place, "uv", "sync", "--locked"])]
        }
        Toolchain::Poetry if is_poetry_package(manifests, root) => {
            return Some((vec![Step::new(root, &["poetry", "install", "--no-interaction"])], Reuse::SameCommit));
        }
        Toolchain::Poetry => vec![Step::new(root, &["poetry", "install", "--no-interaction", "--no-root"])],
        Toolchain::Pip => {
            let python = format!("{}/bin/python", seen_from(root, &venv));
            let pip = [&python, "-m", "pip", "install", "--disable-pip-version-check", "-r", "requirements.txt"];
            vec![make_venv, Step::new(root, &pip)]
        }
    };
    Some((steps, reuse::of_python_install(tree, &lock)))
}
