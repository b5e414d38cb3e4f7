//! Where a run's code comes from, and what has caused it.

use serde::{Deserialize, Serialize};

use crate::{CommitSha, RepoName};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Repo {
    /// Holds no credentials.
    pub url: String,
    /// Set for repositories that the GitHub App reaches.
    pub github: Option<RepoName>,
}

impl Repo {
    /// One spelling for the repository, under which its records, claims and caches are kept.
    pub fn key(&self) -> String {
        match &self.github {
            Some(name) => name.lower_case(),
            None => self.url.trim_end_matches('/').trim_end_matches(".git").trim_end_matches('/').to_owned(),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PullId {
    pub repo: RepoName,
    pub number: u64,
}

/// What the server lets a worker use to fetch a submodule.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SubmoduleGrant {
    /// It reads that one repository.
    Token(String),
    /// The repository is on the allow-list but not on GitHub, so the worker may use credentials of its own.
    Listed,
    Nothing,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source {
    pub repo: Repo,
    pub head: CommitSha,
    /// The commit that `head` is merged into, for a pull request.
    pub base: Option<CommitSha>,
    /// The default branch's commit, from which the settings came. Only its builds may seed other runs' caches.
    pub trusted: CommitSha,
}
