//! Further comments, for the deletes and findings that a comment has no room for. People say yes to those one by one.

use std::collections::BTreeSet;

use super::{COMMENT_LIMIT, Comment, Row, policy, sections};
use crate::{policy::MAX_ACCEPTED, text::code};

/// Leaves room for a marker.
const PAGE: usize = COMMENT_LIMIT - 500;

fn deletes(row: &Row) -> Vec<String> {
    let Some(report) = row.report.as_ref().filter(|report| !report.applied && !report.is_drift) else {
        return Vec::new();
    };
    let changes = report.changes.iter().filter(|change| change.is_destructive() || change.guarded);
    changes.map(|change| sections::destructive_line(row, change)).collect()
}

/// With more than can be accepted, there is nothing to say yes to.
fn open_findings(row: &Row) -> Vec<String> {
    let Some(report) = row.report.as_ref().filter(|report| !report.applied) else { return Vec::new() };
    if report.findings.iter().filter(|finding| finding.is_open()).count() > MAX_ACCEPTED {
        return Vec::new();
    }
    policy::resources(row).into_iter().filter(|(is_open, _)| *is_open).map(|(_, text)| text).collect()
}

/// Each delete, replacement and open finding of the row, as a comment has it.
pub fn items(row: &Row) -> Vec<String> {
    [deletes(row), open_findings(row)].concat()
}

/// The places of the rows that `body` does not list in full.
pub fn cut_rows(comment: &Comment, body: &str) -> BTreeSet<usize> {
    let lines: BTreeSet<_> = body.lines().collect();
    let mut cut = BTreeSet::new();
    for (place, row) in comment.rows.iter().enumerate() {
        let lacks_delete = deletes(row).iter().any(|line| !lines.contains(line.as_str()));
        if lacks_delete || open_findings(row).iter().any(|text| !body.contains(&format!("{text}\n"))) {
            cut.insert(place);
        }
    }
    cut
}

/// All the items of the rows at these places.
pub fn pages(comment: &Comment, places: &BTreeSet<usize>) -> Vec<String> {
    let mut lists: Vec<String> = Vec::new();
    for item in places.iter().flat_map(|place| items(&comment.rows[*place])) {
        for line in item.lines() {
            match lists.last_mut().filter(|list| list.len() + line.len() < PAGE - 500) {
                Some(list) => list.extend([line, "\n"]),
                None => lists.push(format!("{line}\n")),
            }
        }
    }
    let of_commit = comment.commit.as_ref().map_or(String::new(), |commit| format!(" of {}", code(commit.short())));
    let mut pages = Vec::new();
    for (index, list) in lists.iter().enumerate() {
        pages.push(format!(
            "### Pulumi: deletes and findings{of_commit}, part {} of {}\n\nThe main comment has no room for all of these.\n\n{list}",
            index + 1,
            lists.len()
        ));
    }
    pages
}
