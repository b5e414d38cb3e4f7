//! The gates of a merge deploy.

use anyhow::Result;
use stackturn_core::{
    config::Settings,
    rules::merge::Arrival,
    run::{Cause, Run},
};
use stackturn_project::Range;

use crate::{
    Engine,
    services::{arrivals, arrivals::Judged},
};

/// What the gates must judge. That is nothing, for any run but the merge deploy of a gated stack.
pub async fn arrivals(engine: &Engine, run: &Run, settings: &Settings) -> Result<Vec<Arrival>> {
    let (Cause::Merge { branch, sequence, .. }, Some(repo)) = (&run.cause, &run.source.repo.github) else {
        return Ok(Vec::new());
    };
    if !settings.is_gated() || run.cause.released_by().is_some() {
        return Ok(Vec::new());
    }
    let stack_record = engine.records.stack_record(&run.source.repo, &run.stack).await?;
    let commits = match stack_record.cleared() {
        Some(from) => {
            let access = engine.access(repo).await?;
            let range = Range { from: from.clone(), to: run.source.head.clone(), trusted: access.trusted };
            engine.sources.repos.commits_affecting(&access.remote, &run.located(), &range).await?
        }
        // The branch is new, or its stack has no gates on record.
        None if *sequence == 1 => Some(vec![run.source.head.clone()]),
        None => None,
    };
    Box::pin(arrivals::of(engine, &Judged { repo, branch, stack: &run.stack, settings }, commits)).await
}
