//! The top of the first page: the stacks that need a person, and the freezes.

use std::collections::BTreeMap;

use anyhow::Result;
use maud::{Markup, html};
use stackturn_core::{RunId, Timestamp, health::Health, stack_record::Pause, text::plural};
use stackturn_engine::context::Engine;

use super::{
    links::Links,
    parts::{Tone, ago, badge, freeze_term, health_badge, name, sentence, stack_path},
};
use crate::{inventory::Known, review_stacks::ReviewStackView};

const MOST_URGENT: usize = 12;

/// Each with the id of its record.
pub type Stacks<'a> = Vec<(&'a String, &'a Known)>;

/// What is the matter, and the run that shows it with its time.
fn matter(known: &Known) -> (String, Option<(&RunId, Timestamp)>) {
    let record = &known.stack_record;
    let alert = known.alert.as_ref();
    match known.health {
        Health::VerificationFailed => (
            "It is deployed, but its `verify` hook failed. Verify it again, or roll it back.".into(),
            record.last_deploy.as_ref().map(|deploy| (&deploy.run, deploy.at)),
        ),
        Health::Paused => {
            let pause = record.pause.as_ref();
            (pause.map(Pause::sentence).unwrap_or_default(), pause.map(|pause| (&pause.run, pause.at)))
        }
        Health::Drifted => {
            let Some((alert, (since, summary))) = alert.zip(alert.and_then(|alert| alert.drift.as_ref())) else {
                return Default::default();
            };
            let names = if alert.names.is_empty() { String::new() } else { format!(": {}", alert.names) };
            (
                format!("Its resources no longer match its state ({summary}){names}."),
                alert.run.as_ref().map(|run| (run, *since)),
            )
        }
        Health::DriftUnknown => ("Its drift checks fail, so it is not known whether it has drifted.".into(), None),
        Health::Stale => {
            (record.stale.as_ref().map(|stale| stale.sentence(&record.stack.id)).unwrap_or_default(), None)
        }
        Health::Abandoned => (
            "It still has the change of a pull request that was closed or unlocked. Deploy its branch to undo that."
                .into(),
            None,
        ),
        _ => (record.trouble_sentence().unwrap_or_default(), record.trouble().map(|mark| (&mark.run, mark.at))),
    }
}

fn trouble(links: &Links, id: &str, known: &Known, now: Timestamp) -> Markup {
    let (text, run) = matter(known);
    html! { li {
        span { (health_badge(known.health)) }
        span { a.strong href=(stack_path(id)) { (name(known.stack_record.stack.id.as_str())) } }
        span { (links.sentence(&known.repo, &text)) @if let Some((run, _)) = run { " " a.whole href={ "/runs/" (run) } { "See the run" } } }
        @if let Some((_, at)) = run { small { (ago(now, at)) } }
    } }
}

pub async fn list(engine: &Engine, leftovers: &[&ReviewStackView], stacks: &Stacks<'_>) -> Result<Markup> {
    let now = engine.clock.now();
    let mut troubled = stacks.clone();
    troubled.retain(|(_, known)| known.needs_person());
    troubled.sort_by_key(|(_, known)| known.health);
    let links =
        Links::load(engine, troubled.iter().take(MOST_URGENT).map(|(_, known)| known.repo.clone()).collect()).await?;
    Ok(html! {
        @if troubled.is_empty() && leftovers.is_empty() {
            @if !stacks.is_empty() { p.notice.good { "Nothing needs a person." } }
        } @else { section.card {
            h2 { "Needs a person" }
            ul.troubles {
                @for (id, known) in troubled.iter().take(MOST_URGENT) { (trouble(&links, id, known, now)) }
                @for view in leftovers.iter().take(MOST_URGENT) {
                    @let template = stacks.iter().find(|(_, known)| known.repo == view.repo && known.stack_record.stack.id == view.template);
                    li {
                        span { @if view.error.is_some() { (badge(Tone::Bad, "teardown failed")) } @else { (badge(Tone::Warning, "left resources")) } }
                        span { a.strong href=[template.map(|(id, _)| stack_path(id) + "#reviews")] { (name(&view.stack)) } }
                        span { (sentence(view.error.as_deref().unwrap_or("Resources with `retainOnDelete` have outlived it."))) }
                    }
                }
                }
            @if troubled.len() > MOST_URGENT { p.more { a href="/?show=attention#stacks" { "All " (troubled.len()) " stacks" } } }
        } }
    })
}

pub fn frozen(stacks: &Stacks) -> Markup {
    let mut freezes: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (id, known) in stacks {
        for freeze in &known.freezes {
            freezes.entry((freeze.until, &freeze.reason)).or_default().push((*id, *known, freeze));
        }
    }
    html! { @for covered in freezes.values().take(MOST_URGENT) {
        @let (id, known, freeze) = covered[0];
        p.notice.cold {
            @if covered.len() == 1 { a.strong href=(stack_path(id)) { (name(known.stack_record.stack.id.as_str())) } " is" }
            @else { a.strong href="/?show=frozen#stacks" { (plural(covered.len(), "stack")) } " are" }
            " frozen: " (freeze_term(freeze)) "."
        }
    } }
}
