//! The one renderer behind every comment, check and step summary.
//!
//! Room is handed out by importance (totals, destructive changes, the table, errors, then details) and the parts
//! are then put in reading order. Each part is cut only between whole blocks, so the result is always valid.

pub mod cut;
pub mod drift;
pub mod next;
pub mod notices;
pub mod offers;
mod policy;
pub mod readers;
pub mod rest;
pub mod review_stacks;
pub(crate) mod sections;
pub mod stages;
pub mod state;
pub mod upstream;

use std::{collections::BTreeMap, sync::Arc};

use crate::{
    CommitSha,
    changes::Counts,
    report::Report,
    rules::pending::Split,
    run::{Op, Outcome},
    status::Status,
    text,
    text::{plural, prose},
};

/// GitHub refuses comments and check summaries a little above this.
pub const COMMENT_LIMIT: usize = 65_000;

#[derive(Debug, Clone, Default)]
pub struct Comment {
    pub rows: Vec<Row>,
    pub commit: Option<CommitSha>,
    pub base_branch: Option<String>,
    /// Sentences in which backticks mark names: what to do next, and other things worth knowing.
    pub next: Vec<String>,
    pub notes: Vec<String>,
    /// Those of each review stack, after its name.
    pub outputs: Vec<(String, BTreeMap<String, String>)>,
    /// Where the uncut result is.
    pub link: Option<String>,
}

#[derive(Debug, Clone)]
pub struct Row {
    pub name: String,
    pub status: Status,
    pub state: String,
    pub reason: String,
    pub link: Option<String>,
    pub report: Option<Arc<Report>>,
    /// Set if some of the report's changes were already pending.
    pub split: Option<Split>,
}

impl Row {
    /// With no link and no report.
    pub fn new(name: impl Into<String>, status: Status, state: impl Into<String>, reason: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            status,
            state: state.into(),
            reason: reason.into(),
            link: None,
            report: None,
            split: None,
        }
    }

    /// For a run that has ended.
    pub fn ended(name: impl Into<String>, op: Op, outcome: Outcome, report: impl Into<Arc<Report>>) -> Self {
        let report = report.into();
        let (status, state) = Status::with_report(op, outcome, &report);
        Self { report: Some(report), ..Self::new(name, status, state, "") }
    }
}

impl Comment {
    /// One line of plain text with the totals.
    pub fn title(&self) -> String {
        if self.rows.iter().any(|row| row.report.as_ref().is_some_and(|report| report.is_drift)) {
            return drift::title(&self.rows);
        }
        let count = |status| self.rows.iter().filter(|row| row.status == status).count();
        let mut planned = Counts::default();
        let mut made = Counts::default();
        let mut outputs = false;
        for row in self.rows.iter().filter(|row| matches!(row.status, Status::Done | Status::Attention)) {
            if let Some(report) = &row.report {
                let total = if report.applied { &mut made } else { &mut planned };
                total.add(&report.counts());
                outputs |= !report.output_changes.is_empty();
            }
        }
        let mut parts = Vec::new();
        for (status, words) in [
            (Status::Failed, "failed"),
            (Status::Attention, "stopped"),
            (Status::Active, "in progress"),
            (Status::Idle, "not run"),
        ] {
            if count(status) > 0 {
                parts.push(format!("{} {words}", plural(count(status), "stack")));
            }
        }
        parts.extend([made.describe(true), planned.describe(false)].into_iter().filter(|text| !text.is_empty()));
        let reports = self.rows.iter().filter_map(|row| row.report.as_ref());
        let removed = reports.filter(|report| report.unmanaged.is_some()).count();
        if removed > 0 {
            parts.push(format!("{} to remove", plural(removed, "stack")));
        }
        match (parts.is_empty(), self.rows.is_empty(), outputs) {
            (false, ..) => parts.join(" · "),
            (_, true, _) if self.notes.is_empty() => "no stack is affected".into(),
            (_, true, _) => "nothing was run".into(),
            (.., true) => "only outputs change".into(),
            _ => "no changes".into(),
        }
    }

    /// Whether it tells a reader anything that a green check would not.
    pub fn is_notable(&self) -> bool {
        !self.notes.is_empty()
            || self.rows.iter().any(|row| match (row.status, &row.report) {
                (Status::Active, None) => false,
                (Status::Done | Status::Active, Some(report)) => {
                    report.has_changes()
                        || !report.pending.is_empty()
                        || !report.policies.is_empty()
                        || !report.findings.is_empty()
                }
                _ => true,
            })
    }

    /// Markdown of at most `limit` bytes, which must be at least 2,000.
    pub fn render(&self, limit: usize) -> String {
        self.parts(limit, true).concat()
    }

    /// The same without the diffs.
    pub fn summary(&self, limit: usize) -> String {
        self.parts(limit, false).concat()
    }

    fn parts(&self, limit: usize, with_details: bool) -> [String; 15] {
        let mut rows: Vec<_> = self.rows.iter().collect();
        rows.sort_by_key(|row| {
            let destructive =
                row.report.as_ref().is_some_and(|report| report.changes.iter().any(|change| change.is_destructive()));
            (row.status, !destructive, !row.report.as_ref().is_some_and(|report| report.has_changes()))
        });
        let title = format!("### Pulumi: {}\n\n", self.title());
        let commit = match (&self.commit, &self.base_branch) {
            (Some(commit), Some(base)) => {
                format!("Commit {commit}, as it would be on top of {}.\n\n", text::code(&text::clip(base, 100)))
            }
            (Some(commit), None) => format!("Commit {commit}.\n\n"),
            (None, _) => String::new(),
        };
        let link = self.link.as_ref().map_or(String::new(), |link| format!("[Full diff and logs]({link})\n"));

        let mut room = limit.saturating_sub(title.len() + commit.len() + link.len());
        let mut take = |share: usize, part: &dyn Fn(usize) -> String| {
            let text = part(room * share / 100);
            room -= text.len();
            text
        };
        let sentences = |heading: &str, list: &[String], room| match list {
            [only] => sections::list("", [format!("{heading} {}", prose(only))].into_iter(), 1, room, "note"),
            _ => sections::list(
                &format!("{heading}\n\n"),
                list.iter().map(|line| format!("- {}", prose(line))),
                list.len(),
                room,
                "note",
            ),
        };
        let next = take(10, &|room| sentences("**Next:**", &self.next, room));
        let notes = take(10, &|room| sentences("**Note:**", &text::once_for_many(&self.notes), room));
        let destructive = take(60, &|room| sections::destructive(&rows, room));
        let edits = take(50, &|room| state::edits(&rows, room));
        let renames = take(20, &|room| state::renames(&rows, room));
        let imports = take(30, &|room| sections::overwriting_imports(&rows, room));
        let table = take(75, &|room| sections::table(&rows, room));
        let readers = take(40, &|room| readers::section(&rows, room));
        let findings = take(50, &|room| policy::findings(&rows, room));
        let errors = take(80, &|room| sections::errors(&rows, room));
        let outputs = take(50, &|room| review_stacks::outputs(&self.outputs, room));
        let details = take(if with_details { 100 } else { 0 }, &|room| sections::details(&rows, room));
        [
            title,
            edits,
            table,
            commit,
            renames,
            next,
            notes,
            destructive,
            imports,
            readers,
            findings,
            errors,
            outputs,
            details,
            link,
        ]
    }
}
