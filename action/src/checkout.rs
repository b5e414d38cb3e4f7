//! The job's checkout, which its stacks use one after another, and the builds in it.

use std::{path::PathBuf, sync::Arc};

use anyhow::Result;
use stackturn_core::{
    CommitSha,
    config::StepSetting,
    pools::Bytes,
    run::{Cause, Op, Repo, Run, Source},
    tools::Tool,
};
use stackturn_pipeline::{
    Layers, PackCommits, Preparation, Prepared, Sharing, build::Memory, deploy::Observer, tools::Toolbox,
};
use stackturn_project::{
    Tree, checkout,
    checkout::{Layout, Login, Request, Unreviewed},
    git::{FetchOptions, Git, Remote},
    packs::{PackCommit, fetch_elsewhere},
};
use stackturn_workspace::{Assembly, Cache, RepoCache, Turn, Workspaces};
use tempfile::TempDir;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use crate::{Job, install, oidc::GitHubIssuer};

pub struct Checkout {
    job: Arc<Job>,
    root: PathBuf,
    contents: Mutex<Option<Contents>>,
    /// A copy goes with its folder.
    _folder: Option<TempDir>,
}

struct Contents {
    commit: CommitSha,
    /// The deploy branch whose submodules it could have.
    branch: Option<String>,
    /// `None` for a single preview, which has the checkout to itself.
    baseline: Option<Baseline>,
}

/// Lets a job undo each build in its checkout, so that no stack finds what another has built.
struct Baseline {
    layers: Layers,
    /// The folder that holds the copies.
    _turn: Turn,
}

pub struct Ready {
    pub prepared: Prepared,
    pub backend: Option<String>,
    /// The folder of its secret files.
    pub turn: Turn,
}

impl Checkout {
    pub fn of_job(job: Arc<Job>) -> Self {
        Self { root: job.workspace.clone(), job, contents: Mutex::default(), _folder: None }
    }

    /// It has the same objects, and nothing checked out.
    pub fn copy(&self) -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("stackturn-copy-").tempdir_in(self.job.temp())?;
        let root = folder.path().canonicalize()?;
        let git = Git { dir: root.clone() };
        git.run(["clone", "--quiet", "--shared", "--no-checkout", &self.root.to_string_lossy(), "."])?;
        git.run(["symbolic-ref", "HEAD", "refs/heads/stackturn-unborn"])?;
        Ok(Self { job: self.job.clone(), root, contents: Mutex::default(), _folder: Some(folder) })
    }

    /// Git blocks, and the worker's heartbeat must go on meanwhile.
    async fn git<T: Send + 'static>(&self, work: impl FnOnce(&Git) -> Result<T> + Send + 'static) -> Result<T> {
        let dir = self.root.clone();
        tokio::task::spawn_blocking(move || work(&Git::checkout_in(&dir)?)).await?
    }

    /// A folder for secret files and the like. Its path is the same in every job, and it goes when it is dropped.
    async fn private_folder(&self, name: &str) -> Result<Turn> {
        let workspaces = Workspaces::open(&self.job.host.private_dir.join("workspaces"))?;
        workspaces.remove_abandoned()?;
        let id = Workspaces::id(&[&self.root.to_string_lossy(), name]);
        let turn = workspaces.demand_turn(&id).await?;
        turn.begin()?;
        Ok(turn)
    }

    async fn take_baseline(&self, commit: CommitSha) -> Result<Baseline> {
        let turn = self.private_folder("baseline").await?;
        let cache = RepoCache::open(&turn.folder())?;
        let data = self.job.host.private_dir.canonicalize()?;
        let layers = self.git(move |git| {
            let assembly = Assembly::of_job(git.dir.clone(), data, cache.clone(), commit.clone())?;
            Ok(Layers::new(assembly, cache, git.clone(), commit, Sharing::Nothing))
        });
        Ok(Baseline { layers: layers.await?, _turn: turn })
    }

    /// Checks out the run's whole commit, with its submodules and LFS files, unless that is there already.
    async fn check_out(&self, earlier: Option<Contents>, run: &Run, is_shared: bool) -> Result<Contents> {
        let Source { repo, head, base, trusted } = run.source.clone();
        let remote = Remote::new(repo, Some(self.job.token()));
        let commit = match base.clone() {
            Some(base) => self.git(move |git| git.merge(&base, &head)).await?,
            None => head,
        };
        match earlier {
            Some(earlier)
                if earlier.commit == commit && earlier.branch == run.settings.branch && earlier.baseline.is_some() =>
            {
                return Ok(earlier);
            }
            // Other code must not find what this has built.
            Some(Contents { baseline: Some(baseline), .. }) => {
                baseline.layers.with(|assembly| assembly.reset(false)).await?
            }
            _ => {}
        }
        let branch = run.settings.branch.clone();
        let mut unreviewed = None;
        if !matches!(run.cause, Cause::Merge { .. }) && commit != trusted {
            unreviewed = Some(Unreviewed { base, trusted, deploy_branches: Vec::from_iter(branch.clone()) });
        }
        let mirrors = self.job.host.private_dir.join("submodules").join(self.job.variable("GITHUB_REPOSITORY"));
        let wanted = commit.clone();
        self.git(move |git| {
            git.fetch_with(&remote, &[], FetchOptions { tags: true, anonymous: false })?;
            checkout::switch(git, &wanted)?;
            let login = |submodule: &Repo| match remote.token.clone() {
                Some(token) if submodule.github.is_some() => Ok(Login::Token(token)),
                _ => Ok(Login::Machine),
            };
            let layout = Layout::InPlace;
            let request =
                Request { git, remote: &remote, commit: &wanted, unreviewed, login: &login, mirrors: &mirrors, layout };
            request.fetch()?.complete_in_place()
        })
        .await?;
        install::pulumi(&self.job).await?;
        let baseline = if is_shared { Some(self.take_baseline(commit.clone()).await?) } else { None };
        Ok(Contents { commit, branch, baseline })
    }

    async fn packs_elsewhere(&self, run: &Run) -> Result<Vec<PackCommit>> {
        if !matches!(run.op(), Op::Preview | Op::Up) || !run.kind.needs_program() {
            return Ok(Vec::new());
        }
        let packs = run.settings.policy.packs.clone();
        let own = run.source.repo.clone();
        let mirrors = self.job.host.private_dir.join("submodules");
        let token = self.job.token();
        let login =
            move |repo: &Repo| Ok(if repo.github.is_some() { Login::Token(token.clone()) } else { Login::Machine });
        tokio::task::spawn_blocking(move || fetch_elsewhere(&packs, &own, &mirrors, &login)).await?
    }

    /// `is_shared` says that another run may follow.
    pub async fn prepare(
        &self,
        run: &Run,
        is_shared: bool,
        cancel: CancellationToken,
        observer: &dyn Observer,
    ) -> Result<Ready> {
        let job = &self.job;
        let mut contents = self.contents.lock().await;
        let checked_out = self.check_out(contents.take(), run, is_shared).await?;
        let Contents { commit, baseline, .. } = contents.insert(checked_out);
        let layers = baseline.as_ref().map(|baseline| &baseline.layers);
        let mut settings = run.settings.clone();
        if !job.inputs.flag_or("build", true)? {
            settings.install = StepSetting::Skip;
            settings.build = StepSetting::Skip;
        }
        let git = Git { dir: self.root.clone() };
        let (project, mut plan) = Preparation::read(&Tree::commit(&git, commit.as_str())?, &run.stack, &settings)?;
        if install::wanted(job)?.is_some() {
            // The workflow's choice comes before a version file.
            plan.tools.retain(|wish| wish.tool != Tool::Pulumi || wish.file.is_none());
        }
        let downloads = Cache::open(&job.host.private_dir.join("downloads"), Bytes(u64::MAX))?;
        if let Some(layers) = layers {
            let may_restore_install = plan.may_restore_install();
            layers.with(move |assembly| assembly.reset(may_restore_install)).await?;
        }
        let elsewhere = &self.packs_elsewhere(run).await?;
        let preparation = Preparation {
            pack_commits: PackCommits { git: &git, trusted: &run.source.trusted, own: commit, elsewhere },
            issuer: Some(Arc::new(GitHubIssuer(job.clone()))),
            kind: &run.kind,
            stack: &run.stack,
            settings: &settings,
            options: &run.options,
            project: &project,
            plan: &plan,
            secrets: None,
            secret_config: &[],
            session: job.variable("GITHUB_RUN_ID"),
            toolbox: Toolbox { cache: &downloads, sandbox: None },
            layers,
            memory: Some(Arc::new(Memory::new(None))),
            may_move: false,
        };
        let turn = self.private_folder(run.stack.id.as_str()).await?;
        let mut runner = job.runner(self.root.clone(), cancel)?;
        runner.use_workspace(turn.folder());
        runner.confinement.holds.push(turn.programs_lock());
        let mut prepared = preparation.set_up(runner).await?;
        preparation.install(&mut prepared, observer).await?;
        preparation.build(&mut prepared, observer).await?;
        if let Some(check) = prepared.check.take() {
            check.run().await?;
        }
        if let Some(layers) = layers {
            layers.with(|assembly| assembly.finish_building()).await?;
        }
        preparation.configure(&mut prepared.pulumi).await?;
        Ok(Ready { prepared, backend: project.backend, turn })
    }
}
