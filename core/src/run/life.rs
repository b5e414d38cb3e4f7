//! What a pull request does to a stack's files.

use serde::{Deserialize, Serialize};

use crate::config::Settings;

/// What a pull request does to a stack's files.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Life {
    #[default]
    Kept,
    /// It adds them, and no rule on the default branch would create the stack.
    New(AfterMerge),
    Removed,
    /// It removes them, and adds the same under another name.
    Renamed,
}

/// What the pull request's own `stackturn.yaml` says of a stack that it adds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AfterMerge {
    NotCreated,
    CreatedByFirstRun,
    CreatedAndDeployed,
}

impl Life {
    pub fn is_kept(&self) -> bool {
        *self == Self::Kept
    }

    /// `present` are the default branch's settings for the stack, and `next` the pull request's.
    pub fn of_added(present: &Settings, next: &Settings) -> Self {
        if present.create {
            Self::Kept
        } else if !next.create {
            Self::New(AfterMerge::NotCreated)
        } else if next.deploy.on_merge() {
            Self::New(AfterMerge::CreatedAndDeployed)
        } else {
            Self::New(AfterMerge::CreatedByFirstRun)
        }
    }
}
