//! The one comment that tells a merged pull request which stacks its change has reached. It is made from the stacks'
//! histories alone, so it can be made again at any time.

use std::collections::BTreeSet;

use anyhow::Result;
use stackturn_core::{
    CommitSha, Fault, RepoName,
    config::delivery,
    deploys::PastDeploy,
    render::stages::{self, MARKER, Progress},
    stack_record::StackRecord,
};
use stackturn_github::ApiError;
use stackturn_project::survey::{Stack, Survey};
use stackturn_tasks::Next;

use crate::{
    Access, Engine,
    db::deploys::RECENT,
    services::{merges, stacks},
};

pub(crate) async fn show(engine: &Engine, repo: &RepoName, number: u64) -> Result<Next> {
    let text = match comment(engine, repo, number).await.map_err(Fault::from) {
        Ok(Some(text)) => text,
        Ok(None) | Err(Fault::User(_)) => return Ok(Next::Done),
        Err(Fault::Transient(error)) => return Err(error),
    };
    match write(engine, repo, number, &text).await {
        // A workflow's job may not have the right to comment.
        Err(error) if ApiError::is_forbidden(&error) && engine.job().is_some() => Ok(Next::Done),
        other => other.map(|()| Next::Done),
    }
}

async fn write(engine: &Engine, repo: &RepoName, number: u64, text: &str) -> Result<()> {
    let (forge, name) = engine.github(repo).await?;
    let mut own = forge.own_comments(&name, number).await?;
    own.retain(|comment| comment.body.starts_with(MARKER));
    if own.is_empty() {
        forge.add_comment(&name, number, text).await?;
    }
    // Two jobs at once may each have added one.
    for comment in own.iter().filter(|comment| comment.body.trim_end() != text.trim_end()) {
        forge.edit_comment(&name, comment.id, text).await?;
    }
    Ok(())
}

/// The stacks that are promoted or tagged and those further up, each after all that it is promoted from.
fn in_chains(all: &Survey) -> Vec<&Stack> {
    let chains = all.chains();
    let mut places = BTreeSet::new();
    for place in (0..chains.len()).filter(|place| chains[*place].1.deploy.is_promoted()) {
        places.insert(place);
        places.extend(delivery::upstream_of(place, &chains));
    }
    let mut places = Vec::from_iter(places);
    places.sort_by_cached_key(|place| delivery::upstream_of(*place, &chains).len());
    places.into_iter().map(|place| &all.stacks[place]).collect()
}

/// `None` if no stack that it affects is promoted or tagged.
async fn comment(engine: &Engine, repo: &RepoName, number: u64) -> Result<Option<String>> {
    let (forge, name) = engine.github(repo).await?;
    let Some(merged) = forge.pull(&name, number).await?.merge_commit else { return Ok(None) };
    let access = engine.access(repo).await?;
    let all = stacks::on_default_branch(engine, &access).await?;
    let affected = merges::affected_by(engine, &access, &merged).await?;
    let mut rows = Vec::new();
    let mut is_promoted = false;
    for stack in in_chains(&all) {
        let deploys = engine.records.deploys(&access.remote.repo, &stack.identity(), RECENT).await?;
        // A rebase has made several commits of it, and only the last is known.
        let is_named = deploys.iter().any(|deploy| deploy.base.is_none() && deploy.pulls.contains(&number));
        if is_named || affected.contains(&stack.stack.id) {
            is_promoted |= stack.settings.deploy.is_promoted();
            let record = engine.records.stack_record(&access.remote.repo, &stack.identity()).await?;
            rows.push((stack.stack.id.clone(), progress(engine, &access, &record, &deploys, &merged).await?));
        }
    }
    Ok(is_promoted.then(|| stages::comment(&rows)))
}

async fn progress(
    engine: &Engine,
    access: &Access,
    record: &StackRecord,
    deploys: &[PastDeploy],
    merged: &CommitSha,
) -> Result<Progress> {
    let repos = &engine.sources.repos;
    let mut with_it = Vec::new();
    let mut has_it_now = None;
    for deploy in deploys.iter().filter(|deploy| deploy.is_live() && deploy.base.is_none()) {
        // A forced push may have taken that commit away.
        let has_it = repos.includes(&access.remote, &deploy.commit, merged).await.unwrap_or(false);
        match (*has_it_now.get_or_insert(has_it), has_it) {
            (true, true) => with_it.push(deploy),
            (true, false) => break,
            (false, true) => return Ok(Progress::RolledBack),
            (false, false) => {}
        }
    }
    let first_good = with_it.iter().rfind(|deploy| deploy.verified_since(false).is_some());
    if let Some(deploy) = first_good.or(with_it.first()) {
        return Ok(Progress::Reached(Box::new((*deploy).clone())));
    }
    let why = match (&record.upcoming, record.trouble()) {
        (Some(upcoming), _) => match &upcoming.commit {
            Some(commit) if repos.includes(&access.remote, commit, merged).await.unwrap_or(false) => {
                upcoming.why.clone()
            }
            Some(commit) => format!("The older commit `{}` comes first.", commit.short()),
            None => upcoming.why.clone(),
        },
        (None, Some(mark)) => mark.sentence(),
        (None, None) => String::new(),
    };
    Ok(Progress::NotYet(why))
}
