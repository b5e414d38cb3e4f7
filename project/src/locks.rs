//! Locks on files, which the system releases when their process dies.

use std::{
    fs::{File, TryLockError},
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result};

const POLL: Duration = Duration::from_millis(20);

/// Lock files stay for good: removing one could split its holders in two.
#[derive(Debug)]
pub struct FileLock(File);

fn open(path: &Path) -> Result<File> {
    let file = File::options().create(true).append(true).open(path);
    file.with_context(|| format!("cannot open {}", path.display()))
}

impl FileLock {
    fn tried(file: File, result: Result<(), TryLockError>) -> Result<Option<Self>> {
        match result {
            Ok(()) => Ok(Some(Self(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    }

    pub fn try_exclusive(path: &Path) -> Result<Option<Self>> {
        let file = open(path)?;
        let result = file.try_lock();
        Self::tried(file, result)
    }

    pub fn try_shared(path: &Path) -> Result<Option<Self>> {
        let file = open(path)?;
        let result = file.try_lock_shared();
        Self::tried(file, result)
    }

    pub fn exclusive(path: &Path) -> Result<Self> {
        let file = open(path)?;
        file.lock()?;
        Ok(Self(file))
    }

    pub fn shared(path: &Path) -> Result<Self> {
        let file = open(path)?;
        file.lock_shared()?;
        Ok(Self(file))
    }

    /// Like [`Self::exclusive`], but dropping the future ends the wait.
    pub async fn wait(path: &Path) -> Result<Self> {
        loop {
            if let Some(lock) = Self::try_exclusive(path)? {
                return Ok(lock);
            }
            tokio::time::sleep(POLL).await;
        }
    }
}

impl Drop for FileLock {
    /// Closing is not enough: a child that another thread has just forked holds the file open too.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}
