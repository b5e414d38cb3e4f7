//! The comment that shows a pull request's review stacks, and is their only record.

use anyhow::{Context as _, Result, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use stackturn_core::{
    Problem, StackId,
    gates::PullRequest,
    record,
    render::{COMMENT_LIMIT, Comment},
    review_stacks::ReviewStacks,
    rules::review_stacks::retry_failed,
};
use stackturn_lock::Permit;

use crate::{context::Context, post::patiently};

const PREFIX: &str = "<!-- stackturn review ";
/// It is on each pull request of which something may exist, so that one call finds them all.
pub const LABEL: &str = "stackturn-review";

/// `None` if the pull request has no such comment.
async fn read(context: &Context, number: u64) -> Result<Option<ReviewStacks>> {
    let own = context.forge.own_comments(&context.repo, number).await?;
    let Some(rest) = own.iter().find_map(|comment| comment.body.strip_prefix(PREFIX)) else { return Ok(None) };
    let decode = || record::decode(&BASE64_STANDARD.decode(rest.split(' ').next().unwrap_or_default())?);
    decode().map(Some).with_context(|| format!("the record of review stacks on #{number} cannot be read"))
}

pub async fn recall(context: &Context, pull: &PullRequest) -> Result<ReviewStacks> {
    let number = pull.number;
    let recorded = read(context, number).await?;
    if recorded.is_none() && pull.has_label(LABEL) {
        bail!(Problem::new(
            format!(
                "Pull request #{number} has the label `{LABEL}`, but the comment that recorded its review stacks is gone"
            ),
            format!("Destroy and remove any stack named `*-pr-{number}` with Pulumi, then take the label off."),
        ));
    }
    let mut all = recorded.unwrap_or_default();
    if context.rerun_by.is_some() {
        retry_failed(&mut all);
    }
    Ok(all)
}

/// Two pull requests that start at the same moment can both find room.
pub async fn has_room(context: &Context, own: u64, template: &StackId, max: usize) -> Result<bool> {
    let mut others = context.forge.labelled_pulls(&context.repo, LABEL).await?;
    others.retain(|number| *number != own);
    if others.len() < max {
        return Ok(true);
    }
    let mut count = 0;
    for number in others {
        let theirs = read(context, number).await?.unwrap_or_default();
        count += usize::from(theirs.find(template).is_some_and(|theirs| theirs.live.is_some()));
    }
    Ok(count < max)
}

/// A pull request gets the comment once there is something to show or to remember.
pub async fn write(
    context: &Context,
    permit: &Permit,
    number: u64,
    all: &ReviewStacks,
    comment: &Comment,
) -> Result<()> {
    ensure!(permit.is_valid(), "the lock on the review stacks of #{number} was lost");
    let marker = format!("{PREFIX}{} -->\n", BASE64_STANDARD.encode(record::encode(all)));
    let room = COMMENT_LIMIT.saturating_sub(marker.len() + 100);
    ensure!(room >= 2000, "#{number} has more review stacks than a comment can record");
    let text = comment.render(room);
    let (_, below_title) = text.split_once('\n').unwrap_or_default();
    let body = format!("{marker}### Pulumi: review stacks\n{below_title}");
    let may_add = !comment.rows.is_empty() || all.stacks.iter().any(|stack| stack.wish.is_some());
    patiently(|| crate::post::put(&*context.forge, &context.repo, number, PREFIX, &body, may_add)).await
}
