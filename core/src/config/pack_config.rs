//! A policy pack's config file, changed so that Pulumi lets the accepted findings through.

use serde_json::{Map, Value, json};

use crate::{policy::Finding, redact::MASK};

/// How our exceptions are named.
pub const EXCEPTION: &str = "stackturn-accepted-";

/// `has_exceptions` says that Pulumi can except one resource from a rule. Otherwise the whole rule becomes advisory.
/// It ignores the name of a rule that the pack lacks.
pub fn letting_through(config: &Map<String, Value>, accepted: &[Finding], has_exceptions: bool) -> Value {
    let mut file = Value::Object(config.clone());
    // Otherwise `version` is the name of a rule.
    let mut is_versioned = file["version"].is_number();
    if has_exceptions && !is_versioned && !accepted.is_empty() {
        let mut policies = config.clone();
        file = json!({"version": 2, "environments": policies.remove("environments"), "policies": policies});
        is_versioned = true;
    }
    for (number, finding) in accepted.iter().enumerate() {
        // An exception needs the URN as Pulumi has it.
        if has_exceptions && !finding.urn.contains(MASK) && !finding.urn.is_empty() {
            let reason = format!("Accepted by {}", finding.accepted_by.as_deref().unwrap_or_default());
            file["exceptions"][format!("{EXCEPTION}{number}")] =
                json!({"reason": reason, "match": [{"policies": [finding.rule], "targets": [finding.urn]}]});
            continue;
        }
        let rules = if is_versioned { &mut file["policies"] } else { &mut file };
        match &mut rules[&finding.rule] {
            Value::Object(options) => _ = options.insert("enforcementLevel".into(), "advisory".into()),
            level => *level = "advisory".into(),
        }
    }
    file
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::Level;

    #[test]
    fn an_accepted_finding_is_written_where_pulumi_reads_it() {
        let accepted = [Finding {
            urn: "urn:db".into(),
            level: Level::Mandatory,
            pack: "pack".into(),
            rule: "private".into(),
            message: String::new(),
            accepted_by: Some("lead".into()),
            exception: None,
        }];
        let written =
            |config: Value, has_exceptions| letting_through(config.as_object().unwrap(), &accepted, has_exceptions);
        assert_eq!(
            written(json!({"private": {"word": "x"}}), false),
            json!({"private": {"word": "x", "enforcementLevel": "advisory"}})
        );
        assert_eq!(written(json!({"version": 2}), false), json!({"version": 2, "policies": {"private": "advisory"}}));
        let exception =
            json!({"reason": "Accepted by lead", "match": [{"policies": ["private"], "targets": ["urn:db"]}]});
        assert_eq!(
            written(json!({"all": "mandatory", "environments": ["e"]}), true),
            json!({"version": 2, "environments": ["e"], "policies": {"all": "mandatory"}, "exceptions": {"stackturn-accepted-0": exception}})
        );
    }
}
