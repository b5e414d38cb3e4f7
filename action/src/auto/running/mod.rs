//! One stack's preview or deploy.

mod recheck;
mod record;

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context as _, Result};
use async_trait::async_trait;
use stackturn_core::{
    guard::Guard,
    notice,
    policy::Accepted,
    report::Report,
    rules::{lifecycle, review::Review},
    run::{Ending, FailedRun, Op, Outcome, Phase},
};
use stackturn_pipeline::{
    build::OutOfMemory,
    deploy::{self, Conclusion, Observer},
};
use tokio_util::task::AbortOnDropHandle;

use super::{Context, Item, Work, policy};

pub(super) struct Running<'a> {
    context: &'a Context<'a>,
    work: &'a Work,
    item: &'a Item,
    is_applying: AtomicBool,
    is_recorded: AtomicBool,
}

impl<'a> Running<'a> {
    pub fn new(context: &'a Context<'a>, work: &'a Work, item: &'a Item) -> Self {
        Self { context, work, item, is_applying: AtomicBool::new(false), is_recorded: AtomicBool::new(false) }
    }

    pub async fn run(&self) -> Conclusion {
        self.context.machine.print(&format!(
            "{} of {}: {}",
            self.work.op(),
            self.item.stack.stack.id,
            self.item.reason
        ));
        let conclusion = self.build_and_run().await.unwrap_or_else(|error| match error.downcast_ref::<OutOfMemory>() {
            Some(lack) => {
                let what = lack.package.as_deref().unwrap_or("The build");
                let hint = "Set `pool: high-memory` for the stack, and use `command: plan` with `runners`.";
                let message = format!("`{what}` ran out of memory at {}. {hint}", lack.reached);
                Conclusion::new(Outcome::Failed, message, Report::default())
            }
            None => Conclusion::from_error(&error),
        });
        if let Err(error) = self.run_failure_hook(&conclusion).await {
            self.context
                .machine
                .warn(&format!("The `on_failure` hook of {} has failed: {error:#}", self.item.stack.stack.id));
        }
        conclusion
    }

    async fn run_failure_hook(&self, conclusion: &Conclusion) -> Result<()> {
        let (Some(deploy), Some(code)) = (&self.work.deploy, &self.work.code) else { return Ok(()) };
        let settings = &self.item.stack.settings;
        if settings.hooks.on_failure.is_none() || !notice::is_failure(deploy.op, conclusion.outcome) {
            return Ok(());
        }
        let failure = FailedRun {
            op: deploy.op,
            outcome: conclusion.outcome,
            message: conclusion.message.clone(),
            actor: deploy.actor.clone(),
            commit: code.query.head.clone(),
            link: Some(self.context.link.clone()),
        };
        let mut item = self.item.clone();
        item.options.failure = Some(failure.clone());
        let built = self.context.machine.build(self.work, &item, self).await?;
        tokio::time::timeout(settings.timeout(), built.pulumi.on_failure(&failure)).await?
    }

    async fn build_and_run(&self) -> Result<Conclusion> {
        let stack = &self.item.stack;
        let built = self.context.machine.build(self.work, self.item, self).await?;
        let timeout = stack.settings.timeout();
        let expired = built.cancel.clone();
        let timer = AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::time::sleep(timeout).await;
            expired.cancel();
        }));
        let guard = Guard::new(&stack.settings.guard);
        let mut conclusion = match &self.work.deploy {
            None if self.work.op() == Op::Drift => deploy::check_drift(&*built.pulumi, &stack.settings).await?,
            None => {
                let mut conclusion = deploy::preview(&*built.pulumi, &guard).await;
                if !conclusion.report.findings.is_empty() {
                    self.accepted().await?.mark(&mut conclusion.report.findings);
                }
                conclusion
            }
            Some(change) => {
                let (lock, patience) = built.lock.as_ref().context("a deploy needs a lock")?;
                let code = self.work.code_digest(stack);
                let review = Review {
                    guard,
                    reviewed: self.item.reviewed.as_ref().map(|shown| shown.for_review(code.as_ref())),
                    confirmed: self.item.confirmed.as_ref().map(|shown| shown.changes.clone()),
                    confirmed_urns: self
                        .item
                        .options
                        .repair
                        .iter()
                        .flat_map(|repair| repair.confirmed.clone())
                        .collect(),
                };
                let what = format!("{} of {}, {}", change.op, stack.stack.id, self.context.link);
                let deploy = deploy::Deploy {
                    op: change.op,
                    pulumi: &*built.pulumi,
                    observer: self,
                    lock,
                    holder: stackturn_pipeline::holder(Some(&change.actor), what),
                    clock: self.context.clock,
                    patience: *patience,
                    cancel: &built.cancel,
                    review: Some(review),
                    options: &self.item.options,
                };
                deploy.run().await?
            }
        };
        if timer.is_finished() && conclusion.outcome == Outcome::Failed {
            let why = format!("It was stopped at its `timeout` of {}.", humantime::format_duration(timeout));
            conclusion.report.errors.insert(0, why.clone());
            conclusion.message = why;
        }
        conclusion.report.applied |= self.is_applying.load(Ordering::Relaxed);
        Ok(conclusion)
    }

    pub fn full_message(&self, conclusion: &Conclusion) -> String {
        let ended = lifecycle::Ended {
            op: self.work.op(),
            stack: &self.item.stack.stack.id,
            settings: &self.item.stack.settings,
            options: &self.item.options,
            has_pull_code: self.work.code.as_ref().is_some_and(|code| code.query.base.is_some()),
            outcome: conclusion.outcome,
            report: &conclusion.report,
        };
        ended.message(&conclusion.message)
    }
}

#[async_trait]
impl Observer for Running<'_> {
    async fn phase(&self, phase: Phase) -> bool {
        if phase != Phase::Applying || self.is_applying.load(Ordering::Relaxed) {
            return true;
        }
        if let Some(record) = &self.work.review
            && let Err(error) = record.write(self.context).await
        {
            self.context.machine.warn(&format!("The review stack could not be recorded: {error:#}"));
            return false;
        }
        self.is_applying.store(true, Ordering::Relaxed);
        true
    }

    fn waiting(&self, note: &str) {
        self.context.machine.print(&format!("Waiting: {note}"));
    }

    async fn recheck(&self) -> Result<Option<Ending>> {
        self.under_lock().await
    }

    async fn accepted(&self) -> Result<Accepted> {
        policy::accepted(self.context, &self.item.stack).await
    }

    async fn save_state(&self, state: Vec<u8>) -> Result<String> {
        self.context.machine.save_state(self.item, &state)
    }

    /// Under the lock, so that Deployments are in the order of the deploys.
    async fn record(&self, conclusion: &Conclusion) {
        self.record_once(conclusion).await;
    }
}
