//! The events of policy packs.

use serde_json::Value;

use super::{EventReader, keep};
use crate::{
    policy::{Finding, Level},
    text::clip,
};

/// How the message begins of a rule that has read a value which a preview does not know.
const UNKNOWN: &str = "can't run policy";

impl EventReader {
    /// Whether a preview that has failed ran to its end, with nothing wrong but a mandatory finding.
    pub fn has_only_broken_policy(&self) -> bool {
        let is_generic = |error: &String| error.trim_start_matches("error: ") == "preview failed";
        self.complete() && self.report.breaks_policy() && self.report.errors.iter().all(is_generic)
    }

    fn finding(&self, body: &Value, level: Level, message: String) -> Finding {
        let text = |key: &str| body[key].as_str().unwrap_or_default();
        Finding {
            urn: self.redactor.urn(text("resourceUrn")),
            level,
            pack: self.redactor.text(text("policyPackName")),
            rule: self.redactor.text(text("policyName")),
            message,
            accepted_by: None,
        }
    }

    pub(super) fn policy(&mut self, body: &Value) {
        let enforcement = body["enforcementLevel"].as_str().unwrap_or_default();
        let message = clip(&self.message(body, ""), 2000);
        let finding = match enforcement {
            "mandatory" => self.finding(body, Level::Mandatory, message),
            _ if message.starts_with(UNKNOWN) => {
                self.finding(body, Level::NotChecked, "It needs a value that only the deploy will know.".into())
            }
            _ => self.finding(body, Level::Advisory, message),
        };
        let text = format!("[{enforcement}] {}/{}: {}", finding.pack, finding.rule, self.message(body, "resourceUrn"));
        keep(&mut self.report.policies, text);
        self.report.findings.push(finding);
    }

    pub(super) fn remediation(&mut self, body: &Value) {
        self.report.findings.push(self.finding(body, Level::Remediated, String::new()));
    }
}
