//! The pull requests that a push has merged, and telling them of its deploys.
//!
//! GitHub may not know them yet when the push arrives. The deploys do not wait for that: the push is remembered, and
//! its pull requests are told once they are known.

use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use stackturn_core::{
    CommitSha, RepoName, RunId,
    record::Record,
    run::{Frozen, Outcome, Run},
};
use stackturn_github::{ApiError, MERGE_LAG, Merged};
use stackturn_tasks::Next;

use crate::{
    Engine, Message,
    context::sources::Access,
    services::{
        merges::{add_pulls, show_runs},
        post::tell_pull,
    },
};

const POLL: Duration = Duration::from_secs(5);
/// For one branch. A burst of direct pushes must not outgrow the record.
const MAX_REMEMBERED: usize = 20;

pub(super) struct Push<'a> {
    pub repo: &'a RepoName,
    pub branch: &'a str,
    pub before: Option<&'a CommitSha>,
    pub after: &'a CommitSha,
    /// Its commits, and the pull requests that it merged, once they have been looked for.
    commits: Vec<CommitSha>,
    pub pulls: Vec<u64>,
}

impl<'a> Push<'a> {
    pub fn new(repo: &'a RepoName, branch: &'a str, before: Option<&'a CommitSha>, after: &'a CommitSha) -> Self {
        Self { repo, branch, before, after, commits: vec![after.clone()], pulls: Vec::new() }
    }

    pub async fn find_pulls(&mut self, engine: &Engine, access: &Access, patience: Duration) -> Result<()> {
        self.commits = engine.sources.repos.pushed(&access.remote, self.before, self.after).await?;
        self.ask(engine, patience).await
    }

    async fn ask(&mut self, engine: &Engine, patience: Duration) -> Result<()> {
        let (forge, name) = engine.github(self.repo).await?;
        match Merged::by_push(forge, &name, self.branch, &self.commits, patience).await {
            Ok(merged) => self.pulls = merged.pulls,
            // A workflow may have left out `pull-requests`. Its gates then fail by themselves.
            Err(error) if ApiError::is_forbidden(&error) && engine.job().is_some() => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

/// A push that has news, and no pull request yet.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Unexplained {
    after: CommitSha,
    commits: Vec<CommitSha>,
    runs: Vec<RunId>,
    errors: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Remembered(Vec<Unexplained>);

impl Record for Remembered {
    const KIND: &'static str = "unexplained-pushes";
}

fn id(repo: &RepoName, branch: &str) -> String {
    format!("{} {branch}", repo.lower_case())
}

impl Unexplained {
    pub async fn remember(engine: &Engine, push: &Push<'_>, runs: Vec<RunId>, errors: Vec<String>) -> Result<()> {
        let errors = errors.into_iter().take(5).collect();
        let new = Self { after: push.after.clone(), commits: push.commits.clone(), runs, errors };
        let add = |record: &mut Option<Remembered>| {
            let Remembered(pushes) = record.get_or_insert_default();
            if !pushes.contains(&new) {
                pushes.drain(..pushes.len().saturating_sub(MAX_REMEMBERED));
                pushes.push(new.clone());
            }
        };
        engine.records.store.update(&id(push.repo, push.branch), add).await
    }
}

pub(super) async fn look_again(engine: &Engine, repo: &RepoName, branch: &str) -> Result<Next> {
    let id = id(repo, branch);
    let Remembered(pushes) = engine.records.store.get(&id).await?.unwrap_or_default();
    let mut next = Next::Done;
    for old in &pushes {
        let mut push = Push { commits: old.commits.clone(), ..Push::new(repo, branch, None, &old.after) };
        push.ask(engine, Duration::ZERO).await?;
        let waited = engine.tasks.staleness.unchanged_for(format!("unexplained {id} {}", old.after), String::new());
        if push.pulls.is_empty() && is_worth_waiting(engine, old, waited.unwrap_or_default()).await? {
            next = Next::After(POLL);
            continue;
        }
        if !push.pulls.is_empty() {
            let runs = with_successors(engine, &old.runs).await?;
            for id in &runs {
                add_pulls(engine, id, &push.pulls).await?;
            }
            show_runs(engine, repo, &runs).await?;
            show_errors(engine, &push, &old.errors).await?;
        }
        let forget = |record: &mut Option<Remembered>| {
            let Remembered(mut pushes) = record.take().unwrap_or_default();
            pushes.retain(|other| other != old);
            *record = (!pushes.is_empty()).then_some(Remembered(pushes));
        };
        engine.records.store.update(&id, forget).await?;
    }
    Ok(next)
}

/// A job keeps its runner only while someone may have to act.
async fn is_worth_waiting(engine: &Engine, push: &Unexplained, waited: Duration) -> Result<bool> {
    if engine.job().is_none() {
        return Ok(waited < MERGE_LAG * 2);
    }
    let runs = engine.records.runs(push.runs.clone()).await?;
    let is_well =
        push.errors.is_empty() && runs.iter().all(|run| run.is_left || run.outcome() == Some(Outcome::Succeeded));
    Ok(!is_well && waited < MERGE_LAG)
}

/// Whether a later deploy that takes this one's place also answers to its pull requests.
pub(super) fn is_left_to_successor(run: &Run) -> bool {
    let has_waited = matches!(run.outcome(), None | Some(Outcome::Held | Outcome::Superseded));
    !run.reached_applying() && (has_waited || run.frozen == Some(Frozen::Now))
}

/// Each run, or the newer deploy that has taken its place.
async fn with_successors(engine: &Engine, ids: &[RunId]) -> Result<Vec<RunId>> {
    let mut current = Vec::new();
    for run in engine.records.runs(ids.to_vec()).await? {
        let stack_record = engine.records.stack_record(&run.source.repo, &run.stack).await?;
        let newer = stack_record.superseding(&run).filter(|_| is_left_to_successor(&run));
        current.push(newer.map_or(&run.id, |newer| &newer.run).clone());
    }
    Ok(current)
}

pub(super) async fn show_errors(engine: &Engine, push: &Push<'_>, errors: &[String]) -> Result<()> {
    if !errors.is_empty() {
        for number in &push.pulls {
            tell_pull(engine, push.repo, *number, Message::NotDeployed(errors.join(" "))).await?;
        }
    }
    Ok(())
}
