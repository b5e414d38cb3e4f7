//! What one server does now and then: asking for missed webhooks, finding new repositories, and deleting what is old.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use stackturn_core::{Timestamp, pools::WorkerInfo, record::Record};
use stackturn_github::Missing;
use stackturn_tasks::Next;

use crate::{Coordinator, audit, drift};

const HOUR: u64 = 3_600_000;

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

pub(crate) async fn run(server: &Coordinator) -> Result<Next> {
    // One chore's failure must not stop the others.
    let redelivered = redeliver(server).await;
    let found = drift::discover::find_repositories(server).await;
    let has_more = audit::backfill(&server.records).await? || delete_old(server).await?;
    redelivered?;
    found?;
    Ok(Next::After(if has_more { server.settings.lease / 30 } else { server.settings.lease * 4 }))
}

/// True if there may be more.
async fn delete_old(server: &Coordinator) -> Result<bool> {
    let store = &server.records.store;
    let now = server.clock.now();
    for (name, worker) in store.list::<WorkerInfo>("").await? {
        if now.0 > worker.seen.0 + HOUR {
            store.remove::<WorkerInfo>(&name).await?;
        }
    }
    server.records.expire_runs(now.minus(server.settings.retention)).await
}

async fn redeliver(server: &Coordinator) -> Result<()> {
    let Some(forge) = &server.sources.forge else { return Ok(()) };
    let store = &server.records.store;
    let now = server.clock.now();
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
