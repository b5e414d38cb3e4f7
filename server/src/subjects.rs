//! What the server's tasks are about, the messages that they get, and which handler takes each.

use anyhow::Result;
use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use stackturn_core::{CommitSha, RepoName, RunId, StackRef, lane::Lane, run::Repo};
use stackturn_github::{ApiError, webhook::Event};
use stackturn_tasks::{Failure, Handler, Next, Retry};

use crate::{Coordinator, board, catalogue, chores, drift, intake, merges, outbox, review_index, runs};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    Delivery(String, RepoName),
    Pull(RepoName, u64),
    MergeGroup(RepoName, CommitSha),
    Branch(RepoName, String),
    Run(RunId),
    /// Which stacks a repository's default branch has.
    Catalogue(Repo),
    /// One stack's drift.
    Drift(Repo, StackRef),
    /// Which of a repository's stacks are checked, and how often.
    DriftSchedules(RepoName),
    DriftScheduler,
    /// The sweep of a repository's review stacks.
    Reviews(RepoName),
    /// One receiver's notifications.
    Outbox(String),
    Chores,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Message {
    /// With the delivery's id.
    Event(Event, String),
    /// A run has changed the stack, so earlier previews of it are out of date.
    Outdated { stack: StackRef, by: RunId },
    /// A claim that refused this pull request's `up` is gone.
    Freed(StackRef),
    /// Its merge is being deployed by these runs.
    Deploys(Vec<RunId>),
    /// Its merge cannot be deployed, for this reason.
    NotDeployed(String),
    /// Someone has done this in the dashboard. The key tells it from a repeat of the same.
    Notice { key: String, sentence: String },
    /// Someone has started this run in the dashboard, and it gets a reply when it has ended.
    Started { title: String, run: RunId },
    /// Someone with write access has asked in the dashboard for what this `/pulumi review` command does.
    Review { key: String, by: String, line: String },
    /// The default branch has moved, and the pull request has review stacks.
    TemplatesChanged,
    /// The drift of one of its stacks has changed.
    Drifted,
    /// A policy finding of one of its stacks has been accepted or revoked.
    Approved,
    /// A check, a repair, or a change to a stack that has drifted.
    Ended(RunId),
    /// A turn has passed without a check, for this reason.
    NotChecked(String),
    /// The check could not even be started, for this reason.
    CheckFailed(String),
    /// The stack no longer has a drift schedule.
    Unscheduled,
}

impl stackturn_tasks::Subject for Subject {
    type Message = Message;

    fn key(&self) -> String {
        let key = match self {
            Self::Delivery(id, _) => format!("delivery {id}"),
            Self::Pull(repo, number) => format!("pull {repo}#{number}"),
            Self::MergeGroup(repo, head) => format!("group {repo}@{head}"),
            Self::Branch(repo, branch) => return format!("branch {} {branch}", repo.lower_case()),
            Self::Run(id) => format!("run {id}"),
            Self::Drift(repo, stack) => return format!("drift {}", Lane::id(repo, stack)),
            Self::Catalogue(repo) => return format!("catalogue {}", repo.key()),
            Self::DriftSchedules(repo) => format!("schedules {repo}"),
            Self::DriftScheduler => "scheduler".into(),
            Self::Reviews(repo) => format!("reviews {repo}"),
            Self::Outbox(id) => format!("outbox {id}"),
            Self::Chores => "chores".into(),
        };
        key.to_lowercase()
    }

    fn group(&self) -> String {
        match self {
            Self::Delivery(..) => "deliveries".into(),
            Self::Run(_) => "runs".into(),
            Self::Chores | Self::DriftScheduler => "chores".into(),
            Self::DriftSchedules(_) => "schedules".into(),
            Self::Catalogue(_) => "catalogues".into(),
            Self::Reviews(_) => "reviews".into(),
            Self::Outbox(id) => format!("outbox {id}"),
            Self::Drift(repo, _) => format!("drift {}", repo.key()),
            Self::Pull(repo, _) | Self::MergeGroup(repo, _) | Self::Branch(repo, _) => repo.lower_case(),
        }
    }

    fn is_usually_new(&self) -> bool {
        matches!(self, Self::Delivery(..))
    }
}

#[async_trait]
impl Handler<Subject> for Coordinator {
    async fn handle(&self, subject: &Subject, inbox: &[Message]) -> Result<Next, Failure> {
        let result = match subject {
            Subject::Delivery(_, repo) => intake::route(self, repo, inbox).await,
            Subject::Pull(repo, number) => board::reconcile_pull(self, repo, *number, inbox).await,
            Subject::MergeGroup(repo, head) => board::reconcile_merge_group(self, repo, head, inbox).await,
            Subject::Branch(repo, branch) => merges::reconcile_branch(self, repo, branch, inbox).await,
            Subject::Run(id) => runs::reconcile(self, id).await,
            Subject::Drift(repo, stack) => drift::stack::reconcile(self, repo, stack, inbox).await,
            Subject::DriftSchedules(repo) => drift::discover::reconcile(self, repo).await,
            Subject::Catalogue(repo) => catalogue::reconcile(self, repo).await,
            Subject::DriftScheduler => drift::scheduler::reconcile(self).await,
            Subject::Reviews(repo) => review_index::sweep(self, repo).await,
            Subject::Outbox(id) => outbox::send_next(self, id).await,
            Subject::Chores => chores::run(self).await,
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

/// Has the run's task look at it.
pub(crate) async fn wake_run(server: &Coordinator, id: &RunId) -> Result<()> {
    server.tasks.post(&Subject::Run(id.clone()), None).await
}

pub(crate) async fn tell_pull(server: &Coordinator, repo: &RepoName, number: u64, message: Message) -> Result<()> {
    server.tasks.post(&Subject::Pull(repo.clone(), number), Some(message)).await
}

/// Has a pull request read again, because a webhook about it may be late or lost.
pub(crate) async fn reread_pull(server: &Coordinator, repo: &RepoName, number: u64) -> Result<()> {
    tell_pull(server, repo, number, Message::Event(Event::Pull { number }, String::new())).await
}
