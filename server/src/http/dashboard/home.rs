//! The first page: what needs a person, what is running, and then every stack.

use std::collections::BTreeMap;

use anyhow::Result;
use axum::extract::{Query, State};
use maud::{Markup, html};
use stackturn_core::{Timestamp, health::Health, text::plural};
use stackturn_engine::context::Engine;

use super::{
    Fields, filters,
    frame::{HtmlError, Page},
    links::Links,
    parts::{Tone, ago, badge, empty, freeze_term, health_badge, name, sentence, stack_path, with_query},
    run_list,
    viewer::{Sight, Viewer},
};
use crate::{
    http::Shared,
    inventory::{Inventory, Known},
};

const PAGE: usize = 60;
const MOST_URGENT: usize = 12;
const MOST_RUNNING: usize = 8;

/// Each with the id of its queue.
type Stacks<'a> = Vec<(&'a String, &'a Known)>;

/// The values of `show`, with their words.
const GROUPS: [(&str, &str); 5] = [
    ("", "stacks"),
    ("attention", "need a person"),
    ("deployed", "deployed and well"),
    ("frozen", "frozen"),
    ("undeployed", "not deployed"),
];

fn is_in(group: &str, known: &Known) -> bool {
    match group {
        "attention" => known.needs_person() || known.has_leftovers,
        "deployed" => known.health == Health::Deployed,
        "frozen" => !known.freezes.is_empty(),
        "undeployed" => matches!(known.health, Health::NeverDeployed | Health::Destroyed),
        _ => true,
    }
}

fn tiles(stacks: &Stacks, shown: &str) -> Markup {
    html! { nav.tiles #tiles data-live aria-label="Stacks by health" { @for (group, words) in GROUPS {
        @let count = stacks.iter().filter(|(_, known)| is_in(group, known)).count();
        a class=[(count > 0).then_some(group)] href={ (with_query("/", &[("show", group)])) "#stacks" } aria-current=[(group == shown).then_some("true")] {
            strong { (count) } (words)
        }
    } } }
}

fn trouble(id: &str, known: &Known, now: Timestamp) -> Markup {
    let drift = known.alert.as_ref().and_then(|alert| alert.drift.as_ref());
    html! { li {
        span { (health_badge(known.health)) }
        span { a.strong href=(stack_path(id)) { (name(known.stack_record.stack.id.as_str())) } }
        @if let Some(mark) = known.stack_record.trouble() {
            span { (sentence(mark.message.trim_end_matches('.'))) ". " a.whole href={ "/runs/" (mark.run) } { "See the run" } }
            small { (ago(now, mark.at)) }
        } @else if let Some((since, summary)) = drift {
            span { "Outside Pulumi: " (summary) "." }
            small { (ago(now, *since)) }
        } @else if known.health == Health::Abandoned {
            span { "It still has the change of a pull request that was closed or unlocked." }
        } @else {
            span { "Its drift checks have no result." }
        }
    } }
}

fn attention(inventory: &Inventory, sight: &Sight, stacks: &Stacks, now: Timestamp) -> Markup {
    let mut troubled = stacks.clone();
    troubled.retain(|(_, known)| known.needs_person());
    troubled.sort_by_key(|(_, known)| known.health);
    let leftovers: Vec<_> = inventory.leftovers.iter().filter(|view| sight.has(&view.repo)).collect();
    let mut freezes: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (id, known) in stacks {
        for freeze in &known.freezes {
            freezes.entry((freeze.until, &freeze.reason)).or_default().push((*id, *known, freeze));
        }
    }
    html! {
        @if troubled.is_empty() && leftovers.is_empty() && freezes.is_empty() {
            @if !stacks.is_empty() { p.notice.good { "Nothing needs a person." } }
        } @else { section.card {
            h2 { "Needs a person" }
            ul.troubles {
                @for (id, known) in troubled.iter().take(MOST_URGENT) { (trouble(id, known, now)) }
                @for view in leftovers.iter().take(MOST_URGENT) {
                    @let template = stacks.iter().find(|(_, known)| known.repo == view.repo && known.stack_record.stack.id == view.template);
                    li {
                        span { @if view.error.is_some() { (badge(Tone::Bad, "teardown failed")) } @else { (badge(Tone::Warning, "left resources")) } }
                        span { a.strong href=[template.map(|(id, _)| stack_path(id) + "#reviews")] { (name(&view.stack)) } }
                        span { (sentence(view.error.as_deref().unwrap_or("Resources with `retainOnDelete` have outlived it."))) }
                    }
                }
                @for covered in freezes.values().take(MOST_URGENT) {
                    @let (id, known, freeze) = covered[0];
                    li {
                        span { (badge(Tone::Cold, "frozen")) }
                        span {
                            @if covered.len() == 1 { a.strong href=(stack_path(id)) { (name(known.stack_record.stack.id.as_str())) } }
                            @else { a.strong href="/?show=frozen#stacks" { (plural(covered.len(), "stack")) } }
                        }
                        span { (freeze_term(freeze)) }
                    }
                }
            }
            @if troubled.len() > MOST_URGENT { p.more { a href="/?show=attention#stacks" { "All " (troubled.len()) " stacks" } } }
        } }
    }
}

fn stack_row(links: &Links, id: &str, known: &Known, now: Timestamp) -> Markup {
    let stack_record = &known.stack_record;
    html! { li {
        span { a.strong href=(stack_path(id)) aria-label=(stack_record.stack.id) { (name(stack_record.stack.id.stack())) }
            @if let Some(number) = stack_record.review_of() { " " small { "for" (links.pulls(&known.repo, &[number])) } }
        }
        span {
            (health_badge(known.health))
            @if !stack_record.queue.is_empty() { " " (badge(Tone::Busy, "in progress")) }
            @if !known.freezes.is_empty() { " " (badge(Tone::Cold, "frozen")) }
            @if known.has_leftovers { " " (badge(Tone::Warning, "review stack left over")) }
        }
        small {
            @if let Some(mark) = stack_record.destroyed() {
                (ago(now, mark.at))
            } @else if let Some(deploy) = &stack_record.last_deploy {
                (links.commit(&known.repo, &deploy.commit)) " by " (links.person(&known.repo, &deploy.actor)) ", " (ago(now, deploy.at))
            }
        }
    } }
}

/// The order of their ids would put `dev-pr-1` before `dev`.
fn by_name<'a>(stacks: &[(&'a String, &'a Known)]) -> Stacks<'a> {
    let mut sorted = stacks.to_vec();
    sorted.sort_by_key(|(_, known)| &known.stack_record.stack.id);
    sorted
}

async fn projects(engine: &Engine, page: &[(&String, &Known)]) -> Result<Markup> {
    let links = Links::load(engine, page.iter().map(|(_, known)| known.repo.clone()).collect()).await?;
    let now = engine.clock.now();
    let is_same = |a: &Known, b: &Known| {
        a.repo == b.repo && a.stack_record.stack.id.project() == b.stack_record.stack.id.project()
    };
    Ok(html! { @for project in page.chunk_by(|a, b| is_same(a.1, b.1)) {
        @let project = by_name(project);
        @let first = project[0].1;
        section.card.project {
            h3 { (name(first.stack_record.stack.id.project())) small { (links.repo(&first.repo)) } }
            ul { @for (id, known) in &project { (stack_row(&links, id, known, now)) } }
        }
    } })
}

pub async fn show(State(app): Shared, viewer: Viewer, Query(fields): Query<Fields>) -> Result<Page, HtmlError> {
    let engine = &app.engine;
    let now = engine.clock.now();
    let inventory = app.inventory().await?;
    let sight = viewer.sight(&app, &inventory).await?;
    let (running, runs_more) = run_list::active(engine, &sight, MOST_RUNNING).await?;
    let stacks: Stacks =
        inventory.stacks.iter().filter(|(_, known)| sight.has(&known.repo) && known.exists()).collect();

    let search = fields.text("q").to_lowercase();
    let mut found = stacks.clone();
    found.retain(|(id, known)| {
        let has_word = |word: &str| id.to_lowercase().contains(word) || known.health.words().contains(word);
        is_in(fields.text("show"), known)
            && id.as_str() > fields.text("after")
            && search.split_whitespace().all(has_word)
    });
    let page = &found[..found.len().min(PAGE)];
    let content = html! {
                @if let Some(fault) = engine.operator_rules().fault { p.notice.bad role="alert" {
            "The operator's rules cannot be read, so the last good ones stay in force. "
            @if viewer.has_token() { (sentence(&fault)) } @else { "Tell the operator." }
        } }
        (tiles(&stacks, fields.text("show")))
        #attention data-live {
            @if now.since(inventory.read_at).as_secs() >= 10 { p.quiet { "The stacks are shown as they were at " (inventory.read_at) "." } }
            (attention(&inventory, &sight, &stacks, now))
        }
        #running data-live { @if !running.is_empty() { section.card {
            h2 { "Running" }
            (run_list::table(engine, &running).await?)
            @if runs_more { p.more { a href="/runs?status=active" { "All that are running or waiting" } } }
        } } }
        .heading #stacks {
            h2 { "By project" }
            form.search role="search" action="/#stacks" {
                @if let Some(group) = fields.get("show") { input type="hidden" name="show" value=(group); }
                input type="search" name="q" value=[fields.get("q")] aria-label="Search the stacks" placeholder="Stack, repository or health";
                button { "Search" }
            }
        }
        #projects data-live {
            @if stacks.is_empty() {
                .card { (empty("No stack is known yet. Push to a repository that has the App, or use `stackturn submit`.")) }
            } @else if page.is_empty() {
                .card { (empty("No stack matches.")) }
            }
            (projects(engine, page).await?)
            @if let Some((last, _)) = page.last().filter(|_| found.len() > PAGE) {
                p.more { a href={ (filters::older(&fields, "/", last)) "#stacks" } { "More stacks (" (found.len() - PAGE) ")" } }
            }
        }
    };
    Ok(Page::new("Stacks", content).live())
}
