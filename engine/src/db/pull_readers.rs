//! What a pull request's record keeps of the stacks that read those which it previews.

use serde::{Deserialize, Serialize};
use stackturn_core::{RunId, readers::Effect};

/// For one preview.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Readers {
    pub preview: RunId,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub all: Vec<Listed>,
    /// Sentences about the other stacks that manage what it imports.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// An earlier job has previewed them, and the report from its comment has them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub are_in_report: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Listed {
    pub name: String,
    pub look: Look,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Look {
    Preview {
        run: RunId,
        is_proposed: bool,
        shows_details: bool,
    },
    /// There is no preview, and this says why.
    None(Effect),
}

impl Readers {
    pub fn none(preview: &RunId) -> Self {
        Self { preview: preview.clone(), all: Vec::new(), notes: Vec::new(), are_in_report: false }
    }

    pub fn of_earlier_job(preview: &RunId) -> Self {
        Self { are_in_report: true, ..Self::none(preview) }
    }

    pub fn runs(&self) -> Vec<RunId> {
        let mut runs = Vec::new();
        for listed in &self.all {
            if let Look::Preview { run, .. } = &listed.look {
                runs.push(run.clone());
            }
        }
        runs
    }
}
