//! What one server does now and then: asking for missed webhooks, and deleting what is old.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use stackturn_core::{Timestamp, pools::WorkerInfo, record::Record};
use stackturn_tasks::Next;

use crate::Coordinator;

const HOUR: u64 = 3_600_000;

/// Deliveries before this have been looked at.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Redelivered(Timestamp);

impl Record for Redelivered {
    const KIND: &'static str = "redelivered";
}

pub(crate) async fn run(server: &Coordinator) -> Result<Next> {
    // One chore's failure must not stop the other.
    let redelivered = redeliver(server).await;
    let has_more = delete_old(server).await?;
    redelivered?;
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
    server.records.expire_runs(Timestamp(now.0.saturating_sub(server.settings.retention.as_millis() as u64))).await
}

async fn redeliver(server: &Coordinator) -> Result<()> {
    let Some(forge) = &server.sources.forge else { return Ok(()) };
    let store = &server.records.store;
    let now = server.clock.now();
    let since = store.get("app").await?.map_or(now, |Redelivered(until)| until);
    // The overlap covers deliveries that GitHub lists late, and a clock that is somewhat off.
    let asked = forge.redeliver_failed(Timestamp(since.0.saturating_sub(HOUR / 4))).await?;
    if asked > 0 {
        tracing::info!("asked GitHub again for {asked} webhooks");
    }
    // While some are still missing, the window keeps its start.
    let until = Redelivered(if asked > 0 { since } else { now });
    store.update("app", |record| *record = Some(until.clone())).await
}
