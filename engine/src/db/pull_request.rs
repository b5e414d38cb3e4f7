//! A pull request's record as it is stored.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use stackturn_core::{
    CommitSha, RepoName, RunId, StackId, StackRef, Timestamp,
    consent::{Proposal, Yes},
    gates::{PullRequest, PullState},
    record::Record,
    review_stacks::{ReviewStacks, Step},
    rules::preview::Decision,
    run::{Actor, Ending, PullId, Run},
    text::prose,
};

use super::pull_readers::Readers;
use crate::Records;

/// Far more than a webhook's redelivery can lag behind. Beyond it, runs' ids still keep a command from repeating.
const REMEMBERED: usize = 300;
/// What the key of a command's comment starts with.
pub const COMMAND_KEY: &str = "comment-";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PullRecord {
    pub revision: u64,
    /// As last read.
    pub pull: Option<PullRequest>,
    /// Set, to the record's revision at the time, while it is due to be read once more.
    pub look_again: Option<u64>,
    /// Counts the heads that it has had.
    pub generation: u64,
    /// The commit of a fork that someone with write access has named.
    pub vouched: Option<CommitSha>,
    /// For a merge group, the commit that it is built on.
    pub group_base: Option<CommitSha>,
    pub entries: Vec<Entry>,
    pub notes: Vec<String>,
    pub errors: Vec<String>,
    /// When the comment first showed each run's result, by GitHub's clock.
    pub published: BTreeMap<RunId, Timestamp>,
    /// The newest commands and the newest other messages, oldest first. See [`Self::first_time`].
    handled: Vec<String>,
    /// The keys of the stacks whose claims have refused one of its commands.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    waiting_for: BTreeSet<String>,
    /// Decided, and still to be done.
    pub to_start: Vec<RunId>,
    pub to_stop: Vec<(RunId, Ending)>,
    pub requests: Vec<Request>,
    pub replies: Vec<Reply>,
    pub shown: Shown,
    /// The stacks that it has deployed or destroyed, until it has been seen to what its merge or its end means for them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub changed: Vec<StackRef>,
    /// Who has ended its claim on each of those, by the stack's key.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub unlocked_by: BTreeMap<String, Actor>,
    /// The previews of promotions, rollbacks and resumes that no command has taken up yet, by their stacks' keys.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub offers: BTreeMap<String, Offered>,
    #[serde(skip_serializing_if = "Reviews::is_empty")]
    pub reviews: Reviews,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reviews {
    pub all: ReviewStacks,
    pub running: Option<(RunId, Step)>,
    /// The templates that had no room at the last look.
    pub full: Vec<StackId>,
    /// The repository's index may have an entry for it.
    pub is_listed: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Offered {
    pub run: RunId,
    /// The key of the reply that shows it.
    pub reply: String,
}

impl Reviews {
    pub fn is_empty(&self) -> bool {
        self.all.stacks.is_empty()
    }
}

impl Record for PullRecord {
    const KIND: &'static str = "board";
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// With the folder that the pull request gives it.
    pub stack: StackRef,
    pub reason: String,
    pub idle: Option<Idle>,
    pub preview: Option<RunId>,
    /// The preview replaces one that a deploy outdated.
    pub outdated: bool,
    /// Its last state change, and whether a preview or a new head has come since.
    pub change: Option<RunId>,
    pub previewed_since: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub compared: Option<Compared>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub readers: Option<Readers>,
}

/// A preview for which it has been decided whether its base is previewed too.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Compared {
    pub preview: RunId,
    /// Other pull requests may share it. Nothing waits for it.
    pub base: Option<RunId>,
}

impl Entry {
    pub fn new(stack: &StackRef, reason: &str) -> Self {
        Self {
            stack: stack.clone(),
            reason: reason.to_owned(),
            idle: None,
            preview: None,
            outdated: false,
            change: None,
            previewed_since: false,
            compared: None,
            readers: None,
        }
    }
    /// `None` until those of its present preview have been found.
    pub fn present_readers(&self) -> Option<&Readers> {
        self.readers.as_ref().filter(|readers| self.preview.as_ref() == Some(&readers.preview))
    }

    pub fn knows_readers(&self) -> bool {
        self.preview.is_none() || self.present_readers().is_some()
    }

    pub fn is_compared(&self) -> bool {
        self.compared.as_ref().map(|compared| &compared.preview) == self.preview.as_ref()
    }

    pub fn base_preview(&self) -> Option<&RunId> {
        self.compared.as_ref().filter(|_| self.is_compared())?.base.as_ref()
    }
}

/// Why an entry has no preview.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]

pub struct Idle {
    pub words: String,
    pub holds_up_check: bool,
}

impl Idle {
    pub fn after(decision: Decision) -> Option<Self> {
        match decision {
            Decision::Preview => None,
            Decision::Exempt(words) => Some(Self { words, holds_up_check: false }),
            Decision::Wait(words) => Some(Self { words, holds_up_check: true }),
        }
    }
}

/// A command or a merge that gets a reply once its runs have ended.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub key: String,
    pub title: String,
    pub runs: Vec<RunId>,
    /// Stacks that it left out, and why.
    pub left_out: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    pub key: String,
    pub markdown: String,
    /// A workflow's job that gives it fails.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_refusal: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Shown {
    pub comment: Option<u64>,
    pub comment_digest: String,
    /// A digest of each row whose deletes and findings are in further comments.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub listed: BTreeSet<String>,
    /// The check that is in progress.
    pub check: Option<(CommitSha, u64)>,
    pub check_digest: String,
    /// Of what the comment and the check were last made from. While it stays the same, GitHub is asked nothing.
    pub source_digest: String,
    /// Progress edits since something new began, and the time of the last.
    pub edits: u32,
    pub edited: Timestamp,
}

impl PullRecord {
    pub fn id(repo: &RepoName, name: impl std::fmt::Display) -> String {
        format!("{}#{name}", repo.lower_case())
    }

    pub fn find(&self, stack: &StackRef) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.stack == *stack)
    }

    /// The stack's entry, which is added if it has none.
    pub fn entry(&mut self, stack: &StackRef, reason: &str) -> &mut Entry {
        let place = self.entries.iter().position(|entry| entry.stack == *stack).unwrap_or(self.entries.len());
        if place == self.entries.len() {
            self.entries.push(Entry::new(stack, reason));
        }
        &mut self.entries[place]
    }

    pub fn previews(&self) -> Vec<RunId> {
        self.entries.iter().filter_map(|entry| entry.preview.clone()).collect()
    }

    pub fn base_previews(&self) -> Vec<RunId> {
        self.entries.iter().filter_map(|entry| entry.base_preview().cloned()).collect()
    }

    /// Those of the stacks that read its own, which may be in other repositories.
    pub fn reader_previews(&self) -> Vec<RunId> {
        let mut ids: Vec<_> = self.entries.iter().flat_map(|entry| &entry.readers).flat_map(Readers::runs).collect();
        ids.sort();
        ids.dedup();
        ids
    }

    pub fn changes(&self) -> Vec<RunId> {
        self.entries.iter().filter_map(|entry| entry.change.clone()).collect()
    }

    /// Every run that it shows or waits for.
    pub fn runs(&self) -> Vec<RunId> {
        let mut ids = [self.previews(), self.changes()].concat();
        ids.extend(self.requests.iter().flat_map(|request| request.runs.clone()));
        ids.extend(self.reviews.running.iter().map(|(id, _)| id.clone()));
        ids.sort();
        ids.dedup();
        ids
    }

    pub fn set_change(&mut self, run: &Run) {
        let entry = self.entry(&run.located(), &run.reason);
        entry.change = Some(run.id.clone());
        entry.previewed_since = false;
        self.shown.edits = 0;
    }

    /// From when the comment has shown this run's result.
    pub fn shown_since(&self, run: &RunId) -> Option<Timestamp> {
        self.published.get(run).copied()
    }

    /// Whether the comment showed this run's result by the time `at`.
    pub fn had_shown(&self, run: &RunId, at: Timestamp) -> bool {
        Yes::At(at).covers(Proposal::shown_since(self.shown_since(run)))
    }

    /// Whether the run deploys a branch over the change of this pull request, which is still open.
    pub fn is_undone_by(&self, run: &Run) -> bool {
        run.kind.is_undo() && self.pull.as_ref().is_some_and(|pull| pull.state == PullState::Open)
    }

    pub fn is_unvouched(&self, pull: &PullRequest) -> bool {
        pull.fork && pull.state == PullState::Open && self.vouched.as_ref() != Some(&pull.head)
    }

    pub fn has_handled(&self, key: &str) -> bool {
        self.handled.iter().any(|handled| handled == key)
    }

    /// True the first time. Only commands push out commands, since one merge can bring a message for each stack.
    pub fn first_time(&mut self, key: &str) -> bool {
        if self.has_handled(key) {
            return false;
        }
        let is_same_kind = |other: &String| other.starts_with(COMMAND_KEY) == key.starts_with(COMMAND_KEY);
        if self.handled.iter().filter(|other| is_same_kind(other)).count() >= REMEMBERED
            && let Some(oldest) = self.handled.iter().position(is_same_kind)
        {
            self.handled.remove(oldest);
        }
        self.handled.push(key.to_owned());
        true
    }

    /// Notes that another's claim on the stack has refused a command.
    pub fn start_waiting(&mut self, stack: &StackRef) {
        self.waiting_for.insert(stack.key());
    }

    /// True if it was waiting.
    pub fn stop_waiting(&mut self, stack: &StackRef) -> bool {
        self.waiting_for.remove(&stack.key())
    }

    /// Says one of our sentences in a comment of its own.
    pub fn announce(&mut self, sentence: &str) {
        let key = format!("notice-{}-{}", self.revision, self.replies.len());
        self.reply(&key, prose(sentence));
    }

    pub fn reply(&mut self, key: &str, markdown: String) {
        self.replies.push(Reply { key: key.to_owned(), markdown, is_refusal: false });
    }

    pub fn refuse(&mut self, key: &str, markdown: String) {
        self.replies.push(Reply { key: key.to_owned(), markdown, is_refusal: true });
    }
}

/// The StackReferences that the last previews of these pull requests saw.
pub async fn previewed_references(
    records: &Records,
    repo: &RepoName,
    pulls: &[u64],
) -> Result<BTreeMap<StackRef, BTreeSet<String>>> {
    let mut references = BTreeMap::new();
    for number in pulls {
        for run in records.runs(records.pull_record(repo, *number).await?.previews()).await? {
            let report = records.report(&run).await?.unwrap_or_default();
            references.insert(run.stack, report.references);
        }
    }
    Ok(references)
}

/// As of our last look.
pub async fn is_closed(records: &Records, id: &PullId) -> Result<bool> {
    let record: PullRecord = records.store.get(&PullRecord::id(&id.repo, id.number)).await?.unwrap_or_default();
    Ok(record.pull.is_some_and(|pull| pull.state != PullState::Open))
}

pub async fn review_stacks(records: &Records, repo: &RepoName, number: u64) -> Result<ReviewStacks> {
    let record: PullRecord = records.store.get(&PullRecord::id(repo, number)).await?.unwrap_or_default();
    Ok(record.reviews.all)
}

impl Records {
    pub async fn pull_record(&self, repo: &RepoName, number: u64) -> Result<PullRecord> {
        self.recall_pull(number).await?;
        Ok(self.store.get(&PullRecord::id(repo, number)).await?.unwrap_or_default())
    }

    /// A merge group has the number 0, and nothing to recall.
    pub async fn recall_pull(&self, number: u64) -> Result<()> {
        match &self.recall {
            Some(recall) if number != 0 => recall.recall_pull(number).await,
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stack(number: usize) -> StackRef {
        StackRef { id: format!("app/s{number}").parse().unwrap(), dir: "app".into() }
    }

    #[test]
    fn news_of_many_stacks_pushes_out_neither_a_command_nor_a_wait() {
        let mut record = PullRecord::default();
        assert!(record.first_time("comment-1"));
        for number in 0..1000 {
            record.start_waiting(&stack(number));
            record.first_time(&format!("shows {number}"));
        }
        assert!(!record.first_time("comment-1"));
        assert!((0..1000).all(|number| record.stop_waiting(&stack(number))));
        assert!(!record.stop_waiting(&stack(0)));
    }

    #[test]
    fn a_wait_that_version_0_2_0_has_stored_ends_once() {
        let stored = br#"{"v": 1, "data": {"entries": [], "handled": ["waits app/s0@app"]}}"#;
        let mut record: PullRecord = stackturn_core::record::decode_record(stored).unwrap();
        assert_eq!([record.stop_waiting(&stack(0)), record.stop_waiting(&stack(0))], [true, false]);
    }
}
