//! What a job is given: its event, its inputs, and the ways to GitHub, git and its machine.

use stackturn_github::webhook::Event;
use std::{sync::Arc, time::Duration};

use anyhow::Result;
use async_trait::async_trait;
use stackturn_core::{Clock, CommitSha, RepoName, pools::Pools, render::Comment, rules::select::Filter, run::Run};
use stackturn_engine::Notifier;
use stackturn_github::{Forge, webhook::CommandComment};
use stackturn_lock::{Lease, Lock};
use stackturn_project::Repos;
use stackturn_worker::RunPreparer;
use tokio_util::sync::CancellationToken;

use crate::{commands::Verbs, seal::Trust};

/// The events that ask for something.
#[derive(Debug, Clone)]
pub enum Trigger {
    /// The job's check belongs to `head`, even if there is a newer commit.
    Pull {
        number: u64,
        head: Option<CommitSha>,
    },
    Command {
        number: u64,
        comment: CommandComment,
    },
    /// On what looks like a drift issue. `body` is the issue's at that moment.
    IssueCommand {
        number: u64,
        comment: CommandComment,
        body: String,
    },
    /// `schedule` or `workflow_dispatch`.
    Schedule,
    Push {
        branch: String,
        before: Option<CommitSha>,
        after: CommitSha,
        by: String,
    },
    /// Always an [`Event::Tag`].
    Tag(Event),
    MergeGroup {
        head: CommitSha,
        base: CommitSha,
    },
}

impl Trigger {
    pub fn pull(&self) -> Option<u64> {
        match self {
            Self::Pull { number, .. } | Self::Command { number, .. } => Some(*number),
            Self::IssueCommand { .. } | Self::Schedule | Self::Push { .. } | Self::Tag(_) | Self::MergeGroup { .. } => {
                None
            }
        }
    }

    /// Whether it asks for the previews of all that a change affects.
    pub fn previews(&self) -> bool {
        matches!(self, Self::Pull { .. } | Self::MergeGroup { .. })
    }

    pub fn is_about_drift(&self) -> bool {
        matches!(self, Self::Schedule | Self::IssueCommand { .. })
    }
}

pub struct Context {
    pub forge: Arc<dyn Forge>,
    pub repos: Arc<dyn Repos>,
    pub machine: Arc<dyn Machine>,
    pub clock: Arc<dyn Clock>,
    pub repo: RepoName,
    /// The input `stacks`, and its text.
    pub filter: Filter,
    pub filter_text: String,
    /// The input `commands`.
    pub verbs: Verbs,
    pub trust: Trust,
    pub pools: Pools,
    pub lock_timeout: Duration,
    /// It only finds out which runs there are, for a matrix.
    pub is_plan: bool,
    /// Who has run the job again, which any writer can do.
    pub rerun_by: Option<String>,
    /// The ids of its runs derive from it. No one must be able to guess them, and so to put records in their place.
    pub id: String,
    pub link: String,
    /// Pulled when the job is told to stop.
    pub cancel: CancellationToken,
}

/// The runner's machine: its checkout, its builds and its log.
#[async_trait]
pub trait Machine: RunPreparer + Notifier {
    /// Told before each run whether another may need the checkout after it.
    fn expect_more_runs(&self, is_expected: bool);
    /// A lock that is no stack's.
    async fn lock(&self, name: &str) -> Result<Lock>;
    /// False if its locks keep out only the jobs on this machine.
    fn shares_locks(&self) -> bool;
    /// Keeps a copy of the state before `recover` edits it, and says where.
    fn save_state(&self, run: &Run, state: &[u8]) -> Result<String>;
    fn print(&self, line: &str);
    /// `level` is `notice`, `warning` or `error`.
    fn annotate(&self, level: &str, text: &str);
    /// Errors as annotations, and the comment as the step's summary.
    fn show(&self, comment: &Comment) -> Result<()>;
}

impl Context {
    pub fn warn(&self, text: &str) {
        self.machine.annotate("warning", text);
    }

    /// GitHub has no conditional write, so one job at a time reads and rewrites a record.
    pub async fn acquire(&self, lock: &Lock) -> Result<Lease> {
        let holder = stackturn_pipeline::holder(None, format!("{}, {}", lock.id, self.link));
        let on_wait = |waiting: &stackturn_lock::Waiting| self.machine.print(&format!("Waiting: {waiting}"));
        lock.acquire(holder, &*self.clock, self.lock_timeout, &self.cancel, &on_wait).await
    }
}
