//! The freezes that are set or planned. Here the token's holder sets and lifts those that cover many stacks.

use std::collections::BTreeMap;

use axum::{Form, extract::State, http::StatusCode, response::Redirect};
use maud::{Markup, html};
use stackturn_core::{Problem, digest, text::plural};
use stackturn_engine::db::freezes::ServerFreeze;

use super::{
    Fields, confirm,
    frame::{HtmlError, Page},
    parts::{date, empty, freeze_term, name, section, stack_path, table},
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
        (viewer.csrf_field())
        label { "Stacks" input name="stacks" required placeholder="*/prod"; }
        (confirm::freeze_fields())
        label { "Except for (logins and teams)" input name="except" placeholder="@acme/oncall"; }
        p { button.primary { "Freeze" } }
    } }
}

pub async fn show(State(app): Shared, viewer: Viewer) -> Result<Page, HtmlError> {
    let engine = &app.engine;
    let now = engine.clock.now();
    let inventory = app.inventory().await?;
    let sight = viewer.sight(&app, &inventory).await?;
    let mut set = engine.records.freezes().await?.0;
    set.retain(|one| !one.freeze.is_over(now) && sight.has_scope(one.repo.as_ref()));
    let mut planned: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (id, known) in inventory.stacks.iter().filter(|(_, known)| sight.has(&known.repo)) {
        for freeze in known.planned.iter().flatten().filter(|freeze| !freeze.is_over(now)) {
            planned.entry((freeze.from, freeze.extent())).or_default().push((id, known, freeze));
        }
    }
    let set_rows = html! { @for one in &set { tr {
        td { strong { (name(&one.stacks)) } small { (name(one.repo.as_deref().unwrap_or("every repository"))) } }
        td.wide { (freeze_term(&one.freeze)) small { "set by " (one.by) } }
        td { @if viewer.has_token() { form method="post" {
            (viewer.csrf_field())
            button name="lift" value=(fingerprint(one)) aria-label={ "Lift the freeze of " (one.stacks) } { "Lift" }
        } } }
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
            @if set.is_empty() { (empty("None is set. A single stack is frozen on its own page.")) }
            @else { (table(&["Stacks", "Freeze", "Action"], set_rows)) }
        }))
        (section("Planned", html! {
            @if planned.is_empty() { (empty("No `stackturn.yaml` plans one.")) }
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
    let engine = &app.engine;
    let by = &viewer.operator().actor();
    if let Some(seen) = fields.get("lift") {
        let found = engine.records.freezes().await?.0.into_iter().find(|set| fingerprint(set) == seen);
        let set =
            found.ok_or_else(|| Problem::new("that freeze has been lifted or changed", "Open the page again."))?;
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
    Ok(Redirect::to("/freezes"))
}
