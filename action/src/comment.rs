//! The Action's comments. GitHub cannot edit one conditionally, so jobs that may run side by side each keep their
//! own. The first line of each says which it is, and carries the change sets that it shows.

use std::collections::BTreeMap;

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};
use stackturn_core::{
    CommitSha, RepoName, Timestamp,
    changes::ChangeSet,
    digest, record,
    render::{COMMENT_LIMIT, Comment},
    report::Report,
};
use stackturn_github::{ApiError, Forge};

use crate::Job;

const PREFIX: &str = "<!-- stackturn action ";
/// Shared by a comment's stacks. At 20 bytes each once encoded, they take under a third of it.
const MARKS: usize = 1000;

/// What one comment shows.
#[derive(Default, Serialize, Deserialize)]
pub struct Shown {
    pub head: Option<CommitSha>,
    /// By [`stackturn_core::StackRef::key`]. `None` for a preview that failed.
    pub stacks: BTreeMap<String, Option<Reviewed>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Reviewed {
    pub changes: ChangeSet,
    pub any: bool,
    pub guarded: bool,
    pub reads: Vec<String>,
}

impl Reviewed {
    /// `among` is how many stacks the comment has.
    pub fn of(report: &Report, among: usize) -> Self {
        let (changes, reads) = (
            ChangeSet::of(&report.changes).within(MARKS / among),
            report.references.iter().take(10).cloned().collect(),
        );
        Self { changes, any: report.has_changes(), guarded: report.guarded().next().is_some(), reads }
    }
}

/// Everything that our comments show, oldest edit first.
pub async fn read_all(forge: &dyn Forge, repo: &RepoName, number: u64) -> Result<Vec<(Timestamp, Shown)>> {
    let decode =
        |body: &str| record::decode(&BASE64_STANDARD.decode(body.strip_prefix(PREFIX)?.split(' ').nth(1)?).ok()?).ok();
    let mut all: Vec<_> = forge
        .own_comments(repo, number)
        .await?
        .iter()
        .filter_map(|comment| Some((comment.updated, decode(&comment.body)?)))
        .collect();
    all.sort_by_key(|(updated, _)| *updated);
    Ok(all)
}

pub struct Post<'a> {
    pub number: u64,
    /// Edit the comment of this name, if there is one. With none, always add.
    pub name: Option<String>,
    pub comment: &'a Comment,
    pub shown: &'a Shown,
    /// Do not add a comment that says only "no changes".
    pub only_news: bool,
}

impl Job {
    /// True unless the token may not write, which gets a notice and no failure.
    pub(crate) async fn post(&self, post: Post<'_>) -> Result<bool> {
        match self.try_post(&post).await {
            Err(error) if matches!(ApiError::refusal(&error), Some(403 | 404)) => {
                let notice = "The token cannot comment, as with a fork's pull request or without `pull-requests: write`. The result is in the step summary.";
                self.workflow.command("notice", notice);
                Ok(false)
            }
            other => other.map(|()| true),
        }
    }

    async fn try_post(&self, post: &Post<'_>) -> Result<()> {
        let (github, repo) = self.github()?;
        let name = post.name.as_ref().map_or_else(stackturn_lock::random_id, |name| digest([name]));
        let start = format!("{PREFIX}{} ", &name[..16]);
        let state = Some(BASE64_STANDARD.encode(record::encode(post.shown)))
            .filter(|state| state.len() < COMMENT_LIMIT * 3 / 4);
        let marker = format!("{start}{} -->\n", state.unwrap_or_default());
        let body = marker.clone() + &post.comment.render(COMMENT_LIMIT - marker.len());
        let mut tries = 0;
        loop {
            // Looking first is what makes it safe to repeat a POST whose reply was lost.
            let write = async {
                let existing = github
                    .own_comments(&repo, post.number)
                    .await?
                    .into_iter()
                    .rfind(|comment| comment.body.starts_with(&start));
                if let Some(head) = post.comment.commit.as_ref().filter(|_| post.name.is_some())
                    && github.pull(&repo, post.number).await?.head != *head
                {
                    self.workflow
                        .print("The pull request has a newer commit, so its comment is left to that commit's run.");
                    return Ok(());
                }
                match existing {
                    Some(comment) => github.edit_comment(&repo, comment.id, &body).await.map(drop),
                    None if post.only_news && !post.comment.is_news() => Ok(()),
                    None => github.add_comment(&repo, post.number, &body).await.map(drop),
                }
            };
            tries += 1;
            match write.await {
                Err(error) if tries < 4 && ApiError::refusal(&error).is_none() => {
                    let asked = error.downcast_ref::<ApiError>().and_then(|error| error.retry_after);
                    tokio::time::sleep(
                        asked.unwrap_or(std::time::Duration::from_secs(tries)).min(std::time::Duration::from_secs(120)),
                    )
                    .await;
                }
                result => return result,
            }
        }
    }
}
