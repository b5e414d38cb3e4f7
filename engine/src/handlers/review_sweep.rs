//! Compares the pull requests that have review stacks with GitHub's list, so that no teardown depends on a webhook.

use std::time::Duration;

use anyhow::Result;
use stackturn_core::RepoName;
use stackturn_tasks::Next;

use crate::{Engine, db::review_index::fingerprint, services::post::reread_pull};

const SWEEP_EVERY: Duration = Duration::from_secs(120);

/// It never fails, since the task engine would try less and less often.
pub(crate) async fn sweep(engine: &Engine, repo: &RepoName) -> Result<Next> {
    Ok(wake_pulls(engine, repo).await.unwrap_or_else(|error| {
        tracing::warn!(%repo, "the review stacks were not swept: {error:#}");
        Next::After(SWEEP_EVERY)
    }))
}

async fn wake_pulls(engine: &Engine, repo: &RepoName) -> Result<Next> {
    let index = engine.records.review_index(repo).await?;
    if index.0.is_empty() {
        return Ok(Next::Done);
    }
    let (forge, name) = engine.github(repo).await?;
    let open = forge.open_pulls(&name).await?;
    let now = engine.clock.now();
    for (number, listed) in &index.0 {
        let has_changed = open.iter().find(|pull| pull.number == *number).and_then(fingerprint) != listed.seen;
        let is_due = listed.due.is_some_and(|due| due <= now);
        let has_room = listed.waits_for.iter().any(|(template, max)| index.has_room(*number, template, *max));
        if has_changed || is_due || has_room {
            reread_pull(engine, repo, *number).await?;
        }
    }
    Ok(Next::After(SWEEP_EVERY))
}
