//! A promotion, a rollback or a resume is first previewed. That preview is the offer to which a person says yes.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Wish {
    Promote,
    Rollback { reason: String },
    Resume,
    Redeploy,
}

impl Wish {
    /// Its command.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Promote => "promote",
            Self::Rollback { .. } => "rollback",
            Self::Resume => "resume",
            Self::Redeploy => "redeploy",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Offer {
    pub wish: Wish,
    /// What stands against it besides its changes, and what `--confirm` would overrule. Each is a sentence.
    pub objections: Vec<String>,
}
