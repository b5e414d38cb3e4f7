//! One stack's drift during one round: what has been decided, and what of that is saved.

use anyhow::{Result, ensure};
use stackturn_core::{
    RunId, StackRef,
    run::{Repo, Run},
};

use crate::{Engine, db::drift::DriftRecord, services::runs};

pub(super) struct DriftRound<'a> {
    pub engine: &'a Engine,
    pub repo: &'a Repo,
    pub stack: &'a StackRef,
    pub id: String,
    pub record: DriftRecord,
    pub saved: DriftRecord,
}

impl DriftRound<'_> {
    /// Fails if another server has written meanwhile, which happens only when this one has lost its lease.
    pub async fn save(&mut self) -> Result<()> {
        if self.record == self.saved {
            return Ok(());
        }
        let write = |stored: &mut Option<DriftRecord>| {
            if *stored.get_or_insert_default() == self.saved {
                *stored = Some(self.record.clone());
            }
            stored.as_ref() == Some(&self.record)
        };
        ensure!(self.engine.records.store.update(&self.id, write).await?, "another server changed {}", self.id);
        self.saved = self.record.clone();
        Ok(())
    }

    pub async fn act(&mut self) -> Result<()> {
        self.save().await?;
        for id in std::mem::take(&mut self.record.to_start) {
            runs::start(self.engine, &id).await?;
        }
        self.save().await
    }

    pub async fn add_run(&mut self, run: Run) -> Result<RunId> {
        self.engine.records.store.create(run.id.as_str(), &run).await?;
        self.record.to_start.push(run.id.clone());
        Ok(run.id)
    }
}
