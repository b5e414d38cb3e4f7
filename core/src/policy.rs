//! What policy packs have found, and which of it has been accepted.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde::Serialize;

use crate::changes::mark;
use crate::record::Record;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "PolicyFinding")]
pub struct Finding {
    /// The stack's own, for a rule that looks at the whole stack.
    pub urn: String,
    pub level: Level,
    pub pack: String,
    pub rule: String,
    pub message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub accepted_by: Option<String>,
    /// The reason that was given for Pulumi's own exception to the rule.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exception: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    /// It is mandatory, in a pack that the organisation on Pulumi Cloud requires. Only an exception there lets it through.
    Required,
    Mandatory,
    /// The rule needs a value that a preview does not know.
    NotChecked,
    /// The pack as the pull request has it finds this, and the default branch's does not.
    AfterMerge,
    Advisory,
    /// Pulumi lets it through, because the pack's config or Pulumi Cloud has an exception for it.
    Excepted,
    /// The rule has changed the resource's inputs.
    Remediated,
}

/// A finding in few enough bytes for the Action to keep in its comment.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FindingKey {
    #[serde(rename = "f")]
    pub finding: String,
    #[serde(rename = "r")]
    resource: String,
}

/// One stack's accepted findings, each under its [`FindingKey::finding`], with the login of who accepted it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Accepted(pub BTreeMap<String, String>);

impl Record for Accepted {
    const KIND: &'static str = "accepted-findings";
}

impl Finding {
    /// It leaves the level out, since an accepted rule is advisory during the deploy.
    pub fn key(&self) -> FindingKey {
        FindingKey { finding: mark(&[&self.urn, &self.pack, &self.rule, &self.message]), resource: mark(&[&self.urn]) }
    }

    /// Whether it keeps the stack from deploying.
    pub fn is_open(&self) -> bool {
        self.level == Level::Mandatory && self.accepted_by.is_none()
    }
}

impl FindingKey {
    pub fn is_of(&self, urn: &str) -> bool {
        self.resource == mark(&[urn])
    }
}

impl Accepted {
    /// How many of these mandatory findings are not accepted.
    pub fn count_open(&self, keys: &[FindingKey]) -> usize {
        keys.iter().filter(|key| !self.0.contains_key(&key.finding)).count()
    }

    /// For the findings of the review stack `own`, which count as those of its template.
    pub fn mark_as_template(&self, findings: &mut [Finding], own: &str, template: &str) {
        for finding in findings {
            let as_template = Finding {
                urn: finding.urn.replace(own, template),
                message: finding.message.replace(own, template),
                ..finding.clone()
            };
            finding.accepted_by = self.0.get(&as_template.key().finding).cloned();
        }
    }

    pub fn mark(&self, findings: &mut [Finding]) {
        for finding in findings {
            finding.accepted_by = self.0.get(&finding.key().finding).cloned();
        }
    }
}

/// For one stack. They must fit into a run's record and into a Deployment.
pub const MAX_ACCEPTED: usize = 1000;
