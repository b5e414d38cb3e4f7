//! While a run is with the workers: getting its message to them, and noticing when one is lost.

use std::time::Duration;

use anyhow::Result;
use stackturn_core::{
    lane::Merge,
    pools::WorkerInfo,
    record,
    run::{Attempt, Ending, Outcome, Run, State},
};
use stackturn_queue::Ready;

use super::admit::superseded_by;
use crate::{Coordinator, tasks::Next};

/// The deadline on a pool whose workers are alive but never get to the run.
const LONGEST_QUEUE: Duration = Duration::from_secs(24 * 3600);

impl Coordinator {
    pub async fn live_workers(&self) -> Result<Vec<WorkerInfo>> {
        let now = self.clock.now();
        Ok(self
            .store
            .list::<WorkerInfo>("")
            .await?
            .into_iter()
            .map(|(_, worker)| worker)
            .filter(|worker| worker.is_live(now))
            .collect())
    }

    pub(super) async fn offer(&self, run: &Run) -> Result<(Run, Next)> {
        let (pool, lease, now) = (&run.placement.pool, self.settings.lease, self.clock.now());
        let key = format!("sent {}", run.id);
        // A long backlog must not be doubled, so a message is sent again only when it cannot be in the queue.
        let due = match self.mailroom.unchanged_for(key.clone(), run.timeline.len().to_string()) {
            None => true,
            Some(since) => since >= lease && self.queue.depth(pool).await?.waiting == 0,
        };
        if due {
            let sent = self.queue.send(pool, &record::encode(&Ready { run: run.id.clone() })).await;
            sent.inspect_err(|_| self.mailroom.forget(&key))?;
        }
        let waited = now.since(run.timeline.last().map_or(run.created, |(_, since)| *since));
        let staffed = self.live_workers().await?.iter().any(|worker| worker.pools.contains(pool));
        let note = (!staffed).then(|| format!("no worker of the pool `{pool}` is running"));
        let ending = if waited > if staffed { LONGEST_QUEUE } else { self.settings.queue_timeout } {
            let message = format!(
                "No worker of the pool `{pool}` took it in {}s. Start one with `stackturn worker --pool {pool}`.",
                waited.as_secs()
            );
            Some(Ending::new(Outcome::Failed, message))
        } else if Merge::of(run).is_some() {
            self.lane(&run.source.repo, &run.stack).await?.superseding(run).map(superseded_by)
        } else {
            None
        };
        let edited = self.edit_run(&run.id, |run| match (&run.state, &ending) {
            (State::Ready { .. }, Some(ending)) => run.end(ending.clone(), now),
            (State::Ready { .. }, None) => run.state = State::Ready { note: note.clone() },
            _ => {}
        });
        Ok((edited.await?, Next::After((waited / 4).clamp(lease / 2, lease * 10))))
    }

    pub(super) async fn check_pulse(&self, run: &Run, attempt: &Attempt) -> Result<Run> {
        if let Some(id) = &run.lock_key {
            self.edit_lane(&run.source.repo, &run.stack, |lane| lane.lock = Some((run.lock.clone(), id.clone())))
                .await?;
        }
        let pulse = format!("{} {} {}", attempt.ticket, attempt.beat, attempt.phase);
        if self
            .mailroom
            .unchanged_for(format!("pulse {}", run.id), pulse)
            .is_none_or(|quiet| quiet < self.settings.lease)
        {
            return Ok(run.clone());
        }
        tracing::warn!(run = %run.id, worker = attempt.worker, "the worker has gone quiet");
        let now = self.clock.now();
        // The worker's own swap to `applying` races with this one, and only one of them can win.
        self.edit_run(&run.id, |run| {
            if matches!(&run.state, State::Running(present) if present == attempt) {
                run.abandon(now);
            }
        })
        .await
    }
}
