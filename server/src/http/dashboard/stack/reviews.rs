//! The review stacks of a template.

use maud::{Markup, html};
use stackturn_core::text::plural;

use super::branch::Branch;
use crate::{
    http::{
        App,
        dashboard::{
            actions,
            links::Links,
            parts::{Tone, ago, badge, empty, name, section, sentence, table},
            viewer::Viewer,
        },
    },
    operations::{Kind, Target},
    review_stacks::{LIVE, ReviewStackView},
};

pub async fn list(
    app: &App,
    viewer: &Viewer,
    links: &Links,
    template: &Target,
    views: &[ReviewStackView],
    branch: &Branch,
) -> Markup {
    if views.is_empty() {
        let is_template = branch.settings().is_some_and(|settings| settings.review.is_some());
        return html! { @if is_template { (section("Review stacks", empty("No pull request has one now."))) } };
    }
    let now = app.engine.clock.now();
    let rows = html! { @for view in views { tr {
        td { strong { (name(&view.stack)) } small { (links.pulls(&view.repo, &[view.pull])) @if let Some(commit) = &view.commit { " " (links.commit(&view.repo, commit)) } } }
        td {
            @if view.status == LIVE { (badge(Tone::Good, "live")) }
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
