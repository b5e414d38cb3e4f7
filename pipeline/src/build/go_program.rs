//! Hands Pulumi the Go program that was just built. Its host has no variable or flag for that, so it gets a `go` of ours.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
};

use anyhow::Result;

use crate::runner::Runner;

const SCRIPT: &str = include_str!("go-for-pulumi.sh");
/// In the order in which the script reads them.
const SETTINGS: [&str; 4] = ["GOFLAGS", "GOEXPERIMENT", "GOWORK", "CGO_ENABLED"];

/// Whether anything can edit the program's sources before Pulumi runs it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sources {
    Fixed,
    /// Go is asked each time whether the program is still up to date.
    MayChange,
}

pub fn path(runner: &Runner) -> Result<PathBuf> {
    match &runner.kept_program {
        Some(path) => Ok(path.clone()),
        None => Ok(runner.scratch_dir("go")?.join("program")),
    }
}

/// `dir` is the program's folder, from the checkout's root.
pub fn hand_over(runner: &mut Runner, dir: &str, sources: Sources) -> Result<()> {
    let folder = runner.scratch("go-for-pulumi");
    // Watch mode builds many times with one scratch folder.
    if !folder.exists() {
        fs::create_dir(&folder)?;
        fs::set_permissions(&folder, Permissions::from_mode(0o755))?;
        write(&folder.join("go"), SCRIPT, 0o755)?;
        symlink(path(runner)?, folder.join("program"))?;
        symlink(runner.root.join(dir), folder.join("source"))?;
    }
    if sources == Sources::Fixed {
        let settings = SETTINGS.map(|name| runner.env.get(name).map_or("", String::as_str));
        write(&folder.join("built-with"), &settings.join("|"), 0o644)?;
    }
    runner.put_first_on_path(&folder);
    Ok(())
}

fn write(path: &Path, text: &str, mode: u32) -> Result<()> {
    fs::write(path, text)?;
    Ok(fs::set_permissions(path, Permissions::from_mode(mode))?)
}
