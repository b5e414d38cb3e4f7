//! A picture of the stacks that one reads, and of those that read it.

use maud::{Markup, html};
use stackturn_core::{StackId, health::Health, stack_record::StackRecord};

use crate::{
    http::dashboard::{
        parts::{empty, health_badge, name, stack_path},
        viewer::Sight,
    },
    inventory::{Inventory, Known},
};

const MOST_SHOWN: usize = 12;

fn node(id: &str, known: &Known) -> Markup {
    html! { a.node href=(stack_path(id)) { strong { (name(known.stack_record.stack.id.as_str())) } (health_badge(known.health)) } }
}

fn side(class: &str, label: &str, nodes: &[Markup]) -> Markup {
    html! { .side.(class) { @if !nodes.is_empty() {
        small.caption { (label) }
        ul aria-label=(label) {
            @for node in nodes.iter().take(MOST_SHOWN) { li { (node) } }
            @if nodes.len() > MOST_SHOWN { li { span.node { "and " (nodes.len() - MOST_SHOWN) " more" } } }
        }
    } } }
}

pub fn picture(inventory: &Inventory, sight: &Sight, stack_record: &StackRecord, health: Health) -> Markup {
    let repo = stack_record.repo.key();
    let visible: Vec<_> = inventory.stacks.iter().filter(|(_, known)| sight.has(&known.repo)).collect();
    // A reference names no repository, so the reader's own comes first.
    let resolve = |wanted: &StackId, reader_repo: &str| {
        let named = visible.iter().filter(|(_, known)| known.stack_record.stack.id == *wanted);
        named.min_by_key(|(_, known)| known.repo != reader_repo)
    };
    let mut reads = Vec::new();
    for wanted in &stack_record.reads {
        reads.push(match resolve(wanted, &repo) {
            Some((id, known)) => node(id, known),
            None => html! { span.node { strong { (name(wanted.as_str())) } small { "not known here" } } },
        });
    }
    let mut readers = Vec::new();
    for (id, known) in visible.iter().filter(|(_, known)| known.stack_record.reads.contains(&stack_record.stack.id)) {
        if known.repo == repo
            || resolve(&stack_record.stack.id, &known.repo).is_some_and(|(_, found)| found.repo == repo)
        {
            readers.push(node(id, known));
        }
    }
    if reads.is_empty() && readers.is_empty() {
        return empty("No deploy has shown a StackReference to or from this stack.");
    }
    html! { .graph {
        (side("before", "It reads", &reads))
        .middle.after-some[!reads.is_empty()].before-some[!readers.is_empty()] {
            span.node.own { strong { (name(stack_record.stack.id.as_str())) } (health_badge(health)) }
        }
        (side("after", "It is read by", &readers))
    } }
}
