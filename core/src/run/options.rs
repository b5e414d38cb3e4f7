//! What a run was asked to do, beyond its operation.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Op, Outcome};
use crate::{CommitSha, RunId, rules::lifecycle::Life};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Options {
    pub targets: Vec<String>,
    #[serde(skip_serializing_if = "Flags::is_empty")]
    pub flags: Flags,
    /// Of these and the next, only the keys outlast the run.
    pub config: BTreeMap<String, String>,
    /// Each value is sealed with the workers' token.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub secret_config: BTreeMap<String, String>,
    /// For `recover`: forget pending creates, and clear a Pulumi lock of unknown origin.
    pub confirm: bool,
    pub adopt: Vec<(String, String)>,
    /// The run whose change set was reviewed. With none, any change may deploy.
    pub reviewed: Option<RunId>,
    /// The run whose guarded changes were confirmed.
    pub confirmed: Option<RunId>,
    /// For a merge deploy: who let it go ahead after it was held or had failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub released_by: Option<String>,
    /// The GitHub user who asked for it, if it is a merge deploy or comes from the dashboard.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub asked_by: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_from_dashboard: bool,
    /// No one has asked for this preview or drift check, so it gives way to all other runs.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_repeat: bool,
    /// For a merge deploy that only takes back what a pull request has deployed and given up.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_undo: bool,
    /// For a preview that runs no program, and only reads from the state which stacks this one reads.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub only_finds_reads: bool,
    /// For an `up` that puts drifted resources back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repair: Option<Repair>,
    /// What the run's pull request does to the stack's files.
    #[serde(skip_serializing_if = "Life::is_kept")]
    pub life: Life,
    /// For the deploy or the teardown of a review stack.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub review: Option<ReviewRun>,
    /// For a `destroy` that takes the stack itself off the backend.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub removal: Option<Removal>,
    /// Set if it is only to run `hooks.on_failure`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<FailedRun>,
}

/// What `hooks.on_failure` is told.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FailedRun {
    pub op: Op,
    pub outcome: Outcome,
    pub message: String,
    pub actor: String,
    pub commit: CommitSha,
    pub link: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ReviewRun {
    /// The message in the stack's history which shows that it was created for this pull request.
    pub mark: String,
    /// An earlier run found the name free, and went on to create the stack.
    pub may_exist: bool,
    /// The resources that outlive a teardown are on record.
    pub knows_retained: bool,
    /// [`crate::report::Report::backend`] of its last deploy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backend: Option<String>,
    /// A teardown has failed before.
    pub is_retry: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Removal {
    /// It deletes no resource.
    IfEmpty,
    AfterDestroy,
}

impl Options {
    /// Whether the run only counts the resources of a stack whose files a pull request deletes.
    pub fn only_counts(&self, op: Op) -> bool {
        op == Op::Preview && self.life == Life::Removed
    }

    pub fn has_config(&self) -> bool {
        !self.config.is_empty() || !self.secret_config.is_empty()
    }

    pub fn erase_config_values(&mut self) {
        for value in self.config.values_mut().chain(self.secret_config.values_mut()) {
            value.clear();
        }
    }

    /// Whether it is a repair that no person has asked for.
    pub fn is_automatic_repair(&self) -> bool {
        self.repair.as_ref().is_some_and(|repair| repair.is_automatic)
    }

    /// False where the state or a hook is all that the run needs.
    pub fn needs_program(&self, op: Op) -> bool {
        !self.only_counts(op)
            && !self.only_finds_reads
            && self.removal != Some(Removal::IfEmpty)
            && self.failure.is_none()
    }
}

/// Pulumi's options that change what `preview` and `up` do, so that both must have the same.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Flags {
    pub refresh: bool,
    pub replace: BTreeSet<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Repair {
    /// No person asked for it.
    pub is_automatic: bool,
    /// The resources whose guarded changes were confirmed.
    pub confirmed: Vec<String>,
    /// A resource is created again, so those that hold its id must follow.
    pub with_dependents: bool,
    /// A refresh, or a repair that failed, has written the drift into the state, which therefore differs from the code.
    pub follows_failure: bool,
}

impl Flags {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// As a comment's command takes them, each after a space.
    pub fn as_typed(&self) -> String {
        let mut text = String::new();
        if self.refresh {
            text += " --refresh";
        }
        for urn in &self.replace {
            let quote = if urn.contains(char::is_whitespace) { "\"" } else { "" };
            text += &format!(" --replace {quote}{urn}{quote}");
        }
        text
    }
}
