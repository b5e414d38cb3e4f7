//! Signing in, by token or with GitHub. A session is a signed cookie, so every server can read it, and a new
//! `STACKTURN_TOKEN` ends them all.

use std::{collections::HashMap, sync::Arc, time::Duration};

use axum::{
    Form,
    extract::{FromRequestParts, Query, State},
    http::{HeaderMap, StatusCode, header, request::Parts},
    response::{IntoResponse, Redirect, Response},
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use hmac::{Hmac, KeyInit, Mac};
use maud::{Markup, html};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;
use stackturn_core::{Secret, run::Repo};
use stackturn_lock::random_id;

use super::{HtmlError, page, with_query};
use crate::http::{App, Failure, Shared, auth::is_token};

const SESSION: (&str, u64) = ("stackturn_session", 12 * 3600);
const SIGN_IN: (&str, u64) = ("stackturn_sign_in", 600);

pub struct OAuth {
    pub client_id: String,
    pub client_secret: Secret,
    pub api_url: String,
}

#[derive(Serialize, Deserialize)]
pub struct Viewer {
    /// `None` for the token, which sees and may do everything.
    pub login: Option<String>,
    csrf: String,
}

type Fields = HashMap<String, String>;

fn field<'a>(fields: &'a Fields, name: &str) -> &'a str {
    fields.get(name).map_or("", String::as_str)
}

fn mac(app: &App, name: &str, payload: &str) -> Hmac<sha2::Sha256> {
    Hmac::new_from_slice(app.token.expose().as_bytes())
        .expect("HMAC takes any key")
        .chain_update(format!("{name}={payload}"))
}

fn set_cookie(app: &App, (name, seconds): (&str, u64), value: &impl Serialize, to: &str) -> Response {
    let payload = BASE64_URL_SAFE_NO_PAD
        .encode(serde_json::json!([app.server.clock.now().0 + seconds * 1000, value]).to_string());
    let signature = hex::encode(mac(app, name, &payload).finalize().into_bytes());
    let secure =
        if app.server.settings.url.as_ref().is_some_and(|url| url.starts_with("https:")) { "; Secure" } else { "" };
    (
        [(
            header::SET_COOKIE,
            format!("{name}={payload}.{signature}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}"),
        )],
        Redirect::to(to),
    )
        .into_response()
}

fn cookie<T: DeserializeOwned>(app: &App, headers: &HeaderMap, name: &str) -> Option<T> {
    let mut all =
        headers.get_all(header::COOKIE).iter().filter_map(|line| line.to_str().ok()).flat_map(|line| line.split(';'));
    let (payload, signature) =
        all.find_map(|cookie| cookie.trim().strip_prefix(name)?.strip_prefix('='))?.split_once('.')?;
    mac(app, name, payload).verify_slice(&hex::decode(signature).ok()?).ok()?;
    let (expires, value): (u64, T) = serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(payload).ok()?).ok()?;
    (app.server.clock.now().0 < expires).then_some(value)
}

impl FromRequestParts<Arc<App>> for Viewer {
    type Rejection = Redirect;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Redirect> {
        let bearer = crate::http::auth::Admin::from_request_parts(parts, app)
            .await
            .ok()
            .map(|_| Self { login: None, csrf: random_id() });
        bearer
            .or_else(|| cookie(app, &parts.headers, SESSION.0))
            .ok_or_else(|| Redirect::to(&with_query("/signin", &[("next", &parts.uri.to_string())])))
    }
}

impl Viewer {
    pub fn name(&self) -> &str {
        self.login.as_deref().unwrap_or("the token's holder")
    }

    pub fn csrf_field(&self) -> Markup {
        html! { input type="hidden" name="csrf" value=(self.csrf); }
    }

    pub fn check_csrf(&self, fields: &Fields) -> Result<(), Failure> {
        let stale =
            || Failure::new(StatusCode::FORBIDDEN, "The form did not come from this session", "Open the page again.");
        is_token(field(fields, "csrf"), &Secret::new(&self.csrf)).then_some(()).ok_or_else(stale)
    }

    /// Those of `items` whose repository they can read, as GitHub says right now.
    pub async fn readable<T>(&self, app: &App, items: Vec<T>, repo: impl Fn(&T) -> &Repo) -> anyhow::Result<Vec<T>> {
        let Some(login) = &self.login else { return Ok(items) };
        let (mut known, mut kept) = (HashMap::new(), Vec::new());
        for item in items {
            let Some(name) = repo(&item).github.clone() else { continue };
            if !known.contains_key(&name) {
                let (forge, present) = app.server.github(&name).await?;
                let answer = forge.can_read(&present, login).await?;
                known.insert(name.clone(), answer);
            }
            kept.extend(known[&name].then_some(item));
        }
        Ok(kept)
    }
}

/// Only a path on this server.
fn next(fields: &Fields) -> &str {
    Some(field(fields, "next"))
        .filter(|path| {
            path.starts_with('/')
                && !path.starts_with("//")
                && path.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\')
        })
        .unwrap_or("/")
}

fn form_page(app: &App, fields: &Fields, wrong: bool) -> Response {
    let content = html! {
        @if app.oauth.is_some() { p { a href=(with_query("/signin/github", &[("next", next(fields))])) { "Sign in with GitHub" } } }
        @if wrong { p.failed role="alert" { "That is not the token." } }
        form.filters method="post" action="/signin" {
            input type="hidden" name="next" value=(next(fields));
            label { "Token " input type="password" name="token" required autofocus; }
            button { "Sign in" }
        }
        small { "It is " code { "STACKTURN_TOKEN" } ", or the file " code { "state/token" } " in the server's data folder." }
    };
    page(None, "Sign in", content)
}

pub async fn form(State(app): Shared, Query(fields): Query<Fields>) -> Response {
    form_page(&app, &fields, false)
}

pub async fn with_token(State(app): Shared, Form(fields): Form<Fields>) -> Response {
    match is_token(field(&fields, "token"), &app.token) {
        true => set_cookie(&app, SESSION, &Viewer { login: None, csrf: random_id() }, next(&fields)),
        false => (StatusCode::UNAUTHORIZED, form_page(&app, &fields, true)).into_response(),
    }
}

pub async fn sign_out(State(app): Shared, viewer: Viewer, Form(fields): Form<Fields>) -> Result<Response, HtmlError> {
    viewer.check_csrf(&fields)?;
    Ok(set_cookie(&app, (SESSION.0, 0), &(), "/signin"))
}

fn failed() -> Failure {
    Failure::new(
        StatusCode::UNAUTHORIZED,
        "Signing in with GitHub did not succeed",
        "Start again. The server needs `STACKTURN_URL` and the App's client id and secret.",
    )
}

pub async fn to_github(State(app): Shared, Query(fields): Query<Fields>) -> Result<Response, HtmlError> {
    let ((oauth, callback), state) =
        (app.oauth.as_ref().zip(app.server.settings.link("/signin/callback")).ok_or_else(failed)?, random_id());
    let authorize = format!("{}/login/oauth/authorize", app.server.settings.github_url);
    let url =
        with_query(&authorize, &[("client_id", &oauth.client_id), ("redirect_uri", &callback), ("state", &state)]);
    Ok(set_cookie(&app, SIGN_IN, &(&state, next(&fields)), &url))
}

/// The person's token is used once, to learn their login, and is not kept.
pub async fn from_github(
    State(app): Shared,
    headers: HeaderMap,
    Query(fields): Query<Fields>,
) -> Result<Response, HtmlError> {
    let begun =
        cookie::<(String, String)>(&app, &headers, SIGN_IN.0).filter(|(state, _)| state == field(&fields, "state"));
    let (oauth, (_, next)) = app.oauth.as_ref().zip(begun).ok_or_else(failed)?;
    let client = reqwest::Client::builder().timeout(Duration::from_secs(10)).user_agent("stackturn").build()?;
    let form = [
        ("client_id", oauth.client_id.as_str()),
        ("client_secret", oauth.client_secret.expose()),
        ("code", field(&fields, "code")),
    ];
    let exchange = client
        .post(format!("{}/login/oauth/access_token", app.server.settings.github_url))
        .header(header::ACCEPT, "application/json");
    let granted: Value = exchange.form(&form).send().await?.json().await?;
    let user: Value = client
        .get(format!("{}/user", oauth.api_url))
        .bearer_auth(granted["access_token"].as_str().ok_or_else(failed)?)
        .send()
        .await?
        .json()
        .await?;
    let login = user["login"].as_str().ok_or_else(failed)?.to_owned();
    Ok(set_cookie(&app, SESSION, &Viewer { login: Some(login), csrf: random_id() }, &next))
}
