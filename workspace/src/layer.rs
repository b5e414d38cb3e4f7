//! Lists of files: what a tree should hold, and what one step added to it.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    path::Path,
    time::SystemTime,
};

use serde::{Deserialize, Serialize};
use stackturn_core::CommitSha;

pub type Hash = [u8; blake3::OUT_LEN];

pub const FOLDER: Entry = Entry::Folder { mode: 0o755 };

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Entry {
    Folder {
        mode: u32,
    },
    Link {
        target: Vec<u8>,
    },
    File(StoredFile),
    /// A file or link that git writes.
    Tracked {
        id: String,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredFile {
    pub hash: Hash,
    pub size: u64,
    pub mode: u32,
    pub modified: SystemTime,
    /// It held its workspace's path, and is stored with a placeholder there.
    pub relocated: bool,
}

/// By path from the tree's root. A folder sorts before what it holds.
pub type Listing = BTreeMap<OsString, Entry>;

/// Also adds the folders above `path` that are missing.
pub fn insert(listing: &mut Listing, path: &OsStr, entry: Entry) {
    for folder in Path::new(path).ancestors().skip(1).map(Path::as_os_str) {
        if folder.is_empty() || listing.contains_key(folder) {
            break;
        }
        listing.insert(folder.to_owned(), FOLDER);
    }
    listing.insert(path.to_owned(), entry);
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Layer {
    pub changed: Listing,
    pub removed: Vec<OsString>,
    /// For the tools' caches, a name that stays while they only grow. For another layer, that of the caches beneath
    /// it, without which it may be incomplete.
    pub caches: Option<String>,
    /// The commit at which it was made.
    pub commit: String,
}

impl Layer {
    pub fn apply(&self, listing: &mut Listing) {
        for path in &self.removed {
            listing.remove(path);
        }
        for (path, entry) in &self.changed {
            insert(listing, path, entry.clone());
        }
    }
}

/// Who may use a layer.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum LayerOwner {
    /// Every attempt in the repository. Only the default branch's code makes these.
    Shared,
    /// Attempts at the commit that made it, and no later one: code that is gone must leave nothing behind.
    Commit(CommitSha),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LayerName {
    pub owner: LayerOwner,
    /// A digest of all that the layer depends on.
    pub key: String,
}
