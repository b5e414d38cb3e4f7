//! Working on tasks in a process that has its store to itself, one round after another.

use std::sync::PoisonError;

use anyhow::Result;
use tokio::time::Instant;

use crate::{Handler, Key, Next, Subject, Tasks};

impl Tasks {
    /// Runs every round that is due. Returns when the next one will be, if there is any.
    pub async fn work_until_idle<S: Subject>(&self, handler: &dyn Handler<S>) -> Result<Option<Instant>> {
        let timers = || self.timers.lock().unwrap_or_else(PoisonError::into_inner);
        let mut calls = self.calls.lock().await;
        loop {
            let first: Option<(Instant, Key)> = timers().iter().map(|(key, due)| (*due, key.clone())).min();
            let key = match (calls.try_recv(), first) {
                (Ok(key), _) => key,
                (Err(_), Some((due, key))) if due <= Instant::now() => key,
                (Err(_), first) => return Ok(first.map(|(due, _)| due)),
            };
            match self.run_round(handler, &key.id, None).await? {
                Next::Done => timers().remove(&key),
                Next::After(pause) => timers().insert(key, Instant::now() + pause),
            };
        }
    }
}
