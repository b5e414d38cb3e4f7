//! What `hooks.verify` has said of a deploy.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Timestamp,
    run::{Outcome, Run},
};

/// How `hooks.verify` has ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Passed,
    Failed,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Verification {
    pub verdict: Verdict,
    pub at: Timestamp,
}

impl Verification {
    /// `None` if the run has not got as far as the hook, or there is none.
    pub fn of(run: &Run) -> Option<Self> {
        let verdict = match run.outcome()? {
            Outcome::Unverified => Verdict::Failed,
            Outcome::Succeeded if run.kind.is_verified() && run.settings.hooks.verify.is_some() => Verdict::Passed,
            _ => return None,
        };
        Some(Self { verdict, at: run.ended.unwrap_or(run.created) })
    }

    pub fn has_failed(verification: Option<Self>) -> bool {
        verification.is_some_and(|verification| verification.verdict == Verdict::Failed)
    }

    pub fn words(verification: Option<Self>) -> &'static str {
        match verification.map(|verification| verification.verdict) {
            Some(Verdict::Passed) => "verified",
            Some(Verdict::Failed) => "verification failed",
            None => "not verified",
        }
    }
}
