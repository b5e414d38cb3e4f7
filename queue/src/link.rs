//! A worker's calls to the engine.

use anyhow::Result;
use async_trait::async_trait;
use stackturn_core::{
    RunId, Secret,
    oidc::Grant,
    rules::recheck::Moment,
    run::{Ending, PullId, Repo, SubmoduleGrant},
};

/// The way to the engine, which alone can talk to GitHub.
#[async_trait]
pub trait Link: Send + Sync {
    /// A hint that the run's record has changed. The sweeper finds out anyway, later.
    async fn changed(&self, run: &RunId);
    /// A read-only token for the run's repository, given only to its present attempt.
    async fn token(&self, run: &RunId, ticket: &str) -> Result<Secret>;
    async fn submodule(&self, run: &RunId, ticket: &str, repo: &Repo) -> Result<SubmoduleGrant>;
    async fn recheck(&self, run: &RunId, ticket: &str, moment: Moment) -> Result<Option<Ending>>;
    /// The tokens for the run's `identity`.
    async fn identity(&self, run: &RunId, ticket: &str) -> Result<Grant>;

    /// Those of `pulls` that are closed.
    async fn closed(&self, pulls: &[PullId]) -> Result<Vec<PullId>>;
}
