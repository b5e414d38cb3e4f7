//! Installing the policy packs that judge a run.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Context, Result};
use stackturn_core::{CommitSha, Problem, config::Pack, digest, run::Op};
use stackturn_project::{
    git::Git,
    packs::{PackCommit, PackSource},
};
use stackturn_workspace::FileLock;
use tokio::task::spawn_blocking;

use super::{Preparation, layers};
use crate::{
    build::StepFailed,
    download::Download,
    pulumi::{InstalledPack, Pulumi, succeeded},
    runner::{Call, Runner, words},
};

/// The folder, in an installer's own, that holds the pack.
const PACK: &str = "pack";

pub struct PackCommits<'a> {
    /// It has both commits.
    pub git: &'a Git,
    /// The default branch's, whose packs judge the run.
    pub trusted: &'a CommitSha,
    /// The one that runs.
    pub own: &'a CommitSha,
    /// Those of the packs in other repositories.
    pub elsewhere: &'a [PackCommit],
}

impl PackCommits<'_> {
    /// Where the pack is, if the stack's repository is at `commit`.
    fn place(&self, commit: &CommitSha, pack: &Pack) -> Result<(Git, CommitSha)> {
        let Some(from) = &pack.from else { return Ok((self.git.clone(), commit.clone())) };
        let found = self
            .elsewhere
            .iter()
            .find(|other| other.from == *from)
            .with_context(|| format!("`{from}` was not fetched"))?;
        Ok((found.git.clone(), found.commit.clone()))
    }

    async fn read(&self, commit: &CommitSha, pack: &Pack) -> Result<Option<PackSource>> {
        let (git, commit) = self.place(commit, pack)?;
        let pack = pack.clone();
        spawn_blocking(move || PackSource::read(&git, commit.as_str(), &pack)).await?
    }

    /// Into [`PACK`] below the installer's root.
    async fn install(&self, installer: Runner, pack: &Pack, source: &PackSource) -> Result<()> {
        installer.say(&format!("==> installing the policy pack {}", pack.path));
        let archive = installer.root.join("pack.tar");
        let export = {
            let (git, _) = self.place(self.trusted, pack)?;
            let source = source.clone();
            let archive = archive.clone();
            move || source.export(&git, &archive)
        };
        spawn_blocking(export).await??;
        installer.hand_over(&archive)?;
        let command = words(["sh", "-ec", r#"mkdir "$1"; tar -xf pack.tar -C "$1""#, "sh", PACK]);
        succeeded(installer.run(Call { command, capture: true, ..Call::default() }).await?)?;

        let Some(step) = &source.install else { return Ok(()) };
        let env = vec![("PULUMI_SKIP_UPDATE_CHECK", "true".into())];
        let finished = installer.run(Call { command: step.command.clone(), dir: PACK, env, ..Call::default() }).await?;
        if finished.exit.code == 0 {
            return Ok(());
        }
        let mut failure = StepFailed::new(&installer, step, &finished);
        failure.command += &format!(" for the policy pack {}", pack.path);
        Err(failure.into())
    }
}

fn installed(home: &Path, source: &PackSource) -> InstalledPack {
    InstalledPack { dir: home.join(PACK).display().to_string(), config: source.config.clone() }
}

impl Preparation<'_> {
    /// Call it before any of the commit's code has run, since later attempts get what it installs. The packs stay for
    /// as long as the locks are held.
    pub(super) async fn provide_packs(&self, pulumi: &mut Pulumi) -> Result<Vec<FileLock>> {
        let mut in_use = Vec::new();
        if !matches!(self.kind.op(), Op::Preview | Op::Up) || !self.kind.needs_program() {
            return Ok(in_use);
        }
        let commits = &self.pack_commits;
        let env = pulumi.runner.env.clone();
        let mut proposals = Vec::new();
        for pack in &self.settings.policy.packs {
            let source = commits.read(commits.trusted, pack).await?.ok_or_else(|| {
                let place = pack.from.as_ref().map_or("the default branch".into(), |from| format!("`{from}`"));
                let cause = format!("{place} has no `{}/PulumiPolicy.yaml`", pack.path);
                Problem::usage(cause, "Merge the pack, or correct `policy.packs`.")
            })?;
            let (ready, lock) = self.cached_pack(&pulumi.runner, &env, pack, &source).await?;
            pulumi.packs.push(ready);
            in_use.push(lock);
            if self.kind.op() == Op::Preview
                && let Some(proposed) = commits.read(commits.own, pack).await?.filter(|own| *own != source)
            {
                proposals.push((pack, proposed));
            }
        }
        // These are the commit's own code, so they come last and are shared with no one.
        for (number, (pack, source)) in proposals.iter().enumerate() {
            let mut installer = pulumi.runner.clone();
            installer.root = installer.scratch_dir(&format!("pack-{number}"))?;
            pulumi.proposed_packs.push(installed(&installer.root, source));
            commits.install(installer, pack, source).await?;
        }
        Ok(in_use)
    }

    async fn cached_pack(
        &self,
        attempt: &Runner,
        env: &BTreeMap<String, String>,
        pack: &Pack,
        source: &PackSource,
    ) -> Result<(InstalledPack, FileLock)> {
        let workspace = attempt.scratch("").display().to_string();
        let key = digest(["policy pack", &source.tree, &layers::tool_settings(env, &workspace)]);
        let folder = self.toolbox.cache.download(&key[..32]);
        let ready = installed(&folder.home, source);
        let download = Download { folder, kept: PACK, sandbox: self.toolbox.sandbox, machine_env: env };
        let in_use = download.once(attempt, |installer| self.pack_commits.install(installer, pack, source)).await;
        Ok((ready, in_use.with_context(|| format!("cannot install the policy pack `{}`", pack.path))?))
    }
}
