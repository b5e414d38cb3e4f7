//! The server: it takes webhooks, decides which runs there are, moves them through their lanes and reports on them.
//!
//! All work is a task for one [`Subject`]: a delivery, a pull request, a branch, a run or a stack's drift. Each handler reads the present
//! state and is safe to repeat, so recovering from a crash is the ordinary path, and any number of servers can share
//! one store. The handlers load snapshots and apply answers; the rules themselves are in `stackturn_core::rules`.

pub mod audit;
mod board;
pub mod catalogue;
mod chores;
mod claims;
pub mod drift;
mod estate;
pub mod freezes;
mod heads;
pub mod http;
pub mod intake;
pub mod laptops;
mod link;
mod logs;
mod merges;
pub mod metrics;
mod names;
pub mod operations;
pub mod outbox;
mod overview;
mod recheck;
mod records;
pub mod release;
mod replies;
mod review_index;
pub mod runs;
mod sources;
mod stacks;
mod subjects;
mod submit;

use std::{sync::Arc, time::Duration};

pub use link::WorkerCalls;
pub use records::Records;
pub use sources::Sources;
use stackturn_core::{Clock, Problem, RunId, pattern::Pattern, pools::Pools};
use stackturn_queue::Queue;
use stackturn_store::Store;
use stackturn_tasks::Tasks;
pub use subjects::{Message, Subject};
pub use submit::{Submission, submit};
use tokio_util::sync::CancellationToken;

pub struct Settings {
    /// Where people reach the dashboard. With none, comments carry no links.
    pub url: Option<String>,
    /// Lower-case globs over `owner/name`, or over a whole URL. With none, any URL may be submitted.
    pub repos: Vec<Pattern>,
    /// `https://github.com`, by which a submitted URL is known to be one of the App's.
    pub github_url: String,
    pub pools: Pools,
    pub lease: Duration,
    /// How long a run waits on a pool that has no worker.
    pub queue_timeout: Duration,
    pub retention: Duration,
}

impl Settings {
    pub fn allows(&self, name: &str) -> bool {
        self.repos.iter().any(|glob| glob.is_match(&name.to_lowercase()))
    }

    fn check_listed(&self, name: &str) -> Result<(), Problem> {
        if self.repos.is_empty() || self.allows(name) {
            return Ok(());
        }
        Err(Problem::usage(format!("`{name}` is not on this server's allow-list"), "Add it to `STACKTURN_REPOS`."))
    }

    fn link(&self, path: &str) -> Option<String> {
        self.url.as_ref().map(|url| format!("{}{path}", url.trim_end_matches('/')))
    }

    fn run_link(&self, run: &RunId) -> Option<String> {
        self.link(&format!("/runs/{run}"))
    }
}

/// The parts that the handlers work with.
pub struct Coordinator {
    settings: Settings,
    pub records: Records,
    sources: Sources,
    tasks: Tasks,
    queue: Arc<dyn Queue>,
    clock: Arc<dyn Clock>,
    metrics: metrics::Metrics,
    keys: names::KnownKeys,
    readings: estate::Readings,
}

impl Coordinator {
    pub fn new(
        settings: Settings,
        store: Store,
        queue: Arc<dyn Queue>,
        sources: Sources,
        clock: Arc<dyn Clock>,
    ) -> Self {
        let tasks = Tasks::new(store.clone(), settings.lease);
        let records = Records { store };
        Self {
            settings,
            records,
            sources,
            tasks,
            queue,
            clock,
            metrics: Default::default(),
            keys: Default::default(),
            readings: Default::default(),
        }
    }

    /// Works until `stop`, then finishes the rounds in progress.
    pub async fn work(&self, stop: &CancellationToken) {
        self.tasks.work(self, &Subject::Chores, stop).await;
    }
}
