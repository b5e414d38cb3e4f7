//! The comment that shows a pull request's review stacks, and is their only record.

use anyhow::{Context as _, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use stackturn_core::{
    record,
    render::{COMMENT_LIMIT, Comment},
    review_stacks::ReviewStacks,
};

use crate::{auto::Context, comment::patiently};

const PREFIX: &str = "<!-- stackturn review ";
/// It is on each pull request of which something may exist, so that one call finds them all.
pub const LABEL: &str = "stackturn-review";

/// `None` if the pull request has no such comment.
pub async fn read(context: &Context<'_>, number: u64) -> Result<Option<ReviewStacks>> {
    let own = context.forge.own_comments(&context.repo, number).await?;
    let Some(rest) = own.iter().find_map(|comment| comment.body.strip_prefix(PREFIX)) else { return Ok(None) };
    let decode = || record::decode(&BASE64_STANDARD.decode(rest.split(' ').next().unwrap_or_default())?);
    decode().map(Some).with_context(|| format!("the record of review stacks on #{number} cannot be read"))
}

/// A version of the comment, ready to be written.
pub struct Record {
    number: u64,
    body: String,
}

impl Record {
    pub fn new(number: u64, all: &ReviewStacks, comment: &Comment) -> Result<Self> {
        let marker = format!("{PREFIX}{} -->\n", BASE64_STANDARD.encode(record::encode(all)));
        let room = COMMENT_LIMIT.saturating_sub(marker.len() + 100);
        anyhow::ensure!(room >= 2000, "#{number} has more review stacks than a comment can record");
        let text = comment.render(room);
        let (_, below_title) = text.split_once('\n').unwrap_or_default();
        Ok(Self { number, body: format!("{marker}### Pulumi: review stacks\n{below_title}") })
    }

    pub async fn write(&self, context: &Context<'_>) -> Result<()> {
        let Context { forge, repo, .. } = context;
        patiently(|| async {
            let own = forge.own_comments(repo, self.number).await?;
            let written = match own.iter().find(|comment| comment.body.starts_with(PREFIX)) {
                Some(known) if known.body == self.body => return Ok(()),
                Some(known) => forge.edit_comment(repo, known.id, &self.body).await?,
                None => None,
            };
            if written.is_none() {
                forge.add_comment(repo, self.number, &self.body).await?;
            }
            Ok(())
        })
        .await
    }
}
