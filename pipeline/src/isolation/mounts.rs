//! Opening [passages](super::passages) with mounts that only one program and its supervisor see.

use std::{
    fs::{self, File},
    io,
    os::fd::AsRawFd,
    path::Path,
};

use anyhow::{Context, Result};
use nix::{
    fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2},
    mount::{MsFlags, mount},
    sched::{CloneFlags, unshare},
    sys::stat::{Mode, umask},
};
use stackturn_workspace::Account;

use super::passages::{Passage, closed_above};

const NONE: Option<&str> = None;

/// A handle on the place itself. It fails if a program has put a link anywhere on the way.
pub(super) fn open_without_links(path: &Path) -> io::Result<File> {
    let how = OpenHow::new().flags(OFlag::O_PATH | OFlag::O_CLOEXEC).resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
    Ok(openat2(AT_FDCWD, path, how)?.into())
}

/// From here on, what this thread mounts is seen only by itself and its children.
fn leave_the_machines_view() -> nix::Result<()> {
    unshare(CloneFlags::CLONE_NEWNS)?;
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_SLAVE, NONE)
}

/// False for all but root, and in most containers.
pub fn can_mount() -> bool {
    let probe = || leave_the_machines_view().is_ok() && open_without_links(Path::new("/")).is_ok();
    std::thread::spawn(probe).join().unwrap_or(false)
}

/// The calling process must have only one thread.
pub fn open_passages(passages: &[Passage], user: Account) -> Result<()> {
    if passages.is_empty() {
        return Ok(());
    }
    leave_the_machines_view().context("cannot make a mount namespace")?;
    // All are opened before any is covered. One that is gone is left for the program to miss.
    let mut sources = Vec::new();
    for passage in passages {
        sources.extend(open_without_links(&passage.source).ok().map(|source| (&passage.path, source)));
    }
    // Outer ones first, since they may bring the inner ones with them.
    sources.sort_by_key(|(path, _)| *path);
    let before = umask(Mode::S_IWGRP | Mode::S_IWOTH);
    let mut covered = Vec::new();
    for (path, source) in &sources {
        if let Some(closed) = closed_above(path, user) {
            let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV;
            mount(Some("tmpfs"), closed, Some("tmpfs"), flags, Some("mode=0755,size=1m"))?;
            covered.push(closed);
        }
        if !path.exists() && covered.iter().any(|closed| path.starts_with(closed)) {
            bind(source, path).with_context(|| format!("cannot make {} reachable", path.display()))?;
        }
    }
    umask(before);
    Ok(())
}

fn bind(source: &File, path: &Path) -> Result<()> {
    if source.metadata()?.is_dir() {
        fs::create_dir_all(path)?;
    } else {
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        File::create_new(path)?;
    }
    let handle = format!("/proc/self/fd/{}", source.as_raw_fd());
    Ok(mount(Some(handle.as_str()), path, NONE, MsFlags::MS_BIND | MsFlags::MS_REC, NONE)?)
}
