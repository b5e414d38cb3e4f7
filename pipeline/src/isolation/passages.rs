//! Ways through the folders that are closed to a program's user.
//!
//! Root's tools and data are often in root's home, which no other user can enter. Its mode is not ours to change. So a
//! program gets a view of its own, in which that folder is open and holds nothing but what the program needs.

use std::{
    fs::Metadata,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use stackturn_workspace::Account;
use walkdir::WalkDir;

use super::places::real;

const READ: u32 = 4;
const ENTER: u32 = 1;

/// Any user who owns nothing here.
pub const STRANGER: Account = Account { uid: u32::MAX, gid: u32::MAX };

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Passage {
    /// Where the program looks for it.
    pub path: PathBuf,
    /// The same, with no link in it.
    pub source: PathBuf,
}

fn allows(found: &Metadata, user: Account, right: u32) -> bool {
    let shift = if found.uid() == user.uid {
        6
    } else if found.gid() == user.gid {
        3
    } else {
        0
    };
    (found.mode() >> shift) & right != 0
}

fn is_closed(folder: &Path, user: Account) -> bool {
    folder.symlink_metadata().is_ok_and(|found| found.is_dir() && !allows(&found, user, ENTER))
}

/// The outermost folder above `path` that the user cannot enter.
pub fn closed_above(path: &Path, user: Account) -> Option<&Path> {
    path.ancestors().skip(1).filter(|folder| is_closed(folder, user)).last()
}

/// For those of `paths` that exist and that the user cannot get to.
pub fn to<'a>(paths: impl IntoIterator<Item = &'a PathBuf>, user: Account) -> Vec<Passage> {
    let mut passages = Vec::new();
    for path in paths {
        let Ok(source) = path.canonicalize() else { continue };
        for path in [path, &source] {
            if closed_above(path, user).is_some_and(|closed| real(closed) == closed) {
                passages.push(Passage { path: path.clone(), source: source.clone() });
            }
        }
    }
    passages.sort();
    passages.dedup();
    passages
}

/// A file at or below `secret` that the user could read, also by one of `passages`.
pub fn first_readable(secret: &Path, user: Account, passages: &[Passage]) -> Option<PathBuf> {
    let files =
        WalkDir::new(secret).follow_links(true).into_iter().flatten().filter(|entry| entry.file_type().is_file());
    files.map(|entry| real(entry.path())).find(|file| {
        let is_passed_by = |folder: &Path| {
            passages
                .iter()
                .any(|way| file.starts_with(&way.source) && way.source != folder && way.source.starts_with(folder))
        };
        let is_reached = file.ancestors().skip(1).all(|folder| !is_closed(folder, user) || is_passed_by(folder));
        is_reached && file.metadata().is_ok_and(|found| allows(&found, user, READ))
    })
}
