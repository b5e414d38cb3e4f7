//! Policy findings in a comment, under their resources.

use super::{Row, sections};
use crate::{
    changes::kind_and_name,
    policy::{Finding, Level},
    text::{clip, code, prose},
};

fn line(finding: &Finding) -> String {
    let level = match (&finding.accepted_by, finding.level) {
        (Some(login), _) => format!("✅ accepted by {}", code(login)),
        (None, Level::Mandatory) => "🛑 **mandatory**".into(),
        (None, Level::Required) => "🛑 **mandatory**, and only Pulumi Cloud can make an exception".into(),
        (None, Level::Excepted) => format!("✅ excepted ({})", prose(finding.exception.as_deref().unwrap_or_default())),
        (None, Level::NotChecked) => "❔ not checked".into(),
        (None, Level::AfterMerge) => "🔜 once this pull request's pack is merged".into(),
        (None, Level::Advisory) => "⚠️ advisory".into(),
        (None, Level::Remediated) => "🔧 remediated".into(),
    };
    let rule = code(&format!("{}/{}", finding.pack, finding.rule));
    format!("  - {level}, {rule}: {}", prose(&clip(&finding.message, 500))).trim_end_matches([' ', ':']).to_owned()
}

/// The text of each resource that has findings, and whether any of those is open.
pub(super) fn resources(row: &Row) -> Vec<(bool, String)> {
    let mut resources = Vec::new();
    let mut findings: Vec<_> = row.report.iter().flat_map(|report| &report.findings).collect();
    findings.sort_by_key(|finding| (&finding.urn, finding.level));
    for alike in findings.chunk_by(|a, b| a.urn == b.urn) {
        let mut text = match kind_and_name(&alike[0].urn) {
            ("" | "pulumi:pulumi:Stack", _) => format!("- {}: the whole stack", code(&row.name)),
            (kind, name) => format!("- {}: {} ({})", code(&row.name), code(name), code(kind)),
        };
        for finding in alike {
            text += &format!("\n{}", line(finding));
        }
        resources.push((alike.iter().any(|finding| finding.is_open()), text));
    }
    resources
}

pub(super) fn findings(rows: &[&Row], room: usize) -> String {
    let mut resources: Vec<_> = rows.iter().flat_map(|row| resources(row)).collect();
    resources.sort_by_key(|(is_open, _)| !is_open);
    let count = resources.len();
    sections::list("#### 🛡️ Policy findings\n\n", resources.into_iter().map(|(_, text)| text), count, room, "resource")
}
