//! Keeps the cache under its limit.

use std::{
    cmp::Reverse,
    collections::HashSet,
    fs,
    path::{Path, PathBuf},
    process::Command,
    time::SystemTime,
};

use anyhow::Result;

use super::{Cache, SEED, SPARE, lock_file, tool};

/// Renamed first, so that a tree is never found half deleted.
pub fn remove(tree: &Path) {
    let doomed = tree.with_extension("gone");
    let _ = fs::remove_dir_all(&doomed);
    if fs::rename(tree, &doomed).is_ok() && fs::remove_dir_all(&doomed).is_err() {
        let _ = tool(Command::new("chmod").args(["-R", "u+w"]).arg(&doomed));
        let _ = fs::remove_dir_all(doomed);
    }
}

fn folders(parent: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(parent).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn measure(folder: &Path) -> u64 {
    let usage = Command::new("du").arg("-sk").arg(folder).output().map(|output| output.stdout).unwrap_or_default();
    String::from_utf8_lossy(&usage)
        .split_whitespace()
        .next()
        .and_then(|kilobytes| kilobytes.parse::<u64>().ok())
        .unwrap_or(0)
        * 1024
}

/// Measured once after each use.
fn size(tree: &Path) -> u64 {
    let note = tree.join("meta/size");
    fs::read_to_string(&note).ok().and_then(|size| size.parse().ok()).unwrap_or_else(|| {
        let size = measure(tree);
        let _ = fs::write(note, size.to_string());
        size
    })
}

impl Cache {
    /// Removes idle trees that a newer commit has replaced, then the least recently used until the rest fit, seeds
    /// last. A repository that has no tree left loses its git mirror too.
    pub fn evict(&self) -> Result<()> {
        let name = |path: &Path| path.file_name().and_then(|name| name.to_str()).unwrap_or_default().to_owned();
        let repos: Vec<_> = folders(&self.root.join("trees")).collect();
        let mut trees: Vec<_> = repos
            .iter()
            .flat_map(|repo| folders(repo))
            .filter(|tree| tree.extension().is_none() && name(tree) != "locks")
            .collect();
        trees.sort_by_cached_key(|tree| {
            let used = tree
                .join("meta/commit")
                .metadata()
                .and_then(|marker| marker.modified())
                .unwrap_or(SystemTime::UNIX_EPOCH);
            (name(tree) != SEED, name(tree) != SPARE, Reverse(used))
        });
        let (mut total, mut scopes) = (measure(&self.root.join("git")), HashSet::new());
        for tree in trees {
            let replaced = !scopes.insert(tree.with_file_name(name(&tree).split('-').next().unwrap_or_default()));
            let size = if replaced { 0 } else { size(&tree) };
            let idle = lock_file(&tree, "use")?;
            if (replaced || total + size > self.limit.0) && idle.try_lock().is_ok() {
                remove(&tree);
            } else {
                total += size;
            }
        }
        for mirror in folders(&self.root.join("git")).filter(|_| total > self.limit.0) {
            let repo = repos.iter().find(|repo| name(&mirror).starts_with(&name(repo)));
            let fetched = mirror.join("stackturn-fetch.lock").metadata().and_then(|lock| lock.modified());
            let quiet = fetched.is_ok_and(|at| at.elapsed().is_ok_and(|age| age.as_secs() > 3600));
            if quiet && repo.is_some_and(|repo| folders(repo).count() == 1) {
                remove(&mirror);
            }
        }
        Ok(())
    }
}
