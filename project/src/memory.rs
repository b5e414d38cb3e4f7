//! How much memory a Go package takes to compile.

use std::sync::LazyLock;

use serde::Deserialize;
use stackturn_core::pools::{Bytes, Estimate};

use crate::{
    discover::Project,
    inputs::{Inputs, Manifests, go},
    paths,
};

#[derive(Deserialize)]
struct Known {
    package: Vec<Heavy>,
}

#[derive(Deserialize)]
struct Heavy {
    modules: Vec<String>,
    path: String,
    memory: String,
}

static KNOWN: LazyLock<Known> =
    LazyLock::new(|| toml::from_str(include_str!("../data/heavy-packages.toml")).expect("the data file is valid"));

/// The compiler's peak for a package with this much source: 0.6 GB, and 0.32 GB for each MB. That line is within
/// 20% of the figures in `data/heavy-packages.toml` for pulumi-aws v6 and v7. A package under 1 MB gets its share of
/// the constant.
pub fn for_source(bytes: u64) -> Bytes {
    let megabytes = bytes as f64 / 1e6;
    Bytes(((0.1 + 0.5 * megabytes.min(1.0) + 0.32 * megabytes) * 1e9) as u64)
}

/// The heaviest known package that the program imports, before anything is downloaded.
pub fn guess(manifests: &Manifests, project: &Project) -> Option<Estimate> {
    if project.runtime != "go" || project.options.binary.is_some() {
        return None;
    }
    let external = go::collect(manifests, project.program_dir(manifests.tree), &mut Inputs::default());
    let estimate = |import: &String| {
        let module = paths::ancestors(import).find(|module| external.versions.contains_key(*module))?;
        let known = KNOWN.package.iter().find(|heavy| {
            heavy.modules.iter().any(|name| name == module) && paths::within(module, import) == Some(&heavy.path)
        })?;
        Some(Estimate { package: import.clone(), memory: known.memory.parse().ok()? })
    };
    external.imports.iter().filter_map(estimate).max_by_key(|estimate| estimate.memory)
}
