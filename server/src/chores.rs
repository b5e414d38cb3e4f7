//! What one server does now and then: asking for missed webhooks, and deleting what is old.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use stackturn_core::{Timestamp, pools::WorkerInfo, record::Record};

use crate::{Coordinator, tasks::Next};

const HOUR: u64 = 3_600_000;

/// Deliveries before this have been looked at.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Redelivered(Timestamp);

impl Record for Redelivered {
    const KIND: &'static str = "redelivered";
}

impl Coordinator {
    pub(crate) async fn do_chores(&self) -> Result<Next> {
        let now = self.clock.now();
        let more =
            self.expire_runs(Timestamp(now.0.saturating_sub(self.settings.retention.as_millis() as u64))).await?;
        for (name, worker) in self.store.list::<WorkerInfo>("").await? {
            if now.0 > worker.seen.0 + HOUR {
                self.store.remove::<WorkerInfo>(&name).await?;
            }
        }
        if let Some(forge) = &self.forge {
            // The overlap covers deliveries that GitHub lists late, and a clock that is somewhat off.
            let since = self.store.get("app").await?.map_or(now, |Redelivered(until)| until);
            let asked = forge.redeliver_failed(Timestamp(since.0.saturating_sub(HOUR / 4))).await?;
            if asked > 0 {
                tracing::info!("asked GitHub again for {asked} webhooks");
            }
            // While some are still missing, the window keeps its start.
            let until = Redelivered(if asked > 0 { since } else { now });
            self.store.update("app", |record| *record = Some(until.clone())).await?;
        }
        Ok(Next::After(if more { self.settings.lease / 30 } else { self.settings.lease * 4 }))
    }
}
