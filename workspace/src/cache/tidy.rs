//! Frees what nobody needs any more, and keeps the rest under the cache's limit.

use std::{cmp::Reverse, collections::HashSet, path::PathBuf, time::Duration};

use anyhow::Result;
use stackturn_core::run::PullId;

use super::{Cache, RepoCache, SCOPE, SHARED, Scope};
use crate::{
    FileLock, Workspaces,
    files::{self, age, children, name_of, remove_all, size_of},
    layer::{Entry, Layer},
};

const LONGEST_UNUSED: Duration = Duration::from_secs(14 * 24 * 3600);

/// Something that can be evicted by itself.
enum Item {
    IdleTree(PathBuf),
    /// The layers of one commit, or one shared layer.
    Layers(RepoCache, PathBuf),
    Download(String),
    Mirrors(RepoCache),
}

impl RepoCache {
    /// The folders of commits' layers, the most recently used first.
    fn commits(&self) -> Vec<(PathBuf, Option<Scope>)> {
        let mut folders = children(&self.dir.join("layers"));
        folders.retain(|folder| name_of(folder) != SHARED);
        folders.sort_by_cached_key(|folder| age(&folder.join(SCOPE)));
        folders.into_iter().map(|folder| (folder.clone(), files::load(&folder.join(SCOPE)))).collect()
    }

    /// The layers of closed pull requests, and of commits that a newer one has replaced.
    fn outdated(&self, closed: &[PullId]) -> Vec<PathBuf> {
        let mut outdated = Vec::new();
        let mut scopes = HashSet::new();
        for (folder, scope) in self.commits() {
            let is_wanted = scope.is_some_and(|scope| {
                let is_closed = scope.pull.is_some_and(|pull| closed.contains(&pull));
                scopes.insert(scope.name) && !is_closed
            });
            if !is_wanted {
                outdated.push(folder);
            }
        }
        outdated
    }

    /// Removes these layers and the contents that only they had. False if an attempt is being prepared.
    fn remove_layers(&self, paths: &[PathBuf]) -> Result<bool> {
        let Some(_alone) = FileLock::try_exclusive(&self.pin_file())? else { return Ok(false) };
        for path in paths.iter().chain(&children(&self.dir.join("staging"))) {
            remove_all(path)?;
        }
        let mut wanted = HashSet::new();
        for file in children(&self.dir.join("layers")).iter().flat_map(|folder| children(folder)) {
            if name_of(&file) == SCOPE {
                continue;
            }
            let Some(layer) = files::load::<Layer>(&file) else {
                remove_all(&file)?;
                continue;
            };
            for entry in layer.changed.values() {
                if let Entry::File(stored) = entry {
                    wanted.insert(stored.hash);
                }
            }
        }
        self.objects.keep_only(&wanted);
        Ok(true)
    }
}

impl Cache {
    fn repos(&self) -> Result<Vec<RepoCache>> {
        children(&self.root.join("repos")).iter().map(|dir| RepoCache::open(dir)).collect()
    }

    fn mirror_of(&self, repo: &RepoCache) -> PathBuf {
        self.root.join("git").join(format!("{}.git", name_of(&repo.dir)))
    }

    /// The pull requests that have layers here.
    pub fn pulls(&self) -> Result<Vec<PullId>> {
        let scopes = self.repos()?.into_iter().flat_map(|repo| repo.commits());
        Ok(scopes.filter_map(|(_, scope)| scope?.pull).collect())
    }

    /// `closed` are those of [`Self::pulls`] that are closed. False if something was in use, so that
    /// it is worth trying again.
    pub fn tidy(&self, workspaces: &Workspaces, closed: &[PullId]) -> Result<bool> {
        // Version 0.1.0 has left a checkout for each commit there.
        remove_all(&self.root.join("trees"))?;
        let mut is_done = true;
        for repo in self.repos()? {
            let outdated = repo.outdated(closed);
            if !outdated.is_empty() {
                is_done &= repo.remove_layers(&outdated)?;
            }
            for note in children(&repo.dir.join("notes")) {
                if age(&note) > LONGEST_UNUSED {
                    remove_all(&note)?;
                }
            }
        }
        let mut total = size_of(&self.root) + size_of(&workspaces.idle());
        for (unused_for, item) in self.items(workspaces)? {
            if total > self.limit.0 || unused_for > LONGEST_UNUSED {
                total = total.saturating_sub(self.evict(&item, workspaces)?);
            }
        }
        Ok(is_done && total <= self.limit.0)
    }

    /// In the order of eviction: the least recently used first, and mirrors last.
    fn items(&self, workspaces: &Workspaces) -> Result<Vec<(Duration, Item)>> {
        let mut items = Vec::new();
        for tree in children(&workspaces.idle()) {
            items.push((age(&tree), Item::IdleTree(tree)));
        }
        for folder in children(&self.downloads()) {
            let key = name_of(&folder).to_owned();
            items.push((self.download(&key).unused_for(), Item::Download(key)));
        }
        for repo in self.repos()? {
            for (folder, _) in repo.commits() {
                items.push((age(&folder.join(SCOPE)), Item::Layers(repo.clone(), folder)));
            }
            for file in children(&repo.dir.join("layers").join(SHARED)) {
                items.push((age(&file), Item::Layers(repo.clone(), file)));
            }
            items.push((age(&repo.pin_file()), Item::Mirrors(repo)));
        }
        items.sort_by_key(|(unused_for, item)| (matches!(item, Item::Mirrors(_)), Reverse(*unused_for)));
        Ok(items)
    }

    /// Returns the bytes that it has freed.
    fn evict(&self, item: &Item, workspaces: &Workspaces) -> Result<u64> {
        let folders = match item {
            Item::IdleTree(tree) => vec![tree.clone()],
            Item::Layers(repo, _) => vec![repo.objects.dir.clone(), repo.dir.join("layers")],
            Item::Download(key) => vec![self.download(key).home],
            Item::Mirrors(repo) => vec![self.mirror_of(repo), repo.submodules()],
        };
        let size = || folders.iter().map(|folder| size_of(folder)).sum::<u64>();
        let before = size();
        match item {
            Item::IdleTree(tree) => workspaces.remove_idle(tree)?,
            Item::Layers(repo, path) => {
                let mut doomed = vec![path.clone()];
                // Among the notes is the one that says that the shared layers are up to date.
                if path.parent().is_some_and(|folder| folder.ends_with(SHARED)) {
                    doomed.extend(children(&repo.dir.join("notes")));
                }
                repo.remove_layers(&doomed)?;
            }
            Item::Download(key) => self.download(key).remove_if_idle()?,
            Item::Mirrors(repo) => {
                if let Some(_alone) = FileLock::try_exclusive(&repo.pin_file())? {
                    for folder in folders.iter().filter(|folder| folder.exists()) {
                        // Moved first, so that a mirror is never found half deleted.
                        let doomed = repo.staging()?;
                        std::fs::rename(folder, doomed.path().join("mirror"))?;
                    }
                }
            }
        }
        Ok(before.saturating_sub(size()))
    }
}
