//! .NET: project references, and the files that MSBuild picks up from the folders above.

use std::collections::BTreeSet;

use super::{Inputs, Reach, fixed_part};
use crate::{Tree, paths};

const SHARED_FILES: [&str; 6] = [
    "Directory.Build.props",
    "Directory.Build.targets",
    "Directory.Packages.props",
    "global.json",
    "nuget.config",
    "NuGet.Config",
];

pub fn collect(tree: &Tree, dir: &str, inputs: &mut Inputs) {
    let is_project = |file: &&str| [".csproj", ".fsproj", ".vbproj"].iter().any(|extension| file.ends_with(extension));
    let mut files: Vec<String> = tree.children(dir).filter(is_project).map(str::to_owned).collect();
    let mut seen = BTreeSet::new();
    while let Some(file) = files.pop() {
        if !seen.insert(file.clone()) || !tree.has(&file) {
            continue;
        }
        let at = paths::parent(&file);
        let text = tree.read(&file).unwrap_or_default();
        inputs.upwards(at, &SHARED_FILES, "its .NET build reads it");
        let Ok(document) = roxmltree::Document::parse(&text) else { return inputs.doubt() };
        for node in document.descendants() {
            let is_reference = node.tag_name().name() == "ProjectReference";
            let listed = node.attribute("Include").or(node.attribute("Project")).unwrap_or_default().replace('\\', "/");
            for written in listed.split(';').filter(|written| !written.is_empty()) {
                match paths::resolve(at, fixed_part(written)) {
                    // Only MSBuild knows where a property points.
                    _ if is_reference && written.contains("$(") => inputs.doubt(),
                    Some(path) if is_reference && path.ends_with("proj") => {
                        inputs.add(paths::parent(&path), Reach::Deep, "a .NET project reference");
                        files.push(path);
                    }
                    Some(path) if written.starts_with("..") => {
                        inputs.file(&path, "its .NET build reads it");
                    }
                    _ => {}
                }
            }
        }
    }
}
