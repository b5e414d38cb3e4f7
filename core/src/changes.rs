//! What a preview would change, and the comparison behind "what was reviewed is what deploys".

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::digest;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ChangeOp {
    Create,
    Import,
    Update,
    Replace,
    Delete,
}

impl ChangeOp {
    pub fn is_destructive(self) -> bool {
        matches!(self, Self::Replace | Self::Delete)
    }

    pub fn name_as_drift(self) -> &'static str {
        if self == Self::Delete { "gone" } else { "changed" }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Import => "import",
            Self::Update => "update",
            Self::Replace => "replace",
            Self::Delete => "delete",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    pub urn: String,
    pub op: ChangeOp,
    /// The properties that force a replacement.
    pub forced_by: Vec<String>,
    pub properties: Vec<PropertyChange>,
    /// It needs `--confirm`: it deletes, replaces or re-creates a resource that holds data, or it has a `doubt`.
    pub guarded: bool,
    /// The real resource outlives this delete or replacement, because it has `retainOnDelete`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub retained: bool,
    /// It creates a resource that the state has, and that a refresh has found gone.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub recreated: bool,
    /// Before this update or replacement, it imports a resource that exists already.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub imported: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub doubt: Option<Doubt>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub remarks: BTreeSet<Remark>,
    /// The resources whose replacement forces this one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub follows: Vec<String>,
}

/// What tells one kind of delete or replacement from another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Remark {
    /// The old resource goes before the new one is created. On a delete, the new one was then not created.
    DeletedFirst,
    /// What is deleted is only the copy that an earlier replacement has left behind.
    OldCopy,
    /// Such a copy is deleted besides this change.
    OldCopyToo,
    /// It has `deletedWith`, and goes with the resource that this names.
    DeletedWithAnother,
    Tainted,
    /// It is a component or a provider, and so stands for nothing in a cloud.
    Abstract,
}

/// Why a change needs a person's word, whatever the resource's type.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Doubt {
    /// It was imported or renamed, so it existed before the change that is now taken back.
    Adopted,
    /// Something was imported without Stackturn since the branch was last deployed.
    MayBeAdopted,
    /// A repair or an undo would delete it, and the pull request is not known to have created it.
    NotItsOwn,
    /// It holds data, and a refresh without Stackturn has found something gone.
    MayBeLost,
    /// It has `protect`, which `--ignore-protect` overrules.
    Protected,
    /// A promotion would delete or replace it, and no earlier stage went through that.
    Untried,
}

impl Doubt {
    /// What follows the resource's name.
    pub fn words(self) -> &'static str {
        match self {
            Self::Adopted => "it existed before it was imported or renamed (to keep it, merge code that has it)",
            Self::MayBeAdopted => "it may have been imported by hand",
            Self::NotItsOwn => "no one has confirmed that",
            Self::MayBeLost => "a refresh has found a resource gone, which may be this one",
            Self::Protected => "it is protected",
            Self::Untried => "no earlier stage went through that",
        }
    }
}

/// What stands for a value that a preview cannot know.
pub const UNKNOWN: &str = "[known after deploy]";
/// The path under which a change of the URN is shown.
pub(crate) const RENAMED: &str = "(renamed)";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PropertyChange {
    pub path: String,
    pub old: Option<Value>,
    pub new: Option<Value>,
}

/// A URN's type and name, from `urn:pulumi:STACK::PROJECT::PARENT$TYPE::NAME`.
pub fn kind_and_name(urn: &str) -> (&str, &str) {
    match urn.splitn(4, "::").collect::<Vec<_>>()[..] {
        [_, _, kinds, name] => (kinds.rsplit('$').next().unwrap_or(kinds), name),
        _ => ("", urn),
    }
}

impl Change {
    /// With no details.
    pub fn new(urn: String, op: ChangeOp) -> Self {
        Self {
            urn,
            op,
            forced_by: Vec::new(),
            properties: Vec::new(),
            guarded: false,
            retained: false,
            recreated: false,
            imported: false,
            doubt: None,
            remarks: BTreeSet::new(),
            follows: Vec::new(),
        }
    }

    /// Whether it deletes or replaces anything.
    pub fn is_destructive(&self) -> bool {
        self.op.is_destructive() || self.remarks.contains(&Remark::OldCopyToo)
    }

    pub(crate) fn is_only_old_copy(&self) -> bool {
        self.remarks.contains(&Remark::OldCopy)
    }

    /// How a delete or a replacement goes, in phrases that follow the resource's name.
    pub fn manner(&self) -> Vec<&'static str> {
        let mut phrases = Vec::new();
        for remark in &self.remarks {
            phrases.push(match remark {
                Remark::DeletedFirst if self.op == ChangeOp::Delete => {
                    "it was to be replaced, and no new one was created"
                }
                // Nothing real is deleted then.
                Remark::DeletedFirst if self.retained || self.remarks.contains(&Remark::Abstract) => continue,
                Remark::DeletedFirst => "the old one is deleted before the new one is created",
                Remark::OldCopy => "an earlier replacement has left this copy behind, and the present one stays",
                Remark::OldCopyToo => "the old copy that an earlier replacement has left behind is deleted too",
                Remark::DeletedWithAnother => "it goes with the resource that its `deletedWith` names",
                Remark::Tainted => "it is tainted",
                Remark::Abstract => "it is a component or a provider, and no real resource itself",
            });
        }
        phrases
    }

    /// Whether it brings a resource into the stack that the stack did not create.
    pub fn adopts(&self) -> bool {
        self.imported || self.op == ChangeOp::Import
    }

    pub fn is_renamed(&self) -> bool {
        self.properties.iter().any(|property| property.path == RENAMED)
    }

    /// Why it is guarded, in a word or two.
    pub fn guard_label(&self) -> &'static str {
        if self.doubt.is_some() { "guarded" } else { "holds data" }
    }

    pub fn kind(&self) -> &str {
        kind_and_name(&self.urn).0
    }

    pub fn verb(&self) -> &'static str {
        match self.op {
            _ if self.recreated => "re-create",
            ChangeOp::Update if self.imported => "import and update",
            ChangeOp::Replace if self.imported => "replace by import",
            ChangeOp::Replace if self.remarks.contains(&Remark::DeletedFirst) => "delete first, then replace",
            ChangeOp::Delete if self.is_only_old_copy() => "delete the old copy of",
            op => op.name(),
        }
    }

    /// One mark for the operation, and one for each changed path.
    fn marks(&self) -> impl Iterator<Item = String> {
        let paths = self.properties.iter().map(|property| property.path.as_str());
        let ways = [
            (self.imported, "(imported)"),
            (self.remarks.contains(&Remark::DeletedFirst), "(deleted first)"),
            (self.remarks.contains(&Remark::OldCopyToo), "(old copy)"),
        ];
        // A yes to a delete that keeps the real resource, or takes only an old copy, is none to the full delete.
        let operation = match self.op {
            _ if self.is_only_old_copy() => "(only the old copy)",
            _ if self.retained => "(retained)",
            _ => "",
        };
        std::iter::once(operation)
            .chain(ways.into_iter().filter_map(|(applies, way)| applies.then_some(way)))
            .chain(paths)
            .map(|path| mark(&[&self.urn, self.op.name(), path]))
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, name) = kind_and_name(&self.urn);
        write!(f, "{} `{name}` (`{kind}`)", self.verb())
    }
}

/// 72 bits in 12 characters.
pub(crate) fn mark(parts: &[&str]) -> String {
    BASE64_STANDARD.encode(hex::decode(&digest(parts)[..18]).expect("a digest is hex"))
}

/// Each resource's URN, operation and changed paths. Values are compared apart from it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ChangeSet {
    marks: BTreeSet<String>,
    omitted: Option<Omitted>,
}

/// The changes for which a comment had no room. It shows only how many they are, so only the very same ones match.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Omitted {
    pub counts: Counts,
    pub guarded: usize,
    /// One mark of all their operations and paths, and one of all their values.
    paths: String,
    values: String,
}

impl Omitted {
    pub fn of(changes: &[Change]) -> Self {
        let mut paths = BTreeSet::new();
        let mut values = BTreeSet::new();
        for change in changes {
            paths.extend(change.marks());
            for property in &change.properties {
                values.insert(mark(&[&change.urn, &property.path, &serde_json::json!(property.new).to_string()]));
            }
        }
        Self {
            counts: Counts::of(changes),
            guarded: changes.iter().filter(|change| change.guarded).count(),
            paths: digest(paths),
            values: digest(values),
        }
    }
}

impl ChangeSet {
    pub fn of(changes: &[Change]) -> Self {
        Self::with(changes, None)
    }

    pub fn with(listed: &[Change], omitted: Option<Omitted>) -> Self {
        Self { marks: listed.iter().flat_map(Change::marks).collect(), omitted }
    }

    fn is_listed(&self, change: &Change) -> bool {
        change.marks().all(|mark| self.marks.contains(&mark))
    }

    /// What was omitted, and what `fresh` has in its place.
    fn omitted_then_and_now(&self, fresh: &[Change]) -> Option<(&Omitted, Omitted)> {
        let then = self.omitted.as_ref()?;
        let unlisted: Vec<_> = fresh.iter().filter(|change| !self.is_listed(change)).cloned().collect();
        Some((then, Omitted::of(&unlisted)))
    }

    /// The changes in `fresh` that this set does not cover.
    pub fn uncovered<'a>(&self, fresh: &'a [Change]) -> Vec<&'a Change> {
        if let Some((then, now)) = self.omitted_then_and_now(fresh)
            && now.paths == then.paths
            && now.counts == then.counts
            && now.guarded <= then.guarded
        {
            return Vec::new();
        }
        fresh.iter().filter(|change| !self.is_listed(change)).collect()
    }

    pub fn omitted_values_differ(&self, fresh: &[Change]) -> bool {
        self.omitted_then_and_now(fresh).is_some_and(|(then, now)| !now.counts.is_empty() && now.values != then.values)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Counts(pub BTreeMap<ChangeOp, usize>);

impl Counts {
    pub fn of(changes: &[Change]) -> Self {
        let mut counts = BTreeMap::new();
        for change in changes {
            *counts.entry(change.op).or_default() += 1;
            if change.imported && change.op == ChangeOp::Update {
                *counts.entry(ChangeOp::Import).or_default() += 1;
            }
            if change.remarks.contains(&Remark::OldCopyToo) {
                *counts.entry(ChangeOp::Delete).or_default() += 1;
            }
        }
        Self(counts)
    }

    pub fn add(&mut self, other: &Self) {
        for (op, count) in &other.0 {
            *self.0.entry(*op).or_default() += count;
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `2 changed, 1 gone`.
    pub fn describe_drift(&self) -> String {
        let parts: Vec<_> = self.0.iter().map(|(op, count)| format!("{count} {}", op.name_as_drift())).collect();
        if parts.is_empty() { "no drift".into() } else { parts.join(", ") }
    }

    /// `2 to create, 1 to delete`, or once `done`, `2 created, 1 deleted`.
    pub fn describe(&self, done: bool) -> String {
        let parts = self.0.iter().map(|(op, count)| {
            if done {
                format!("{count} {}ed", op.name().trim_end_matches('e'))
            } else {
                format!("{count} to {}", op.name())
            }
        });
        parts.collect::<Vec<_>>().join(", ")
    }
}
