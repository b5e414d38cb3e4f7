//! Everything that a run found out, already free of secrets.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    changes::{Change, ChangeSet, Counts, Omitted, PropertyChange},
    policy::{Finding, FindingKey, Level},
    readers::{Advice, Reader},
    stack_file::Encrypted,
    state::{EditReport, renames::Rename},
    text::{plural, shorten},
};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Report {
    /// The changes were made, not only previewed.
    pub applied: bool,
    /// The changes are what was done to the real resources behind Pulumi's back: `old` is expected, and `new` is real.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_drift: bool,
    pub changes: Vec<Change>,
    /// Set only in the copy that one of the Action's comments keeps, if that has no room for them all.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    pub omitted: Option<Omitted>,
    /// The parent of each changed resource and of its ancestors, by URN.
    pub parents: BTreeMap<String, String>,
    pub output_changes: Vec<PropertyChange>,
    /// The stack's outputs, without any that holds a secret.
    pub outputs: BTreeMap<String, Value>,
    pub errors: Vec<String>,
    /// The resources on which a provider has failed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub failed_resources: Vec<String>,
    /// Nothing has failed, but a provider is still waiting for a resource.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_awaited: bool,
    /// The program has replaced a provider, or given a resource another than the state has.
    #[serde(skip)]
    pub has_other_provider: bool,
    pub warnings: Vec<String>,
    /// The first hundred findings, as text.
    pub policies: Vec<String>,
    /// Pulumi has deployed it all, and only `hooks.after_up` has failed.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_failed_after_up: bool,
    /// Set if Pulumi has done its part, and `hooks.verify` has not passed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verify_failure: Option<VerifyFailure>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<Finding>,
    /// In a comment's copy: it had no room for all those that are open.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[schemars(skip)]
    pub has_more_findings: bool,
    /// For a repair: the drift that it has overwritten, as a diff.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub overwritten: String,
    pub annotations: Vec<Annotation>,
    pub pending: Vec<PendingOperation>,
    /// Pulumi did not stop in time, so it may have left pending operations and its lock.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub was_killed: bool,
    /// The names that the program's StackReferences gave.
    pub references: BTreeSet<String>,
    /// For a preview: a digest of the state that it was compared with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<String>,
    /// The backend lacks the stack, so it was previewed against empty state.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_uncreated: bool,
    /// For a stack whose files a pull request deletes: how many resources it has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unmanaged: Option<usize>,
    /// What the teardown of a review stack has not deleted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub leftovers: Vec<Leftover>,
    /// For the deploy of a review stack: a digest of its backend's address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backend: Option<String>,
    /// For drift: the resources whose change a refresh has written into the state.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub refreshed: BTreeSet<String>,
    /// For an edit of the state, and for its rehearsal, whose `changes` are those of the preview after the edit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub edit: Option<EditReport>,
    /// The deletes that an alias would take away.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub renames: Vec<Rename>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub encrypted: Option<Encrypted>,
    /// The id of each resource that is imported, by URN.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub imports: BTreeMap<String, String>,
    /// Set for the preview of a reader against planned outputs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub advice: Option<Advice>,
    /// This and the next two are not the run's own. They are added for a pull request's comment.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(skip)]
    pub readers: Vec<Reader>,
    #[serde(skip)]
    pub is_finding_readers: bool,
    /// Sentences about other stacks, such as those that manage what this one imports.
    #[serde(skip)]
    pub notes: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum VerifyFailure {
    /// The hook has run to its end.
    Failed,
    /// It was cancelled, has timed out or could not start, which says nothing of the deploy.
    Unfinished,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Leftover {
    pub why: LeftBecause,
    pub urn: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum LeftBecause {
    /// It existed before the stack imported it.
    Imported,
    Protected,
    /// An interrupted update may have created it.
    Pending,
    /// Its delete failed, or something that is left needs it.
    Undeleted,
    /// It has `retainOnDelete`, so it leaves the state and lives on.
    Retained,
}

impl LeftBecause {
    /// What follows the resource's name in a list.
    pub fn suffix(self) -> &'static str {
        match self {
            Self::Imported => ", imported",
            Self::Protected => ", protected",
            Self::Pending => ", perhaps created",
            Self::Undeleted | Self::Retained => "",
        }
    }
}

/// What the state says of one resource.
#[derive(Debug, Clone, Default)]
pub struct Tracked {
    /// The program only reads it.
    pub is_external: bool,
    /// It is a provider or a component, and so stands for nothing in a cloud.
    pub is_abstract: bool,
    pub is_protected: bool,
    pub is_retained: bool,
    /// It was imported, and its code still has the `import` option.
    pub is_imported: bool,
    pub ignore_changes: Vec<String>,
    /// It is a provider that was given more than its version.
    pub is_configured_provider: bool,
    pub has_hooks: bool,
    pub deleted_with: Option<String>,
    pub replaced_with: Vec<String>,
    /// The resources that each property's value comes from. Its own provider is under `provider`.
    pub property_sources: BTreeMap<String, Vec<String>>,
}

impl Tracked {
    pub fn is_managed(&self) -> bool {
        !self.is_external && !self.is_abstract
    }
}

/// A compiler's error, on its line.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Annotation {
    /// From the repository's root.
    pub path: String,
    pub line: u32,
    pub message: String,
}

/// Something that an interrupted update began, with an unknown result.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PendingOperation {
    /// `creating`, `updating`, `deleting` and the like.
    pub action: String,
    pub urn: String,
}

impl fmt::Display for PendingOperation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.action, self.urn)
    }
}

impl Report {
    pub fn failure(error: impl Into<String>) -> Self {
        Self { errors: vec![error.into()], ..Self::default() }
    }

    /// For a state change: whether the stack needs `recover` now.
    pub fn is_unsettled(&self) -> bool {
        self.was_killed || !self.pending.is_empty()
    }

    pub fn counts(&self) -> Counts {
        let mut counts = Counts::of(&self.changes);
        if let Some(omitted) = &self.omitted {
            counts.add(&omitted.counts);
        }
        counts
    }

    /// What someone who has read it has agreed to.
    pub fn change_set(&self) -> ChangeSet {
        ChangeSet::with(&self.changes, self.omitted.clone())
    }

    pub fn has_changes(&self) -> bool {
        !self.changes.is_empty() || self.omitted.is_some() || !self.output_changes.is_empty()
    }

    pub fn guarded(&self) -> impl Iterator<Item = &Change> {
        self.changes.iter().filter(|change| change.guarded)
    }

    pub fn breaks_policy(&self) -> bool {
        self.findings.iter().any(Finding::is_open)
    }

    /// The open ones come first. It includes the accepted ones of a deploy, during which their rules were advisory.
    pub fn mandatory_findings(&self) -> Vec<FindingKey> {
        let mut mandatory: Vec<_> = self
            .findings
            .iter()
            .filter(|finding| finding.level == Level::Mandatory || finding.accepted_by.is_some())
            .collect();
        mandatory.sort_by_key(|finding| !finding.is_open());
        mandatory.into_iter().map(Finding::key).collect()
    }

    /// The sentence that says most about why it failed.
    pub fn headline(&self) -> String {
        let error = self.errors.first().map_or("", String::as_str);
        let lines: Vec<_> = error.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
        let place = if error.contains("Traceback (most recent call last):") {
            lines.len() - 1
        } else {
            // A line that ends in a colon only introduces the error.
            lines.iter().position(|line| !line.ends_with(':')).unwrap_or(0)
        };
        let Some(first) = lines.get(place) else { return String::new() };
        let mut headline = first.trim_start_matches("error: ").to_owned();
        if let Some(reason) =
            lines.get(place + 1).filter(|line| line.starts_with("because ") || line.starts_with("as "))
        {
            headline += &format!(" {reason}");
        }
        headline
    }

    /// As many of its errors as fit into `room` bytes, the last of them without its middle.
    pub fn errors_within(&self, room: usize) -> String {
        let mut text = String::new();
        for error in &self.errors {
            if !text.is_empty() {
                text += "\n\n";
            }
            let left = room.saturating_sub(text.len());
            if error.len() > left {
                return text + &shorten(error, left);
            }
            text += error;
        }
        text
    }

    /// The counts in words. Only for a run that succeeded: a failed one's are partial.
    pub fn describe(&self) -> String {
        if let Some(edit) = self.edit.as_ref().filter(|_| self.applied) {
            return plural(edit.steps.len(), "change") + " to the state";
        }
        match self.unmanaged {
            Some(0) => return "removed, and empty".into(),
            Some(count) => return format!("removed, leaving {}", plural(count, "resource")),
            None => {}
        }
        match (self.counts(), self.output_changes.len()) {
            (counts, _) if self.is_drift => counts.describe_drift(),
            (counts, _) if !counts.is_empty() => counts.describe(self.applied),
            (_, 0) => "no changes".into(),
            (_, _) => "outputs only".into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_headline_holds_the_error() {
        let cases = [
            ("error: no such bucket\nmore", "no such bucket"),
            ("Running program 'a' failed with an unhandled exception:\nError: boom\n    at main", "Error: boom"),
            ("Program failed:\nTraceback (most recent call last):\n  File \"a.py\"\nKeyError: 'x'\n", "KeyError: 'x'"),
            ("it failed:", "it failed:"),
        ];
        for (error, expected) in cases {
            assert_eq!(Report::failure(error).headline(), expected);
        }
    }
}
