//! One stack's page. What needs git or GitHub comes in a second request, so that the rest is shown at once.

mod branch;
mod drift;
mod graph;
mod reviews;
mod settings;

use anyhow::Result;
use axum::{
    extract::{Query, State},
    http::StatusCode,
};
use branch::Branch;
use maud::{Markup, html};
use stackturn_core::{
    Timestamp, digest,
    freeze::Freeze,
    health::{DriftSigns, Health},
    lane::Lane,
    run::Run,
};
use stackturn_lock::Occupant;

use super::{
    Fields, actions,
    frame::{HtmlError, Page},
    home,
    links::Links,
    parts::{Tone, ago, badge, empty, freeze_term, health_badge, name, section, sentence, with_query},
    run_list,
    viewer::Viewer,
};
use crate::{
    Coordinator,
    drift::Alert,
    estate::{self, Estate},
    http::{App, Failure, Shared},
    operations::{Kind, Target},
    overview, review_index,
    runs::index::{self, Search},
};

const HISTORY: usize = 15;
const KINDS: [Kind; 7] =
    [Kind::Release, Kind::Repair, Kind::Recover, Kind::Unlock, Kind::Check, Kind::Freeze, Kind::Unfreeze];

/// The stack's lane, which is empty if it has never run. A stack that they may not read does not exist.
pub async fn visible(app: &App, viewer: &Viewer, id: &str) -> Result<Lane, Failure> {
    let mut found = None;
    if !id.is_empty() {
        found = app.server.records.store.get::<Lane>(id).await?;
    }
    if found.is_none() {
        found = estate::latest(&app.server).await?.stacks.get(id).map(|known| known.lane.clone());
    }
    match found {
        Some(lane) if viewer.can_read(app, &lane.repo).await? => Ok(lane),
        _ => Err(Failure::new(StatusCode::NOT_FOUND, "there is no such stack", "It may have been removed.")),
    }
}

/// How the stack stands at this moment.
struct Now {
    health: Health,
    claim: Option<u64>,
    /// Who holds the lock, as a sentence's end.
    lock: Option<String>,
    freezes: Vec<Freeze>,
}

impl Now {
    async fn load(app: &App, estate: &Estate, id: &str, lane: &Lane) -> Result<Self> {
        let records = &app.server.records;
        let (alert, claim, set) =
            tokio::try_join!(records.store.get::<Alert>(id), records.claim_on(lane), records.freezes())?;
        let lock = match overview::occupant(&app.tables, lane).await {
            Ok(occupant) => occupant.as_ref().map(Occupant::to_string),
            Err(_) => Some("someone or no one: the server cannot read the lock table".into()),
        };
        let mut freezes = estate.stacks.get(id).and_then(|known| known.planned.clone()).unwrap_or_default();
        if lane.standing.as_ref().is_none_or(|standing| standing.review_of.is_none()) {
            freezes.extend(set.matchers().covering(&lane.repo, &lane.stack.id).map(|one| one.freeze.clone()));
        }
        freezes.retain(|freeze| freeze.is_in_force(app.server.clock.now()));
        let health = Health::of(lane, alert.as_ref().map_or(DriftSigns::default(), Alert::signs));
        Ok(Self { health, claim, lock, freezes })
    }

    fn notices(&self, links: &Links, lane: &Lane, now: Timestamp) -> Markup {
        let repo = &lane.repo.key();
        html! {
            @if let Some(mark) = home::cause(lane) { p.notice.(if self.health == Health::Held { "warning" } else { "bad" }) {
                a.strong href={ "/runs/" (mark.run) } { (mark.op) " " (mark.outcome) } " " (ago(now, mark.at)) ". "
                @if self.health == Health::Failed && mark.outcome == stackturn_core::run::Outcome::Interrupted {
                    "The stack has been recovered since, but may be partly deployed. Deploy it again."
                } @else { (sentence(&mark.message)) }
            } }
            @if let Some(change) = lane.changed_by.as_ref().filter(|change| change.is_abandoned) {
                p.notice.warning { "It still has the change of" (links.pulls(repo, &[change.number])) ", which was closed or unlocked." }
            }
            @for freeze in &self.freezes { p.notice.cold { "Frozen: " (freeze_term(freeze)) "." } }
            @if let Some(number) = self.claim {
                p.notice { "It is claimed by" (links.pulls(repo, &[number])) ". Nothing else deploys until that is merged, closed or unlocked." }
            }
            @if let Some(holder) = &self.lock { p.notice { "It is locked by " (sentence(holder)) "." } }
        }
    }
}

fn deployed(links: &Links, lane: &Lane, last: Option<&Run>, now: Timestamp) -> Markup {
    let repo = &lane.repo.key();
    if let Some(mark) = lane.standing.as_ref().and_then(|standing| standing.destroyed.as_ref()) {
        return html! { p { "Nothing. It was " a href={ "/runs/" (mark.run) } { "destroyed" } " " (ago(now, mark.at)) "." } };
    }
    let Some(deploy) = &lane.last_deploy else { return html! { p { "This server has not deployed it yet." } } };
    html! {
        p {
            (links.commit(repo, &deploy.commit))
            @if let Some(run) = last.filter(|run| !run.pulls.is_empty()) { " from" (links.pulls(repo, &run.pulls)) }
            ", " a href=[last.map(|run| format!("/runs/{}", run.id))] { "deployed" } " by " (links.person(repo, &deploy.actor)) " " (ago(now, deploy.at)) "."
        }
        @if !lane.is_at_last_deploy { p.quiet { "The stack may differ from that commit: the deploy had targets or config, or another run has changed it since." } }
    }
}

async fn outputs(server: &Coordinator, lane: &Lane, last: Option<&Run>) -> Result<Markup> {
    if lane.last_deploy.is_none() || lane.standing.as_ref().is_some_and(|standing| standing.destroyed.is_some()) {
        return Ok(empty("It has none until it is deployed."));
    }
    let Some(run) = last else { return Ok(empty("Its last deploy's run is no longer stored.")) };
    let outputs = server.records.report(run).await?.unwrap_or_default().outputs;
    Ok(html! {
        (settings::pairs(outputs.iter()))
        p.quiet { @if outputs.is_empty() { "It has none to show. " } "Outputs that hold a secret are left out." }
    })
}

async fn history(server: &Coordinator, lane: &Lane) -> Result<Markup> {
    let lists = vec![index::stack_list(lane.stack.id.as_str())];
    let search = Search { lists, after: None, since: Timestamp::default(), limit: HISTORY };
    let repo = lane.repo.key();
    // Previews and checks would crowd the changes out.
    let is_wanted = |run: &Run| {
        run.stack == lane.stack && run.source.repo.key() == repo && (run.op.changes_state() || run.ending().is_none())
    };
    let (runs, next) = server.records.search_runs(search, is_wanted).await?;
    let filters = [("repo", repo.as_str()), ("stack", lane.stack.id.as_str())];
    Ok(html! {
        @if !runs.is_empty() { (run_list::table(server, &runs).await?) }
        @else { (empty(if next.is_some() { "None of its latest runs has changed it." } else { "No stored run has changed it." })) }
        p.more {
            a href=(with_query("/runs", &filters)) { "All runs, with previews" }
            a href=(with_query("/audit", &filters)) { "Audit trail" }
        }
    })
}

pub async fn show(State(app): Shared, viewer: Viewer, Query(fields): Query<Fields>) -> Result<Page, HtmlError> {
    let server = &app.server;
    let records = &server.records;
    let now = server.clock.now();
    let id = fields.text("id");
    let lane = visible(&app, &viewer, id).await?;
    let repo = lane.repo.key();
    let estate = estate::latest(server).await?;
    let (sight, state, last, links, history, drift, reviews) = tokio::try_join!(
        viewer.sight(&app, &estate),
        Now::load(&app, &estate, id, &lane),
        records.run_if_any(lane.last_deploy.as_ref().map(|deploy| &deploy.run)),
        Links::load(server, vec![repo.clone()]),
        history(server, &lane),
        drift::Drift::load(server, &lane),
        review_index::of_template(records, &repo, &lane.stack.id),
    )?;
    let statuses: Vec<_> = reviews.iter().map(|view| (view.pull, view.status)).collect();
    // The script asks for the slow parts again whenever this changes.
    let version = digest([format!(
        "{lane:?} {:?} {:?} {:?} {:?} {statuses:?}",
        state.health, state.claim, state.lock, state.freezes
    )]);
    let mut branch = Branch::Unread;
    if fields.get("full").is_some() {
        branch = Branch::read(server, &lane).await;
    }
    let target = Target { lane: lane.clone(), run: None, pull: None };
    let content = html! {
        .heading {
            h1 #title data-live data-version=(version) {
                (name(lane.stack.id.as_str())) " " (health_badge(state.health))
                @if !state.freezes.is_empty() { " " (badge(Tone::Cold, "frozen")) }
            }
            .buttons #actions data-slow {
                @if let Some(settings) = branch.settings() {
                    @for kind in KINDS { (actions::offer(&app, &viewer, kind, target.clone(), settings).await) }
                }
            }
        }
        p.byline { (links.repo(&repo)) @if !lane.stack.dir.is_empty() { ", in " code { (name(&lane.stack.dir)) } } }
        #notices data-live { (state.notices(&links, &lane, now)) }
        .columns {
            (section("Deployed", html! {
                #deployed data-live { (deployed(&links, &lane, last.as_ref(), now)) }
                #branch data-slow { (branch.describe(&links, &lane)) }
            }))
            (section("Outputs", html! { #outputs data-live { (outputs(server, &lane, last.as_ref()).await?) } }))
        }
        (section("Drift", html! { #drift data-live { (drift.describe(&links, &repo, now)) } }))
        #reviews data-slow { (reviews::list(&app, &viewer, &links, &target, &reviews, &branch).await) }
        (section("Stack references", html! { #graph data-live { (graph::picture(&estate, &sight, &lane, state.health)) } }))
        (section("History", html! { #history data-live { (history) } }))
        (section("Effective settings", html! { #settings data-slow { (settings::describe(&branch)) } }))
    };
    Ok(Page { title: lane.stack.id.to_string(), content, refresh: Some(3) })
}
