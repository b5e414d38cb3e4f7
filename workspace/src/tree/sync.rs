//! Bringing a tree to a listing, by writing only what differs.

use std::{
    collections::HashSet,
    ffi::{OsStr, OsString},
    fs::{self, File, Permissions},
    io::{Read, Seek, Write},
    os::unix::{
        ffi::OsStrExt,
        fs::{MetadataExt, OpenOptionsExt, PermissionsExt, symlink},
    },
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};

use super::{Placed, Stamp, Tree, relocate};
use crate::{
    cache::Objects,
    files::remove_all,
    layer::{Entry, Listing, StoredFile},
    owner::{ActingAs, hand_over},
};

/// A file that a layer lists is missing from the cache, or is not what it was.
#[derive(Debug)]
pub struct Damaged;

impl std::fmt::Display for Damaged {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a cached file was damaged")
    }
}

impl std::error::Error for Damaged {}

impl Tree {
    /// The tracked files that [`Self::sync`] would have to write.
    pub(crate) fn lacks_tracked<'a>(&self, wanted: &'a Listing) -> Vec<&'a Path> {
        let mut paths = Vec::new();
        for (path, entry) in wanted {
            let placed = self.contents.placed.get(path);
            if matches!(entry, Entry::Tracked { .. }) && placed.is_none_or(|placed| placed.entry != *entry) {
                paths.push(Path::new(path));
            }
        }
        paths
    }

    fn serves_as(&self, path: &OsStr, placed: &Entry, wanted: &Entry) -> bool {
        let has_moved = self.contents.workspace != self.workspace;
        match (placed, wanted) {
            (Entry::Folder { .. }, Entry::Folder { .. }) => true,
            (Entry::File(placed), _) if placed.relocated && has_moved => false,
            (Entry::Link { target }, _) if relocate::has_placeholder(target) && has_moved => false,
            (Entry::File(placed), Entry::File(wanted)) if self.is_cache(path) => placed.hash == wanted.hash,
            _ => placed == wanted,
        }
    }

    /// Files that we never placed stay as they are. `exported` is a folder with those of [`Self::lacks_tracked`].
    pub(crate) fn sync(&mut self, wanted: &Listing, objects: &Objects, exported: Option<&Path>) -> Result<()> {
        self.check_root()?;
        let mut folders = HashSet::new();
        let mut unwanted: Vec<OsString> = Vec::new();
        for (path, placed) in &self.contents.placed {
            if wanted.get(path).is_none_or(|entry| !self.serves_as(path, &placed.entry, entry)) {
                unwanted.push(path.clone());
            }
        }
        for path in unwanted.iter().rev() {
            self.remove(path, &mut folders)?;
        }
        self.contents.workspace.clone_from(&self.workspace);
        folders.clear();
        let mut last = None;
        for (path, entry) in wanted {
            if !self.contents.placed.contains_key(path) {
                let placed = self.place(path, entry, objects, exported, &mut folders);
                let stamp = placed.with_context(|| format!("cannot write `{}`", path.display()))?;
                self.contents.placed.insert(path.clone(), Placed { entry: entry.clone(), stamp });
                last = Some(stamp);
            }
        }
        if let Some(last) = last {
            Self::wait_for_next_tick(last);
        }
        Ok(())
    }

    /// The full path, if each folder above it is a real one. A hook may have put a link in a folder's place.
    fn reach(&self, path: &OsStr, checked: &mut HashSet<PathBuf>) -> Result<PathBuf> {
        for folder in Path::new(path).ancestors().skip(1) {
            if checked.contains(folder) {
                break;
            }
            let is_folder = self.entrance.join(folder).symlink_metadata().is_ok_and(|found| found.is_dir());
            if !is_folder {
                checked.clear();
                bail!("`{}` is no longer a folder", folder.display());
            }
            checked.insert(folder.to_owned());
        }
        Ok(self.entrance.join(path))
    }

    fn remove(&mut self, path: &OsStr, checked: &mut HashSet<PathBuf>) -> Result<()> {
        let _acting = ActingAs::owner(self.owner);
        let placed = self.contents.placed.remove(path);
        let Ok(full) = self.reach(path, checked) else { return Ok(()) };
        match placed {
            // It stays if a hook has put something of its own there.
            Some(Placed { entry: Entry::Folder { .. }, .. }) => {
                let _ = fs::remove_dir(full);
            }
            _ => remove_all(&full)?,
        }
        Ok(())
    }

    fn place(
        &self,
        path: &OsStr,
        entry: &Entry,
        objects: &Objects,
        exported: Option<&Path>,
        checked: &mut HashSet<PathBuf>,
    ) -> Result<Stamp> {
        // The source is opened with our own rights, and the tree is written with its owner's.
        let content = match entry {
            Entry::Folder { mode } => Content::Folder(*mode),
            Entry::Link { target } => Content::Link(target.clone()),
            Entry::File(stored) => self.read_stored(stored, objects)?,
            Entry::Tracked { .. } => read_exported(&exported.context("it was not exported")?.join(path))?,
        };
        let _acting = ActingAs::owner(self.owner);
        let full = self.reach(path, checked)?;
        let existing = full.symlink_metadata().ok();
        let has_folder = existing.as_ref().is_some_and(|found| found.is_dir());
        if existing.is_some() && !(has_folder && matches!(content, Content::Folder(_))) {
            remove_all(&full)?;
        }
        match content {
            Content::Folder(_) if has_folder => {}
            Content::Folder(mode) => {
                fs::create_dir(&full)?;
                fs::set_permissions(&full, Permissions::from_mode(mode))?;
            }
            Content::Link(mut target) => {
                relocate::to_workspace(&mut target, &self.workspace);
                symlink(OsStr::from_bytes(&target), &full)?;
            }
            Content::File { body, mode } => {
                let mut file = File::options().write(true).create_new(true).mode(0o600).open(&full)?;
                match body {
                    Body::Bytes(bytes) => file.write_all(&bytes)?,
                    Body::Open(mut source) => {
                        std::io::copy(&mut source, &mut file)?;
                    }
                }
                file.set_permissions(Permissions::from_mode(self.allowed_mode(mode)))?;
                if let Entry::File(stored) = entry {
                    file.set_modified(stored.modified)?;
                }
            }
        }
        hand_over(&full, self.owner)?;
        Ok(Stamp::of(&full.symlink_metadata()?))
    }

    fn read_stored(&self, stored: &StoredFile, objects: &Objects) -> Result<Content> {
        let mut source = objects.open(&stored.hash).ok_or(Damaged)?;
        let mut hasher = blake3::Hasher::new();
        let mut body = if stored.size <= relocate::MAX_BYTES {
            let mut bytes = Vec::with_capacity(stored.size as usize);
            source.read_to_end(&mut bytes)?;
            hasher.update(&bytes);
            Body::Bytes(bytes)
        } else {
            hasher.update_reader(&source)?;
            source.rewind()?;
            Body::Open(source)
        };
        let is_whole = *hasher.finalize().as_bytes() == stored.hash;
        if !is_whole {
            objects.discard(&stored.hash);
        }
        ensure!(is_whole, Damaged);
        if let Body::Bytes(bytes) = &mut body
            && stored.relocated
        {
            relocate::to_workspace(bytes, &self.workspace);
        }
        Ok(Content::File { body, mode: stored.mode })
    }
}

enum Content {
    Folder(u32),
    Link(Vec<u8>),
    File { body: Body, mode: u32 },
}

enum Body {
    Bytes(Vec<u8>),
    Open(File),
}

fn read_exported(path: &Path) -> Result<Content> {
    let found = path.symlink_metadata()?;
    if found.is_symlink() {
        return Ok(Content::Link(path.read_link()?.as_os_str().as_bytes().to_vec()));
    }
    // Git knows only these two modes. The worker's umask must not make one worker's archives differ from another's.
    let mode = if found.mode() & 0o100 == 0 { 0o644 } else { 0o755 };
    Ok(Content::File { body: Body::Open(File::open(path)?), mode })
}
