//! The stacks that each default branch has, so that the dashboard can list those that have never run without asking git.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use stackturn_core::{CommitSha, RunId, StackRef, freeze::Freeze, record::Record, run::Repo};

use crate::Records;

/// It keeps a part far below DynamoDB's item limit.
const STACKS_IN_A_PART: usize = 100;

/// A repository that has been read has at least one.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Part {
    pub repo: Repo,
    pub stacks: Vec<Listed>,
}

impl Record for Part {
    const KIND: &'static str = "catalogue";
    const LISTED: bool = true;
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Listed {
    /// The name of its queue.
    pub stack: StackRef,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub freeze: Vec<Freeze>,
    /// Its last deploy, if the default branch has changes for the stack which that lacks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub behind: Option<RunId>,
}

/// The commit that a repository's parts were last read from.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ReadFrom(pub CommitSha);

impl Record for ReadFrom {
    const KIND: &'static str = "catalogue-commit";
}

pub fn part_id(repo: &Repo, number: usize) -> String {
    format!("{} {number:05}", repo.key())
}

impl Records {
    pub async fn store_index(&self, repo: &Repo, listed: &[Listed]) -> Result<()> {
        let mut old = self.store.list::<Part>(&format!("{} ", repo.key())).await?;
        let mut chunks: Vec<_> = listed.chunks(STACKS_IN_A_PART).collect();
        if chunks.is_empty() {
            chunks.push(&[]);
        }
        for (number, chunk) in chunks.iter().enumerate() {
            let part = Part { repo: repo.clone(), stacks: chunk.to_vec() };
            if old.get(number).is_none_or(|(_, stored)| *stored != part) {
                self.store.update(&part_id(repo, number), |record| *record = Some(part.clone())).await?;
            }
        }
        for (id, _) in old.drain(..).skip(chunks.len()) {
            self.store.remove::<Part>(&id).await?;
        }
        Ok(())
    }
}
