//! Takes runs from a pool and drives the pipeline.

mod attempt;
mod go_cache;
mod link;
mod log;
mod machine;
mod protection;
mod slot;

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::Result;
use async_trait::async_trait;
use stackturn_core::{
    Clock, Secret,
    pools::{BuildMemory, Pools, WorkerInfo},
    run::Run,
};
use stackturn_lock::Lock;
use stackturn_pipeline::{
    TypeCheck,
    deploy::{Observer, PulumiStack},
    runner::Log,
};
use stackturn_queue::{Queue, link::Link};
use stackturn_store::Store;
use stackturn_workspace::Turn;
use tokio::time::sleep;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

pub use attempt::HandBack;
pub use link::HttpLink;
pub use machine::{Isolation, Machine, MachineSettings, backend_folder, check_aws_credentials};
pub use protection::Protection;
pub use slot::PutOff;

pub struct Job<'a> {
    pub run: &'a Run,
    pub ticket: &'a str,
    pub link: Arc<dyn Link>,
    pub token: Option<Secret>,
    /// From [`Admission::Now`].
    pub turn: Option<Turn>,
    pub log: Log,
    pub cancel: CancellationToken,
    pub hand_back: HandBack,
    /// The slot waits for these tasks before it takes another run.
    pub cleanup: TaskTracker,
    /// A larger pool could take the run if its build looks too big for this one.
    pub may_move: bool,
    /// Set as soon as the build has ended, whatever follows.
    pub memory: &'a OnceLock<BuildMemory>,
}

pub struct Built {
    pub pulumi: Box<dyn PulumiStack>,
    /// For a state change.
    pub lock: Option<Lock>,
    /// For a move: that of its destination.
    pub other_lock: Option<Lock>,
    /// For a preview, to run beside it.
    pub check: Option<TypeCheck>,
    /// Whatever must live for as long as the engine is in use.
    pub keep: Box<dyn Send + Sync>,
}

pub enum Admission {
    /// With the stack's workspace, unless the attempt is to wait for that.
    Now(Option<Turn>),
    Later,
}

/// Checks out, installs and builds.
#[async_trait]
pub trait RunPreparer: Send + Sync {
    /// Asked before a run is taken.
    fn admit(&self, _run: &Run) -> Admission {
        Admission::Now(None)
    }

    /// How long Pulumi gets to stop before it is killed, if it ever is.
    fn grace(&self) -> Option<Duration> {
        None
    }

    async fn build(&self, job: Job<'_>, observer: &dyn Observer) -> Result<Built>;
}

/// A workflow's job, whose worker has no lasting store.
#[async_trait]
pub trait WorkflowJob: Send + Sync {
    /// Takes the place of a run's stored log.
    fn print(&self, line: &str);
    /// Where someone who waits for the lock finds the job.
    fn link(&self) -> &str;
    fn lock_timeout(&self) -> Duration;
    /// Keeps a copy of the state before `recover` edits it, and says where.
    fn save_state(&self, run: &Run, state: &[u8]) -> Result<String>;
    /// Under the lock. Nothing is changed unless it succeeds.
    async fn before_applying(&self, run: &Run) -> Result<()>;
    /// Once a run's end is in the store, and before its lock is released.
    async fn after_end(&self);
}

pub struct Worker {
    pub name: String,
    /// The pools that it takes from, and all that there are.
    pub serves: Vec<String>,
    pub pools: Pools,
    pub lease: Duration,
    pub store: Store,
    pub queue: Arc<dyn Queue>,
    pub link: Arc<dyn Link>,
    pub preparer: Arc<dyn RunPreparer>,
    pub clock: Arc<dyn Clock>,
    pub put_off: PutOff,
    pub job: Option<Arc<dyn WorkflowJob>>,
}

impl Worker {
    /// Says that this worker is alive, so that a run on a pool without one can say so.
    pub async fn announce(&self, slots: usize) {
        let info = WorkerInfo { name: self.name.clone(), pools: self.serves.clone(), slots, seen: self.clock.now() };
        if let Err(error) = self.store.update(&self.name, |record| *record = Some(info.clone())).await {
            tracing::warn!("{error:#}");
        }
    }

    /// Repeats [`Self::announce`] until `stop`, then withdraws.
    pub async fn stay_announced(&self, slots: usize, stop: &CancellationToken) {
        while stop.run_until_cancelled(sleep(Duration::from_secs(30))).await.is_some() {
            self.announce(slots).await;
        }
        let _ = self.store.remove::<WorkerInfo>(&self.name).await;
    }
}
