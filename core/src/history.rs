//! A stack's history as Pulumi keeps it, and the notes that Stackturn adds to its entries.
//!
//! The state does not say who created a resource, or what a refresh has changed. The history is the one place for that
//! which every front door reads, which only a deploy's credentials can write, and which also has what people have done
//! with Pulumi itself.

use serde::{Deserialize, Serialize};

use crate::{
    changes::{Change, ChangeOp, Counts, mark},
    stored_secrets::StoredSecrets,
};

const PREFIX: &str = "stackturn ";
/// Keeps a note within a few kilobytes.
const MOST_RESOURCES: usize = 300;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Update {
    pub kind: UpdateKind,
    pub succeeded: bool,
    /// It had `--target`.
    pub is_partial: bool,
    pub message: String,
    pub counts: Counts,
    /// `None` if it was made without Stackturn, or by a version before 0.3.0.
    pub note: Option<Note>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum UpdateKind {
    Up,
    Refresh,
    Destroy,
    /// Such as `pulumi import`.
    Other,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Note {
    /// On an `up` of a pull request's code, from the preview just before it.
    PullDeploy { created: Resources, adopted: Resources, is_partial: bool },
    /// On any other `up`.
    Deploy { is_partial: bool },
    /// An entry of its own, with what could be known only after the entry before it.
    Afterword { refreshed: Option<Refreshed>, secrets: Option<StoredSecrets> },
}

/// What a refresh has written into the state.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refreshed {
    pub gone: Resources,
    pub changed: Resources,
}

/// Some resources, each by a mark of its URN.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Resources {
    Listed(Vec<String>),
    /// They were too many, or no one has noted them.
    Unknown,
}

/// Whether a resource is among some.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Among {
    No,
    Perhaps,
    Yes,
}

impl Resources {
    fn of(changes: &[Change], is_wanted: impl Fn(&Change) -> bool) -> Self {
        let marks: Vec<_> =
            changes.iter().filter(|change| is_wanted(change)).map(|change| mark(&[&change.urn])).collect();
        if marks.len() > MOST_RESOURCES { Self::Unknown } else { Self::Listed(marks) }
    }

    pub fn has(&self, urn: &str) -> Among {
        match self {
            Self::Listed(marks) if marks.contains(&mark(&[urn])) => Among::Yes,
            Self::Listed(_) => Among::No,
            Self::Unknown => Among::Perhaps,
        }
    }
}

impl Refreshed {
    /// `None` if the refresh has changed nothing.
    pub fn of(changes: &[Change]) -> Option<Self> {
        if changes.is_empty() {
            return None;
        }
        Some(Self {
            gone: Resources::of(changes, |change| change.op == ChangeOp::Delete),
            changed: Resources::of(changes, |change| change.op != ChangeOp::Delete),
        })
    }
}

impl Note {
    /// A renamed resource counts as adopted, since the branch would delete it under its new name.
    pub fn pull_deploy(previewed: &[Change], is_partial: bool) -> Self {
        let is_new = |change: &Change| matches!(change.op, ChangeOp::Create | ChangeOp::Replace) && !change.adopts();
        let is_adopted = |change: &Change| !is_new(change) && (change.adopts() || change.is_renamed());
        Self::PullDeploy {
            created: Resources::of(previewed, is_new),
            adopted: Resources::of(previewed, is_adopted),
            is_partial,
        }
    }

    pub fn to_text(&self) -> String {
        format!("{PREFIX}{}", serde_json::json!(self))
    }

    pub fn from_text(text: &str) -> Option<Self> {
        serde_json::from_str(text.strip_prefix(PREFIX)?).ok()
    }

    pub fn is_partial(&self) -> bool {
        match self {
            Self::PullDeploy { is_partial, .. } | Self::Deploy { is_partial } => *is_partial,
            Self::Afterword { .. } => true,
        }
    }
}

impl Update {
    pub fn count(&self, op: ChangeOp) -> usize {
        self.counts.0.get(&op).copied().unwrap_or(0)
    }

    /// After it, the state was just what some code asked for, whatever had happened before.
    pub fn is_fresh_start(&self) -> bool {
        matches!(self.kind, UpdateKind::Up | UpdateKind::Destroy) && self.succeeded && !self.is_partial
    }

    /// The same, and that code was no open pull request's.
    pub fn is_settled_start(&self) -> bool {
        self.is_fresh_start() && !matches!(self.note, Some(Note::PullDeploy { .. }))
    }
}
