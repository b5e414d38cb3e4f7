//! A worker's checkouts. Everything here blocks.
//!
//! Each commit of each branch or pull request gets a tree of its own, which the stacks of that commit share. A new
//! tree starts as a copy of the repository's *seed*: the default branch, installed and built with no more than a
//! preview's credentials. Nothing else is ever copied. So what a pull request writes feeds no other branch, nor
//! even its own next commit, and what a deploy writes reaches no pull request. Copying takes a second, so a *spare*
//! is made ahead of time.

mod evict;
mod tree;

use std::{
    fs::{self, File, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use stackturn_core::{CommitSha, digest, pools::Bytes, run::Repo};
use stackturn_project::git::Git;
pub use tree::Checkout;

use crate::supervisor::Account;

const SEED: &str = "seed";
const SPARE: &str = "spare";
/// A seed that is being copied is worth waiting for. One that is being built from cold may not be.
const SEED_PATIENCE: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub struct Cache {
    pub root: PathBuf,
    pub limit: Bytes,
    pub user: Option<Account>,
}

/// Lock files stay beside the trees, and stay for good: removing one could split its holders in two.
fn lock_file(tree: &Path, purpose: &str) -> Result<File> {
    let name = tree.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    // Two trees that share a file only wait for each other, and there are never more than 4,096.
    let bucket = if matches!(name, SEED | SPARE) { SEED.into() } else { digest([name])[..3].to_owned() };
    let path = tree.with_file_name("locks").join(format!("{bucket}.{purpose}"));
    File::create(&path).with_context(|| format!("cannot create {}", path.display()))
}

fn tool(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Whole or not at all.
fn copy(from: &Path, to: &Path) -> Result<()> {
    let draft = to.with_extension("part");
    let _ = fs::remove_dir_all(&draft);
    let copied = tool(
        Command::new("cp").arg("-a").args(cfg!(target_os = "linux").then_some("--reflink=auto")).arg(from).arg(&draft),
    );
    if copied.is_err() {
        let _ = fs::remove_dir_all(&draft);
    }
    copied?;
    Ok(fs::rename(&draft, to)?)
}

impl Cache {
    fn folder(&self, repo: &Repo) -> Result<PathBuf> {
        let folder = self.root.join("trees").join(&digest([repo.key()])[..12]);
        fs::create_dir_all(folder.join("locks")).with_context(|| format!("cannot create {}", folder.display()))?;
        fs::set_permissions(folder.join("locks"), Permissions::from_mode(0o700))?;
        for passage in folder.ancestors().take(3) {
            fs::set_permissions(passage, Permissions::from_mode(0o711))?;
        }
        Ok(folder)
    }

    pub fn mirror(&self, repo: &Repo) -> Result<Git> {
        let mirrors = self.root.join("git");
        let git = Git::mirror(&mirrors, repo)?;
        fs::set_permissions(mirrors, Permissions::from_mode(0o700))?;
        Ok(git)
    }

    /// The tree of `commit` for `scope`, a branch or a pull request.
    pub fn open(&self, repo: &Repo, scope: &str, commit: &CommitSha) -> Result<Checkout> {
        let folder = self.folder(repo)?;
        let dir = folder.join(format!("{}-{}", &digest([scope])[..12], &commit.as_str()[..20]));
        let in_use = lock_file(&dir, "use")?;
        in_use.lock_shared()?;
        let creating = lock_file(&dir, "create")?;
        creating.lock()?;
        if !dir.exists() && fs::rename(folder.join(SPARE), &dir).is_err() && folder.join(SEED).exists() {
            let (seed, started) = (lock_file(&folder.join(SEED), "use")?, Instant::now());
            while !dir.exists() && started.elapsed() < SEED_PATIENCE {
                if seed.try_lock_shared().is_ok() {
                    // A copy that fails costs only a cold start.
                    let _ = fs::rename(folder.join(SPARE), &dir)
                        .map_err(anyhow::Error::from)
                        .or_else(|_| copy(&folder.join(SEED), &dir));
                    break;
                }
                std::thread::sleep(Duration::from_millis(50));
            }
        }
        Checkout::at(dir, in_use, &self.mirror(repo)?, commit, self.user)
    }

    /// The seed at `commit`, for the caller alone, unless someone else has it.
    pub fn open_seed(&self, repo: &Repo, commit: &CommitSha) -> Result<Option<Checkout>> {
        let dir = self.folder(repo)?.join(SEED);
        let in_use = lock_file(&dir, "use")?;
        if in_use.try_lock().is_err() {
            return Ok(None);
        }
        Checkout::at(dir, in_use, &self.mirror(repo)?, commit, self.user).map(Some)
    }

    /// Makes sure that a spare is ready. `renew` replaces the one that there is, after the seed has changed.
    pub fn restock(&self, repo: &Repo, renew: bool) -> Result<()> {
        let folder = self.folder(repo)?;
        let (seed, spare) = (folder.join(SEED), folder.join(SPARE));
        let (stocking, reading) = (lock_file(&spare, "create")?, lock_file(&seed, "use")?);
        stocking.lock()?;
        if reading.try_lock_shared().is_err() || !seed.exists() {
            return Ok(());
        }
        if renew {
            evict::remove(&spare);
        }
        if spare.exists() { Ok(()) } else { copy(&seed, &spare) }
    }
}
