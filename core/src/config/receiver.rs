//! Who is notified, of what, and in which format.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::lenient::{needed_word, words};
use crate::{Problem, StackId};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Receiver {
    /// The name of the secret that holds its address.
    pub to: String,
    /// `slack`, `teams` or `json`.
    #[serde(deserialize_with = "needed_word")]
    pub format: Format,
    /// Any of `deployed`, `failed`, `verify_failed`, `held`, `drift`, `stale` and `teardown_failed`. `failed` includes `verify_failed`.
    /// Default: all.
    #[serde(default, deserialize_with = "words")]
    pub on: Option<Vec<Event>>,
    /// The name of a secret with a key, with which each message is signed as Standard Webhooks say.
    pub sign: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    Slack,
    Teams,
    Json,
}

// In the order in which a grouped message has them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Failed,
    VerifyFailed,
    TeardownFailed,
    Held,
    Drift,
    Stale,
    DriftEnded,
    Deployed,
}

impl Receiver {
    pub fn wants(&self, event: Event) -> bool {
        // A program that reads JSON gets this only if it asks for it.
        if event == Event::DriftEnded && self.format != Format::Json && self.wants(Event::Drift) {
            return true;
        }
        let Some(events) = &self.on else { return event != Event::DriftEnded };
        events.contains(&event) || (event == Event::VerifyFailed && events.contains(&Event::Failed))
    }

    pub(crate) fn check(&self) -> Result<(), Problem> {
        let is_name = |name: &String| StackId::new("secret", name).is_ok() && !name.starts_with("whsec_");
        if is_name(&self.to) && self.sign.iter().all(is_name) {
            return Ok(());
        }
        // The value is not repeated, since it is likely to be the secret itself.
        Err(Problem::usage(
            "`to` and `sign` in `notify` take the name of a secret",
            "Store the address or the key as a secret, and replace one that has been committed.",
        ))
    }
}
