//! Lists of runs: the page with its filters, and the table that other pages show too.

use std::collections::BTreeSet;

use anyhow::Result;
use axum::{
    extract::{Query, State},
    response::IntoResponse,
};
use maud::{Markup, html};
use stackturn_core::{
    StackId, Timestamp,
    run::{Cause, Op, Outcome, Run},
    status::has_asked,
    text::clip,
};
use stackturn_engine::{
    context::Engine,
    db::{run_lists, run_lists::Search},
};

use super::{
    Fields, filters,
    filters::{Filters, Wanted},
    frame::{HtmlError, Page},
    links::Links,
    parts,
    parts::{ago, empty, has_found_drift, name, question_badge, run_badge, span},
    viewer::{Sight, Viewer},
};
use crate::{http::Shared, inventory::Inventory};

const PAGE: usize = 30;
/// Merging more lists than this costs more than reading the list of all runs.
const MAX_LISTS: usize = 40;
const FOUND_DRIFT: &str = "found_drift";

pub fn actor(links: &Links, run: &Run) -> Markup {
    match run.cause {
        Cause::Laptop => html! { (name(run.actor.name())) " on a laptop" },
        _ => links.person(&run.source.repo.key(), run.actor.name()),
    }
}

fn result(run: &Run) -> String {
    let Some(ending) = run.ending() else { return String::new() };
    match (run.op(), ending.outcome) {
        (Op::Drift, Outcome::Succeeded) => ending.counts.describe_drift(),
        (Op::Up | Op::Preview, Outcome::Succeeded) if ending.counts.is_empty() => "no resource changes".into(),
        _ => ending.counts.describe(run.reached_applying()),
    }
}

/// Once a later change has succeeded, the advice that follows the first sentence is out of date.
fn explanation(run: &Run, later: &[Run]) -> Option<String> {
    let text = run.explanation()?;
    let has_moved_on = |other: &Run| {
        other.stack == run.stack && other.op().changes_state() && other.outcome() == Some(Outcome::Succeeded)
    };
    match text.split_once(". ") {
        Some((first, _))
            if run.outcome().is_some_and(|outcome| outcome != Outcome::Succeeded) && later.iter().any(has_moved_on) =>
        {
            Some(format!("{first}."))
        }
        _ => Some(text),
    }
}

/// `runs` are newest first.
pub async fn table(engine: &Engine, runs: &[Run]) -> Result<Markup> {
    let links = Links::load(engine, runs.iter().map(|run| run.source.repo.key()).collect()).await?;
    let now = engine.clock.now();
    let mut questions = Vec::new();
    for run in runs.iter().filter(|run| run.op() == Op::Recover) {
        if has_asked(run, engine.records.report(run).await?.as_ref()) {
            questions.push(&run.id);
        }
    }
    let rows = html! { @for (place, run) in runs.iter().enumerate() {
        @let repo = run.source.repo.key();
        tr {
            td {
                a.strong href={ "/runs/" (run.id) } { (run.op().noun()) " of " (name(run.stack.id.as_str())) }
                small { (links.repo(&repo)) (links.pulls(&repo, &run.pulls)) " " (links.commit(&repo, &run.source.head)) }
            }
            td { @if questions.contains(&&run.id) { (question_badge()) } @else { (run_badge(run)) } }
            td.wide { (result(run)) @if let Some(detail) = explanation(run, &runs[..place]) { small { (links.sentence(&repo, &clip(&detail, 160))) } } }
            td { (actor(&links, run)) }
            td { (ago(now, run.created)) @if let Some(ended) = run.ended { small { "took " (span(ended.since(run.created))) } } }
        }
    } };
    Ok(parts::table(&["Run", "Status", "Result", "By", "Started"], rows))
}

/// The newest of those that have not ended, and whether there may be more.
pub async fn active(engine: &Engine, sight: &Sight, limit: usize) -> Result<(Vec<Run>, bool)> {
    let search =
        Search { lists: vec![run_lists::status_list("active")], after: None, since: Timestamp::default(), limit };
    let is_wanted = |run: &Run| run.ending().is_none() && sight.has(&run.source.repo.key());
    let (runs, next) = engine.records.search_runs(search, is_wanted).await?;
    Ok((runs, next.is_some()))
}

/// The narrowest lists that hold every match.
fn lists(inventory: &Inventory, sight: &Sight, wanted: &Filters, fields: &Fields) -> Vec<String> {
    let repos: Vec<_> = inventory.repos.keys().filter(|key| sight.has(key) && wanted.repo.matches(key)).collect();
    let has_few_repos = repos.len() <= MAX_LISTS;
    if let Some(number) = wanted.pull
        && has_few_repos
    {
        return repos.iter().map(|repo| run_lists::pull_list(repo, number)).collect();
    }
    if fields.text("status") == "active" {
        return vec![run_lists::status_list("active")];
    }
    if let Some(typed) = fields.get("stack") {
        let known = inventory.stacks.values().filter(|known| sight.has(&known.repo));
        let mut stacks: BTreeSet<_> = known.map(|known| known.stack_record.stack.id.as_str()).collect();
        stacks.retain(|stack| wanted.stack.matches(stack));
        // A stack that has been removed still has its runs.
        stacks.extend(typed.parse::<StackId>().is_ok().then_some(typed));
        if (1..=MAX_LISTS).contains(&stacks.len()) {
            return stacks.into_iter().map(run_lists::stack_list).collect();
        }
    }
    let sees_all = matches!((sight, &wanted.repo), (Sight::Everything, Wanted::Any));
    match fields.get("status") {
        _ if has_few_repos && !sees_all => repos.iter().map(|repo| run_lists::repo_list(repo)).collect(),
        Some(FOUND_DRIFT) => vec![run_lists::status_list(Outcome::Succeeded.name())],
        Some(status) => vec![run_lists::status_list(status)],
        None => vec![run_lists::ALL.into()],
    }
}

pub async fn show(
    State(app): Shared,
    viewer: Viewer,
    Query(fields): Query<Fields>,
) -> Result<axum::response::Response, HtmlError> {
    let engine = &app.engine;
    let inventory = app.inventory().await?;
    let sight = viewer.sight(&app, &inventory).await?;
    let statuses: Vec<_> =
        ["active", FOUND_DRIFT].into_iter().chain(Outcome::ALL.iter().map(|outcome| outcome.name())).collect();
    let ops: Vec<_> = Op::ALL.iter().map(|op| op.name()).collect();
    let form = filters::Form { path: "/runs", choices: [("Status", "status", &statuses), ("Operation", "op", &ops)] };
    let wanted = match form.read(engine, &inventory, &fields).await? {
        Ok(wanted) => wanted,
        Err(mistake) => return Ok(form.with_mistake("Runs", &fields, &mistake)),
    };
    let matches = |run: &Run| {
        let repo = run.source.repo.key();
        sight.has(&repo)
            && wanted.repo.matches(&repo)
            && wanted.stack.matches(run.stack.id.as_str())
            && wanted.person.matches(run.actor.name())
            && wanted.pull.is_none_or(|number| run.pulls.contains(&number))
            && fields.get("op").is_none_or(|op| op == run.op().name())
            && fields.get("status").is_none_or(|status| {
                status == run.outcome().map_or("active", Outcome::name)
                    || (status == FOUND_DRIFT && has_found_drift(run))
            })
    };
    let lists = lists(&inventory, &sight, &wanted, &fields);
    let search = Search { lists, after: wanted.after.clone(), since: wanted.since, limit: PAGE };
    let (runs, next) = engine.records.search_runs(search, matches).await?;

    let content = html! {
        (form.show(&fields))
        section.card #runs data-live {
            @if !runs.is_empty() { (table(engine, &runs).await?) }
            @else if next.is_some() { (empty("No match among the last few hundred runs. The older ones have not been searched yet.")) }
            @else { (empty("No run matches.")) }
            @if let Some(after) = &next { p.more { a href=(filters::older(&fields, "/runs", after)) { "Older runs" } } }
        }
    };
    Ok(Page::new("Runs", content).live().into_response())
}
