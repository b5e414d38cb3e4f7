//! How a run looks at a glance, in a row of a comment and in a check.

use serde::{Deserialize, Serialize};

use crate::{
    report::Report,
    run::{Op, Outcome, Run},
};

/// In the order in which rows are shown.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Failed,
    /// It stopped short and needs a person.
    Attention,
    Done,
    Active,
    Idle,
}

pub const QUESTION: &str = "needs your answer";

/// A recovery that has only listed the pending creates has not failed. It waits for a decision on each.
pub fn is_question(op: Op, outcome: Outcome, report: &Report) -> bool {
    op == Op::Recover && outcome == Outcome::Failed && report.errors.is_empty() && !report.pending.is_empty()
}

pub fn has_asked(run: &Run, report: Option<&Report>) -> bool {
    run.outcome().zip(report).is_some_and(|(outcome, report)| is_question(run.op(), outcome, report))
}

impl Status {
    pub fn icon(self) -> &'static str {
        match self {
            Self::Failed => "❌",
            Self::Attention => "✋",
            Self::Done => "✅",
            Self::Active => "⏳",
            Self::Idle => "⏸️",
        }
    }

    /// A run that finds drift or a breach of policy has succeeded, but must not look as if all were well.
    pub fn with_report(op: Op, outcome: Outcome, report: &Report) -> (Self, String) {
        if is_question(op, outcome, report) {
            return (Self::Attention, format!("recovery {QUESTION}"));
        }
        if report.is_drift && report.has_changes() {
            return (Self::Attention, "drifted".into());
        }
        if op == Op::Preview && outcome == Outcome::Succeeded && report.breaks_policy() {
            return Self::of(op, Outcome::Held);
        }
        if op == Op::Preview && outcome == Outcome::Succeeded && report.awaits_readers() {
            return (Self::Active, "previewed; now previewing the stacks that read it".into());
        }
        if op == Op::Preview && outcome == Outcome::Succeeded && !report.harmed_readers().is_empty() {
            return (Self::Attention, "would break a stack that reads it".into());
        }
        Self::of(op, outcome)
    }

    /// The status and the words for a run that has ended.
    pub fn of(op: Op, outcome: Outcome) -> (Self, String) {
        let noun = op.noun();
        match (outcome, op) {
            (Outcome::Succeeded, Op::Preview) => (Self::Done, "previewed".into()),
            (Outcome::Succeeded, Op::Up) => (Self::Done, "deployed".into()),
            (Outcome::Held, Op::Preview) => (Self::Attention, "breaks a policy".into()),
            // Only the log of a commit status has this.
            (Outcome::Changed, Op::Preview) => (Self::Attention, "would break a stack that reads it".into()),
            (Outcome::Succeeded, Op::State) => (Self::Done, "state edited".into()),
            (Outcome::Succeeded, Op::Secret) => (Self::Done, "encrypted".into()),
            (Outcome::Changed, Op::State) => (Self::Attention, "not edited".into()),
            (Outcome::Succeeded, Op::Hook) => (Self::Done, "hook ran".into()),
            (Outcome::Succeeded, Op::Verify) => (Self::Done, "verified".into()),
            (Outcome::Unverified, _) => (Self::Failed, "deployed, but verification failed".into()),
            (Outcome::Succeeded, Op::Drift) => (Self::Done, "checked".into()),
            (Outcome::Superseded, Op::Drift) => (Self::Idle, "not checked".into()),
            (Outcome::Succeeded, _) => (Self::Done, format!("{op}ed")),
            (Outcome::Failed | Outcome::Interrupted, _) => (Self::Failed, format!("{noun} {outcome}")),
            (Outcome::Changed, _) => (Self::Attention, format!("{noun} stopped: new changes")),
            (Outcome::Held | Outcome::Refused, _) => (Self::Attention, format!("{noun} {outcome}")),
            (Outcome::Cancelled | Outcome::Skipped | Outcome::Superseded, _) => {
                (Self::Idle, format!("{noun} {outcome}"))
            }
        }
    }
}
