//! Where a program may use files that cannot be told from its source.

use anyhow::Result;

use super::{Inputs, Reach, mentions::SOURCE};
use crate::{Tree, discover::Project, paths};

/// A module or a path that is put together at run time, and the ways to name a folder above without a path.
const COMPUTED: &str = r#"(^|[^.[:alnum:]_])(require|import)\(([^"'`)]|`[^`]*\$|["'][^"']*["'] *\+)|["'`]\.\./?["'`]|["'`]\.\./[^"'`]*\{|\.parent\.parent|\.parents\["#;
const FOLLOWED: [&str; 7] = ["nodejs", "bun", "go", "python", "dotnet", "java", "yaml"];

pub fn is_source(path: &str) -> bool {
    path.rsplit_once('.').is_some_and(|(_, extension)| SOURCE.contains(&extension))
}

/// Says, of the first project that has one, what could not be followed.
pub fn first(tree: &Tree, projects: &[Project], inputs: &[Inputs]) -> Result<Option<String>> {
    let mut files: Vec<String> = Vec::new();
    for (file, _) in tree.grep(COMPUTED, &SOURCE.map(|extension| format!("*.{extension}")))? {
        files.push(file);
    }
    for (project, inputs) in projects.iter().zip(inputs) {
        if !FOLLOWED.contains(&project.runtime.as_str()) {
            return Ok(Some(format!("the imports of `{}` are not followed in its language", project.name)));
        }
        let uses = |file: &&String| {
            let is_input = |dir: &str| inputs.0.contains_key(&(dir.to_owned(), Reach::Deep));
            paths::within(&project.dir, file).is_some() || paths::ancestors(file).any(is_input)
        };
        if let Some(file) = files.iter().find(uses) {
            return Ok(Some(format!("`{file}`, which `{}` uses, computes an import or a path", project.name)));
        }
    }
    Ok(None)
}
