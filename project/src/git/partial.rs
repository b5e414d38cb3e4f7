//! A checkout that an earlier step made with a filter or a sparse pattern. Git would fetch what it lacks from `origin`
//! as it goes, with no token, and would leave folders off the disk.

use std::io::Write;

use anyhow::Result;

use super::{Git, Remote, output, remote::retrying, stdout};

impl Git {
    /// Fetches the objects that a filter left out, after which the repository is an ordinary one.
    pub(super) fn complete_partial_clone(&self, remote: &Remote) -> Result<()> {
        let pattern = r"^(remote\..*\.(promisor|partialclonefilter)|extensions\.partialclone)$";
        let Ok(settings) = self.run(["config", "--local", "--get-regexp", pattern]) else { return Ok(()) };
        let settings: Vec<_> = settings.lines().filter_map(|line| line.split_once(' ')).collect();
        let objects = self.run(["rev-list", "--objects", "--all", "--missing=print", "--quiet"])?;
        let missing: Vec<_> = objects.lines().filter_map(|line| line.strip_prefix('?')).collect();
        for (key, _) in &settings {
            self.run(["config", "--local", "--unset-all", key])?;
        }
        let fetched = self.fetch_objects(remote, &missing);
        if fetched.is_err() {
            for (key, value) in &settings {
                self.run(["config", "--local", key, value])?;
            }
        }
        fetched
    }

    fn fetch_objects(&self, remote: &Remote, objects: &[&str]) -> Result<()> {
        if objects.is_empty() {
            return Ok(());
        }
        let mut list = tempfile::NamedTempFile::new()?;
        writeln!(list, "{}", objects.join("\n"))?;
        let mut command = self.remote_command(remote, false)?;
        // Naming our commits would tell the remote that we have their files.
        command.args(["-c", "fetch.negotiationAlgorithm=noop", "fetch", "--quiet", "--stdin", "--no-tags"]);
        command.args(["--no-write-fetch-head", "--no-recurse-submodules", "--", &remote.repo.url]);
        retrying(|| output(command.stdin(list.reopen()?))).map(drop)
    }

    /// Puts on the disk what a sparse checkout has left out.
    pub(crate) fn end_sparse_checkout(&self) -> Result<()> {
        if self.run(["config", "--type=bool", "core.sparseCheckout"]).is_ok_and(|value| value == "true") {
            stdout(self.command().env("GIT_LFS_SKIP_SMUDGE", "1").args(["sparse-checkout", "disable"]))?;
        }
        Ok(())
    }
}
