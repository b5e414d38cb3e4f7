//! Python: what a program's manifests depend on, and what its source imports.

mod dependencies;
mod imports;
mod source;

pub use dependencies::normalise;
pub(super) use imports::Modules;

use super::{Inputs, Manifests};
use crate::{Tree, discover::Project};

/// In the order in which Pulumi looks for them, each in every folder above the program.
pub const LOCK_FILES: [&str; 3] = ["uv.lock", "poetry.lock", "requirements.txt"];

/// The file from which the program in `dir` is installed.
pub fn lock_file(tree: &Tree, dir: &str, toolchain: Option<&str>) -> Option<String> {
    let names: &[&str] = match toolchain {
        Some("uv") => &["uv.lock"],
        Some("poetry") => &["poetry.lock"],
        Some("pip") => &["requirements.txt"],
        _ => &LOCK_FILES,
    };
    names.iter().find_map(|name| tree.nearest(dir, &[name]))
}

pub fn collect(manifests: &Manifests, project: &Project, inputs: &mut Inputs) {
    dependencies::collect(manifests, project.program_dir(manifests.tree), inputs);
    imports::collect(manifests, project, inputs);
}
