//! Brings the runs and the dashboard's actions that were stored before there was an audit trail into it, once.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use stackturn_core::{
    Timestamp,
    audit::{Action, Entry, Via},
    record::Record,
    run::{Op, Repo},
};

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

/// What version 0.1.0 kept of an action in its dashboard, whether or not that worked.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct OldAction {
    repo: Repo,
    /// As in "`writer` asked to unlock `app/dev`."
    what: String,
    at: Timestamp,
}

impl Record for OldAction {
    const KIND: &'static str = "action";
    const LISTED: bool = true;
}

impl OldAction {
    fn entry(self, id: &str) -> Entry {
        let pieces: Vec<_> = self.what.split('`').collect();
        let piece = |index: usize| pieces.get(index).copied().unwrap_or_default();
        let (action, op) = match piece(2).trim() {
            "asked to unlock" => (Action::Unlock, None),
            "asked to recover" => (Action::Change, Some(Op::Recover)),
            _ => (Action::Cancel, None),
        };
        let entry = Entry::new(action, id, self.at, piece(1), Via::Dashboard);
        Entry { repo: Some(self.repo.key()), stack: Some(piece(3).to_owned()), op, detail: self.what.clone(), ..entry }
    }
}

/// Does one batch. True if there may be more.
pub(crate) async fn backfill(records: &Records) -> Result<bool> {
    let progress: Backfill = records.store.get(ID).await?.unwrap_or_default();
    if progress.is_done {
        return Ok(false);
    }
    if progress.after.is_none() {
        for (id, action) in records.store.list::<OldAction>("").await? {
            records.audit(&action.entry(&id)).await?;
        }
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
