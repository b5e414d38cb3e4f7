//! How the step went.

use std::{collections::BTreeMap, fmt};

use serde_json::Value;
use stackturn_core::{command::Verb, render::Comment, run::Outcome};

use crate::comment::Written;

#[derive(Default)]
pub struct Finish {
    pub comment: Comment,
    pub result: StepResult,
    pub outputs: BTreeMap<String, Value>,
    /// A comment's command, or a repair, that the input `commands` leaves to another job.
    pub skipped_command: Option<Verb>,
    /// `comment`, as it is on GitHub.
    pub(crate) written: Option<Box<Written>>,
}

/// The output `result`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StepResult {
    Ended(Outcome),
    /// The event asked for nothing.
    Skipped,
    /// An affected stack has no preview yet.
    Waiting,
}

impl Finish {
    pub(crate) fn nothing(result: StepResult) -> Self {
        Self { result, ..Self::default() }
    }

    /// Adds a later round of the same job.
    pub(crate) fn add(&mut self, later: Self) {
        if self.result.is_green() {
            self.result = later.result;
        }
        self.comment.rows.extend(later.comment.rows);
        self.outputs.extend(later.outputs);
    }
}

impl StepResult {
    pub const SUCCEEDED: Self = Self::Ended(Outcome::Succeeded);
    pub const FAILED: Self = Self::Ended(Outcome::Failed);
    pub const REFUSED: Self = Self::Ended(Outcome::Refused);

    pub fn is_green(self) -> bool {
        matches!(self, Self::SUCCEEDED | Self::Skipped)
    }
}

impl Default for StepResult {
    fn default() -> Self {
        Self::SUCCEEDED
    }
}

impl fmt::Display for StepResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Ended(outcome) => outcome.name(),
            Self::Skipped => "skipped",
            Self::Waiting => "waiting",
        })
    }
}
