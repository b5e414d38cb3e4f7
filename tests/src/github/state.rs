//! What the stand-in knows. Tests can change it without any webhook being sent.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    path::PathBuf,
    time::{Duration, Instant, SystemTime},
};

use serde_json::{Value, json};
use stackturn_core::Timestamp;

pub const REPO: &str = "acme/infra";
pub const APP_ID: u64 = 77;
pub const BOT: &str = "stackturn[bot]";
pub const OTHER_BOT: &str = "acme-deploys[bot]";
pub const WORKFLOW_BOT: &str = "github-actions[bot]";

#[derive(Clone, Default)]
pub struct Pull {
    pub head: String,
    pub base: String,
    pub author: String,
    pub closed: bool,
    pub merge_commit: Option<String>,
    pub merged: Option<Instant>,
    pub draft: bool,
    pub fork: bool,
    pub labels: Vec<String>,
    /// As the API lists them.
    pub reviews: Vec<Value>,
}

impl Pull {
    pub fn review(&mut self, login: &str, state: &str) {
        let at = Timestamp::from(std::time::SystemTime::now()).to_string();
        self.reviews.push(json!({"user": user(login), "state": state, "commit_id": self.head, "submitted_at": at}));
    }
}

#[derive(Clone, Debug)]
pub struct Comment {
    pub id: u64,
    pub pull: u64,
    pub author: String,
    pub body: String,
    pub created: String,
    pub updated: String,
    pub reactions: usize,
    /// Every body that it has had.
    pub history: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Grant {
    Installation,
    ReadCode,
    /// Like `ReadCode`, for another repository.
    ReadOther(String),
    Workflow {
        writes: bool,
    },
    /// What a workflow gets for an App of its own.
    OtherApp,
    User(String),
}

#[derive(Clone)]
pub struct Delivery {
    pub guid: String,
    pub event: String,
    pub payload: Value,
    pub status: u16,
    pub at: String,
    pub is_repeat: bool,
}

/// Makes the next requests to a route go wrong.
pub struct Fault {
    /// Part of a route, such as `POST /repos/{owner}/{repo}/issues`.
    pub route: &'static str,
    pub status: u16,
    pub times: usize,
    /// The request is carried out anyway.
    pub takes_effect: bool,
    pub retry_after: Option<u64>,
}

#[derive(Default)]
pub struct State {
    pub url: String,
    pub git_root: PathBuf,
    /// The repository's present name, which at first is [`REPO`].
    pub name: String,
    /// After a rename, a new repository has the old name, so nothing is redirected.
    pub old_name_is_taken: bool,
    /// How long after a merge its commit still has no pull request.
    pub index_lag: Duration,
    pub limits: super::Limits,
    /// The permissions and events of the App, and of each of its installations.
    pub app: Value,
    pub installations: Vec<Value>,
    /// What a workflow's `permissions` give its token. With none, it has them all.
    pub workflow_permissions: Option<BTreeMap<String, String>>,
    pub workflow_runs: Vec<Value>,
    /// As they were sent, each after its commit.
    pub statuses: Vec<(String, Value)>,
    pub next_id: u64,
    pub pulls: BTreeMap<u64, Pull>,
    pub comments: Vec<Comment>,
    /// As the API gives them.
    pub issues: Vec<Value>,
    pub permissions: HashMap<String, String>,
    pub teams: Vec<(String, String)>,
    pub tokens: HashMap<String, Grant>,
    /// As they were sent, with an `id` and an `app`.
    pub checks: Vec<Value>,
    pub deployments: Vec<Value>,
    pub dispatches: Vec<(String, Value)>,
    pub deliveries: Vec<Delivery>,
    pub hook_urls: Vec<String>,
    pub faults: Vec<Fault>,
    /// Every request's route and time.
    pub requests: Vec<(String, Instant)>,
    /// The grant behind each git fetch.
    pub fetches: Vec<Grant>,
    /// All that git has been sent.
    pub git_bytes: usize,
    /// Repositories that anyone can fetch.
    pub public: BTreeSet<String>,
    /// The next this many git requests get a 502.
    pub git_outages: usize,
    pub is_sign_in_down: bool,
    /// LFS objects, by their id.
    pub lfs: HashMap<String, Vec<u8>>,
    pub lfs_downloads: usize,
    /// Requests and replies that GitHub's description does not allow.
    pub violations: Vec<String>,
}

pub fn now() -> String {
    Timestamp::from(SystemTime::now()).to_string()
}

pub fn user(login: &str) -> Value {
    json!({"login": login, "type": if login.ends_with("[bot]") { "Bot" } else { "User" }})
}

impl State {
    pub fn id(&mut self) -> u64 {
        self.next_id += 1;
        self.next_id + 1000
    }

    pub fn add_comment(&mut self, pull: u64, author: &str, body: &str) -> Comment {
        let id = self.id();
        let author = author.to_owned();
        let body = body.to_owned();
        self.comments.push(Comment {
            id,
            pull,
            author,
            history: vec![body.clone()],
            body,
            created: now(),
            updated: now(),
            reactions: 0,
        });
        self.comments[self.comments.len() - 1].clone()
    }

    pub fn repository(&self) -> Value {
        json!({"id": 1, "full_name": self.name, "default_branch": "main", "clone_url": format!("{}/{}.git", self.url, self.name)})
    }

    /// Git finds the repository under both names.
    pub fn rename(&mut self, name: &str) {
        let place = |name: &str| self.git_root.join(format!("{name}.git"));
        std::os::unix::fs::symlink(place(REPO), place(name)).unwrap();
        self.name = name.into();
    }

    /// A workflow's run with one job. Each run is a check suite of its own.
    pub fn add_job(&mut self, commit: &str, workflow: u64, name: &str, conclusion: &str) {
        let id = self.id();
        let run = json!({"id": id, "workflow_id": workflow, "event": "pull_request", "check_suite_id": id, "head_sha": commit, "status": "completed"});
        self.workflow_runs.push(run);
        self.checks.push(json!({
            "id": id, "name": name, "head_sha": commit, "status": "completed", "conclusion": conclusion,
            "check_suite": {"id": id}, "app": {"id": 15368, "slug": "github-actions"},
        }));
    }

    /// The state of the commit's status `stackturn`, and its description.
    pub fn own_status(&self, commit: &str) -> String {
        let is_own = |(sha, status): &&(String, Value)| sha == commit && status["context"] == "stackturn";
        let Some((_, status)) = self.statuses.iter().rfind(is_own) else { return "none".into() };
        format!("{}: {}", status["state"].as_str().unwrap(), status["description"].as_str().unwrap())
    }

    pub fn pull_json(&self, number: u64) -> Option<Value> {
        let pull = self.pulls.get(&number)?;
        Some(json!({
            "number": number,
            "state": if pull.closed { "closed" } else { "open" },
            "merged_at": pull.merge_commit.as_ref().map(|_| "2026-01-01T00:00:00Z"),
            // An open pull request has GitHub's trial merge here.
            "merge_commit_sha": pull.merge_commit.clone().unwrap_or("f".repeat(40)),
            "draft": pull.draft,
            "labels": pull.labels.iter().map(|name| json!({"name": name})).collect::<Vec<_>>(),
            "user": user(&pull.author),
            "head": {"sha": pull.head, "repo": {"id": if pull.fork { 2 } else { 1 }}},
            "base": {"ref": pull.base, "repo": {"id": 1}},
        }))
    }
}

impl Comment {
    pub fn json(&self) -> Value {
        let app = (self.author == BOT).then(|| json!({"id": APP_ID}));
        json!({"id": self.id, "body": self.body, "user": user(&self.author), "created_at": self.created, "updated_at": self.updated, "performed_via_github_app": app})
    }
}
