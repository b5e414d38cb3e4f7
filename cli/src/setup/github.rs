//! `stackturn setup github`: GitHub's manifest flow, with this process as the page that it returns to.

use std::collections::HashMap;

use anyhow::{Context, Result};
use axum::{Router, extract::Query, http::StatusCode, response::Html, routing::get};
use maud::html;
use serde::Deserialize;
use serde_json::json;
use stackturn_core::Problem;
use stackturn_github::webhook::EVENTS;
use stackturn_lock::random_id;

use crate::{
    args::{SetupGithub, web_url},
    backend,
    terminal::{note, print},
};

/// Reading issues gives their comments' webhook. `dispatch` would need `contents: write`, so it is left out.
pub const PERMISSIONS: [(&str, &str); 9] = [
    ("metadata", "read"),
    ("contents", "read"),
    ("issues", "read"),
    ("members", "read"),
    ("merge_queues", "read"),
    ("statuses", "read"),
    ("checks", "write"),
    ("deployments", "write"),
    ("pull_requests", "write"),
];
/// Without it, `require: [checks]` stays closed.
pub const OPTIONAL_PERMISSION: (&str, &str) = ("actions", "read");
/// Without it, drift is recorded but gets no issue.
pub const DRIFT_PERMISSION: (&str, &str) = ("issues", "write");
/// The one event that an App works without. Its comment then lags behind commit statuses.
pub const OPTIONAL_EVENT: &str = "status";
const MAX_NAME: usize = 34;

#[derive(Deserialize)]
struct CreatedApp {
    id: u64,
    pem: String,
    webhook_secret: String,
    client_id: String,
    client_secret: String,
    html_url: String,
}

/// GitHub wants a name that no one else has.
fn app_name(arguments: &SetupGithub) -> Result<String, Problem> {
    match (&arguments.name, &arguments.org) {
        (Some(name), _) if name.chars().count() > MAX_NAME => {
            Err(Problem::usage(format!("an App's name has at most {MAX_NAME} characters"), "Shorten `--name`."))
        }
        (Some(name), _) => Ok(name.clone()),
        (None, Some(org)) => Ok(format!("Stackturn {org:.19} {:.4}", random_id())),
        (None, None) => Ok(format!("Stackturn {:.8}", random_id())),
    }
}

pub async fn run(arguments: SetupGithub) -> Result<u8> {
    let dir = backend::private_dir(arguments.data_dir.as_deref())?;
    let key_file = dir.join("github-app.pem");
    let env_file = dir.join("github-app.env");
    if let Some(file) = [&key_file, &env_file].into_iter().find(|file| file.exists()) {
        return Err(Problem::usage(
            format!("{} already holds an App's credentials", file.display()),
            "Move it away to create another App.",
        )
        .into());
    }
    let name = app_name(&arguments)?;
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", arguments.port)).await.map_err(|error| {
        Problem::usage(format!("cannot listen on port {}: {error}", arguments.port), "Give another `--port`.")
    })?;
    let port = listener.local_addr()?.port();
    let mut permissions = HashMap::from(PERMISSIONS);
    permissions.extend([OPTIONAL_PERMISSION, DRIFT_PERMISSION]);
    let here = format!("http://{}", listener.local_addr()?);
    let state = random_id();
    let url = arguments.url.trim_end_matches('/');
    let manifest = json!({
        "name": name,
        "url": url,
        "hook_attributes": {"url": format!("{url}/webhook")},
        "redirect_url": format!("{here}/created"),
        "callback_urls": [format!("{url}/signin/callback")],
        "public": false,
        "default_permissions": permissions,
        "default_events": EVENTS,
    });
    let api = arguments.github_api_url.trim_end_matches('/');
    let owner = arguments.org.as_ref().map_or(String::new(), |org| format!("/organizations/{org}"));
    let form = html! {
        form method="post" action={ (web_url(api)) (owner) "/settings/apps/new?state=" (state) } {
            input type="hidden" name="manifest" value=(manifest.to_string());
            button { "Create the App on GitHub" }
        }
    };
    let (found, mut codes) = tokio::sync::mpsc::unbounded_channel();
    let start = format!("/{state}");
    let created = move |Query(query): Query<HashMap<String, String>>| {
        let code = query.get("code").filter(|_| query.get("state") == Some(&state));
        std::future::ready(
            code.and_then(|code| found.send(code.clone()).ok())
                .map(|()| "Go back to the terminal.")
                .ok_or(StatusCode::BAD_REQUEST),
        )
    };
    tokio::spawn(
        axum::serve(
            listener,
            Router::new().route(&start, get(Html(form.into_string()))).route("/created", get(created)),
        )
        .into_future(),
    );
    note(format_args!("Open {here}{start} in a browser on this machine."));
    note(format_args!("From another, first run: ssh -L {port}:127.0.0.1:{port} THIS_MACHINE"));
    let code = tokio::time::timeout(std::time::Duration::from_secs(3600), codes.recv())
        .await
        .ok()
        .flatten()
        .context("GitHub did not return within an hour")?;

    let code: String = url::form_urlencoded::byte_serialize(code.as_bytes()).collect();
    let reply = reqwest::Client::builder()
        .user_agent("stackturn")
        .build()?
        .post(format!("{api}/app-manifests/{code}/conversions"))
        .send()
        .await?;
    let app: CreatedApp = reply
        .error_for_status()
        .map_err(reqwest::Error::without_url)
        .context("GitHub gave no credentials; delete the App and start again")?
        .json()
        .await?;
    let variables = [
        ("URL", url.to_owned()),
        ("GITHUB_API_URL", api.to_owned()),
        ("GITHUB_APP_ID", app.id.to_string()),
        ("GITHUB_APP_KEY_FILE", key_file.display().to_string()),
        ("WEBHOOK_SECRET", app.webhook_secret),
        ("GITHUB_CLIENT_ID", app.client_id),
        ("GITHUB_CLIENT_SECRET", app.client_secret),
    ];

    let lines =
        variables.iter().map(|(name, value)| Ok(format!("export STACKTURN_{name}={}\n", shlex::try_quote(value)?)));
    backend::save_private(&key_file, app.pem.as_bytes())?;
    backend::save_private(&env_file, lines.collect::<Result<String>>()?.as_bytes())?;
    print(format_args!("Created the App. Install it at {}/installations/new, then run:", app.html_url))?;
    print(format_args!(
        "  . {}\n  stackturn serve --repos '{}/*'",
        shlex::try_quote(&env_file.to_string_lossy())?,
        arguments.org.as_deref().unwrap_or("OWNER")
    ))
    .map(|()| 0)
}
