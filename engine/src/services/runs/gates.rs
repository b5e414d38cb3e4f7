//! The gates of a merge deploy, and of a promotion.

use crate::{Access, services::in_force};
use anyhow::Result;
use stackturn_core::CommitSha;
use stackturn_core::run::Actor;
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

/// The settings by which the run's arrivals are judged. Whoever asks for a promotion must be in `allow` themselves.
pub fn judged_by(run: &Run, settings: &Settings) -> Settings {
    let is_asked_for = matches!(run.cause, Cause::Promotion { .. }) && !matches!(run.actor, Actor::Event(_));
    Settings { allow: settings.allow.clone().filter(|_| !is_asked_for), ..settings.clone() }
}

/// What the gates must judge. That is nothing, for any run but the merge deploy or the promotion of a gated stack.
pub async fn arrivals(engine: &Engine, run: &Run, settings: &Settings) -> Result<Vec<Arrival>> {
    let Some(repo) = &run.source.repo.github else { return Ok(Vec::new()) };
    if !judged_by(run, settings).is_gated() || run.cause.released_by().is_some() {
        return Ok(Vec::new());
    }
    if matches!(run.cause, Cause::Promotion { .. }) {
        let access = engine.access(repo).await?;
        let commits = promoted_commits(engine, &access, run).await?;
        let branch = settings.deploy_branch(&access.default_branch);
        return Box::pin(arrivals::of(engine, &Judged { repo, branch, stack: &run.stack, settings }, commits)).await;
    }
    let Cause::Merge { branch, sequence, .. } = &run.cause else { return Ok(Vec::new()) };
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

/// Those that affect the stack and have not passed its gates yet. `None` if that cannot be told.
async fn promoted_commits(engine: &Engine, access: &Access, run: &Run) -> Result<Option<Vec<CommitSha>>> {
    let repos = &*engine.sources.repos;
    let record = engine.records.stack_record(&run.source.repo, &run.stack).await?;
    let deployed = record.last_deploy.as_ref().map(|deploy| deploy.base.as_ref().unwrap_or(&deploy.commit));
    let mut start = record.cleared().or(deployed).cloned();
    if start.is_none() {
        start = in_force::gated_since(repos, &access.remote, &access.trusted, &run.stack).await?;
    }
    let Some(from) = start else { return Ok(None) };
    // After a rollback, it may take again what has passed before. A commit that is gone includes nothing.
    if repos.includes(&access.remote, &from, &run.source.head).await.unwrap_or(false) {
        return Ok(Some(Vec::new()));
    }
    let range = Range { from, to: run.source.head.clone(), trusted: access.trusted.clone() };
    repos.commits_affecting(&access.remote, &run.located(), &range).await
}
