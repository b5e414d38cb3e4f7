//! Review stacks, as the API, the dashboard and the metrics show them.

use anyhow::Result;
use schemars::JsonSchema;
use serde::Serialize;
use stackturn_core::{CommitSha, StackId, Timestamp, report::Leftover, review_stacks::ReviewStack};
use stackturn_engine::db::{
    Records, pull_request,
    review_index::{ListedPull, ReviewIndex},
};

pub(crate) const LIVE: &str = "live";

/// A review stack of which something may exist.
#[derive(Serialize, JsonSchema)]
pub struct ReviewStackView {
    pub repo: String,
    pub pull: u64,
    pub stack: String,
    pub template: StackId,
    /// `live`, `teardown_failed`, or `retained` if only resources with `retainOnDelete` are left.
    pub status: &'static str,
    pub commit: Option<CommitSha>,
    pub expires: Option<Timestamp>,
    /// Why its last teardown failed.
    pub error: Option<String>,
    /// Up to 20 that a teardown has failed to delete, and 20 that are retained.
    pub leftovers: Vec<Leftover>,
}

pub(crate) async fn views(records: &Records) -> Result<Vec<ReviewStackView>> {
    views_where(records, |_, _| true).await
}

/// Those whose teardown has failed or left something.
pub(crate) async fn troubled(records: &Records) -> Result<Vec<ReviewStackView>> {
    let mut views = views_where(records, |_, listed| listed.troubles > 0).await?;
    views.retain(|view| view.status != LIVE);
    Ok(views)
}

pub(crate) async fn of_template(records: &Records, repo: &str, template: &StackId) -> Result<Vec<ReviewStackView>> {
    let may_have_one =
        |key: &str, listed: &ListedPull| key == repo && (listed.troubles > 0 || listed.templates.contains(template));
    let mut views = views_where(records, may_have_one).await?;
    views.retain(|view| view.template == *template);
    Ok(views)
}

async fn views_where(records: &Records, is_wanted: impl Fn(&str, &ListedPull) -> bool) -> Result<Vec<ReviewStackView>> {
    let mut views = Vec::new();
    for (repo, index) in records.store.list::<ReviewIndex>("").await? {
        for (pull, listed) in index.0 {
            if !is_wanted(&repo, &listed) {
                continue;
            }
            let all = pull_request::review_stacks(records, &repo.parse()?, pull).await?;
            for stack in all.stacks.iter().filter(|stack| stack.has_remains()) {
                views.push(ReviewStackView::of(&repo, pull, stack));
            }
        }
    }
    Ok(views)
}

impl ReviewStackView {
    fn of(repo: &str, pull: u64, stack: &ReviewStack) -> Self {
        let status = match (&stack.failure, &stack.live) {
            (Some(_), _) => "teardown_failed",
            (None, Some(_)) => LIVE,
            (None, None) => "retained",
        };
        let undeleted = stack.failure.iter().flat_map(|failure| &failure.left.first);
        Self {
            repo: repo.to_owned(),
            pull,
            stack: stack.name(pull),
            template: stack.template.clone(),
            status,
            commit: stack.live.as_ref().map(|live| live.code.head.clone()),
            expires: stack.live.as_ref().map(|live| live.expires),
            error: stack.failure.as_ref().map(|failure| failure.message.clone()),
            leftovers: undeleted.chain(&stack.retained.first).cloned().collect(),
        }
    }
}

/// One repository's numbers.
pub(crate) struct Totals {
    pub repo: String,
    pub stacks: usize,
    pub troubles: usize,
}

pub(crate) async fn totals(records: &Records) -> Result<Vec<Totals>> {
    let mut all = Vec::new();
    for (repo, index) in records.store.list::<ReviewIndex>("").await? {
        let stacks = index.0.values().map(|listed| listed.templates.len()).sum();
        let troubles = index.0.values().map(|listed| listed.troubles).sum();
        all.push(Totals { repo, stacks, troubles });
    }
    Ok(all)
}
