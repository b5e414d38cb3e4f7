//! Where the engine runs: in a server, or in a workflow's job.
//!
//! A job has an empty store, one worker and little time. So it fills the store from GitHub as the engine reads it, it
//! takes only some runs, and it waits for nothing that only a person could end.

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use stackturn_core::{StackId, StackRef, policy::Accepted, run::Run};
use stackturn_github::Deployment;

use crate::db::Recall;

pub enum Host {
    /// It is told of each run's end, for its metrics.
    Server(Box<dyn Fn(&Run) + Send + Sync>),
    Job(Arc<dyn Job>),
}

/// What a job does about a run.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Duty {
    Take,
    /// Another job sees to it, so this one says nothing of it.
    Leave,
    /// No job will, for this reason.
    Skip(String),
    Refuse(String),
}

/// What the engine can only report, since it has no run or reply to put it in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Trouble {
    Warning,
    /// What was asked for is not done.
    Failure,
    /// Drift has been found, and cannot be recorded.
    DriftIssue,
}

#[async_trait]
pub trait Job: Recall {
    /// Tells this job's runs from those of all others.
    fn id(&self) -> &str;
    /// Who has run the job again, which any writer can do.
    fn rerun_by(&self) -> Option<&str>;
    fn covers(&self, stack: &StackId) -> bool;
    fn keeps_review_stacks(&self) -> bool;
    fn deploys_branches(&self) -> bool;

    /// Whether the default branch's settings have `deploy: promote` or `deploy: tag`.
    async fn has_promotions(&self) -> Result<bool>;
    /// With a key it believes only the records that it has sealed.
    fn has_key(&self) -> bool;
    /// Asked before a run's code is built.
    async fn duty(&self, run: &Run) -> Result<Duty>;
    /// Whether the job to which this run was left has yet to finish it.
    async fn is_pending(&self, left: &Run) -> Result<bool>;
    /// Under the lock: takes in what other jobs have done to the stack meanwhile.
    async fn recall_again(&self, stack: &StackRef) -> Result<()>;
    /// Whether fewer than `max` other pull requests have a review stack of the template.
    async fn has_room(&self, number: u64, template: &StackId, max: usize) -> Result<bool>;
    /// Changes the accepted findings of the run's stack, and keeps them if they differ.
    async fn edit_accepted(
        &self,
        run: &Run,
        is_revocation: bool,
        change: &mut (dyn for<'a> FnMut(&'a mut Accepted) + Send),
    ) -> Result<()>;
    /// Makes it one that later jobs believe.
    async fn seal(&self, deployment: &mut Deployment) -> Result<()>;
    fn report(&self, trouble: Trouble, text: &str);
}
