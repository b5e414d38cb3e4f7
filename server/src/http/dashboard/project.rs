//! One project's stacks side by side, and their deploys.

use std::cmp::Reverse;

use axum::{
    extract::{Query, State},
    http::StatusCode,
};
use maud::{Markup, html};
use stackturn_core::{
    Timestamp,
    deploys::PastDeploy,
    run::Outcome,
    verification::{Verdict, Verification},
};

use super::{
    Fields,
    frame::{HtmlError, Page},
    links::Links,
    parts::{Tone, ago, badge, empty, name, outcome_badge, section, sentence, span, stack_path, table, with_query},
    viewer::Viewer,
};
use crate::{
    history::{self, StackHistory},
    http::{Failure, Shared},
};

const DEPLOYS: usize = 30;
const MAX_STACKS: usize = 200;

pub fn path(repo: &str, project: &str) -> String {
    with_query("/project", &[("repo", repo), ("name", project)])
}

pub fn verification_badge(verification: Option<Verification>) -> Markup {
    match verification.map(|verification| verification.verdict) {
        Some(Verdict::Passed) => badge(Tone::Good, Verification::words(verification)),
        Some(Verdict::Failed) => badge(Tone::Bad, Verification::words(verification)),
        None => html! {},
    }
}

fn stage(links: &Links, one: &StackHistory, now: Timestamp) -> Markup {
    html! { li.card {
        h3 { a href=(stack_path(&one.id)) { (name(one.stack.stack())) } @if one.pause.is_some() { " " (badge(Tone::Warning, "paused")) } }
        @match &one.last_deploy {
            Some(deploy) => {
                p { (links.commit(&one.repo, &deploy.commit)) " " (verification_badge(deploy.verification)) }
                @match one.soaking_since {
                    Some(since) => p.quiet { "It has stayed for " (span(now.since(since))) "." },
                    None => p.quiet { "It was deployed " (ago(now, deploy.at)) "." },
                }
            }
            None => p.quiet { "It has no deploy." },
        }
        @if let Some(why) = &one.waiting_because { p.notice {
            @if let Some(commit) = &one.waiting_commit { "Next is " (links.commit(&one.repo, commit)) ". " }
            (sentence(why))
        } }
    } }
}

fn row(links: &Links, one: &StackHistory, deploy: &PastDeploy, now: Timestamp) -> Markup {
    html! { tr {
        td { a href={ "/runs/" (deploy.run) } { (ago(now, deploy.at)) } }
        td { (name(one.stack.stack())) }
        td { (links.commit(&one.repo, &deploy.commit)) (links.pulls(&one.repo, &deploy.pulls)) }
        td { (deploy.cause.name()) @if let Some(tag) = &deploy.tag { " " code { (name(tag)) } } }
        td { (links.person(&one.repo, &deploy.actor)) }
        td title=(deploy.message) {
            @if matches!(deploy.outcome, Outcome::Succeeded | Outcome::Unverified) { (badge(Tone::Good, deploy.result())) }
            @else { (outcome_badge(deploy.outcome)) }
            " " (verification_badge(deploy.verification))
        }
    } }
}

pub async fn show(State(app): Shared, viewer: Viewer, Query(fields): Query<Fields>) -> Result<Page, HtmlError> {
    let engine = &app.engine;
    let repo = fields.text("repo");
    let project = fields.text("name");
    let inventory = app.inventory().await?;
    let known = inventory.stacks.values().filter(|known| {
        known.repo == repo
            && known.stack_record.stack.id.project() == project
            && known.exists()
            && known.stack_record.review_of().is_none()
    });
    let records: Vec<_> = known.take(MAX_STACKS).map(|known| known.stack_record.clone()).collect();
    if records.is_empty() || !viewer.can_read(&app, &records[0].repo).await? {
        return Err(Failure::new(StatusCode::NOT_FOUND, "there is no such project", "It may have been removed.").into());
    }
    let stacks = history::of(engine, records, DEPLOYS).await?;
    let links = Links::load(engine, vec![repo.to_owned()]).await?;
    let now = engine.clock.now();
    let mut deploys = Vec::new();
    for one in &stacks {
        deploys.extend(one.deploys.iter().map(|deploy| (one, deploy)));
    }
    deploys.sort_by_key(|(_, deploy)| Reverse(deploy.at));
    deploys.truncate(DEPLOYS);
    let rows = html! { @for (one, deploy) in &deploys { (row(&links, one, deploy, now)) } };
    let content = html! {
        h1 { (name(project)) }
        p.byline { (links.repo(repo)) }
        ul.stages #stages data-live { @for one in &stacks { (stage(&links, one, now)) } }
        (section("Deploys", html! { #deploys data-live {
            @if deploys.is_empty() { (empty("None of its stacks has been deployed yet.")) }
            @else { (table(&["When", "Stack", "Commit", "Cause", "By", "Result"], rows)) }
        } }))
    };
    Ok(Page { title: project.to_owned(), content, refresh: Some(5) })
}
