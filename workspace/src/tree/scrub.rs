//! Throwing out whatever a program has added or touched.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fs::{self, File, Metadata, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt},
};

use anyhow::Result;

use super::{Placed, Stamp, Tree};
use crate::{files::remove_all, layer::Entry, owner::ActingAs};

/// A program can pass an open file to one that outlives it, which could then write into a later attempt's tree. The
/// system grants a read lease only on a file that nobody has open for writing.
#[cfg(target_os = "linux")]
#[allow(unsafe_code, reason = "no crate that we use wraps leases")]
fn may_have_writer(file: &File) -> bool {
    use std::os::fd::AsRawFd;

    use nix::libc::{F_RDLCK, F_SETLEASE, F_UNLCK, SIGURG, c_int, fcntl};
    const F_SETSIG: c_int = 10;
    let descriptor = file.as_raw_fd();
    // SAFETY: the descriptor is open, and these commands take only integers.
    unsafe {
        // A broken lease is signalled, and this signal is ignored by default.
        fcntl(descriptor, F_SETSIG, SIGURG);
        let granted = fcntl(descriptor, F_SETLEASE, F_RDLCK) == 0;
        fcntl(descriptor, F_SETLEASE, F_UNLCK);
        !granted
    }
}

#[cfg(not(target_os = "linux"))]
fn may_have_writer(_: &File) -> bool {
    false
}

impl Tree {
    /// Afterwards the tree holds only what we put there, though perhaps not all of it.
    pub(crate) fn scrub(&mut self) -> Result<()> {
        let _acting = ActingAs::owner(self.owner);
        let mut before = std::mem::take(&mut self.contents.placed);
        let mut kept = BTreeMap::new();
        self.walk(|path, found| {
            if let Some((name, placed)) = before.remove_entry(path)
                && let Some(placed) = self.keep(path, placed, found)?
            {
                kept.insert(name, placed);
                return Ok(true);
            }
            remove_all(&self.entrance.join(path))?;
            Ok(false)
        })?;
        self.contents.placed = kept;
        self.private.clear();
        Ok(())
    }

    fn keep(&self, path: &OsStr, mut placed: Placed, found: &Metadata) -> Result<Option<Placed>> {
        if let Entry::Folder { mode } = placed.entry {
            if found.is_dir() && found.mode() & 0o7777 != mode {
                fs::set_permissions(self.entrance.join(path), Permissions::from_mode(mode))?;
            }
            return Ok(found.is_dir().then_some(placed));
        }
        if !found.is_file() {
            return Ok(placed.is_untouched(found).then_some(placed));
        }
        let mut found = found.clone();
        if self.is_isolated() {
            let Ok(file) = self.open(path) else { return Ok(None) };
            if may_have_writer(&file) || found.mode() & 0o7777 != self.allowed_mode(found.mode()) {
                return Ok(None);
            }
            // A writer may have closed the file since we first looked.
            found = file.metadata()?;
        }
        if placed.is_untouched(&found) {
            return Ok(Some(placed));
        }
        // Go marks the entries that it uses by setting their time. Copying them again would last only an hour.
        if let Entry::File(stored) = &mut placed.entry
            && self.is_cache(path)
            && (found.len(), found.mode() & 0o7777, found.nlink()) == (stored.size, stored.mode, 1)
            && *blake3::Hasher::new().update_reader(self.open(path)?)?.finalize().as_bytes() == stored.hash
        {
            stored.modified = found.modified()?;
            placed.stamp = Stamp::of(&found);
            return Ok(Some(placed));
        }
        Ok(None)
    }
}
