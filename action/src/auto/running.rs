//! One stack's preview or deploy.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use anyhow::{Context as _, Result};
use async_trait::async_trait;
use stackturn_core::{
    Fault,
    gates::{self, Intent},
    guard::Guard,
    report::Report,
    rules::{
        merge::Clearance,
        recheck::{self, refused},
        review::Review,
    },
    run::{Ending, Op, Outcome, Phase},
};
use stackturn_github::{Deployment, DeploymentPayload};
use stackturn_pipeline::{
    build::OutOfMemory,
    deploy::{self, Conclusion, Observer},
};
use stackturn_project::{Query, survey::Stack};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Context, Item, Work, merges,
    work::{Deploy, GateStart},
};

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
        self.build_and_run().await.unwrap_or_else(|error| match error.downcast_ref::<OutOfMemory>() {
            Some(lack) => {
                let what = lack.package.as_deref().unwrap_or("The build");
                let hint = "Set `pool: high-memory` for the stack, and use `command: plan` with `runners`.";
                let message = format!("`{what}` ran out of memory at {}. {hint}", lack.reached);
                Conclusion::new(Outcome::Failed, message, Report::default())
            }
            None => Conclusion::from_error(&error),
        })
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
            None => deploy::preview(&*built.engine, &guard).await,
            Some(change) => {
                let (lock, patience) = built.lock.as_ref().context("a deploy needs a lock")?;
                let code = self.work.code_digest(stack);
                let review = Review {
                    guard,
                    reviewed: self.item.reviewed.as_ref().map(|shown| shown.for_review(code.as_ref())),
                    confirmed: self.item.confirmed.as_ref().map(|shown| shown.changes.clone()),
                };
                let what = format!("up of {}, {}", stack.stack.id, self.context.link);
                let deploy = deploy::Deploy {
                    op: Op::Up,
                    engine: &*built.engine,
                    observer: self,
                    lock,
                    holder: stackturn_pipeline::holder(Some(&change.actor), what),
                    clock: self.context.clock,
                    patience: *patience,
                    cancel: &built.cancel,
                    review: Some(review),
                    options: &self.work.options(),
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

    /// The stack as it would deploy now. Its reason says whether that differs from the code that was built.
    async fn present(&self, deploy: &Deploy) -> Result<(Option<Stack>, String)> {
        let code = self.work.code.as_ref().context("the run has no code")?;
        let trusted = self.context.trusted().await?;
        let tip = self.context.tip(&deploy.branch).await?;
        if tip == deploy.tip && trusted.tip == code.query.trusted {
            return Ok((Some(Stack { reasons: Vec::new(), ..self.item.stack.clone() }), trusted.branch));
        }
        let mut query = Query { trusted: trusted.tip, since: vec![code.commit.clone()], ..code.query.clone() };
        match &mut query.base {
            Some(base) => *base = tip,
            None => query.head = tip,
        }
        let stacks = self.context.survey(&query).await?.stacks;
        Ok((stacks.into_iter().find(|stack| stack.stack == self.item.stack.stack), trusted.branch))
    }

    async fn recheck_merge(&self, deploy: &Deploy) -> Result<Option<Ending>> {
        let superseded = Ending::new(
            Outcome::Superseded,
            format!("`{}` kept changing this stack. Run the job again.", deploy.branch),
        );
        let (Some(present), default_branch) = self.present(deploy).await? else { return Ok(Some(superseded)) };
        if let Some(why) = recheck::merge_refusal(&present.settings, &deploy.branch, &default_branch) {
            return Ok(Some(refused(&why)));
        }
        if present.reason().is_some() {
            return Ok(Some(superseded));
        }
        match merges::clearance(self.context, self.work, self.item, &present.settings, Duration::ZERO).await? {
            Clearance::Passed(_) => Ok(None),
            Clearance::Held(why) => Ok(Some(Ending::new(Outcome::Held, why))),
        }
    }

    async fn recheck_pull(&self, deploy: &Deploy, pinned: &gates::PullRequest) -> Result<Option<Ending>> {
        let Context { forge, repo, .. } = self.context;
        let pull = forge.pull(repo, pinned.number).await?;
        if pull.head != pinned.head {
            return Ok(Some(refused(&gates::moved(&pinned.head, &pull.head))));
        }
        let moved = refused(&format!("`{}` has changed this stack meanwhile. Comment again.", deploy.branch));
        let (Some(present), _) = self.present(deploy).await? else { return Ok(Some(moved)) };
        let mut closed =
            stackturn_github::closed_gates(*forge, repo, &deploy.actor, &pull, Intent::Deploy, &[&present.settings])
                .await?;
        if let Some(why) = closed.pop().flatten() {
            return Ok(Some(refused(&why)));
        }
        Ok(present.reason().is_some().then_some(moved))
    }

    /// A GitHub Deployment, and the stack's dispatches.
    pub async fn record_once(&self, conclusion: &Conclusion) {
        let (Some(_), Some(commit)) = (&self.work.deploy, &self.work.head) else { return };
        let from_merge = self.work.is_merge_deploy();
        let has_applied = self.is_applying.load(Ordering::Relaxed);
        if self.is_recorded.swap(true, Ordering::Relaxed)
            || !Deployment::is_due(from_merge, has_applied, conclusion.outcome)
        {
            return;
        }
        let Context { forge, repo, machine, .. } = self.context;
        let Item { stack, gates, .. } = self.item;
        let cleared = match &gates.start {
            _ if from_merge && has_applied => Some(commit.clone()),
            GateStart::After(commit) => Some(commit.clone()),
            GateStart::Tip | GateStart::Unknown => None,
        };
        let succeeded = conclusion.outcome == Outcome::Succeeded;
        let deployment = Deployment {
            commit: commit.clone(),
            environment: stack.stack.id.to_string(),
            payload: DeploymentPayload {
                run: self.context.run.clone(),
                from_merge,
                succeeded,
                held: conclusion.outcome == Outcome::Held,
                cleared,
                approved_by: gates.approved_by.clone(),
                released_by: gates.released_by.clone(),
            },
            link: Some(self.context.link.clone()),
        };
        if let Err(error) = forge.record_deployment(repo, &deployment).await {
            machine.warn(&format!(
                "Without `deployments: write`, the next push is judged by its own commits alone. {error}"
            ));
        }
        if !succeeded {
            return;
        }
        let payload = deployment.dispatch_payload(repo, Some(&conclusion.report.outputs));
        for target in &stack.settings.dispatch {
            if let Err(error) = forge.dispatch(target, &payload).await {
                machine.warn(&format!(
                    "No dispatch reached {target}. It needs a `github-token` that can write there. {error}"
                ));
            }
        }
    }
}

#[async_trait]
impl Observer for Running<'_> {
    async fn phase(&self, phase: Phase) -> bool {
        if phase == Phase::Applying {
            self.is_applying.store(true, Ordering::Relaxed);
        }
        true
    }

    fn waiting(&self, note: &str) {
        self.context.machine.print(&format!("Waiting: {note}"));
    }

    async fn recheck(&self) -> Result<Option<Ending>> {
        let Some(deploy) = &self.work.deploy else { return Ok(None) };
        let ending = match self.work.open_pull() {
            Some(pull) => self.recheck_pull(deploy, pull).await,
            None => self.recheck_merge(deploy).await,
        };
        match ending.map_err(Fault::from) {
            Ok(ending) => Ok(ending),
            Err(Fault::User(problem)) => Ok(Some(refused(&problem.sentence()))),
            Err(Fault::Transient(error)) => Err(error),
        }
    }

    /// Under the lock, so that Deployments are in the order of the deploys.
    async fn record(&self, conclusion: &Conclusion) {
        self.record_once(conclusion).await;
    }
}
