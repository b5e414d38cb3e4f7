//! What the engine's tasks are about, and the messages that they get.

use serde::{Deserialize, Serialize};
use stackturn_core::{
    CommitSha, RepoName, RunId, StackRef,
    run::{Actor, Repo},
    stack_record::StackRecord,
};
use stackturn_github::webhook::Event;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    Delivery(String, RepoName),
    Pull(RepoName, u64),
    MergeGroup(RepoName, CommitSha),
    Branch(RepoName, String),
    Run(RunId),
    /// Which stacks a repository's default branch has.
    #[serde(rename = "catalogue")]
    StackIndex(Repo),
    /// The states of a repository's stacks that are due to be read.
    States(Repo),
    /// A stack whose inputs have changed.
    Stale(Repo, StackRef),
    /// One stack's drift.
    Drift(Repo, StackRef),
    /// Which of a repository's stacks are checked, and how often.
    DriftSchedules(RepoName),
    DriftScheduler,
    /// A repository's stacks that deploy by promotion or on a tag.
    Promotions(Repo),
    /// The comment that tells a merged pull request which stacks it has reached.
    Stages(RepoName, u64),
    /// The sweep of a repository's review stacks.
    Reviews(RepoName),
    /// One receiver's notifications.
    Outbox(String),
    #[serde(rename = "chores")]
    Maintenance,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Message {
    /// With the delivery's id.
    Event(Event, String),
    /// A workflow's job is to preview the pull request, at the head that its event has.
    Preview(Option<CommitSha>),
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
    Review { key: String, by: Actor, line: String },
    /// Someone is ending the pull request's claim on this stack in the dashboard.
    Unlocked { stack: StackRef, by: Actor },
    /// The default branch has moved, and the pull request has review stacks.
    TemplatesChanged,
    /// The drift of one of its stacks has changed.
    Drifted,
    /// A policy finding of one of its stacks has been accepted or revoked.
    Approved,
    /// A check, a repair, or a change to a stack that has drifted.
    Ended(RunId),
    /// A workflow's schedule has come.
    CheckDue,
    /// A turn has passed without a check, for this reason.
    NotChecked(String),
    /// The check could not even be started, for this reason.
    CheckFailed(String),
    /// The stack no longer has a drift schedule.
    Unscheduled,
}

impl Subject {
    /// It keeps something up between events. A workflow has its schedule for that.
    pub fn needs_server(&self) -> bool {
        match self {
            Self::StackIndex(_)
            | Self::DriftSchedules(_)
            | Self::DriftScheduler
            | Self::Reviews(_)
            | Self::Outbox(_)
            | Self::Maintenance => true,
            Self::Delivery(..)
            | Self::Pull(..)
            | Self::MergeGroup(..)
            | Self::Branch(..)
            | Self::Run(_)
            | Self::Promotions(_)
            | Self::States(_)
            | Self::Stale(..)
            | Self::Stages(..)
            | Self::Drift(..) => false,
        }
    }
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
            Self::Drift(repo, stack) => return format!("drift {}", StackRecord::id(repo, stack)),
            Self::StackIndex(repo) => return format!("catalogue {}", repo.key()),
            Self::States(repo) => return format!("states {}", repo.key()),
            Self::Stale(repo, stack) => return format!("stale {}", StackRecord::id(repo, stack)),
            Self::DriftSchedules(repo) => format!("schedules {repo}"),
            Self::DriftScheduler => "scheduler".into(),
            Self::Promotions(repo) => return format!("promotions {}", repo.key()),
            Self::Stages(repo, number) => format!("stages {repo}#{number}"),
            Self::Reviews(repo) => format!("reviews {repo}"),
            Self::Outbox(id) => format!("outbox {id}"),
            Self::Maintenance => "chores".into(),
        };
        key.to_lowercase()
    }

    fn group(&self) -> String {
        match self {
            Self::Delivery(..) => "deliveries".into(),
            Self::Run(_) => "runs".into(),
            Self::Maintenance | Self::DriftScheduler => "chores".into(),
            Self::DriftSchedules(_) => "schedules".into(),
            Self::StackIndex(_) => "catalogues".into(),
            Self::States(_) => "states".into(),
            Self::Stale(..) => "stale".into(),
            Self::Reviews(_) => "reviews".into(),
            Self::Promotions(_) => "promotions".into(),
            Self::Stages(..) => "stages".into(),
            Self::Outbox(id) => format!("outbox {id}"),
            Self::Drift(repo, _) => format!("drift {}", repo.key()),
            Self::Pull(repo, _) | Self::MergeGroup(repo, _) | Self::Branch(repo, _) => repo.lower_case(),
        }
    }

    fn is_usually_new(&self) -> bool {
        matches!(self, Self::Delivery(..))
    }
}
