//! Writing a comment, through outages and beside other jobs.

use std::time::Duration;

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use stackturn_core::{
    RepoName, digest, record,
    render::{COMMENT_LIMIT, Comment},
};
use stackturn_github::{ApiError, Forge};

use super::{PREFIX, Shown};

pub const CANNOT_COMMENT: &str = "The token cannot comment, as with a fork's pull request or without `pull-requests: write`. \
                                  The result is in the step summary.";

pub struct Post<'a> {
    pub number: u64,
    /// Edit the comment of this name, if there is one. With none, always add.
    pub name: Option<String>,
    pub comment: &'a Comment,
    pub shown: &'a Shown,
    /// Do not add a comment that says only "no changes".
    pub only_news: bool,
}

pub enum Posted {
    Written(Written),
    /// It had no news, or a newer commit's job has the say.
    Needless,
    /// The token may not comment, which is no failure.
    Forbidden,
}

pub struct Written {
    number: u64,
    /// Its marker, up to the state.
    start: String,
    comment: stackturn_github::Comment,
}

fn body(start: &str, shown: &Shown, comment: &Comment) -> String {
    let mut state = BASE64_STANDARD.encode(record::encode(shown));
    if state.len() >= COMMENT_LIMIT * 3 / 4 {
        state.clear();
    }
    let marker = format!("{start}{state} -->\n");
    marker.clone() + &comment.render(COMMENT_LIMIT - marker.len())
}

pub async fn post(forge: &dyn Forge, repo: &RepoName, post: &Post<'_>) -> Result<Posted> {
    let name = post.name.as_ref().map_or_else(stackturn_lock::random_id, |name| digest([name]));
    let start = format!("{PREFIX}{} ", &name[..16]);
    let body = body(&start, post.shown, post.comment);
    match patiently(|| write(forge, repo, post, &start, &body)).await {
        Ok(Some(comment)) => Ok(Posted::Written(Written { number: post.number, start, comment })),
        Ok(None) => Ok(Posted::Needless),
        Err(error) if ApiError::is_forbidden(&error) => Ok(Posted::Forbidden),
        Err(error) => Err(error),
    }
}

impl Written {
    /// Says more of the same previews, unless another job has written since. A command that came between the two
    /// writes is still in time.
    pub async fn amend(&self, forge: &dyn Forge, repo: &RepoName, shown: Shown, comment: &Comment) -> Result<()> {
        let own = forge.own_comments(repo, self.number).await?;
        if own.iter().any(|own| own.id == self.comment.id && own.body == self.comment.body) {
            let shown = Shown { since: Some(self.comment.updated), ..shown };
            forge.edit_comment(repo, self.comment.id, &body(&self.start, &shown, comment)).await?;
        }
        Ok(())
    }
}

/// Repeats a write through an outage or a rate limit, since no later job will.
pub async fn patiently<T, F: Future<Output = Result<T>>>(write: impl Fn() -> F) -> Result<T> {
    let mut tries = 0;
    loop {
        tries += 1;
        let error = match write().await {
            Ok(written) => return Ok(written),
            Err(error) => error,
        };
        if ApiError::refusal(&error).is_some() || tries == 4 {
            return Err(error);
        }
        let asked = error.downcast_ref::<ApiError>().and_then(|error| error.retry_after);
        tokio::time::sleep(asked.unwrap_or(Duration::from_secs(tries)).min(Duration::from_secs(120))).await;
    }
}

/// For a comment that could not be written after a state change. Failing the step would invite a second deploy.
pub fn not_written(error: &anyhow::Error) -> String {
    format!("The result is in the step summary, because the comment could not be written. {error:#}")
}

/// Looking first is what makes it safe to repeat a POST whose reply was lost.
async fn write(
    forge: &dyn Forge,
    repo: &RepoName,
    post: &Post<'_>,
    start: &str,
    body: &str,
) -> Result<Option<stackturn_github::Comment>> {
    let own = forge.own_comments(repo, post.number).await?;
    // A named comment is left to the job of the newest commit.
    if post.name.is_some()
        && let Some(head) = &post.comment.commit
        && forge.pull(repo, post.number).await?.head != *head
    {
        return Ok(None);
    }
    match own.into_iter().rfind(|comment| comment.body.starts_with(start)) {
        Some(comment) => forge.edit_comment(repo, comment.id, body).await,
        None if post.only_news && !post.comment.is_news() => Ok(None),
        None => forge.add_comment(repo, post.number, body).await.map(Some),
    }
}
