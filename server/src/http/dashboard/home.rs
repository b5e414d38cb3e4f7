//! The first page: what needs a person, what is running, and then every stack.

use anyhow::Result;
use axum::extract::{Query, State};
use maud::{Markup, html};
use stackturn_core::{Timestamp, health::Health};
use stackturn_engine::context::Engine;

use super::{
    Fields,
    attention::{self, Stacks},
    filters,
    filters::Wanted,
    frame::{HtmlError, Page},
    links::Links,
    parts::{Tone, ago, badge, empty, health_badge, name, sentence, stack_path, with_query},
    run_list,
    viewer::Viewer,
};
use crate::{http::Shared, inventory::Known};

const PAGE: usize = 60;
const MOST_RUNNING: usize = 8;

/// The values of `show`, with their words.
const GROUPS: [(&str, &str); 6] = [
    ("", "stacks"),
    ("attention", "need a person"),
    ("behind", "behind their branch"),
    ("deployed", "deployed"),
    ("frozen", "frozen"),
    ("undeployed", "not deployed"),
];

fn is_in(group: &str, known: &Known) -> bool {
    match group {
        "attention" => known.needs_person() || known.has_leftovers,
        "deployed" => known.health == Health::Deployed,
        "frozen" => !known.freezes.is_empty(),
        "behind" => known.health == Health::Behind,
        "undeployed" => !known.needs_person() && !matches!(known.health, Health::Deployed | Health::Behind),
        _ => true,
    }
}

/// `needing` is the number of rows under "Needs a person".
fn tiles(stacks: &Stacks, needing: usize, shown: &str) -> Markup {
    html! { nav.tiles #tiles data-live aria-label="Stacks by health" { @for (group, words) in GROUPS {
        @let count = if group == "attention" { needing } else { stacks.iter().filter(|(_, known)| is_in(group, known)).count() };
        a class=[(count > 0).then_some(group)] href={ (with_query("/", &[("show", group)])) "#stacks" } aria-current=[(group == shown).then_some("true")] {
            strong { (count) } (words)
        }
    } } }
}

/// Whether it has each word, in its name or among the words that this page has for it.
fn is_found(words: &[Wanted], id: &str, known: &Known) -> bool {
    let mut texts = vec![id, known.stack_record.stack.id.as_str(), known.health.words()];
    texts.extend(GROUPS.iter().skip(1).filter(|(group, _)| is_in(group, known)).map(|(_, words)| *words));
    words.iter().all(|word| texts.iter().any(|text| word.matches(text)))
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

    let leftovers: Vec<_> = inventory.leftovers.iter().filter(|view| sight.has(&view.repo)).collect();
    let needing = stacks.iter().filter(|(_, known)| known.needs_person()).count() + leftovers.len();
    let words =
        fields.text("q").split_whitespace().map(|word| Wanted::read(Some(word)).unwrap_or(Wanted::Part(word.into())));
    let words: Vec<_> = words.collect();
    let mut found = stacks.clone();
    found.retain(|(id, known)| {
        is_in(fields.text("show"), known)
            && id.as_str() > fields.text("after")
            && (words.is_empty() || is_found(&words, id, known))
    });
    let page = &found[..found.len().min(PAGE)];
    let content = html! {
                @if let Some(fault) = engine.operator_rules().fault { p.notice.bad role="alert" {
            "The operator's rules cannot be read, so the last good ones stay in force. "
            @if viewer.has_token() { (sentence(&fault)) } @else { "Tell the operator." }
        } }
        (tiles(&stacks, needing, fields.text("show")))
        #attention data-live {
            @if now.since(inventory.read_at).as_secs() >= 10 { p.quiet { "The stacks are shown as they were at " (inventory.read_at) "." } }
            (attention::list(engine, &leftovers, &stacks).await?)
            (attention::frozen(&stacks))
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
                        @if !sight.has_scope(None) && !inventory.repos.is_empty() {
                .card { (empty("You have no access to any repository of this server. Ask for read access to one on GitHub.")) }
            } @else if stacks.is_empty() {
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
