//! While a run is with the workers: getting its message to them, and noticing when one is lost.

use std::time::Duration;

use anyhow::Result;
use stackturn_core::{
    record,
    run::{Attempt, Ending, Outcome, Run, State},
    stack_record::Merge,
};
use stackturn_queue::Ready;
use stackturn_tasks::Next;

use crate::{
    Engine,
    services::{drift_turns, runs::block::superseded_by},
};

/// The deadline on a pool whose workers are alive but never get to the run.
const LONGEST_QUEUE: Duration = Duration::from_secs(24 * 3600);

pub(super) async fn send(engine: &Engine, run: &Run) -> Result<()> {
    engine.queue.send(&run.placement.pool, &record::encode(&Ready { run: run.id.clone() })).await
}

pub(super) async fn offer(engine: &Engine, run: &Run) -> Result<(Run, Next)> {
    let pool = &run.placement.pool;
    let lease = engine.settings.lease;
    let now = engine.clock.now();
    let waited = now.since(run.timeline.last().map_or(run.created, |(_, since)| *since));
    let key = format!("sent {}", run.id);
    // A long backlog must not be doubled, so a message is sent again at once only when it cannot be in the queue.
    // Otherwise it is sent each time that the wait has doubled.
    let doublings = (waited.as_millis() / (lease * 10).as_millis()).checked_ilog2();
    let due = match engine.tasks.staleness.unchanged_for(key.clone(), format!("{} {doublings:?}", run.timeline.len())) {
        None => true,
        Some(since) => since >= lease && engine.queue.depth(pool).await?.waiting == 0,
    };
    if due {
        send(engine, run).await.inspect_err(|_| engine.tasks.staleness.forget(&key))?;
    }
    if run.op().changes_state() {
        drift_turns::make_way(engine, run, waited).await?;
    }
    let staffed = engine.records.live_workers(now).await?.iter().any(|worker| worker.pools.contains(pool));
    let note = (!staffed).then(|| format!("no worker of the pool `{pool}` is running"));
    let longest = if staffed { LONGEST_QUEUE } else { engine.settings.queue_timeout };
    let ending = if waited > longest {
        let message = format!(
            "No worker of the pool `{pool}` took it in {}s. Start one with `stackturn worker --pool {pool}`.",
            waited.as_secs()
        );
        Some(Ending::new(Outcome::Failed, message))
    } else if Merge::of(run).is_some() {
        engine
            .records
            .stack_record(&run.source.repo, &run.stack)
            .await?
            .superseding(run)
            .map(|newer| superseded_by(run, newer))
    } else {
        None
    };
    let edited = engine.records.edit_run(&run.id, |run| match (&run.state, &ending) {
        (State::Ready { .. }, Some(ending)) => run.end(ending.clone(), now),
        (State::Ready { .. }, None) => run.state = State::Ready { note: note.clone() },
        _ => {}
    });
    Ok((edited.await?, Next::After((waited / 4).clamp(lease / 2, lease * 10))))
}

pub(super) async fn check_pulse(engine: &Engine, run: &Run, attempt: &Attempt) -> Result<Run> {
    if let Some(id) = &run.lock_key {
        engine
            .records
            .edit_stack_record(&run.source.repo, &run.stack, |stack_record| {
                stack_record.lock = Some((run.lock.clone(), id.clone()))
            })
            .await?;
    }
    let pulse = format!("{} {} {}", attempt.ticket, attempt.beat, attempt.phase);
    if engine
        .tasks
        .staleness
        .unchanged_for(format!("pulse {}", run.id), pulse)
        .is_none_or(|quiet| quiet < engine.settings.lease)
    {
        return Ok(run.clone());
    }
    tracing::warn!(run = %run.id, worker = attempt.worker, "the worker has gone quiet");
    let now = engine.clock.now();
    // The worker's own swap to `applying` races with this one, and only one of them can win.
    engine
        .records
        .edit_run(&run.id, |run| {
            if matches!(&run.state, State::Running(present) if present == attempt) {
                run.abandon(now);
            }
        })
        .await
}
