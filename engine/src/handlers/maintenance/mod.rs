//! What one server does now and then: asking for missed webhooks, finding new repositories, and deleting what is old.

mod backfill;
mod installed;

use crate::services::graph::reading;
use anyhow::Result;
use serde::{Deserialize, Serialize};
use stackturn_core::{Timestamp, pools::WorkerInfo, record::Record};
use stackturn_github::Missing;
use stackturn_tasks::Next;
use std::time::Duration;

use crate::Engine;

const HOUR: u64 = 3_600_000;
const READ_STATES_EVERY: Duration = Duration::from_secs(600);

/// Deliveries before this have been looked at.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Redelivered(Timestamp);

impl Record for Redelivered {
    const KIND: &'static str = "redelivered";
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct StillMissing(Missing);

impl Record for StillMissing {
    const KIND: &'static str = "missing-deliveries";
}

pub(crate) async fn run(engine: &Engine) -> Result<Next> {
    // One job's failure must not stop the others.
    let redelivered = redeliver(engine).await;
    let found = installed::find_repositories(engine).await;
    let has_more = backfill::backfill(&engine.records).await? || delete_old(engine).await?;
    read_states(engine).await?;
    redelivered?;
    found?;
    Ok(Next::After(if has_more { engine.settings.lease / 30 } else { engine.settings.lease * 4 }))
}

/// Not at the start, when there is more urgent work. Whatever needs the states sooner asks for them.
async fn read_states(engine: &Engine) -> Result<()> {
    const KEY: &str = "states";
    if engine.tasks.staleness.unchanged_for(KEY.into(), String::new()).is_some_and(|waited| waited >= READ_STATES_EVERY)
    {
        reading::gaps(engine, None).await?;
        engine.tasks.staleness.forget(KEY);
    }
    Ok(())
}

/// True if there may be more.
async fn delete_old(engine: &Engine) -> Result<bool> {
    let store = &engine.records.store;
    let now = engine.clock.now();
    for (name, worker) in store.list::<WorkerInfo>("").await? {
        if now.0 > worker.seen.0 + HOUR {
            store.remove::<WorkerInfo>(&name).await?;
        }
    }
    engine.records.expire_runs(now.minus(engine.settings.retention)).await
}

async fn redeliver(engine: &Engine) -> Result<()> {
    let Some(forge) = &engine.sources.forge else { return Ok(()) };
    let store = &engine.records.store;
    let now = engine.clock.now();
    let mut since = store.get("app").await?.map_or(now, |Redelivered(until)| until);
    let mut later = store.get("app").await?.map(|StillMissing(missing)| missing);
    // Reading far back takes many pages, so it waits until a try is due.
    if let Some(due) = later.take_if(|missing| missing.next_try <= now) {
        since = since.min(due.since);
    }
    // The overlap covers deliveries that GitHub lists late, and a clock that is somewhat off.
    let found = forge.redeliver_failed(Timestamp(since.0.saturating_sub(HOUR / 4))).await?;
    let missing = found.map(|found| found.and(later)).or(later);
    store.update("app", |record| *record = missing.map(StillMissing)).await?;
    store.update("app", |record| *record = Some(Redelivered(now))).await
}
