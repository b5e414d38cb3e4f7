//! Prepares a run on this machine: git, workspaces, and the pipeline's build.

mod backend;
mod checkout;
mod isolation;
mod known_plugins;
mod state_folder;
mod upkeep;
mod workspace;

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize},
    },
    time::Duration,
};

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
pub use backend::{backend_folder, check_aws_credentials};
use checkout::{Credentials, Purpose};
pub use isolation::Isolation;
use known_plugins::KnownPlugins;
use stackturn_core::{
    Problem, Secret,
    run::{Op, Run},
};
use stackturn_lock::Tables;
use stackturn_pipeline::{
    PackCommits, Preparation, Prepared,
    build::Memory,
    deploy::Observer,
    plugins::{self, Plugins},
    runner::Runner,
    secrets::Secrets,
    tools::Toolbox,
};
use stackturn_project::plan::Build;
use stackturn_store::{Sealer, Store};
use stackturn_workspace::{Cache, Turn, Workspaces};
use tokio::sync::Mutex;
use tokio_util::{
    sync::CancellationToken,
    task::{AbortOnDropHandle, TaskTracker},
};
use upkeep::AfterRun;
use workspace::Opened;

use self::backend::Writing;
use crate::{Admission, Built, HandBack, Job, Protection, RunPreparer, go_cache};

/// How soon a preview notices that a deploy wants its workspace.
const YIELD_POLL: Duration = Duration::from_millis(100);
/// A deploy that ECS has refused to protect this often will not be protected anywhere.
const MAX_UNPROTECTED: u32 = 20;

pub struct MachineSettings {
    pub binary: PathBuf,
    pub cache: Cache,
    pub workspaces: Workspaces,
    pub isolation: Isolation,
    /// With the workers' token, if this one has it.
    pub sealer: Option<Sealer>,
    /// By pool.
    pub memory: BTreeMap<String, Arc<Memory>>,
    pub tables: Arc<Tables>,
    pub secrets: Secrets,
    pub pass_env: Vec<String>,
    pub grace: Duration,
    pub lease: Duration,
    /// Where workers share Go's build cache, when there can be several.
    pub shared: Option<Store>,
    /// Ends the upkeep that runs between runs.
    pub draining: CancellationToken,
    pub upkeep: TaskTracker,
    /// Set on ECS, which kills a worker soon after it has asked it to stop.
    pub protection: Option<Protection>,
}

#[derive(Clone)]
pub struct Machine {
    settings: Arc<MachineSettings>,
    /// Upkeep takes turns, so that it never uses more than one run's share of the machine.
    upkeep_turn: Arc<Mutex<()>>,
    /// The cache may have grown since it was last tidied.
    has_grown: Arc<AtomicBool>,
    /// Slots from this number on have no user.
    slot_limit: Arc<AtomicUsize>,
}

fn workspace_id(run: &Run) -> String {
    Workspaces::id(&[&run.source.repo.key(), run.stack.id.as_str()])
}

impl Machine {
    pub fn new(settings: MachineSettings) -> Result<Self> {
        settings.workspaces.remove_abandoned()?;
        Ok(Self {
            settings: Arc::new(settings),
            upkeep_turn: Arc::default(),
            has_grown: Arc::new(AtomicBool::new(true)),
            slot_limit: Arc::new(AtomicUsize::new(usize::MAX)),
        })
    }

    fn preparation<'a>(&'a self, run: &'a Run, opened: &'a Opened) -> Preparation<'a> {
        Preparation {
            kind: &run.kind,
            stack: &run.stack,
            settings: &run.settings,
            options: &run.options,
            project: &opened.project,
            plan: &opened.plan,
            secrets: Some((&self.settings.secrets, &run.source.repo)),
            secret_config: &[],
            issuer: None,
            session: run.id.as_str(),
            toolbox: Toolbox { cache: &self.settings.cache, sandbox: self.settings.isolation.sandbox.as_ref() },
            pack_commits: PackCommits {
                git: &opened.git,
                trusted: &run.source.trusted,
                own: &opened.layers.commit,
                elsewhere: &opened.packs,
            },
            layers: Some(&opened.layers),
            memory: self.settings.memory.get(&run.placement.pool).cloned(),
            may_move: false,
        }
    }

    /// Call it before any of the repository's code has run, since every later attempt gets what it fetches.
    async fn restore_go_cache(&self, run: &Run, opened: &Opened, runner: &Runner) -> Result<()> {
        let (Some(store), Some(Build::Go { .. })) = (&self.settings.shared, &opened.plan.build) else { return Ok(()) };
        match go_cache::restore(store, &run.source.repo, &opened.caches, runner.confinement.user).await {
            Ok(true) => {
                runner.say("Fetched the default branch's Go build cache.");
                opened.layers.with(|assembly| assembly.share_caches(Some(&[go_cache::FOLDER]))).await?;
            }
            Ok(false) => {}
            Err(error) => runner.say(&format!("warning: the shared Go build cache was not fetched: {error:#}")),
        }
        Ok(())
    }

    /// A preview goes ahead unprotected, since losing it costs nothing.
    async fn protect(&self, job: &Job<'_>) -> Result<()> {
        let Some(protection) = &self.settings.protection else { return Ok(()) };
        let Err(error) = protection.enter().await else { return Ok(()) };
        if !job.run.op().changes_state() {
            (job.log)(&format!("warning: this worker is not protected from scale-in: {error:#}"));
            return Ok(());
        }
        if job.run.attempts < MAX_UNPROTECTED {
            job.hand_back.because(&format!("this worker is not protected from scale-in ({error:#})"));
        }
        bail!("no worker could get scale-in protection: {error:#}. Its role needs `ecs:UpdateTaskProtection`")
    }

    /// Hands the run back when a deploy wants a preview's workspace, or when ECS stops this worker.
    fn watch(&self, run: &Run, hand_back: HandBack) -> AbortOnDropHandle<()> {
        let settings = self.settings.clone();
        let id = workspace_id(run);
        let yields = !run.op().changes_state() && run.op() != Op::Hook;
        AbortOnDropHandle::new(tokio::spawn(async move {
            loop {
                if settings.protection.is_some() && settings.draining.is_cancelled() {
                    return hand_back.because("ECS is stopping this worker");
                }
                if yields && settings.workspaces.is_wanted(&id).unwrap_or(false) {
                    return hand_back.because("a deploy of this stack needs the workspace");
                }
                tokio::time::sleep(YIELD_POLL).await;
            }
        }))
    }

    async fn turn(&self, job: &mut Job<'_>) -> Result<Turn> {
        if let Some(turn) = job.turn.take() {
            return Ok(turn);
        }
        let id = workspace_id(job.run);
        job.cancel.run_until_cancelled(self.settings.workspaces.demand_turn(&id)).await.context("it was stopped")?
    }

    fn secret_config(&self, run: &Run) -> Result<Vec<(String, Secret)>, Problem> {
        let mut values = Vec::new();
        for (key, sealed) in &run.options.secret_config {
            let sealer = self.settings.sealer.as_ref().ok_or_else(|| Sealer::lacks_key(key))?;
            values.push((key.clone(), sealer.open(key, sealed)?));
        }
        Ok(values)
    }

    async fn prepare(
        &self,
        job: &Job<'_>,
        opened: &mut Opened,
        observer: &dyn Observer,
    ) -> Result<(Prepared, Option<Writing>)> {
        let run = job.run;
        let runner = self.runner(opened, run, job.log.clone(), job.cancel.clone())?;
        runner.say(&format!("Starting the {} of {} at {}.", run.op().noun(), run.stack.id, run.source.head.short()));
        self.restore_go_cache(run, opened, &runner).await?;
        let mut plugins = Plugins::new(&self.settings.cache, self.settings.isolation.sandbox.as_ref(), &runner);
        let secret_config = &self.secret_config(run)?;
        let preparation = Preparation {
            may_move: job.may_move,
            secret_config,
            issuer: Some(Arc::new(Credentials::of(job))),
            ..self.preparation(run, opened)
        };
        let mut prepared = preparation.set_up(runner).await?;
        if run.settings.hooks.setup.is_none() && run.op() != Op::Hook {
            check_aws_credentials(&prepared.pulumi.runner, run.op(), &run.settings)?;
        }
        let writing = self.open_backend(&mut prepared.pulumi.runner, run, &job.cleanup).await?;

        let needs_plugins = run.kind.needs_program() && plugins::are_downloaded(&prepared.pulumi.runner);
        if needs_plugins {
            plugins.provide_host(&prepared.pulumi.runner, &opened.project.runtime).await;
            let known = KnownPlugins::of(run, opened).list(&prepared.pulumi).await?;
            plugins.provide(&prepared.pulumi.runner, known).await;
        }
        preparation.install(&mut prepared, observer).await?;
        preparation.build(&mut prepared, observer).await?;
        if let Some(memory) = prepared.memory {
            let _ = job.memory.set(memory);
            opened.layers.share_caches().await?;
        }
        if needs_plugins {
            let declared = plugins::declared(&prepared.pulumi.runner, &opened.project, &opened.program_dir).await?;
            plugins.provide(&prepared.pulumi.runner, declared).await;
        }
        if run.op().changes_state()
            && let Some(check) = prepared.check.take()
        {
            check.run().await?;
        }
        prepared.pulumi.runner.confinement.state_group = writing.as_ref().map(|writing| writing.group);
        preparation.configure(&mut prepared.pulumi).await?;
        opened.workspace.plugins = plugins.in_use;
        Ok((prepared, writing))
    }
}

#[async_trait]
impl RunPreparer for Machine {
    fn grace(&self) -> Option<Duration> {
        Some(self.settings.grace)
    }

    fn admit(&self, run: &Run) -> Admission {
        if run.op().changes_state() {
            let was_refused = |protection: &Protection| protection.was_refused_within(self.settings.lease);
            let must_wait = self.settings.protection.as_ref().is_some_and(was_refused);
            return if must_wait { Admission::Later } else { Admission::Now(None) };
        }
        match self.settings.workspaces.try_turn(&workspace_id(run)) {
            Ok(None) => Admission::Later,
            // The attempt meets the same error, and reports it.
            turn => Admission::Now(turn.ok().flatten()),
        }
    }

    async fn build(&self, mut job: Job<'_>, observer: &dyn Observer) -> Result<Built> {
        let run = job.run;
        let credentials = Credentials::of(&job);
        let mut after = AfterRun::new(self.clone(), run.clone(), credentials.clone());
        self.protect(&job).await?;
        let watcher = self.watch(run, job.hand_back.clone());
        let turn = self.turn(&mut job).await?;
        let opening = self.open(run, turn, credentials, Purpose::Attempt, job.cleanup.clone(), job.cancel.clone());
        let mut opened = job.cancel.run_until_cancelled(opening).await.context("it was stopped")??;
        let (prepared, writing) = self.prepare(&job, &mut opened, observer).await?;
        let Prepared { pulumi, memory, renewals, check, tools, .. } = prepared;
        after.built(&opened, &pulumi, memory.is_some_and(|memory| memory.cold));

        let mut lock = None;
        let mut other_lock = None;
        if run.op().changes_state() {
            let identity = pulumi.identify(None).await?;
            if let Some(destination) = run.kind.destination() {
                other_lock = Some(
                    identity
                        .beside(&destination.stack.id)
                        .lock(&self.settings.tables, destination.lock.as_ref())
                        .await?
                        .0,
                );
            }
            let (found, warning) = identity.lock(&self.settings.tables, run.lock.as_ref()).await?;
            if let Some(warning) = warning {
                pulumi.runner.say(&format!("warning: {warning}"));
            }
            lock = Some(found);
        }
        // In the order in which they must go.
        let keep = Box::new((watcher, renewals, tools, writing, opened.workspace, after));
        Ok(Built { pulumi: Box::new(pulumi), lock, other_lock, check, keep })
    }
}
