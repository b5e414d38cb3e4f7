//! Which of a repository's pull requests have review stacks. One record holds them all, so that `max` is exact.
//!
//! A pull request is listed before its stack is created, and for as long as anything of that may exist.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use stackturn_core::{
    RepoName, StackId, Timestamp, digest,
    gates::{PullRequest, PullState},
    record::Record,
};

use crate::Records;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ReviewIndex(pub BTreeMap<u64, ListedPull>);

impl Record for ReviewIndex {
    const KIND: &'static str = "review-stacks";
    const LISTED: bool = true;
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ListedPull {
    /// The templates of its review stacks.
    pub templates: Vec<StackId>,
    /// Those that had no room, each with its `max`.
    pub waits_for: Vec<(StackId, usize)>,
    pub due: Option<Timestamp>,
    /// The [`fingerprint`] that its record has seen.
    pub seen: Option<String>,
    /// How many of its teardowns have failed or left something.
    pub troubles: usize,
}

/// `None` for one that is not open.
pub fn fingerprint(pull: &PullRequest) -> Option<String> {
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
    pub async fn review_index(&self, repo: &RepoName) -> Result<ReviewIndex> {
        Ok(self.store.get(&repo.lower_case()).await?.unwrap_or_default())
    }

    /// With no entry, it takes the pull request off the list.
    pub async fn list_reviews(&self, repo: &RepoName, number: u64, entry: Option<&ListedPull>) -> Result<()> {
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
