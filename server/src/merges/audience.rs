//! The pull requests that a push has merged, and telling them of its deploys.
//!
//! GitHub may not know them yet when the push arrives. The deploys do not wait for that: the push is remembered, and
//! its pull requests are told once they are known.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use stackturn_core::{
    CommitSha, RepoName, RunId,
    record::Record,
    run::{Outcome, Run},
};
use stackturn_github::{MERGE_LAG, Merged};
use stackturn_tasks::Next;

use crate::{Coordinator, Message, sources::Access, subjects::tell_pull};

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

    pub async fn find_pulls(&mut self, server: &Coordinator, access: &Access, patience: Duration) -> Result<()> {
        self.commits = server.sources.repos.pushed(&access.remote, self.before, self.after).await?;
        self.ask(server, patience).await
    }

    async fn ask(&mut self, server: &Coordinator, patience: Duration) -> Result<()> {
        let (forge, name) = server.github(self.repo).await?;
        self.pulls = Merged::by_push(forge, &name, self.branch, &self.commits, patience).await?.pulls;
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
    pub async fn remember(server: &Coordinator, push: &Push<'_>, runs: Vec<RunId>, errors: Vec<String>) -> Result<()> {
        let errors = errors.into_iter().take(5).collect();
        let new = Self { after: push.after.clone(), commits: push.commits.clone(), runs, errors };
        let add = |record: &mut Option<Remembered>| {
            let Remembered(pushes) = record.get_or_insert_default();
            if !pushes.contains(&new) {
                pushes.drain(..pushes.len().saturating_sub(MAX_REMEMBERED));
                pushes.push(new.clone());
            }
        };
        server.records.store.update(&id(push.repo, push.branch), add).await
    }
}

pub(super) async fn look_again(server: &Coordinator, repo: &RepoName, branch: &str) -> Result<Next> {
    let id = id(repo, branch);
    let Remembered(pushes) = server.records.store.get(&id).await?.unwrap_or_default();
    let mut next = Next::Done;
    for old in &pushes {
        let mut push = Push { commits: old.commits.clone(), ..Push::new(repo, branch, None, &old.after) };
        push.ask(server, Duration::ZERO).await?;
        let waited = server.tasks.staleness.unchanged_for(format!("unexplained {id} {}", old.after), String::new());
        if push.pulls.is_empty() && waited.unwrap_or_default() < MERGE_LAG * 2 {
            next = Next::After(POLL);
            continue;
        }
        if !push.pulls.is_empty() {
            let runs = with_successors(server, &old.runs).await?;
            for id in &runs {
                add_pulls(server, id, &push.pulls).await?;
            }
            show_runs(server, repo, &runs).await?;
            show_errors(server, &push, &old.errors).await?;
        }
        let forget = |record: &mut Option<Remembered>| {
            let Remembered(mut pushes) = record.take().unwrap_or_default();
            pushes.retain(|other| other != old);
            *record = (!pushes.is_empty()).then_some(Remembered(pushes));
        };
        server.records.store.update(&id, forget).await?;
    }
    Ok(next)
}

/// Whether a later deploy that takes this one's place also answers to its pull requests.
pub(super) fn is_left_to_successor(run: &Run) -> bool {
    !run.reached_applying() && matches!(run.outcome(), None | Some(Outcome::Held | Outcome::Superseded))
}

/// Each run, or the newer deploy that has taken its place.
async fn with_successors(server: &Coordinator, ids: &[RunId]) -> Result<Vec<RunId>> {
    let mut current = Vec::new();
    for run in server.records.runs(ids.to_vec()).await? {
        let lane = server.records.lane(&run.source.repo, &run.stack).await?;
        let newer = lane.superseding(&run).filter(|_| is_left_to_successor(&run));
        current.push(newer.map_or(&run.id, |newer| &newer.run).clone());
    }
    Ok(current)
}

pub(crate) async fn add_pulls(server: &Coordinator, id: &RunId, pulls: &[u64]) -> Result<()> {
    let add = |run: &mut Run| {
        for number in pulls {
            if !run.pulls.contains(number) {
                run.pulls.push(*number);
            }
        }
        run.clone()
    };
    // The lists of runs by pull request were written when it started.
    if let Some(run) = server.records.store.edit(id.as_str(), add).await?.filter(Run::is_started) {
        server.records.index_pulls(&run).await?;
    }
    Ok(())
}

/// Has each of the runs' pull requests show them.
pub(crate) async fn show_runs(server: &Coordinator, repo: &RepoName, ids: &[RunId]) -> Result<()> {
    let mut told: BTreeMap<u64, Vec<RunId>> = BTreeMap::new();
    for run in server.records.runs(ids.to_vec()).await? {
        for number in run.pulls {
            told.entry(number).or_default().push(run.id.clone());
        }
    }
    for (number, runs) in told {
        tell_pull(server, repo, number, Message::Deploys(runs)).await?;
    }
    Ok(())
}

pub(super) async fn show_errors(server: &Coordinator, push: &Push<'_>, errors: &[String]) -> Result<()> {
    if !errors.is_empty() {
        for number in &push.pulls {
            tell_pull(server, push.repo, *number, Message::NotDeployed(errors.join(" "))).await?;
        }
    }
    Ok(())
}
