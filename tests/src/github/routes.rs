//! The stand-in's REST API, under `/api/v3` as on Enterprise Server.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::state::{APP_ID, BOT, Grant, OTHER_BOT, Pull, REPO, State, WORKFLOW_BOT, now, user};

pub const ROUTES: &[&str] = &[
    "GET /app",
    "GET /user",
    "GET /app/hook/deliveries",
    "GET /app/installations",
    "POST /app/hook/deliveries/{delivery_id}/attempts",
    "POST /app/installations/{installation_id}/access_tokens",
    "POST /app-manifests/{code}/conversions",
    "GET /installation/repositories",
    "GET /orgs/{org}/teams/{team_slug}/memberships/{username}",
    "GET /orgs/{org}/teams/{team_slug}",
    "GET /repos/{owner}/{repo}",
    "GET /repos/{owner}/{repo}/actions/runs",
    "GET /repos/{owner}/{repo}/releases/tags/{tag}",
    "GET /repos/{owner}/{repo}/pulls",
    "GET /repos/{owner}/{repo}/commits/{ref}/statuses",
    "POST /repos/{owner}/{repo}/statuses/{sha}",
    "GET /repos/{owner}/{repo}/installation",
    "GET /repos/{owner}/{repo}/collaborators/{username}/permission",
    "GET /repos/{owner}/{repo}/pulls/{pull_number}",
    "GET /repos/{owner}/{repo}/pulls/{pull_number}/reviews",
    "GET /repos/{owner}/{repo}/commits/{commit_sha}/pulls",
    "GET /repos/{owner}/{repo}/commits/{ref}/check-runs",
    "GET /repos/{owner}/{repo}/commits/{ref}/status",
    "GET /repos/{owner}/{repo}/git/trees/{tree_sha}",
    "GET /repos/{owner}/{repo}/issues",
    "POST /repos/{owner}/{repo}/issues",
    "PATCH /repos/{owner}/{repo}/issues/{issue_number}",
    "GET /repos/{owner}/{repo}/issues/{issue_number}/comments",
    "POST /repos/{owner}/{repo}/issues/{issue_number}/comments",
    "POST /repos/{owner}/{repo}/issues/{issue_number}/labels",
    "DELETE /repos/{owner}/{repo}/issues/{issue_number}/labels/{name}",
    "PATCH /repos/{owner}/{repo}/issues/comments/{comment_id}",
    "POST /repos/{owner}/{repo}/issues/comments/{comment_id}/reactions",
    "POST /repos/{owner}/{repo}/check-runs",
    "PATCH /repos/{owner}/{repo}/check-runs/{check_run_id}",
    "GET /repos/{owner}/{repo}/deployments",
    "POST /repos/{owner}/{repo}/deployments",
    "POST /repos/{owner}/{repo}/deployments/{deployment_id}/statuses",
    "POST /repos/{owner}/{repo}/dispatches",
];

pub struct Request<'a> {
    pub route: &'static str,
    /// The values of the route's placeholders.
    pub parts: Vec<&'a str>,
    pub query: &'a HashMap<String, String>,
    pub body: &'a Value,
    /// `None` is the App itself.
    pub grant: Option<Grant>,
}

pub fn find<'a>(method: &str, path: &'a str) -> Option<(&'static str, Vec<&'a str>)> {
    ROUTES.iter().find_map(|route| {
        let (template, given): (Vec<_>, Vec<_>) =
            (route.strip_prefix(method)?.trim().split('/').collect(), path.split('/').collect());
        let fits = template.len() == given.len()
            && template.iter().zip(&given).all(|(want, got)| want.starts_with('{') || want == got);
        fits.then(|| {
            (*route, template.iter().zip(given).filter(|(want, _)| want.starts_with('{')).map(|(_, got)| got).collect())
        })
    })
}

/// The status and the fields that matter. `None` is 404. Lists are paged by the caller.
pub fn answer(state: &mut State, request: &Request) -> Option<(u16, Value)> {
    let Request { route, parts, body, query, grant } = request;
    let last = parts.last().copied().unwrap_or_default();
    let number = parts.last().and_then(|part| part.parse::<u64>().ok()).unwrap_or(0);
    let short = route.replace("/repos/{owner}/{repo}", "");
    if short != **route
        && !short.contains("dispatches")
        && !short.contains("installation")
        && format!("{}/{}", parts[0], parts[1]) != state.name
    {
        let is_newcomer = short == "GET " && format!("{}/{}", parts[0], parts[1]) == REPO;
        return is_newcomer.then(|| (200, json!({"id": 9, "full_name": REPO})));
    }
    // A workflow's token has no permission for an organisation's members.
    if route.contains("/teams/") && matches!(grant, Some(Grant::Workflow { .. })) {
        return None;
    }
    let wanted = |name: &str, value: &Value| query.get(name).is_none_or(|wanted| value == wanted);
    Some(match short.as_str() {
        "GET /app" => (200, state.app.clone()),
        "GET /app/installations" => (200, json!(state.installations)),
        "GET /installation/repositories" => (200, json!({"repositories": [state.repository()]})),
        "GET /git/trees/{tree_sha}" => {
            let mut git = std::process::Command::new("git");
            git.arg("--git-dir").arg(state.git_root.join(format!("{REPO}.git"))).args(["ls-tree", "--name-only", last]);
            let names = String::from_utf8(git.output().unwrap().stdout).unwrap();
            (200, json!({"tree": names.lines().map(|name| json!({"path": name})).collect::<Vec<_>>()}))
        }
        "GET /issues" => {
            let is_listed = |issue: &&Value| {
                let has_label = issue["labels"].as_array().unwrap().iter().any(|label| wanted("labels", label));
                has_label && (issue["state"] == "open" || query.get("state").is_some_and(|state| state == "all"))
            };
            let mut issues = state.issues.clone();
            // GitHub counts pull requests as issues.
            for (number, pull) in &state.pulls {
                let open = if pull.closed { "closed" } else { "open" };
                let user = user(&pull.author);
                issues.push(json!({"number": number, "state": open, "labels": pull.labels, "user": user, "updated_at": now(), "pull_request": {}}));
            }
            (200, issues.iter().rev().filter(is_listed).cloned().collect())
        }
        "POST /issues/{issue_number}/labels" => {
            let labels = &mut state.pulls.get_mut(&number)?.labels;
            labels.extend(body["labels"].as_array()?.iter().filter_map(|name| Some(name.as_str()?.to_owned())));
            (200, json!([]))
        }
        "DELETE /issues/{issue_number}/labels/{name}" => {
            let labels = &mut state.pulls.get_mut(&parts[2].parse().ok()?)?.labels;
            let (decoded, _) = url::form_urlencoded::parse(last.as_bytes()).next()?;
            labels.remove(labels.iter().position(|name| *name == decoded)?);
            (200, json!([]))
        }
        "POST /issues" | "PATCH /issues/{issue_number}" if body["body"].as_str()?.chars().count() > 65_536 => {
            (422, json!({"message": "body is too long (maximum is 65536 characters)"}))
        }
        "POST /issues" => {
            let mut issue = (*body).clone();
            issue["number"] = (500 + state.issues.len()).into();
            issue["state"] = "open".into();
            issue["updated_at"] = now().into();
            issue["user"] = user(author(grant));
            issue["performed_via_github_app"] = if author(grant) == BOT { json!({"id": APP_ID}) } else { Value::Null };
            state.issues.push(issue.clone());
            (201, issue)
        }
        "PATCH /issues/{issue_number}" => {
            let issue = state.issues.iter_mut().find(|issue| issue["number"] == number)?;
            issue.as_object_mut()?.extend(body.as_object()?.clone());
            issue["updated_at"] = now().into();
            (200, issue.clone())
        }
        "GET /user" => match grant {
            Some(Grant::User(login)) => (200, json!({"login": login})),
            _ => (403, json!({"message": "Resource not accessible by integration"})),
        },
        "GET /app/hook/deliveries" => {
            let rows = state.deliveries.iter().enumerate().rev();
            (200, rows.map(|(id, sent)| json!({"id": id + 1, "guid": sent.guid, "status_code": sent.status, "delivered_at": sent.at, "redelivery": sent.is_repeat})).collect())
        }
        "POST /app/hook/deliveries/{delivery_id}/attempts" => (202, json!({})),
        "POST /app-manifests/{code}/conversions" => {
            let app = json!({"id": APP_ID, "pem": super::KEYS.0, "webhook_secret": super::WEBHOOK_SECRET, "client_id": "client-id", "client_secret": "client-secret", "html_url": format!("{}/apps/stackturn", state.url)});
            (last == "manifest-code").then_some((201, app))?
        }
        "POST /app/installations/{installation_id}/access_tokens" => {
            let grant = match body["repositories"].as_array().map(Vec::as_slice) {
                Some([name]) if body["permissions"] == json!({"contents": "read"}) => match name.as_str()? {
                    own if state.name.ends_with(&format!("/{own}")) => Grant::ReadCode,
                    other => Grant::ReadOther(format!("acme/{other}")),
                },
                _ => Grant::Installation,
            };
            let token = format!("ghs_{}", stackturn_lock::random_id());
            state.tokens.insert(token.clone(), grant);
            let expires = stackturn_core::Timestamp::from(std::time::SystemTime::now())
                .plus(std::time::Duration::from_secs(3600));
            (201, json!({"token": token, "expires_at": expires.to_string(), "permissions": {"contents": "read"}}))
        }
        "GET /orgs/{org}/teams/{team_slug}/memberships/{username}" => state
            .teams
            .contains(&(format!("{}/{}", parts[0], parts[1]), last.into()))
            .then(|| (200, json!({"state": "active"})))?,
        "GET /orgs/{org}/teams/{team_slug}" => {
            let name = format!("{}/{}", parts[0], parts[1]);
            state.teams.iter().any(|(team, _)| *team == name).then(|| (200, json!({"slug": last})))?
        }
        "GET " => match grant {
            Some(Grant::User(login)) if !state.permissions.contains_key(login) => return None,
            _ => (200, state.repository()),
        },
        "GET /releases/tags/{tag}" => return None,
        "GET /installation" => (200, json!({"id": 5})),
        "GET /collaborators/{username}/permission" => (200, json!({"permission": state.permissions.get(last)?})),
        "GET /pulls/{pull_number}" => {
            let mut pull = state.pull_json(number)?;
            let is_merged = !pull["merged_at"].is_null();
            pull["merged"] = is_merged.into();
            pull["merged_by"] = if is_merged { json!({"login": "writer"}) } else { Value::Null };
            (200, pull)
        }
        "GET /pulls/{pull_number}/reviews" => (200, json!(state.pulls.get(&number)?.reviews)),
        "GET /commits/{commit_sha}/pulls" => {
            let is_indexed = |pull: &Pull| pull.merged.is_none_or(|at| at.elapsed() >= state.index_lag);
            let merged =
                state.pulls.iter().filter(|(_, pull)| pull.merge_commit.as_deref() == Some(last) && is_indexed(pull));
            (200, merged.filter_map(|(number, _)| state.pull_json(*number)).collect())
        }
        "GET /pulls" => {
            let wants_closed = query.get("state").is_some_and(|state| state == "closed");
            let is_listed = |pull: &Pull| pull.closed == wants_closed && wanted("base", &json!(pull.base));
            let listed = state.pulls.iter().rev().filter(|(_, pull)| is_listed(pull));
            (200, listed.filter_map(|(number, _)| state.pull_json(*number)).collect())
        }
        "GET /actions/runs" => {
            let runs: Vec<_> = state.workflow_runs.iter().filter(|run| wanted("head_sha", &run["head_sha"])).collect();
            (200, json!({"workflow_runs": runs}))
        }
        "GET /commits/{ref}/check-runs" => {
            let mut latest: Vec<Value> = Vec::new();
            for check in state
                .checks
                .iter()
                .rev()
                .filter(|check| check["head_sha"] == last && wanted("check_name", &check["name"]))
            {
                // Only within a suite does the latest run of a name hide the others.
                if latest
                    .iter()
                    .all(|newer| newer["name"] != check["name"] || newer["check_suite"] != check["check_suite"])
                {
                    latest.push(check_json(check));
                }
            }
            (200, json!({"check_runs": latest}))
        }
        "GET /commits/{ref}/status" => {
            let mut latest: Vec<&Value> = Vec::new();
            for (_, status) in state.statuses.iter().rev().filter(|(commit, _)| commit == last) {
                if latest.iter().all(|newer| newer["context"] != status["context"]) {
                    latest.push(status);
                }
            }
            (200, json!({"statuses": latest}))
        }
        "GET /commits/{ref}/statuses" => (
            200,
            state
                .statuses
                .iter()
                .rev()
                .filter(|(commit, _)| commit == last)
                .map(|(_, status)| status.clone())
                .collect(),
        ),
        "POST /statuses/{sha}" if body["description"].as_str()?.chars().count() > 140 => {
            (422, json!({"message": "description is too long (maximum is 140 characters)"}))
        }
        "POST /statuses/{sha}" => {
            state.statuses.push((last.into(), (*body).clone()));
            (201, (*body).clone())
        }
        "GET /issues/{issue_number}/comments" => (
            200,
            state.comments.iter().filter(|comment| comment.pull == number).map(|comment| comment.json()).collect(),
        ),
        "POST /issues/{issue_number}/comments" | "PATCH /issues/comments/{comment_id}"
            if body["body"].as_str()?.chars().count() > 65_536 =>
        {
            (422, json!({"message": "Body is too long (maximum is 65536 characters)"}))
        }
        "POST /issues/{issue_number}/comments" => {
            (201, state.add_comment(number, author(grant), body["body"].as_str()?).json())
        }
        "PATCH /issues/comments/{comment_id}" => {
            let comment = state.comments.iter_mut().find(|comment| comment.id == number)?;
            comment.body = body["body"].as_str()?.into();
            comment.updated = now();
            comment.history.push(comment.body.clone());
            (200, comment.json())
        }
        "POST /issues/comments/{comment_id}/reactions" => {
            state.comments.iter_mut().find(|comment| comment.id == number)?.reactions = 1;
            (201, json!({"content": body["content"], "user": user(author(grant))}))
        }
        "POST /check-runs" => {
            let mut check = (*body).clone();
            check["id"] = state.id().into();
            check["app"] = json!({"id": APP_ID});
            check["check_suite"] = json!({"id": APP_ID});
            state.checks.push(check.clone());
            (201, check_json(&check))
        }
        "PATCH /check-runs/{check_run_id}" => {
            let check = state.checks.iter_mut().find(|check| check["id"] == number)?;
            check.as_object_mut()?.extend(body.as_object()?.clone());
            (200, check_json(check))
        }
        "GET /deployments" => {
            let found = state
                .deployments
                .iter()
                .rev()
                .filter(|made| wanted("sha", &made["ref"]) && wanted("environment", &made["environment"]));
            (200, found.map(|made| json!({"id": made["id"], "sha": made["ref"], "payload": made["payload"], "created_at": made["created_at"]})).collect())
        }
        "POST /deployments" if body["auto_merge"] != false || body["required_contexts"] != json!([]) => {
            (409, json!({"message": "Conflict"}))
        }
        "POST /deployments" => {
            let mut made = (*body).clone();
            let id = state.id();
            made["id"] = id.into();
            made["created_at"] = now().into();
            state.deployments.push(made);
            (201, json!({"id": id}))
        }
        "POST /deployments/{deployment_id}/statuses" => {
            let made = state.deployments.iter_mut().find(|made| made["id"] == number)?;
            made["state"] = body["state"].clone();
            made["environment_url"] = body["environment_url"].clone();
            (201, json!({"state": body["state"]}))
        }
        "POST /dispatches" => {
            state.dispatches.push((format!("{}/{}", parts[0], parts[1]), (*body).clone()));
            (204, Value::Null)
        }
        other => unreachable!("{other} is listed but not served"),
    })
}

fn check_json(check: &Value) -> Value {
    let kept = ["id", "name", "head_sha", "external_id", "status", "conclusion", "app", "details_url", "check_suite"];
    Value::Object(kept.iter().filter_map(|name| Some(((*name).to_owned(), check.get(name)?.clone()))).collect())
}

fn author(grant: &Option<Grant>) -> &'static str {
    match grant {
        Some(Grant::Installation) => BOT,
        Some(Grant::OtherApp) => OTHER_BOT,
        _ => WORKFLOW_BOT,
    }
}
