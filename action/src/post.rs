//! Writing a comment, through outages and beside other jobs. GitHub cannot edit one conditionally, so jobs that may run
//! side by side each keep their own. The first line of each says which it is.

use std::time::Duration;

use anyhow::Result;
use stackturn_core::{
    CommitSha, RepoName, digest,
    render::{COMMENT_LIMIT, Comment},
};
use stackturn_github::{ApiError, Forge};

pub const PREFIX: &str = "<!-- stackturn action ";
pub const CANNOT_COMMENT: &str = "The token cannot comment, as with a fork's pull request or without `pull-requests: write`. \
                                  The result is in the step summary.";

pub struct Post<'a> {
    pub number: u64,
    /// It takes the place of the comment of this name, if there is one.
    pub name: &'a str,
    pub body: &'a str,
    /// If set, the comment is left to the job of a newer commit.
    pub head: Option<&'a CommitSha>,
    /// False for one that says only "no changes".
    pub may_add: bool,
}

pub fn marker_start(name: &str) -> String {
    format!("{PREFIX}{} ", &digest([name])[..16])
}

/// For a comment that no later job needs to read.
pub fn plain_body(name: &str, comment: &Comment) -> String {
    let marker = format!("{}-->\n", marker_start(name));
    marker.clone() + &comment.render(COMMENT_LIMIT - marker.len())
}

/// False if the token may not comment, which is no failure.
pub async fn post(forge: &dyn Forge, repo: &RepoName, post: &Post<'_>) -> Result<bool> {
    let write = || async {
        if let Some(head) = post.head
            && forge.pull(repo, post.number).await?.head != *head
        {
            return Ok(());
        }
        put(forge, repo, post.number, &marker_start(post.name), post.body, post.may_add).await
    };
    match patiently(write).await {
        Err(error) if ApiError::is_forbidden(&error) => Ok(false),
        other => other.map(|()| true),
    }
}

/// Edits the comment that begins with `start`, or adds it. Looking first is what makes it safe to repeat a POST whose
/// reply was lost.
pub async fn put(
    forge: &dyn Forge,
    repo: &RepoName,
    number: u64,
    start: &str,
    body: &str,
    may_add: bool,
) -> Result<()> {
    let own = forge.own_comments(repo, number).await?;
    if let Some(known) = own.iter().rfind(|comment| comment.body.starts_with(start))
        && (known.body == body || forge.edit_comment(repo, known.id, body).await?.is_some())
    {
        return Ok(());
    }
    if may_add {
        forge.add_comment(repo, number, body).await?;
    }
    Ok(())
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
