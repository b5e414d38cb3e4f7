//! Which handler takes each subject.

use anyhow::Result;
use async_trait::async_trait;
use stackturn_core::run::Repo;
use stackturn_github::{ApiError, webhook::Event};
use stackturn_tasks::{Failure, Handler, Next, Retry};
use tokio_util::sync::CancellationToken;

use crate::{
    Engine,
    handlers::{branch, delivery, drift, maintenance, notifications, pull_request, review_sweep, run, stack_index},
    messages::{Message, Subject},
};

#[async_trait]
impl Handler<Subject> for Engine {
    async fn handle(&self, subject: &Subject, inbox: &[Message]) -> Result<Next, Failure> {
        let result = match subject {
            Subject::Delivery(_, repo) => delivery::route(self, repo, inbox).await,
            Subject::Pull(repo, number) => pull_request::reconcile_pull(self, repo, *number, inbox).await,
            Subject::MergeGroup(repo, head) => pull_request::reconcile_merge_group(self, repo, head, inbox).await,
            Subject::Branch(repo, branch) => branch::reconcile_branch(self, repo, branch, inbox).await,
            Subject::Run(id) => run::reconcile(self, id).await,
            Subject::Drift(repo, stack) => drift::stack::reconcile(self, repo, stack, inbox).await,
            Subject::DriftSchedules(repo) => drift::discover::reconcile(self, repo).await,
            Subject::Catalogue(repo) => stack_index::reconcile(self, repo).await,
            Subject::DriftScheduler => drift::scheduler::reconcile(self).await,
            Subject::Reviews(repo) => review_sweep::sweep(self, repo).await,
            Subject::Outbox(id) => notifications::send_next(self, id).await,
            Subject::Chores => maintenance::run(self).await,
        };
        result.map_err(|error| Failure { retry: retry_for(&error), error })
    }

    async fn dropped(&self, subject: &Subject, message: &Message) -> Result<()> {
        let (repo, number) = match (subject, message) {
            (Subject::Pull(repo, number), Message::Event(Event::Command { .. }, _)) => (repo, number),
            (
                Subject::Drift(Repo { github: Some(repo), .. }, _),
                Message::Event(Event::IssueCommand { number, .. }, _),
            ) => (repo, number),
            _ => return Ok(()),
        };
        let text = "❌ Stackturn met a bug of its own in a command here, and has dropped it. The server's log has the \
                    details to report.";
        let (forge, name) = self.github(repo).await?;
        forge.add_comment(&name, *number, text).await.map(drop)
    }
}

fn retry_for(error: &anyhow::Error) -> Retry {
    if ApiError::refusal(error).is_some() {
        return Retry::Slowly;
    }
    error.downcast_ref::<ApiError>().and_then(|error| error.retry_after).map_or(Retry::Soon, Retry::After)
}

impl Engine {
    /// Works until `stop`, then finishes the rounds in progress.
    pub async fn work(&self, stop: &CancellationToken) {
        self.tasks.work(self, &Subject::Chores, stop).await;
    }
}
