//! Finding what a step has changed, and storing it as a layer.

use std::{
    collections::{BTreeMap, HashSet},
    ffi::{OsStr, OsString},
    fs::Metadata,
    io::Read,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::Path,
};

use anyhow::Result;

use super::{Placed, Stamp, Tree, relocate};
use crate::{
    cache::Objects,
    layer::{Entry, Layer, StoredFile},
    owner::ActingAs,
};

/// By path. `None` is a file that is gone.
type Changes = BTreeMap<OsString, Option<Metadata>>;

impl Tree {
    /// Git rewrites its index whenever someone asks for the status, and that is no change to the sources.
    fn is_git_data(&self, path: &OsStr) -> bool {
        !self.is_cache(path) && Path::new(path).iter().any(|part| part == ".git")
    }

    fn changes(&self) -> Result<Changes> {
        let _acting = ActingAs::owner(self.owner);
        let mut changes = Changes::new();
        let mut seen = HashSet::new();
        self.walk(|path, found| {
            match self.contents.placed.get_key_value(path) {
                Some((known, placed)) if placed.is_untouched(found) => {
                    seen.insert(known);
                }
                _ => {
                    changes.insert(path.to_owned(), Some(found.clone()));
                }
            }
            Ok(true)
        })?;
        for path in self.contents.placed.keys() {
            if !seen.contains(path) {
                changes.entry(path.clone()).or_insert(None);
            }
        }
        changes.retain(|path, _| !self.is_git_data(path));
        Ok(changes)
    }

    /// Keeps what has changed so far out of every layer. Returns a digest of it, which is the same for two attempts
    /// whose sources now are, and empty if no source has changed.
    pub(crate) fn set_aside_changes(&mut self) -> Result<String> {
        let mut hasher = blake3::Hasher::new();
        for (path, found) in self.changes()? {
            self.private.insert(path.clone(), found.as_ref().map(Stamp::of));
            if self.is_cache(&path) || found.as_ref().is_some_and(Metadata::is_dir) {
                continue;
            }
            let _acting = ActingAs::owner(self.owner);
            let content = match found {
                None => blake3::hash(b"removed"),
                Some(found) if found.is_file() => blake3::Hasher::new().update_reader(self.open(&path)?)?.finalize(),
                Some(_) => {
                    blake3::hash(self.entrance.join(&path).read_link().unwrap_or_default().as_os_str().as_bytes())
                }
            };
            hasher.update(path.as_bytes()).update(b"\0").update(content.as_bytes());
        }
        Ok(if hasher.count() == 0 { String::new() } else { hasher.finalize().to_string() })
    }

    /// Stores the changes at the paths that `wanted` accepts. From then on they count as placed by us.
    pub(crate) fn capture(&mut self, objects: &Objects, wanted: impl Fn(&Path) -> bool) -> Result<Layer> {
        let mut layer = Layer::default();
        let mut last = None;
        for (path, found) in self.changes()? {
            let stamp = found.as_ref().map(Stamp::of);
            if self.private.get(&path) == Some(&stamp) || !wanted(Path::new(&path)) {
                continue;
            }
            let entry = match &found {
                Some(found) => self.store(&path, found, objects)?,
                None => None,
            };
            match entry.zip(stamp) {
                Some((entry, stamp)) => {
                    self.contents.placed.insert(path.clone(), Placed { entry: entry.clone(), stamp });
                    layer.changed.insert(path, entry);
                    last = Some(stamp);
                }
                None => {
                    self.contents.placed.remove(&path);
                    layer.removed.push(path);
                }
            }
        }
        if let Some(last) = last {
            Self::wait_for_next_tick(last);
        }
        Ok(layer)
    }

    /// `None` for a socket or a pipe.
    fn store(&self, path: &OsStr, found: &Metadata, objects: &Objects) -> Result<Option<Entry>> {
        let mode = self.allowed_mode(found.mode());
        if found.is_dir() {
            return Ok(Some(Entry::Folder { mode: mode | 0o700 }));
        }
        let acting = ActingAs::owner(self.owner);
        if found.is_symlink() {
            let mut target = self.entrance.join(path).read_link()?.as_os_str().as_bytes().to_vec();
            relocate::to_placeholder(&mut target, &self.workspace);
            return Ok(Some(Entry::Link { target }));
        }
        if !found.is_file() {
            return Ok(None);
        }
        let mut file = self.open(path)?;
        drop(acting);
        let mut relocated = false;
        // The tools name what is in their caches by its content, so that must stay as it is.
        let hash = if found.len() <= relocate::MAX_BYTES && !self.is_cache(path) {
            let mut bytes = Vec::with_capacity(found.len() as usize);
            file.read_to_end(&mut bytes)?;
            relocated = relocate::to_placeholder(&mut bytes, &self.workspace);
            objects.put(std::io::Cursor::new(bytes))?
        } else {
            objects.put(file)?
        };
        Ok(Some(Entry::File(StoredFile { hash, size: found.len(), mode, modified: found.modified()?, relocated })))
    }
}
