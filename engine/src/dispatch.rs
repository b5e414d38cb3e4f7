//! Which handler takes each subject.

use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use futures::{FutureExt, TryFutureExt, future::BoxFuture};
use stackturn_core::run::{Ending, Outcome, Repo};
use stackturn_github::{ApiError, webhook::Event};
use stackturn_tasks::{Failure, Handler, Next, Retry};
use tokio_util::sync::CancellationToken;

use crate::{
    Engine,
    context::host::Trouble,
    db::outbox::Outbox,
    handlers::{
        branch, delivery, drift, maintenance, notifications, promotions, pull_request, review_sweep, run, stack_index,
        stages, stale,
    },
    messages::{Message, Subject},
    services::{graph::reading, runs},
};

impl Engine {
    /// An `async fn` would take the room of all the handlers on the stack, for as long as one of them runs.
    fn round<'a>(&'a self, subject: &'a Subject, inbox: &'a [Message]) -> BoxFuture<'a, Result<Next>> {
        match subject {
            Subject::Delivery(_, repo) => delivery::route(self, repo, inbox).boxed(),
            Subject::Pull(repo, number) => pull_request::reconcile_pull(self, repo, *number, inbox).boxed(),
            Subject::MergeGroup(repo, head) => pull_request::reconcile_merge_group(self, repo, head, inbox).boxed(),
            Subject::Branch(repo, branch) => branch::reconcile_branch(self, repo, branch, inbox).boxed(),
            Subject::Run(id) => run::reconcile(self, id).boxed(),
            Subject::Drift(repo, stack) => drift::stack::reconcile(self, repo, stack, inbox).boxed(),
            Subject::DriftSchedules(repo) => drift::discover::reconcile(self, repo).boxed(),
            Subject::StackIndex(repo) => stack_index::reconcile(self, repo).boxed(),
            Subject::States(repo) => reading::read_states(self, repo).map_ok(|()| Next::Done).boxed(),
            Subject::Stale(repo, stack) => stale::reconcile(self, repo, stack).boxed(),
            Subject::DriftScheduler => drift::scheduler::reconcile(self).boxed(),
            Subject::Reviews(repo) => review_sweep::sweep(self, repo).boxed(),
            Subject::Outbox(id) => notifications::send_next(self, id).boxed(),
            Subject::Promotions(repo) => promotions::reconcile(self, repo, inbox).boxed(),
            Subject::Stages(repo, number) => stages::show(self, repo, *number).boxed(),
            Subject::Maintenance => maintenance::run(self).boxed(),
        }
    }
}

#[async_trait]
impl Handler<Subject> for Engine {
    async fn handle(&self, subject: &Subject, inbox: &[Message]) -> Result<Next, Failure> {
        self.round(subject, inbox).await.map_err(|error| Failure { retry: retry_for(&error), error })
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
        let text = "❌ Stackturn ran into a bug of its own in a command here, and has dropped it. The server's log has the \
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
        self.tasks.work(self, &Subject::Maintenance, stop).await;
    }

    /// For a job: does all that is due, and says when there will be more.
    pub async fn work_until_idle(&self) -> Result<Option<tokio::time::Instant>> {
        self.tasks.work_until_idle(&InJob(self)).await
    }

    /// For a job, at its end.
    pub async fn send_notifications(&self) -> Result<()> {
        let outboxes = self.records.store.list::<Outbox>("").await?;
        futures::future::try_join_all(outboxes.iter().map(|(id, _)| notifications::send_all(self, id))).await.map(drop)
    }
}

/// No later round would repeat what a job has left undone, so it tries a few times and then says so.
struct InJob<'a>(&'a Engine);

const JOB_TRIES: u64 = 4;

#[async_trait]
impl Handler<Subject> for InJob<'_> {
    async fn handle(&self, subject: &Subject, inbox: &[Message]) -> Result<Next, Failure> {
        if subject.needs_server() {
            return Ok(Next::Done);
        }
        let mut tries = 0;
        loop {
            tries += 1;
            let Failure { error, retry } = match self.0.handle(subject, inbox).await {
                Ok(next) => return Ok(next),
                Err(failure) => failure,
            };
            let pause = match retry {
                Retry::Soon if tries < JOB_TRIES => Duration::from_secs(tries),
                Retry::After(pause) if tries < JOB_TRIES => pause.min(Duration::from_secs(120)),
                Retry::Soon | Retry::After(_) | Retry::Slowly => {
                    return self.give_up(subject, &error).await.map_err(|error| Failure { error, retry });
                }
            };
            tokio::time::sleep(pause).await;
        }
    }

    async fn dropped(&self, _: &Subject, _: &Message) -> Result<()> {
        self.0.report(Trouble::Failure, "Stackturn ran into a bug of its own. The log has the details to report.");
        Ok(())
    }
}

impl InJob<'_> {
    async fn give_up(&self, subject: &Subject, error: &anyhow::Error) -> Result<Next> {
        let Subject::Run(id) = subject else {
            self.0.report(Trouble::Failure, &format!("{error:#}"));
            return Ok(Next::Done);
        };
        if self.0.records.run(id).await?.is_some_and(|run| run.ending().is_none()) {
            runs::stop(self.0, id, Ending::new(Outcome::Failed, format!("It could not start: {error:#}."))).await?;
        } else {
            self.0.report(Trouble::Warning, &format!("Not all that follows from a run was done: {error:#}"));
        }
        Ok(Next::Done)
    }
}
