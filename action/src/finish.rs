//! How the step went.

use std::{collections::BTreeMap, fmt};

use serde_json::Value;
use stackturn_core::{
    StackRef,
    command::Verb,
    render::Comment,
    run::{Outcome, Run},
};

#[derive(Default)]
pub struct Finish {
    pub comment: Comment,
    pub result: StepResult,
    pub outputs: BTreeMap<String, Value>,
    /// A comment's command, or a repair, that the input `commands` leaves to another job.
    pub skipped_command: Option<Verb>,
    /// The runs that the job has left to other jobs, and for a plan also the stacks that wait for a command.
    pub(crate) left: Vec<Run>,
    pub(crate) waiting: Vec<StackRef>,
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
