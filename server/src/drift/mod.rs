//! Drift: finding the schedules, starting checks when they are due, and keeping each stack's issue.
//!
//! A schedule is a key in one list that is sorted by time, and never a task. So an idle server reads the same little
//! however many stacks have one.

pub(crate) mod checks;
pub(crate) mod discover;
mod issue;
mod records;
pub(crate) mod scheduler;
pub(crate) mod stack;
mod view;

use std::time::Duration;

use anyhow::{Result, bail};
pub(crate) use records::Alert;
use records::IssueOwner;
use stackturn_core::{
    RepoName, Timestamp,
    lane::Lane,
    run::{Op, Origin, Run},
};
pub(crate) use view::view;
pub use view::{DriftStatus, DriftView};

use crate::{Coordinator, Message, Subject};

const LONGEST_UNKNOWN: Duration = Duration::from_secs(3600);

/// Passes a run's end on, if it says something of its stack's drift.
pub(crate) async fn run_has_ended(server: &Coordinator, run: &Run) -> Result<()> {
    let repo = &run.source.repo;
    if let Origin::Drift { is_scheduled: true, .. } = run.origin {
        server.tasks.post(&Subject::DriftScheduler, None).await?;
    }
    let is_news = match run.origin {
        Origin::Drift { .. } => true,
        _ if run.reached_applying() || run.op == Op::Recover => {
            server.records.store.get::<Alert>(&Lane::id(repo, &run.stack)).await?.is_some()
        }
        _ => false,
    };
    if is_news {
        server
            .tasks
            .post(&Subject::Drift(repo.clone(), run.stack.clone()), Some(Message::Ended(run.id.clone())))
            .await?;
    }
    Ok(())
}

/// `None` for an issue that is not ours. `asked` is when someone commented on it.
pub(crate) async fn subject_of_issue(
    server: &Coordinator,
    repo: &RepoName,
    number: u64,
    asked: Timestamp,
) -> Result<Option<Subject>> {
    // If GitHub's reply was lost, an issue exists for a while before we know its number.
    let may_be_new = server.records.drift_alerts(Some(repo)).await?.iter().any(|alert| alert.issue.is_none());
    let owner = server.records.store.get::<IssueOwner>(&IssueOwner::id(repo, number)).await?;
    if owner.is_none() && may_be_new && server.clock.now().since(asked) < LONGEST_UNKNOWN {
        bail!("it is not known yet whose drift issue #{number} is");
    }
    Ok(owner.map(|owner| Subject::Drift(owner.repo, owner.stack)))
}
