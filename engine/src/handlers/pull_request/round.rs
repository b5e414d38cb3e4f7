//! A board during one round: what has been decided, and what of that is saved.

use anyhow::{Result, ensure};
use stackturn_core::RepoName;
use stackturn_github::Forge;

use crate::{Engine, db::pull_request::Board, services::runs};

pub struct OpenBoard<'a> {
    pub engine: &'a Engine,
    /// The repository's key, and the name by which GitHub knows it.
    pub repo: &'a RepoName,
    pub name: RepoName,
    /// 0 for a merge group.
    pub number: u64,
    pub board: Board,
    id: String,
    saved: Board,
}

impl<'a> OpenBoard<'a> {
    pub async fn load(engine: &'a Engine, repo: &'a RepoName, id: String, number: u64) -> Result<Self> {
        engine.records.recall_pull(number).await?;
        let board: Board = engine.records.store.get(&id).await?.unwrap_or_default();
        let name = engine.records.present_name(repo).await?;
        Ok(Self { engine, repo, name, id, number, saved: board.clone(), board })
    }

    pub fn forge(&self) -> Result<&'a dyn Forge> {
        self.engine.sources.forge()
    }

    /// Fails if another server has written meanwhile, which happens only when this one has lost its lease.
    pub async fn save(&mut self) -> Result<()> {
        if self.board == self.saved {
            return Ok(());
        }
        let read = self.saved.revision;
        self.board.revision = read + 1;
        let write = |stored: &mut Option<Board>| {
            if stored.as_ref().map_or(0, |stored| stored.revision) == read {
                *stored = Some(self.board.clone());
            }
            stored.as_ref() == Some(&self.board)
        };
        ensure!(self.engine.records.store.update(&self.id, write).await?, "another server changed {}", self.id);
        self.saved = self.board.clone();
        Ok(())
    }

    /// Forgets what is not saved, as a crash would.
    pub fn undo(&mut self) {
        self.board = self.saved.clone();
    }

    /// Saves what was decided, then does it.
    pub async fn act(&mut self) -> Result<()> {
        self.save().await?;
        for (id, ending) in std::mem::take(&mut self.board.to_stop) {
            runs::stop(self.engine, &id, ending).await?;
        }
        for id in std::mem::take(&mut self.board.to_start) {
            runs::start(self.engine, &id).await?;
        }
        self.save().await
    }
}
