//! Which open pull requests a commit is the head of. GitHub does not say so in the webhook of a commit status, or of
//! a check on a fork's commit.

use std::collections::BTreeSet;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use stackturn_core::{CommitSha, RepoName, record::Record};

use crate::Records;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Head(BTreeSet<u64>);

impl Record for Head {
    const KIND: &'static str = "head";
}

fn id(repo: &RepoName, commit: &CommitSha) -> String {
    format!("{}@{commit}", repo.lower_case())
}

impl Records {
    pub async fn pulls_at(&self, repo: &RepoName, commit: &CommitSha) -> Result<Vec<u64>> {
        let Head(numbers) = self.store.get(&id(repo, commit)).await?.unwrap_or_default();
        Ok(numbers.into_iter().collect())
    }

    pub async fn add_head(&self, repo: &RepoName, commit: &CommitSha, number: u64) -> Result<()> {
        let add = |head: &mut Option<Head>| head.get_or_insert_default().0.insert(number);
        self.store.update(&id(repo, commit), add).await.map(drop)
    }

    pub async fn remove_head(&self, repo: &RepoName, commit: &CommitSha, number: u64) -> Result<()> {
        let remove = |record: &mut Option<Head>| {
            let mut head = record.take().unwrap_or_default();
            head.0.remove(&number);
            *record = (!head.0.is_empty()).then_some(head);
        };
        self.store.update(&id(repo, commit), remove).await
    }
}
