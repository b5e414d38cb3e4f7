//! A report as a tree of components, in the line format that `diff` highlighting colours.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Write,
    time::Duration,
};

use serde_json::Value;
use similar::{ChangeTag, TextDiff};

use crate::{
    changes::UNKNOWN,
    changes::{Change, ChangeOp, Omitted, PropertyChange, kind_and_name},
    redact::MASK,
    report::Report,
    text::{clip, one_line},
};

const SHORT_VALUE: usize = 70;
const MAX_DEPTH: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    Names,
    /// With old and new values, up to this many lines for each.
    Values(usize),
}

/// A changed resource, or a component that holds one.
pub struct Node<'a> {
    pub urn: &'a str,
    pub change: Option<&'a Change>,
    pub depth: usize,
}

/// Each node comes before those that it holds.
pub fn outline(report: &Report) -> Vec<Node<'_>> {
    let changes: BTreeMap<_, _> = report.changes.iter().map(|change| (change.urn.as_str(), change)).collect();
    let mut children: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
    for mut urn in changes.keys().copied() {
        for depth in 0..=MAX_DEPTH {
            let parent = report.parents.get(urn).filter(|_| depth < MAX_DEPTH).map_or("", String::as_str);
            if !children.entry(parent).or_default().insert(urn) || parent.is_empty() {
                break;
            }
            urn = parent;
        }
    }
    let below = |urn: &str, depth: usize| children.get(urn).into_iter().flatten().rev().map(move |urn| (*urn, depth));
    let mut stack: Vec<_> = below("", 0).collect();
    let mut seen = BTreeSet::new();
    let mut nodes = Vec::new();
    while let Some((urn, depth)) = stack.pop() {
        if seen.insert(urn) {
            nodes.push(Node { urn, change: changes.get(urn).copied(), depth });
            stack.extend(below(urn, depth + 1));
        }
    }
    nodes
}

/// Every line of these properties' old and new values.
pub fn values(properties: &[PropertyChange], forced_by: &[String]) -> String {
    let mut writer = Writer { out: String::new(), detail: Detail::Names, is_drift: false };
    for property in properties {
        writer.property(property, 0, usize::MAX, forced_by.contains(&property.path));
    }
    writer.out
}

/// Stops soon after `limit` bytes, so that a huge report's values cost no more than what can be shown.
pub fn tree(report: &Report, detail: Detail, limit: usize) -> String {
    let mut writer = Writer { out: String::new(), detail, is_drift: report.is_drift };
    if report.is_drift && detail != Detail::Names && report.changes.iter().any(|change| !change.properties.is_empty()) {
        writer.line('#', 0, "- expected, + real");
    }
    if let Some(Omitted { counts, guarded, .. }) = &report.omitted {
        let guarded = if *guarded > 0 { format!(" ({guarded} guarded)") } else { String::new() };
        writer.line('#', 0, &format!("only in the job's summary: {}{guarded}", counts.describe(report.applied)));
    }
    for node in outline(report) {
        if writer.out.len() > limit {
            break;
        }
        writer.resource(node.urn, node.change, node.depth);
    }
    if !report.output_changes.is_empty() {
        writer.line(' ', 0, "Outputs");
        for output in &report.output_changes {
            match detail {
                _ if writer.out.len() > limit => break,
                Detail::Names => writer.line('!', 2, &output.path),
                Detail::Values(lines) => writer.property(output, 2, lines, false),
            }
        }
    }
    writer.out
}

struct Writer {
    out: String,
    detail: Detail,
    is_drift: bool,
}

impl Writer {
    fn line(&mut self, sign: char, depth: usize, text: &str) {
        let _ = writeln!(self.out, "{sign} {}{}", "  ".repeat(depth), one_line(&clip(text, 400)));
    }

    fn resource(&mut self, urn: &str, change: Option<&Change>, depth: usize) {
        let (kind, name) = kind_and_name(urn);
        let Some(change) = change else { return self.line(' ', depth, &format!("{name} ({kind})")) };
        let sign = match change.op {
            ChangeOp::Create | ChangeOp::Import => '+',
            ChangeOp::Update | ChangeOp::Replace => '!',
            ChangeOp::Delete => '-',
        };
        let verb = if self.is_drift { change.op.name_as_drift() } else { change.verb() };
        self.line(sign, depth, &format!("{verb} {name} ({kind})"));
        if let Detail::Values(lines) = self.detail {
            for property in &change.properties {
                self.property(property, depth + 2, lines, change.forced_by.contains(&property.path));
            }
        }
    }

    fn property(&mut self, property: &PropertyChange, depth: usize, max_lines: usize, forces: bool) {
        let path = format!("{}{}", property.path, if forces { " (forces replacement)" } else { "" });
        let old = property.old.as_ref();
        let new = property.new.as_ref();
        if old == new {
            let value = new.map_or(String::new(), |value| format!(": {}", inline(value)));
            return self.line('!', depth, &format!("{path}{value} (changed)"));
        }
        if [old, new].iter().flatten().all(|value| is_short(value)) {
            for (sign, value) in [('-', old), ('+', new)] {
                if let Some(value) = value {
                    self.line(sign, depth, &format!("{path}: {}", inline(value)));
                }
            }
            return;
        }
        self.line(if old.is_none() { '+' } else { ' ' }, depth, &format!("{path}:"));
        let mut old_text = block(old);
        let mut new_text = block(new);
        if old_text == new_text {
            // Only the layout of embedded JSON differs.
            old_text = raw(old);
            new_text = raw(new);
        }
        let diff = TextDiff::configure().timeout(Duration::from_millis(200)).diff_lines(&old_text, &new_text);
        let mut lines = Vec::new();
        for (index, group) in diff.grouped_ops(2).iter().enumerate() {
            lines.extend((index > 0).then_some((' ', "…")));
            lines.extend(group.iter().flat_map(|op| diff.iter_changes(op)).map(|line| match line.tag() {
                ChangeTag::Equal => (' ', line.value()),
                ChangeTag::Delete => ('-', line.value()),
                ChangeTag::Insert => ('+', line.value()),
            }));
        }
        for (sign, text) in lines.iter().take(max_lines) {
            self.line(*sign, depth + 1, text.trim_end());
        }
        if lines.len() > max_lines {
            self.line(' ', depth + 1, &format!("… {} more lines", lines.len() - max_lines));
        }
    }
}

fn is_short(value: &Value) -> bool {
    value.as_str().is_none_or(|text| !text.contains('\n')) && inline(value).len() <= SHORT_VALUE
}

fn inline(value: &Value) -> String {
    value.as_str().filter(|text| [MASK, UNKNOWN].contains(text)).map_or_else(|| value.to_string(), str::to_owned)
}

/// A value over several lines, with embedded JSON laid out so that a line diff finds the change.
fn block(value: Option<&Value>) -> String {
    let embedded = value.and_then(Value::as_str).and_then(|text| serde_json::from_str::<Value>(text).ok());
    raw(embedded.as_ref().filter(|json| json.is_object() || json.is_array()).or(value))
}

/// Long lines are wrapped, so that a change at the end of one is not lost to clipping.
fn raw(value: Option<&Value>) -> String {
    let text = match value {
        None => return String::new(),
        Some(Value::String(text)) => text.clone(),
        Some(other) => format!("{other:#}"),
    };
    let mut wrapped = String::new();
    for mut line in text.lines() {
        while line.len() > 160 {
            let (first, rest) = line.split_at(line.floor_char_boundary(160));
            let _ = writeln!(wrapped, "{first}");
            line = rest;
        }
        let _ = writeln!(wrapped, "{line}");
    }
    wrapped
}

/// With values, if they fit.
pub(crate) fn diff_within(report: &Report, room: usize) -> String {
    let diff = tree(report, Detail::Values(40), room);
    if diff.len() <= room {
        return diff;
    }
    head(&format!("# values left out to fit\n{}", tree(report, Detail::Names, room)), room)
}

/// Whole lines from the start of `text`.
pub(crate) fn head(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    let start = &text[..text.floor_char_boundary(limit)];
    format!("{}\n… cut to fit", start.rsplit_once('\n').map_or(start, |(lines, _)| lines))
}
