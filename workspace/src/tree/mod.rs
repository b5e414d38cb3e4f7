//! A folder whose every file we know, so that we can tell what a program has done to it.
//!
//! As in git's index, a file counts as untouched while its inode, size and change time are those that we noted. No
//! program can set a change time.

mod capture;
mod relocate;
mod scrub;
mod sync;

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    fs::{self, File, Metadata},
    os::{
        fd::AsRawFd,
        unix::fs::{MetadataExt, OpenOptionsExt},
    },
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
pub use sync::Damaged;

use crate::{
    Account,
    layer::{Entry, LayerName},
};

/// The folders of a worker's tree: the checkout, and the caches of Go and the package managers.
pub const SOURCES: &str = "src";
pub const CACHES: &str = "cache";
/// A linked Go program. It is part of its commit's build, and never of the caches that all attempts get.
pub const PROGRAM: &str = "cache/go-program";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
struct Stamp {
    inode: u64,
    size: u64,
    changed: (i64, i64),
}

impl Stamp {
    fn of(found: &Metadata) -> Self {
        Self { inode: found.ino(), size: found.len(), changed: (found.ctime(), found.ctime_nsec()) }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Placed {
    entry: Entry,
    stamp: Stamp,
}

impl Placed {
    fn is_untouched(&self, found: &Metadata) -> bool {
        match self.entry {
            Entry::Folder { .. } => found.is_dir(),
            _ => self.stamp == Stamp::of(found),
        }
    }
}

/// What a tree holds. It is kept beside an idle tree.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Contents {
    placed: BTreeMap<OsString, Placed>,
    /// The install that it had last, which the next attempt is likely to want too.
    pub install: Option<LayerName>,
    /// The workspace whose path its relocated files hold.
    workspace: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Kind {
    /// It has [`SOURCES`] and [`CACHES`]. When `isolated`, other programs must have no way into it.
    Worker { isolated: bool },
    /// A CI job's own checkout. Our `data` folder may be inside it.
    Job { data: PathBuf },
}

pub struct Tree {
    root: PathBuf,
    /// The same folder, by a way that its owner can take even if a folder above it is closed.
    entrance: PathBuf,
    /// What that way starts from.
    _workspace_folder: Option<File>,
    kind: Kind,
    pub(crate) owner: Option<Account>,
    /// The name of the workspace's folder.
    workspace: String,
    pub(crate) contents: Contents,
    /// What this attempt alone has changed or, with no stamp, removed. No layer takes it.
    private: BTreeMap<OsString, Option<Stamp>>,
}

impl Tree {
    pub(crate) fn of_worker(
        root: PathBuf,
        workspace: &str,
        owner: Option<Account>,
        isolated: bool,
        contents: Contents,
    ) -> Result<Self> {
        let mut entrance = root.clone();
        let mut folder = None;
        if let (Some(_), Some(parent), Some(name)) = (owner, root.parent(), root.file_name())
            && cfg!(target_os = "linux")
        {
            let handle = folder.insert(File::open(parent)?);
            entrance = PathBuf::from(format!("/proc/self/fd/{}", handle.as_raw_fd())).join(name);
        }
        Ok(Self {
            root,
            entrance,
            _workspace_folder: folder,
            kind: Kind::Worker { isolated },
            owner,
            workspace: workspace.to_owned(),
            contents,
            private: BTreeMap::new(),
        })
    }

    pub(crate) fn of_job(root: PathBuf, data: PathBuf) -> Self {
        let contents = Contents::default();
        Self {
            entrance: root.clone(),
            _workspace_folder: None,
            root,
            kind: Kind::Job { data },
            owner: None,
            workspace: String::new(),
            contents,
            private: BTreeMap::new(),
        }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// [`Self::root`], for this process and a child that it is about to start.
    pub fn entrance(&self) -> &Path {
        &self.entrance
    }

    pub(crate) fn is_cache(&self, path: &OsStr) -> bool {
        matches!(self.kind, Kind::Worker { .. }) && Path::new(path).starts_with(CACHES)
    }

    pub(crate) fn is_isolated(&self) -> bool {
        self.kind == Kind::Worker { isolated: true }
    }

    /// Slots share a group, so under isolation only a file's owner may write it.
    fn allowed_mode(&self, mode: u32) -> u32 {
        mode & if self.is_isolated() { 0o755 } else { 0o777 }
    }

    pub(crate) fn entries(&self) -> impl Iterator<Item = (&OsString, &Entry)> {
        self.contents.placed.iter().map(|(path, placed)| (path, &placed.entry))
    }

    pub(crate) fn check_root(&self) -> Result<()> {
        ensure!(self.entrance.symlink_metadata()?.is_dir(), "a program has replaced {}", self.root.display());
        Ok(())
    }

    /// In a job, these change between stacks and must never be put back: its repositories, Pulumi's state, and our data.
    fn is_left_alone(&self, path: &Path) -> bool {
        let Kind::Job { data } = &self.kind else { return false };
        path.ends_with(".git") || path.ends_with(".pulumi") || path == data
    }

    pub(crate) fn private_paths(&self) -> impl Iterator<Item = &OsString> {
        self.private.keys()
    }

    /// Calls `visit` for everything in the tree, and follows no link. It enters a folder if `visit` says so.
    fn walk(&self, mut visit: impl FnMut(&OsStr, &Metadata) -> Result<bool>) -> Result<()> {
        self.check_root()?;
        let mut folders = vec![PathBuf::new()];
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(self.entrance.join(&folder))? {
                let entry = entry?;
                if self.is_left_alone(&entry.path()) {
                    continue;
                }
                let path = folder.join(entry.file_name());
                let found = entry.metadata()?;
                if visit(path.as_os_str(), &found)? && found.is_dir() {
                    folders.push(path);
                }
            }
        }
        Ok(())
    }

    fn open(&self, path: &OsStr) -> std::io::Result<File> {
        File::options()
            .read(true)
            .custom_flags(nix::libc::O_NOFOLLOW | nix::libc::O_NONBLOCK)
            .open(self.entrance.join(path))
    }

    /// Change times advance in steps. A write in the same step as ours would go unnoticed, so the step must pass first.
    fn wait_for_next_tick(last: Stamp) {
        let has_only_seconds = last.changed.1 == 0;
        std::thread::sleep(Duration::from_millis(if has_only_seconds { 1010 } else { 11 }));
    }
}
