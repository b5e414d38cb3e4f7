//! One stack's preview or deploy.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use anyhow::{Context as _, Result};
use async_trait::async_trait;
use stackturn_core::{
    Fault, freeze, gates,
    guard::Guard,
    notice,
    policy::Accepted,
    report::Report,
    rules::{
        access, lifecycle,
        merge::Clearance,
        recheck::{self, refused},
        review::Review,
        review_stacks,
    },
    run::{Ending, FailedRun, Op, Outcome, Phase},
};
use stackturn_github::{Deployment, DeploymentPayload, Dispatch, Ended, Transient};
use stackturn_pipeline::{
    build::OutOfMemory,
    deploy::{self, Conclusion, Observer},
};
use stackturn_project::{Query, survey::Stack};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Context, Item, Work, drift, freezes, leaving, merges, policy,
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
        tokio::time::timeout(settings.timeout(), built.engine.on_failure(&failure)).await?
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
            None if self.work.op() == Op::Drift => deploy::check_drift(&*built.engine, &stack.settings).await?,
            None => {
                let mut conclusion = deploy::preview(&*built.engine, &guard).await;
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
                    engine: &*built.engine,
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
        // `recover` may run the deploy branch's code instead.
        let runs_its_code = self.work.code.as_ref().is_some_and(|code| code.query.base.is_some());
        if runs_its_code && pull.head != pinned.head {
            return Ok(Some(refused(&gates::moved(&pinned.head, &pull.head))));
        }
        let moved = refused(&format!("`{}` has changed this stack meanwhile. Comment again.", deploy.branch));
        let (Some(present), _) = self.present(deploy).await? else { return Ok(Some(moved)) };
        let intent = access::intent(deploy.op, runs_its_code, &present.settings, &pull);
        let mut closed = self.context.closed_gates(&deploy.actor, &pull, intent, &[&present.settings]).await?;
        if let Some(why) = closed.pop().flatten() {
            return Ok(Some(refused(&why)));
        }
        Ok((deploy.op == Op::Up && present.reason().is_some()).then_some(moved))
    }

    async fn recheck_freeze(&self, deploy: &Deploy) -> Result<Option<Ending>> {
        if !freeze::applies_to(deploy.op, &self.item.options) || self.is_applying.load(Ordering::Relaxed) {
            return Ok(None);
        }
        let Context { repos, remote, .. } = self.context;
        let config = repos.config(remote, &self.context.trusted().await?.tip).await?;
        freezes::refusal(self.context, self.work, self.item, &config.settings(&self.item.stack.identity())?).await
    }

    /// A GitHub Deployment, and the stack's dispatches.
    pub async fn record_once(&self, conclusion: &Conclusion) {
        let (Some(_), Some(code)) = (&self.work.deploy, &self.work.code) else { return };
        let commit = &code.query.head;
        let from_merge = self.work.is_merge_deploy();
        let has_applied = self.is_applying.load(Ordering::Relaxed);
        if self.is_recorded.swap(true, Ordering::Relaxed) {
            return;
        }
        let ended = Ended {
            op: self.work.op(),
            outcome: conclusion.outcome,
            from_merge,
            reached_applying: has_applied,
            is_repair: self.item.options.repair.is_some(),
        };
        let Context { forge, repo, machine, .. } = self.context;
        let Item { stack, gates, options, .. } = self.item;
        let cleared = match &gates.start {
            _ if from_merge && has_applied => Some(commit.clone()),
            GateStart::After(commit) => Some(commit.clone()),
            GateStart::Tip | GateStart::Unknown => None,
        };
        let payload = DeploymentPayload {
            run: self.context.run.clone(),
            from_merge,
            succeeded: ended.has_deployed(),
            base: code.query.base.clone(),
            pull: self.work.open_pull().map(|pull| pull.number),
            abandoned: false,
            destroyed: ended.op == Op::Destroy
                && ended.outcome == Outcome::Succeeded
                && options.targets.is_empty()
                && options.removal.is_none(),
            partial: !self.item.options.targets.is_empty(),
            held: conclusion.outcome == Outcome::Held,
            frozen: freezes::waits(&conclusion.message),
            accepted: None,
            cleared,
            approved_by: gates.approved_by.clone(),
            released_by: gates.released_by.clone(),
        };
        if let Some(state) = ended.deployment_state(&stack.settings) {
            let environment = stack.stack.id.to_string();
            let link = Some(self.context.link.clone());
            let transient = options.review.as_ref().map(|_| Transient::new(&conclusion.report.outputs, true));
            let deployment = Deployment { commit: commit.clone(), environment, state, payload, link, transient };
            if let Err(error) = forge.record_deployment(repo, &deployment, false).await {
                machine.warn(&format!(
                    "With no Deployment of this, the next push is judged by its own commits alone. It takes \
                     `deployments: write`. {error:#}"
                ));
            }
        }
        if !ended.has_deployed() {
            return;
        }
        let outputs = Some(&conclusion.report.outputs);
        let payload =
            Dispatch { repository: repo, stack: stack.stack.id.as_str(), commit, run: &self.context.run, outputs }
                .payload();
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
        let Some(deploy) = &self.work.deploy else { return Ok(None) };
        let ending = match self.work.pull.as_ref().filter(|_| !self.work.is_merge_deploy()) {
            _ if self.work.drift.is_some() => drift::recheck(self.context, deploy, self.item).await,
            Some(_) if self.work.review.is_some() && deploy.op == Op::Destroy => Ok(None),
            Some(pull) if self.work.review.is_some() => {
                let present = self.context.forge.pull(&self.context.repo, pull.number).await;
                present.map(|present| review_stacks::recheck(&pull.head, &present))
            }
            _ if self.item.stack.is_removed() && self.work.open_pull().is_none() => {
                leaving::recheck(self.context, self.work, deploy, self.item).await
            }
            Some(pull) => self.recheck_pull(deploy, pull).await,
            None => self.recheck_merge(deploy).await,
        };
        let ending = match ending {
            Ok(None) => self.recheck_freeze(deploy).await,
            other => other,
        };
        match ending.map_err(Fault::from) {
            Ok(ending) => Ok(ending),
            Err(Fault::User(problem)) => Ok(Some(refused(&problem.sentence()))),
            Err(Fault::Transient(error)) => Err(error),
        }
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
