//! What a worker asks of the server. What concerns a run needs its attempt's ticket.

use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use stackturn_core::{
    RunId, Secret,
    oidc::Grant,
    rules::recheck::Moment,
    run::{Cause, Ending, PullId, Repo, Run, SubmoduleGrant},
};
use stackturn_github::{ApiError, reading_since, using_reserve};
use stackturn_queue::link::Link;
use tokio::time::Instant;

use super::{issuer, post::wake_run, recheck};
use crate::{Engine, db::pull_request};

/// How old GitHub's replies may be, for a check that another one follows.
const EARLY_REPLY: Duration = Duration::from_secs(10);

impl Engine {
    async fn attempted(&self, id: &RunId, ticket: &str) -> Result<Run> {
        let mut run = self.records.run(id).await?.context("there is no such run")?;
        run.attempt(ticket).context("this is not the run's present attempt")?;
        Ok(run)
    }
}

#[async_trait]
impl Link for Engine {
    async fn changed(&self, id: &RunId) {
        if let Err(error) = wake_run(self, id).await {
            tracing::warn!("{error:#}");
        }
    }

    async fn token(&self, id: &RunId, ticket: &str) -> Result<Secret> {
        let repo = self.attempted(id, ticket).await?.source.repo;
        let (forge, name) = self.github(&repo.github.context("the run's repository is not on GitHub")?).await?;
        forge.read_token(&name).await
    }

    /// The worker has checked that reviewed code names this submodule. The allow-list is ours to check.
    async fn submodule(&self, id: &RunId, ticket: &str, submodule: &Repo) -> Result<SubmoduleGrant> {
        let run = self.attempted(id, ticket).await?;
        run.source.repo.github.context("the run's repository is not on GitHub")?;
        let settings = &self.settings;
        let Some(name) = &submodule.github else {
            let is_listed = settings.allows(&submodule.url) || settings.allows(&submodule.key());
            return Ok(if is_listed { SubmoduleGrant::Listed } else { SubmoduleGrant::Nothing });
        };
        if !settings.allows(name.as_str()) {
            return Ok(SubmoduleGrant::Nothing);
        }
        match self.sources.forge()?.read_token(name).await {
            Ok(token) => Ok(SubmoduleGrant::Token(token.expose().to_owned())),
            // The App is not installed there, and need not be if the repository is public.
            Err(error) if ApiError::refusal(&error).is_some() => Ok(SubmoduleGrant::Nothing),
            Err(error) => Err(error),
        }
    }

    /// Under the lock: how the run must end, if it may not go ahead.
    async fn recheck(&self, id: &RunId, ticket: &str, moment: Moment) -> Result<Option<Ending>> {
        let mut locked_since = Instant::now();
        let run = self.attempted(id, ticket).await?;
        // Only the check after its preview lets a merge change anything.
        if moment == Moment::AtLock && matches!(run.cause, Cause::Merge { .. }) {
            locked_since = locked_since.checked_sub(EARLY_REPLY).unwrap_or(locked_since);
        }
        using_reserve(reading_since(locked_since, recheck::under_lock(self, &run, moment))).await
    }

    async fn identity(&self, id: &RunId, ticket: &str) -> Result<Grant> {
        using_reserve(reading_since(Instant::now(), issuer::grant(self, &self.attempted(id, ticket).await?))).await
    }

    /// Those of `pulls` that were closed when we last looked. It asks GitHub nothing.
    async fn closed(&self, pulls: &[PullId]) -> Result<Vec<PullId>> {
        let mut closed = Vec::new();
        for id in pulls {
            if pull_request::is_closed(&self.records, id).await? {
                closed.push(id.clone());
            }
        }
        Ok(closed)
    }
}
