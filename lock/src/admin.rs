//! Looking at locks, freeing them, and remembering holders that died.

use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use stackturn_core::Problem;
use tokio::time::{Instant, sleep};

use crate::{
    Holder, Lock, LockTable, Occupant, Row,
    line::Place,
    row::{COUNTER_PREFIX, DEAD_PREFIX, LINE_PREFIX, LeaseBody},
};

const REMEMBERED_DEAD: usize = 8;

#[derive(Debug, Clone, Serialize)]
pub struct Held {
    pub id: String,
    pub occupant: Occupant,
    pub waiting: usize,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Released {
    WasFree,
    Freed,
}

pub async fn list(table: &dyn LockTable) -> Result<Vec<Held>> {
    let mut rows = table.scan().await?;
    rows.sort_by(|a, b| a.0.cmp(&b.0));
    let waiting = |id: &str| {
        let line = rows.iter().find(|(other, _)| other.strip_prefix(LINE_PREFIX) == Some(id));
        line.and_then(|(_, row)| row.read::<Vec<Place>>()).map_or(0, |places| places.len())
    };
    let locks = rows
        .iter()
        .filter(|(id, _)| ![LINE_PREFIX, DEAD_PREFIX, COUNTER_PREFIX].iter().any(|prefix| id.starts_with(prefix)));
    Ok(locks.map(|(id, row)| Held { id: id.clone(), occupant: row.occupant(), waiting: waiting(id) }).collect())
}

impl Lock {
    pub async fn occupant(&self) -> Result<Option<Occupant>> {
        Ok(self.table.get(&self.id).await?.as_ref().map(Row::occupant))
    }

    /// Revokes a lease and waits until its holder has stopped or the lease has run out. A row without a lease is
    /// deleted only with `force`, because nothing can tell its owner to stop.
    pub async fn free(&self, force: bool) -> Result<Released> {
        let Some(row) = self.table.get(&self.id).await? else { return Ok(Released::WasFree) };
        if let Some(lease) = row.read::<LeaseBody>() {
            return self.revoke(&lease.id).await.map(|()| Released::Freed);
        }
        if !force {
            let cause = format!("the lock `{}` is held by {}", self.id, row.occupant());
            return Err(Problem::new(cause, "Make sure that it is not deploying, then add `--force`.").into());
        }
        if !self.table.swap(&self.id, Some(&row.guid), None).await? && self.occupant().await?.is_some() {
            return Err(Problem::new("the lock has just changed hands", "Look at `stackturn locks list` again.").into());
        }
        Ok(Released::Freed)
    }

    /// Revokes the lease only if `holder` still has it.
    pub async fn free_from(&self, holder: &Holder) -> Result<()> {
        let lease = self.table.get(&self.id).await?.and_then(|row| row.read::<LeaseBody>());
        match lease.filter(|lease| Holder { pulumi_pid: holder.pulumi_pid, ..lease.holder.clone() } == *holder) {
            Some(lease) => self.revoke(&lease.id).await,
            None => Ok(()),
        }
    }

    async fn revoke(&self, lease_id: &str) -> Result<()> {
        let mut revoked_at = None;
        loop {
            let Some(row) = self.table.get(&self.id).await? else { return Ok(()) };
            let Some(lease) = row.read::<LeaseBody>().filter(|lease| lease.id == lease_id) else { return Ok(()) };
            if !lease.revoked {
                self.table
                    .swap(&self.id, Some(&row.guid), Some(&Row::of(&LeaseBody { revoked: true, ..lease })))
                    .await?;
            } else if revoked_at.get_or_insert_with(Instant::now).elapsed() >= lease.lease {
                self.record_dead_holder(&lease.holder).await?;
                self.table.swap(&self.id, Some(&row.guid), None).await?;
            }
            sleep(Duration::from_millis(100)).await;
        }
    }

    /// Holders whose Pulumi is known to be dead, since the last recovery.
    pub async fn dead_holders(&self) -> Result<Vec<Holder>> {
        Ok(self.table.get(&self.dead_id()).await?.and_then(|row| row.read()).unwrap_or_default())
    }

    pub async fn forget_dead_holders(&self) -> Result<()> {
        if let Some(row) = self.table.get(&self.dead_id()).await? {
            self.table.swap(&self.dead_id(), Some(&row.guid), None).await?;
        }
        Ok(())
    }

    pub(crate) async fn record_dead_holder(&self, holder: &Holder) -> Result<()> {
        if holder.pulumi_pid.is_none() {
            return Ok(());
        }
        let row = self.table.get(&self.dead_id()).await?;
        let mut dead: Vec<Holder> = row.as_ref().and_then(Row::read).unwrap_or_default();
        dead.retain(|known| known != holder);
        dead.insert(0, holder.clone());
        dead.truncate(REMEMBERED_DEAD);
        let guid = row.map(|row| row.guid);
        self.table.swap(&self.dead_id(), guid.as_deref(), Some(&Row::new("stackturn".into(), &dead))).await.map(drop)
    }

    /// A number that outlasts the lock's holders. It is 0 until one of them sets it.
    pub async fn counter(&self) -> Result<u64> {
        Ok(self.table.get(&format!("{COUNTER_PREFIX}{}", self.id)).await?.and_then(|row| row.read()).unwrap_or(0))
    }

    /// Only for the lock's holder.
    pub async fn set_counter(&self, value: u64) -> Result<()> {
        let id = format!("{COUNTER_PREFIX}{}", self.id);
        let guid = self.table.get(&id).await?.map(|row| row.guid);
        let is_set = self.table.swap(&id, guid.as_deref(), Some(&Row::new("stackturn".into(), &value))).await?;
        anyhow::ensure!(is_set, "someone else has written `{id}`");
        Ok(())
    }

    fn dead_id(&self) -> String {
        format!("{DEAD_PREFIX}{}", self.id)
    }
}
