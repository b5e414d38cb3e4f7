//! The pages that list stacks, runs and pools.

use std::collections::BTreeMap;

use axum::{
    extract::{Query, State},
    http::StatusCode,
    response::Response,
};
use maud::{Markup, html};
use stackturn_core::run::{Ending, Op, Outcome, Run};

use super::{HtmlError, Viewer, actions, ago, page, sentence, with_query};
use crate::{
    http::{Failure, Shared, api::Cursor},
    overview,
    runs::index::Filter,
};

fn table(heading: &[&str], empty: Option<&str>, rows: Markup) -> Markup {
    html! {
        @if let Some(text) = empty { p { (sentence(text)) } }
        @else { table { thead { tr { @for name in heading { th scope="col" { (name) } } } } tbody { (rows) } } }
    }
}

pub async fn stacks(State(app): Shared, viewer: Viewer, Query(cursor): Query<Cursor>) -> Result<Response, HtmlError> {
    let (server, now) = (&app.server, app.server.clock.now());
    let (lanes, next) = overview::lanes(server, cursor.after.as_deref()).await?;
    let stacks =
        overview::stack_views(server, viewer.readable(&app, lanes, |lane| &lane.repo).await?, &app.tables).await?;
    let done = viewer.readable(&app, actions::recent(server).await?, |done| &done.repo).await?;
    let rows = html! { @for stack in &stacks { tr {
        td { a href=(with_query("/runs", &[("repo", &stack.repo), ("stack", stack.stack.as_str())])) { (stack.stack) } small { (stack.repo) } }
        td { @match &stack.last_deploy {
            Some(deploy) => { a href={ "/runs/" (deploy.run) } { code { (deploy.commit.short()) } } " by " (deploy.actor) small { (ago(now, deploy.at)) } }
            None => small { "not deployed yet" },
        } }
        td { @if let Some(holder) = &stack.lock { "locked by " (sentence(holder)) } }
        td {
            @if let Some(number) = stack.claim { "claimed by #" (number) }
            @if let Some(number) = stack.abandoned_by { small { "has a change that #" (number) " abandoned" } }
        }
        td { @if let Some(first) = stack.lane.first() { a href={ "/runs/" (first) } { (stack.lane.len()) " in the lane" } } }
        td {
            @if stack.lock.is_some() || stack.claim.is_some() { a href=(with_query("/actions/unlock", &[("id", &stack.id)])) { "Unlock…" } " " }
            a href=(with_query("/actions/recover", &[("id", &stack.id)])) { "Recover…" }
        }
    } } };
    let empty =
        stacks.is_empty().then_some("No stack here has had a run. Open a pull request, or use `stackturn submit`.");
    let content = html! {
        (table(&["Stack", "Last deploy", "Lock", "Claim", "Lane", "Actions"], empty, rows))
        @if let Some(after) = next { p { a href=(with_query("/", &[("after", &after)])) { "More stacks" } } }
        @if !done.is_empty() { h2 { "Recent actions" } ul { @for done in &done { li { (sentence(&done.what)) " " small { (ago(now, done.at)) } } } } }
    };
    Ok(page(Some(&viewer), "Stacks", content))
}

pub async fn runs(
    State(app): Shared,
    viewer: Viewer,
    Query(mut query): Query<BTreeMap<String, String>>,
) -> Result<Response, HtmlError> {
    query.retain(|_, value| !value.trim().is_empty());
    let get = |name: &str| query.get(name).map(|value| value.trim().to_owned());
    let (op, pull) = (get("op").and_then(|name| Op::named(&name)), get("pull").and_then(|number| number.parse().ok()));
    let filter = Filter {
        repo: get("repo"),
        pull,
        stack: get("stack"),
        status: get("status"),
        op,
        after: get("after"),
        limit: None,
    };
    let ((runs, next), now) = (app.server.records.list_runs(&filter).await?, app.server.clock.now());
    let runs = viewer.readable(&app, runs, |run| &run.source.repo).await?;
    let rows = html! { @for run in &runs { tr {
        td { a href={ "/runs/" (run.id) } { (run.op) " " (run.stack.id) } small { (run.source.repo.key()) @for number in &run.pulls { " #" (number) } } }
        td { span class={ "status " (run.status()) } { (run.status()) } @if let Some(detail) = run.detail() { small { (sentence(detail)) } } }
        td { @if let Some(ending) = run.ending() { (changes(run, ending)) } }
        td { code { (run.source.head.short()) } " by " (run.actor) }
        td { (ago(now, run.created)) }
    } } };
    let choice = |label: &str, name: &str, options: Vec<&str>| {
        html! {
            label { (label) " " select name=(name) { option value="" { "any" } @for option in options { option selected[get(name).as_deref() == Some(option)] { (option) } } } }
        }
    };
    let kept: Vec<_> = query
        .iter()
        .filter(|(name, _)| *name != "after")
        .map(|(name, value)| (name.as_str(), value.as_str()))
        .collect();
    let content = html! {
        form.filters {
            label { "Repository " input name="repo" size="14" value=[get("repo")]; }
            label { "Stack " input name="stack" size="14" value=[get("stack")]; }
            (choice("Status", "status", ["active"].into_iter().chain(Outcome::ALL.iter().map(|outcome| outcome.name())).collect()))
            (choice("Operation", "op", Op::ALL.iter().map(|op| op.name()).collect()))
            button { "Filter" }
        }
        (table(&["Run", "Status", "Changes", "Commit", "Created"], runs.is_empty().then_some("No run matches."), rows))
        @if let Some(after) = next { p { a href=(with_query("/runs", &[kept, vec![("after", &after)]].concat())) { "Older runs" } } }
    };
    Ok(page(Some(&viewer), "Runs", content))
}

pub async fn pools(State(app): Shared, viewer: Viewer) -> Result<Response, HtmlError> {
    if viewer.login.is_some() {
        return Err(Failure::new(
            StatusCode::FORBIDDEN,
            "Pools serve every repository",
            "Sign in with the token to see them.",
        )
        .into());
    }
    let (pools, now) = (overview::pool_views(&app.server).await?, app.server.clock.now());
    let rows = html! { @for view in &pools { tr {
        td { (view.pool.name) @if let Some(memory) = view.pool.memory { small { (memory) } } }
        td { (view.waiting) " waiting" @if view.dead_letters > 0 { small.failed { (view.dead_letters) " dead letters" } } }
        td {
            @for worker in &view.workers { (worker.name) small { (worker.slots) " slots, seen " (ago(now, worker.seen)) } }
            @if view.workers.is_empty() { "none is running" }
        }
    } } };
    Ok(page(Some(&viewer), "Pools", table(&["Pool", "Queue", "Workers"], None, rows)))
}

fn changes(run: &Run, ending: &Ending) -> String {
    match (run.op, ending.outcome) {
        (Op::Drift, Outcome::Succeeded) => ending.counts.describe_drift(),
        _ => ending.counts.describe(run.reached_applying()),
    }
}
