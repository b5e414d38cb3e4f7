//! Which part of a stack a run covers, and with what configuration.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Flags, Life, flags::typed};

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
    /// For a preview of a stack that has readers: find out whether its secret outputs change.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub compares_secrets: bool,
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

    /// Whether it may leave some of the stack's resources out.
    pub fn is_partial(&self) -> bool {
        !self.targets.is_empty() || !self.flags.exclude.is_empty() || self.flags.exclude_protected
    }

    /// False for a resource that it is known to leave out.
    pub fn may_cover(&self, urn: &String) -> bool {
        (self.targets.is_empty() || self.targets.contains(urn)) && !self.flags.exclude.contains(urn)
    }

    /// As a comment's command takes them, each after a space.
    pub fn as_typed(&self) -> String {
        let targets: String = self.targets.iter().map(|urn| typed("target", urn)).collect();
        targets + &self.flags.as_typed()
    }
}
