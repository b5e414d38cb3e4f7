//! What is told to Slack, Teams or any other address, and who wants to hear it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    CommitSha, StackId, Timestamp,
    changes::Counts,
    config::receiver::Event,
    drift::DriftState,
    run::{Op, Outcome, kind::RunKind},
    text::clip,
};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notice {
    /// It derives from what happened, so a repeat has the same.
    pub id: String,
    pub event: Event,
    pub at: Timestamp,
    pub repo: String,
    pub stack: StackId,
    pub op: Op,
    pub outcome: Outcome,
    pub actor: String,
    pub commit: CommitSha,
    pub pull: Option<u64>,
    pub summary: String,
    pub link: Option<String>,
}

/// One request to a receiver.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Message {
    pub id: String,
    pub body: String,
}

/// Why a message did not arrive. It never holds the address.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Undelivered {
    pub why: String,
    pub status: Option<u16>,
    pub retry_after: Option<Duration>,
}

impl Undelivered {
    pub fn because(why: impl Into<String>) -> Self {
        Self { why: why.into(), status: None, retry_after: None }
    }

    /// The receiver objects to this very message, so repeating it would only hold up the others.
    pub fn is_final(&self) -> bool {
        matches!(self.status, Some(400 | 413 | 422))
    }
}

/// Whether a run has ended in the way that `on_failure` and the event `failed` are for.
pub fn is_failure(op: Op, outcome: Outcome) -> bool {
    op.changes_state() && matches!(outcome, Outcome::Failed | Outcome::Interrupted)
}

impl Event {
    pub fn of_run(kind: &RunKind, outcome: Outcome) -> Option<Self> {
        let op = kind.op();
        // A review stack's pull request hears of each push's deploy, and that is enough.
        if let Some(review) = kind.review() {
            let is_notable = op == Op::Destroy && is_failure(op, outcome) && !review.is_retry;
            return is_notable.then_some(Self::TeardownFailed);
        }
        match (op, outcome) {
            _ if is_failure(op, outcome) => Some(Self::Failed),
            (_, Outcome::Unverified) => Some(Self::VerifyFailed),
            (Op::Up | Op::Destroy, Outcome::Succeeded) => Some(Self::Deployed),
            (Op::Up | Op::Destroy, Outcome::Held) => Some(Self::Held),
            _ => None,
        }
    }

    /// For a check. The same drift is told once.
    pub fn of_check(before: &DriftState, after: &DriftState) -> Option<Self> {
        let has_more = !after.marks().is_subset(&before.marks());
        if has_more {
            return Some(Self::Drift);
        }
        (before.drift.is_some() && after.drift.is_none()).then_some(Self::DriftEnded)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Failed => "failed",
            Self::VerifyFailed => "verify_failed",
            Self::TeardownFailed => "teardown_failed",
            Self::Held => "held",
            Self::Drift => "drift",
            Self::Stale => "stale",
            Self::DriftEnded => "drift_ended",
            Self::Deployed => "deployed",
        }
    }
}

/// `message` and `counts` are those of the run's ending.
pub fn summary(event: Event, message: &str, counts: &Counts) -> String {
    match event {
        Event::Drift if message.is_empty() => counts.describe_drift(),
        Event::Drift => format!("{}. {}", counts.describe_drift(), clip(message, 300)),
        Event::DriftEnded => "Its resources match its state again.".into(),
        Event::Deployed if counts.is_empty() => "no changes".into(),
        Event::Deployed => counts.describe(true),
        Event::Failed | Event::VerifyFailed | Event::TeardownFailed | Event::Held | Event::Stale => clip(message, 300),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        config::{Config, receiver::Event},
        run::{ReviewRun, kind::FailedRun},
    };

    #[test]
    fn only_what_concerns_those_outside_the_pull_request_is_an_event() {
        let plain = |op| RunKind::asked_as(op, Default::default(), Vec::new()).unwrap();
        let review = |is_retry| ReviewRun { is_retry, ..ReviewRun::default() };
        let failed = FailedRun {
            op: Op::Up,
            outcome: Outcome::Failed,
            message: String::new(),
            actor: String::new(),
            commit: "1".repeat(40).parse().unwrap(),
            link: None,
        };
        let cases = [
            (plain(Op::Up), Outcome::Succeeded, Some(Event::Deployed)),
            (plain(Op::Destroy), Outcome::Succeeded, Some(Event::Deployed)),
            (plain(Op::Refresh), Outcome::Succeeded, None),
            (plain(Op::Recover), Outcome::Failed, Some(Event::Failed)),
            (plain(Op::Up), Outcome::Interrupted, Some(Event::Failed)),
            (plain(Op::Up), Outcome::Held, Some(Event::Held)),
            (plain(Op::Up), Outcome::Superseded, None),
            (plain(Op::Preview), Outcome::Failed, None),
            (RunKind::FailureHook(failed), Outcome::Failed, None),
            (RunKind::ReviewDeploy(review(false)), Outcome::Failed, None),
            (RunKind::Teardown(review(false)), Outcome::Failed, Some(Event::TeardownFailed)),
            (RunKind::Teardown(review(true)), Outcome::Failed, None),
        ];
        for (kind, outcome, expected) in cases {
            assert_eq!(Event::of_run(&kind, outcome), expected, "{kind:?} {outcome}");
        }
    }

    #[test]
    fn an_address_or_a_key_in_the_repository_is_refused_and_not_repeated() {
        for receiver in ["to: 'https://hooks.example.com/hidden'", "to: url, sign: whsec_hidden"] {
            let text = format!("stacks: [{{match: '*', notify: [{{format: json, {receiver}}}]}}]");
            let problem = Config::parse("stackturn.yaml", &text).unwrap_err().sentence();
            assert!(problem.contains("the name of a secret") && !problem.contains("hidden"), "{problem}");
        }
    }
}
