//! Runs that create a stack or take it off the backend.

use anyhow::Result;
use async_trait::async_trait;
use stackturn_core::{
    render::text::plural,
    report::Report,
    rules::teardown::{self, Owner},
    run::{Op, Outcome, ReviewRun},
};
use stackturn_lock::Permit;

use super::{Conclusion, Deploy, Engine, Pass, StateSummary};

/// Pulumi's commands on the stack itself.
#[async_trait]
pub trait Lifecycle: Send + Sync {
    /// The messages of its updates, or `None` if the backend lacks it.
    async fn history(&self) -> Result<Option<Vec<String>>>;
    /// It fails if the stack exists.
    async fn create(&self, permit: &Permit) -> Result<()>;
    /// Sets the config values that had to wait for the stack.
    async fn configure(&self) -> Result<()>;
    /// Adds `message` to its history.
    async fn mark(&self, message: &str, permit: &Permit) -> Result<()>;
    /// Deletes all that it can, even after an error.
    async fn tear_down(&self, with_protected: bool, permit: &Permit) -> Result<Pass>;
    async fn remove(&self, permit: &Permit) -> Result<()>;
}

/// In place of the preview of a stack whose files a pull request deletes.
pub async fn count_unmanaged(engine: &dyn Engine) -> Result<Conclusion> {
    let mut state = StateSummary::default();
    if engine.lifecycle().history().await?.is_some() {
        state = engine.inspect().await?;
    }
    let count = state.resources.values().filter(|resource| resource.is_managed()).count();
    let report = Report { unmanaged: Some(count), pending: state.pending, ..Report::default() };
    Ok(Conclusion::new(Outcome::Succeeded, "", report))
}

fn conclude(pass: Pass) -> Conclusion {
    match pass {
        Pass::Done(report) => Conclusion::new(Outcome::Succeeded, "", Report { applied: true, ..report }),
        Pass::Failed(report) => Conclusion::failed(Report { applied: true, ..report }),
        Pass::Locked(locks) => {
            let holder = locks.first().cloned().unwrap_or_default();
            Conclusion::failed(Report::failure(format!("Pulumi's own lock is held by {holder}.")))
        }
    }
}

impl Deploy<'_> {
    pub(super) async fn review_stack(
        &self,
        run: &ReviewRun,
        permit: &Permit,
        applying: &mut bool,
    ) -> Result<Conclusion> {
        let stack = self.engine.lifecycle();
        let mut state = StateSummary::default();
        let mut owner = None;
        if let Some(history) = stack.history().await? {
            state = self.engine.inspect().await?;
            owner = Some(teardown::owner(run, &history, state.is_empty()));
        }
        if owner == Some(Owner::Other) {
            let message = "The backend has a stack of this name that Stackturn did not create for this pull request, \
                           so it was left alone. Rename or remove that stack.";
            return Ok(Conclusion::new(Outcome::Refused, message, Report::default()));
        }
        if self.op == Op::Destroy && owner.is_none() {
            return Ok(Conclusion::new(Outcome::Succeeded, "The backend no longer had it.", Report::default()));
        }
        let retained = teardown::retained(&state.resources);
        if self.op == Op::Destroy && !retained.is_empty() && !run.knows_retained {
            let message = "It has listed the resources that will be retained. The next run tears the stack down.";
            return Ok(Conclusion::new(Outcome::Held, message, Report { leftovers: retained, ..Report::default() }));
        }
        self.begin_applying(permit, applying).await?;
        if owner.is_none() {
            stack.create(permit).await?;
        }
        stack.configure().await?;
        let unsettled = self.settle(&state, permit).await?;
        if self.op == Op::Destroy {
            let mut conclusion = self.tear_down(permit).await?;
            conclusion.report.leftovers.extend(retained);
            return Ok(conclusion);
        }
        if let Some(mut conclusion) = unsettled {
            conclusion.message = format!(
                "An interrupted update may have created {}. Look in the cloud, then comment `/pulumi review up --confirm`.",
                plural(conclusion.report.pending.len(), "resource")
            );
            return Ok(conclusion);
        }
        if owner != Some(Owner::Pull) {
            stack.mark(&run.mark, permit).await?;
        }
        Ok(conclude(self.engine.apply(Op::Up, &[], permit).await?))
    }

    /// No one runs `recover` on a review stack, so each run does that first. Returns how it failed, if it did.
    async fn settle(&self, state: &StateSummary, permit: &Permit) -> Result<Option<Conclusion>> {
        if state.pending.is_empty() && !self.options.confirm && self.lock.dead_holders().await?.is_empty() {
            return Ok(None);
        }
        let conclusion = self.recover(permit).await?;
        Ok((!conclusion.report.pending.is_empty()).then_some(conclusion))
    }

    /// Pulumi can succeed with resources left, so only the state counts.
    async fn tear_down(&self, permit: &Permit) -> Result<Conclusion> {
        let stack = self.engine.lifecycle();
        let mut report = conclude(stack.tear_down(self.options.confirm, permit).await?).report;
        let state = self.engine.inspect().await?;
        if state.is_empty() {
            stack.remove(permit).await?;
            return Ok(Conclusion::new(Outcome::Succeeded, "", Report { errors: Vec::new(), ..report }));
        }
        report.leftovers = teardown::leftovers(&state.resources, &state.pending);
        if report.errors.is_empty() {
            report.errors.push("The stack's state is not empty after the destroy.".into());
        }
        Ok(Conclusion::failed(report))
    }

    /// `report` is that of the destroy before it, if there was one.
    pub(super) async fn remove_if_empty(
        &self,
        report: Report,
        permit: &Permit,
        applying: &mut bool,
    ) -> Result<Conclusion> {
        if !self.engine.inspect().await?.is_empty() {
            return Ok(Conclusion::new(
                Outcome::Refused,
                "The stack was not removed, because it is not empty.",
                report,
            ));
        }
        self.begin_applying(permit, applying).await?;
        self.engine.lifecycle().remove(permit).await?;
        Ok(Conclusion::new(Outcome::Succeeded, "The empty stack was removed from the backend.", report))
    }
}
