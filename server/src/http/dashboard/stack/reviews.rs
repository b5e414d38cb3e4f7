//! The review stacks of a template.

use maud::{Markup, html};
use stackturn_core::{
    run::{Op, Run},
    stack_record::StackRecord,
    text::plural,
};
use stackturn_engine::context::Engine;

use super::branch::Branch;
use crate::{
    http::{
        App,
        dashboard::{
            actions,
            links::Links,
            parts::{Tone, ago, badge, empty, name, section, sentence, stack_path, table},
            viewer::Viewer,
        },
    },
    operations::{Kind, Target},
    review_stacks::{LIVE, ReviewStackView},
};

pub struct Row {
    pub view: ReviewStackView,
    /// That of its page.
    path: Option<String>,
    /// The run that is changing it, or is next to.
    pub run: Option<Run>,
}

pub async fn with_runs(
    engine: &Engine,
    template: &StackRecord,
    views: Vec<ReviewStackView>,
) -> anyhow::Result<Vec<Row>> {
    let mut rows = Vec::new();
    for view in views {
        let record = engine.records.stack_records(&template.repo, &format!("{}@", view.stack)).await?.pop();
        let run = engine.records.run_if_any(record.as_ref().and_then(|record| record.queue.first())).await?;
        let path = record.map(|record| stack_path(&StackRecord::id(&record.repo, &record.stack)));
        rows.push(Row { view, path, run });
    }
    Ok(rows)
}

pub async fn list(
    app: &App,
    viewer: &Viewer,
    links: &Links,
    template: &Target,
    views: &[Row],
    branch: &Branch,
) -> Markup {
    if views.is_empty() {
        let is_template = branch.settings().is_some_and(|settings| settings.review.is_some());
        return html! { @if is_template { (section("Review stacks", empty("No pull request has one now."))) } };
    }
    let now = app.engine.clock.now();
    let rows = html! { @for Row { view, path, run } in views { tr {
        td { a.strong href=[path] { (name(&view.stack)) } small { (links.pulls(&view.repo, &[view.pull])) @if let Some(commit) = &view.commit { " " (links.commit(&view.repo, commit)) } } }
        td {
            @if let Some(run) = run { a href={ "/runs/" (run.id) } { (badge(Tone::Busy, if run.op() == Op::Destroy { "being torn down" } else { "being deployed" })) } }
            @else if view.status == LIVE { (badge(Tone::Good, "live")) }
            @else if view.error.is_some() { (badge(Tone::Bad, "teardown failed")) }
            @else { (badge(Tone::Warning, "left resources")) }
        }
        td.wide {
            @if let Some(error) = &view.error { (sentence(error)) }
            @else if let Some(expires) = view.expires { "expires " (ago(now, expires)) }
            @if !view.leftovers.is_empty() { small { (plural(view.leftovers.len(), "resource")) " left" } }
        }
        td { .buttons { @if let Some(settings) = branch.settings() { @for kind in [Kind::Teardown, Kind::Forget] {
            (actions::offer(app, viewer, kind, Target { pull: Some(view.pull), ..template.clone() }, settings).await)
        } } } }
    } } };
    section("Review stacks", table(&["Stack", "Status", "Details", "Actions"], rows))
}
