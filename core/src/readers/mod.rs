//! Readers: the stacks that read another's outputs through a StackReference.

pub mod advice;
pub mod planned;
pub mod stale;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    changes::Counts,
    diff::diff_within,
    report::Report,
    text::{clip, shorten},
};
use advice::Advice;

/// How many readers one pull request previews.
pub const MAX_PREVIEWS: usize = 20;
const DIFF_ROOM: usize = 2000;

/// One reader, as the comment on the stack that it reads has it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Reader {
    /// `project/stack`, and its repository if that is another.
    pub name: String,
    pub effect: Effect,
    /// The pull request changes the reader too, and this is the effect on that code.
    pub is_proposed: bool,
    pub link: Option<String>,
    /// Who has said that its harm is meant.
    pub accepted_by: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    /// A destroy would take all the outputs away.
    LosesOutputs,
    /// Its state could not be read, so it may be no reader at all.
    Unread,
    Previewing,
    /// With why, as a sentence.
    NotKnown(String),
    /// With the error, if it may be shown.
    Fails(Option<String>),
    Changes {
        counts: Counts,
        changes_outputs: bool,
        loses_data: bool,
        /// Empty if it may not be shown.
        diff: String,
        /// It leaves out what follows from the outputs that are not known yet.
        is_partial: bool,
    },
}

impl Effect {
    /// From the report of a reader's preview. Without `shows_details`, it has no name and no value of the reader's.
    pub fn of(report: &Report, shows_details: bool) -> Self {
        let not_known = |why: &str| Self::NotKnown(why.into());
        match report.advice {
            None => not_known("Its preview could not run."),
            Some(Advice::FailsAnyway) => not_known("Its preview fails even without this change."),
            Some(Advice::NeedsValues) => not_known("Its preview fails while an output is not known."),
            Some(Advice::OnCloud) => not_known("Pulumi Cloud cannot preview a stack against planned outputs."),
            Some(Advice::Fails) => Self::Fails(shows_details.then(|| shorten(&report.errors.join("\n"), DIFF_ROOM))),
            Some(advice @ (Advice::Whole | Advice::Partial)) => Self::Changes {
                counts: report.counts(),
                changes_outputs: !report.output_changes.is_empty(),
                loses_data: report.guarded().next().is_some(),
                diff: if shows_details && report.has_changes() {
                    diff_within(report, DIFF_ROOM)
                } else {
                    String::new()
                },
                is_partial: advice == Advice::Partial,
            },
        }
    }

    /// What would change, as in `1 to update`. `None` if that is not known.
    pub fn changes(&self) -> Option<String> {
        let Self::Changes { counts, changes_outputs, .. } = self else { return None };
        if !counts.is_empty() {
            return Some(counts.describe(false));
        }
        Some(if *changes_outputs { "outputs only" } else { "no changes" }.into())
    }
}

impl Reader {
    pub fn new(name: &str, effect: Effect) -> Self {
        Self { name: clip(name, 300), effect, is_proposed: false, link: None, accepted_by: None }
    }

    /// It would fail, or lose guarded data.
    pub fn is_harmed(&self) -> bool {
        matches!(self.effect, Effect::Fails(_) | Effect::Changes { loses_data: true, .. })
    }
}

impl Report {
    /// Those that no one has accepted.
    pub fn harmed_readers(&self) -> Vec<&String> {
        let harmed = self.readers.iter().filter(|reader| reader.is_harmed() && reader.accepted_by.is_none());
        harmed.map(|reader| &reader.name).collect()
    }

    pub fn awaits_readers(&self) -> bool {
        self.is_finding_readers || self.readers.iter().any(|reader| reader.effect == Effect::Previewing)
    }
}
