//! Provider plugins and tools, which every attempt on the worker may read.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt, lchown},
    path::{Path, PathBuf},
};

use anyhow::Result;
use walkdir::WalkDir;

use super::Cache;
use crate::{
    Account, FileLock,
    files::{self, PRIVATE, make_folder, remove_all},
};

/// The place of one download from one source.
#[derive(Clone)]
pub struct DownloadFolder {
    /// The installer's home folder.
    pub home: PathBuf,
    /// Holds the fingerprint of a finished download.
    seal: PathBuf,
    /// Shared by the attempts that use it.
    use_lock: PathBuf,
    pub fetch_lock: PathBuf,
}

pub enum DownloadState {
    /// It stays while the lock is held.
    Ready(FileLock),
    /// It is missing, or was cut short or changed, and the caller may fill it.
    Empty(FileLock),
    /// It has changed, but running attempts still use it.
    Unusable,
}

impl Cache {
    pub fn downloads(&self) -> PathBuf {
        self.root.join("plugins")
    }

    pub fn download(&self, key: &str) -> DownloadFolder {
        let lock = |purpose: &str| self.root.join("locks").join(format!("{key}.{purpose}"));
        DownloadFolder {
            home: self.downloads().join(key),
            seal: lock("seal"),
            use_lock: lock("use"),
            fetch_lock: lock("fetch"),
        }
    }
}

fn fingerprint(folder: &Path) -> String {
    let mut hasher = blake3::Hasher::new();
    let entries = WalkDir::new(folder).sort_by_file_name().into_iter();
    // Python adds these as it runs, where it may.
    for entry in entries.filter_entry(|entry| entry.file_name() != "__pycache__").flatten() {
        hasher.update(entry.path().as_os_str().as_encoded_bytes());
        if let Some(found) = entry.metadata().ok().filter(|found| !found.is_dir()) {
            hasher.update(format!(" {} {} {}\n", found.len(), found.ctime(), found.ctime_nsec()).as_bytes());
        }
    }
    hasher.finalize().to_string()
}

impl DownloadFolder {
    /// Call it while holding `fetch_lock`.
    pub fn state(&self) -> Result<DownloadState> {
        let in_use = FileLock::shared(&self.use_lock)?;
        if files::load::<String>(&self.seal).is_some_and(|sealed| sealed == fingerprint(&self.home)) {
            files::touch(&self.seal);
            return Ok(DownloadState::Ready(in_use));
        }
        drop(in_use);
        match FileLock::try_exclusive(&self.use_lock)? {
            Some(lock) => Ok(DownloadState::Empty(lock)),
            None => Ok(DownloadState::Unusable),
        }
    }

    /// Makes an empty home, which only `owner` can enter.
    pub fn clear(&self, owner: Option<Account>) -> Result<()> {
        self.remove()?;
        make_folder(&self.home, PRIVATE)?;
        if let Some(owner) = owner {
            lchown(&self.home, Some(owner.uid), Some(owner.gid))?;
        }
        Ok(())
    }

    /// Takes over the folder `kept` in the home, and opens it to every program for reading.
    pub fn finish(&self, kept: &str) -> Result<()> {
        for child in files::children(&self.home) {
            if !child.ends_with(kept) {
                remove_all(&child)?;
            }
        }
        let us = (nix::unistd::geteuid().as_raw(), nix::unistd::getegid().as_raw());
        for entry in WalkDir::new(&self.home).contents_first(true) {
            let entry = entry?;
            lchown(entry.path(), Some(us.0), Some(us.1))?;
            let found = entry.metadata()?;
            if found.is_dir() {
                fs::set_permissions(entry.path(), Permissions::from_mode(0o755))?;
            } else if found.is_file() {
                let mode = if found.mode() & 0o100 == 0 { 0o444 } else { 0o555 };
                fs::set_permissions(entry.path(), Permissions::from_mode(mode))?;
                // The seal must not reach the disk ahead of what it vouches for.
                fs::File::open(entry.path())?.sync_data()?;
            }
        }
        files::save(&self.seal, &fingerprint(&self.home))
    }

    pub fn remove(&self) -> Result<()> {
        remove_all(&self.seal)?;
        Ok(remove_all(&self.home)?)
    }

    pub(super) fn unused_for(&self) -> std::time::Duration {
        files::age(&self.seal)
    }

    pub(super) fn remove_if_idle(&self) -> Result<()> {
        let Some(_fetching) = FileLock::try_exclusive(&self.fetch_lock)? else { return Ok(()) };
        match FileLock::try_exclusive(&self.use_lock)? {
            Some(_using) => self.remove(),
            None => Ok(()),
        }
    }
}
