//! The stand-in GitHub: a stateful server that the real client reaches over loopback, with real git behind it.

mod git;
mod limits;
mod routes;
mod spec;
mod state;

use std::{
    collections::HashMap,
    path::Path,
    process::Command,
    sync::{Arc, LazyLock, Mutex, MutexGuard},
    time::Duration,
};

use axum::{
    Json,
    body::Bytes,
    extract::{Query, State as Shared},
    http::{HeaderMap, Method, StatusCode, Uri},
    response::{IntoResponse, Redirect, Response},
    routing::{get, post},
};
use hmac::{Hmac, KeyInit, Mac};
pub use limits::Limits;
use serde_json::{Value, json};
pub use state::*;
use tokio_util::task::AbortOnDropHandle;

use crate::{RUNTIME, process::Run};

pub const WEBHOOK_SECRET: &str = "the-webhook-secret";

/// The App's private and public key, made anew for each test run.
pub static KEYS: LazyLock<(String, String)> = LazyLock::new(|| {
    let script = "const pem = {type: 'pkcs1', format: 'pem'};
        console.log(JSON.stringify(crypto.generateKeyPairSync('rsa', {modulusLength: 2048, privateKeyEncoding: pem, publicKeyEncoding: pem})))";
    let keys =
        Command::new("node").args(["-e", &format!("const crypto = require('node:crypto'); {script}")]).ok().json();
    (keys["privateKey"].as_str().unwrap().into(), keys["publicKey"].as_str().unwrap().into())
});

type Handle = Arc<Mutex<State>>;

pub struct StandIn {
    pub url: String,
    state: Handle,
    _server: AbortOnDropHandle<()>,
}

pub fn sign(body: &[u8]) -> String {
    format!(
        "sha256={}",
        hex::encode(
            Hmac::<sha2::Sha256>::new_from_slice(WEBHOOK_SECRET.as_bytes())
                .unwrap()
                .chain_update(body)
                .finalize()
                .into_bytes()
        )
    )
}

pub fn client() -> reqwest::Client {
    static CLIENT: LazyLock<reqwest::Client> = LazyLock::new(|| {
        reqwest::Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .pool_max_idle_per_host(0)
            .build()
            .unwrap()
    });
    CLIENT.clone()
}

impl StandIn {
    /// `git_root` holds the bare repository `acme/infra.git`.
    pub fn start(git_root: &Path) -> Self {
        spec::load();
        let permissions = [("writer", "write"), ("reviewer", "write"), ("admin", "admin"), ("reader", "read")];
        let permissions = permissions.map(|(login, level)| (login.to_owned(), level.to_owned())).into();
        let state = Arc::new(Mutex::new(State {
            git_root: git_root.into(),
            name: REPO.into(),
            index_lag: Duration::from_secs(8),
            app: json!({"permissions": {"contents": "read", "metadata": "read"}, "events": ["push"]}),
            permissions,
            ..State::default()
        }));
        let router = axum::Router::new()
            .route("/api/graphql", post(viewer))
            .route("/login/oauth/authorize", get(authorize))
            .route("/login/oauth/access_token", post(exchange));
        let (url, server) = crate::serve(router.fallback(handle).with_state(state.clone()));
        state.lock().unwrap().url.clone_from(&url);
        Self { url, state, _server: server }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    /// Sends a webhook to every server, and returns the last one's status. 0 is no answer.
    pub fn send(&self, event: &str, mut payload: Value) -> u16 {
        if payload["repository"].is_null() {
            payload["repository"] = self.state().repository();
        }
        let guid = stackturn_lock::random_id();
        let delivery = Delivery { guid, event: event.into(), payload, status: 0, at: now(), is_repeat: false };
        RUNTIME.block_on(deliver(self.state.clone(), delivery))
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        let violations = std::mem::take(&mut self.state().violations);
        assert!(violations.is_empty() || std::thread::panicking(), "{violations:#?}");
        for violation in &violations {
            eprintln!("{violation}");
        }
    }
}

async fn deliver(state: Handle, mut delivery: Delivery) -> u16 {
    let body = delivery.payload.to_string();
    let urls = state.lock().unwrap().hook_urls.clone();
    for url in urls {
        let request =
            client().post(url).header("x-github-event", &delivery.event).header("x-github-delivery", &delivery.guid);
        let reply = request.header("x-hub-signature-256", sign(body.as_bytes())).body(body.clone()).send().await;
        delivery.status = reply.map_or(0, |reply| reply.status().as_u16());
    }
    let status = delivery.status;
    state.lock().unwrap().deliveries.push(delivery);
    status
}

/// Signs in whoever the test names with `login`.
async fn authorize(Query(query): Query<HashMap<String, String>>) -> Redirect {
    Redirect::to(&format!(
        "{}?code={}&state={}",
        query["redirect_uri"],
        query.get("login").map_or("writer", String::as_str),
        query["state"]
    ))
}

async fn exchange(Shared(state): Shared<Handle>, axum::Form(form): axum::Form<HashMap<String, String>>) -> Response {
    if state.lock().unwrap().is_sign_in_down {
        return refusal(500, "Internal Server Error");
    }
    let token = format!("ghu_{}", stackturn_lock::random_id());
    state.lock().unwrap().tokens.insert(token.clone(), Grant::User(form["code"].clone()));
    Json(if form["client_secret"] == "client-secret" {
        json!({"access_token": token})
    } else {
        json!({"error": "incorrect_client_credentials"})
    })
    .into_response()
}

fn grant(state: &State, headers: &HeaderMap) -> Option<Grant> {
    state.tokens.get(bearer(headers)).cloned()
}

fn bearer(headers: &HeaderMap) -> &str {
    headers.get("authorization").and_then(|value| value.to_str().ok()?.strip_prefix("Bearer ")).unwrap_or_default()
}

/// The one GraphQL query that it knows. Reports differ on whether a bot's login has its suffix here.
async fn viewer(Shared(state): Shared<Handle>, headers: HeaderMap, Json(body): Json<Value>) -> Response {
    assert_eq!(body, json!({"query": "{ viewer { login } }"}));
    let login = match grant(&state.lock().unwrap(), &headers) {
        None => return refusal(401, "Bad credentials"),
        Some(Grant::OtherApp) => OTHER_BOT.trim_end_matches("[bot]"),
        Some(_) => WORKFLOW_BOT,
    };
    Json(json!({"data": {"viewer": {"login": login}}})).into_response()
}

/// The reason of a 422 is in its `errors`.
fn refusal(status: u16, message: &str) -> Response {
    let mut body = json!({"message": message});
    if status == 422 {
        body = json!({"message": "Validation Failed", "errors": [{"code": "custom", "message": message}]});
    }
    (StatusCode::from_u16(status).unwrap(), Json(body)).into_response()
}

fn is_app(token: &str) -> bool {
    let key = jsonwebtoken::DecodingKey::from_rsa_pem(KEYS.1.as_bytes()).unwrap();
    let decoded =
        jsonwebtoken::decode::<Value>(token, &key, &jsonwebtoken::Validation::new(jsonwebtoken::Algorithm::RS256));
    decoded.is_ok_and(|jwt| jwt.claims["iss"].to_string().trim_matches('"') == APP_ID.to_string())
}

async fn handle(
    Shared(shared): Shared<Handle>,
    method: Method,
    uri: Uri,
    Query(query): Query<HashMap<String, String>>,
    headers: HeaderMap,
    bytes: Bytes,
) -> Response {
    if !uri.path().starts_with("/api/v3") {
        return tokio::task::spawn_blocking(move || git::serve(&shared, &method, &uri, &headers, &bytes))
            .await
            .unwrap();
    }
    let state = &mut *shared.lock().unwrap();
    let path = &uri.path()["/api/v3".len()..];
    let Some((route, parts)) = routes::find(method.as_str(), path) else {
        state.violations.push(format!("no route for {method} {path}"));
        return refusal(404, "Not Found");
    };
    state.requests.push((route.to_owned(), std::time::Instant::now()));
    if state.name != REPO && !state.old_name_is_taken && path.starts_with(&format!("/repos/{REPO}")) {
        let status = if method == Method::GET { StatusCode::MOVED_PERMANENTLY } else { StatusCode::TEMPORARY_REDIRECT };
        return (status, [("location", uri.to_string().replacen(REPO, &state.name, 1))]).into_response();
    }
    let body = serde_json::from_slice(&bytes).unwrap_or_default();
    let request = routes::Request { route, parts, query: &query, body: &body, grant: grant(state, &headers) };
    let Some(grant) = &request.grant else {
        let is_for_app = route.contains(" /app") || route.ends_with("/installation");
        if route.contains("/app-manifests") || (is_for_app && is_app(bearer(&headers))) {
            return answer(&shared, state, &request, path, &headers);
        }
        return refusal(401, "Bad credentials");
    };
    let refused =
        limits::lacking_permission(state, grant, route).or_else(|| state.limits.refusal(method != Method::GET));
    let mut response = refused.unwrap_or_else(|| answer(&shared, state, &request, path, &headers));
    if response.status() != StatusCode::NOT_MODIFIED {
        state.limits.used += 1;
    }
    response.headers_mut().extend(state.limits.headers());
    response
}

fn answer(shared: &Handle, state: &mut State, request: &routes::Request, path: &str, headers: &HeaderMap) -> Response {
    let route = request.route;
    state.violations.extend(spec::check_request(route, request.query, request.body));
    let mut failure = None;
    if let Some(fault) = state.faults.iter_mut().find(|fault| fault.times > 0 && route.contains(fault.route)) {
        fault.times -= 1;
        let message = if fault.status == 422 { "was submitted too quickly" } else { "The test asked for this failure" };
        let mut response = refusal(fault.status, message);
        if let Some(seconds) = fault.retry_after {
            response.headers_mut().insert("retry-after", seconds.into());
        }
        if !fault.takes_effect {
            return response;
        }
        failure = Some(response);
    }
    if route.ends_with("/attempts") {
        let first = state.deliveries[request.parts[0].parse::<usize>().unwrap() - 1].clone();
        tokio::spawn(deliver(shared.clone(), Delivery { is_repeat: true, at: now(), ..first }));
    }
    let Some((status, mut reply)) = routes::answer(state, request) else { return refusal(404, "Not Found") };
    if status >= 400 {
        return refusal(status, reply["message"].as_str().unwrap());
    }
    let mut extra = HeaderMap::new();
    if let Value::Array(items) = &mut reply {
        let name = if route.contains("deliveries") { "cursor" } else { "page" };
        let number =
            |name: &str, default: usize| request.query.get(name).map_or(default, |value| value.parse().unwrap());
        let page = number(name, 1);
        let size = number("per_page", 30);
        if items.len() > page * size {
            let link = format!("<{}/api/v3{path}?per_page={size}&{name}={}>; rel=\"next\"", state.url, page + 1);
            extra.insert("link", link.parse().unwrap());
        }
        *items = items.drain(..).skip((page - 1) * size).take(size).collect();
    }
    if route.starts_with("GET") {
        // It is of the body alone, so it stays the same when only the link to a next page is new.
        let etag = format!("W/\"{}\"", stackturn_core::digest([reply.to_string()]));
        if headers.get("if-none-match").is_some_and(|known| *known == etag) && failure.is_none() {
            return StatusCode::NOT_MODIFIED.into_response();
        }
        extra.insert("etag", etag.parse().unwrap());
    }
    match spec::complete_reply(route, status, reply) {
        Ok(reply) => {
            failure.unwrap_or_else(|| (StatusCode::from_u16(status).unwrap(), extra, Json(reply)).into_response())
        }
        Err(violation) => {
            state.violations.push(violation);
            refusal(500, "The stand-in is wrong")
        }
    }
}
