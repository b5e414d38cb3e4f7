//! Putting a tree together from a commit and layers, and making new layers from it.

use crate::tree::PROGRAM;
use std::{
    collections::HashSet,
    ffi::{OsStr, OsString},
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::Result;
use stackturn_core::{CommitSha, digest};
use stackturn_project::checkout::Snapshot;

use crate::{
    CACHES, FileLock, RepoCache, SOURCES, Tree,
    layer::{self, Entry, FOLDER, Layer, LayerName, LayerOwner, Listing},
    tree::Damaged,
};

pub struct Assembly {
    pub tree: Tree,
    cache: RepoCache,
    commit: CommitSha,
    /// What the tree should hold by now.
    listing: Listing,
    /// What the tree began with: on a worker the tools' caches, and in a job the checkout as it was.
    first: Layer,
    caches_name: Option<LayerName>,
    /// In a job, the paths that the present stack has built.
    built: Option<HashSet<OsString>>,
}

/// What a worker's tree begins with.
pub struct Start<'a> {
    pub snapshot: &'a Snapshot<'a>,
    /// Each runtime has its own caches, so that a Node project does not carry Go's.
    pub runtime: &'a str,
    /// An install that may be restored follows, so the tree's last one can stay for now.
    pub may_restore_install: bool,
}

impl Assembly {
    pub fn new(tree: Tree, cache: RepoCache, commit: CommitSha) -> Self {
        Self { tree, cache, commit, listing: Listing::new(), caches_name: None, built: None, first: Layer::default() }
    }

    /// For a CI job that runs several stacks in one checkout. `data` is Stackturn's own folder.
    pub fn of_job(root: PathBuf, data: PathBuf, cache: RepoCache, commit: CommitSha) -> Result<Self> {
        let mut assembly = Self::new(Tree::of_job(root, data), cache, commit);
        assembly.first = assembly.tree.capture(&assembly.cache.objects, |_| true)?;
        Ok(assembly)
    }

    /// In a job, marks the end of a stack's `setup`, install and build. What its program and hooks write from here on
    /// is kept, since a later step may want it.
    pub fn finish_building(&mut self) -> Result<()> {
        self.tree.set_aside_changes()?;
        let mut built: HashSet<OsString> = self.tree.private_paths().cloned().collect();
        for (path, entry) in &self.listing {
            if self.first.changed.get(path) != Some(entry) {
                built.insert(path.clone());
            }
        }
        self.built = Some(built);
        Ok(())
    }

    /// Undoes the last stack's `setup`, install and build in a job's checkout.
    pub fn reset(&mut self, may_restore_install: bool) -> Result<()> {
        if let Some(built) = self.built.take() {
            let is_kept = |path: &Path| !path.ancestors().any(|above| built.contains(above.as_os_str()));
            self.tree.capture(&self.cache.objects, is_kept)?.apply(&mut self.first.changed);
        }
        self.listing = self.first.changed.clone();
        self.tree.scrub()?;
        let wanted = self.with_last_install(may_restore_install);
        self.tree.sync(&wanted, &self.cache.objects, None)
    }

    /// Brings a worker's tree to the commit, with the default branch's caches.
    pub fn start(&mut self, start: &Start) -> Result<()> {
        let name = LayerName { owner: LayerOwner::Shared, key: digest(["caches", start.runtime]) };
        self.first = self.cache.load(&name).unwrap_or_default();
        self.caches_name = Some(name.clone());
        match self.fill(start) {
            Err(error) if error.is::<Damaged>() => {
                self.cache.discard(&name);
                self.first = Layer::default();
                self.tree.contents.install = None;
                self.fill(start)
            }
            other => other,
        }
    }

    fn fill(&mut self, start: &Start) -> Result<()> {
        self.listing = Listing::from([(SOURCES.into(), FOLDER), (CACHES.into(), FOLDER)]);
        for (path, id) in start.snapshot.files() {
            let entry = Entry::Tracked { id: id.to_owned() };
            layer::insert(&mut self.listing, Path::new(SOURCES).join(path).as_os_str(), entry);
        }
        self.first.apply(&mut self.listing);
        // It was scrubbed when it was put back, but not even the sandbox keeps programs from changing a file's mode.
        self.tree.scrub()?;
        let wanted = self.with_last_install(start.may_restore_install);
        let lacking = self.tree.lacks_tracked(&wanted);
        let lacking: Vec<_> = lacking.iter().filter_map(|path| path.strip_prefix(SOURCES).ok()).collect();
        let staging = self.cache.staging()?;
        start.snapshot.export(&lacking, &staging.path().join(SOURCES))?;
        self.tree.sync(&wanted, &self.cache.objects, Some(staging.path()))
    }

    /// Which install is wanted is known only after the `setup` hook. It is nearly always the one that the tree has, and
    /// removing that in between would mean copying it again.
    fn with_last_install(&mut self, may_restore_install: bool) -> Listing {
        let mut wanted = self.listing.clone();
        let may_stay = |name: &LayerName| match &name.owner {
            LayerOwner::Shared => may_restore_install,
            LayerOwner::Commit(commit) => may_restore_install && *commit == self.commit,
        };
        let last = self.tree.contents.install.take().filter(may_stay);
        if let Some(layer) = last.and_then(|name| self.cache.load(&name)) {
            for (path, entry) in layer.changed {
                wanted.entry(path).or_insert(entry);
            }
        }
        wanted
    }

    /// Keeps what a hook has changed out of every layer, and returns a digest of it.
    pub fn set_aside_changes(&mut self) -> Result<String> {
        self.tree.set_aside_changes()
    }

    /// Puts a step's result in the tree. False if there is none, and the step must run.
    pub fn restore(&mut self, name: &LayerName) -> Result<bool> {
        let Some(layer) = self.cache.load(name) else { return Ok(false) };
        if layer.caches.is_some() && layer.caches != self.first.caches {
            return Ok(false);
        }
        self.put(name, &layer)
    }

    pub fn restore_install(&mut self, name: &LayerName) -> Result<bool> {
        let restored = self.restore(name)?;
        if restored {
            self.tree.contents.install = Some(name.clone());
        }
        Ok(restored)
    }

    fn put(&mut self, name: &LayerName, layer: &Layer) -> Result<bool> {
        let mut wanted = self.listing.clone();
        layer.apply(&mut wanted);
        match self.tree.sync(&wanted, &self.cache.objects, None) {
            Ok(()) => {
                self.listing = wanted;
                Ok(true)
            }
            Err(error) if error.is::<Damaged>() => {
                self.cache.discard(name);
                self.clear()?;
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }

    /// Takes out an install that stayed from the last attempt, before another one runs.
    pub fn clear(&mut self) -> Result<()> {
        self.tree.sync(&self.listing, &self.cache.objects, None)
    }

    /// Puts in the output of another commit's build for the compiler to start from, if `is_safe` says so of that
    /// commit. The files are dated long ago, so that the compiler checks every source against them.
    pub fn start_from(&mut self, name: &LayerName, is_safe: impl Fn(&str) -> bool) -> Result<()> {
        let Some(mut layer) = self.cache.load(name).filter(|layer| is_safe(&layer.commit)) else { return Ok(()) };
        layer.removed.clear();
        layer.changed.retain(|path, _| !self.listing.contains_key(path));
        for entry in layer.changed.values_mut() {
            if let Entry::File(stored) = entry {
                stored.modified = SystemTime::UNIX_EPOCH;
            }
        }
        let listing = self.listing.clone();
        self.put(name, &layer)?;
        self.listing = listing;
        Ok(())
    }

    /// Stores what the tree has gained since the last step, under each of `names`.
    pub fn save(&mut self, names: &[LayerName]) -> Result<()> {
        let mut layer = self.tree.capture(&self.cache.objects, |_| true)?;
        // What the step started from and left alone is part of its result too.
        for (path, entry) in self.tree.entries() {
            if !self.listing.contains_key(path) {
                layer.changed.insert(path.clone(), entry.clone());
            }
        }
        layer.caches.clone_from(&self.first.caches);
        layer.commit = self.commit.to_string();
        layer.apply(&mut self.listing);
        for name in names {
            self.cache.save(name, &layer)?;
        }
        Ok(())
    }

    pub fn save_install(&mut self, name: &LayerName) -> Result<()> {
        self.save(std::slice::from_ref(name))?;
        self.tree.contents.install = Some(name.clone());
        Ok(())
    }

    /// Adds the tools' caches in this tree to those that every attempt starts with. Only the default branch's code may
    /// have run in it. With `only`, just those folders are taken.
    pub fn share_caches(&mut self, only: Option<&[&str]>) -> Result<()> {
        let Some(name) = self.caches_name.clone() else { return Ok(()) };
        let is_shared = |path: &Path| {
            let Ok(inside) = path.strip_prefix(CACHES) else { return false };
            path != Path::new(PROGRAM)
                && only.is_none_or(|folders| folders.iter().any(|folder| inside.starts_with(folder)))
        };
        self.tree.capture(&self.cache.objects, is_shared)?.apply(&mut self.listing);
        let mut ours = Listing::new();
        for (path, entry) in self.tree.entries() {
            if is_shared(Path::new(path)) {
                ours.insert(path.clone(), entry.clone());
            }
        }
        // Another project's build may have added to them since this tree was filled.
        let _turn = FileLock::exclusive(&self.cache.caches_lock())?;
        let mut caches = self.cache.load(&name).unwrap_or_default();
        let was_trimmed = |path: &OsStr| {
            is_shared(Path::new(path)) && self.first.changed.contains_key(path) && !ours.contains_key(path)
        };
        caches.changed.retain(|path, _| !was_trimmed(path));
        caches.changed.extend(ours);
        caches.caches.get_or_insert_with(|| digest([format!("{:?}", SystemTime::now())]));
        self.cache.save(&name, &caches)?;
        // Later layers of this tree leave out what it has just shared.
        self.first.caches = caches.caches;
        Ok(())
    }
}
