//! GitHub. It can refuse every call for a while, and for seconds after a change it can give the state from before.
//!
//! Everyone but `outsider` may write, and those whose names start with `lead` are in every team.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Result, bail};
use async_trait::async_trait;
use serde_json::Value;
use stackturn_core::{
    CommitSha, RepoName, Secret, Timestamp,
    gates::{CheckState, PullRequest, PullState, Review},
};
use stackturn_github::{
    ApiError, Check, Comment, Deployment, Forge, Issue, IssueText, Membership, Missing, PastDeployment, Repository,
    Status,
};
use tokio::time::Instant;

use super::{
    deletes, judge,
    pulumi::HALF_WRITTEN,
    world::{Outside, Sabotage, State},
};

pub const FIRST_ISSUE: u64 = 100;

#[derive(Default)]
pub struct GitHub {
    pub pulls: BTreeMap<u64, PullRequest>,
    /// What a read may still give, and until when.
    pub stale: BTreeMap<u64, (PullRequest, Instant)>,
    pub reviews: BTreeMap<u64, Vec<Review>>,
    /// The pull request of each merge commit, and from when the API knows that.
    pub merged_as: BTreeMap<CommitSha, (u64, Instant)>,
    pub comments: Vec<(u64, Comment)>,
    pub issues: Vec<(Issue, IssueText)>,
    pub issue_writes: usize,
    pub lacks_issues_permission: bool,
    pub may_not_write_deployments: bool,
    /// The latest on each commit.
    pub checks: BTreeMap<CommitSha, Check>,
    pub statuses: BTreeMap<CommitSha, Vec<Status>>,
    pub deployments: Vec<Deployment>,
    /// When each of those was made.
    pub deployment_times: Vec<Timestamp>,
    /// Until when there is no room for Deployments.
    pub crowded_until: Option<Instant>,
    /// How long after a merge the API names its pull request, besides what the faults add.
    pub merge_lag: Duration,
    /// How long the request that writes a Deployment is on its way.
    pub deployment_delay: Duration,
    pub refuses_until: Option<Instant>,
    pub calls: usize,
}

impl GitHub {
    pub fn stale_pull(&self, number: u64) -> Option<&PullRequest> {
        self.stale.get(&number).filter(|(_, until)| Instant::now() < *until).map(|(pull, _)| pull)
    }

    pub fn comments_on(&self, number: u64) -> impl Iterator<Item = &Comment> {
        self.comments.iter().filter(move |(pull, _)| *pull == number).map(|(_, comment)| comment)
    }
}

impl Outside {
    async fn api<T>(&self, effect: impl FnOnce(&mut State) -> T) -> Result<T> {
        self.call(|state| {
            state.github.calls += 1;
            if state.github.refuses_until.is_some_and(|until| Instant::now() < until) {
                bail!(ApiError {
                    status: 401,
                    request: "a call".into(),
                    message: "Bad credentials".into(),
                    retry_after: None
                });
            }
            Ok(effect(state))
        })
        .await?
    }

    async fn write_issue(&self, number: Option<u64>, text: &IssueText) -> Result<Issue> {
        self.api(|state| {
            if state.github.lacks_issues_permission {
                let message = "Resource not accessible by integration".into();
                bail!(ApiError { status: 403, request: "a write".into(), message, retry_after: None });
            }
            state.trace.push(format!("{} issue {:?}, open: {}", self.elapsed(), text.title, text.is_open));
            state.check(!text.body.contains(HALF_WRITTEN), || "drift: a deploy is reported as drift".into());
            state.issue_texts += &text.body;
            deletes::note_shown(state, &text.body, text.title.rsplit(' ').next(), self.whole_second());
            let github = &mut state.github;
            let number = number.unwrap_or(FIRST_ISSUE + github.issues.len() as u64);
            let issue = Issue { number, body: text.body.clone(), updated: self.whole_second() };
            github.issues.retain(|(other, _)| other.number != number);
            github.issues.push((issue.clone(), text.clone()));
            github.issue_writes += 1;
            Ok(issue)
        })
        .await?
    }

    fn write_comment(&self, state: &mut State, id: u64, body: &str) -> Comment {
        let updated = self.whole_second();
        let lines: Vec<_> = body.lines().filter(|line| line.starts_with(['|', '-', 'C', '🚫'])).collect();
        state.trace.push(format!("{} comment {id}: {lines:?}", self.elapsed()));
        deletes::note_shown(state, body, None, updated);
        // While an older `up` is still going the row tells of that, and the new preview is only in the diff below.
        let has_preview = body.contains("previewed") || body.contains("```diff");
        if has_preview && let Some(head) = body.split("Commit ").nth(1).and_then(|rest| rest.get(..40)?.parse().ok()) {
            state.shown.entry(head).or_insert(updated);
        }
        Comment { id, body: body.into(), updated }
    }
}

#[async_trait]
impl Forge for Outside {
    async fn repository(&self, name: &RepoName) -> Result<Repository> {
        let full_name = name.clone();
        self.api(|_| Repository { id: 1, full_name, clone_url: "/simulated".into(), default_branch: "main".into() })
            .await
    }

    async fn installed_repositories(&self) -> Result<Vec<Repository>> {
        Ok(vec![self.repository(&"acme/infra".parse()?).await?])
    }

    async fn top_level_names(&self, _: &RepoName, _: &str) -> Result<Vec<String>> {
        self.api(|state| state.git.files(state.git.main()).keys().filter(|path| !path.contains('/')).cloned().collect())
            .await
    }

    async fn own_issues(&self, _: &RepoName, _: &str) -> Result<Vec<Issue>> {
        self.api(|state| state.github.issues.iter().map(|(issue, _)| issue.clone()).collect()).await
    }

    async fn add_issue(&self, _: &RepoName, _: &str, text: &IssueText) -> Result<Issue> {
        self.write_issue(None, text).await
    }

    async fn edit_issue(&self, _: &RepoName, number: u64, text: &IssueText) -> Result<Option<Issue>> {
        self.write_issue(Some(number), text).await.map(Some)
    }

    async fn read_token(&self, _: &RepoName) -> Result<Secret> {
        self.api(|_| Secret::new("token")).await
    }

    async fn pull(&self, _: &RepoName, number: u64) -> Result<PullRequest> {
        self.api(|state| state.github.stale_pull(number).unwrap_or(&state.github.pulls[&number]).clone()).await
    }

    async fn open_pulls(&self, _: &RepoName) -> Result<Vec<PullRequest>> {
        self.api(|state| {
            let github = &state.github;
            let all = github.pulls.values().map(|pull| github.stale_pull(pull.number).unwrap_or(pull));
            all.filter(|pull| pull.state == PullState::Open).cloned().collect()
        })
        .await
    }

    async fn labelled_pulls(&self, _: &RepoName, label: &str) -> Result<Vec<u64>> {
        self.api(|state| {
            state.github.pulls.values().filter(|pull| pull.has_label(label)).map(|pull| pull.number).collect()
        })
        .await
    }

    async fn set_label(&self, _: &RepoName, number: u64, label: &str, is_wanted: bool) -> Result<()> {
        self.api(|state| {
            let labels = &mut state.github.pulls.get_mut(&number).unwrap().labels;
            labels.retain(|other| other != label);
            labels.extend(is_wanted.then(|| label.to_owned()));
        })
        .await
    }

    async fn merged_pulls(&self, _: &RepoName, commit: &CommitSha, _: &str) -> Result<Vec<u64>> {
        self.api(|state| match state.github.merged_as.get(commit) {
            Some((number, known)) if *known <= Instant::now() => vec![*number],
            _ => Vec::new(),
        })
        .await
    }

    async fn recent_merges(&self, _: &RepoName, _: &str) -> Result<Vec<(CommitSha, u64)>> {
        self.api(|state| {
            let known = state.github.merged_as.iter().filter(|(_, (_, known))| *known <= Instant::now());
            known.map(|(commit, (number, _))| (commit.clone(), *number)).collect()
        })
        .await
    }

    async fn can_read(&self, _: &RepoName, _: &str) -> Result<bool> {
        self.api(|_| true).await
    }

    async fn can_write(&self, _: &RepoName, login: &str) -> Result<bool> {
        self.api(|_| login != "outsider").await
    }

    async fn membership(&self, _: &RepoName, _: &str, login: &str) -> Result<Membership> {
        self.api(|_| if login.starts_with("lead") { Membership::Member } else { Membership::Outsider }).await
    }

    async fn reviews(&self, _: &RepoName, number: u64) -> Result<Vec<Review>> {
        let read = |state: &mut State| {
            let mut reviews = state.github.reviews.get(&number).cloned().unwrap_or_default();
            for review in reviews.iter_mut().filter(|_| self.0.sabotage == Some(Sabotage::ApprovedCommit)) {
                review.commit = Some(state.github.pulls[&number].head.clone());
            }
            reviews
        };
        self.api(read).await
    }

    async fn other_checks(&self, _: &RepoName, _: &CommitSha) -> Result<Vec<(String, CheckState)>> {
        self.api(|_| Vec::new()).await
    }

    async fn own_comments(&self, _: &RepoName, number: u64) -> Result<Vec<Comment>> {
        self.api(|state| state.github.comments_on(number).cloned().collect()).await
    }

    async fn count_commands(&self, _: &RepoName, number: u64) -> Result<usize> {
        self.api(|state| state.commands.iter().filter(|command| command.number == number).count()).await
    }

    async fn add_comment(&self, _: &RepoName, number: u64, body: &str) -> Result<Comment> {
        self.api(|state| {
            let id = state.github.comments.len() as u64;
            let comment = self.write_comment(state, id, body);
            state.github.comments.push((number, comment.clone()));
            comment
        })
        .await
    }

    async fn edit_comment(&self, _: &RepoName, id: u64, body: &str) -> Result<Option<Comment>> {
        self.api(|state| {
            let comment = self.write_comment(state, id, body);
            state.github.comments[id as usize].1 = comment.clone();
            Some(comment)
        })
        .await
    }

    async fn react(&self, _: &RepoName, _: u64) -> Result<()> {
        self.api(|_| ()).await
    }

    async fn open_check(&self, _: &RepoName, _: &CommitSha, _: &str) -> Result<Option<u64>> {
        self.api(|_| None).await
    }

    async fn put_check(&self, _: &RepoName, _: Option<u64>, check: &Check) -> Result<u64> {
        self.api(|state| {
            state.trace.push(format!("{} check on {}: {:?}", self.elapsed(), check.commit.short(), check.conclusion));
            judge::check(state, check);
            state.github.checks.insert(check.commit.clone(), check.clone());
            state.id()
        })
        .await
    }

    async fn own_statuses(&self, _: &RepoName, commit: &CommitSha) -> Result<Vec<Status>> {
        let read = self.api(|state| state.github.statuses.get(commit).cloned().unwrap_or_default()).await;
        // Lets other jobs come between this read and what is written because of it.
        tokio::time::sleep(Duration::from_millis(50)).await;
        read
    }

    async fn add_status(&self, _: &RepoName, commit: &CommitSha, status: &Status) -> Result<()> {
        self.api(|state| state.github.statuses.entry(commit.clone()).or_default().push(status.clone())).await
    }

    async fn deployments(&self, _: &RepoName, environment: &str) -> Result<Vec<PastDeployment>> {
        self.api(|state| {
            let all = state.github.deployments.iter().zip(&state.github.deployment_times).rev();
            let own = all.filter(|(one, _)| one.environment == environment).take(100);
            own.map(|(one, created)| PastDeployment {
                commit: one.commit.clone(),
                created: *created,
                payload: one.payload.clone(),
            })
            .collect()
        })
        .await
    }

    async fn record_deployment(&self, _: &RepoName, deployment: &Deployment, may_exist: bool) -> Result<()> {
        if self.state().github.may_not_write_deployments {
            let message = "Resource not accessible by integration".into();
            bail!(ApiError { status: 403, request: "a write".into(), message, retry_after: None });
        }
        let delay = self.state().github.deployment_delay;
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        self.api(|state| {
            let is_same = |one: &&mut Deployment| {
                one.payload.run == deployment.payload.run && one.environment == deployment.environment
            };
            match state.github.deployments.iter_mut().find(is_same) {
                Some(earlier) if may_exist => earlier.state = deployment.state,
                _ => {
                    state.github.deployments.push(deployment.clone());
                    state.github.deployment_times.push(self.whole_second());
                }
            }
        })
        .await
    }

    fn pause_before_bulk_write(&self, _: &RepoName) -> Duration {
        self.state()
            .github
            .crowded_until
            .map_or(Duration::ZERO, |until| until.saturating_duration_since(Instant::now()))
    }

    async fn dispatch(&self, _: &RepoName, _: &Value) -> Result<()> {
        self.api(|_| ()).await
    }

    /// The workload itself repeats a delivery that was not acknowledged.
    async fn redeliver_failed(&self, _: Timestamp) -> Result<Option<Missing>> {
        self.call(|_| None).await
    }
}
