//! The changes that workers and the coordinator make to a run, each by compare-and-swap.

use std::time::Duration;

use super::{Attempt, Ending, Outcome, Phase, Run, State};
use crate::Timestamp;

/// How many workers may die under a run, before `applying`, until it fails.
const MAX_CRASHES: u32 = 3;

impl Run {
    pub fn make_ready(&mut self, now: Timestamp) {
        self.state = State::Ready { note: None };
        self.timeline.push((Phase::Queued, now));
    }

    pub fn is_ready_for(&self, pool: &str) -> bool {
        matches!(self.state, State::Ready { .. }) && self.placement.pool == pool
    }

    /// Starts an attempt, if the run is ready for `pool`. Repeating it with the same ticket changes nothing.
    pub fn take(&mut self, pool: &str, worker: &str, ticket: &str, grace: Option<Duration>, now: Timestamp) -> bool {
        if self.is_ready_for(pool) {
            let phase = Phase::Checkout;
            self.state = State::Running(Attempt {
                worker: worker.into(),
                ticket: ticket.into(),
                phase,
                note: None,
                beat: 0,
                grace,
                stop_asked: None,
            });
            self.log_parts = 0;
            self.attempts += 1;
            self.timeline.push((phase, now));
        }
        self.attempt(ticket).is_some()
    }

    pub fn attempt(&mut self, ticket: &str) -> Option<&mut Attempt> {
        match &mut self.state {
            State::Running(attempt) if attempt.ticket == ticket => Some(attempt),
            _ => None,
        }
    }

    /// Moves the attempt on, never back. False if it is no longer the run's attempt, or if it would start applying
    /// after someone asked it to stop.
    pub fn enter(&mut self, ticket: &str, phase: Phase, now: Timestamp) -> bool {
        let stopping = self.stop.is_some();
        let Some(attempt) = self.attempt(ticket) else { return false };
        if phase == Phase::Applying && stopping {
            return false;
        }
        if phase > attempt.phase {
            attempt.phase = phase;
            attempt.note = None;
            self.timeline.push((phase, now));
        }
        true
    }

    pub fn end(&mut self, ending: Ending, now: Timestamp) {
        if self.ending().is_none() {
            self.state = State::Ended(ending);
            self.ended = Some(now);
        }
    }

    /// Ends the run at once if no worker has it, and otherwise asks the worker to stop.
    pub fn request_stop(&mut self, ending: Ending, now: Timestamp) {
        match &mut self.state {
            State::Running(attempt) => {
                attempt.stop_asked.get_or_insert(now);
                self.stop.get_or_insert(ending);
            }
            _ => self.end(ending, now),
        }
    }

    /// The attempt's worker has stopped answering.
    pub fn abandon(&mut self, now: Timestamp) {
        self.crashes += 1;
        if self.reached_applying() {
            let message = "Its worker was lost while Pulumi was running, so it may be partly deployed. Nothing will \
                           rerun it. Run `recover` on the stack, then deploy again.";
            self.end(Ending::new(Outcome::Interrupted, message), now);
        } else if let Some(ending) = self.stop.clone() {
            self.end(ending, now);
        } else if self.crashes >= MAX_CRASHES {
            let message = format!("{MAX_CRASHES} workers were lost before Pulumi changed anything. See their logs.");
            self.end(Ending::new(Outcome::Failed, message), now);
        } else {
            self.make_ready(now);
        }
    }
}
