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
    if let Some(number) = known
        && let Some(edited) = forge.edit_issue(repo, number, text).await?
    {
        return Ok(Some(edited));
    }
    match forge.own_issues(repo, LABEL).await?.iter().find(|issue| issue.body.starts_with(marker)) {
        Some(found) => forge.edit_issue(repo, found.number, text).await,
        None if text.is_open => forge.add_issue(repo, LABEL, text).await.map(Some),
        None => Ok(None),
    }
}
