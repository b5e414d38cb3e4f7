//! Letting repeated previews into a pool's queue. Neither queue has priorities, so they wait here instead.

use anyhow::Result;
use stackturn_core::{
    RunId,
    rules::repeats::{RepeatLine, at_a_time},
    run::{Run, State},
};

use crate::{Engine, services::post::wake_run};

async fn room(engine: &Engine, pool: &str) -> Result<usize> {
    let mut workers = engine.records.live_workers(engine.clock.now()).await?;
    workers.retain(|worker| worker.pools.iter().any(|served| served == pool));
    // One message may be the last repeated preview's, on its way to a free slot.
    let others_are_queued = engine.queue.depth(pool).await?.waiting > 1;
    Ok(at_a_time(workers.iter().map(|worker| worker.slots).sum(), others_are_queued))
}

async fn remove(engine: &Engine, pool: &str, run: &RunId) -> Result<Vec<RunId>> {
    let remove = |line: &mut RepeatLine| {
        line.0.retain(|other| other != run);
        line.0.clone()
    };
    Ok(engine.records.store.edit(pool, remove).await?.unwrap_or_default())
}

pub async fn has_turn(engine: &Engine, run: &Run) -> Result<bool> {
    let pool = &run.placement.pool;
    let join = |line: &mut Option<RepeatLine>| line.get_or_insert_default().join(&run.id);
    let mut ahead = engine.records.store.update(pool, join).await?;
    // A frozen server can put a run back in the line after it has ended.
    if let Some(first) = ahead.first()
        && engine.records.run(first).await?.is_none_or(|first| first.ending().is_some())
    {
        remove(engine, pool, first).await?;
        ahead.remove(0);
    }
    Ok(ahead.is_empty() || ahead.len() < room(engine, pool).await?)
}

/// For a run that has ended. Its build may have moved it to another pool than that of its line.
pub async fn leave(engine: &Engine, run: &Run) -> Result<()> {
    for pool in engine.settings.pools.all() {
        let mut line = remove(engine, &pool.name, &run.id).await?;
        if line.is_empty() {
            continue;
        }
        line.truncate(room(engine, &pool.name).await?);
        for next in engine.records.runs(line).await? {
            if matches!(next.state, State::Waiting { .. }) {
                wake_run(engine, &next.id).await?;
            }
        }
    }
    Ok(())
}
