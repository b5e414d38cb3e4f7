//! Which of a repository's pull requests have review stacks. One record holds them all, so that `max` is exact.
//!
//! A pull request is listed before its stack is created, and for as long as anything of that may exist. The sweep
//! compares the list with GitHub's, so no teardown depends on a webhook.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stackturn_core::{
    CommitSha, RepoName, StackId, Timestamp, digest,
    gates::{PullRequest, PullState},
    record::Record,
    report::Leftover,
    review_stacks::ReviewStack,
};
use stackturn_tasks::Next;

use crate::{
    Coordinator, Records, Subject, board,
    subjects::{Message, reread_pull, tell_pull},
};

pub(crate) const LIVE: &str = "live";
const SWEEP_EVERY: Duration = Duration::from_secs(120);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ReviewIndex(BTreeMap<u64, ListedPull>);

impl Record for ReviewIndex {
    const KIND: &'static str = "review-stacks";
    const LISTED: bool = true;
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ListedPull {
    /// The templates of its review stacks.
    pub templates: Vec<StackId>,
    /// Those that had no room, each with its `max`.
    pub waits_for: Vec<(StackId, usize)>,
    pub due: Option<Timestamp>,
    /// The [`fingerprint`] that its board has seen.
    pub seen: Option<String>,
    /// How many of its teardowns have failed or left something.
    pub troubles: usize,
}

/// `None` for one that is not open.
pub(crate) fn fingerprint(pull: &PullRequest) -> Option<String> {
    let mut labels = pull.labels.clone();
    labels.sort();
    let facts = format!("{} {} {labels:?}", pull.head, pull.draft);
    (pull.state == PullState::Open).then(|| digest([facts])[..12].to_owned())
}

impl ReviewIndex {
    pub fn has_room(&self, number: u64, template: &StackId, max: usize) -> bool {
        let others = self.0.iter().filter(|(other, listed)| **other != number && listed.templates.contains(template));
        others.count() < max
    }
}

impl Records {
    pub(crate) async fn review_index(&self, repo: &RepoName) -> Result<ReviewIndex> {
        Ok(self.store.get(&repo.lower_case()).await?.unwrap_or_default())
    }

    /// With no entry, it takes the pull request off the list.
    pub(crate) async fn list_reviews(&self, repo: &RepoName, number: u64, entry: Option<&ListedPull>) -> Result<()> {
        let write = |record: &mut Option<ReviewIndex>| {
            let mut index = record.take().unwrap_or_default();
            match entry {
                Some(entry) => index.0.insert(number, entry.clone()),
                None => index.0.remove(&number),
            };
            *record = (!index.0.is_empty()).then_some(index);
        };
        self.store.update(&repo.lower_case(), write).await
    }
}

/// Lists a review stack that is about to be created. False if its template has no room.
pub(crate) async fn take_place(
    server: &Coordinator,
    repo: &RepoName,
    pull: &PullRequest,
    template: &StackId,
    max: usize,
) -> Result<bool> {
    let take = |record: &mut Option<ReviewIndex>| {
        let index = record.get_or_insert_default();
        let has_room = index.has_room(pull.number, template, max);
        let listed = index.0.entry(pull.number).or_default();
        listed.seen = fingerprint(pull);
        if has_room && !listed.templates.contains(template) {
            listed.templates.push(template.clone());
        }
        has_room
    };
    let has_room = server.records.store.update(&repo.lower_case(), take).await?;
    server.tasks.post(&Subject::Reviews(repo.clone()), None).await?;
    Ok(has_room)
}

/// After a push to the default branch, which may have removed a template or its `review`.
pub(crate) async fn reread_templates(server: &Coordinator, repo: &RepoName) -> Result<()> {
    for number in server.records.review_index(repo).await?.0.keys() {
        tell_pull(server, repo, *number, Message::TemplatesChanged).await?;
    }
    Ok(())
}

/// It never fails, since the task engine would try less and less often.
pub(crate) async fn sweep(server: &Coordinator, repo: &RepoName) -> Result<Next> {
    Ok(wake_boards(server, repo).await.unwrap_or_else(|error| {
        tracing::warn!(%repo, "the review stacks were not swept: {error:#}");
        Next::After(SWEEP_EVERY)
    }))
}

async fn wake_boards(server: &Coordinator, repo: &RepoName) -> Result<Next> {
    let index = server.records.review_index(repo).await?;
    if index.0.is_empty() {
        return Ok(Next::Done);
    }
    let (forge, name) = server.github(repo).await?;
    let open = forge.open_pulls(&name).await?;
    let now = server.clock.now();
    for (number, listed) in &index.0 {
        let has_changed = open.iter().find(|pull| pull.number == *number).and_then(fingerprint) != listed.seen;
        let is_due = listed.due.is_some_and(|due| due <= now);
        let has_room = listed.waits_for.iter().any(|(template, max)| index.has_room(*number, template, *max));
        if has_changed || is_due || has_room {
            reread_pull(server, repo, *number).await?;
        }
    }
    Ok(Next::After(SWEEP_EVERY))
}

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
            let all = board::review_stacks(records, &repo.parse()?, pull).await?;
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
