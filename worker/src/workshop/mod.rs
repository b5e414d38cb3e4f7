//! The real workshop: git, the cache of checkouts, and the pipeline's build.

mod upkeep;

use std::{collections::BTreeMap, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Result, bail};
use async_trait::async_trait;
use stackturn_core::{
    Problem, Secret,
    run::{Origin, Run},
};
use stackturn_lock::Tables;
use stackturn_pipeline::{
    Preparation, Prepared,
    build::Memory,
    cache::{Cache, Checkout},
    deploy::Observer,
    runner::{Log, Runner},
    secrets::Secrets,
};
use stackturn_project::{
    Tree,
    discover::Project,
    git::Remote,
    plan::{Build, Plan},
};
use stackturn_store::Store;
use tokio::{sync::Mutex, task::spawn_blocking};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use upkeep::AfterRun;

use crate::{Built, Job, Protection, Workshop, go_cache};

pub struct MachineSettings {
    pub binary: PathBuf,
    pub cache: Cache,
    /// By pool.
    pub memory: BTreeMap<String, Memory>,
    pub tables: Arc<Tables>,
    pub secrets: Secrets,
    pub pass_env: Vec<String>,
    pub grace: Duration,
    /// Where workers share Go's build cache, when there can be several.
    pub shared: Option<Store>,
    /// Ends the upkeep that runs between runs.
    pub draining: CancellationToken,
    pub upkeep: TaskTracker,
    pub protection: Option<Protection>,
}

#[derive(Clone)]
pub struct Machine {
    settings: Arc<MachineSettings>,
    /// Upkeep takes turns, so that it never uses more than one run's share of the machine.
    turn: Arc<Mutex<()>>,
}

fn scope(run: &Run) -> String {
    match &run.origin {
        Origin::Pull { number } => format!("pull {number}"),
        Origin::Merge { branch, .. } => format!("branch {branch}"),
        Origin::MergeQueue => format!("queue {}", run.source.head),
        Origin::Submit { reference } => format!("ref {reference}"),
    }
}

impl Machine {
    pub fn new(settings: MachineSettings) -> Self {
        Self { settings: Arc::new(settings), turn: Arc::default() }
    }

    async fn check_out(&self, run: &Run, token: Option<Secret>) -> Result<(Checkout, Project, Plan)> {
        let (cache, run) = (self.settings.cache.clone(), run.clone());
        spawn_blocking(move || {
            let (source, git) = (&run.source, cache.mirror(&run.source.repo)?);
            let commits: Vec<_> = [&source.head, &source.trusted].into_iter().chain(&source.base).collect();
            git.fetch(&Remote { repo: source.repo.clone(), token }, &commits)?;
            let commit = source.base.as_ref().map_or(Ok(source.head.clone()), |base| git.merge(base, &source.head))?;
            let (project, plan) = Preparation::read(&Tree::commit(&git, commit.as_str())?, &run.stack, &run.settings)?;
            Ok((cache.open(&source.repo, &scope(&run), &commit)?, project, plan))
        })
        .await?
    }

    fn runner(&self, checkout: &Checkout, project: &Project, log: Log, cancel: CancellationToken) -> Result<Runner> {
        let settings = &self.settings;
        let mut runner = Runner::new(settings.binary.clone(), checkout.src(), Default::default(), log, cancel)?;
        (runner.user, runner.grace) = (settings.cache.user, settings.grace);
        runner.isolate(&settings.pass_env, &checkout.cache())?;
        // The worker's own backend is only a default.
        if let Some(url) = &project.backend {
            runner.mask_address(url);
            runner.env.insert("PULUMI_BACKEND_URL".into(), url.clone());
        }
        Ok(runner)
    }

    fn preparation<'a>(
        &'a self,
        run: &'a Run,
        checkout: &Checkout,
        project: &'a Project,
        plan: &'a Plan,
    ) -> Preparation<'a> {
        Preparation {
            op: run.op,
            stack: &run.stack,
            settings: &run.settings,
            options: &run.options,
            project,
            plan,
            secrets: Some((&self.settings.secrets, &run.source.repo)),
            session: run.id.as_str(),
            cache: checkout.cache(),
            stamps: Some((checkout.stamps(), checkout.commit.to_string())),
            memory: self.settings.memory.get(&run.placement.pool),
            may_move: false,
        }
    }

    async fn restore_go_cache(&self, run: &Run, checkout: &Checkout, plan: &Plan, runner: &Runner) {
        let (Some(store), Some(Build::Go { .. })) = (&self.settings.shared, &plan.build) else { return };
        match go_cache::restore(store, &run.source.repo, &checkout.cache(), runner.user).await {
            Ok(true) => runner.say("Fetched the default branch's Go build cache."),
            Ok(false) => {}
            Err(error) => runner.say(&format!("warning: the shared Go build cache was not fetched: {error:#}")),
        }
    }
}

/// State must outlive the checkout and the home folder, which are both thrown away.
fn check_backend(runner: &mut Runner) -> Result<(), Problem> {
    let hint = "Set `backend` in `stackturn.yaml`, or `PULUMI_BACKEND_URL` or `PULUMI_ACCESS_TOKEN` on the worker.";
    let cloud = runner.env.contains_key("PULUMI_ACCESS_TOKEN").then(|| "https://api.pulumi.com".to_owned());
    let url = runner
        .env
        .get("PULUMI_BACKEND_URL")
        .cloned()
        .or(cloud)
        .ok_or_else(|| Problem::usage("the stack has no state backend", hint))?;
    if url.strip_prefix("file://").is_some_and(|path| !path.starts_with('/')) {
        return Err(Problem::usage(
            format!("the backend `{url}` is a relative folder, and a worker would lose the state in it"),
            hint,
        ));
    }
    runner.env.insert("PULUMI_BACKEND_URL".into(), url);
    Ok(())
}

#[async_trait]
impl Workshop for Machine {
    async fn build(&self, job: Job<'_>, observer: &dyn Observer) -> Result<Built> {
        let run = job.run;
        let mut after =
            AfterRun { machine: self.clone(), run: run.clone(), checkout: None, prepared: None, compiled: false };
        if let Some(protection) = &self.settings.protection
            && let Err(error) = protection.enter().await
        {
            (job.log)(&format!("warning: this worker is not protected from scale-in: {error:#}"));
        }
        let checked_out = job.cancel.run_until_cancelled(self.check_out(run, job.token)).await;
        let (checkout, project, plan) = checked_out.unwrap_or_else(|| bail!("it was stopped"))?;
        let checkout = after.checkout.insert(checkout);
        let runner = self.runner(checkout, &project, job.log, job.cancel.clone())?;
        runner.say(&format!("{} of {} at {}", run.op, run.stack.id, run.source.head.short()));

        let turn = checkout.build_turn()?;
        let waited = job.cancel.run_until_cancelled(spawn_blocking(move || turn.lock().map(|()| turn))).await;
        let Some(turn) = waited.transpose()?.transpose()? else { bail!("it was stopped") };
        self.restore_go_cache(run, checkout, &plan, &runner).await;
        let preparation = Preparation { may_move: job.may_move, ..self.preparation(run, checkout, &project, &plan) };
        let Prepared { mut pulumi, memory, role } = preparation.build(runner, observer).await?;
        drop(turn);
        memory.into_iter().for_each(|memory| _ = job.memory.set(memory));
        after.prepared = Some(Box::new(role));
        after.compiled = memory.is_some_and(|memory| memory.cold);

        check_backend(&mut pulumi.runner)?;
        preparation.configure(&mut pulumi).await?;
        let mut lock = None;
        if run.op.changes_state() {
            let (found, warning) = pulumi.identify(None).await?.lock(&self.settings.tables, run.lock.as_ref()).await?;
            warning.into_iter().for_each(|warning| pulumi.runner.say(&format!("warning: {warning}")));
            lock = Some(found);
        }
        Ok(Built { engine: Box::new(pulumi), lock, keep: Box::new(after) })
    }
}
