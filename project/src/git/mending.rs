//! Finding a mirror that a crash has damaged, and emptying it so that it is fetched again.

use std::{
    collections::BTreeSet,
    path::PathBuf,
    sync::{Mutex, PoisonError},
};

use anyhow::Result;
use stackturn_core::Problem;

use super::{Git, Outage, output};
use crate::FileLock;

/// The mirrors that this process has checked.
static CHECKED: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

/// What `git fsck` says of a file that it cannot read. It also fails on odd but usable objects, such as a commit with
/// a malformed address, which a new fetch would only bring back.
const DAMAGE_SIGNS: [&str; 2] = ["corrupt", "not a git repository"];

impl Git {
    /// Runs `work` on a mirror. If that fails and git finds the mirror damaged, it is emptied and `work` runs again.
    pub fn mending<T>(&self, mut work: impl FnMut() -> Result<T>) -> Result<T> {
        self.check_once()?;

        // Nobody mends the mirror between `work` and the check, so a whole mirror means that the error has another cause.
        let in_use = FileLock::shared(&self.use_lock())?;
        let error = match work() {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        if error.is::<Problem>() || error.is::<Outage>() || !self.is_damaged()? {
            return Err(error);
        }
        drop(in_use);

        self.empty_if_damaged()?;
        let _in_use = FileLock::shared(&self.use_lock())?;
        work()
    }

    /// Damage does not always make git fail: a commit that it cannot read is simply nobody's ancestor.
    fn check_once(&self) -> Result<()> {
        if CHECKED.lock().unwrap_or_else(PoisonError::into_inner).contains(&self.dir) {
            return Ok(());
        }
        if self.has_unreadable_files()? {
            self.empty_if_damaged()?;
        }
        CHECKED.lock().unwrap_or_else(PoisonError::into_inner).insert(self.dir.clone());
        Ok(())
    }

    /// Shared by all who use the mirror, and held alone by whoever empties it.
    fn use_lock(&self) -> PathBuf {
        self.dir.join("stackturn-use.lock")
    }

    /// This is quick, since it leaves out the packs. Git makes sure that those have reached the disk.
    fn has_unreadable_files(&self) -> Result<bool> {
        // Without `--git-dir`, git would pass over a broken mirror and check a repository above it.
        let arguments = ["--git-dir=.", "fsck", "--no-full", "--no-dangling", "--no-progress"];
        let ended = output(self.command().args(arguments))?;
        let stderr = String::from_utf8_lossy(&ended.stderr);
        Ok(!ended.status.success() && DAMAGE_SIGNS.iter().any(|sign| stderr.contains(sign)))
    }

    fn is_damaged(&self) -> Result<bool> {
        if self.has_unreadable_files()? {
            return Ok(true);
        }
        Ok(self.run(["fsck", "--connectivity-only", "--no-dangling", "--no-progress"]).is_err())
    }

    fn empty_if_damaged(&self) -> Result<()> {
        let _alone = FileLock::exclusive(&self.use_lock())?;
        let _no_fetch = self.lock()?;
        // Someone else may have mended it during the wait.
        if !self.is_damaged()? {
            return Ok(());
        }
        for name in ["refs", "objects"] {
            let _ = std::fs::remove_dir_all(self.dir.join(name));
        }
        for name in ["packed-refs", "HEAD", "config"] {
            let _ = std::fs::remove_file(self.dir.join(name));
        }
        self.init_bare()
    }
}
