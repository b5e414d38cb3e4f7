//! What goes on beside the work: signs of life, the timeout, requests to stop, and storing the log.

use std::{convert::Infallible, sync::PoisonError};

use stackturn_core::run::{Ending, Outcome, Run};
use tokio::time::{Instant, sleep};

use super::{Attempt, TICK};

impl Attempt<'_> {
    pub(super) async fn heartbeat(&self) -> Infallible {
        let started = Instant::now();
        let mut beat = Instant::now();
        let timeout = self.run.settings.timeout();
        loop {
            sleep(TICK.min(self.worker.lease / 4)).await;
            if started.elapsed() >= timeout {
                let seconds = timeout.as_secs();
                let waited = self
                    .note
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .clone()
                    .map_or(String::new(), |note| format!(" while {note}"));
                self.stop(Ending::new(Outcome::Failed, format!("It reached its `timeout` of {seconds}s{waited}.")));
            }
            let due = beat.elapsed() >= self.worker.lease / 4;
            let note = self.note.lock().unwrap_or_else(PoisonError::into_inner).clone();
            let renew = |run: &mut Run| {
                let stop = run.stop.clone();
                let applying = run.reached_applying() && run.attempts == self.run.attempts;
                match run.attempt(&self.ticket) {
                    Some(attempt) => {
                        attempt.note.clone_from(&note);
                        if due {
                            attempt.beat += 1;
                            run.log_parts = self.log.parts();
                        }
                    }
                    // Given up for lost. An update in flight is better finished, and the lock still guards it.
                    None if !applying => return Some(Ending::new(Outcome::Failed, "")),
                    None => {}
                }
                stop
            };
            match tokio::time::timeout(self.worker.lease / 4, self.worker.store.edit(self.run.id.as_str(), renew)).await
            {
                Ok(Ok(stop)) => {
                    beat = if due { Instant::now() } else { beat };
                    if let Some(ending) = stop.flatten() {
                        self.stop(ending);
                    }
                }
                Ok(Err(error)) => tracing::warn!("{error:#}"),
                Err(_) => tracing::warn!("the store does not answer"),
            }
        }
    }

    pub(super) async fn flush_logs(&self) -> Infallible {
        self.worker.link.changed(&self.run.id).await;
        loop {
            sleep(TICK).await;
            self.log.flush(&self.worker.store, false).await;
        }
    }
}
