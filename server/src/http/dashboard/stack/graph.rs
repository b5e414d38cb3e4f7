//! A picture of the stacks that one reads, and of those that read it.

use anyhow::Result;
use maud::{Markup, html};
use stackturn_core::{health::Health, stack_record::StackRecord};
use stackturn_engine::{
    Engine,
    db::graph::{Knowledge, Node},
};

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

pub async fn picture(
    engine: &Engine,
    inventory: &Inventory,
    sight: &Sight,
    stack_record: &StackRecord,
    health: Health,
) -> Result<Markup> {
    let records = &engine.records;
    let own = records.node(&stack_record.repo, &stack_record.stack).await?;
    let link = |other: &Node| {
        let id = StackRecord::id(&other.repo, &other.stack);
        inventory.stacks.get(&id).filter(|known| sight.has(&known.repo)).map(|known| node(&id, known))
    };
    let mut reads = Vec::new();
    for address in &own.reads {
        let unknown = html! { span.node { strong { (name(address.id.as_str())) } small { "not known here" } } };
        reads.push(records.nodes_at(address).await?.iter().find_map(link).unwrap_or(unknown));
    }
    let elsewhere = html! { span.node { small { "a stack that you cannot see" } } };
    let readers: Vec<_> =
        records.readers_of(&own).await?.iter().map(|reader| link(reader).unwrap_or(elsewhere.clone())).collect();
    if reads.is_empty() && readers.is_empty() {
        let is_read = own.knowledge == Knowledge::Read;
        return Ok(empty(if is_read {
            "It reads no other stack, and none is known to read it."
        } else {
            "Its state has not been read yet."
        }));
    }
    Ok(html! { .graph {
        (side("before", "It reads", &reads))
        .middle.after-some[!reads.is_empty()].before-some[!readers.is_empty()] {
            span.node.own { strong { (name(stack_record.stack.id.as_str())) } (health_badge(health)) }
        }
        (side("after", "It is read by", &readers))
    } })
}
