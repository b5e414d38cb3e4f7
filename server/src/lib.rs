//! The server: it takes webhooks, decides which runs there are, moves them through their lanes and reports on them.
//!
//! All work is a [`tasks`] record for one subject: a delivery, a pull request, a branch or a run. Each handler reads
//! the present state and is safe to repeat, so recovering from a crash is the ordinary path, and any number of
//! servers can share one store.

mod board;
mod chores;
mod claims;
pub mod http;
mod intake;
mod merges;
pub mod metrics;
mod objection;
mod overview;
pub mod runs;
mod submit;
pub mod tasks;

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use globset::GlobMatcher;
use stackturn_core::{Clock, CommitSha, Problem, RepoName, RunId, pools::Pools, run::Repo};
use stackturn_github::Forge;
use stackturn_project::{
    Repos,
    git::{Remote, missing_branch},
};
use stackturn_queue::Queue;
use stackturn_store::Store;
pub use submit::Submission;

pub struct Settings {
    /// Where people reach the dashboard. With none, comments carry no links.
    pub url: Option<String>,
    /// Lower-case globs over `owner/name`, or over a whole URL. With none, any URL may be submitted.
    pub repos: Vec<GlobMatcher>,
    /// `https://github.com`, by which a submitted URL is known to be one of the App's.
    pub github_url: String,
    pub pools: Pools,
    pub lease: Duration,
    /// How long a run waits on a pool that has no worker.
    pub queue_timeout: Duration,
    pub retention: Duration,
}

pub struct Coordinator {
    pub settings: Settings,
    pub store: Store,
    pub queue: Arc<dyn Queue>,
    pub forge: Option<Arc<dyn Forge>>,
    pub repos: Arc<dyn Repos>,
    pub clock: Arc<dyn Clock>,
    pub metrics: metrics::Metrics,
    pub mailroom: tasks::Mailroom,
}

/// A GitHub repository as it is right now.
struct Access {
    remote: Remote,
    default_branch: String,
    /// The default branch's tip.
    trusted: CommitSha,
}

impl Coordinator {
    fn forge(&self) -> Result<&dyn Forge> {
        self.forge.as_deref().context("this server has no GitHub App")
    }

    pub fn allows(&self, name: &str) -> bool {
        self.settings.repos.iter().any(|glob| glob.is_match(name.to_lowercase()))
    }

    async fn access(&self, name: &RepoName) -> Result<Access> {
        let forge = self.forge()?;
        let (repository, token) = tokio::try_join!(forge.repository(name), forge.read_token(name))?;
        let remote =
            Remote { repo: Repo { url: repository.clone_url, github: Some(name.clone()) }, token: Some(token) };
        let trusted = self.tip(&remote, &repository.default_branch).await?;
        Ok(Access { remote, default_branch: repository.default_branch, trusted })
    }

    async fn tip(&self, remote: &Remote, branch: &str) -> Result<CommitSha> {
        Ok(self.repos.resolve(remote, &format!("refs/heads/{branch}")).await?.ok_or_else(|| missing_branch(branch))?)
    }

    async fn branch_tip(&self, access: &Access, branch: &str) -> Result<CommitSha> {
        if branch == access.default_branch {
            Ok(access.trusted.clone())
        } else {
            self.tip(&access.remote, branch).await
        }
    }

    fn link(&self, path: &str) -> Option<String> {
        self.settings.url.as_ref().map(|url| format!("{}{path}", url.trim_end_matches('/')))
    }

    fn run_link(&self, run: &RunId) -> Option<String> {
        self.link(&format!("/runs/{run}"))
    }
}

/// Separates what is the repository's or the user's fault, and so gets an answer, from what is tried again.
fn answerable<T>(result: Result<T>) -> Result<Result<T, Problem>> {
    result.map(Ok).or_else(|error| error.downcast::<Problem>().map(Err))
}
