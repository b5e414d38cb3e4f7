//! The gates of a merge deploy.

use std::time::Duration;

use anyhow::Result;
use stackturn_core::{
    config::Settings,
    rules::merge::Clearance,
    run::{Origin, Run},
};
use stackturn_project::Range;

use crate::Coordinator;

/// Any run but the merge deploy of a gated stack passes. `lag` is how long GitHub may still take to name a merge's
/// pull request.
pub(crate) async fn clearance(
    server: &Coordinator,
    run: &Run,
    settings: &Settings,
    lag: Duration,
) -> Result<Clearance> {
    let (Origin::Merge { branch, sequence }, Some(repo)) = (&run.origin, &run.source.repo.github) else {
        return Ok(Clearance::Passed(Vec::new()));
    };
    if !settings.is_gated() || run.options.released_by.is_some() {
        return Ok(Clearance::Passed(Vec::new()));
    }
    let lane = server.records.lane(&run.source.repo, &run.stack).await?;
    let commits = match lane.cleared() {
        Some(from) => {
            let access = server.sources.access(repo).await?;
            let range = Range { from: from.clone(), to: run.source.head.clone(), trusted: access.trusted };
            server.sources.repos.commits_affecting(&access.remote, &run.located(), &range).await?
        }
        // The branch is new, or an older server stored the run.
        None if *sequence == 1 => Some(vec![run.source.head.clone()]),
        None => None,
    };
    stackturn_github::clearance(server.sources.forge()?, repo, branch, settings, commits, lag).await
}
