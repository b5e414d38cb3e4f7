//! The job's checkout, which its stacks use one after another, and the builds in it.

use std::{collections::BTreeSet, io::Write, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use async_trait::async_trait;
use stackturn_core::{
    CommitSha,
    config::StepSetting,
    guard::Guard,
    notice::{Message, Receiver, Undelivered},
    pools::Bytes,
    render::Comment,
    run::{Op, Repo},
    tools::Tool,
};
use stackturn_lock::Lock;
use stackturn_pipeline::{
    Layers, PackCommits, Preparation, Prepared, Sharing,
    build::Memory,
    deploy::{self, Conclusion, Observer},
    pulumi::succeeded,
    runner::{Call, words},
    tools::Toolbox,
};
use stackturn_project::{
    Tree,
    checkout::{self, Layout, Login, Request, Unreviewed},
    git::{FetchOptions, Git, Remote},
};
use stackturn_workspace::{Assembly, Cache, RepoCache, Turn, Workspaces};
use tempfile::TempDir;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use crate::{
    Job,
    auto::{Built, Item, Machine, Work},
    install,
};

pub struct JobMachine<'a> {
    job: &'a Job,
    root: PathBuf,
    remote: Remote,
    /// The projects that it has built.
    built: Mutex<BTreeSet<String>>,
    /// `None` for a single preview, which has the checkout to itself.
    baseline: Mutex<Option<Baseline>>,
}

/// Lets a job undo each build in its checkout, so that no stack finds what another has built.
struct Baseline {
    layers: Layers,
    /// The folder that holds the copies.
    _turn: Turn,
}

struct Ready {
    prepared: Prepared,
    backend: Option<String>,
    cancel: CancellationToken,
    /// The folder of its secret files.
    turn: Turn,
}

struct Unobserved;

impl Observer for Unobserved {
    fn waiting(&self, _: &str) {}
}

impl<'a> JobMachine<'a> {
    pub fn new(job: &'a Job, root: PathBuf, remote: Remote) -> Self {
        Self { job, root, remote, built: Mutex::default(), baseline: Mutex::default() }
    }

    /// Builds those of the work's projects that the job has not, and fetches their plugins. That happens in a copy of
    /// the checkout, so that what a deploy has left for later steps stays.
    pub async fn fill_cache(&self, mut work: Work) -> Result<()> {
        let built = self.built.lock().await;
        work.items.retain(|item| !built.contains(&item.stack.stack.dir));
        if work.items.is_empty() {
            return Ok(());
        }
        let (machine, _copy) = self.copy_with(&work).await?;
        for item in &work.items {
            self.print(&format!("Building {} for the cache.", item.stack.stack.id));
            if let Err(error) = machine.build_for_cache(&work, item).await {
                self.warn(&format!("The cache lacks a part of {}: {error:#}", item.stack.stack.id));
            }
        }
        Ok(())
    }

    /// A machine on a copy of the repository, with the work checked out. The copy goes with its folder.
    async fn copy_with(&self, work: &Work) -> Result<(Self, TempDir)> {
        let copy = tempfile::Builder::new().prefix("stackturn-copy-").tempdir_in(self.job.temp())?;
        let root = copy.path().canonicalize()?;
        let git = Git { dir: root.clone() };
        git.run(["clone", "--quiet", "--shared", "--no-checkout", &self.root.to_string_lossy(), "."])?;
        git.run(["symbolic-ref", "HEAD", "refs/heads/stackturn-unborn"])?;
        let machine = Self::new(self.job, root, self.remote.clone());
        machine.check_out(work).await?;
        Ok((machine, copy))
    }

    async fn preview(&self, work: &Work, item: &Item) -> Result<Conclusion> {
        let ready = self.prepare(work, item, Some(&Unobserved)).await?;
        if item.options.only_counts(work.op()) {
            return deploy::count_unmanaged(&ready.prepared.pulumi).await;
        }
        let guard = Guard::new(&item.stack.settings.guard);
        let preview = deploy::preview(&ready.prepared.pulumi, &guard);
        Ok(tokio::time::timeout(item.stack.settings.timeout(), preview).await?)
    }

    async fn build_for_cache(&self, work: &Work, item: &Item) -> Result<()> {
        let ready = self.prepare(work, item, Some(&Unobserved)).await?;
        let pulumi = &ready.prepared.pulumi;
        let command = words(["pulumi", "install", "--non-interactive", "--no-dependencies"]);
        succeeded(pulumi.runner.run(Call { command, ..pulumi.call(&[]) }).await?).map(drop)
    }

    /// Git blocks, and the lock's heartbeat must go on meanwhile.
    async fn git<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Git, &Remote) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let dir = self.root.clone();
        let remote = self.remote.clone();
        tokio::task::spawn_blocking(move || work(&Git::checkout_in(&dir)?, &remote)).await?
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
        let layers = self.git(move |git, _| {
            let assembly = Assembly::of_job(git.dir.clone(), data, cache.clone(), commit.clone())?;
            Ok(Layers::new(assembly, cache, git.clone(), commit, Sharing::Nothing))
        });
        Ok(Baseline { layers: layers.await?, _turn: turn })
    }

    /// With no observer, it prepares only what is needed to read the stack's state.
    async fn prepare(&self, work: &Work, item: &Item, observer: Option<&dyn Observer>) -> Result<Ready> {
        let job = self.job;
        let stack = &item.stack;
        let baseline = self.baseline.lock().await;
        let layers = baseline.as_ref().map(|baseline| &baseline.layers);
        let mut settings = stack.settings.clone();
        if !job.inputs.flag_or("build", true)? {
            settings.install = StepSetting::Skip;
            settings.build = StepSetting::Skip;
        }
        let code = work.code.as_ref().context("there is no commit to build")?;
        let git = Git { dir: self.root.clone() };
        let (project, mut plan) =
            Preparation::read(&Tree::commit(&git, code.commit.as_str())?, &stack.stack, &settings)?;
        if install::wanted(job)?.is_some() {
            // The workflow's choice comes before a version file.
            plan.tools.retain(|wish| wish.tool != Tool::Pulumi || wish.file.is_none());
        }
        let downloads = Cache::open(&job.host.private_dir.join("downloads"), Bytes(u64::MAX))?;
        if let Some(layers) = layers {
            let may_restore_install = plan.may_restore_install();
            layers.with(move |assembly| assembly.reset(may_restore_install)).await?;
        }
        let preparation = Preparation {
            pack_commits: PackCommits { git: &git, trusted: &code.query.trusted, own: &code.commit },
            op: work.op(),
            stack: &stack.stack,
            settings: &settings,
            options: &item.options,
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
        let cancel = job.host.cancel.child_token();
        let turn = self.private_folder(stack.stack.id.as_str()).await?;
        let mut runner = job.runner(self.root.clone(), cancel.clone())?;
        runner.use_workspace(turn.folder());
        runner.confinement.holds.push(turn.programs_lock());
        let mut prepared = preparation.set_up(runner).await?;
        if let Some(observer) = observer {
            preparation.install(&mut prepared, observer).await?;
            preparation.build(&mut prepared, observer).await?;
            if let Some(check) = prepared.check.take() {
                check.run().await?;
            }
            if let Some(layers) = layers {
                layers.with(|assembly| assembly.finish_building()).await?;
            }
            preparation.configure(&mut prepared.pulumi).await?;
        }
        Ok(Ready { prepared, backend: project.backend, cancel, turn })
    }
}

#[async_trait]
impl Machine for JobMachine<'_> {
    /// Checks out the whole commit, with its submodules and LFS files.
    async fn check_out(&self, work: &Work) -> Result<()> {
        let code = work.code.clone().context("there is no commit to check out")?;
        let mut baseline = self.baseline.lock().await;
        // A job's second round of work must not find what its first has built.
        if let Some(earlier) = baseline.take() {
            earlier.layers.with(|assembly| assembly.reset(false)).await?;
        }
        let mut unreviewed = None;
        if !work.is_merge_deploy() && code.commit != code.query.trusted {
            let deploy_branches = work.items.iter().filter_map(|item| item.stack.settings.branch.clone()).collect();
            unreviewed = Some(Unreviewed { base: code.query.base, trusted: code.query.trusted, deploy_branches });
        }
        let commit = code.commit.clone();
        let mirrors = self.job.host.private_dir.join("submodules").join(self.job.variable("GITHUB_REPOSITORY"));
        self.git(move |git, remote| {
            git.fetch_with(remote, &[], FetchOptions { tags: true, anonymous: false })?;
            checkout::switch(git, &commit)?;
            let login = |submodule: &Repo| match remote.token.clone() {
                Some(token) if submodule.github.is_some() => Ok(Login::Token(token)),
                _ => Ok(Login::Machine),
            };
            let layout = Layout::InPlace;
            let request =
                Request { git, remote, commit: &commit, unreviewed, login: &login, mirrors: &mirrors, layout };
            request.fetch()?.complete_in_place()
        })
        .await?;
        install::pulumi(self.job).await?;
        // A deploy may be followed by a second round: of the same stack at a newer tip, or of those that read it.
        // Each drift check, teardown and removal is a round of its own.
        if work.items.len() > 1 || matches!(work.op(), Op::Up | Op::Drift | Op::Destroy) {
            *baseline = Some(self.take_baseline(code.commit).await?);
        }
        Ok(())
    }

    async fn references(&self, work: &Work, item: &Item) -> Result<BTreeSet<String>> {
        let ready = self.prepare(work, item, None).await?;
        Ok(deploy::find_reads(&ready.prepared.pulumi).await?.report.references)
    }

    async fn build(&self, work: &Work, item: &Item, observer: &dyn Observer) -> Result<Built> {
        let Ready { prepared, backend, cancel, turn } = self.prepare(work, item, Some(observer)).await?;
        self.built.lock().await.insert(item.stack.stack.dir.clone());
        let mut lock = None;
        if work.op().changes_state() && item.options.failure.is_none() {
            let identity = prepared.pulumi.identify(backend.as_deref()).await?;
            lock = Some((self.job.lock(&identity, item.stack.lock.as_ref()).await?, self.job.inputs.lock_timeout()?));
        }
        Ok(Built {
            pulumi: Box::new(prepared.pulumi),
            lock,
            cancel,
            keep: Box::new((prepared.role, prepared.tools, turn)),
        })
    }

    async fn preview_aside(&self, work: &Work) -> Result<Vec<Conclusion>> {
        let (machine, _copy) = self.copy_with(work).await?;
        let mut conclusions = Vec::new();
        for item in &work.items {
            self.print(&format!("preview of {} at the base: {}", item.stack.stack.id, item.reason));
            let conclusion = machine.preview(work, item).await.unwrap_or_else(|error| Conclusion::from_error(&error));
            self.print(format!("The base's preview {}. {}", conclusion.outcome, conclusion.message).trim_end());
            conclusions.push(conclusion);
        }
        Ok(conclusions)
    }

    async fn lock(&self, name: &str) -> Result<(Lock, Duration)> {
        if self.job.tables.address(None).table.is_none() {
            self.warn(&format!("Without the input `lock-table`, two jobs can undo each other's record of the {name}."));
        }
        Ok((self.job.tables.lock(None, name.to_owned()).await?, self.job.inputs.lock_timeout()?))
    }

    async fn deliver(&self, receiver: &Receiver, message: &Message) -> Result<(), Undelivered> {
        self.job.deliver(receiver, message).await
    }

    fn cancel(&self) -> CancellationToken {
        self.job.host.cancel.clone()
    }

    fn save_state(&self, item: &Item, state: &[u8]) -> Result<String> {
        let dir = self.job.temp().join("stackturn-state");
        std::fs::create_dir_all(&dir)?;
        let prefix = item.stack.stack.id.as_str().replace('/', "-") + "-";
        let mut file = tempfile::Builder::new().prefix(&prefix).suffix(".json").tempfile_in(dir)?;
        file.write_all(state)?;
        Ok(file.keep()?.1.display().to_string())
    }

    fn print(&self, line: &str) {
        self.job.workflow.print(line);
    }

    fn notice(&self, text: &str) {
        self.job.workflow.command("notice", text);
    }

    fn warn(&self, text: &str) {
        self.job.workflow.command("warning", text);
    }

    fn show(&self, comment: &Comment) -> Result<()> {
        self.job.show(comment, true)
    }
}
