//! The drift issues. The first line of each carries what later jobs must know of its stack.

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};
use stackturn_core::{StackRef, Timestamp, drift::DriftState, record, render::drift as render};
use stackturn_github::{ApiError, IssueText, put_drift_issue};

use crate::{auto::Context, comment::patiently};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Kept {
    pub stack: StackRef,
    pub state: DriftState,
    /// Since when it has shown what needs `--confirm`.
    pub awaiting_since: Timestamp,
}

/// Each after its number, newest first.
pub struct Issues(pub Vec<(u64, Kept)>);

fn decode(body: &str) -> Option<Kept> {
    let state = body.strip_prefix(render::MARKER)?.split(' ').nth(1)?;
    record::decode(&BASE64_STANDARD.decode(state).ok()?).ok()
}

impl Issues {
    /// A token that may not read them finds none.
    pub async fn read(context: &Context<'_>) -> Result<Self> {
        let own = match context.forge.own_issues(&context.repo, render::LABEL).await {
            Err(error) if ApiError::is_forbidden(&error) => Vec::new(),
            other => other?,
        };
        Ok(Self(own.iter().filter_map(|issue| Some((issue.number, decode(&issue.body)?))).collect()))
    }

    pub fn of(&self, stack: &StackRef) -> Option<&(u64, Kept)> {
        self.0.iter().find(|(_, kept)| kept.stack == *stack)
    }

    pub fn state(&self, stack: &StackRef) -> DriftState {
        self.of(stack).map(|(_, kept)| kept.state.clone()).unwrap_or_default()
    }

    /// Writes only what has changed. False if the token may not.
    pub async fn keep(&mut self, context: &Context<'_>, stack: &StackRef, state: &DriftState) -> Result<bool> {
        let issue = render::issue(&stack.id, state, Some(&context.link));
        self.write(context, stack, state, issue).await
    }

    /// For a stack that has lost its schedule.
    pub async fn close(&mut self, context: &Context<'_>, stack: &StackRef) -> Result<bool> {
        self.write(context, stack, &DriftState::default(), render::no_longer_checked(&stack.id)).await
    }

    async fn write(
        &mut self,
        context: &Context<'_>,
        stack: &StackRef,
        state: &DriftState,
        issue: render::Issue,
    ) -> Result<bool> {
        if self.state(stack) == *state {
            return Ok(true);
        }
        let mut kept = Kept { stack: stack.clone(), state: state.clone(), awaiting_since: context.clock.now() };
        if let Some((_, old)) = self.of(stack) {
            let shown = old.state.awaiting_confirm();
            if state.awaiting_confirm().iter().all(|urn| shown.contains(urn)) {
                kept.awaiting_since = old.awaiting_since;
            }
        }
        let marker = render::marker(&stack.key());
        let body = format!("{marker}{} -->\n{}", BASE64_STANDARD.encode(record::encode(&kept)), issue.markdown);
        let text = IssueText { title: issue.title, body, is_open: issue.is_open };
        let known = self.of(stack).map(|(number, _)| *number);
        let written = match patiently(|| put_drift_issue(context.forge, &context.repo, known, &marker, &text)).await {
            Err(error) if ApiError::is_forbidden(&error) => return Ok(false),
            other => other?,
        };
        self.0.retain(|(_, other)| other.stack != *stack);
        self.0.extend(written.map(|written| (written.number, kept)));
        Ok(true)
    }
}
