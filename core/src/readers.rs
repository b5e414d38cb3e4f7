//! Readers: the stacks that read another's outputs through a StackReference.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    changes::Counts,
    text::{clip, quoted},
};

/// How many readers one pull request previews.
pub const MAX_PREVIEWS: usize = 20;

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

/// How far the report of a reader's preview can be believed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Advice {
    Whole,
    /// It has only the effect of the outputs that are known.
    Partial,
    Fails,
    FailsAnyway,
    /// It has failed, perhaps only because an output is not known.
    NeedsValues,
    OnCloud,
}

/// `command` is the one that goes past them.
pub fn how_to_pass(harmed: &[&String], command: &str) -> String {
    format!(
        "It would break {}, which reads its outputs. To go ahead anyway, comment `{command} --confirm`.",
        quoted(harmed)
    )
}
