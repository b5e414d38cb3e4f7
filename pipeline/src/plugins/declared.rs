//! The plugins that a program's installed SDKs ask for, read from the same files as Pulumi reads them.

use std::{io::Read, path::Path};

use anyhow::Result;
use serde::Deserialize;
use stackturn_core::plugin::Plugin;
use stackturn_project::{discover::Project, paths};
use stackturn_workspace::{children, name_of};
use walkdir::WalkDir;

use crate::runner::{Call, Runner, words};

const DESCRIPTOR: &str = "pulumi-plugin.json";
const GO_MODULES: &str = "{{with .Module}}{{.Version}}\t{{.Dir}}{{end}}";

#[derive(Deserialize)]
struct Descriptor {
    #[serde(default)]
    resource: bool,
    name: Option<String>,
    version: Option<String>,
    server: Option<String>,
}

#[derive(Deserialize)]
struct Package {
    name: String,
    version: String,
    pulumi: Descriptor,
}

impl Descriptor {
    /// The SDK's own name and version count where the descriptor has none.
    fn plugin(self, name: &str, version: &str) -> Option<Plugin> {
        if !self.resource {
            return None;
        }
        Plugin::new(
            self.name.as_deref().unwrap_or(name),
            self.version.as_deref().unwrap_or(version),
            self.server.as_deref(),
        )
    }
}

/// Only a plain file is read, since a program may have put anything there.
fn read<T: serde::de::DeserializeOwned>(path: &Path) -> Option<T> {
    if !path.symlink_metadata().ok()?.is_file() {
        return None;
    }
    let mut bytes = Vec::new();
    std::fs::File::open(path).ok()?.take(1 << 20).read_to_end(&mut bytes).ok()?;
    serde_json::from_slice(&bytes).ok()
}

fn of_node(modules: &Path, depth: usize, plugins: &mut Vec<Plugin>) {
    for folder in children(modules) {
        let name = name_of(&folder);
        if name.starts_with('@') && depth > 0 {
            of_node(&folder, depth - 1, plugins);
        } else if let Some(Package { name, version, pulumi }) = read(&folder.join("package.json")) {
            plugins.extend(pulumi.plugin(name.trim_start_matches("@pulumi/"), &version));
            // A component such as `awsx` can bring an SDK of another version.
            if depth > 0 {
                of_node(&folder.join("node_modules"), depth - 1, plugins);
            }
        }
    }
}

fn of_python(dir: &Path, project: &Project, plugins: &mut Vec<Plugin>) {
    let venv = dir.join(project.options.virtualenv.as_deref().unwrap_or(".venv"));
    for python in children(&venv.join("lib")) {
        for package in children(&python.join("site-packages")) {
            let name = name_of(&package);
            if let Some(descriptor) = read::<Descriptor>(&package.join(DESCRIPTOR)) {
                plugins.extend(descriptor.plugin(&name.trim_start_matches("pulumi_").replace('_', "-"), ""));
            }
        }
    }
}

/// `listing` has a line for each imported package: its module's version and folder.
fn of_go(listing: &str, plugins: &mut Vec<Plugin>) {
    let modules: std::collections::BTreeSet<_> = listing.lines().filter_map(|line| line.split_once('\t')).collect();
    for (version, dir) in modules {
        // The descriptor is at the top, or in `NAME`, or in `go/NAME`.
        let near_top = WalkDir::new(dir).max_depth(3).into_iter().flatten();
        for file in near_top.filter(|entry| entry.file_name() == DESCRIPTOR) {
            if let Some(descriptor) = read::<Descriptor>(file.path()) {
                plugins.extend(descriptor.plugin("", version));
            }
        }
    }
}

/// `dir` is the program's folder, from the checkout's root.
pub async fn declared(runner: &Runner, project: &Project, dir: &str) -> Result<Vec<Plugin>> {
    let mut listing = Vec::new();
    if project.runtime == "go" {
        let command = words(["go", "list", "-deps", "-f", GO_MODULES, "."]);
        listing = runner.run(Call { command, dir, capture: true, ..Call::default() }).await?.stdout;
    }
    let folders: Vec<_> = paths::ancestors(dir).map(|folder| runner.root.join(folder)).collect();
    let project = project.clone();
    let find = move || {
        let mut plugins = Vec::new();
        of_go(&String::from_utf8_lossy(&listing), &mut plugins);
        // The nearest comes last, and so wins.
        for folder in folders.iter().rev() {
            match project.runtime.as_str() {
                "nodejs" | "bun" => of_node(&folder.join("node_modules"), 3, &mut plugins),
                "python" => of_python(folder, &project, &mut plugins),
                _ => {}
            }
        }
        plugins
    };
    Ok(tokio::task::spawn_blocking(find).await?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn write(root: &Path, path: &str, text: &str) {
        std::fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
        std::fs::write(root.join(path), text).unwrap();
    }

    #[test]
    fn each_languages_sdk_names_its_plugin() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path();
        write(
            root,
            "node_modules/@pulumi/aws/package.json",
            r#"{"name": "@pulumi/aws", "version": "7.48.0", "pulumi": {"resource": true}}"#,
        );
        write(root, "node_modules/plain/package.json", r#"{"name": "plain", "version": "1.0.0"}"#);
        write(
            root,
            ".venv/lib/python3.11/site-packages/pulumi_azure_native/pulumi-plugin.json",
            r#"{"resource": true, "version": "3.28.0"}"#,
        );
        write(
            root,
            "sdk/go/thing/pulumi-plugin.json",
            r#"{"resource": true, "name": "thing", "server": "github://api.github.com/acme"}"#,
        );
        let project = Project::parse("Pulumi.yaml", "name: app\nruntime: python\n").unwrap().unwrap();
        let mut plugins = Vec::new();
        of_node(&root.join("node_modules"), 3, &mut plugins);
        of_python(root, &project, &mut plugins);
        of_go(&format!("\nv1.2.3\t{}\n", root.join("sdk").display()), &mut plugins);
        let expected = [
            Plugin::new("aws", "7.48.0", None),
            Plugin::new("azure-native", "3.28.0", None),
            Plugin::new("thing", "1.2.3", Some("github://api.github.com/acme")),
        ];
        assert_eq!(plugins, expected.map(Option::unwrap));
    }
}
