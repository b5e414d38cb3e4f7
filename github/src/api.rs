//! The calls themselves.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use async_trait::async_trait;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use stackturn_core::{
    CommitSha, RepoName, Secret, Timestamp, gates,
    gates::{CheckState, PullRequest, Stance},
    text::clip,
};

use crate::{
    ApiError, CHECK_NAME, Check, Comment, Deployment, Forge, GitHub, Grants, Installation, Issue, IssueText,
    Membership, Missing, Repository, Status, StatusState, checks,
    checks::Own,
    client::read,
    deliveries,
    deployment::PastDeployment,
    error::explain,
    replies::{
        Author, CheckRun, CommitStatus, Delivery, GitTree, Identified, IssueComment, IssueReply, ListedPull,
        ListedRepository, OpenPull, Permission, Pull, Review, TeamMembership, User, Viewer, WorkflowRun,
    },
};

const WORKFLOW_BOT: &str = "github-actions[bot]";

pub(crate) fn encode(part: &str) -> String {
    url::form_urlencoded::byte_serialize(part.as_bytes()).collect()
}

fn unless_missing<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if ApiError::refusal(&error) == Some(404) => Ok(None),
        other => other.map(Some),
    }
}

fn unless_forbidden<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if ApiError::is_forbidden(&error) => Ok(None),
        other => other.map(Some),
    }
}

impl GitHub {
    fn app_id(&self) -> Option<u64> {
        self.accounts.app_id()
    }

    async fn permission(&self, repo: &RepoName, login: &str) -> Result<String> {
        let reply = self.get::<Permission>(repo, &format!("/collaborators/{}/permission", encode(login))).await;
        Ok(unless_missing(reply)?.map_or("none".into(), |reply| reply.permission))
    }

    /// Whose comments a token writes. Only a person's token may ask the REST API.
    async fn find_login(&self, repo: &RepoName) -> Result<String> {
        let client = self.accounts.for_repo(repo).await?;
        if let Some(user) = unless_forbidden(read::<User>(&client, "/user").await)? {
            return Ok(user.login);
        }
        let found = match client.graphql::<Viewer>(&json!({"query": "{ viewer { login } }"})).await {
            Err(octocrab::Error::Graphql { .. }) => None,
            other => unless_forbidden(other.map_err(explain))?,
        };
        Ok(match found {
            Some(found) => format!("{}[bot]", found.viewer.login.trim_end_matches("[bot]")),
            None => WORKFLOW_BOT.into(),
        })
    }

    /// Whether we wrote a comment or an issue.
    async fn is_own(&self, repo: &RepoName, author: Option<&Author>, via: Option<&Identified>) -> Result<bool> {
        let Some(author) = author else { return Ok(false) };
        if let Some(id) = self.app_id() {
            // A person who signed in through the App also acts "via" it.
            return Ok(author.kind == "Bot" && via.is_some_and(|app| app.id == id));
        }
        // Another job of the Action may have had the workflow's own token.
        Ok(author.login == WORKFLOW_BOT
            || author.login == *self.login.get_or_try_init(|| self.find_login(repo)).await?)
    }

    /// The permissions and events that the App asks for.
    pub async fn app(&self) -> Result<Grants> {
        read(self.accounts.app()?, "/app").await
    }

    pub async fn installations(&self) -> Result<Vec<Installation>> {
        self.whole_list(self.accounts.app()?, "/app/installations").await
    }
}

#[async_trait]
impl Forge for GitHub {
    async fn repository(&self, repo: &RepoName) -> Result<Repository> {
        self.get(repo, "").await
    }

    async fn installed_repositories(&self) -> Result<Vec<Repository>> {
        let mut all = Vec::new();
        for installation in self.installations().await?.iter().filter(|one| one.suspended_at.is_none()) {
            let client = self.accounts.for_installation(installation.id)?;
            let listed = self.whole_list::<ListedRepository>(&client, "/installation/repositories").await;
            let listed = unless_forbidden(listed)?.unwrap_or_default();
            all.extend(listed.into_iter().filter(|one| !one.archived).map(|one| one.repository));
        }
        Ok(all)
    }

    async fn top_level_names(&self, repo: &RepoName, branch: &str) -> Result<Vec<String>> {
        match self.get::<GitTree>(repo, &format!("/git/trees/{}", encode(branch))).await {
            Ok(found) => Ok(found.tree.into_iter().map(|entry| entry.path).collect()),
            // The repository is empty, disabled or gone.
            Err(error) if matches!(ApiError::refusal(&error), Some(403 | 404 | 409 | 451)) => Ok(Vec::new()),
            Err(error) => Err(error),
        }
    }

    async fn read_token(&self, repo: &RepoName) -> Result<Secret> {
        self.accounts.read_token(repo).await
    }

    async fn pull(&self, repo: &RepoName, number: u64) -> Result<PullRequest> {
        self.get::<Pull>(repo, &format!("/pulls/{number}")).await?.read()
    }

    async fn open_pulls(&self, repo: &RepoName) -> Result<Vec<PullRequest>> {
        self.list::<OpenPull>(repo, "/pulls?state=open").await?.into_iter().map(OpenPull::read).collect()
    }

    async fn labelled_pulls(&self, repo: &RepoName, label: &str) -> Result<Vec<u64>> {
        let listed: Vec<IssueReply> = self.list(repo, &format!("/issues?state=all&labels={}", encode(label))).await?;
        Ok(listed.iter().filter(|issue| issue.pull_request.is_some()).map(|issue| issue.number).collect())
    }

    async fn set_label(&self, repo: &RepoName, number: u64, label: &str, is_wanted: bool) -> Result<()> {
        let client = self.accounts.for_repo(repo).await?;
        let issues = client.issues(repo.owner(), repo.name());
        if is_wanted {
            issues.add_labels(number, &[label.to_owned()]).await.map_err(explain)?;
        } else {
            unless_missing(issues.remove_label(number, label).await.map_err(explain))?;
        }
        Ok(())
    }

    async fn merged_pulls(&self, repo: &RepoName, commit: &CommitSha, branch: &str) -> Result<Vec<u64>> {
        let pulls: Vec<ListedPull> = self.list(repo, &format!("/commits/{commit}/pulls")).await?;
        let merged = pulls.iter().filter(|pull| pull.merged_at.is_some() && pull.base.branch == branch);
        Ok(merged.map(|pull| pull.number).collect())
    }

    async fn recent_merges(&self, repo: &RepoName, branch: &str) -> Result<Vec<(CommitSha, u64)>> {
        let path = format!("/pulls?state=closed&base={}&sort=updated&direction=desc&per_page=30", encode(branch));
        let mut merges = Vec::new();
        for pull in self.get::<Vec<ListedPull>>(repo, &path).await? {
            if pull.merged_at.is_some()
                && let Some(Ok(commit)) = pull.merge_commit_sha.map(CommitSha::try_from)
            {
                merges.push((commit, pull.number));
            }
        }
        Ok(merges)
    }

    async fn can_read(&self, repo: &RepoName, login: &str) -> Result<bool> {
        Ok(matches!(self.permission(repo, login).await?.as_str(), "admin" | "write" | "read"))
    }

    async fn can_write(&self, repo: &RepoName, login: &str) -> Result<bool> {
        Ok(matches!(self.permission(repo, login).await?.as_str(), "admin" | "write"))
    }

    async fn membership(&self, repo: &RepoName, team: &str, login: &str) -> Result<Membership> {
        let (org, slug) = team.split_once('/').unwrap_or_default();
        let team = format!("/orgs/{}/teams/{}", encode(org), encode(slug));
        let client = self.accounts.for_repo(repo).await?;
        let found = read::<TeamMembership>(&client, &format!("{team}/memberships/{}", encode(login))).await;
        if let Some(membership) = unless_forbidden(found)? {
            let is_active = membership.state == "active";
            return Ok(if is_active { Membership::Member } else { Membership::Outsider });
        }
        // A token that may not read teams gets the same 404 as someone who is not in one.
        let seen = unless_forbidden(read::<IgnoredAny>(&client, &team).await)?;
        Ok(if seen.is_some() { Membership::Outsider } else { Membership::Unknown })
    }

    async fn reviews(&self, repo: &RepoName, number: u64) -> Result<Vec<gates::Review>> {
        let mut reviews = Vec::new();
        for review in self.list::<Review>(repo, &format!("/pulls/{number}/reviews")).await? {
            let stance = match review.state.as_str() {
                "APPROVED" => Stance::Approved,
                "CHANGES_REQUESTED" => Stance::ChangesRequested,
                "DISMISSED" => Stance::Dismissed,
                _ => continue,
            };
            if let Some(user) = review.user {
                let at = review.submitted_at.as_deref().map(Timestamp::read).transpose()?.unwrap_or_default();
                reviews.push(gates::Review { by: user.login, stance, commit: review.commit_id, at });
            }
        }
        Ok(reviews)
    }

    async fn other_checks(&self, repo: &RepoName, commit: &CommitSha) -> Result<Vec<(String, CheckState)>> {
        let runs: Vec<CheckRun> = self.list(repo, &format!("/commits/{commit}/check-runs")).await?;
        let workflows: Option<Vec<WorkflowRun>> =
            unless_forbidden(self.list(repo, &format!("/actions/runs?head_sha={commit}")).await)?;
        let own = Own { app: self.app_id(), workflow_run: self.workflow_run.as_deref() };
        let mut all = checks::current(&runs, workflows.as_deref(), own);
        for status in self.list::<CommitStatus>(repo, &format!("/commits/{commit}/status")).await? {
            let state = match status.state {
                StatusState::Success => CheckState::Passed,
                StatusState::Pending => CheckState::Pending,
                StatusState::Failure | StatusState::Error => CheckState::Failed,
            };
            if status.context != CHECK_NAME {
                all.push((status.context, state));
            }
        }
        Ok(all)
    }

    async fn own_comments(&self, repo: &RepoName, number: u64) -> Result<Vec<Comment>> {
        let mut own = Vec::new();
        for comment in self.list::<IssueComment>(repo, &format!("/issues/{number}/comments")).await? {
            if self.is_own(repo, comment.user.as_ref(), comment.performed_via_github_app.as_ref()).await? {
                own.push(comment.into());
            }
        }
        Ok(own)
    }

    async fn count_commands(&self, repo: &RepoName, number: u64) -> Result<usize> {
        let all = self.list::<IssueComment>(repo, &format!("/issues/{number}/comments")).await?;
        Ok(all
            .into_iter()
            .map(Comment::from)
            .filter(|comment| !stackturn_core::command::find(&comment.body).is_empty())
            .count())
    }

    async fn add_comment(&self, repo: &RepoName, number: u64, body: &str) -> Result<Comment> {
        Ok(self.post::<IssueComment>(repo, &format!("/issues/{number}/comments"), &json!({"body": body})).await?.into())
    }

    async fn edit_comment(&self, repo: &RepoName, id: u64, body: &str) -> Result<Option<Comment>> {
        let edited = self.patch::<IssueComment>(repo, &format!("/issues/comments/{id}"), &json!({"body": body})).await;
        Ok(unless_missing(edited)?.map(Comment::from))
    }

    async fn react(&self, repo: &RepoName, comment: u64) -> Result<()> {
        let path = format!("/issues/comments/{comment}/reactions");
        self.post::<IgnoredAny>(repo, &path, &json!({"content": "eyes"})).await?;
        Ok(())
    }

    async fn own_issues(&self, repo: &RepoName, label: &str) -> Result<Vec<Issue>> {
        let mut own = Vec::new();
        for issue in self.list::<IssueReply>(repo, &format!("/issues?state=all&labels={}", encode(label))).await? {
            if self.is_own(repo, issue.user.as_ref(), issue.performed_via_github_app.as_ref()).await? {
                own.push(issue.into());
            }
        }
        Ok(own)
    }

    async fn add_issue(&self, repo: &RepoName, label: &str, text: &IssueText) -> Result<Issue> {
        let body = json!({"title": text.title, "body": text.body, "labels": [label]});
        Ok(self.post::<IssueReply>(repo, "/issues", &body).await?.into())
    }

    async fn edit_issue(&self, repo: &RepoName, number: u64, text: &IssueText) -> Result<Option<Issue>> {
        let state = if text.is_open { "open" } else { "closed" };
        let body = json!({"title": text.title, "body": text.body, "state": state});
        match self.patch::<IssueReply>(repo, &format!("/issues/{number}"), &body).await {
            Ok(issue) => Ok(Some(issue.into())),
            Err(error) if matches!(ApiError::refusal(&error), Some(404 | 410)) => Ok(None),
            Err(error) => Err(error),
        }
    }

    async fn open_check(&self, repo: &RepoName, commit: &CommitSha, external_id: &str) -> Result<Option<u64>> {
        let path = format!("/commits/{commit}/check-runs?check_name={CHECK_NAME}");
        let mut runs: Vec<CheckRun> = self.list(repo, &path).await?;
        runs.retain(|run| run.app_id() == self.app_id() && run.external_id.as_deref() == Some(external_id));
        Ok(runs.iter().filter(|run| run.status != "completed").map(|run| run.id).max())
    }

    async fn put_check(&self, repo: &RepoName, existing: Option<u64>, check: &Check) -> Result<u64> {
        let mut annotations = Vec::new();
        for note in check.annotations.iter().take(50) {
            annotations.push(json!({
                "path": note.path,
                "start_line": note.line,
                "end_line": note.line,
                "annotation_level": "failure",
                "message": note.message,
            }));
        }
        let mut body = json!({
            "name": CHECK_NAME,
            "external_id": check.external_id,
            "status": if check.conclusion.is_some() { "completed" } else { "in_progress" },
            "output": {"title": clip(&check.title, 200), "summary": check.summary, "annotations": annotations},
        });
        if let Some(conclusion) = check.conclusion {
            body["conclusion"] = json!(conclusion);
        }
        if let Some(link) = &check.link {
            body["details_url"] = json!(link);
        }
        if let Some(id) = existing {
            let reply = self.patch::<IgnoredAny>(repo, &format!("/check-runs/{id}"), &body).await;
            if unless_missing(reply)?.is_some() {
                return Ok(id);
            }
        }
        body["head_sha"] = json!(check.commit);
        Ok(self.post::<Identified>(repo, "/check-runs", &body).await?.id)
    }

    async fn own_statuses(&self, repo: &RepoName, commit: &CommitSha) -> Result<Vec<Status>> {
        let newest_first: Vec<CommitStatus> = self.list(repo, &format!("/commits/{commit}/statuses")).await?;
        let mut own = Vec::new();
        for status in newest_first.into_iter().rev().filter(|status| status.context == CHECK_NAME) {
            own.push(Status {
                state: status.state,
                description: status.description.unwrap_or_default(),
                link: status.target_url.unwrap_or_default(),
            });
        }
        Ok(own)
    }

    async fn add_status(&self, repo: &RepoName, commit: &CommitSha, status: &Status) -> Result<()> {
        let body = json!({
            "context": CHECK_NAME,
            "state": status.state,
            "description": clip(&status.description, 130),
            "target_url": status.link,
        });
        self.post::<IgnoredAny>(repo, &format!("/statuses/{commit}"), &body).await.map(drop)
    }

    async fn deployments(&self, repo: &RepoName, environment: &str) -> Result<Vec<PastDeployment>> {
        let listed = self.latest_deployments(repo, environment).await?;
        let mut past = Vec::new();
        for item in listed {
            let created = Timestamp::parse(&item.created_at).context("a Deployment has no time")?;
            past.push(PastDeployment { payload: item.payload(), commit: item.sha, created });
        }
        Ok(past)
    }

    async fn record_deployment(&self, repo: &RepoName, deployment: &Deployment, may_exist: bool) -> Result<()> {
        self.put_deployment(repo, deployment, may_exist).await
    }

    fn pause_before_bulk_write(&self, repo: &RepoName) -> Duration {
        self.bulk_wait(repo)
    }

    async fn dispatch(&self, repo: &RepoName, payload: &Value) -> Result<()> {
        let client = self.accounts.for_repo(repo).await?;
        let handler = client.repos(repo.owner(), repo.name());
        handler.create_dispatch("stackturn-deploy").client_payload(payload.clone()).send().await.map_err(explain)
    }

    async fn redeliver_failed(&self, since: Timestamp) -> Result<Option<Missing>> {
        let is_old = |delivery: &Delivery| delivery.delivered_at < since;
        let app = self.accounts.app()?;
        // They come newest first, so if the list is cut, those that were read are the ones that matter.
        let mut listed = self.pages(app, "/app/hook/deliveries", is_old).await?.items;
        listed.retain(|delivery| !is_old(delivery));
        let plan = deliveries::plan(&listed, SystemTime::now().into());
        for id in plan.ask_for {
            match app.apps().redeliver_webhook_delivery(id).await.map_err(explain) {
                Ok(()) => tracing::info!("asked GitHub again for the webhook {id}"),
                Err(error) if ApiError::refusal(&error).is_some() => tracing::warn!("{error:#}"),
                Err(error) => return Err(error),
            }
        }
        Ok(plan.missing)
    }

    fn quota(&self) -> Option<u64> {
        let memory = self.transport.memory();
        let now = tokio::time::Instant::now();
        let quotas = memory.budgets.values().filter_map(|budget| budget.quota);
        quotas.map(|quota| if quota.resets <= now { quota.limit } else { quota.remaining }).min()
    }
}
