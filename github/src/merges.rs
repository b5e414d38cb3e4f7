//! Finds out which pull requests brought commits to a deploy branch, and what the gates need to know of them.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use stackturn_core::{CommitSha, RepoName};
use tokio::time::{Instant, sleep};

use crate::Forge;

/// How long GitHub may take to say which pull request brought a commit. After that it counts as pushed directly.
pub const MERGE_LAG: Duration = Duration::from_secs(60);
/// How long several stacks wait for that, since the pull request's previews may tell their order.
pub const ORDER_LAG: Duration = Duration::from_secs(3);

/// What GitHub says of some commits of a branch.
#[derive(Debug, Default)]
pub struct Merged {
    pub pulls: Vec<u64>,
    /// The commits for which it names no pull request.
    pub unexplained: Vec<CommitSha>,
    /// For each pull request that [`Self::find`] has found, the first of the commits that it brought.
    pub first_commits: BTreeMap<u64, CommitSha>,
}

impl Merged {
    /// For the commits of one push, oldest first. Only its tip can be left unexplained.
    pub async fn by_push(
        forge: &dyn Forge,
        repo: &RepoName,
        branch: &str,
        commits: &[CommitSha],
        patience: Duration,
    ) -> Result<Self> {
        let (earlier, tip) = commits.split_at(commits.len().saturating_sub(1));
        let mut merged = Self::find(forge, repo, branch, tip, patience).await?;
        // A merge queue lands several pull requests at once.
        if merged.unexplained.is_empty() && !earlier.is_empty() {
            for (commit, number) in forge.recent_merges(repo, branch).await? {
                if earlier.contains(&commit) && !merged.pulls.contains(&number) {
                    merged.pulls.push(number);
                }
            }
        }
        Ok(merged)
    }

    /// Asks again about unexplained commits for as long as `patience` lasts.
    pub async fn find(
        forge: &dyn Forge,
        repo: &RepoName,
        branch: &str,
        commits: &[CommitSha],
        patience: Duration,
    ) -> Result<Self> {
        let deadline = Instant::now() + patience;
        let mut pause = Duration::from_secs(1);
        let mut merged = Self { unexplained: commits.to_vec(), ..Self::default() };
        loop {
            merged.ask(forge, repo, branch).await?;
            if merged.unexplained.is_empty() || Instant::now() >= deadline {
                return Ok(merged);
            }
            sleep(pause.min(deadline - Instant::now())).await;
            pause *= 2;
        }
    }

    async fn ask(&mut self, forge: &dyn Forge, repo: &RepoName, branch: &str) -> Result<()> {
        let mut recent = None;
        for commit in std::mem::take(&mut self.unexplained) {
            let mut numbers = forge.merged_pulls(repo, &commit, branch).await?;
            // The list of pull requests is ahead of that index, but knows only the last commit of each.
            if numbers.is_empty() {
                if recent.is_none() {
                    recent = Some(forge.recent_merges(repo, branch).await?);
                }
                let own = recent.iter().flatten().filter(|(merge_commit, _)| *merge_commit == commit);
                numbers = own.map(|(_, number)| *number).collect();
            }
            if numbers.is_empty() {
                self.unexplained.push(commit.clone());
            }
            for number in numbers {
                self.first_commits.entry(number).or_insert(commit.clone());
                if !self.pulls.contains(&number) {
                    self.pulls.push(number);
                }
            }
        }
        Ok(())
    }
}
