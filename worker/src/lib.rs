//! Takes runs from a pool and drives the pipeline.
//!
//! A message is acknowledged as soon as its run is taken. From then on the heartbeat on the run's record, not the
//! queue, tells the coordinator whether the worker is alive.

mod attempt;
mod go_cache;
mod link;
mod log;
mod protection;
mod workshop;

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::Result;
use async_trait::async_trait;
pub use link::HttpLink;
pub use protection::Protection;
use stackturn_core::{
    Clock, RunId, Secret,
    pools::{BuildMemory, Pools, WorkerInfo},
    record,
    run::{Ending, Run},
};
use stackturn_lock::{Lock, random_id};
use stackturn_pipeline::{
    deploy::{Engine, Observer},
    runner::Log,
};
use stackturn_queue::{Delivery, Queue, Ready};
use stackturn_store::Store;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;
pub use workshop::{Machine, MachineSettings};

const LONG_POLL: Duration = Duration::from_secs(20);

/// The way to the coordinator, which alone can talk to GitHub.
#[async_trait]
pub trait Link: Send + Sync {
    /// A hint that the run's record has changed. The sweeper finds out anyway, later.
    async fn changed(&self, run: &RunId);
    /// A read-only token for the run's repository, given only to its present attempt.
    async fn token(&self, run: &RunId, ticket: &str) -> Result<Secret>;
    async fn objection(&self, run: &RunId, ticket: &str) -> Result<Option<Ending>>;
}

pub struct Job<'a> {
    pub run: &'a Run,
    pub token: Option<Secret>,
    pub log: Log,
    pub cancel: CancellationToken,
    /// A larger pool could take the run if its build looks too big for this one.
    pub may_move: bool,
    /// Set as soon as the build has ended, whatever follows.
    pub memory: &'a OnceLock<BuildMemory>,
}

pub struct Built {
    pub engine: Box<dyn Engine>,
    /// For a state change.
    pub lock: Option<Lock>,
    /// Whatever must live for as long as the engine is in use.
    pub keep: Box<dyn Send + Sync>,
}

/// Checks out, installs and builds.
#[async_trait]
pub trait Workshop: Send + Sync {
    async fn build(&self, job: Job<'_>, observer: &dyn Observer) -> Result<Built>;
}

pub struct Worker {
    pub name: String,
    /// The pools that it takes from, and all that there are.
    pub serves: Vec<String>,
    pub pools: Pools,
    pub lease: Duration,
    pub store: Store,
    pub queue: Arc<dyn Queue>,
    pub link: Arc<dyn Link>,
    pub workshop: Arc<dyn Workshop>,
    pub clock: Arc<dyn Clock>,
}

impl Worker {
    /// Takes runs one after another until `draining`, which lets the current one finish. `abort` stops that too.
    pub async fn slot(&self, once: bool, draining: &CancellationToken, abort: &CancellationToken) {
        while let Some(received) =
            draining.run_until_cancelled(self.queue.receive(&self.serves, LONG_POLL, self.lease / 2)).await
        {
            let taken = match received {
                Ok(Some(delivery)) => self.take(&delivery).await,
                other => other.map(|_| None),
            };
            match taken {
                Ok(None) => {}
                Ok(Some((run, ticket))) => {
                    let span = tracing::info_span!("run", run = %run.id, stack = %run.stack.id, op = %run.op);
                    attempt::Attempt::new(self, run, ticket, abort).run().instrument(span).await;
                    if once {
                        return;
                    }
                }
                Err(error) => {
                    tracing::warn!("{error:#}");
                    draining.run_until_cancelled(sleep(Duration::from_secs(1))).await;
                }
            }
        }
    }

    /// A message that cannot be read is left unacknowledged, and so ends as a dead letter.
    async fn take(&self, delivery: &Delivery) -> Result<Option<(Run, String)>> {
        let Ready { run: id } =
            record::decode(delivery.body.as_bytes()).map_err(|error| error.context("unreadable queue message"))?;
        let (ticket, now) = (random_id(), self.clock.now());
        let take = |run: &mut Run| run.take(&delivery.pool, &self.name, &ticket, now).then(|| run.clone());
        // The first write may have gone through without our hearing of it. The ticket makes a second one safe.
        let taken = match self.store.edit(id.as_str(), take).await {
            Err(_) => self.store.edit(id.as_str(), take).await?,
            Ok(taken) => taken,
        };
        if let Err(error) = self.queue.acknowledge(delivery).await {
            tracing::warn!("{error:#}");
        }
        Ok(taken.flatten().map(|run| (run, ticket)))
    }

    /// Says that this worker is alive, so that a run on a pool without one can say so.
    pub async fn announce(&self, slots: usize) {
        let info = WorkerInfo { name: self.name.clone(), pools: self.serves.clone(), slots, seen: self.clock.now() };
        if let Err(error) = self.store.update(&self.name, |record| *record = Some(info.clone())).await {
            tracing::warn!("{error:#}");
        }
    }

    /// Repeats [`Self::announce`] until `stop`, then withdraws.
    pub async fn stay_announced(&self, slots: usize, stop: &CancellationToken) {
        while stop.run_until_cancelled(sleep(Duration::from_secs(30))).await.is_some() {
            self.announce(slots).await;
        }
        let _ = self.store.remove::<WorkerInfo>(&self.name).await;
    }
}
