//! Recalls a pull request from the comments of earlier jobs.

use anyhow::Result;
use async_trait::async_trait;
use stackturn_core::{
    StackId, StackRef,
    claims::Claims,
    command::Verb,
    gates::{PullRequest, PullState},
    lane::{Lane, PullChange},
    policy::Accepted,
    run::{Op, Cause, Run},
};
use stackturn_engine::db::{
    Recall,
    pull_request::{Board, Compared},
};

use super::{accepted, comments::PastRun, memory::Memory, reviews};
use crate::host::context::Trigger;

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
        let mut board = Board::default();
        if context.verbs.takes(Verb::Review) {
            board.reviews.all = reviews::recall(context, &pull).await?;
        } else {
            self.load_runs(&mut board, &pull).await?;
        }
        self.store.create(&Board::id(&context.repo, number), &board).await?;
        self.known().pulls.insert(number);
        Ok(())
    }

    async fn accepted(&self, stack: &StackId) -> Result<Accepted> {
        accepted::read(self, stack).await
    }
}

/// Makes it the stack's newest preview or state change.
pub fn add_run(board: &mut Board, run: &Run) {
    if run.op() != Op::Preview {
        return board.set_change(run);
    }
    let entry = board.entry(&run.located(), &run.reason);
    entry.preview = Some(run.id.clone());
    entry.previewed_since = true;
    entry.compared = Some(Compared { preview: run.id.clone(), base: None });
}

impl Memory {
    async fn load_runs(&self, board: &mut Board, pull: &PullRequest) -> Result<()> {
        let all = self.shown_on(pull.number).await?;
        let is_open = pull.state == PullState::Open;
        for past in all.iter().filter(|past| !is_open || past.head == pull.head) {
            let run = &past.run;
            // What a Deployment has said of the same run counts for more.
            if !self.has_recalled(&run.id) {
                self.put_run(run.clone(), past.report.as_ref()).await?;
            }
            add_run(board, run);
            if let Some(at) = past.shown_at {
                board.published.insert(run.id.clone(), at);
            }
            // A fork's own job cannot comment, so someone with write access has named this commit.
            if is_open {
                board.vouched = Some(pull.head.clone());
            }
            if !past.reads.is_empty() {
                self.edit_stack(&run.stack, |lane| lane.add_reads(&past.reads)).await?;
            }
        }
        let has_closed = pull.state == PullState::Closed && matches!(self.trigger, Trigger::Pull { .. });
        if self.trigger.pull() == Some(pull.number) && (is_open || has_closed) {
            self.load_changed(board, pull, &all).await?;
        }
        Ok(())
    }

    /// The stacks that the pull request has deployed. It claims them only within this job.
    async fn load_changed(&self, board: &mut Board, pull: &PullRequest, all: &[PastRun]) -> Result<()> {
        for PastRun { run, .. } in all {
            let is_change =
                matches!((run.op(), &run.cause), (Op::Up | Op::Destroy, Cause::Pull { .. })) && run.reached_applying();
            if is_change && self.context.filter.covers(&run.stack.id) && !board.changed.contains(&run.stack) {
                board.changed.push(run.stack.clone());
            }
        }
        if pull.state == PullState::Open {
            let mut claims = Claims::default();
            claims.claim(pull.number, &board.changed);
            return self.store.create(&self.context.repo.lower_case(), &claims).await.map(drop);
        }
        for stack in &board.changed {
            let assume = |lane: &mut Lane| {
                // No Deployment says anything else.
                if !lane.touched && lane.last_deploy.is_none() {
                    lane.changed_by = Some(PullChange { number: pull.number, destroy: None, is_abandoned: false });
                }
            };
            self.edit_stack(stack, assume).await?;
        }
        Ok(())
    }

    async fn edit_stack(&self, stack: &StackRef, change: impl FnMut(&mut Lane) + Send) -> Result<()> {
        self.load_stack(stack).await?;
        self.store.edit(&Lane::id(&self.branch().await?.remote.repo, stack), change).await.map(drop)
    }
}
