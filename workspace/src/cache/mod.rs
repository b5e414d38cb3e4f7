//! What a worker keeps between attempts. Only `plugins` is open to programs.
//!
//! ```text
//! git/REPO.git                 the mirror
//! repos/REPO/submodules/       its submodules' mirrors
//! repos/REPO/objects/          the contents of its layers
//! repos/REPO/layers/OWNER/     layers, for `shared` and for each commit
//! repos/REPO/notes/            what the worker remembers about its stacks
//! plugins/KEY/                 one provider plugin
//! ```

mod downloads;
mod objects;
mod tidy;

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;
pub use downloads::{DownloadFolder, DownloadState};
pub use objects::Objects;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use stackturn_core::{
    CommitSha, digest,
    pools::Bytes,
    run::{PullId, Repo},
};
use stackturn_project::git::Git;

use crate::{
    FileLock,
    files::{self, PASSAGE, PRIVATE, make_folder},
    layer::{Layer, LayerName, LayerOwner},
};

const SHARED: &str = "shared";
const SCOPE: &str = "scope";

#[derive(Debug, Clone)]
pub struct Cache {
    root: PathBuf,
    limit: Bytes,
}

/// One repository's part of the cache.
#[derive(Debug, Clone)]
pub struct RepoCache {
    dir: PathBuf,
    pub(crate) objects: Objects,
}

/// The branch or pull request that a commit's layers are kept for. Each keeps those of one commit.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Scope {
    pub name: String,
    pub pull: Option<PullId>,
}

impl Cache {
    pub fn open(root: &Path, limit: Bytes) -> Result<Self> {
        make_folder(root, PASSAGE)?;
        for (name, mode) in
            [("git", PRIVATE), ("repos", PRIVATE), ("locks", PRIVATE), ("backends", PRIVATE), ("plugins", PASSAGE)]
        {
            make_folder(&root.join(name), mode)?;
        }
        Ok(Self { root: root.canonicalize()?, limit })
    }

    /// The `file://` backends that runs have used here.
    pub fn backends(&self) -> Vec<PathBuf> {
        let links = files::children(&self.root.join("backends"));
        links.iter().filter_map(|link| link.read_link().ok()).collect()
    }

    pub fn remember_backend(&self, backend: &Path) -> Result<()> {
        let name = digest([backend.as_os_str().as_encoded_bytes()]);
        match std::os::unix::fs::symlink(backend, self.root.join("backends").join(&name[..24])) {
            Err(error) if error.kind() != std::io::ErrorKind::AlreadyExists => Err(error.into()),
            _ => Ok(()),
        }
    }

    pub fn mirror(&self, repo: &Repo) -> Result<Git> {
        Git::mirror(&self.root.join("git"), repo)
    }

    pub fn repo(&self, repo: &Repo) -> Result<RepoCache> {
        RepoCache::open(&self.root.join("repos").join(&digest([repo.key()])[..24]))
    }
}

impl RepoCache {
    pub fn open(dir: &Path) -> Result<Self> {
        for name in ["objects", "layers", "locks", "notes", "staging"] {
            fs::create_dir_all(dir.join(name))?;
        }
        Ok(Self { dir: dir.to_owned(), objects: Objects { dir: dir.join("objects") } })
    }

    pub fn submodules(&self) -> PathBuf {
        self.dir.join("submodules")
    }

    /// Nothing of the repository is evicted while this is held.
    pub fn pin(&self) -> Result<FileLock> {
        let lock = FileLock::shared(&self.pin_file())?;
        files::touch(&self.pin_file());
        Ok(lock)
    }

    fn pin_file(&self) -> PathBuf {
        self.dir.join("locks/pin")
    }

    pub(crate) fn staging(&self) -> Result<tempfile::TempDir> {
        Ok(tempfile::tempdir_in(self.dir.join("staging"))?)
    }

    fn folder(&self, owner: &LayerOwner) -> PathBuf {
        match owner {
            LayerOwner::Shared => self.dir.join("layers").join(SHARED),
            LayerOwner::Commit(commit) => self.dir.join("layers").join(commit.as_str()),
        }
    }

    fn path(&self, name: &LayerName) -> PathBuf {
        self.folder(&name.owner).join(&name.key)
    }

    /// The file to lock while making a layer, so that the stacks of a commit make it once.
    pub fn lock_file(&self, name: &LayerName) -> PathBuf {
        // Two layers that share a file only wait for each other, and there are never more than 4,096.
        self.dir.join("locks").join(&digest([self.path(name).as_os_str().as_encoded_bytes()])[..3])
    }

    pub(crate) fn caches_lock(&self) -> PathBuf {
        self.dir.join("locks/caches")
    }

    pub fn has(&self, name: &LayerName) -> bool {
        self.path(name).exists()
    }

    pub(crate) fn load(&self, name: &LayerName) -> Option<Layer> {
        let layer = files::load(&self.path(name))?;
        files::touch(&self.path(name));
        Some(layer)
    }

    pub(crate) fn save(&self, name: &LayerName, layer: &Layer) -> Result<()> {
        files::save(&self.path(name), layer)
    }

    /// Records a step that succeeded and left nothing.
    pub fn save_empty(&self, name: &LayerName) -> Result<()> {
        self.save(name, &Layer::default())
    }

    pub(crate) fn discard(&self, name: &LayerName) {
        let _ = fs::remove_file(self.path(name));
    }

    pub fn keep_for(&self, commit: &CommitSha, scope: &Scope) -> Result<()> {
        files::save(&self.folder(&LayerOwner::Commit(commit.clone())).join(SCOPE), scope)
    }

    pub fn note<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        files::load(&self.dir.join("notes").join(digest([name])))
    }

    pub fn set_note(&self, name: &str, value: &impl Serialize) -> Result<()> {
        files::save(&self.dir.join("notes").join(digest([name])), value)
    }
}
