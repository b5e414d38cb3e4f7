//! Who has which workspace and slot, and the trees that wait between attempts.
//!
//! ```text
//! ID/                          a stack's workspace, only while an attempt runs
//! ID/work/                     its tree
//! private/idle/SLOT-KIND/      a tree between attempts, with the list of its contents
//! private/locks/
//! ```

use std::{
    fs,
    os::unix::fs::{PermissionsExt, lchown},
    path::{Path, PathBuf},
};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use stackturn_core::digest;

use crate::{
    Account, FileLock, Tree,
    files::{self, PASSAGE, PRIVATE, children, make_folder, name_of, remove_all},
    tree::Contents,
};

/// How the names of secret files in a workspace begin.
pub const SECRET_PREFIX: &str = "secret-";
const ID_LENGTH: usize = 16;
const TREE: &str = "work";
const CONTENTS: &str = "contents";

#[derive(Debug, Clone)]
pub struct Workspaces {
    root: PathBuf,
}

/// The right to use one workspace.
#[derive(Debug)]
pub struct Turn {
    workspaces: Workspaces,
    id: String,
    _lock: FileLock,
    /// Held from the moment that a deploy asks for the workspace.
    _priority: Option<FileLock>,
}

/// One of the places for attempts that run side by side. Each has its own user and its own idle trees.
#[derive(Debug)]
pub struct Slot {
    pub number: usize,
    /// Supervisors hold this, shared, for as long as their programs live. That can be longer than we do.
    pub programs_lock: PathBuf,
    _lock: FileLock,
}

#[derive(Serialize, Deserialize)]
struct Idle {
    /// After a power cut, a file can have its stamp and lack its content.
    boot: String,
    owner: Option<Account>,
    isolated: bool,
    contents: Contents,
}

fn boot() -> String {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default()
}

fn is_free(lock_file: &Path) -> Result<bool> {
    Ok(FileLock::try_exclusive(lock_file)?.is_some())
}

impl Workspaces {
    pub fn open(root: &Path) -> Result<Self> {
        if !root.exists() {
            make_folder(root, PASSAGE)?;
        }
        let workspaces = Self { root: root.canonicalize()? };
        for folder in ["private", "private/locks", "private/idle"] {
            make_folder(&workspaces.root.join(folder), PRIVATE)?;
        }
        Ok(workspaces)
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The workspace's name, from what identifies its stack.
    pub fn id(parts: &[&str]) -> String {
        digest(parts)[..ID_LENGTH].to_owned()
    }

    pub(crate) fn idle(&self) -> PathBuf {
        self.root.join("private/idle")
    }

    fn lock_file(&self, name: &str, purpose: &str) -> PathBuf {
        self.root.join("private/locks").join(format!("{name}.{purpose}"))
    }

    fn turn(&self, id: &str, lock: FileLock, priority: Option<FileLock>) -> Turn {
        Turn { workspaces: self.clone(), id: id.to_owned(), _lock: lock, _priority: priority }
    }

    /// Whether a deploy has the workspace or waits for it.
    pub fn is_wanted(&self, id: &str) -> Result<bool> {
        Ok(FileLock::try_shared(&self.lock_file(id, "wanted"))?.is_none())
    }

    /// For work that gives way to deploys. `None` while the workspace is in use or wanted.
    pub fn try_turn(&self, id: &str) -> Result<Option<Turn>> {
        if self.is_wanted(id)? {
            return Ok(None);
        }
        let Some(lock) = FileLock::try_exclusive(&self.lock_file(id, "turn"))? else { return Ok(None) };
        let turn = self.turn(id, lock, None);
        Ok(is_free(&turn.programs_lock())?.then_some(turn))
    }

    /// For a deploy: asks whoever has the workspace to give way, and waits for it.
    pub async fn demand_turn(&self, id: &str) -> Result<Turn> {
        let priority = FileLock::wait(&self.lock_file(id, "wanted")).await?;
        let lock = FileLock::wait(&self.lock_file(id, "turn")).await?;
        let turn = self.turn(id, lock, Some(priority));
        FileLock::wait(&turn.programs_lock()).await?;
        Ok(turn)
    }

    /// The first that is free.
    pub fn slot(&self) -> Result<Slot> {
        let mut number = 0;
        loop {
            let name = format!("slot{number}");
            let programs_lock = self.lock_file(&name, "programs");
            if let Some(lock) = FileLock::try_exclusive(&self.lock_file(&name, "turn"))?
                && is_free(&programs_lock)?
            {
                return Ok(Slot { number, programs_lock, _lock: lock });
            }
            number += 1;
        }
    }

    /// Removes the workspaces that killed workers have left. Where a program of theirs is still stopping, only the
    /// secret files go for now.
    pub fn remove_abandoned(&self) -> Result<()> {
        for folder in children(&self.root) {
            let id = name_of(&folder);
            let turn_file = self.lock_file(id, "turn");
            // The root may be a folder that holds other things too.
            if id.len() != ID_LENGTH || !turn_file.exists() {
                continue;
            }
            let Some(_turn) = FileLock::try_exclusive(&turn_file)? else { continue };
            if is_free(&self.lock_file(id, "programs"))? {
                remove_all(&folder)?;
            }
            for file in children(&folder) {
                if file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(SECRET_PREFIX.as_bytes())) {
                    remove_all(&file)?;
                }
            }
        }
        Ok(())
    }

    pub(crate) fn remove_idle(&self, tree: &Path) -> Result<()> {
        let name = name_of(tree);
        let slot = name.split('-').next().unwrap_or_default();
        if let Some(_slot) = FileLock::try_exclusive(&self.lock_file(slot, "turn"))? {
            remove_all(&tree.join(CONTENTS))?;
            remove_all(tree)?;
        }
        Ok(())
    }
}

impl Turn {
    pub fn folder(&self) -> PathBuf {
        self.workspaces.root.join(&self.id)
    }

    /// As [`Slot::programs_lock`].
    pub fn programs_lock(&self) -> PathBuf {
        self.workspaces.lock_file(&self.id, "programs")
    }

    /// Makes the workspace anew, with nothing in it.
    pub fn begin(&self) -> Result<()> {
        remove_all(&self.folder())?;
        // Pulumi lists the folders above a project, so programs must be able to list this one.
        make_folder(&self.folder(), 0o755)
    }

    fn idle_folder(&self, slot: &Slot, kind: &str) -> PathBuf {
        self.workspaces.idle().join(format!("slot{}-{}", slot.number, &digest([kind])[..ID_LENGTH]))
    }

    /// Moves in the slot's idle tree of this `kind`, or else an empty one.
    pub fn take_tree(&self, slot: &Slot, kind: &str, owner: Option<Account>, isolated: bool) -> Result<Tree> {
        let idle_folder = self.idle_folder(slot, kind);
        let root = self.folder().join(TREE);
        let idle = files::load::<Idle>(&idle_folder.join(CONTENTS));
        // From here until it is put back, a crash leaves a tree that nothing vouches for.
        remove_all(&idle_folder.join(CONTENTS))?;
        let contents = match idle {
            Some(idle)
                if (idle.boot == boot() && idle.owner == owner && idle.isolated == isolated)
                    && fs::rename(idle_folder.join(TREE), &root).is_ok() =>
            {
                idle.contents
            }
            _ => {
                make_folder(&root, PRIVATE)?;
                if let Some(owner) = owner {
                    lchown(&root, Some(owner.uid), Some(owner.gid))?;
                }
                Contents::default()
            }
        };
        remove_all(&idle_folder)?;
        Tree::of_worker(root, &self.id, owner, isolated, contents)
    }

    /// Waits until every program of the attempt has ended.
    pub fn wait_for_programs(&self) -> Result<()> {
        FileLock::exclusive(&self.programs_lock()).map(drop)
    }

    /// Keeps what the attempt left untouched, for the slot's next one.
    pub fn put_back_tree(&self, slot: &Slot, kind: &str, tree: &mut Tree) -> Result<()> {
        tree.check_root()?;
        fs::set_permissions(tree.root(), fs::Permissions::from_mode(PRIVATE))?;
        tree.scrub()?;
        let idle_folder = self.idle_folder(slot, kind);
        make_folder(&idle_folder, PRIVATE)?;
        fs::rename(tree.root(), idle_folder.join(TREE))?;
        let contents = std::mem::take(&mut tree.contents);
        let idle = Idle { boot: boot(), owner: tree.owner, isolated: tree.is_isolated(), contents };
        files::save(&idle_folder.join(CONTENTS), &idle)
    }
}

impl Drop for Turn {
    /// Where a program may still be running, the workspace is left to the next turn or to
    /// [`Workspaces::remove_abandoned`].
    fn drop(&mut self) {
        if is_free(&self.programs_lock()).unwrap_or(false) {
            let _ = remove_all(&self.folder());
        }
    }
}
