//! Runs that create a stack or take it off the backend.

use anyhow::Result;
use async_trait::async_trait;
use stackturn_core::{
    history::{Note, Update},
    report::{Leftover, Report},
    rules::{
        policy, teardown,
        teardown::{Imports, Owner},
    },
    run::{Op, Outcome, RecoveryPlan, ReviewRun},
    text::plural,
};
use stackturn_lock::Permit;

use super::{Conclusion, Deploy, Pass, PulumiStack, StateSummary};

/// Pulumi's commands on the stack itself.
#[async_trait]
pub trait Lifecycle: Send + Sync {
    /// Its updates, newest first, or `None` if the backend lacks it.
    async fn history(&self, most: Option<usize>) -> Result<Option<Vec<Update>>>;

    /// A digest of its backend's address.
    async fn backend(&self) -> Result<String>;
    /// Makes the state say that the stack only reads these resources, so that a destroy leaves them alone.
    async fn let_go(&self, resources: &[Leftover], permit: &Permit) -> Result<()>;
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

async fn state_if_any(pulumi: &dyn PulumiStack) -> Result<StateSummary> {
    match pulumi.lifecycle().history(Some(1)).await? {
        Some(_) => pulumi.inspect().await,
        None => Ok(StateSummary::default()),
    }
}

/// In place of the preview of a stack whose files a pull request deletes.
pub async fn count_unmanaged(pulumi: &dyn PulumiStack) -> Result<Conclusion> {
    let state = state_if_any(pulumi).await?;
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

const FORGOTTEN_IMPORT: &str = "It has imported a resource, and its state no longer says which, so Stackturn deletes \
    nothing of it. Take that resource out with `pulumi state delete`, destroy the stack by hand, and comment \
    `/pulumi review forget --confirm`.";

/// A review stack as its backend has it.
#[derive(Default)]
struct Found {
    /// `None` if the backend lacks it.
    owner: Option<Owner>,
    state: StateSummary,
    history: Vec<Update>,
}

impl Deploy<'_> {
    pub(super) async fn review_stack(
        &self,
        run: &ReviewRun,
        permit: &Permit,
        applying: &mut bool,
    ) -> Result<Conclusion> {
        let stack = self.pulumi.lifecycle();
        let mut found = Found::default();
        if let Some(history) = stack.history(None).await? {
            let state = self.pulumi.inspect().await?;
            found = Found { owner: Some(teardown::owner(run, &history, state.is_empty())), state, history };
        }
        if found.owner == Some(Owner::Other) {
            let message = "The backend has a stack of this name that Stackturn did not create for this pull request, \
                           so it was left alone. Rename or remove that stack.";
            return Ok(Conclusion::without_report(Outcome::Refused, message));
        }
        if self.kind.op() == Op::Destroy {
            return self.end_review_stack(run, found, permit, applying).await;
        }
        // The code that deployed it is on record only until this deploy begins, and only that code can find it.
        if run.may_exist && found.owner != Some(Owner::Pull) {
            let message = "This commit's backend lacks the stack, so it is torn down where it was and deployed anew.";
            return Ok(Conclusion::without_report(Outcome::Changed, message));
        }
        let backend = stack.backend().await?;
        let deployed = self.deploy_review_stack(run, found, permit, applying).await;
        let mut conclusion = deployed.unwrap_or_else(|error| Conclusion::from_error(&error));
        conclusion.report.backend = applying.then_some(backend);
        Ok(conclusion)
    }

    async fn deploy_review_stack(
        &self,
        run: &ReviewRun,
        found: Found,
        permit: &Permit,
        applying: &mut bool,
    ) -> Result<Conclusion> {
        let stack = self.pulumi.lifecycle();
        if teardown::imports(&found.state.resources, &found.history) != Imports::None {
            let message =
                "It was not deployed, because it has imported a resource, which a deploy could change or delete.";
            return Ok(Conclusion::without_report(Outcome::Refused, message));
        }
        self.begin_applying(permit, applying).await?;
        if found.owner.is_none() {
            stack.create(permit).await?;
        }
        stack.configure().await?;
        if let Some(mut conclusion) = self.settle(run, &found.state, permit).await? {
            conclusion.message = format!(
                "An interrupted update may have created {}. Look in the cloud, then comment `/pulumi review up --confirm`.",
                plural(conclusion.report.pending.len(), "resource")
            );
            return Ok(conclusion);
        }
        if found.owner.is_none() {
            stack.mark(&run.mark, permit).await?;
        }
        let mut previewed = match self.pulumi.preview(Op::Up, Some(permit)).await? {
            Pass::Done(report) => report,
            Pass::Failed(Report { errors, references, .. }) => {
                return Ok(conclude(Pass::Failed(Report { errors, references, ..Report::default() })));
            }
            locked @ Pass::Locked(_) => return Ok(conclude(locked)),
        };
        if let Some(why) = teardown::import_refusal(&previewed.changes) {
            return Ok(Conclusion::without_report(Outcome::Refused, &why));
        }
        if !previewed.findings.is_empty() {
            let (template, own) = &run.names;
            self.observer.accepted().await?.mark_as_template(&mut previewed.findings, own, template);
        }
        let let_through = match policy::to_let_through(&previewed.findings, "review up") {
            Ok(rules) => rules,
            Err(ending) => return Ok(Conclusion::without_report(Outcome::Refused, &ending.message)),
        };
        let note = Note::Deploy { is_partial: false };
        Ok(conclude(self.pulumi.apply(Op::Up, &let_through, Some(&note), permit).await?))
    }

    async fn end_review_stack(
        &self,
        run: &ReviewRun,
        found: Found,
        permit: &Permit,
        applying: &mut bool,
    ) -> Result<Conclusion> {
        let stack = self.pulumi.lifecycle();
        if found.owner.is_none() {
            let backend = stack.backend().await?;
            if run.backend.as_ref().is_some_and(|deployed_to| *deployed_to != backend) {
                let error = "This run has another backend than the one that the stack was deployed to. Give it that \
                             one again, or destroy the stack by hand and comment `/pulumi review forget --confirm`.";
                return Ok(Conclusion::failed(Report::failure(error)));
            }
            return Ok(Conclusion::without_report(Outcome::Succeeded, "The backend no longer had it."));
        }
        let imported = match teardown::imports(&found.state.resources, &found.history) {
            Imports::None => Vec::new(),
            Imports::Known(imported) if run.is_confirmed => imported,
            Imports::Known(leftovers) => {
                let error = "Nothing was deleted, because the stack has imported a resource that existed before it.";
                return Ok(Conclusion::failed(Report { leftovers, ..Report::failure(error) }));
            }
            Imports::Forgotten => return Ok(Conclusion::failed(Report::failure(FORGOTTEN_IMPORT))),
        };
        let retained = teardown::retained(&found.state.resources);
        if !retained.is_empty() && !run.knows_retained {
            let message = "It has listed the resources that will be retained. The next run tears the stack down.";
            return Ok(Conclusion::new(Outcome::Held, message, Report { leftovers: retained, ..Report::default() }));
        }
        self.begin_applying(permit, applying).await?;
        stack.configure().await?;
        self.settle(run, &found.state, permit).await?;
        if !imported.is_empty() {
            stack.let_go(&imported, permit).await?;
        }
        let mut conclusion = self.tear_down(run, permit).await?;
        conclusion.report.leftovers.extend(retained);
        Ok(conclusion)
    }

    /// No one runs `recover` on a review stack, so each run does that first. Returns how it failed, if it did.
    async fn settle(&self, run: &ReviewRun, state: &StateSummary, permit: &Permit) -> Result<Option<Conclusion>> {
        if state.pending.is_empty() && !run.is_confirmed && self.lock.dead_holders().await?.is_empty() {
            return Ok(None);
        }
        let plan = RecoveryPlan { confirm: run.is_confirmed, ..RecoveryPlan::default() };
        let conclusion = self.recover(&plan, permit).await?;
        Ok((!conclusion.report.pending.is_empty()).then_some(conclusion))
    }

    /// Pulumi can succeed with resources left, so only the state counts.
    async fn tear_down(&self, run: &ReviewRun, permit: &Permit) -> Result<Conclusion> {
        let stack = self.pulumi.lifecycle();
        let mut report = conclude(stack.tear_down(run.is_confirmed, permit).await?).report;
        let state = self.pulumi.inspect().await?;
        if state.is_empty() {
            stack.remove(permit).await?;
            return Ok(Conclusion::new(Outcome::Succeeded, "", Report { errors: Vec::new(), ..report }));
        }
        report.leftovers = teardown::leftovers(&state.resources, &state.pending);
        if report.errors.is_empty() {
            let is_protected = state.resources.values().any(|resource| resource.is_protected);
            let why = if is_protected {
                "Some of its resources are protected, so Pulumi did not delete them."
            } else {
                "Pulumi did not delete all of its resources."
            };
            report.errors.push(why.into());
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
        if !self.pulumi.inspect().await?.is_empty() {
            return Ok(Conclusion::new(
                Outcome::Refused,
                "The stack was not removed, because it is not empty.",
                report,
            ));
        }
        self.begin_applying(permit, applying).await?;
        self.pulumi.lifecycle().remove(permit).await?;
        Ok(Conclusion::new(Outcome::Succeeded, "The empty stack was removed from the backend.", report))
    }
}
