//! The guard's list, against the providers' own packages.

use stackturn_core::guard::DEFAULT_TYPES;
use stackturn_tests::sandbox::Sandbox;

const PACKAGES: [&str; 9] = [
    "aws@7.48.0",
    "aws-native@1.79.0",
    "gcp@10.1.0",
    "azure@6.40.0",
    "azure-native@3.28.0",
    "digitalocean@4.80.1",
    "kubernetes@4.34.2",
    "postgresql@3.18.1",
    "mysql@3.3.2",
];
/// Operators' own kinds, and the names that azure-native 2 had.
const IN_NO_PACKAGE: [&str; 4] = [
    "kubernetes:acid.zalan.do",
    "kubernetes:postgresql.cnpg.io",
    "kubernetes:postgres-operator",
    "azure-native:documentdb",
];

/// Each alternative by itself, so that a stale one cannot hide behind its neighbours.
fn alternatives(pattern: &str) -> Vec<String> {
    let Some((before, rest)) = pattern.split_once('{') else { return vec![pattern.to_owned()] };
    let (choices, after) = rest.split_once('}').unwrap();
    choices.split(',').flat_map(|choice| alternatives(&format!("{before}{choice}{after}"))).collect()
}

#[test]
#[ignore = "downloads nine providers' packages"]
fn every_guarded_type_exists() {
    let sandbox = Sandbox::default();
    let mut tokens = String::new();
    for package in PACKAGES {
        let script = format!(
            "tar -xzOf \"$(npm pack --silent @pulumi/{package})\" | grep -aoE \"__pulumiType = '[^']+\" | cut -d\\' -f2"
        );
        tokens += &sandbox.sh(&script);
    }
    let mut unknown = Vec::new();
    for pattern in DEFAULT_TYPES.iter().flat_map(|pattern| alternatives(pattern)) {
        let glob = globset::Glob::new(&pattern).unwrap().compile_matcher();
        if !tokens.lines().any(|token| glob.is_match(token))
            && !IN_NO_PACKAGE.iter().any(|start| pattern.starts_with(start))
        {
            unknown.push(pattern);
        }
    }
    assert_eq!(unknown, Vec::<String>::new());
}
