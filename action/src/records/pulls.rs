//! Recalls a pull request from the comments of earlier jobs.

use anyhow::Result;
use async_trait::async_trait;
use stackturn_core::{
    StackId, StackRef,
    claims::Claims,
    command::Verb,
    deploys::PastDeploy,
    gates::{PullRequest, PullState},
    policy::Accepted,
    run::{Cause, Op, Run},
    stack_record::{PullChange, StackRecord},
};
use stackturn_engine::db::{
    Recall,
    pull_readers::Readers,
    pull_request::{Compared, Offered, PullRecord},
};

use super::{accepted, comments::PastRun, history::History, memory::Memory, reviews};
use crate::context::Trigger;

#[async_trait]
impl Recall for Memory {
    async fn recall_stack(&self, stack: &StackRef) -> Result<()> {
        self.load_stack(stack).await
    }

    async fn recall_pull(&self, number: u64) -> Result<()> {
        let context = &self.context;
        if self.known().pulls.contains(&number) {
            return Ok(());
        }
        let pull = context.forge.pull(&context.repo, number).await?;
        let mut pull_record = PullRecord::default();
        if context.verbs.takes(Verb::Review) {
            pull_record.reviews.all = reviews::recall(context, &pull).await?;
        } else {
            self.load_runs(&mut pull_record, &pull).await?;
        }
        self.store.create(&PullRecord::id(&context.repo, number), &pull_record).await?;
        self.known().pulls.insert(number);
        Ok(())
    }

    async fn accepted(&self, stack: &StackId) -> Result<Accepted> {
        accepted::read(self, stack).await
    }

    async fn deploys(&self, stack: &StackId) -> Result<Vec<PastDeploy>> {
        Ok(History(self.deployments(stack.as_str()).await?.unwrap_or_default()).entries(stack))
    }
}

/// Makes it the stack's newest preview or state change.
pub fn add_run(pull_record: &mut PullRecord, run: &Run) {
    if run.is_delivery() {
        pull_record.offers.remove(&run.stack.key());
        if run.op() == Op::Preview {
            pull_record.offers.insert(run.stack.key(), Offered { run: run.id.clone(), reply: String::new() });
        }
        return;
    }
    if run.op() != Op::Preview {
        return pull_record.set_change(run);
    }
    let entry = pull_record.entry(&run.located(), &run.reason);
    entry.preview = Some(run.id.clone());
    entry.previewed_since = true;
    entry.compared = Some(Compared { preview: run.id.clone(), base: None });
    entry.readers = Some(Readers::of_earlier_job(&run.id));
}

impl Memory {
    async fn load_runs(&self, pull_record: &mut PullRecord, pull: &PullRequest) -> Result<()> {
        let all = self.shown_on(pull.number).await?;
        let is_open = pull.state == PullState::Open;
        for past in all.iter().filter(|past| !is_open || past.head == pull.head || past.run.is_delivery()) {
            let run = &past.run;
            // What a Deployment has said of the same run counts for more.
            if !self.has_recalled(&run.id) {
                self.put_run(run.clone(), past.report.as_ref()).await?;
            }
            add_run(pull_record, run);
            if let Some(at) = past.shown_at {
                pull_record.published.insert(run.id.clone(), at);
            }
            // A fork's own job cannot comment, so someone with write access has named this commit.
            if is_open && !run.is_delivery() {
                pull_record.vouched = Some(pull.head.clone());
            }
            if !past.reads.is_empty() {
                self.edit_stack(&run.stack, |stack_record| stack_record.add_reads(&past.reads)).await?;
            }
        }
        let has_closed = pull.state == PullState::Closed && matches!(self.trigger, Trigger::Pull { .. });
        if self.trigger.pull() == Some(pull.number) && (is_open || has_closed) {
            self.load_changed(pull_record, pull, &all).await?;
        }
        Ok(())
    }

    /// The stacks that the pull request has deployed. It claims them only within this job.
    async fn load_changed(&self, pull_record: &mut PullRecord, pull: &PullRequest, all: &[PastRun]) -> Result<()> {
        for PastRun { run, .. } in all {
            let is_change =
                matches!((run.op(), &run.cause), (Op::Up | Op::Destroy, Cause::Pull { .. })) && run.reached_applying();
            if is_change && self.context.filter.covers(&run.stack.id) && !pull_record.changed.contains(&run.stack) {
                pull_record.changed.push(run.stack.clone());
            }
        }
        if pull.state == PullState::Open {
            let mut claims = Claims::default();
            claims.claim(pull.number, &pull_record.changed);
            return self.store.create(&self.context.repo.lower_case(), &claims).await.map(drop);
        }
        for stack in &pull_record.changed {
            let assume = |stack_record: &mut StackRecord| {
                // No Deployment says anything else.
                if !stack_record.touched && stack_record.last_deploy.is_none() {
                    stack_record.changed_by =
                        Some(PullChange { number: pull.number, destroy: None, is_abandoned: false });
                }
            };
            self.edit_stack(stack, assume).await?;
        }
        Ok(())
    }

    async fn edit_stack(&self, stack: &StackRef, change: impl FnMut(&mut StackRecord) + Send) -> Result<()> {
        self.load_stack(stack).await?;
        self.store.edit(&StackRecord::id(&self.branch().await?.remote.repo, stack), change).await.map(drop)
    }
}
