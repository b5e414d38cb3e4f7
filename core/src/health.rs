//! What a stack's state changes have left behind, and the one word that sums it up.

use serde::{Deserialize, Serialize};

use crate::{
    RunId, Timestamp,
    lane::Lane,
    render::text::clip,
    report::Report,
    run::{Op, Cause, Outcome, Run},
};

const MAX_MESSAGE: usize = 300;

/// It is kept in the lane, because runs expire and a stack's trouble does not.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Standing {
    /// The run that has left pending operations or Pulumi's lock behind, or has found them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unsettled: Option<Mark>,
    /// The run that stopped short, until another has done its work.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stopped: Option<Mark>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub destroyed: Option<Mark>,
    /// For a review stack: its pull request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub review_of: Option<u64>,
}

/// What is remembered of a run.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    pub run: RunId,
    pub op: Op,
    pub outcome: Outcome,
    pub is_merge: bool,
    pub message: String,
    pub at: Timestamp,
}

/// An ended state change, as far as it matters here.
#[derive(Debug, Clone)]
struct Ended {
    mark: Mark,
    has_applied: bool,
    /// It had no targets.
    is_whole: bool,
    /// A pull request or an issue shows how it ended.
    is_shown_elsewhere: bool,
    leaves_unsettled: bool,
}

impl Standing {
    pub fn note(&mut self, run: &Run, report: Option<&Report>) {
        let Some(ending) = run.ending().filter(|_| run.op().changes_state()) else { return };
        if let Cause::Review { number } = run.cause {
            self.review_of = Some(number);
        }
        let is_unsettled = ending.outcome == Outcome::Interrupted || report.is_some_and(Report::is_unsettled);
        let is_merge = matches!(run.cause, Cause::Merge { .. });
        self.apply(Ended {
            mark: Mark {
                run: run.id.clone(),
                op: run.op(),
                outcome: ending.outcome,
                is_merge,
                message: clip(&ending.message, MAX_MESSAGE),
                at: run.ended.unwrap_or(run.created),
            },
            has_applied: run.reached_applying(),
            is_whole: run.options.targets.is_empty(),
            is_shown_elsewhere: !is_merge && !matches!(run.cause, Cause::Submit { .. }),
            // A review stack is torn down, and never recovered.
            leaves_unsettled: is_unsettled && self.review_of.is_none(),
        });
    }

    /// Whether a corrected ending of this run would change anything.
    pub fn rests_on(&self, run: &RunId) -> bool {
        self.unsettled.as_ref().is_some_and(|mark| mark.run == *run)
    }

    fn apply(&mut self, ended: Ended) {
        let mark = &ended.mark;
        self.unsettled.take_if(|earlier| earlier.run == mark.run);
        if mark.outcome == Outcome::Succeeded {
            return self.succeeded(ended);
        }
        if ended.leaves_unsettled {
            self.unsettled = Some(mark.clone());
        }
        if ended.has_applied && mark.op == Op::Up {
            self.destroyed = None;
        }
        let counts = match mark.outcome {
            Outcome::Superseded => false,
            _ if ended.has_applied || mark.is_merge => true,
            Outcome::Failed | Outcome::Held => !ended.is_shown_elsewhere,
            _ => false,
        };
        let gives_way =
            mark.op == Op::Refresh && self.stopped.as_ref().is_some_and(|earlier| earlier.op != Op::Refresh);
        if counts && !gives_way && mark.op != Op::Recover {
            self.stopped = Some(ended.mark);
        }
    }

    fn succeeded(&mut self, ended: Ended) {
        let mark = ended.mark;
        // No state change goes ahead while something is pending.
        self.unsettled = None;
        if mark.op == Op::Up {
            self.destroyed = None;
        }
        self.stopped.take_if(|earlier| {
            // A held merge keeps later merges held, whatever a pull request deploys meanwhile.
            let still_holds = earlier.is_merge && earlier.outcome == Outcome::Held && !mark.is_merge;
            let does_its_work = matches!(mark.op, Op::Up | Op::Destroy) || mark.op == earlier.op;
            earlier.run == mark.run || (ended.is_whole && does_its_work && !still_holds)
        });
        if mark.op == Op::Destroy && ended.is_whole {
            self.destroyed = Some(mark);
        }
    }
}

/// The most urgent comes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    NeedsRecovery,
    Failed,
    Held,
    Drifted,
    DriftUnknown,
    /// It has a change of a pull request that was closed or unlocked.
    Abandoned,
    /// An older Stackturn has stored its lane, and its runs have not been read yet.
    Unknown,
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
    pub fn of(lane: &Lane, drift: DriftSigns) -> Self {
        let Some(standing) = &lane.standing else { return Self::Unknown };
        if standing.unsettled.is_some() {
            return Self::NeedsRecovery;
        }
        if let Some(stopped) = &standing.stopped {
            return if stopped.outcome == Outcome::Held { Self::Held } else { Self::Failed };
        }
        if drift.has_drifted {
            Self::Drifted
        } else if drift.is_failing {
            Self::DriftUnknown
        } else if lane.changed_by.as_ref().is_some_and(|change| change.is_abandoned) {
            Self::Abandoned
        } else if standing.destroyed.is_some() {
            Self::Destroyed
        } else if lane.last_deploy.is_some() {
            Self::Deployed
        } else {
            Self::NeverDeployed
        }
    }

    pub fn needs_person(self) -> bool {
        self < Self::Unknown
    }

    pub fn words(self) -> &'static str {
        match self {
            Self::NeedsRecovery => "needs recovery",
            Self::Failed => "failed",
            Self::Held => "held",
            Self::Drifted => "drifted",
            Self::DriftUnknown => "drift check failed",
            Self::Abandoned => "abandoned change",
            Self::Unknown => "not known yet",
            Self::Deployed => "deployed",
            Self::Destroyed => "destroyed",
            Self::NeverDeployed => "no deploy yet",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{StackRef, lane::Deploy, rules::examples::commit, run::Repo};

    /// A step is `OP OUTCOME` and any of `merge`, `pull`, `early`, `targeted`, `pending` and `again`.
    fn health_after(steps: &str) -> &'static str {
        let stack = StackRef { id: "app/dev".parse().unwrap(), dir: String::new() };
        let mut lane = Lane::new(&Repo { url: String::new(), github: None }, &stack);
        let mut run = RunId::derive(&["first"]);
        let at = Timestamp::default();
        lane.last_deploy = Some(Deploy { run: run.clone(), commit: commit('1'), base: None, actor: String::new(), at });
        for step in steps.split(", ") {
            let words: Vec<_> = step.split(' ').collect();
            if !words.contains(&"again") {
                run = RunId::derive(&[run.as_str()]);
            }
            let outcome = Outcome::named(words[1]).unwrap();
            let op = Op::named(words[0]).unwrap();
            lane.standing.as_mut().unwrap().apply(Ended {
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
        Health::of(&lane, DriftSigns::default()).words()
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
