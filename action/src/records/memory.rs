//! The job's store, and what it has read into it so far.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use anyhow::Result;
use stackturn_core::{
    RunId, StackId, StackRef,
    config::Settings,
    report::Report,
    run::{Run, State, report_path},
};
use stackturn_github::{ApiError, Deployment, PastDeployment};
use stackturn_store::Store;
use tokio::sync::OnceCell;

use super::{branch::DefaultBranch, comments, comments::PastRun, history::History};
use crate::{
    context::{Context, Trigger},
    seal,
    seal::Place,
};

pub struct Memory {
    pub context: Arc<Context>,
    pub trigger: Trigger,
    pub store: Store,
    branch: OnceCell<DefaultBranch>,
    known: Mutex<Known>,
}

#[derive(Default)]
pub(super) struct Known {
    pub stacks: BTreeSet<StackRef>,
    pub pulls: BTreeSet<u64>,
    runs: BTreeSet<RunId>,
    /// What the comments of each pull request show.
    shown: BTreeMap<u64, Arc<Vec<PastRun>>>,
    /// The highest number of a seal in each environment.
    pub sequences: BTreeMap<String, u64>,
    /// The stacks whose Deployments say where their gates start.
    gate_starts: BTreeSet<StackId>,
    has_failed: bool,
}

impl Memory {
    pub fn new(context: Arc<Context>, trigger: Trigger) -> Self {
        Self { context, trigger, store: Store::in_memory(), branch: OnceCell::new(), known: Mutex::default() }
    }

    pub(super) fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn branch(&self) -> Result<&DefaultBranch> {
        self.branch.get_or_try_init(|| DefaultBranch::read(&self.context)).await
    }

    pub async fn settings(&self, stack: &StackRef) -> Result<Settings> {
        Ok(self.branch().await?.config.settings(stack).unwrap_or_default())
    }

    /// Whether the run is an earlier job's.
    pub fn has_recalled(&self, run: &RunId) -> bool {
        self.known().runs.contains(run)
    }

    pub fn recalled_pulls(&self) -> BTreeSet<u64> {
        self.known().pulls.clone()
    }

    pub fn has_gate_start(&self, stack: &StackId) -> bool {
        self.known().gate_starts.contains(stack)
    }

    pub fn note_gate_start(&self, stack: &StackId) {
        self.known().gate_starts.insert(stack.clone());
    }

    pub fn note_failure(&self) {
        self.known().has_failed = true;
    }

    pub fn has_failed(&self) -> bool {
        self.known().has_failed
    }

    /// Puts an earlier job's run into the store, as one of which nothing more follows.
    pub async fn put_run(&self, mut run: Run, report: Option<&Report>) -> Result<()> {
        run.settings = self.settings(&run.stack).await?;
        run.announced = true;
        if let (State::Ended(ending), Some(report)) = (&mut run.state, report) {
            ending.report = Some(1);
            self.store.put_json(&report_path(&run.id, 1), report).await?;
        }
        self.known().runs.insert(run.id.clone());
        self.store.update(run.id.as_str(), |stored| *stored = Some(run.clone())).await
    }

    /// Oldest first. The comments are read once.
    pub(super) async fn shown_on(&self, number: u64) -> Result<Arc<Vec<PastRun>>> {
        if let Some(shown) = self.known().shown.get(&number) {
            return Ok(shown.clone());
        }
        let own = match self.context.forge.own_comments(&self.context.repo, number).await {
            Err(error) if ApiError::refusal(&error).is_some() => Vec::new(),
            other => other?,
        };
        let shown = Arc::new(comments::read(own, self.branch().await?, number));
        self.known().shown.insert(number, shown.clone());
        Ok(shown)
    }

    /// Those that are believed, newest first. `None` if the token may not read them.
    pub(super) async fn deployments(&self, environment: &str) -> Result<Option<Vec<PastDeployment>>> {
        let listed = match self.context.forge.deployments(&self.context.repo, environment).await {
            Err(error) if ApiError::refusal(&error).is_some() => return Ok(None),
            other => other?,
        };
        let place = Place { repository_id: self.branch().await?.repository_id, environment };
        let believed = self.context.trust.believed(&place, listed);
        self.count_up_to(environment, believed.first().map_or(0, seal::sequence));
        Ok(Some(believed))
    }

    /// `None` if the stack gets no Deployments, or the token may not read them.
    pub async fn history(&self, stack: &StackId, settings: &Settings) -> Result<Option<History>> {
        if settings.no_deployments {
            return Ok(None);
        }
        Ok(self.deployments(stack.as_str()).await?.map(History))
    }

    pub(super) fn count_up_to(&self, environment: &str, sequence: u64) {
        let mut known = self.known();
        let highest = known.sequences.entry(environment.to_owned()).or_default();
        *highest = sequence.max(*highest);
    }

    pub async fn sign(&self, deployment: &mut Deployment) -> Result<()> {
        let sequence =
            self.known().sequences.get(&deployment.environment).map_or(1, |highest| highest.saturating_add(1));
        self.count_up_to(&deployment.environment, sequence);
        self.context.trust.sign(self.branch().await?.repository_id, deployment, sequence);
        Ok(())
    }
}
