//! The commits that a push has brought to a branch, and those of them that the gates must judge.

use anyhow::Result;
use stackturn_core::{
    CommitSha, StackRef,
    config::{self, Config},
    rules::merge::MAX_COMMITS,
};

use crate::{
    Tree,
    git::{Git, Outage, Remote},
    survey::{Difference, survey_against},
};

/// A longer history is not read.
const MAX_LENGTH: usize = 10_000;

/// The commits after `from`, up to and with `to`, along the branch itself.
#[derive(Debug, Clone)]
pub struct Range {
    pub from: CommitSha,
    pub to: CommitSha,
    /// The default branch's commit, which has the settings.
    pub trusted: CommitSha,
}

pub fn pushed(git: &Git, remote: &Remote, before: Option<&CommitSha>, after: &CommitSha) -> Result<Vec<CommitSha>> {
    match (git.fetch(remote, &[after]), before) {
        (Err(error), _) if error.is::<Outage>() => Err(error),
        (Ok(()), Some(before)) if git.is_ancestor(before, after) => {
            let log = git.first_parents(before, after, MAX_COMMITS)?;
            Ok(log.into_iter().rev().map(|(commit, _)| commit).collect())
        }
        _ => Ok(vec![after.clone()]),
    }
}

/// Oldest first. `None` if `to` does not descend from `from`, or the way is too long.
pub fn commits_affecting(
    git: &Git,
    remote: &Remote,
    stack: &StackRef,
    range: &Range,
) -> Result<Option<Vec<CommitSha>>> {
    git.fetch(remote, &[&range.to, &range.trusted])?;
    match git.fetch(remote, &[&range.from]) {
        Err(error) if error.is::<Outage>() => return Err(error),
        Err(_) => return Ok(None),
        Ok(()) if !git.is_ancestor(&range.from, &range.to) => return Ok(None),
        Ok(()) => {}
    }
    let log = git.first_parents(&range.from, &range.to, MAX_LENGTH + 1)?;
    if log.len() > MAX_LENGTH {
        return Ok(None);
    }
    let mut commits = Vec::new();
    let mut differences = Vec::new();
    for (commit, changed) in log.into_iter().rev() {
        let mut old_config: Option<Config> = None;
        if config::is_among(&changed) {
            old_config = Some(remote.config_or_empty(&Tree::commit(git, &format!("{commit}^"))?));
        }
        commits.push(commit);
        differences.push(Difference::Files { changed, old_config });
    }
    let trusted = Tree::commit(git, range.trusted.as_str())?;
    let tree = Tree::commit(git, range.to.as_str())?;
    let survey = survey_against(&tree, Some(&trusted), &remote.config(&trusted)?, &differences)?;
    let Some(found) = survey.stacks.iter().find(|found| found.stack == *stack) else { return Ok(Some(commits)) };
    let affecting = commits.into_iter().zip(&found.reasons).filter(|(_, reason)| reason.is_some());
    Ok(Some(affecting.map(|(commit, _)| commit).collect()))
}

pub fn config_changes(git: &Git, remote: &Remote, tip: &CommitSha) -> Result<Vec<CommitSha>> {
    git.fetch(remote, &[tip])?;
    let [name, other_name] = config::FILE_NAMES;
    let listing = git.run(["rev-list", "--first-parent", "--max-count=100", tip.as_str(), "--", name, other_name])?;
    Ok(listing.lines().map(str::parse).collect::<Result<_, _>>()?)
}
