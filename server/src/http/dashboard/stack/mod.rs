//! One stack's page. What needs git or GitHub comes in a second request, so that the rest is shown at once.

mod branch;
mod drift;
mod graph;
mod outputs;
mod reviews;
mod settings;
mod status;

use super::project;
use anyhow::Result;
use axum::{
    extract::{Query, State},
    http::StatusCode,
};
use maud::{Markup, html};
use stackturn_core::run::{Op, Outcome};
use stackturn_core::{Timestamp, digest, health::Health, run::Run, stack_record::StackRecord};
use stackturn_engine::{
    context::Engine,
    db::{run_lists, run_lists::Search},
};

use super::{
    Fields, actions,
    frame::{HtmlError, Page},
    links::Links,
    parts::{Tone, ago, badge, empty, health_badge, name, section, with_query},
    run_list,
    viewer::Viewer,
};
use crate::{
    http::{App, Failure, Shared},
    operations::{Kind, Target},
    review_stacks,
};
use branch::Branch;
use status::Status;

const HISTORY: usize = 15;

/// The actions that are worth asking about.
fn kinds(stack_record: &StackRecord, health: Health) -> Vec<Kind> {
    if stack_record.review_of().is_some() {
        return Vec::new();
    }
    let mut kinds = vec![
        Kind::Promote,
        Kind::Resume,
        Kind::Release,
        Kind::Repair,
        Kind::Recover,
        Kind::Unlock,
        Kind::Rollback,
        Kind::Verify,
        Kind::Redeploy,
        Kind::Encrypt,
        Kind::Check,
        Kind::Freeze,
        Kind::Unfreeze,
    ];
    kinds.retain(|kind| {
        *kind != Kind::Recover || matches!(health, Health::NeedsRecovery | Health::Failed | Health::Unknown)
    });
    kinds
}

/// The stack's record, which is empty if it has never run. A stack that they may not read does not exist.
pub async fn visible(app: &App, viewer: &Viewer, id: &str) -> Result<StackRecord, Failure> {
    let mut found = None;
    if !id.is_empty() {
        found = app.engine.records.store.get::<StackRecord>(id).await?;
    }
    if found.is_none() {
        found = app.inventory().await?.stacks.get(id).map(|known| known.stack_record.clone());
    }
    match found {
        Some(stack_record) if viewer.can_read(app, &stack_record.repo).await? => Ok(stack_record),
        _ => Err(Failure::new(StatusCode::NOT_FOUND, "there is no such stack", "It may have been removed.")),
    }
}

/// `stopped` is the run that has left the stack in trouble.
fn deployed(
    links: &Links,
    stack_record: &StackRecord,
    last: Option<&Run>,
    stopped: Option<&Run>,
    now: Timestamp,
) -> Markup {
    let repo = &stack_record.repo.key();
    if let Some(mark) = stack_record.destroyed() {
        return html! { p { "Nothing. It was " a href={ "/runs/" (mark.run) } { "destroyed" } " " (ago(now, mark.at)) "." } };
    }
    let is_partial =
        |run: &&Run| run.op() == Op::Up && run.reached_applying() && last.is_none_or(|last| last.id != run.id);
    let partly = stopped.filter(is_partial).map(|run| {
        html! { p {
            "It is partly deployed from " (links.commit(repo, &run.source.head)) (links.pulls(repo, &run.pulls))
            ", because " a href={ "/runs/" (run.id) } { "that deploy" } " stopped part-way."
            @if stack_record.last_deploy.is_some() { " Its last full deploy was this:" }
        } }
    });
    let Some(deploy) = &stack_record.last_deploy else {
        return partly.unwrap_or(html! { p { "This server has not deployed it yet." } });
    };
    html! {
        @if let Some(partly) = partly { (partly) }
        p {
            (links.commit(repo, &deploy.commit))
            @if let Some(run) = last.filter(|run| !run.pulls.is_empty()) { " from" (links.pulls(repo, &run.pulls)) }
            ", " a href=[last.map(|run| format!("/runs/{}", run.id))] { "deployed" } " by " (links.person(repo, &deploy.actor)) " " (ago(now, deploy.at)) ". "
            (project::verification_badge(deploy.verification))
        }
        @if !stack_record.is_at_last_deploy { p.quiet { "The stack may differ from that commit: the deploy had targets or config, or another run has changed it since." } }
    }
}

async fn history(engine: &Engine, stack_record: &StackRecord) -> Result<Markup> {
    let lists = vec![run_lists::stack_list(stack_record.stack.id.as_str())];
    let search = Search { lists, after: None, since: Timestamp::default(), limit: HISTORY };
    let repo = stack_record.repo.key();
    // Previews and checks that have passed would crowd the changes out.
    let is_wanted = |run: &Run| {
        run.stack == stack_record.stack
            && run.source.repo.key() == repo
            && (run.op().changes_state() || matches!(run.outcome(), None | Some(Outcome::Failed)))
    };
    let (runs, next) = engine.records.search_runs(search, is_wanted).await?;
    let filters = [("repo", repo.as_str()), ("stack", stack_record.stack.id.as_str())];
    Ok(html! {
        @if !runs.is_empty() { (run_list::table(engine, &runs).await?) }
        @else { (empty(if next.is_some() { "Its latest runs were all previews or checks." } else { "It has had no deploy among the runs that the server still keeps." })) }
        p.more {
            a href=(with_query("/runs", &filters)) { "All runs, with previews" }
            a href=(with_query("/audit", &filters)) { "Audit trail" }
            a href=(project::path(&repo, stack_record.stack.id.project())) { "The project's stacks and deploys" }
        }
    })
}

pub async fn show(State(app): Shared, viewer: Viewer, Query(fields): Query<Fields>) -> Result<Page, HtmlError> {
    let engine = &app.engine;
    let records = &engine.records;
    let now = engine.clock.now();
    let id = fields.text("id");
    let stack_record = visible(&app, &viewer, id).await?;
    let repo = stack_record.repo.key();
    let inventory = app.inventory().await?;
    let (sight, state, last, links, history, drift, reviews) = tokio::try_join!(
        viewer.sight(&app, &inventory),
        Status::load(&app, &inventory, id, &stack_record),
        records.run_if_any(stack_record.last_deploy.as_ref().map(|deploy| &deploy.run)),
        Links::load(engine, vec![repo.clone()]),
        history(engine, &stack_record),
        drift::Drift::load(engine, &stack_record),
        review_stacks::of_template(records, &repo, &stack_record.stack.id),
    )?;
    let stopped = records
        .run_if_any(stack_record.troubles.as_ref().and_then(|troubles| Some(&troubles.stopped.as_ref()?.run)))
        .await?;
    let reviews = reviews::with_runs(engine, &stack_record, reviews).await?;
    let statuses: Vec<_> =
        reviews.iter().map(|row| (row.view.pull, row.view.status, row.run.as_ref().map(|run| &run.id))).collect();
    // The script asks for the slow parts again whenever this changes.
    let version = digest([format!("{stack_record:?} {state:?} {statuses:?}")]);
    let mut branch = Branch::Unread;
    if fields.get("full").is_some() {
        branch = Branch::read(engine, &stack_record).await;
    }
    let target = Target { stack_record: stack_record.clone(), run: None, pull: None };
    let content = html! {
        .heading {
            h1 #title data-live data-version=(version) {
                (name(stack_record.stack.id.as_str())) " " (health_badge(state.health))
                @if !state.freezes.is_empty() { " " (badge(Tone::Cold, "frozen")) }
            }
            .buttons #actions data-slow {
                @if let Some(settings) = branch.settings() {
                    @for kind in kinds(&stack_record, state.health) { (actions::offer(&app, &viewer, kind, target.clone(), settings).await) }
                }
            }
        }
        p.byline { (links.repo(&repo)) @if !stack_record.stack.dir.is_empty() { ", in " code { (name(&stack_record.stack.dir)) } } }
        #notices data-live { (state.notices(&links, &stack_record, now)) }
        .columns {
            (section("Deployed", html! {
                #deployed data-live { (deployed(&links, &stack_record, last.as_ref(), stopped.as_ref(), now)) }
                #branch data-slow { (branch.describe(&links, &stack_record)) }
            }))
            (section("Outputs", html! { #outputs data-live { (outputs::describe(engine, &stack_record, last.as_ref()).await?) } }))
        }
        (section("Drift", html! { #drift data-live { (drift.describe(&links, &repo, now)) } }))
        #reviews data-slow { (reviews::list(&app, &viewer, &links, &target, &reviews, &branch).await) }
        (section("Stack references", html! { #graph data-live { (graph::picture(engine, &inventory, &sight, &stack_record, state.health).await?) } }))
        (section("History", html! { #history data-live { (history) } }))
        (section("Effective settings", html! { #settings data-slow { (settings::describe(&branch)) } }))
    };
    Ok(Page { title: stack_record.stack.id.to_string(), content, refresh: Some(3) })
}
