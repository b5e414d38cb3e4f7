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

/// The compiler's peak for a generated package with this many functions: 0.45 GB, and 0.235 GB for each thousand.
/// Functions predict it across providers, where bytes do not, since some SDKs are mostly comments and long names. A
/// package with under a thousand gets its share of the constant.
pub fn for_functions(count: usize) -> Bytes {
    let thousands = count as f64 / 1000.0;
    Bytes(((0.1 + 0.35 * thousands.min(1.0) + 0.235 * thousands) * 1e9) as u64)
}

/// The functions and methods in a formatted Go file.
pub fn count_functions(source: &[u8]) -> usize {
    source.split(|byte| *byte == b'\n').filter(|line| line.starts_with(b"func ")).count()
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_estimate_is_at_most_a_fifth_low_or_half_high() {
        let data: toml::Table = include_str!("../data/heavy-packages.toml").parse().unwrap();
        let mut providers = std::collections::BTreeSet::new();
        for package in data["package"].as_array().unwrap() {
            let Some(functions) = package.get("functions").and_then(toml::Value::as_integer) else { continue };
            let measured: Bytes = package["memory"].as_str().unwrap().parse().unwrap();
            let ratio = for_functions(functions as usize).0 as f64 / measured.0 as f64;
            assert!((0.8..=1.5).contains(&ratio), "{}: {ratio:.2}", package["path"]);
            providers.insert(package["modules"][0].as_str().unwrap());
        }
        assert_eq!(providers.len(), 4);
    }
}
