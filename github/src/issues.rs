//! Writing a stack's one drift issue.

use anyhow::Result;
use stackturn_core::{RepoName, render::drift::LABEL};

use crate::{Forge, Issue, IssueText};

/// Edits the issue `known`, or else the one whose body starts with `marker`, or else adds one. Looking first is what
/// makes it safe to repeat a POST whose reply was lost. `None` if there is no issue to close.
pub async fn put_drift_issue(
    forge: &dyn Forge,
    repo: &RepoName,
    known: Option<u64>,
    marker: &str,
    text: &IssueText,
) -> Result<Option<Issue>> {
    let mut written = None;
    if let Some(number) = known {
        written = forge.edit_issue(repo, number, text).await?;
    }
    if written.is_some() && text.is_open {
        return Ok(written);
    }
    // A server that stalls between looking and adding can open a second issue, so closing closes all of them.
    for issue in forge.own_issues(repo, LABEL).await? {
        if !issue.body.starts_with(marker) || Some(issue.number) == known {
            continue;
        }
        let edited = forge.edit_issue(repo, issue.number, text).await?;
        if text.is_open {
            return Ok(edited);
        }
        written = written.or(edited);
    }
    if text.is_open {
        return forge.add_issue(repo, LABEL, text).await.map(Some);
    }
    Ok(written)
}
