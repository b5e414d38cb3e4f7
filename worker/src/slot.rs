//! One slot's loop: from a queue message to an attempt.
//!
//! A message is acknowledged as soon as its run is taken. From then on the heartbeat on the run's record, not the
//! queue, tells the coordinator whether the worker is alive.
//!
//! A run that cannot start here yet is *put off*: it stays ready and takes no slot, and we try it again each second.
//! Meanwhile the coordinator takes its message for lost and sends another, so a second worker can get it too.

use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use anyhow::Result;
use stackturn_core::{RunId, record, run::Run};
use stackturn_lock::random_id;
use stackturn_queue::Ready;
use stackturn_workspace::Turn;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::{Admission, Worker, attempt::Attempt};

const LONG_POLL: Duration = Duration::from_secs(20);
const SHORT_POLL: Duration = Duration::from_secs(1);

/// The runs that this worker has put off, oldest first and with repeated previews last.
#[derive(Default)]
pub struct PutOff(Mutex<Vec<Run>>);

impl PutOff {
    fn runs(&self) -> MutexGuard<'_, Vec<Run>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn add(&self, run: &Run) {
        let mut runs = self.runs();
        if runs.iter().all(|other| other.id != run.id) {
            runs.push(run.clone());
            runs.sort_by_key(|run| run.is_repeat);
        }
    }
}

struct Taken {
    run: Run,
    ticket: String,
    turn: Option<Turn>,
}

impl Worker {
    /// Takes runs one after another until `draining`, which lets the current one finish. `abort` stops that too.
    pub async fn slot(&self, once: bool, draining: &CancellationToken, abort: &CancellationToken) {
        while !draining.is_cancelled() {
            match self.next(draining).await {
                Ok(None) => {}
                Ok(Some(Taken { run, ticket, turn })) => {
                    let span = tracing::info_span!("run", run = %run.id, stack = %run.stack.id, op = %run.op());
                    Attempt::new(self, run, ticket, abort).run(turn).instrument(span).await;
                    if once {
                        break;
                    }
                }
                Err(error) => {
                    tracing::warn!("{error:#}");
                    draining.run_until_cancelled(sleep(Duration::from_secs(1))).await;
                }
            }
        }
        self.return_put_off().await;
    }

    /// For a job, which reads its queue itself.
    pub async fn attempt(&self, run: &Run, abort: &CancellationToken) -> Result<()> {
        if let Some(Taken { run, ticket, turn }) = self.take(&run.id, &run.placement.pool, None).await? {
            Attempt::new(self, run, ticket, abort).run(turn).await;
        }
        Ok(())
    }

    /// A message that cannot be read is left unacknowledged, and so ends as a dead letter.
    async fn next(&self, draining: &CancellationToken) -> Result<Option<Taken>> {
        if let Some((run, admission)) = self.next_put_off() {
            let taken = self.take(&run.id, &run.placement.pool, Some(admission)).await;
            return taken.inspect_err(|_| self.put_off.add(&run));
        }
        let wait = if self.put_off.runs().is_empty() { LONG_POLL } else { SHORT_POLL };
        let received = draining.run_until_cancelled(self.queue.receive(&self.serves, wait, self.lease / 2)).await;
        let Some(delivery) = received.transpose()?.flatten() else { return Ok(None) };
        let Ready { run: id } =
            record::decode(delivery.body.as_bytes()).map_err(|error| error.context("unreadable queue message"))?;
        let taken = self.take(&id, &delivery.pool, None).await?;
        if let Err(error) = self.queue.acknowledge(&delivery).await {
            tracing::warn!("{error:#}");
        }
        Ok(taken)
    }

    fn next_put_off(&self) -> Option<(Run, Admission)> {
        let mut runs = self.put_off.runs();
        for place in 0..runs.len() {
            if let admission @ Admission::Now(_) = self.preparer.admit(&runs[place]) {
                return Some((runs.remove(place), admission));
            }
        }
        None
    }

    async fn take(&self, id: &RunId, pool: &str, mut admission: Option<Admission>) -> Result<Option<Taken>> {
        let ticket = random_id();
        let now = self.clock.now();
        let mut take = |run: &mut Run| {
            if run.is_ready_for(pool)
                && let Admission::Later = admission.get_or_insert_with(|| self.preparer.admit(run))
            {
                self.put_off.add(run);
                return None;
            }
            run.take(pool, &self.name, &ticket, self.preparer.grace(), now).then(|| run.clone())
        };
        // The first write may have gone through without our hearing of it. The ticket makes a second one safe.
        let taken = match self.store.edit(id.as_str(), &mut take).await {
            Err(_) => self.store.edit(id.as_str(), &mut take).await?,
            Ok(taken) => taken,
        };
        let turn = if let Some(Admission::Now(turn)) = admission { turn } else { None };
        Ok(taken.flatten().map(|run| Taken { run, ticket, turn }))
    }

    /// Queueing a run anew makes the coordinator send its message at once.
    async fn return_put_off(&self) {
        let runs = std::mem::take(&mut *self.put_off.runs());
        for Run { id, placement, .. } in runs {
            let now = self.clock.now();
            let requeue = |run: &mut Run| {
                if run.is_ready_for(&placement.pool) {
                    run.make_ready(now);
                }
            };
            if let Err(error) = self.store.edit(id.as_str(), requeue).await {
                tracing::warn!("{error:#}");
            }
            self.link.changed(&id).await;
        }
    }
}
