//! GitHub: webhook signatures and payloads, App authentication, and the API calls that Stackturn makes.

mod api;
mod auth;
mod budget;
mod checks;
mod client;
mod deliveries;
mod deployment;
mod deployment_calls;
mod error;
mod etags;
mod facts;
mod issues;
mod merges;
mod replies;
mod sharing;
mod transport;
pub mod webhook;

use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use stackturn_core::{
    CommitSha, RepoName, Secret, Timestamp,
    gates::{CheckState, PullRequest, Review},
    report::Annotation,
};

pub use auth::Auth;
pub use budget::using_reserve;
pub use client::GitHub;
pub use deliveries::Missing;
pub use deployment::{
    Deployment, DeploymentPayload, DeploymentState, Dispatch, Ended, PastDeployment, Seal, StackNotice, Transient,
};
pub use error::ApiError;
pub use facts::{actor, actor_among, binding_freeze, close_frozen, facts};
pub use issues::put_drift_issue;
pub use merges::{MERGE_LAG, Merged, ORDER_LAG};
pub use replies::{Grants, Installation};
pub use sharing::reading_since;

/// The server's check and the Action's commit status, which branch protection can require.
pub const CHECK_NAME: &str = "stackturn";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Repository {
    /// It outlasts a rename or a transfer.
    pub id: u64,
    pub full_name: RepoName,
    pub clone_url: String,
    pub default_branch: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Comment {
    pub id: u64,
    pub body: String,
    /// By GitHub's clock, in whole seconds.
    pub updated: Timestamp,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Issue {
    pub number: u64,
    pub body: String,
    /// By GitHub's clock, in whole seconds.
    pub updated: Timestamp,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct IssueText {
    pub title: String,
    pub body: String,
    pub is_open: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Check {
    pub commit: CommitSha,
    /// Comes back when someone re-runs the check.
    pub external_id: String,
    /// `None` while in progress.
    pub conclusion: Option<CheckConclusion>,
    pub title: String,
    pub summary: String,
    pub link: Option<String>,
    pub annotations: Vec<Annotation>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum CheckConclusion {
    Success,
    Failure,
    Neutral,
    Cancelled,
    /// Blocks a merge like a failure, but says that someone has to do something.
    ActionRequired,
}

/// A commit status under [`CHECK_NAME`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Status {
    pub state: StatusState,
    pub description: String,
    pub link: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StatusState {
    Pending,
    Success,
    Failure,
    Error,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Membership {
    Member,
    Outsider,
    /// The token may not read the team, or there is no such team.
    Unknown,
}

/// No call is ever repeated behind the caller's back if it could create something twice.
#[async_trait]
pub trait Forge: Send + Sync {
    async fn repository(&self, repo: &RepoName) -> Result<Repository>;
    /// Those of all the App's installations, but for the archived.
    async fn installed_repositories(&self) -> Result<Vec<Repository>>;
    /// The names at the top of a branch. It costs one call, where git would fetch the whole repository.
    async fn top_level_names(&self, repo: &RepoName, branch: &str) -> Result<Vec<String>>;
    /// A token that can only read this repository's code.
    async fn read_token(&self, repo: &RepoName) -> Result<Secret>;

    async fn pull(&self, repo: &RepoName, number: u64) -> Result<PullRequest>;
    async fn open_pulls(&self, repo: &RepoName) -> Result<Vec<PullRequest>>;
    /// The numbers of the pull requests with this label, open or not.
    async fn labelled_pulls(&self, repo: &RepoName, label: &str) -> Result<Vec<u64>>;
    async fn set_label(&self, repo: &RepoName, number: u64, label: &str, is_wanted: bool) -> Result<()>;
    /// The merged pull requests that brought `commit` to `branch`, by an index that lags behind the merge.
    async fn merged_pulls(&self, repo: &RepoName, commit: &CommitSha, branch: &str) -> Result<Vec<u64>>;
    /// The last few pull requests that were merged into `branch`, each after its merge commit.
    async fn recent_merges(&self, repo: &RepoName, branch: &str) -> Result<Vec<(CommitSha, u64)>>;

    async fn can_read(&self, repo: &RepoName, login: &str) -> Result<bool>;
    async fn can_write(&self, repo: &RepoName, login: &str) -> Result<bool>;
    async fn membership(&self, repo: &RepoName, team: &str, login: &str) -> Result<Membership>;
    /// Oldest first, without those that take no stance.
    async fn reviews(&self, repo: &RepoName, number: u64) -> Result<Vec<Review>>;
    /// Check runs and commit statuses, without our own and without those that a later run has replaced.
    async fn other_checks(&self, repo: &RepoName, commit: &CommitSha) -> Result<Vec<(String, CheckState)>>;

    async fn own_comments(&self, repo: &RepoName, number: u64) -> Result<Vec<Comment>>;
    /// How many comments have a `/pulumi` command.
    async fn count_commands(&self, repo: &RepoName, number: u64) -> Result<usize>;
    async fn add_comment(&self, repo: &RepoName, number: u64, body: &str) -> Result<Comment>;
    /// `None` if someone has deleted it.
    async fn edit_comment(&self, repo: &RepoName, id: u64, body: &str) -> Result<Option<Comment>>;
    async fn react(&self, repo: &RepoName, comment: u64) -> Result<()>;

    /// Our issues with this label, open or closed, newest first.
    async fn own_issues(&self, repo: &RepoName, label: &str) -> Result<Vec<Issue>>;
    async fn add_issue(&self, repo: &RepoName, label: &str, text: &IssueText) -> Result<Issue>;
    /// `None` if someone has deleted it.
    async fn edit_issue(&self, repo: &RepoName, number: u64, text: &IssueText) -> Result<Option<Issue>>;

    /// Our latest check on `commit` with this external id, if it is still in progress.
    async fn open_check(&self, repo: &RepoName, commit: &CommitSha, external_id: &str) -> Result<Option<u64>>;
    /// Updates the check `id`. Creates one if there is no `id`, or GitHub no longer has it.
    async fn put_check(&self, repo: &RepoName, id: Option<u64>, check: &Check) -> Result<u64>;

    /// Every status that the Action has set on `commit`, oldest first.
    async fn own_statuses(&self, repo: &RepoName, commit: &CommitSha) -> Result<Vec<Status>>;
    async fn add_status(&self, repo: &RepoName, commit: &CommitSha, status: &Status) -> Result<()>;

    /// The environment's latest hundred, newest first.
    async fn deployments(&self, repo: &RepoName, environment: &str) -> Result<Vec<PastDeployment>>;
    /// `may_exist` says that an earlier try may have created it.
    async fn record_deployment(&self, repo: &RepoName, deployment: &Deployment, may_exist: bool) -> Result<()>;
    /// How long a Deployment or a drift issue should wait, to leave room under GitHub's limits for comments and checks.
    fn pause_before_bulk_write(&self, repo: &RepoName) -> Duration;
    async fn dispatch(&self, repo: &RepoName, payload: &Value) -> Result<()>;

    /// Asks again for webhooks since `since` that never arrived, if their next try is due.
    async fn redeliver_failed(&self, since: Timestamp) -> Result<Option<Missing>>;

    /// Requests left in the hour, for the installation that has fewest.
    fn quota(&self) -> Option<u64> {
        None
    }
}
