//! Letting repeated previews into a pool's queue. Neither queue has priorities, so they wait here instead.

use anyhow::Result;
use stackturn_core::{
    RunId,
    rules::repeats::{RepeatLine, at_a_time},
    run::{Run, State},
};

use crate::{Coordinator, subjects::wake_run};

async fn room(server: &Coordinator, pool: &str) -> Result<usize> {
    let mut workers = server.records.live_workers(server.clock.now()).await?;
    workers.retain(|worker| worker.pools.iter().any(|served| served == pool));
    // One message may be the last repeated preview's, on its way to a free slot.
    let others_are_queued = server.queue.depth(pool).await?.waiting > 1;
    Ok(at_a_time(workers.iter().map(|worker| worker.slots).sum(), others_are_queued))
}

async fn remove(server: &Coordinator, pool: &str, run: &RunId) -> Result<Vec<RunId>> {
    let remove = |line: &mut RepeatLine| {
        line.0.retain(|other| other != run);
        line.0.clone()
    };
    Ok(server.records.store.edit(pool, remove).await?.unwrap_or_default())
}

pub(super) async fn has_turn(server: &Coordinator, run: &Run) -> Result<bool> {
    let pool = &run.placement.pool;
    let join = |line: &mut Option<RepeatLine>| line.get_or_insert_default().join(&run.id);
    let mut ahead = server.records.store.update(pool, join).await?;
    // A frozen server can put a run back in the line after it has ended.
    if let Some(first) = ahead.first()
        && server.records.run(first).await?.is_none_or(|first| first.ending().is_some())
    {
        remove(server, pool, first).await?;
        ahead.remove(0);
    }
    Ok(ahead.is_empty() || ahead.len() < room(server, pool).await?)
}

/// For a run that has ended. Its build may have moved it to another pool than that of its line.
pub(super) async fn leave(server: &Coordinator, run: &Run) -> Result<()> {
    for pool in server.settings.pools.all() {
        let mut line = remove(server, &pool.name, &run.id).await?;
        if line.is_empty() {
            continue;
        }
        line.truncate(room(server, &pool.name).await?);
        for next in server.records.runs(line).await? {
            if matches!(next.state, State::Waiting { .. }) {
                wake_run(server, &next.id).await?;
            }
        }
    }
    Ok(())
}
