//! Brings the runs that were stored before there was an audit trail into it, once.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use stackturn_core::record::Record;

use crate::Records;

const ID: &str = "runs";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Backfill {
    after: Option<String>,
    is_done: bool,
}

impl Record for Backfill {
    const KIND: &'static str = "audit-backfill";
}

/// Does one batch. True if there may be more.
pub(crate) async fn backfill(records: &Records) -> Result<bool> {
    let progress: Backfill = records.store.get(ID).await?.unwrap_or_default();
    if progress.is_done {
        return Ok(false);
    }
    let (runs, after) = records.oldest_runs(progress.after.as_deref()).await?;
    // The others are recorded when they end, and with their reports.
    for run in runs.iter().filter(|run| run.announced) {
        records.audit_run(run, None).await?;
    }
    let progress = Backfill { is_done: after.is_none(), after };
    records.store.update(ID, |record| *record = Some(progress.clone())).await?;
    Ok(!progress.is_done)
}
