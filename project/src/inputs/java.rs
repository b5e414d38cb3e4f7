//! Java: Maven's parents and sibling modules, and the whole of a Gradle build.

use std::collections::BTreeSet;

use roxmltree::{Document, Node};

use super::{Inputs, Manifests, Reach};
use crate::paths;

fn child_text<'a>(node: Node<'a, '_>, name: &str) -> Option<&'a str> {
    Some(node.children().find(|child| child.has_tag_name(name))?.text()?.trim())
}

impl Manifests<'_> {
    /// Each `pom.xml` of the repository, with its artifact's name.
    fn maven_modules(&self) -> &[(String, String)] {
        self.maven.get_or_init(|| {
            let mut modules = Vec::new();
            for file in self.tree.under("").filter(|file| paths::file_name(file) == "pom.xml") {
                let text = self.tree.read(file).unwrap_or_default();
                let Ok(document) = Document::parse(&text) else { continue };
                if let Some(name) = child_text(document.root_element(), "artifactId") {
                    modules.push((name.to_owned(), file.to_owned()));
                }
            }
            modules
        })
    }
}

pub fn collect(manifests: &Manifests, dir: &str, inputs: &mut Inputs) {
    let tree = manifests.tree;
    let mut files = vec![paths::join(dir, "pom.xml")];
    if !tree.has(&files[0]) {
        // Gradle's files are programs, so which of its projects use which cannot be read from them.
        if let Some(settings) = tree.nearest(dir, &["settings.gradle", "settings.gradle.kts"]) {
            inputs.add(paths::parent(&settings), Reach::Deep, "its Gradle build holds it");
        }
        return;
    }
    inputs.upwards(dir, &[".mvn"], "its Maven build reads it");
    let mut seen = BTreeSet::new();
    while let Some(file) = files.pop() {
        if !seen.insert(file.clone()) {
            continue;
        }
        let text = tree.read(&file).unwrap_or_default();
        let Ok(document) = Document::parse(&text) else { return inputs.doubt() };
        for node in document.descendants() {
            let is_parent = node.has_tag_name("parent");
            if !is_parent && !node.has_tag_name("dependency") {
                continue;
            }
            let wanted = child_text(node, "artifactId");
            for (_, other) in manifests.maven_modules().iter().filter(|(name, _)| Some(name.as_str()) == wanted) {
                if is_parent {
                    inputs.file(other, "its Maven build reads it");
                } else {
                    inputs.add(paths::parent(other), Reach::Deep, "a Maven module that it depends on");
                }
                files.push(other.clone());
            }
        }
    }
}
