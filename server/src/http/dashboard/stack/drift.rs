//! What is known of a stack's drift.

use std::time::Duration;

use anyhow::Result;
use maud::{Markup, html};
use stackturn_core::{Timestamp, drift::DriftState, stack_record::StackRecord};
use stackturn_engine::context::Engine;

use crate::{
    drift,
    drift::{DriftStatus, DriftView},
    http::dashboard::{
        diff,
        links::Links,
        parts::{Tone, ago, badge, empty, sentence, span},
    },
};

pub struct Drift {
    view: Option<DriftView>,
    state: DriftState,
}

impl Drift {
    pub async fn load(engine: &Engine, stack_record: &StackRecord) -> Result<Self> {
        let id = StackRecord::id(&stack_record.repo, &stack_record.stack);
        let (view, state) = tokio::try_join!(drift::view(engine, stack_record), engine.records.drift_state(&id))?;
        Ok(Self { view, state })
    }

    pub fn describe(&self, links: &Links, repo: &str, now: Timestamp) -> Markup {
        let Some(view) = &self.view else {
            return empty("It has never been checked. `drift` in `stackturn.yaml` sets a schedule.");
        };
        let (tone, words) = match view.status {
            DriftStatus::Unchecked => (Tone::Plain, "not checked yet"),
            DriftStatus::Clean => (Tone::Good, "no drift"),
            DriftStatus::Drifted => (Tone::Warning, "drifted"),
            DriftStatus::Failed => (Tone::Bad, "check failed"),
            DriftStatus::Overdue => (Tone::Warning, "check overdue"),
        };
        html! {
            p {
                (badge(tone, words))
                @if let Some(drift) = &self.state.drift { " " (drift.summary) ", first seen " (ago(now, drift.since)) "." }
                @if let Some(checked) = view.checked { " Last checked " (ago(now, checked)) "." }
                @if let Some(seconds) = view.every_seconds { " It is checked every " (span(Duration::from_secs(seconds))) "." }
                @if self.state.is_notable() {
                    @if let Some(run) = &view.run { " " a href={ "/runs/" (run) } { "See the run" } }
                    @if let Some(number) = view.issue { " · " (links.to(repo, &format!("/issues/{number}"), html! { "Issue #" (number) })) }
                }
            }
            @if let Some(failure) = &view.failure { p.notice.bad { (sentence(failure)) } }
            @if let Some(stopped) = &self.state.stopped { p.notice.warning { "The last repair stopped. " (sentence(&stopped.message)) } }
            @if let Some(drift) = &self.state.drift { (diff::lines(&drift.diff)) }
        }
    }
}
