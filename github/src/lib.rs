//! GitHub: webhook signatures and payloads, App authentication, and the API calls that Stackturn makes.

mod api;
mod client;
mod facts;
mod merges;
pub mod webhook;

use std::collections::BTreeMap;

use anyhow::Result;
use async_trait::async_trait;
pub use client::{ApiError, Auth, GitHub};
pub use facts::{actor, closed_gates, facts};
pub use merges::{MERGE_LAG, clearance};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stackturn_core::{
    CommitSha, RepoName, Secret, Timestamp,
    gates::{CheckState, PullRequest, Stance},
    report::Annotation,
    run::Outcome,
};

/// The check that branch protection can require.
pub const CHECK_NAME: &str = "stackturn";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Repository {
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

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Deployment {
    pub commit: CommitSha,
    pub environment: String,
    pub payload: DeploymentPayload,
    pub link: Option<String>,
}

/// What we keep in a Deployment. It is all that the Action remembers of a stack.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct DeploymentPayload {
    /// Tells this deployment from others of the same commit, so that repeating the call repeats nothing.
    pub run: String,
    pub from_merge: bool,
    pub succeeded: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub held: bool,
    /// For a merge deploy: up to this commit, the stack's gates have been passed or overruled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cleared: Option<CommitSha>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub approved_by: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub released_by: Option<String>,
}

impl Deployment {
    /// Whether an `up` gets one. A merge that never got to deploy may have no pull request to say so on.
    pub fn is_due(from_merge: bool, reached_applying: bool, outcome: Outcome) -> bool {
        reached_applying
            || (from_merge && matches!(outcome, Outcome::Failed | Outcome::Held | Outcome::Refused | Outcome::Skipped))
    }

    /// What a `repository_dispatch` says of it.
    pub fn dispatch_payload(&self, repo: &RepoName, outputs: Option<&BTreeMap<String, Value>>) -> Value {
        json!({"repository": repo, "stack": self.environment, "commit": self.commit, "run": self.payload.run, "outputs": outputs})
    }
}

/// No call is ever repeated behind the caller's back if it could create something twice.
#[async_trait]
pub trait Forge: Send + Sync {
    async fn repository(&self, repo: &RepoName) -> Result<Repository>;
    /// A token that can only read this repository's code.
    async fn read_token(&self, repo: &RepoName) -> Result<Secret>;

    async fn pull(&self, repo: &RepoName, number: u64) -> Result<PullRequest>;
    /// The merged pull requests that brought `commit` to `branch`.
    async fn merged_pulls(&self, repo: &RepoName, commit: &CommitSha, branch: &str) -> Result<Vec<u64>>;

    async fn can_read(&self, repo: &RepoName, login: &str) -> Result<bool>;
    async fn can_write(&self, repo: &RepoName, login: &str) -> Result<bool>;
    async fn in_team(&self, repo: &RepoName, team: &str, login: &str) -> Result<bool>;
    /// Oldest first, without those that take no stance.
    async fn reviews(&self, repo: &RepoName, number: u64) -> Result<Vec<(String, Stance)>>;
    /// Check runs and commit statuses, without our own.
    async fn other_checks(&self, repo: &RepoName, commit: &CommitSha) -> Result<Vec<(String, CheckState)>>;

    async fn own_comments(&self, repo: &RepoName, number: u64) -> Result<Vec<Comment>>;
    async fn add_comment(&self, repo: &RepoName, number: u64, body: &str) -> Result<Comment>;
    /// `None` if someone has deleted it.
    async fn edit_comment(&self, repo: &RepoName, id: u64, body: &str) -> Result<Option<Comment>>;
    async fn react(&self, repo: &RepoName, comment: u64) -> Result<()>;

    /// Our latest check on `commit` with this external id, if it is still in progress.
    async fn open_check(&self, repo: &RepoName, commit: &CommitSha, external_id: &str) -> Result<Option<u64>>;
    /// Updates the check `id`. Creates one if there is no `id`, or GitHub no longer has it.
    async fn put_check(&self, repo: &RepoName, id: Option<u64>, check: &Check) -> Result<u64>;

    /// The environment's latest hundred, newest first. One that something else made has an empty payload.
    async fn deployments(&self, repo: &RepoName, environment: &str) -> Result<Vec<Deployment>>;
    async fn record_deployment(&self, repo: &RepoName, deployment: &Deployment) -> Result<()>;
    async fn dispatch(&self, repo: &RepoName, payload: &Value) -> Result<()>;

    /// Asks again for webhooks since `since` that never arrived. Returns how many.
    async fn redeliver_failed(&self, since: Timestamp) -> Result<usize>;

    /// Requests left in the hour, as of the last reply.
    fn quota(&self) -> Option<u64> {
        None
    }
}
