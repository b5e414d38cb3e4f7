//! Which part of a stack a run covers, and with what configuration.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::run::Life;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Options {
    pub targets: Vec<String>,
    #[serde(skip_serializing_if = "Flags::is_empty")]
    pub flags: Flags,
    /// Of these and the next, only the keys outlast the run.
    pub config: BTreeMap<String, String>,
    /// Each value is sealed with the workers' token.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub secret_config: BTreeMap<String, String>,
    /// What the run's pull request does to the stack's files.
    #[serde(skip_serializing_if = "Life::is_kept")]
    pub life: Life,
}

impl Options {
    pub fn has_config(&self) -> bool {
        !self.config.is_empty() || !self.secret_config.is_empty()
    }

    pub fn erase_config_values(&mut self) {
        for value in self.config.values_mut().chain(self.secret_config.values_mut()) {
            value.clear();
        }
    }
}

/// Pulumi's options that change what `preview` and `up` do, so that both must have the same.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Flags {
    pub refresh: bool,
    pub replace: BTreeSet<String>,
}

impl Flags {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// As a comment's command takes them, each after a space.
    pub fn as_typed(&self) -> String {
        let mut text = String::new();
        if self.refresh {
            text += " --refresh";
        }
        for urn in &self.replace {
            let quote = if urn.contains(char::is_whitespace) { "\"" } else { "" };
            text += &format!(" --replace {quote}{urn}{quote}");
        }
        text
    }
}
