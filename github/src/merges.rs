//! Finds out how a stack's changes reached its deploy branch, and has the gates judge that.

use std::time::Duration;

use anyhow::Result;
use stackturn_core::{
    CommitSha, RepoName,
    config::{Requirement, Settings},
    gates::Stance,
    rules::merge::{self, Arrival, Clearance, MAX_COMMITS},
};
use tokio::time::{Instant, sleep};

use crate::{Forge, actor, facts};

/// For seconds after a merge, GitHub does not know which pull request brought its commit.
pub const MERGE_LAG: Duration = Duration::from_secs(15);

/// `commits` affect the stack and have not been judged, or are `None` if that cannot be told. A commit that seems to
/// have no pull request is asked about again for the time that `lag` gives.
pub async fn clearance(
    forge: &dyn Forge,
    repo: &RepoName,
    branch: &str,
    settings: &Settings,
    commits: Option<Vec<CommitSha>>,
    lag: Duration,
) -> Result<Clearance> {
    let Some(commits) = commits.filter(|commits| commits.len() <= MAX_COMMITS) else {
        return Ok(merge::clearance(settings, &[Arrival::Untraceable]));
    };
    let deadline = Instant::now() + lag;
    let mut arrivals = Vec::new();
    let mut seen = Vec::new();
    for commit in commits {
        let mut numbers = forge.merged_pulls(repo, &commit, branch).await?;
        while numbers.is_empty() && Instant::now() < deadline {
            sleep(Duration::from_secs(3)).await;
            numbers = forge.merged_pulls(repo, &commit, branch).await?;
        }
        if numbers.is_empty() {
            arrivals.push(Arrival::Pushed(commit));
        }
        for number in numbers {
            if !seen.contains(&number) {
                seen.push(number);
                arrivals.push(merged(forge, repo, number, settings).await?);
            }
        }
    }
    Ok(merge::clearance(settings, &arrivals))
}

async fn merged(forge: &dyn Forge, repo: &RepoName, number: u64, settings: &Settings) -> Result<Arrival> {
    let pull = forge.pull(repo, number).await?;
    // The approvers are recorded, and count for `allow`, even where no approval is required.
    let reviews = Settings { require: vec![Requirement::Approved], ..Settings::default() };
    let facts = facts(forge, repo, &pull, &[settings, &reviews]).await?;
    let mut sponsors = Vec::new();
    if settings.allow.is_some() {
        for login in facts.reviewers(Stance::Approved).into_iter().chain(&pull.merged_by) {
            sponsors.push(actor(forge, repo, login, &[settings]).await?);
        }
    }
    Ok(Arrival::Merged { number, facts, sponsors })
}
