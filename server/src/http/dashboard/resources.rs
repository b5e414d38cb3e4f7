//! The page that finds resources.

use axum::extract::{Query, State};
use maud::{Markup, html};
use stackturn_core::{StackRef, Timestamp, text::plural};
use stackturn_engine::db::resources::search::{Found, ResourceFilter};

use super::{
    Fields, filters,
    frame::{HtmlError, Page},
    parts::{ago, empty, name, sentence, stack_path, table},
    viewer::Viewer,
};
use crate::{http::Shared, resources};

const FILTERS: [(&str, &str, &str); 4] =
    [("Type", "type", "aws:s3/*"), ("Name", "name", "*logs*"), ("Whole id", "id", ""), ("Stack", "stack", "*/prod")];

fn row(found: &Found, now: Timestamp) -> Markup {
    let stack = StackRef { id: found.stack.clone(), dir: found.dir.clone() };
    let resource = &found.resource;
    html! { tr {
        td { strong { (name(&resource.name)) } small { (name(&resource.kind)) } }
        td.wide { @if let Some(id) = &resource.id { code { (name(id)) } } }
        td {
            a href=(stack_path(&format!("{} {}", found.repo, stack.key()))) { (name(found.stack.as_str())) }
            small { (name(&found.repo)) }
        }
        td { @if let Some(changed) = resource.changed { (ago(now, changed)) } }
    } }
}

pub async fn show(State(app): Shared, viewer: Viewer, Query(fields): Query<Fields>) -> Result<Page, HtmlError> {
    let sight = viewer.sight(&app, &*app.inventory().await?).await?;
    let field = |name| fields.get(name).map(str::to_owned);
    let filter = ResourceFilter {
        kind: field("type"),
        name: field("name"),
        id: field("id"),
        stack: field("stack"),
        after: field("after"),
        limit: None,
    };
    let page = resources::search(&app.engine, &filter, |repo, _| sight.has(repo)).await?;
    let rows = html! { @for found in &page.resources { (row(found, app.engine.clock.now())) } };
    let content = html! {
        form.filters role="search" action="/resources" {
            @for (label, name, example) in FILTERS { label { (label) input name=(name) value=[fields.get(name)] placeholder=(example); } }
            .buttons { button.primary { "Search" } a.button href="/resources" { "Clear" } }
        }
        @if page.unread > 0 { p.notice.busy { "Stackturn is still reading " (plural(page.unread, "stack")) ". Search again in a few minutes." } }
        @for stack in page.unreadable.iter().take(10) { p.notice.warning {
            "The state of " code { (name(stack.stack.as_str())) } " could not be read. " (sentence(&stack.why))
            @if let Some(run) = &stack.run { " " a href={ "/runs/" (run) } { "See the run" } }
        } }
        section.card {
            @if !page.resources.is_empty() { (table(&["Resource", "Id", "Stack", "Last changed"], rows)) }
            @else if page.next.is_some() { (empty("No match so far. Some stacks have not been searched yet.")) }
            @else { (empty("No resource matches. Type, name and stack must match as a whole, so use `*` for any other part.")) }
            @if let Some(after) = &page.next { p.more { a href=(filters::older(&fields, "/resources", after)) { "More" } } }
        }
    };
    Ok(Page::new("Resources", content))
}
