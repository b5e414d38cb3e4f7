//! The audit trail's page.

use anyhow::Result;
use axum::{
    extract::{Query, State},
    response::{IntoResponse, Response},
};
use maud::{Markup, html};
use serde::Serialize;
use stackturn_core::{
    audit::{Action, Entry, Via},
    run::Outcome,
    text::clip,
};
use stackturn_engine::{context::Engine, db::audit::search::AuditFilter};

use super::{
    Fields, filters,
    filters::{Filters, Wanted},
    frame::{HtmlError, Page},
    links::Links,
    parts::{date, empty, name, outcome_badge, stack_path, table},
    viewer::{Sight, Viewer},
};
use crate::{http::Shared, inventory::Inventory};

const PAGE: usize = 50;
/// A search for parts of names gives up after this many rounds of as many entries, and offers to go on.
const ROUNDS: usize = 10;
const ROUND: usize = 500;

/// As the API has it.
fn word(value: impl Serialize) -> String {
    serde_json::json!(value).as_str().unwrap_or_default().to_owned()
}

fn whole(wanted: &Wanted) -> Option<String> {
    if let Wanted::Whole(name) = wanted { Some(name.clone()) } else { None }
}

/// The entries, and the cursor of the next page.
async fn search(
    engine: &Engine,
    sight: &Sight,
    wanted: &Filters,
    fields: &Fields,
) -> Result<(Vec<Entry>, Option<String>)> {
    let mut filter = AuditFilter {
        since: Some(wanted.since.to_string()),
        stack: whole(&wanted.stack),
        repo: whole(&wanted.repo),
        person: whole(&wanted.person),
        after: wanted.after.clone(),
        limit: Some(ROUND),
        ..AuditFilter::default()
    };
    let matches = |entry: &Entry| {
        // The store has judged a whole name, for which it also finds the freezes that cover it.
        let has_stack = whole(&wanted.stack).is_some() || wanted.stack.matches(entry.stack.as_deref().unwrap_or(""));
        has_stack
            && sight.has_scope(entry.repo.as_ref())
            && entry.repo.as_ref().is_none_or(|repo| wanted.repo.matches(repo))
            && entry.people().any(|login| wanted.person.matches(login))
            && wanted.pull.is_none_or(|number| entry.pulls.contains(&number))
            && fields.get("action").is_none_or(|action| action == word(entry.action))
            && fields.get("status").is_none_or(|status| result(entry).is_some_and(|outcome| status == outcome.name()))
    };
    let mut found = Vec::new();
    for _ in 0..ROUNDS {
        let page = engine.records.search_audit(&filter).await?;
        found.extend(page.entries.into_iter().filter(matches));
        filter.after = page.next;
        if found.len() > PAGE {
            found.truncate(PAGE);
            filter.after = found.last().map(stackturn_engine::db::audit::key);
        }
        if found.len() == PAGE || filter.after.is_none() {
            break;
        }
    }
    Ok((found, filter.after))
}

/// A command that was refused has had no run.
fn result(entry: &Entry) -> Option<Outcome> {
    entry.outcome.or((entry.action == Action::Refusal).then_some(Outcome::Refused))
}

fn row(links: &Links, inventory: &Inventory, entry: &Entry) -> Markup {
    let repo = entry.repo.as_deref().unwrap_or_default();
    let what = match entry.op.filter(|_| entry.outcome.is_some()) {
        Some(op) => op.noun().to_owned(),
        None if entry.action == Action::Refusal => entry.op.map_or("request", |op| op.noun()).to_owned(),
        None => word(entry.action).replace('_', " "),
    };
    let released_by = Vec::from_iter(entry.released_by.clone());
    let helpers =
        [("approved", &entry.approved_by), ("released", &released_by), ("findings accepted", &entry.accepted_by)];
    html! { tr {
        td { (date(entry.at)) }
        td {
            @if matches!(entry.via, Via::Laptop | Via::Api) { (name(&entry.actor)) } @else { (links.person(repo, &entry.actor)) }
            small { (word(entry.via)) @if let Some(token) = &entry.token { ", with the token " (token) } }
        }
        td {
            @match &entry.run { Some(id) => a.strong href={ "/runs/" (id) } { (what) }, None => strong { (what) } }
            " "
            @if let Some(outcome) = result(entry) { (outcome_badge(outcome)) }
        }
        td {
            @if let Some(stack) = &entry.stack { a href=[inventory.id_of(repo, stack).map(|id| stack_path(id))] { (name(stack)) } }
            small {
                @if repo.is_empty() { "every repository" } @else { (links.repo(repo)) }
                (links.pulls(repo, &entry.pulls))
                @if let Some(commit) = &entry.commit { " " (links.commit(repo, commit)) }
            }
        }
        td.wide {
            (entry.counts.describe(true))
            @if !entry.detail.is_empty() { small { (links.sentence(repo, &clip(&entry.detail, 400))) } }
            @for (verb, people) in helpers { @if !people.is_empty() { small { (verb) " by " (links.people(repo, people)) } } }
            @if let Some(gates) = entry.gates.as_ref().filter(|gates| !gates.is_empty()) { small { "gates passed: " (gates.join(", ")) } }
        }
    } }
}

pub async fn show(State(app): Shared, viewer: Viewer, Query(fields): Query<Fields>) -> Result<Response, HtmlError> {
    let engine = &app.engine;
    let inventory = app.inventory().await?;
    let sight = viewer.sight(&app, &inventory).await?;
    let actions = Action::ALL.map(word);
    let actions = actions.each_ref().map(String::as_str);
    let results: Vec<_> = Outcome::ALL.iter().map(|outcome| outcome.name()).collect();
    let form =
        filters::Form { path: "/audit", choices: [("Action", "action", &actions), ("Result", "status", &results)] };
    let wanted = match form.read(engine, &inventory, &fields).await? {
        Ok(wanted) => wanted,
        Err(mistake) => return Ok(form.with_mistake("Audit trail", &fields, &mistake)),
    };
    let (entries, next) = search(engine, &sight, &wanted, &fields).await?;
    let links = Links::load(engine, entries.iter().filter_map(|entry| entry.repo.clone()).collect()).await?;
    let rows = html! { @for entry in &entries { (row(&links, &inventory, entry)) } };
    let content = html! {
        (form.show(&fields))
        section.card {
            @if !entries.is_empty() { (table(&["When", "Who", "What", "Stack", "Details"], rows)) }
            @else if next.is_some() { (empty("No match among the last few thousand entries. The older ones have not been searched yet.")) }
            @else { (empty("No entry matches.")) }
            @if let Some(after) = &next { p.more { a href=(filters::older(&fields, "/audit", after)) { "Older entries" } } }
        }
    };
    Ok(Page::new("Audit trail", content).into_response())
}
