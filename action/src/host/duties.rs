//! What the engine asks of its job.

use anyhow::{Result, bail};
use async_trait::async_trait;
use stackturn_core::{
    Problem, StackId, StackRef,
    command::Verb,
    policy::Accepted,
    rules::freeze,
    run::{Cause, Op, Run, RunKind},
    stack_record::StackRecord,
    verification::Verification,
};
use stackturn_engine::{Duty, Job, Trouble};
use stackturn_github::{ApiError, Deployment, DeploymentPayload, DeploymentState};
use stackturn_project::Range;

use crate::{
    context::Trigger,
    records::{accepted, memory::Memory, reviews},
    seal,
};

const NEEDS_DEPLOYMENTS: &str = "Its gates need a record of its holds, which the Action keeps in Deployments.";

impl Memory {
    /// By the inputs `commands` and `stacks`. A job's credentials are meant for nothing else.
    async fn is_ours(&self, run: &Run) -> Result<Duty> {
        let context = &self.context;
        let verbs = &context.verbs;
        let take_if = |is_ours| if is_ours { Duty::Take } else { Duty::Leave };
        if context.is_plan || verbs.takes(Verb::Review) {
            return Ok(take_if(!context.is_plan && run.kind.review().is_some()));
        }
        // It runs reviewed code, or that of the pull request which this job previews anyway.
        if matches!(run.cause, Cause::Reading { .. }) {
            return Ok(Duty::Take);
        }
        // No other job hears of the change.
        if matches!(run.cause, Cause::Follow { .. }) && !self.covers(&run.stack.id) {
            return Ok(Duty::Skip("The job's input `stacks` leaves it out.".into()));
        }
        // The order of a destroy depends on the other jobs' stacks too.
        if !self.covers(&run.stack.id) {
            return Ok(take_if(run.kind == RunKind::FindReads));
        }
        Ok(match (run.op(), &run.cause) {
            (_, Cause::Offer(_)) => Duty::Take,
            (_, Cause::Promotion { .. }) => take_if(self.deploys_branches()),
            (Op::Preview, _)
                if verbs.runs(Op::Preview) || self.trigger.previews() || run.kind == RunKind::FindReads =>
            {
                Duty::Take
            }
            (Op::Preview, _) => {
                Duty::Skip("This job's deploy has outdated its preview. Comment `/pulumi preview`.".into())
            }
            (Op::Drift, _) if verbs.runs(Op::Drift) => Duty::Take,
            // With a deploy's credentials, only the code that has been deployed may run.
            (Op::Drift, _) => {
                let stack_record =
                    self.store.get::<StackRecord>(&StackRecord::id(&run.source.repo, &run.stack)).await?;
                let deployed = stack_record
                    .and_then(|stack_record| stack_record.last_deploy)
                    .map(|deploy| (deploy.commit, deploy.base));
                take_if(verbs.runs(Op::Up) && deployed == Some((run.source.head.clone(), run.source.base.clone())))
            }
            (_, Cause::Merge { .. }) => {
                let is_frozen = freeze::binding(&run.settings.freeze, context.clock.now(), None).is_some();
                // A schedule would say every time that the stack is still frozen.
                take_if(self.deploys_branches() && !(is_frozen && matches!(self.trigger, Trigger::Schedule)))
            }
            (_, Cause::Drift { .. }) => take_if(verbs.runs(Op::Up)),
            // The command that has asked for it was this job's.
            (Op::Up | Op::Refresh | Op::Destroy | Op::Recover | Op::State | Op::Secret | Op::Hook | Op::Verify, _) => {
                Duty::Take
            }
        })
    }

    /// Before a gated stack's first merge deploy, this records where its gates start. That shows that a hold could be
    /// recorded too. Returns why the stack must not deploy.
    async fn record_gate_start(&self, run: &Run) -> Result<Option<String>> {
        if run.settings.no_deployments {
            return Ok(Some(format!("{NEEDS_DEPLOYMENTS} Remove `deployments: false` from its rule.")));
        }
        let stack_record = self.store.get::<StackRecord>(&StackRecord::id(&run.source.repo, &run.stack)).await?;
        if self.has_gate_start(&run.stack.id) {
            return Ok(None);
        }
        let cleared = stack_record.and_then(|stack_record| stack_record.cleared().cloned());
        let mut start = Deployment {
            commit: run.source.head.clone(),
            environment: run.stack.id.to_string(),
            state: DeploymentState::Inactive,
            payload: DeploymentPayload {
                run: self.context.id.clone(),
                starts_gates: true,
                cleared,
                ..Default::default()
            },
            link: Some(self.context.link.clone()),
            transient: None,
        };
        self.seal(&mut start).await?;
        match self.context.forge.record_deployment(&self.context.repo, &start, false).await {
            Err(error) if ApiError::is_forbidden(&error) => {
                return Ok(Some(format!("{NEEDS_DEPLOYMENTS} Give this job `deployments: write`.")));
            }
            other => other?,
        }
        self.note_gate_start(&run.stack.id);
        Ok(None)
    }
}

#[async_trait]
impl Job for Memory {
    fn id(&self) -> &str {
        &self.context.id
    }

    fn rerun_by(&self) -> Option<&str> {
        self.context.rerun_by.as_deref()
    }

    fn covers(&self, stack: &StackId) -> bool {
        self.context.filter.covers(stack)
    }

    fn keeps_review_stacks(&self) -> bool {
        self.context.verbs.takes(Verb::Review)
    }

    fn has_key(&self) -> bool {
        self.context.trust.has_key()
    }

    fn deploys_branches(&self) -> bool {
        self.context.verbs.runs(Op::Up) || matches!(self.trigger, Trigger::Push { .. } | Trigger::Tag(_))
    }

    async fn has_promotions(&self) -> Result<bool> {
        Ok(self.branch().await?.config.mentions_promotion())
    }

    async fn duty(&self, run: &Run) -> Result<Duty> {
        let duty = self.is_ours(run).await?;
        if duty != Duty::Take || (run.op() == Op::Drift && self.context.verbs.runs(Op::Drift)) {
            return Ok(duty);
        }
        if !self.context.trust.has_key() && seal::is_needed(run) {
            return Ok(Duty::Refuse(format!("Any writer could forge the record of its deploys. {}", seal::HOW)));
        }
        if run.is_delivery() && run.settings.no_deployments {
            let why = "That takes the stack's history, which the Action keeps in Deployments. Remove `deployments: false` from its rule.";
            return Ok(Duty::Refuse(why.into()));
        }
        if matches!(run.cause, Cause::Merge { .. }) && run.settings.is_gated() {
            return Ok(self.record_gate_start(run).await?.map_or(Duty::Take, Duty::Refuse));
        }
        Ok(Duty::Take)
    }

    /// Without Deployments to tell, the workflow is trusted to have put its jobs in order.
    async fn is_pending(&self, left: &Run) -> Result<bool> {
        let Some(history) = self.history(&left.stack.id, &left.settings).await? else { return Ok(false) };
        let Some(last) = history.deploys().next() else { return Ok(true) };
        if left.op() == Op::Up
            && history
                .entries(&left.stack.id)
                .first()
                .is_some_and(|newest| Verification::has_failed(newest.verification))
        {
            return Ok(true);
        }
        if left.op() == Op::Destroy || !last.payload.succeeded {
            return Ok(last.payload.succeeded || left.op() != Op::Destroy);
        }
        let repos = &self.context.repos;
        let remote = &self.branch().await?.remote;
        // A forced push may have taken that commit away.
        if repos.includes(remote, &last.commit, &left.source.head).await.unwrap_or(false) {
            return Ok(false);
        }
        let range =
            Range { from: last.commit.clone(), to: left.source.head.clone(), trusted: left.source.trusted.clone() };
        Ok(repos.commits_affecting(remote, &left.located(), &range).await?.is_none_or(|commits| !commits.is_empty()))
    }

    async fn recall_again(&self, stack: &StackRef) -> Result<()> {
        self.catch_up(stack).await
    }

    async fn has_room(&self, number: u64, template: &StackId, max: usize) -> Result<bool> {
        reviews::has_room(&self.context, number, template, max).await
    }

    async fn edit_accepted(
        &self,
        run: &Run,
        is_revocation: bool,
        change: &mut (dyn for<'a> FnMut(&'a mut Accepted) + Send),
    ) -> Result<()> {
        if !self.context.trust.has_key() {
            bail!(Problem::usage(
                "Nothing was accepted or revoked, because any writer could forge the record of that",
                seal::HOW
            ));
        }
        if is_revocation && !self.context.machine.shares_locks() {
            let cause = "Nothing was revoked, because any writer could undo that by deleting its Deployment";
            bail!(Problem::usage(
                cause,
                "Give this job the input `lock-table`. To revoke all at once, change `record-key`."
            ));
        }
        accepted::edit(self, run, is_revocation, change).await
    }

    async fn seal(&self, deployment: &mut Deployment) -> Result<()> {
        self.sign(deployment).await
    }

    fn report(&self, trouble: Trouble, text: &str) {
        let has_failed = match trouble {
            Trouble::Warning => false,
            Trouble::Failure => true,
            // After a deploy, failing the step would invite a second one.
            Trouble::DriftIssue => self.trigger.is_about_drift(),
        };
        self.context.machine.annotate(if has_failed { "error" } else { "warning" }, text);
        if has_failed {
            self.note_failure();
        }
    }
}
