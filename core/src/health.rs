//! What a stack's state changes have left behind, and the one word that sums it up.

use crate::{run::Outcome, stack_record::StackRecord, troubles::Mark};

/// The most urgent comes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    NeedsRecovery,
    Failed,
    VerificationFailed,
    Held,
    Paused,
    Drifted,
    DriftUnknown,
    /// An output that it reads has changed since its last deploy.
    Stale,
    /// It has a change of a pull request that was closed or unlocked.
    Abandoned,
    /// An older Stackturn has stored its record, and its runs have not been read yet.
    Unknown,
    /// The default branch has changes for it that are not deployed.
    Behind,
    Deployed,
    Destroyed,
    NeverDeployed,
}

/// What the drift checks say.
#[derive(Debug, Clone, Copy, Default)]
pub struct DriftSigns {
    pub has_drifted: bool,
    pub is_failing: bool,
}

impl Health {
    pub fn of(stack_record: &StackRecord, drift: DriftSigns) -> Self {
        let Some(troubles) = &stack_record.troubles else { return Self::Unknown };
        if troubles.unsettled.is_some() {
            return Self::NeedsRecovery;
        }
        // A paused stack refuses each merge, and that is no failure.
        let is_pause = |stopped: &&Mark| stopped.outcome == Outcome::Refused && stack_record.pause.is_some();
        if let Some(stopped) = troubles.stopped.as_ref().filter(|stopped| !is_pause(stopped)) {
            return if stopped.outcome == Outcome::Held { Self::Held } else { Self::Failed };
        }
        if stack_record.has_failed_verification() && troubles.destroyed.is_none() {
            Self::VerificationFailed
        } else if stack_record.pause.is_some() {
            Self::Paused
        } else if drift.has_drifted {
            Self::Drifted
        } else if drift.is_failing {
            Self::DriftUnknown
        } else if stack_record.stale.is_some() {
            Self::Stale
        } else if stack_record.changed_by.as_ref().is_some_and(|change| change.is_abandoned) {
            Self::Abandoned
        } else if troubles.destroyed.is_some() {
            Self::Destroyed
        } else if stack_record.last_deploy.is_some() {
            Self::Deployed
        } else {
            Self::NeverDeployed
        }
    }

    /// `behind` is the deploy that was last found to lack changes of the default branch.
    #[must_use]
    pub fn with_branch(self, stack_record: &StackRecord, behind: Option<&crate::RunId>) -> Self {
        let is_behind = stack_record.last_deploy.as_ref().is_some_and(|deploy| Some(&deploy.run) == behind);
        if self == Self::Deployed && is_behind { Self::Behind } else { self }
    }

    pub fn needs_person(self) -> bool {
        self < Self::Unknown
    }

    pub fn words(self) -> &'static str {
        match self {
            Self::NeedsRecovery => "needs recovery",
            Self::Failed => "failed",
            Self::Held => "held",
            Self::VerificationFailed => "verification failed",
            Self::Paused => "paused",
            Self::Drifted => "drifted",
            Self::DriftUnknown => "drift check failed",
            Self::Stale => "stale",
            Self::Abandoned => "abandoned change",
            Self::Unknown => "not known yet",
            Self::Behind => "behind its branch",
            Self::Deployed => "deployed",
            Self::Destroyed => "destroyed",
            Self::NeverDeployed => "no deploy yet",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        RunId, StackRef,
        rules::examples::commit,
        run::{Op, Repo},
        stack_record::Deploy,
        time::Timestamp,
        troubles::{Ended, Mark},
    };

    /// A step is `OP OUTCOME` and any of `merge`, `pull`, `early`, `targeted`, `pending` and `again`.
    fn health_after(steps: &str) -> &'static str {
        let stack = StackRef { id: "app/dev".parse().unwrap(), dir: String::new() };
        let mut stack_record = StackRecord::new(&Repo { url: String::new(), github: None }, &stack);
        let mut run = RunId::derive(&["first"]);
        let at = Timestamp::default();
        stack_record.last_deploy = Some(Deploy {
            verification: None,
            run: run.clone(),
            commit: commit('1'),
            base: None,
            actor: String::new(),
            at,
        });
        for step in steps.split(", ") {
            let words: Vec<_> = step.split(' ').collect();
            if !words.contains(&"again") {
                run = RunId::derive(&[run.as_str()]);
            }
            let outcome = Outcome::named(words[1]).unwrap();
            let op = Op::named(words[0]).unwrap();
            stack_record.troubles.as_mut().unwrap().apply(Ended {
                mark: Mark {
                    run: run.clone(),
                    op,
                    outcome,
                    is_merge: words.contains(&"merge"),
                    message: "".into(),
                    at,
                },
                has_applied: !words.contains(&"early"),
                is_whole: !words.contains(&"targeted"),
                is_shown_elsewhere: words.contains(&"pull"),
                leaves_unsettled: outcome == Outcome::Interrupted || words.contains(&"pending"),
            });
        }
        Health::of(&stack_record, DriftSigns::default()).words()
    }

    #[test]
    fn trouble_lasts_until_a_run_has_done_the_work() {
        let cases = [
            ("destroy succeeded", "destroyed"),
            ("destroy succeeded targeted", "deployed"),
            ("destroy succeeded, refresh succeeded", "destroyed"),
            ("destroy succeeded, up succeeded", "deployed"),
            ("up interrupted", "needs recovery"),
            ("up interrupted, up succeeded again", "deployed"),
            ("up interrupted, up failed again", "failed"),
            ("up interrupted, recover failed pending", "needs recovery"),
            ("up interrupted, recover failed early", "needs recovery"),
            ("up interrupted, recover succeeded", "failed"),
            ("up interrupted, recover succeeded, up succeeded", "deployed"),
            ("up cancelled pending", "needs recovery"),
            ("up failed pull early pending", "needs recovery"),
            ("up cancelled", "failed"),
            ("up cancelled early", "deployed"),
            ("up cancelled early merge", "failed"),
            ("up superseded early merge", "deployed"),
            ("up failed early", "failed"),
            ("up failed early pull", "deployed"),
            ("up failed pull", "failed"),
            ("up failed, refresh succeeded", "failed"),
            ("up failed, refresh failed, refresh succeeded", "failed"),
            ("refresh failed, refresh succeeded", "deployed"),
            ("up failed, up succeeded targeted", "failed"),
            ("up held early merge, up succeeded pull", "held"),
            ("up held early merge, up succeeded merge", "deployed"),
        ];
        for (steps, expected) in cases {
            assert_eq!(health_after(steps), expected, "{steps}");
        }
    }
}
