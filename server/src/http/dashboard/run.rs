//! One run's page.

use axum::{
    Json,
    extract::{Path, Query, State},
    response::Response,
};
use maud::{Markup, html};
use stackturn_core::{
    render::diff::{Detail, tree},
    report::Report,
    run::Run,
};

use super::{HtmlError, Viewer, ago, page, sentence, with_query};
use crate::http::{
    App, Failure, Shared,
    api::{self, Cursor, LogPage},
};

/// A run that they may not read is one that does not exist.
pub async fn visible(app: &App, viewer: &Viewer, id: &str) -> Result<Run, Failure> {
    viewer
        .readable(app, vec![api::find(&app.server, id).await?], |run| &run.source.repo)
        .await?
        .pop()
        .ok_or_else(|| api::no_such_run(id))
}

fn findings(report: &Report) -> Markup {
    let pending: Vec<_> = report.pending.iter().map(ToString::to_string).collect();
    let class = |line: &str| {
        [('+', "added"), ('-', "removed"), ('!', "changed-line")]
            .into_iter()
            .find(|(sign, _)| line.starts_with(*sign))
            .map(|(_, class)| class)
    };
    html! {
        @for (title, list) in [("Errors", &report.errors), ("Pending operations", &pending), ("Policies", &report.policies)] {
            @if !list.is_empty() { h2 { (title) } pre tabindex="0" { (list.join("\n")) } }
        }
        @if report.has_changes() {
            h2 { "Changes: " (report.describe()) }
            pre tabindex="0" { @for line in tree(report, Detail::Values(usize::MAX), usize::MAX).lines() { span class=[class(line)] { (line) "\n" } } }
        }
    }
}

pub async fn show(State(app): Shared, viewer: Viewer, Path(id): Path<String>) -> Result<Response, HtmlError> {
    let (run, now) = (visible(&app, &viewer, &id).await?, app.server.clock.now());
    let (report, log) =
        tokio::try_join!(app.server.records.report(&run), api::read_log(&app.server, &run, String::new()))?;
    let total = run.ended.unwrap_or(now).since(run.created).as_millis().max(1);
    let content = html! {
        p {
            span class={ "status " (run.status()) } { (run.status()) } " " (sentence(run.detail().unwrap_or_default())) " "
            @if run.ending().is_none() { a href=(with_query("/actions/cancel", &[("id", &id)])) { "Cancel…" } }
        }
        dl {
            dt { "By" } dd { (run.actor) ", " (ago(now, run.created)) }
            dt { "Commit" } dd { code { (run.source.head.short()) } " of " (run.source.repo.key()) @for number in &run.pulls { " #" (number) } }
            @if !run.approved_by.is_empty() { dt { "Approved by" } dd { (run.approved_by.join(", ")) } }
            @if let Some(login) = &run.options.released_by { dt { "Released by" } dd { (login) } }
            dt { "Why" } dd { (sentence(&run.reason)) }
            dt { "Pool" } dd { (run.placement.pool) @if let Some(why) = &run.placement.reason { ": " (sentence(why)) } }
            @if let Some(memory) = run.memory { dt { "Peak memory" } dd { (memory.peak) ", in the build" } }
        }
        h2 { "Timeline" }
        dl { @for (phase, _, spent) in run.phases(now) {
            dt { (phase.name().replace('_', " ")) ", " (format!("{:.1}", spent.as_secs_f64())) " s" }
            dd { progress max=(total) value=(spent.as_millis()) aria-hidden="true" {} }
        } }
        @if let Some(report) = &report { (findings(report)) }
        h2 { "Log" }
        pre #log tabindex="0" data-after=[(!log.complete).then_some(&log.next)] data-active=[run.ending().is_none().then_some("yes")] { (log.text) }
        script src="/live.js" {}
    };
    Ok(page(Some(&viewer), &format!("{} {}", run.op, run.stack.id), content))
}

pub async fn log(
    State(app): Shared,
    viewer: Viewer,
    Path(id): Path<String>,
    Query(cursor): Query<Cursor>,
) -> Result<Json<LogPage>, Failure> {
    Ok(Json(api::read_log(&app.server, &visible(&app, &viewer, &id).await?, cursor.after.unwrap_or_default()).await?))
}
