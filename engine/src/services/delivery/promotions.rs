//! The run that deploys a candidate.

use anyhow::Result;
use stackturn_core::{
    CommitSha, Problem,
    rules::merge::MAX_COMMITS,
    run::{Actor, Cause, Consent, RunKind},
};
use stackturn_github::ApiError;
use stackturn_project::Range;

use super::chain::{Candidate, Chain};
use crate::{
    Engine,
    services::{
        arrivals,
        runs::{self, Draft, Trigger},
        stacks,
    },
};

/// Its reason names all that a person's yes is to.
pub async fn draft(engine: &Engine, chain: &Chain<'_>, candidate: Candidate, key: &str, actor: Actor) -> Result<Draft> {
    let commit = &candidate.commit;
    let source = stacks::source_at(chain.access, commit);
    let missing = || Problem::new(format!("`{}` does not have the stack", commit.short()), "Name another commit.");
    let stack = stacks::find(engine, chain.access, &source, &chain.stack.identity()).await?.ok_or_else(missing)?;
    let brings = brings(engine, chain, commit).await?;
    let mut reason = match &candidate.tag {
        Some(tag) => format!("the tag `{}` at `{}`", tag.name, commit.short()),
        None => format!("the promotion of `{}`", commit.short()),
    };
    if !brings.is_empty() {
        let numbers: Vec<_> = brings.iter().map(|number| format!("#{number}")).collect();
        // A comment's table may cut the list.
        let count = if brings.len() > 10 { format!("{} pull requests: ", brings.len()) } else { String::new() };
        reason += &format!(", which brings {count}{}", numbers.join(", "));
    }
    let cause = Cause::Promotion { tag: candidate.tag.map(|tag| tag.name), brings, released_by: None };
    let trigger = Trigger::new(key.to_owned(), RunKind::Deploy(Consent::default()), source, cause, actor);
    let mut draft = runs::draft(engine, &trigger, &stack, &reason).await?;
    draft.run.precedents = candidate.precedents;
    draft.undeployed_firsts = candidate.undeployed_firsts;
    Ok(draft)
}

/// The pull requests that have changed the stack since its last deploy, or the last hundred of them.
async fn brings(engine: &Engine, chain: &Chain<'_>, commit: &CommitSha) -> Result<Vec<u64>> {
    let access = chain.access;
    let Some(repo) = &access.remote.repo.github else { return Ok(Vec::new()) };
    let mut commits = None;
    if let Some(last) = &chain.record.last_deploy {
        let from = last.base.as_ref().unwrap_or(&last.commit).clone();
        let range = Range { from, to: commit.clone(), trusted: access.trusted.clone() };
        commits = engine.sources.repos.commits_affecting(&access.remote, &chain.stack.stack, &range).await?;
    }
    let commits = commits.unwrap_or(vec![commit.clone()]);
    let newest = &commits[commits.len().saturating_sub(MAX_COMMITS)..];
    match arrivals::pulls_behind(engine, repo, chain.settings.deploy_branch(&access.default_branch), newest).await {
        Ok(found) => Ok(found.pulls),
        // A workflow may have left out `pull-requests`. Its gates then fail by themselves.
        Err(error) if ApiError::is_forbidden(&error) && engine.job().is_some() => Ok(Vec::new()),
        Err(error) => Err(error),
    }
}
