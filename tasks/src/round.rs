//! One round on one task: take it, run its handler under a heartbeat, and record how that went.

use std::panic::AssertUnwindSafe;

use anyhow::{Result, bail};
use futures::FutureExt;
use stackturn_lock::random_id;

use crate::{
    Handler, Next, Subject, Tasks,
    task::{Holder, RoundEnd, Task},
};

impl Tasks {
    /// Does nothing if another server has the task. `lapsed` is a holder that has gone quiet.
    pub(crate) async fn run_round<S: Subject>(
        &self,
        handler: &dyn Handler<S>,
        id: &str,
        lapsed: Option<Holder>,
    ) -> Result<Next> {
        let round = random_id();
        let take = |task: &mut Task<S>| {
            task.take(&round, lapsed.as_ref());
            task.is_held_by(&round).then(|| task.clone())
        };
        let Some(task) = self.store.edit(id, take).await?.flatten() else { return Ok(Next::Done) };
        let end = tokio::select! {
            biased;
            () = self.heartbeat::<S>(id, &round) => bail!("another server took the task over"),
            end = handle(handler, &task) => end,
        };
        let finish = |record: &mut Option<Task<S>>| {
            let task = record.as_mut()?;
            // An earlier try at this very write may have gone through.
            if !task.is_held_by(&round) {
                return (task.round == round).then_some(Next::After(task.pause));
            }
            let next = task.finish(end, self.lease);
            if next == Next::Done {
                *record = None;
            }
            Some(next)
        };
        Ok(self.store.update(id, finish).await?.unwrap_or(Next::Done))
    }

    /// Returns once the round no longer has the task.
    async fn heartbeat<S: Subject>(&self, id: &str, round: &str) {
        let beat = |task: &mut Task<S>| match &mut task.holder {
            Some((holder, beat)) if holder == round => {
                *beat += 1;
                true
            }
            _ => false,
        };
        loop {
            tokio::time::sleep(self.lease / 4).await;
            if matches!(self.store.edit(id, beat).await, Ok(None | Some(false))) {
                return;
            }
        }
    }
}

async fn handle<S: Subject>(handler: &dyn Handler<S>, task: &Task<S>) -> RoundEnd {
    let end = match AssertUnwindSafe(handler.handle(&task.subject, task.in_hand())).catch_unwind().await {
        Ok(Ok(next)) => RoundEnd::Succeeded(next),
        Ok(Err(failure)) => {
            tracing::warn!("the round failed: {:#}", failure.error);
            RoundEnd::Failed(failure.retry)
        }
        Err(_) => {
            tracing::error!("the round panicked, which is a bug in Stackturn");
            RoundEnd::Panicked
        }
    };
    if task.gives_up(end) {
        tracing::error!("giving up on {} messages", task.in_hand().len());
        if let (RoundEnd::Panicked, [message]) = (end, task.in_hand())
            && let Ok(Err(error)) = AssertUnwindSafe(handler.dropped(&task.subject, message)).catch_unwind().await
        {
            tracing::warn!("{error:#}");
        }
    }
    end
}
