//! A reader whose inputs have changed since its last deploy.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{RunId, StackId, Timestamp, text::quoted};

/// A change to a stack's outputs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shift {
    /// The run that has made or found it.
    pub run: RunId,
    pub at: Timestamp,
    pub stack: StackId,
    pub outputs: BTreeSet<String>,
    /// The ids of the records of this stack, and of those whose changes it has followed. No deploy comes round to them again.
    pub wave: BTreeSet<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Stale {
    /// The run behind the latest change, and its time.
    pub by: RunId,
    pub since: Timestamp,
    /// The outputs that have changed, by stack.
    pub outputs: BTreeMap<StackId, BTreeSet<String>>,
    #[schemars(skip)]
    pub wave: BTreeSet<String>,
    pub progress: Progress,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Progress {
    /// It is about to be previewed or deployed.
    Due,
    /// It follows once this has passed.
    Waiting(String),
    /// It stays so until a person deploys it. With why it has not followed, if it should have.
    Left(String),
}

impl Stale {
    pub fn cause(&self) -> String {
        let mut parts = Vec::new();
        for (stack, outputs) in &self.outputs {
            parts.push(format!("`{stack}` has changed {}", quoted(&Vec::from_iter(outputs))));
        }
        parts.join(", and ")
    }

    pub fn sentence(&self, id: &StackId) -> String {
        let redeploy = format!("To deploy it again, comment `/pulumi redeploy {id}`.");
        let next = match &self.progress {
            Progress::Due => String::new(),
            Progress::Waiting(why) => format!("{why} It will be deployed after that."),
            Progress::Left(why) => format!("{why} {redeploy}"),
        };
        format!("It is stale, because {}. {}", self.cause(), next.trim()).trim_end().to_owned()
    }
}
