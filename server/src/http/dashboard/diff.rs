//! A report's changes, as a tree that folds.

use maud::{Markup, html};
use stackturn_core::{
    changes::{ChangeOp, kind_and_name},
    diff::{Node, outline, values},
    report::Report,
};

use super::parts::{Tone, badge, name};

/// With more changes than this, each starts folded.
const MOST_UNFOLDED: usize = 25;

/// Text in the line format of `diff`.
pub fn lines(text: &str) -> Markup {
    let class = |line: &str| match line.chars().next() {
        Some('+') => Some("added"),
        Some('-') => Some("removed"),
        Some('!') => Some("changed"),
        _ => None,
    };
    html! { pre.lines tabindex="0" { @for line in text.lines() { span class=[class(line)] { (line) "\n" } } } }
}

/// `nodes` are siblings, each followed by all that it holds.
fn branches(mut nodes: &[Node], report: &Report) -> Markup {
    let mut siblings = Vec::new();
    while let Some((first, rest)) = nodes.split_first() {
        let (held, later) = rest.split_at(rest.iter().take_while(|node| node.depth > first.depth).count());
        siblings.push(branch(first, held, report));
        nodes = later;
    }
    html! { @for sibling in siblings { (sibling) } }
}

fn branch(node: &Node, held: &[Node], report: &Report) -> Markup {
    let (kind, title) = kind_and_name(node.urn);
    let is_open =
        !held.is_empty() || report.changes.len() <= MOST_UNFOLDED || node.change.is_some_and(|one| one.guarded);
    let has_values = node.change.is_some_and(|change| !change.properties.is_empty());
    html! { details.resource.bare[!has_values && held.is_empty()] open[is_open] {
        summary title=(node.urn) {
            @if let Some(change) = node.change {
                @let tone = match change.op {
                    ChangeOp::Create | ChangeOp::Import => Tone::Good,
                    ChangeOp::Update => Tone::Warning,
                    ChangeOp::Replace | ChangeOp::Delete => Tone::Bad,
                };
                (badge(tone, if report.is_drift { change.op.name_as_drift() } else { change.verb() })) " "
            }
            strong { (name(title)) } " " small { (name(kind)) }
            @if let Some(change) = node.change.filter(|change| change.guarded) { " " (badge(Tone::Bad, change.guard_label())) }
        }
        @if let Some(change) = node.change.filter(|_| has_values) { (lines(&values(&change.properties, &change.forced_by))) }
        (branches(held, report))
    } }
}

pub fn changes(title: &str, report: &Report) -> Markup {
    html! { section.card.diff {
        .heading {
            h2 { (title) ": " (report.describe()) }
            .search.scripted {
                // It belongs to no form, so that Enter does not confirm an action.
                input type="search" form="none" data-find aria-label="Search the changes" placeholder="Name, type or value";
                button type="button" data-fold="open" { "Unfold all" }
                button type="button" data-fold="close" { "Fold all" }
            }
        }
        @if report.is_drift { p.quiet { "A line with − is what Pulumi expects, and one with + is what is really there." } }
        (branches(&outline(report), report))
        @if !report.output_changes.is_empty() {
            details.resource open { summary { strong { "Outputs" } } (lines(&values(&report.output_changes, &[]))) }
        }
        p.empty data-no-match role="status" hidden { "No change matches." }
    } }
}
