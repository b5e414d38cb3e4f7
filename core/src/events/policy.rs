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
        let is_ours = self.report.findings.iter().all(|finding| finding.level != Level::Required);
        self.complete() && self.report.breaks_policy() && is_ours && self.report.errors.iter().all(is_generic)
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
            exception: body["exceptions"][0]["reason"].as_str().map(|reason| clip(&self.redactor.text(reason), 500)),
        }
    }

    pub(super) fn policy(&mut self, body: &Value) {
        let enforcement = body["enforcementLevel"].as_str().unwrap_or_default();
        let message = clip(&self.message(body, ""), 2000);
        let finding = match enforcement {
            _ if body["exceptions"][0].is_object() => self.finding(body, Level::Excepted, message),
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

    /// `packs` are the summary's. It names one that was loaded from a folder `NAME|local|PATH`.
    pub(super) fn mark_required(&mut self, packs: &Value) {
        for finding in &mut self.report.findings {
            if finding.level == Level::Mandatory && packs.get(&finding.pack).is_some() {
                finding.level = Level::Required;
            }
        }
    }

    pub(super) fn remediation(&mut self, body: &Value) {
        self.report.findings.push(self.finding(body, Level::Remediated, String::new()));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_finding_of_a_pack_that_the_organisation_requires_cannot_be_accepted() {
        for (listed_as, may_be_accepted) in [("base|local|policies/base", true), ("base", false)] {
            let mut reader = EventReader::default();
            let finding = json!({"policyPackName": "base", "policyName": "private", "enforcementLevel": "mandatory"});
            for event in [json!({"policyEvent": finding}), json!({"summaryEvent": {"PolicyPacks": {listed_as: "1"}}})] {
                reader.push(event.to_string().as_bytes());
            }
            assert_eq!(reader.has_only_broken_policy(), may_be_accepted);
            assert_eq!(reader.finish(true).mandatory_findings().len(), usize::from(may_be_accepted));
        }
    }
}
