//! The parts of a comment. Each takes the room that it may use, and returns whole Markdown blocks within it.

use super::Row;
use crate::{
    changes::{Change, ChangeOp, kind_and_name},
    diff::{diff_within, head},
    report::Report,
    status::Status,
    text::{cell, clip, code, fenced, html_code, plural, prose},
};

/// Kept free in each section for its closing "and N more".
const TAIL: usize = 100;
const SUMMARY_AND_FENCE: usize = 2200;
/// Later rows of the table are folded, so that they do not push the errors and deletes off the screen.
const OPEN_ROWS: usize = 20;

/// As many of `lines` as fit under `heading`, then how many did not.
pub fn list(heading: &str, lines: impl Iterator<Item = String>, total: usize, room: usize, noun: &str) -> String {
    let mut text = heading.to_owned();
    let mut shown = 0;
    for line in lines {
        if text.len() + line.len() + TAIL > room {
            break;
        }
        text += &line;
        text.push('\n');
        shown += 1;
    }
    match total - shown {
        _ if total == 0 || text.len() + TAIL > room => String::new(),
        0 => text + "\n",
        left => format!("{text}\n…and {} that did not fit.\n\n", plural(left, &format!("more {noun}"))),
    }
}

pub fn table(rows: &[&Row], room: usize) -> String {
    // The reasons go before any stack does.
    let lines = |reasons: bool| rows.iter().map(move |row| table_line(row, reasons));
    let reasons = rows.iter().any(|row| !row.reason.is_empty())
        && lines(true).map(|line| line.len() + 1).sum::<usize>() + 3 * TAIL < room;
    let heading = if reasons {
        "| Stack | State | Changes | Why |\n|---|---|---|---|\n"
    } else {
        "| Stack | State | Changes |\n|---|---|---|\n"
    };
    let later = rows.len().saturating_sub(OPEN_ROWS);
    let open = list(heading, lines(reasons).take(OPEN_ROWS), rows.len() - later, room, "stack");
    if later == 0 {
        return open;
    }
    let fold = format!("<details><summary>{}</summary>\n\n{heading}", plural(later, "more stack"));
    let end = "</details>\n\n";
    match list(&fold, lines(reasons).skip(OPEN_ROWS), later, room.saturating_sub(open.len() + end.len()), "stack") {
        folded if folded.is_empty() => list(heading, lines(reasons), rows.len(), room, "stack"),
        folded => open + &folded + end,
    }
}

fn table_line(row: &Row, with_reason: bool) -> String {
    let name = match row.link.as_ref().filter(|_| with_reason) {
        Some(link) => format!("[{}]({link})", code(&row.name)),
        None => code(&row.name),
    };
    let mut changes = match (row.status, row.report.as_deref()) {
        (Status::Done | Status::Attention, Some(report)) if report.counts().0.keys().any(|op| op.is_destructive()) => {
            format!("**{}**", report.describe())
        }
        (Status::Done, Some(report)) if report.advice.is_none() => report.describe(),
        (Status::Failed, Some(report))
            if report.applied && (report.verify_failure.is_some() || report.has_failed_after_up) =>
        {
            report.describe()
        }
        (Status::Attention, Some(report)) if report.has_changes() => report.describe(),
        (Status::Failed, Some(report)) if report.applied && !report.changes.is_empty() => {
            format!("{} before it stopped", report.describe())
        }
        _ => "–".into(),
    };
    if let Some(split) = &row.split {
        changes += &format!(" (from this pull request: {})", split.own.describe());
    }
    let state = prose(&clip(&row.state, 200));
    let line = format!("| {} | {} {} | {changes} |", cell(&name), row.status.icon(), cell(&state));
    if with_reason { format!("{line} {} |", cell(&prose(&clip(&row.reason, 400)))) } else { line }
}

pub fn destructive(rows: &[&Row], room: usize) -> String {
    let mut found: Vec<_> = rows
        .iter()
        .filter(|row| !row.report.as_ref().is_some_and(|report| report.is_drift))
        .flat_map(|row| row.report.iter().flat_map(|report| &report.changes).map(move |change| (row, change)))
        .filter(|(_, change)| change.is_destructive() || change.guarded)
        .collect();
    found.sort_by_key(|(_, change)| !change.guarded);
    let lines = found.iter().map(|(row, change)| destructive_line(row, change));
    list("#### ⚠️ Deletes and replacements\n\n", lines, found.len(), room, "destructive change")
}

pub fn destructive_line(row: &Row, change: &Change) -> String {
    let (kind, name) = kind_and_name(&change.urn);
    let mut line = format!("- {}: **{}** {} ({})", code(&row.name), change.verb(), code(name), code(kind));
    if !change.forced_by.is_empty() {
        let paths: Vec<_> = change.forced_by.iter().take(5).map(|path| code(path)).collect();
        line += &format!(", forced by {}", paths.join(", "));
    }
    if !change.follows.is_empty() {
        let names: Vec<_> = change.follows.iter().take(5).map(|urn| code(kind_and_name(urn).1)).collect();
        line += &format!(", because of the replacement of {}", names.join(", "));
    }
    for phrase in change.manner() {
        line += &format!("; {phrase}");
    }
    if change.recreated {
        line += "; the real resource is gone, and a new one starts empty";
    }
    if row.split.as_ref().is_some_and(|split| split.pending.changes.contains(change)) {
        line += "; already pending";
    }
    if change.retained {
        line += "; the real resource is kept (`retainOnDelete`)";
    }
    if let Some(doubt) = change.doubt {
        line += &format!("; {}", doubt.words());
    }
    if change.guarded {
        line += &format!(" 🛑 **{}**", change.guard_label());
    }
    line
}

/// Imports whose code differs from the real resource, and so overwrites what someone has made.
pub fn overwriting_imports(rows: &[&Row], room: usize) -> String {
    let mut lines = Vec::new();
    for row in rows {
        for change in row.report.iter().flat_map(|report| &report.changes) {
            if !change.imported || change.op != ChangeOp::Update {
                continue;
            }
            let (kind, name) = kind_and_name(&change.urn);
            let mut line = format!("- {}: **{}** {} ({})", code(&row.name), change.verb(), code(name), code(kind));
            let paths: Vec<_> = change.properties.iter().take(5).map(|property| code(&property.path)).collect();
            if !paths.is_empty() {
                line += &format!("; the code overwrites {}", paths.join(", "));
            }
            lines.push(line);
        }
    }
    let count = lines.len();
    list("#### ⚠️ Imports that change the real resource\n\n", lines.into_iter(), count, room, "import")
}

/// A block for each row, sharing `room` evenly. What one leaves over goes to those after it.
fn shared(rows: &[(&Row, &Report)], room: usize, block: impl Fn(&Row, &Report, usize) -> String) -> String {
    let mut text = String::new();
    for (index, (row, report)) in rows.iter().enumerate() {
        let left = room.saturating_sub(text.len() + TAIL);
        let block =
            block(row, report, (left / (rows.len() - index)).max(400).min(left.saturating_sub(SUMMARY_AND_FENCE)));
        if block.len() > left {
            let note = format!("…and the details of {} that did not fit.\n\n", plural(rows.len() - index, "stack"));
            return if text.len() + note.len() <= room { text + &note } else { text };
        }
        text += &block;
    }
    text
}

fn with_reports<'a>(rows: &[&'a Row], wanted: impl Fn(&Report) -> bool) -> Vec<(&'a Row, &'a Report)> {
    rows.iter().filter_map(|row| Some((*row, row.report.as_deref().filter(|report| wanted(report))?))).collect()
}

pub fn errors(rows: &[&Row], room: usize) -> String {
    let failed = with_reports(rows, |report| !report.errors.is_empty() || !report.pending.is_empty());
    shared(&failed, room, |row, report, room| {
        let mut text = String::new();
        if !report.errors.is_empty() {
            let errors = fenced("text", &report.errors_within(room.min(6000)));
            text += &format!("#### ❌ {}\n\n{errors}\n", code(&row.name));
        }
        if !report.pending.is_empty() {
            let lines: Vec<_> = report.pending.iter().map(ToString::to_string).collect();
            text += &format!(
                "#### 🚧 {} has pending operations\n\nUnless an update is running now, one was interrupted, and the \
                 stack cannot be deployed until `recover` has dealt with these:\n\n{}\n",
                code(&row.name),
                fenced("text", &head(&lines.join("\n"), room.min(3000)))
            );
        }
        text
    })
}

/// A report of format 1 has its findings only as text.
fn plain_policies(report: &Report) -> &[String] {
    if report.findings.is_empty() { &report.policies } else { &[] }
}

pub fn details(rows: &[&Row], room: usize) -> String {
    let has_details =
        |report: &Report| report.has_changes() || !report.warnings.is_empty() || !plain_policies(report).is_empty();
    shared(&with_reports(rows, has_details), room, |row, report, mut room| {
        let mut summary = Vec::new();
        let mut body = String::new();
        let lists = [(plain_policies(report), "policy result"), (&report.warnings[..], "warning")];
        for (messages, noun) in lists.into_iter().filter(|(messages, _)| !messages.is_empty()) {
            summary.push(plural(messages.len(), noun));
            body += &format!(
                "{}:\n\n{}\n",
                plural(messages.len(), noun),
                fenced("text", &head(&messages.join("\n"), room / 4))
            );
        }
        room = room.saturating_sub(body.len());
        if report.has_changes() {
            summary.insert(0, report.describe() + if row.status == Status::Failed { ", incomplete" } else { "" });
            body = format!("{}\n{body}", diffs(row, report, room));
        }
        format!("<details><summary>{}: {}</summary>\n\n{body}</details>\n\n", html_code(&row.name), summary.join(", "))
    })
}

fn diffs(row: &Row, report: &Report, room: usize) -> String {
    let Some(split) = &row.split else { return fenced("diff", &diff_within(report, room)) };
    let mut text = format!("From this pull request: {}\n\n", split.own.describe());
    if split.own.has_changes() {
        text += &fenced("diff", &diff_within(&split.own, room * 2 / 3));
        text.push('\n');
    }
    text += &format!("Already pending, and deployed with it: {}\n\n", split.pending.describe());
    let left = room.saturating_sub(text.len());
    text + &fenced("diff", &diff_within(&split.pending, left))
}
