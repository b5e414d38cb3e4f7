//! Finds the project and the checkout around a folder on this machine.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use stackturn_core::{Problem, config, yaml};

use crate::{
    discover::{PROJECT_FILES, Project},
    git::Git,
    inputs::node::LOCK_FILES,
};

pub fn start_dir(given: Option<&Path>) -> Result<PathBuf, Problem> {
    let dir = given.unwrap_or(Path::new("."));
    dir.canonicalize().map_err(|error| {
        Problem::usage(format!("cannot enter {}: {error}", dir.display()), "Check the folder given with `-C`.")
    })
}

/// The git checkout that holds `dir`. Outside one, the nearest folder above that looks like a workspace's root.
pub fn checkout_root(dir: &Path) -> PathBuf {
    let tracked =
        Git::containing(dir).filter(|git| git.run(["check-ignore".as_ref(), "-q".as_ref(), dir.as_os_str()]).is_err());
    let is_root = |dir: &&Path| config::FILE_NAMES.iter().chain(&LOCK_FILES).any(|name| dir.join(name).exists());
    tracked.map(|git| git.dir).unwrap_or_else(|| dir.ancestors().find(is_root).unwrap_or(dir).to_owned())
}

/// The checkout's root and the project, found as Pulumi finds it: upwards from `start`.
pub fn find_project(start: Option<&Path>) -> Result<(PathBuf, Project)> {
    let start = start_dir(start)?;
    let missing = || {
        Problem::missing(
            format!("there is no `Pulumi.yaml` in {} or above it", start.display()),
            "Go to a project's folder, or add `-C DIR`.",
        )
    };
    let file = start
        .ancestors()
        .flat_map(|dir| PROJECT_FILES.map(|name| dir.join(name)))
        .find(|file| file.is_file())
        .ok_or_else(missing)?;
    let root = checkout_root(file.parent().unwrap_or(&start));
    let text = yaml::decode_text(&std::fs::read(&file).with_context(|| format!("cannot read {}", file.display()))?);
    let project = Project::parse(&file.strip_prefix(&root)?.to_string_lossy(), &text)?;
    let Some(mut project) = project else {
        let cause = format!("{} is a template", file.display());
        return Err(Problem::usage(cause, "Make a project from it with `pulumi new`.").into());
    };
    for path in [&mut project.main, &mut project.stack_dir] {
        let real = root.join(&*path).canonicalize().ok();
        if let Some(inside) = real.as_deref().and_then(|real| real.strip_prefix(&root).ok()?.to_str()) {
            *path = inside.to_owned();
        }
    }
    Ok((root, project))
}
