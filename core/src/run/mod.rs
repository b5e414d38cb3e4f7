//! A run: one operation on one stack at one commit.

pub(crate) mod cause;
mod edit;
pub mod flags;
pub(crate) mod kind;
pub(crate) mod life;
mod names;
mod offer;
pub(crate) mod options;
mod source;
mod transitions;

use crate::precedents::Precedents;
use crate::readers::Reader;
use std::{collections::BTreeSet, time::Duration};

pub use cause::{Actor, Cause};
pub use edit::{ConfirmedEdit, Destination, Edit, OpenMove, StackEdit};
pub use flags::Flags;
pub use kind::{Consent, FailedRun, RecoveryPlan, Repair, ReviewRun, RunKind};
pub use life::{AfterMerge, Life};
pub use names::{Op, Outcome, Phase};
pub use offer::{Offer, Wish};
pub use options::Options;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use source::{PullId, Repo, Source, SubmoduleGrant};

use crate::CommitSha;
use crate::gates::Approval;
use crate::{
    RunId, StackId, StackRef, Timestamp,
    changes::Counts,
    config::{LockBlock, Settings},
    policy::Accepted,
    pools::{BuildMemory, Placement},
    record::Record,
};

/// How far a run's GitHub Deployment has got. It is written after the run's end, when GitHub's limits leave room.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Recording {
    #[default]
    NotDue,
    Due,
    /// GitHub may have it already.
    Begun,
    Done,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// Blocked by something other than the lock, so it holds no place in the queue.
    Waiting {
        on: Option<String>,
    },
    /// In its record, behind other runs.
    #[serde(rename = "in_lane")]
    InQueue {
        behind: Option<String>,
    },
    /// A worker of its pool may take it.
    Ready {
        note: Option<String>,
    },
    Running(Attempt),
    Ended(Ending),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attempt {
    pub worker: String,
    /// Random, and known only to the worker that made it and to the store.
    pub ticket: String,
    pub phase: Phase,
    pub note: Option<String>,
    pub beat: u64,
    /// How long its worker gives Pulumi to stop.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grace: Option<Duration>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stop_asked: Option<Timestamp>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Ending {
    pub outcome: Outcome,
    /// A sentence or two, in which backticks mark names.
    pub message: String,
    pub counts: Counts,
    /// The attempt whose report is stored, if any is.
    pub report: Option<u32>,
}

impl Ending {
    pub fn new(outcome: Outcome, message: impl Into<String>) -> Self {
        Self { outcome, message: message.into(), counts: Counts::default(), report: None }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub id: RunId,
    pub kind: RunKind,
    /// The name under which its record and claim are kept.
    pub stack: StackRef,
    /// The project's folder in this commit, if it has moved from the one in `stack`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub moved_to: Option<String>,
    pub source: Source,
    pub cause: Cause,
    pub actor: Actor,
    /// For people to read. Nothing is decided by it.
    pub reason: String,
    pub settings: Settings,
    pub lock: Option<LockBlock>,
    pub options: Options,
    /// No one has asked for this preview or drift check, so it gives way to all other runs.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_repeat: bool,
    /// Runs of the same trigger that must succeed first, and those that wait for this one.
    pub after: Vec<RunId>,
    pub then: Vec<RunId>,
    /// Set for one of several destroys, whose order is found only once all their states have been read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub together: Option<Together>,
    /// The pull requests that show this run.
    pub pulls: Vec<u64>,
    pub placement: Placement,
    pub state: State,
    pub attempts: u32,
    pub crashes: u32,
    /// Set to ask the worker to stop, with the ending that the run should get.
    pub stop: Option<Ending>,
    pub created: Timestamp,
    pub timeline: Vec<(Phase, Timestamp)>,
    pub ended: Option<Timestamp>,
    pub memory: Option<BuildMemory>,
    /// The stack's lock, once a worker has worked out its name.
    pub lock_key: Option<String>,
    /// Its end has been listed, and its dispatches sent.
    pub announced: bool,
    #[serde(default)]
    pub deployment: Recording,
    /// For a merge deploy of a gated stack: who approved the pull requests that it brings.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub approved_by: Vec<String>,
    /// The same approvals, each with its commit. A repeat of the deploy keeps them, since its gates are not judged again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub approvals: Vec<Approval>,
    /// The stacks that it comes after and has not waited for, because someone gave `--confirm`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ahead_of: Vec<StackId>,
    /// For a preview: the readers whose harm whoever asked for it has accepted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub accepts_harm_to: Vec<String>,
    /// For a destroy: the stacks that still read this one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub held_for: Vec<Reader>,
    /// For a release: the default branch's commit up to which it also releases changes to the stack's rules.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub releases_rules_at: Option<CommitSha>,
    /// For a resume: the rollback whose pause it ends.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ends_pause: Option<RunId>,
    /// If set, any delete or replacement that these do not lead up to is guarded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub precedents: Option<Precedents>,
    /// Set once it has been let through under the lock.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub passed: Option<Passed>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub frozen: Option<Frozen>,
    /// Its last attempt's log has at least this many parts, so that its end is found without listing them all.
    #[serde(default)]
    pub log_parts: usize,
    /// A workflow's job has left it to another job.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_left: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Together {
    /// All the destroys, this one too.
    pub runs: Vec<RunId>,
    /// The run that reads this stack's state.
    pub reading: RunId,
    /// The stacks that its deploys and previews have shown it to read.
    pub reads: BTreeSet<StackId>,
}

/// What a state change was found to have passed.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Passed {
    pub gates: Vec<String>,
    /// Who had approved its pull request.
    pub approved_by: Vec<String>,
    pub accepted: Accepted,
    /// The approvals that counted, each with the commit that it was given on.
    pub approvals: Vec<Approval>,
    /// A freeze was in force, and had an exception for whoever asked.
    pub is_past_freeze: bool,
}

/// Of a merge deploy that has met a freeze.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Frozen {
    Now,
    EndedAt(Timestamp),
}

impl Record for Run {
    const KIND: &'static str = "run";
}

impl Run {
    /// It has no options, and is tied to no other run.
    pub fn new(id: RunId, kind: RunKind, stack: StackRef, source: Source, cause: Cause, created: Timestamp) -> Self {
        Self {
            id,
            kind,
            stack,
            moved_to: None,
            source,
            pulls: Vec::from_iter(cause.pull()),
            cause,
            actor: Actor::Event(String::new()),
            is_repeat: false,
            reason: String::new(),
            settings: Settings::default(),
            lock: None,
            options: Options::default(),
            after: Vec::new(),
            then: Vec::new(),
            together: None,
            placement: Placement::default(),
            state: State::Waiting { on: None },
            attempts: 0,
            crashes: 0,
            stop: None,
            created,
            timeline: Vec::new(),
            ended: None,
            memory: None,
            lock_key: None,
            announced: false,
            deployment: Recording::NotDue,
            approved_by: Vec::new(),
            approvals: Vec::new(),
            ahead_of: Vec::new(),
            accepts_harm_to: Vec::new(),
            held_for: Vec::new(),
            releases_rules_at: None,
            ends_pause: None,
            precedents: None,
            passed: None,
            frozen: None,
            log_parts: 0,
            is_left: false,
        }
    }

    /// False while it is only stored. It stays so if a crash undoes the decision that stored it.
    pub fn is_started(&self) -> bool {
        self.state != State::Waiting { on: None }
    }

    /// The stack, with the folder in which this run's commit has it.
    pub fn located(&self) -> StackRef {
        StackRef { id: self.stack.id.clone(), dir: self.moved_to.as_ref().unwrap_or(&self.stack.dir).clone() }
    }

    pub fn ending(&self) -> Option<&Ending> {
        if let State::Ended(ending) = &self.state { Some(ending) } else { None }
    }

    pub fn outcome(&self) -> Option<Outcome> {
        self.ending().map(|ending| ending.outcome)
    }

    /// When its last attempt entered the phase.
    pub fn began(&self, wanted: Phase) -> Option<Timestamp> {
        self.timeline.iter().rfind(|(phase, _)| *phase == wanted).map(|(_, at)| *at)
    }

    pub fn reached_applying(&self) -> bool {
        self.began(Phase::Applying).is_some()
    }

    /// Whether it only keeps the graph and the inventory up to date.
    pub fn is_upkeep(&self) -> bool {
        self.kind == RunKind::FindReads && matches!(self.cause, Cause::Reading { .. })
    }

    pub fn waits_for_freeze(&self) -> bool {
        self.frozen == Some(Frozen::Now) && matches!(self.state, State::Waiting { .. })
    }

    pub fn op(&self) -> Op {
        self.kind.op()
    }

    /// One word for where the run stands.
    pub fn status(&self) -> &'static str {
        match &self.state {
            State::Waiting { .. } => "waiting",
            State::InQueue { .. } | State::Ready { .. } => "queued",
            State::Running(attempt) if attempt.phase < Phase::LockWait => "building",
            State::Running(_) => "running",
            State::Ended(ending) => ending.outcome.name(),
        }
    }

    /// The same more exactly, for someone who is watching.
    pub fn activity(&self) -> &'static str {
        match &self.state {
            State::Running(_) if self.stop.is_some() => "stopping",
            State::Running(attempt) => attempt.phase.activity(),
            _ => self.status(),
        }
    }

    /// What it waits for, or how it ended.
    pub fn detail(&self) -> Option<&str> {
        match &self.state {
            State::Waiting { on: note } | State::InQueue { behind: note } | State::Ready { note } => note.as_deref(),
            State::Running(attempt) => attempt.note.as_deref(),
            State::Ended(ending) => Some(ending.message.as_str()).filter(|message| !message.is_empty()),
        }
    }

    /// What it waits for, or how it ended, as a sentence that can stand alone.
    pub fn explanation(&self) -> Option<String> {
        let detail = self.detail()?;
        Some(match &self.state {
            State::Waiting { .. } | State::InQueue { .. } => format!("It is waiting {detail}."),
            State::Ready { .. } | State::Running(_) => format!("It is waiting: {detail}."),
            State::Ended(_) => detail.to_owned(),
        })
    }

    /// Who and what, for those who wait behind it.
    pub fn label(&self) -> String {
        let from = match &self.cause {
            Cause::Pull { number } | Cause::Review { number } | Cause::Removal { number, .. } => {
                format!("pull request #{number}")
            }
            Cause::Merge { .. } => format!("the merge of `{}`", self.source.head.short()),
            Cause::MergeQueue => "the merge queue".into(),
            Cause::Promotion { tag: Some(tag), .. } => format!("the tag `{tag}`"),
            Cause::Promotion { .. } => format!("the promotion of `{}`", self.source.head.short()),
            Cause::Rollback { .. } => format!("the rollback to `{}`", self.source.head.short()),
            Cause::Submit { .. }
            | Cause::Base
            | Cause::Failure { .. }
            | Cause::Laptop
            | Cause::Offer(_)
            | Cause::Redeploy { .. }
            | Cause::Follow { .. }
            | Cause::Reading { .. }
            | Cause::Edit { .. }
            | Cause::Verification => {
                return format!("the {} that `{}` started (run `{}`)", self.op().noun(), self.actor, self.id);
            }
            Cause::Drift { .. } if self.kind.repair().is_some() => {
                return format!("a drift repair by `{}`", self.actor);
            }
            Cause::Drift { .. } => return format!("a drift check by `{}`", self.actor),
        };
        format!("the {} that `{}` started for {from}", self.op().noun(), self.actor)
    }

    /// Each phase with its start and length. The last one lasts until the run's end, or `now`.
    pub fn phases(&self, now: Timestamp) -> impl Iterator<Item = (Phase, Timestamp, Duration)> {
        let ends = self.timeline.iter().skip(1).map(|(_, at)| *at).chain([self.ended.unwrap_or(now)]);
        self.timeline.iter().zip(ends).map(|((phase, start), end)| (*phase, *start, end.since(*start)))
    }

    /// Whether its code is a branch's, or was named by the holder of the API token.
    pub fn is_reviewed(&self) -> bool {
        match self.cause {
            Cause::Merge { .. } | Cause::Promotion { .. } => true,
            Cause::Drift { .. }
            | Cause::Submit { .. }
            | Cause::Redeploy { .. }
            | Cause::Follow { .. }
            | Cause::Edit { .. }
            | Cause::Rollback { .. }
            | Cause::Verification => self.source.base.is_none(),
            Cause::Failure { is_reviewed } => is_reviewed,
            Cause::Laptop
            | Cause::Pull { .. }
            | Cause::Review { .. }
            | Cause::Removal { .. }
            | Cause::MergeQueue
            | Cause::Offer(_)
            | Cause::Reading { .. }
            | Cause::Base => false,
        }
    }

    /// Whether its code is none of a pull request's concern, even if it was asked for there.
    pub fn is_delivery(&self) -> bool {
        self.ends_pause.is_some()
            || matches!(
                self.cause,
                Cause::Promotion { .. }
                    | Cause::Rollback { .. }
                    | Cause::Redeploy { .. }
                    | Cause::Follow { .. }
                    | Cause::Edit { .. }
                    | Cause::Offer(_)
                    | Cause::Verification
            )
    }

    pub fn report_path(&self) -> Option<String> {
        Some(report_path(&self.id, self.ending()?.report?))
    }
}

/// The folder of blobs that holds everything of one run.
pub fn blob_folder(run: &RunId) -> String {
    format!("runs/{run}")
}

pub fn report_path(run: &RunId, attempt: u32) -> String {
    format!("{}/report-{attempt}.json", blob_folder(run))
}

pub fn outline_path(run: &RunId) -> String {
    format!("{}/outline.json", blob_folder(run))
}

/// The state of `stack` as it was before the run has edited it.
pub fn snapshot_path(run: &RunId, stack: &StackId) -> String {
    format!("{}/state-{}.json", blob_folder(run), &crate::digest([stack.as_str()])[..12])
}

pub fn log_folder(run: &RunId) -> String {
    format!("{}/log", blob_folder(run))
}

/// The name of a file in that folder. They sort in the order in which they were written.
pub fn log_part(attempt: u32, number: usize) -> String {
    format!("{attempt:03}-{number:06}.txt")
}
