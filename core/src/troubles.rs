//! The runs that have left a stack in trouble.

use serde::{Deserialize, Serialize};

use crate::{
    RunId, Timestamp,
    report::Report,
    run::{Cause, Op, Outcome, Run},
    text::{as_sentence, clip},
};

const MAX_MESSAGE: usize = 300;

/// It is kept in the queue, because runs expire and a stack's trouble does not.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Troubles {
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

impl Mark {
    /// Its own message would go on asking for a recovery.
    pub fn after_recovery(&self) -> Self {
        Self {
            message: format!("The stack has been recovered since. Repeat the {} to finish it.", self.op.noun()),
            ..self.clone()
        }
    }

    pub fn sentence(&self) -> String {
        format!("Its last {} {}. {}", self.op.noun(), self.outcome.words(), as_sentence(&self.message))
            .trim_end()
            .to_owned()
    }
}

/// An ended state change, as far as it matters here.
#[derive(Debug, Clone)]
pub(crate) struct Ended {
    pub mark: Mark,
    pub has_applied: bool,
    /// It had no targets.
    pub is_whole: bool,
    /// A pull request or an issue shows how it ended.
    pub is_shown_elsewhere: bool,
    pub leaves_unsettled: bool,
}

impl Troubles {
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
            is_whole: !run.options.is_partial(),
            is_shown_elsewhere: !is_merge
                && !matches!(
                    run.cause,
                    Cause::Submit { .. }
                        | Cause::Promotion { .. }
                        | Cause::Rollback { .. }
                        | Cause::Redeploy { .. }
                        | Cause::Follow { .. }
                ),
            // A review stack is torn down, and never recovered.
            leaves_unsettled: is_unsettled && self.review_of.is_none(),
        });
    }

    /// Whether a corrected ending of this run would change anything.
    pub fn rests_on(&self, run: &RunId) -> bool {
        self.unsettled.as_ref().is_some_and(|mark| mark.run == *run)
    }

    pub(crate) fn apply(&mut self, ended: Ended) {
        let mark = &ended.mark;
        self.unsettled.take_if(|earlier| earlier.run == mark.run);
        if mark.outcome.has_done_its_work() {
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
        if let Some(stopped) =
            self.stopped.as_mut().filter(|stopped| mark.op == Op::Recover && stopped.outcome != Outcome::Held)
        {
            *stopped = stopped.after_recovery();
        }
        if mark.op == Op::Destroy && ended.is_whole {
            self.destroyed = Some(mark);
        }
    }
}
