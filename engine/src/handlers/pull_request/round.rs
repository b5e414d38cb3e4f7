//! A record during one round: what has been decided, and what of that is saved.

use anyhow::{Result, ensure};
use stackturn_core::RepoName;
use stackturn_github::Forge;

use crate::{Engine, db::pull_request::PullRecord, services::runs};

pub struct PullRound<'a> {
    pub engine: &'a Engine,
    /// The repository's key, and the name by which GitHub knows it.
    pub repo: &'a RepoName,
    pub name: RepoName,
    /// 0 for a merge group.
    pub number: u64,
    pub record: PullRecord,
    id: String,
    saved: PullRecord,
}

impl<'a> PullRound<'a> {
    pub async fn load(engine: &'a Engine, repo: &'a RepoName, id: String, number: u64) -> Result<Self> {
        engine.records.recall_pull(number).await?;
        let record: PullRecord = engine.records.store.get(&id).await?.unwrap_or_default();
        let name = engine.records.present_name(repo).await?;
        Ok(Self { engine, repo, name, id, number, saved: record.clone(), record })
    }

    pub fn forge(&self) -> Result<&'a dyn Forge> {
        self.engine.sources.forge()
    }

    /// Fails if another server has written meanwhile, which happens only when this one has lost its lease.
    pub async fn save(&mut self) -> Result<()> {
        if self.record == self.saved {
            return Ok(());
        }
        let read = self.saved.revision;
        self.record.revision = read + 1;
        let write = |stored: &mut Option<PullRecord>| {
            if stored.as_ref().map_or(0, |stored| stored.revision) == read {
                *stored = Some(self.record.clone());
            }
            stored.as_ref() == Some(&self.record)
        };
        ensure!(self.engine.records.store.update(&self.id, write).await?, "another server changed {}", self.id);
        self.saved = self.record.clone();
        Ok(())
    }

    /// Forgets what is not saved, as a crash would.
    pub fn undo(&mut self) {
        self.record = self.saved.clone();
    }

    /// Saves what was decided, then does it.
    pub async fn act(&mut self) -> Result<()> {
        self.save().await?;
        for (id, ending) in std::mem::take(&mut self.record.to_stop) {
            runs::stop(self.engine, &id, ending).await?;
        }
        for id in std::mem::take(&mut self.record.to_start) {
            runs::start(self.engine, &id).await?;
        }
        self.save().await
    }
}
