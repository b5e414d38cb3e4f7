//! Small steps on files that must survive a crash at any moment.

use std::{
    fs::{self, Permissions},
    io::Write,
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result};
use serde::{Serialize, de::DeserializeOwned};

/// Only we can enter.
pub const PRIVATE: u32 = 0o700;
/// Anyone can pass through, but not list.
pub const PASSAGE: u32 = 0o711;

pub fn make_folder(path: &Path, mode: u32) -> Result<()> {
    let make = || {
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        fs::DirBuilder::new().recursive(true).mode(mode).create(path)?;
        fs::set_permissions(path, Permissions::from_mode(mode))
    };
    make().with_context(|| format!("cannot create {}", path.display()))
}

/// Empty if the folder cannot be read.
pub fn children(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

/// Empty if it is not text.
pub fn name_of(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// Removes a file, a link or a folder, also one that a program has made read-only.
pub fn remove_all(path: &Path) -> std::io::Result<()> {
    match path.symlink_metadata() {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
        Ok(found) if found.is_dir() => fs::remove_dir_all(path).or_else(|_| {
            open_up(path);
            fs::remove_dir_all(path)
        }),
        Ok(_) => fs::remove_file(path),
    }
}

fn open_up(folder: &Path) {
    let _ = fs::set_permissions(folder, Permissions::from_mode(PRIVATE));
    for child in children(folder) {
        if child.symlink_metadata().is_ok_and(|found| found.is_dir()) {
            open_up(&child);
        }
    }
}

/// The disk that a folder takes.
pub fn size_of(folder: &Path) -> u64 {
    use std::os::unix::fs::MetadataExt;
    let entries = walkdir::WalkDir::new(folder).into_iter().flatten();
    entries.filter_map(|entry| entry.metadata().ok()).map(|found| found.blocks() * 512).sum()
}

/// The time since `path` was written or touched. One that is missing is as old as can be.
pub fn age(path: &Path) -> Duration {
    match path.symlink_metadata().and_then(|found| found.modified()) {
        Ok(modified) => modified.elapsed().unwrap_or_default(),
        Err(_) => Duration::MAX,
    }
}

pub fn touch(path: &Path) {
    let _ = fs::File::open(path).and_then(|file| file.set_modified(SystemTime::now()));
}

/// Writes `value` whole, behind a checksum.
pub fn save(path: &Path, value: &impl Serialize) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let bytes = postcard::to_stdvec(value)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    draft.write_all(blake3::hash(&bytes).as_bytes())?;
    draft.write_all(&bytes)?;
    draft.persist(path).with_context(|| format!("cannot write {}", path.display()))?;
    Ok(())
}

/// `None` if the file is missing, damaged or of another version.
pub fn load<T: DeserializeOwned>(path: &Path) -> Option<T> {
    let content = fs::read(path).ok()?;
    let (checksum, bytes) = content.split_at_checked(blake3::OUT_LEN)?;
    if blake3::hash(bytes).as_bytes() != checksum {
        return None;
    }
    postcard::from_bytes(bytes).ok()
}
