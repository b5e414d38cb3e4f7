//! A run as the API shows it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stackturn_core::{
    CommitSha, RunId, StackId, Timestamp,
    changes::Counts,
    pools::Bytes,
    run::{Cause, Op, Outcome, Phase, Run, State as RunState},
    verification::{Verdict, Verification},
};

/// Times are milliseconds since 1970.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct RunView {
    pub id: RunId,
    pub op: Op,
    pub stack: StackId,
    pub dir: String,
    pub repo: String,
    pub commit: CommitSha,
    pub pulls: Vec<u64>,
    /// A push to its deploy branch started it.
    pub from_merge: bool,
    pub actor: String,
    /// For the merge deploy of a gated stack: who approved the pull requests that it brings.
    pub approved_by: Vec<String>,
    /// Who let it go ahead after it was held.
    pub released_by: Option<String>,
    pub reason: String,
    /// `waiting`, `queued`, `building`, `running`, or the outcome.
    pub status: String,
    pub outcome: Option<Outcome>,
    /// What it waits for, or how it ended.
    pub detail: Option<String>,
    pub counts: Counts,
    /// Null unless it has run `hooks.verify`.
    #[serde(default)]
    pub verification: Option<Verdict>,
    /// For the preview of a promotion or a resume: what `confirm` would overrule.
    #[serde(default)]
    pub objections: Vec<String>,
    pub pool: String,
    pub pool_reason: Option<String>,
    pub worker: Option<String>,
    pub attempts: u32,
    pub peak_memory: Option<Bytes>,
    pub created: Timestamp,
    pub ended: Option<Timestamp>,
    pub timeline: Vec<(Phase, Timestamp)>,
}

impl From<&Run> for RunView {
    fn from(run: &Run) -> Self {
        Self {
            id: run.id.clone(),
            op: run.op(),
            stack: run.stack.id.clone(),
            dir: run.located().dir,
            repo: run.source.repo.key(),
            commit: run.source.head.clone(),
            pulls: run.pulls.clone(),
            from_merge: matches!(run.cause, Cause::Merge { .. }),
            actor: run.actor.to_string(),
            approved_by: run.approved_by.clone(),
            released_by: run.cause.released_by().cloned(),
            reason: run.reason.clone(),
            status: run.status().into(),
            outcome: run.outcome(),
            detail: run.detail().map(str::to_owned),
            counts: run.ending().map(|ending| ending.counts.clone()).unwrap_or_default(),
            verification: Verification::of(run).map(|verification| verification.verdict),
            objections: if let Cause::Offer(offer) = &run.cause { offer.objections.clone() } else { Vec::new() },
            pool: run.placement.pool.clone(),
            pool_reason: run.placement.reason.clone(),
            worker: if let RunState::Running(attempt) = &run.state { Some(attempt.worker.clone()) } else { None },
            attempts: run.attempts,
            peak_memory: run.memory.map(|memory| memory.peak),
            created: run.created,
            ended: run.ended,
            timeline: run.timeline.clone(),
        }
    }
}
