//! The pools, their queues and their workers.

use axum::{extract::State, http::StatusCode};
use maud::html;
use stackturn_core::text::plural;

use super::{
    frame::{HtmlError, Page},
    parts::{Tone, ago, badge, name, table},
    viewer::Viewer,
};
use crate::{
    http::{Failure, Shared},
    overview,
};

pub async fn show(State(app): Shared, viewer: Viewer) -> Result<Page, HtmlError> {
    if !viewer.has_token() {
        let hint = "Sign in with the token to see them.";
        return Err(Failure::new(StatusCode::FORBIDDEN, "pools serve every repository", hint).into());
    }
    let pools = overview::pool_views(&app.engine).await?;
    let now = app.engine.clock.now();
    let rows = html! { @for view in &pools { tr {
        td { strong { (view.pool.name) } @if let Some(memory) = view.pool.memory { small { (memory) } } }
        td {
            (view.waiting) " waiting "
            @if view.dead_letters > 0 { (badge(Tone::Bad, &plural(view.dead_letters as usize, "dead letter"))) }
        }
        td.wide {
            @for worker in &view.workers { (name(&worker.name)) small { (plural(worker.slots, "slot")) ", seen " (ago(now, worker.seen)) } }
            @if view.workers.is_empty() { "none is running" }
        }
    } } };
    let content = html! { section.card #pools data-live { (table(&["Pool", "Queue", "Workers"], rows)) } };
    Ok(Page::new("Pools", content).live())
}
