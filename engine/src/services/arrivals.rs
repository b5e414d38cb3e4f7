//! How commits have reached a branch, with what the gates need to know of each pull request.

use stackturn_github::reading_since;
use std::time::Duration;
use tokio::time::Instant;

use anyhow::Result;
use stackturn_core::{
    CommitSha, RepoName, StackRef,
    config::{Requirement, Settings},
    rules::{
        approval::Subject,
        merge::{Arrival, MAX_COMMITS},
    },
};
use stackturn_github::Merged;

use super::approvals::Approvals;
use crate::Engine;

/// How long a reply that cannot change any more is used again.
const FINAL_FOR: Duration = Duration::from_secs(60);

/// The stack, and the rules by which its changes are judged.
pub struct Judged<'a> {
    pub repo: &'a RepoName,
    pub branch: &'a str,
    pub stack: &'a StackRef,
    pub settings: &'a Settings,
}

/// `commits` affect the stack and have not been judged, oldest first. They are `None` if that cannot be told.
pub async fn of(engine: &Engine, judged: &Judged<'_>, commits: Option<Vec<CommitSha>>) -> Result<Vec<Arrival>> {
    let Some(commits) = commits.filter(|commits| commits.len() <= MAX_COMMITS) else {
        return Ok(vec![Arrival::Untraceable]);
    };
    let found = pulls_behind(engine, judged.repo, judged.branch, &commits).await?;
    let mut arrivals = Vec::new();
    for number in &found.pulls {
        arrivals.push(merged(engine, judged, *number, &found.first_commits[number]).await?);
    }
    arrivals.extend(found.unexplained.into_iter().map(Arrival::Pushed));
    Ok(arrivals)
}

pub async fn pulls_behind(engine: &Engine, repo: &RepoName, branch: &str, commits: &[CommitSha]) -> Result<Merged> {
    let (forge, name) = engine.github(repo).await?;
    let find = || Merged::find(forge, &name, branch, commits, Duration::ZERO);
    read_once_final(find, |found| found.unexplained.is_empty()).await
}

/// For what a merge has settled for good. An earlier reply will do if it `is_final`.
async fn read_once_final<T, F: Future<Output = Result<T>>>(
    read: impl Fn() -> F,
    is_final: fn(&T) -> bool,
) -> Result<T> {
    let now = Instant::now();
    let known = reading_since(now.checked_sub(FINAL_FOR).unwrap_or(now), read()).await?;
    if is_final(&known) { Ok(known) } else { read().await }
}

async fn merged(engine: &Engine, judged: &Judged<'_>, number: u64, first_commit: &CommitSha) -> Result<Arrival> {
    let Judged { repo, stack, settings, .. } = *judged;
    let (forge, name) = engine.github(repo).await?;
    let pull = read_once_final(|| forge.pull(&name, number), |pull| pull.merged_by.is_some()).await?;
    // The approvers are recorded, and count for `allow`, even where no approval is required.
    let reviews = Settings { require: vec![Requirement::Approved], ..Settings::default() };
    let facts = stackturn_github::facts(forge, &name, &pull, &[settings, &reviews]).await?;
    let mut before = None;
    if facts.approvals.iter().any(|approval| approval.commit != pull.head) {
        before = Some(engine.sources.repos.parent(&engine.access(repo).await?.remote, first_commit).await?);
    }
    let facts = Box::pin(Approvals::compare(engine, repo, &pull, facts, before.as_ref()))
        .await?
        .for_stack(stack, Subject::Change);
    let mut sponsors = Vec::new();
    if settings.allow.is_some() {
        for login in facts.approvers().iter().chain(&pull.merged_by) {
            sponsors.push(stackturn_github::actor(forge, &name, login, &[settings]).await?);
        }
    }
    Ok(Arrival::Merged { number, facts, sponsors })
}
