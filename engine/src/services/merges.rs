//! Merge deploys, and the pull requests that are told of them.

use stackturn_core::StackId;
use stackturn_project::Query;
use std::collections::BTreeMap;

use anyhow::Result;
use stackturn_core::{
    CommitSha, RepoName, RunId,
    run::{Actor, Cause, Consent, Run, RunKind},
    stack_record::StackRecord,
};

use super::{post::tell_pull, runs::draft::Trigger, stacks};
use crate::{Engine, Message, context::sources::Access};

/// For the record's next merge deploy.
pub fn trigger(access: &Access, stack_record: &StackRecord, branch: &str, commit: &CommitSha, actor: Actor) -> Trigger {
    let sequence = stack_record.newest_merge.as_ref().map_or(1, |newest| newest.sequence + 1);
    let key = format!("merge {commit} {sequence}");
    let kind = RunKind::Deploy(Consent::default());
    Trigger::new(key, kind, stacks::source_at(access, commit), Cause::merge(branch, sequence), actor)
}

pub async fn add_pulls(engine: &Engine, id: &RunId, pulls: &[u64]) -> Result<()> {
    let add = |run: &mut Run| {
        for number in pulls {
            if !run.pulls.contains(number) {
                run.pulls.push(*number);
            }
        }
        run.clone()
    };
    // The lists of runs by pull request were written when it started.
    if let Some(run) = engine.records.store.edit(id.as_str(), add).await?.filter(Run::is_started) {
        engine.records.index_pulls(&run).await?;
    }
    Ok(())
}

/// Has each of the runs' pull requests show them.
pub async fn show_runs(engine: &Engine, repo: &RepoName, ids: &[RunId]) -> Result<()> {
    let mut told: BTreeMap<u64, Vec<RunId>> = BTreeMap::new();
    for run in engine.records.runs(ids.to_vec()).await? {
        for number in run.pulls {
            told.entry(number).or_default().push(run.id.clone());
        }
    }
    for (number, runs) in told {
        tell_pull(engine, repo, number, Message::Deploys(runs)).await?;
    }
    Ok(())
}

/// The stacks that one commit of a branch has changed.
pub async fn affected_by(engine: &Engine, access: &Access, commit: &CommitSha) -> Result<Vec<StackId>> {
    let repos = &engine.sources.repos;
    let query =
        Query { since: vec![repos.parent(&access.remote, commit).await?], ..Query::at(commit, &access.trusted) };
    let stacks = repos.survey(&access.remote, &query).await?.stacks;
    Ok(stacks.into_iter().filter(|stack| stack.is_changed()).map(|stack| stack.stack.id).collect())
}
