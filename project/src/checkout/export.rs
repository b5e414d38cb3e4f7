//! A checkout as a list of files, so that a folder that holds a similar one needs only those that differ.
//!
//! Each repository gets a `.git` of its own, with the history and the tags. Programs cannot reach the mirrors.

use std::{
    collections::BTreeMap,
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::Result;
use stackturn_core::digest;

use super::{
    Checkout, Part,
    index::{SUBMODULE_MODE, TrackedFile},
};
use crate::FileLock;

enum Content<'a> {
    Tracked(&'a TrackedFile),
    /// A file of the mirror's that never changes.
    Object(PathBuf),
    Index,
    Text(String),
}

struct Item<'a> {
    part: usize,
    /// It differs whenever the file would.
    id: String,
    content: Content<'a>,
}

/// No fetch changes the mirrors while this exists.
pub struct Snapshot<'a> {
    parts: &'a [Part],
    items: BTreeMap<PathBuf, Item<'a>>,
    _locks: Vec<FileLock>,
}

impl Checkout {
    pub fn snapshot(&self) -> Result<Snapshot<'_>> {
        // Sorted, so that two checkouts never wait for each other.
        let mirrors: BTreeMap<_, _> = self.parts.iter().map(|part| (&part.git.dir, &part.git)).collect();
        let locks = mirrors.values().map(|git| git.lock()).collect::<Result<_>>()?;
        let mut snapshot = Snapshot { parts: &self.parts, items: BTreeMap::new(), _locks: locks };
        for (number, part) in self.parts.iter().enumerate() {
            snapshot.add_files(number, part);
            snapshot.add_history(number, part)?;
        }
        Ok(snapshot)
    }
}

impl<'a> Snapshot<'a> {
    fn add_files(&mut self, number: usize, part: &'a Part) {
        // Attributes can change any file's line endings.
        let attributes = part.files.iter().filter(|file| file.is_attributes());
        let attributes = digest(attributes.map(|file| format!("{} {}", file.path.display(), file.object)));
        for file in &part.files {
            if file.mode != SUBMODULE_MODE {
                let id = format!("{} {} {}", file.mode, file.object, &attributes[..16]);
                self.items
                    .insert(part.path.join(&file.path), Item { part: number, id, content: Content::Tracked(file) });
            }
        }
    }

    fn add_history(&mut self, number: usize, part: &'a Part) -> Result<()> {
        let dot_git = part.path.join(".git");
        let tags = part.git.run(["for-each-ref", "--format=%(objectname) %(refname)", "refs/tags"])?;
        let url = part.remote.repo.url.replace('\\', "\\\\").replace('"', "\\\"");
        let texts = [
            ("HEAD", format!("{}\n", part.commit)),
            ("refs/stackturn/commit", format!("{}\n", part.commit)),
            ("packed-refs", tags.lines().map(|line| format!("{line}\n")).collect()),
            ("config", format!("[core]\n\trepositoryformatversion = 0\n[remote \"origin\"]\n\turl = \"{url}\"\n")),
        ];
        for (name, text) in texts {
            let item = Item { part: number, id: digest([&text]), content: Content::Text(text) };
            self.items.insert(dot_git.join(name), item);
        }
        let index = Item { part: number, id: part.commit.to_string(), content: Content::Index };
        self.items.insert(dot_git.join("index"), index);

        let objects = part.git.git_dir()?.join("objects");
        for folder in fs::read_dir(&objects)? {
            let folder = folder?.file_name();
            if folder == "info" || !objects.join(&folder).is_dir() {
                continue;
            }
            for file in fs::read_dir(objects.join(&folder))? {
                let file = file?;
                let name = file.file_name().to_string_lossy().into_owned();
                if name.starts_with("tmp_") || name.starts_with('.') || name.ends_with(".keep") {
                    continue;
                }
                // A killed fetch leaves a folder of objects that were never accepted.
                if folder.len() == 2 || folder == "pack" {
                    let item = Item { part: number, id: String::new(), content: Content::Object(file.path()) };
                    self.items.insert(dot_git.join("objects").join(&folder).join(name), item);
                }
            }
        }
        Ok(())
    }

    /// Each file's path, and an id that differs whenever its content or mode would.
    pub fn files(&self) -> impl Iterator<Item = (&Path, &str)> {
        self.items.iter().map(|(path, item)| (path.as_path(), item.id.as_str()))
    }

    /// Writes these files below `folder`, which must be on the mirrors' file system.
    pub fn export(&self, paths: &[&Path], folder: &Path) -> Result<()> {
        let mut from_git: BTreeMap<usize, Vec<&Path>> = BTreeMap::new();
        for path in paths {
            let item = &self.items[*path];
            let part = &self.parts[item.part];
            let to = folder.join(path);
            fs::create_dir_all(to.parent().unwrap_or(folder))?;
            match &item.content {
                Content::Tracked(TrackedFile { lfs: Some(pointer), mode, .. }) => {
                    pointer.copy(&part.git.git_dir()?, &to)?;
                    fs::set_permissions(&to, Permissions::from_mode(if mode == "100755" { 0o755 } else { 0o644 }))?;
                }
                Content::Tracked(file) => from_git.entry(item.part).or_default().push(&file.path),
                Content::Object(from) => fs::hard_link(from, &to)?,
                Content::Text(text) => fs::write(&to, text)?,
                Content::Index => {
                    let in_lfs = part.files.iter().filter(|file| file.lfs.is_some());
                    part.index.assume_unchanged(in_lfs.map(|file| file.path.as_path()))?;
                    fs::copy(part.index.file(), &to)?;
                }
            }
        }
        for (number, paths) in from_git {
            let part = &self.parts[number];
            part.index.export(paths.into_iter(), &folder.join(&part.path))?;
        }
        Ok(())
    }
}
