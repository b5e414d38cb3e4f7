//! The freezes that are set or planned. Here the token's holder sets and lifts those that cover many stacks.

use std::collections::BTreeMap;

use axum::{
    Form,
    extract::{Query, State},
    http::StatusCode,
    response::Redirect,
};
use maud::{Markup, html};
use stackturn_core::{Problem, digest, text::plural};
use stackturn_engine::db::freezes::ServerFreeze;

use super::{
    Fields, confirm,
    frame::{HtmlError, Page},
    once,
    parts::{date, empty, freeze_term, name, section, stack_path, table, with_query},
    viewer::Viewer,
};
use crate::{
    freezes,
    freezes::NewFreeze,
    http::{Failure, Shared},
    inventory,
};

fn fingerprint(set: &ServerFreeze) -> String {
    digest([format!("{set:?}")])
}

fn new_freeze(viewer: &Viewer) -> Markup {
    html! { form.stacked method="post" {
                    (once::field())
    (viewer.csrf_field())
            label { "Stacks" input name="stacks" required placeholder="*/prod"; }
            (confirm::freeze_fields())
            label { "Except for (logins and teams)" input name="except" placeholder="@acme/oncall"; }
            p { button.primary { "Freeze" } }
        } }
}

fn is_gone() -> Problem {
    Problem::new("that freeze has been lifted or changed", "Open the Freezes page again.")
}

fn confirm_lift(viewer: &Viewer, set: &ServerFreeze) -> Page {
    let content = html! { .card { form.stacked method="post" action="/freezes" {
        (viewer.csrf_field())
        (once::field())
        input type="hidden" name="lift" value=(fingerprint(set));
        p { strong { (set.by) } " has frozen these stacks: " (freeze_term(&set.freeze)) "." }
        p { "Merges that have been waiting deploy at once, unless another freeze covers their stack." }
        p.buttons { button.primary { "Yes, lift the freeze" } a.button href="/freezes" { "No, go back" } }
    } } };
    Page::new(&format!("Lift the freeze: {}", set.stacks), content)
}

pub async fn show(State(app): Shared, viewer: Viewer, Query(fields): Query<Fields>) -> Result<Page, HtmlError> {
    let engine = &app.engine;
    let now = engine.clock.now();
    let inventory = app.inventory().await?;
    let sight = viewer.sight(&app, &inventory).await?;
    let mut set = engine.records.freezes().await?.0;
    set.retain(|one| !one.freeze.is_over(now) && sight.has_scope(one.repo.as_ref()));
    if let Some(seen) = fields.get("lift").filter(|_| viewer.has_token()) {
        return Ok(confirm_lift(&viewer, set.iter().find(|one| fingerprint(one) == seen).ok_or_else(is_gone)?));
    }
    let mut planned: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (id, known) in inventory.stacks.iter().filter(|(_, known)| sight.has(&known.repo)) {
        for freeze in known.planned.iter().flatten().filter(|freeze| !freeze.is_over(now)) {
            planned.entry((freeze.from, freeze.extent())).or_default().push((id, known, freeze));
        }
    }
    let set_rows = html! { @for one in &set { tr {
        td { strong { (name(&one.stacks)) } small { (name(one.repo.as_deref().unwrap_or("every repository"))) } }
        td.wide { (freeze_term(&one.freeze)) small { "set by " (one.by) } }
        td {
            @if viewer.has_token() {
                a.button href=(with_query("/freezes", &[("lift", &fingerprint(one))])) aria-label={ "Lift the freeze of " (one.stacks) } { "Lift…" }
            } @else if let Some(id) = one.repo.as_ref().and_then(|repo| inventory.id_of(repo, &one.stacks)) {
                (one.by) ", the people excepted or the operator, on " a href=(stack_path(id)) { "the stack's page" }
            } @else { "Only the operator" }
        }
    } } };
    let planned_rows = html! { @for covered in planned.values() {
        @let (id, known, freeze) = covered[0];
        tr {
            td {
                a.strong href=(stack_path(id)) { (name(known.stack_record.stack.id.as_str())) }
                @if covered.len() > 1 { small { "and " (plural(covered.len() - 1, "other")) } }
            }
            td.wide { (freeze_term(freeze)) @if let Some(from) = freeze.from { small { "from " (date(from)) } } }
        }
    } };
    let content = html! {
        (section("Set on the server", html! {
            @if set.is_empty() { (empty("None is set. To freeze a single stack, open its page.")) }
            @else { (table(&["Stacks", "Freeze", if viewer.has_token() { "Action" } else { "Who can lift it" }], set_rows)) }
        }))
        (section("Planned", html! {
            @if planned.is_empty() { (empty("No repository has planned a freeze in its `stackturn.yaml`.")) }
            @else { (table(&["Stacks", "Freeze"], planned_rows)) }
        }))
        @if viewer.has_token() { (section("Freeze stacks in every repository", new_freeze(&viewer))) }
    };
    Ok(Page::new("Freezes", content))
}

pub async fn change(State(app): Shared, viewer: Viewer, Form(fields): Form<Fields>) -> Result<Redirect, HtmlError> {
    viewer.check_csrf(&fields)?;
    if !viewer.has_token() {
        let hint = "Freeze a single stack on its own page.";
        return Err(Failure::new(StatusCode::FORBIDDEN, "that takes the API token", hint).into());
    }
    once::act(&app.engine, &fields, set_or_lift(&app, &viewer, &fields)).await
}

async fn set_or_lift(app: &crate::http::App, viewer: &Viewer, fields: &Fields) -> Result<String, HtmlError> {
    let engine = &app.engine;
    let by = &viewer.operator().actor();
    if let Some(seen) = fields.get("lift") {
        let found = engine.records.freezes().await?.0.into_iter().find(|set| fingerprint(set) == seen);
        let set = found.ok_or_else(is_gone)?;
        freezes::lift(engine, &[set], by).await?;
    } else {
        // A glob may hold commas of its own, as in `*/{prod,staging}`.
        let words = |name| fields.text(name).split_whitespace().map(|word| word.trim_end_matches(',').to_owned());
        let wanted = NewFreeze {
            stacks: words("stacks").collect(),
            repo: None,
            reason: fields.text("reason").to_owned(),
            until: fields.get("until").map(str::to_owned),
            except: words("except").flat_map(|word| Vec::from_iter(word.split(',').map(str::to_owned))).collect(),
            by: None,
        };
        freezes::freeze(engine, &wanted, by).await?;
    }
    inventory::outdate(&app.readings).await;
    Ok("/freezes".into())
}
