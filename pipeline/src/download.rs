//! Fetching something once a machine, with none of a repository's code running.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use stackturn_workspace::{DownloadFolder, DownloadState, FileLock};
use tokio::task::spawn_blocking;

use crate::{isolation::Sandbox, runner::Runner};

pub struct Download<'a> {
    pub folder: DownloadFolder,
    /// The part of the installer's home that is the result.
    pub kept: &'static str,
    pub sandbox: Option<&'a Sandbox>,
    /// The attempt's variables from before its stack or its code had any say.
    pub machine_env: &'a BTreeMap<String, String>,
}

impl Download<'_> {
    /// Unless it is there, calls `fetch` with a runner whose home and working folder is the empty place for it. It
    /// stays for as long as the lock is held.
    pub async fn once<F: Future<Output = Result<()>>>(
        &self,
        attempt: &Runner,
        fetch: impl FnOnce(Runner) -> F,
    ) -> Result<FileLock> {
        let waited = attempt.cancel.run_until_cancelled(FileLock::wait(&self.folder.fetch_lock)).await;
        let _fetching = waited.context("it was stopped")??;
        let mut state = self.off_thread(DownloadFolder::state).await?;
        if let DownloadState::Empty(alone) = state {
            let owner = attempt.confinement.user;
            self.off_thread(move |folder| folder.clear(owner)).await?;
            if let Err(error) = fetch(self.runner(attempt)).await {
                self.off_thread(DownloadFolder::remove).await?;
                return Err(error);
            }
            let kept = self.kept;
            self.off_thread(move |folder| folder.finish(kept)).await?;
            drop(alone);
            state = self.off_thread(DownloadFolder::state).await?;
        }
        let DownloadState::Ready(in_use) = state else { bail!("a program has changed it") };
        Ok(in_use)
    }

    fn runner(&self, attempt: &Runner) -> Runner {
        let home = &self.folder.home;
        let mut runner = attempt.clone();
        runner.root = home.clone();
        // An installer may need a tool that was installed before it.
        let downloads = home.parent().unwrap_or(home);
        runner.confinement.sandbox = self.sandbox.map(|sandbox| sandbox.rules(home, downloads));
        runner.env = self.machine_env.clone();
        // It can run a package manager, which must see none of the attempt's folders.
        let workspace = attempt.scratch("").display().to_string();
        runner.env.retain(|name, value| !value.contains(&workspace) && !name.starts_with("XDG_"));
        for name in ["HOME", "TMPDIR", "PULUMI_HOME"] {
            runner.env.insert(name.into(), home.display().to_string());
        }
        runner
    }

    async fn off_thread<T: Send + 'static>(
        &self,
        work: impl FnOnce(&DownloadFolder) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let folder = self.folder.clone();
        spawn_blocking(move || work(&folder)).await?
    }
}
