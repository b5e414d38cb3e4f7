//! The calls themselves.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Context, Result};
use async_trait::async_trait;
use http::Method;
use serde_json::{Value, json};
use stackturn_core::{
    CommitSha, RepoName, Secret, Timestamp,
    gates::{CheckState, PullRequest, PullState, Stance},
    render::text::clip,
};

use crate::{ApiError, CHECK_NAME, Check, Comment, Deployment, Forge, GitHub, Repository, client::As};

/// A delivery that keeps failing is given up on.
const MAX_DELIVERIES: usize = 5;

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

fn id(value: &Value) -> Result<u64> {
    value["id"].as_u64().context("GitHub's reply has no id")
}

fn time(value: &Value) -> Timestamp {
    value.as_str().and_then(Timestamp::parse).unwrap_or_default()
}

fn comment(value: &Value) -> Result<Comment> {
    Ok(Comment { id: id(value)?, body: text(&value["body"]), updated: time(&value["updated_at"]) })
}

fn encode(part: &str) -> String {
    url::form_urlencoded::byte_serialize(part.as_bytes()).collect()
}

fn unless_missing<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if ApiError::refusal(&error) == Some(404) => Ok(None),
        other => other.map(Some),
    }
}

impl GitHub {
    async fn call(&self, repo: &RepoName, method: Method, path: &str, body: Option<&Value>) -> Result<Value> {
        Ok(self.request(As::Repo(repo), method, &format!("/repos/{repo}{path}"), body).await?.0)
    }

    async fn list(&self, repo: &RepoName, path: &str, field: Option<&str>) -> Result<Vec<Value>> {
        self.pages(As::Repo(repo), &format!("/repos/{repo}{path}"), field, |_| false).await
    }

    async fn permission(&self, repo: &RepoName, login: &str) -> Result<String> {
        let reply = self.call(repo, Method::GET, &format!("/collaborators/{}/permission", encode(login)), None).await;
        Ok(unless_missing(reply)?.map_or("none".into(), |reply| text(&reply["permission"])))
    }

    /// Whose comments a token writes. A workflow's token may not ask, and is always this bot.
    async fn login(&self, repo: &RepoName) -> Result<String> {
        if let Some(login) = self.memory().login.clone() {
            return Ok(login);
        }
        let login = match self.request(As::Repo(repo), Method::GET, "/user", None).await {
            Err(error) if ApiError::refusal(&error).is_some() => "github-actions[bot]".to_owned(),
            other => text(&other?.0["login"]),
        };
        Ok(self.memory().login.insert(login).clone())
    }

    /// The App as GitHub describes it, with its permissions and events.
    pub async fn app(&self) -> Result<Value> {
        Ok(self.request(As::App, Method::GET, "/app", None).await?.0)
    }
}

#[async_trait]
impl Forge for GitHub {
    async fn repository(&self, repo: &RepoName) -> Result<Repository> {
        Ok(serde_json::from_value(self.call(repo, Method::GET, "", None).await?)?)
    }

    async fn read_token(&self, repo: &RepoName) -> Result<Secret> {
        Ok(self.token(repo, true).await?.1)
    }

    async fn pull(&self, repo: &RepoName, number: u64) -> Result<PullRequest> {
        let pull = self.call(repo, Method::GET, &format!("/pulls/{number}"), None).await?;
        let state = match pull["state"].as_str() {
            Some("open") => PullState::Open,
            _ if pull["merged"] == true => PullState::Merged,
            _ => PullState::Closed,
        };
        Ok(PullRequest {
            number,
            state,
            draft: pull["draft"] == true,
            // A deleted fork has no repository.
            fork: pull["head"]["repo"]["id"] != pull["base"]["repo"]["id"],
            author: text(&pull["user"]["login"]),
            head: text(&pull["head"]["sha"]).parse()?,
            base_branch: text(&pull["base"]["ref"]),
            merged_by: pull["merged_by"]["login"].as_str().map(str::to_owned),
        })
    }

    async fn merged_pulls(&self, repo: &RepoName, commit: &CommitSha, branch: &str) -> Result<Vec<u64>> {
        let pulls = self.list(repo, &format!("/commits/{commit}/pulls"), None).await?;
        let merged = pulls.iter().filter(|pull| !pull["merged_at"].is_null() && pull["base"]["ref"] == branch);
        Ok(merged.filter_map(|pull| pull["number"].as_u64()).collect())
    }

    async fn can_read(&self, repo: &RepoName, login: &str) -> Result<bool> {
        Ok(matches!(self.permission(repo, login).await?.as_str(), "admin" | "write" | "read"))
    }

    async fn can_write(&self, repo: &RepoName, login: &str) -> Result<bool> {
        Ok(matches!(self.permission(repo, login).await?.as_str(), "admin" | "write"))
    }

    async fn in_team(&self, repo: &RepoName, team: &str, login: &str) -> Result<bool> {
        let (org, slug) = team.split_once('/').unwrap_or_default();
        let path = format!("/orgs/{}/teams/{}/memberships/{}", encode(org), encode(slug), encode(login));
        match self.request(As::Repo(repo), Method::GET, &path, None).await {
            // Also a token that may not read teams: then no one can be shown to be a member.
            Err(error) if ApiError::refusal(&error).is_some() => Ok(false),
            other => Ok(other?.0["state"] == "active"),
        }
    }

    async fn reviews(&self, repo: &RepoName, number: u64) -> Result<Vec<(String, Stance)>> {
        let stance = |review: &Value| {
            let stance = match review["state"].as_str()? {
                "APPROVED" => Stance::Approved,
                "CHANGES_REQUESTED" => Stance::ChangesRequested,
                "DISMISSED" => Stance::Dismissed,
                _ => return None,
            };
            Some((review["user"]["login"].as_str()?.to_owned(), stance))
        };
        Ok(self.list(repo, &format!("/pulls/{number}/reviews"), None).await?.iter().filter_map(stance).collect())
    }

    async fn other_checks(&self, repo: &RepoName, commit: &CommitSha) -> Result<Vec<(String, CheckState)>> {
        let runs = self.list(repo, &format!("/commits/{commit}/check-runs"), Some("check_runs")).await?;
        let statuses = self.list(repo, &format!("/commits/{commit}/status"), Some("statuses")).await?;
        let this_workflow = self.workflow_run.as_ref().map(|run| format!("/runs/{run}/"));
        let ours = |run: &&Value| match &this_workflow {
            Some(part) => text(&run["details_url"]).contains(part),
            None => run["app"]["id"].as_u64() == self.app_id(),
        };
        let state = |word: &Value| match word.as_str() {
            Some("success" | "neutral" | "skipped") => CheckState::Passed,
            Some("pending") | None => CheckState::Pending,
            Some(_) => CheckState::Failed,
        };
        let runs = runs.iter().filter(|run| !ours(run)).map(|run| (text(&run["name"]), state(&run["conclusion"])));
        Ok(runs.chain(statuses.iter().map(|status| (text(&status["context"]), state(&status["state"])))).collect())
    }

    async fn own_comments(&self, repo: &RepoName, number: u64) -> Result<Vec<Comment>> {
        let login = if self.app_id().is_none() { Some(self.login(repo).await?) } else { None };
        let ours = |comment: &&Value| match &login {
            Some(login) => comment["user"]["login"] == **login,
            // A person who signed in through the App also acts "via" it.
            None => {
                comment["user"]["type"] == "Bot" && comment["performed_via_github_app"]["id"].as_u64() == self.app_id()
            }
        };
        self.list(repo, &format!("/issues/{number}/comments"), None).await?.iter().filter(ours).map(comment).collect()
    }

    async fn add_comment(&self, repo: &RepoName, number: u64, body: &str) -> Result<Comment> {
        comment(
            &self.call(repo, Method::POST, &format!("/issues/{number}/comments"), Some(&json!({"body": body}))).await?,
        )
    }

    async fn edit_comment(&self, repo: &RepoName, id: u64, body: &str) -> Result<Option<Comment>> {
        let reply =
            self.call(repo, Method::PATCH, &format!("/issues/comments/{id}"), Some(&json!({"body": body}))).await;
        unless_missing(reply)?.as_ref().map(comment).transpose()
    }

    async fn react(&self, repo: &RepoName, comment: u64) -> Result<()> {
        self.call(
            repo,
            Method::POST,
            &format!("/issues/comments/{comment}/reactions"),
            Some(&json!({"content": "eyes"})),
        )
        .await
        .map(drop)
    }

    async fn open_check(&self, repo: &RepoName, commit: &CommitSha, external_id: &str) -> Result<Option<u64>> {
        let runs = self
            .list(repo, &format!("/commits/{commit}/check-runs?check_name={CHECK_NAME}"), Some("check_runs"))
            .await?;
        let ours =
            runs.iter().filter(|run| run["app"]["id"].as_u64() == self.app_id() && run["external_id"] == external_id);
        Ok(ours.filter(|run| run["status"] != "completed").filter_map(|run| run["id"].as_u64()).max())
    }

    async fn put_check(&self, repo: &RepoName, existing: Option<u64>, check: &Check) -> Result<u64> {
        let annotations = check.annotations.iter().take(50).map(|note| {
            json!({"path": note.path, "start_line": note.line, "end_line": note.line, "annotation_level": "failure", "message": note.message})
        });
        let mut body = json!({
            "name": CHECK_NAME,
            "external_id": check.external_id,
            "status": if check.conclusion.is_some() { "completed" } else { "in_progress" },
            "output": {"title": clip(&check.title, 200), "summary": check.summary, "annotations": annotations.collect::<Vec<_>>()},
        });
        if let Some(conclusion) = check.conclusion {
            body["conclusion"] = json!(conclusion);
        }
        if let Some(link) = &check.link {
            body["details_url"] = json!(link);
        }
        if let Some(existing) = existing
            && let Some(updated) =
                unless_missing(self.call(repo, Method::PATCH, &format!("/check-runs/{existing}"), Some(&body)).await)?
        {
            return id(&updated);
        }
        body["head_sha"] = json!(check.commit);
        id(&self.call(repo, Method::POST, "/check-runs", Some(&body)).await?)
    }

    async fn deployments(&self, repo: &RepoName, environment: &str) -> Result<Vec<Deployment>> {
        let path = format!("/deployments?environment={}&per_page=100", encode(environment));
        let listed: Vec<Value> = serde_json::from_value(self.call(repo, Method::GET, &path, None).await?)?;
        let mut deployments = Vec::new();
        for mut item in listed {
            deployments.push(Deployment {
                commit: text(&item["sha"]).parse()?,
                environment: environment.to_owned(),
                payload: serde_json::from_value(item["payload"].take()).unwrap_or_default(),
                link: None,
            });
        }
        Ok(deployments)
    }

    async fn record_deployment(&self, repo: &RepoName, deployment: &Deployment) -> Result<()> {
        let Deployment { commit, environment, payload, link } = deployment;
        let earlier =
            self.list(repo, &format!("/deployments?sha={commit}&environment={}", encode(environment)), None).await?;
        let created = match earlier.into_iter().find(|earlier| earlier["payload"]["run"] == payload.run) {
            Some(earlier) => earlier,
            None => {
                // By default GitHub would merge the default branch into the ref, and wait for every status.
                let body = json!({"ref": commit, "environment": environment, "auto_merge": false, "required_contexts": [], "payload": payload});
                self.call(repo, Method::POST, "/deployments", Some(&body)).await?
            }
        };
        let status = json!({"state": if payload.succeeded { "success" } else { "failure" }, "log_url": link.as_deref().unwrap_or_default()});
        self.call(repo, Method::POST, &format!("/deployments/{}/statuses", id(&created)?), Some(&status))
            .await
            .map(drop)
    }

    async fn dispatch(&self, repo: &RepoName, payload: &Value) -> Result<()> {
        let body = json!({"event_type": "stackturn-deploy", "client_payload": payload});
        self.call(repo, Method::POST, "/dispatches", Some(&body)).await.map(drop)
    }

    async fn redeliver_failed(&self, since: Timestamp) -> Result<usize> {
        let is_old = |delivery: &Value| time(&delivery["delivered_at"]) < since;
        let deliveries = self.pages(As::App, "/app/hook/deliveries", None, is_old).await?;
        // GitHub's own filter for failures misses timeouts. A 400 or 413 would only be refused again.
        let (mut settled, mut tries) = (HashSet::new(), BTreeMap::<String, Vec<u64>>::new());
        for delivery in deliveries.iter().filter(|delivery| !is_old(delivery)) {
            if matches!(delivery["status_code"].as_u64(), Some(200..300 | 400 | 413)) {
                settled.insert(text(&delivery["guid"]));
            }
            tries.entry(text(&delivery["guid"])).or_default().push(id(delivery)?);
        }
        let failed = tries.iter().filter(|(guid, ids)| !settled.contains(*guid) && ids.len() < MAX_DELIVERIES);
        let mut oldest_first: Vec<u64> = failed.filter_map(|(_, ids)| ids.iter().min().copied()).collect();
        oldest_first.sort_unstable();
        for id in &oldest_first {
            self.request(As::App, Method::POST, &format!("/app/hook/deliveries/{id}/attempts"), None).await?;
        }
        Ok(oldest_first.len())
    }

    fn quota(&self) -> Option<u64> {
        self.memory().quota
    }
}
