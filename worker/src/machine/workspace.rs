//! One attempt's hold on a workspace and a slot, from filling the tree to putting it back.

use std::{
    path::PathBuf,
    sync::atomic::Ordering,
    time::{Duration, Instant},
};

use anyhow::Result;
use stackturn_core::{
    Problem,
    run::{Cause, Op, PullId, Run, RunKind},
};
use stackturn_pipeline::{
    Layers, Sharing,
    runner::{Log, Runner},
    supervisor::Confinement,
};
use stackturn_project::{
    discover::Project,
    git::{Git, Outage},
    packs::PackCommit,
    plan::{Build, Plan},
};
use stackturn_workspace::{Account, Assembly, CACHES, FileLock, PROGRAM, RepoCache, SOURCES, Scope, Slot, Start, Turn};
use tokio::task::spawn_blocking;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    Machine,
    checkout::{self, Credentials, Fetched, Purpose},
};

const SLOT_POLL: Duration = Duration::from_millis(100);
const OUTAGE_PAUSE: Duration = Duration::from_secs(2);

struct Held {
    turn: Turn,
    slot: Slot,
    user: Option<Account>,
    /// The tree, and the kind of idle tree that it is.
    tree: Option<(Layers, String)>,
}

/// Dropping it empties the workspace and keeps the tree for the slot's next attempt.
pub struct Workspace {
    held: Option<Held>,
    cleanup: TaskTracker,
    pub plugins: Vec<FileLock>,
}

/// A workspace that holds the run's commit.
pub struct Opened {
    pub workspace: Workspace,
    pub project: Project,
    pub program_dir: String,
    pub plan: Plan,
    pub packs: Vec<PackCommit>,
    pub layers: Layers,
    pub git: Git,
    /// The workspace's folder, and the tree in it.
    folder: PathBuf,
    tree: PathBuf,
    /// The tree's caches, by a way that the worker's own children can take.
    pub caches: PathBuf,
    confinement: Confinement,
    /// Nothing of the repository is evicted while the attempt is being prepared.
    _pin: FileLock,
}

impl Held {
    fn release(self) -> Result<()> {
        self.turn.wait_for_programs()?;
        let Some((layers, kind)) = &self.tree else { return Ok(()) };
        layers.with_now(|assembly| self.turn.put_back_tree(&self.slot, kind, &mut assembly.tree))
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        let Some(held) = self.held.take() else { return };
        self.cleanup.spawn_blocking(move || {
            if let Err(error) = held.release() {
                tracing::warn!("the next attempt starts with an empty tree: {error:#}");
            }
        });
    }
}

fn scope(run: &Run, purpose: Purpose) -> Scope {
    let name = match &run.cause {
        _ if purpose == Purpose::Seed => "seed".to_owned(),
        Cause::Pull { number } | Cause::Review { number } | Cause::Removal { number, .. } => {
            format!("pull {number}")
        }
        Cause::Reading { pull: Some(pull) } if matches!(&run.kind, RunKind::ReaderPreview(plan) if plan.is_proposed) => {
            format!("pull {}", pull.number)
        }
        Cause::Merge { branch, .. } => format!("branch {branch}"),
        Cause::MergeQueue => "queue".to_owned(),
        // Their code may be any branch's or any pull request's.
        Cause::Drift { .. }
        | Cause::Base
        | Cause::Failure { .. }
        | Cause::Offer(_)
        | Cause::Verification
        | Cause::Redeploy { .. }
        | Cause::Follow { .. }
        | Cause::Reading { .. }
        | Cause::Edit { .. }
        | Cause::Rollback { .. }
        | Cause::Promotion { .. }
        | Cause::Laptop => {
            format!("commit {}", run.source.head)
        }
        Cause::Submit { reference } => format!("ref {reference}"),
    };
    let pull = match (run.cause.pull(), &run.source.repo.github, purpose) {
        (Some(number), Some(repo), Purpose::Attempt) => Some(PullId { repo: repo.clone(), number }),
        _ => None,
    };
    Scope { name, pull }
}

fn sharing(run: &Run, plan: &Plan, purpose: Purpose) -> Sharing {
    let is_default_branch = run.is_reviewed() && run.source.head == run.source.trusted;
    match run.op() {
        _ if purpose == Purpose::Seed => Sharing::Everything,
        _ if !is_default_branch => Sharing::Nothing,
        Op::Preview => Sharing::Everything,
        _ if matches!(plan.build, Some(Build::Go { .. })) => Sharing::GoCaches,
        _ => Sharing::Nothing,
    }
}

/// Projects with the same packages use the same idle trees. All of a repository's Go projects share its Go caches.
fn tree_kind(run: &Run, project: &Project, plan: &Plan) -> String {
    let install_dir = plan.install.last().filter(|_| project.runtime != "go").map_or("", |step| step.dir.as_str());
    format!("{} {} {install_dir}", run.source.repo.key(), project.runtime)
}

impl Machine {
    /// Waits only where a slot's user could not be created.
    async fn slot(&self) -> Result<(Slot, Option<Account>)> {
        loop {
            let slot = self.settings.workspaces.slot()?;
            let Some(users) = self.settings.isolation.users.clone() else { return Ok((slot, None)) };
            let number = slot.number;
            if number < self.slot_limit.load(Ordering::Relaxed) {
                match spawn_blocking(move || users.of_slot(number)).await? {
                    Ok(user) => return Ok((slot, Some(user))),
                    Err(error) if number == 0 => return Err(error),
                    Err(error) => {
                        tracing::warn!("only {number} attempts can run at a time: {error:#}");
                        self.slot_limit.fetch_min(number, Ordering::Relaxed);
                    }
                }
            }
            drop(slot);
            tokio::time::sleep(SLOT_POLL).await;
        }
    }

    /// If the future is dropped, the workspace is released once git has ended.
    pub(super) async fn open(
        &self,
        run: &Run,
        turn: Turn,
        credentials: Credentials,
        purpose: Purpose,
        cleanup: TaskTracker,
        cancel: CancellationToken,
    ) -> Result<Opened> {
        let (slot, user) = self.slot().await?;
        self.has_grown.store(true, Ordering::Relaxed);
        let machine = self.clone();
        let run = run.clone();
        spawn_blocking(move || {
            turn.begin()?;
            let folder = turn.folder();
            let mut confinement =
                machine.settings.isolation.confinement(user, &folder, &machine.settings.cache.downloads());
            confinement.holds = vec![turn.programs_lock(), slot.programs_lock.clone()];
            let mut held = Held { turn, slot, user, tree: None };
            let cache = machine.settings.cache.repo(&run.source.repo)?;
            let pin = cache.pin()?;
            let git = machine.settings.cache.mirror(&run.source.repo)?;
            let mut fill = || {
                let fetched = checkout::fetch(&git, &cache, &run, &credentials, purpose)?;
                let layers = machine.fill(&mut held, &git, &cache, &run, &fetched, purpose)?;
                Ok((fetched, layers))
            };
            let filled = machine.outlast_faults(&cancel, || git.mending(&mut fill));
            let workspace = Workspace { held: Some(held), cleanup, plugins: Vec::new() };
            let (Fetched { project, program_dir, plan, packs, .. }, layers) = filled?;
            let tree = layers.with_now(|assembly| Ok(assembly.tree.root().to_owned()))?;
            let caches = layers.with_now(|assembly| Ok(assembly.tree.entrance().join(CACHES)))?;
            Ok(Opened {
                workspace,
                project,
                program_dir,
                plan,
                packs,
                layers,
                git,
                folder,
                tree,
                caches,
                confinement,
                _pin: pin,
            })
        })
        .await?
    }

    /// Nothing has been changed yet, so an outage is waited out for a few leases. Any other fault gets a second try,
    /// since finding something damaged in the cache also removes it.
    fn outlast_faults<T>(&self, cancel: &CancellationToken, mut work: impl FnMut() -> Result<T>) -> Result<T> {
        let started = Instant::now();
        let mut has_failed = false;
        loop {
            let error = match work() {
                Err(error) if !error.is::<Problem>() && !cancel.is_cancelled() => error,
                result => return result,
            };
            if error.is::<Outage>() && started.elapsed() < self.settings.lease * 4 {
                std::thread::sleep(OUTAGE_PAUSE);
            } else if std::mem::replace(&mut has_failed, true) {
                return Err(error);
            }
        }
    }

    fn fill(
        &self,
        held: &mut Held,
        git: &Git,
        cache: &RepoCache,
        run: &Run,
        fetched: &Fetched,
        purpose: Purpose,
    ) -> Result<Layers> {
        let Fetched { commit, checkout, project, plan, .. } = fetched;
        let layers = match &held.tree {
            Some((layers, _)) => layers.clone(),
            None => {
                let kind = tree_kind(run, project, plan);
                let isolated = self.settings.isolation.is_on();
                let tree = held.turn.take_tree(&held.slot, &kind, held.user, isolated)?;
                let assembly = Assembly::new(tree, cache.clone(), commit.clone());
                let layers =
                    Layers::new(assembly, cache.clone(), git.clone(), commit.clone(), sharing(run, plan, purpose));
                held.tree = Some((layers.clone(), kind));
                layers
            }
        };
        if plan.has_steps() {
            cache.keep_for(commit, &scope(run, purpose))?;
        }
        let snapshot = checkout.snapshot()?;
        let start =
            Start { snapshot: &snapshot, runtime: &project.runtime, may_restore_install: plan.may_restore_install() };
        layers.with_now(|assembly| assembly.start(&start))?;
        Ok(layers)
    }

    pub(super) fn runner(&self, opened: &Opened, run: &Run, log: Log, cancel: CancellationToken) -> Result<Runner> {
        let settings = &self.settings;
        let sources = opened.tree.join(SOURCES);
        let mut runner = Runner::new(settings.binary.clone(), sources, Default::default(), log, cancel)?;
        runner.use_workspace(opened.folder.clone());
        runner.confinement = opened.confinement.clone();
        runner.grace = settings.grace;
        runner.kept_program = Some(opened.tree.join(PROGRAM));
        runner.isolate(&settings.pass_env, &opened.tree.join(CACHES))?;
        // `pulumi install` lists each folder up to the first that has this file, and fails at one that is closed.
        runner.scratch_file("PulumiPolicy.yaml", b"")?;
        // The worker's own backend is only a default.
        if let Some(url) = &opened.project.backend {
            runner.mask_address(url);
            runner.env.insert("PULUMI_BACKEND_URL".into(), url.clone());
        }
        self.protect_backends(&mut runner, &run.settings);
        Ok(runner)
    }
}
