//! Signing in, by token or with GitHub. A session is a signed cookie, so every server can read it, and a new
//! `STACKTURN_TOKEN` ends them all. One that was signed out is listed in the store until it would have expired.

use std::time::Duration;

use anyhow::Result;
use axum::{
    Form,
    extract::{Query, State},
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Redirect, Response},
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use hmac::{Hmac, KeyInit, Mac};
use maud::html;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;
use stackturn_core::{Secret, Timestamp, digest, record::Record};
use stackturn_lock::random_id;

use super::{
    Fields,
    frame::{HtmlError, Page},
    parts::{sentence, with_query},
    viewer::Viewer,
};
use crate::{
    http::{
        App, Shared,
        auth::{has_bearer, is_token},
    },
    operations::Operator,
};

const SESSION: (&str, u64) = ("stackturn_session", 12 * 3600);
const SIGN_IN: (&str, u64) = ("stackturn_sign_in", 600);

pub struct OAuth {
    pub client_id: String,
    pub client_secret: Secret,
    pub api_url: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Session {
    pub login: Operator,
    pub csrf: String,
}

impl Session {
    fn of(login: Operator) -> Self {
        Self { login, csrf: random_id() }
    }

    fn id(&self) -> String {
        digest([&self.csrf])
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct SignedOut {
    at: Timestamp,
}

impl Record for SignedOut {
    const KIND: &'static str = "signed-out";
    const LISTED: bool = true;
}

fn mac(app: &App, name: &str, payload: &str) -> Hmac<sha2::Sha256> {
    Hmac::new_from_slice(app.token.expose().as_bytes())
        .expect("HMAC takes any key")
        .chain_update(format!("{name}={payload}"))
}

fn set_cookie(app: &App, (name, seconds): (&str, u64), value: &impl Serialize, to: &str) -> Response {
    let payload = BASE64_URL_SAFE_NO_PAD
        .encode(serde_json::json!([app.engine.clock.now().0 + seconds * 1000, value]).to_string());
    let signature = hex::encode(mac(app, name, &payload).finalize().into_bytes());
    let secure =
        if app.engine.settings.url.as_ref().is_some_and(|url| url.starts_with("https:")) { "; Secure" } else { "" };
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
    (app.engine.clock.now().0 < expires).then_some(value)
}

pub async fn find(app: &App, headers: &HeaderMap) -> Result<Option<Session>> {
    if has_bearer(headers, &app.token) {
        return Ok(Some(Session::of(Operator::Token)));
    }
    let Some(session) = cookie::<Session>(app, headers, SESSION.0) else { return Ok(None) };
    let signed_out = app.engine.records.store.get::<SignedOut>(&session.id()).await?;
    Ok(signed_out.is_none().then_some(session))
}

/// Only a path on this server.
fn next(fields: &Fields) -> &str {
    Some(fields.text("next"))
        .filter(|path| {
            path.starts_with('/')
                && !path.starts_with("//")
                && path.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\')
        })
        .unwrap_or("/")
}

fn form_page(app: &App, next: &str, trouble: Option<&str>) -> Page {
    let content = html! { .card.narrow {
            h1 { "Sign in" }
                    @if let Some(trouble) = trouble { p.notice.bad role="alert" { (sentence(trouble)) } }
    @if app.oauth.is_some() {
                p { a.button.primary href=(with_query("/signin/github", &[("next", next)])) { "Sign in with GitHub" } }
            }
            form.stacked method="post" action="/signin" {
                input type="hidden" name="next" value=(next);
                label { "Token" input type="password" name="token" required autofocus; }
                small { "It is " code { "STACKTURN_TOKEN" } ", or the file " code { "state/token" } " in the server's data folder." }
                p { button.primary[app.oauth.is_none()] { "Sign in" } }
            }
        } };
    Page { title: "Sign in".into(), content, refresh: None }
}

pub async fn form(State(app): Shared, Query(fields): Query<Fields>) -> Page {
    form_page(&app, next(&fields), None)
}

pub async fn with_token(State(app): Shared, Form(fields): Form<Fields>) -> Response {
    if !is_token(fields.text("token"), &app.token) {
        return failed(&app, next(&fields), "That is not the server's token.");
    }
    set_cookie(&app, SESSION, &Session::of(Operator::Token), next(&fields))
}

/// It also works from a tab of an earlier session. Another site's form gets no cookie, and so signs no one out.
pub async fn sign_out(State(app): Shared, viewer: Viewer) -> Result<Response, HtmlError> {
    let store = &app.engine.records.store;
    let now = app.engine.clock.now();
    store.create(&viewer.session.id(), &SignedOut { at: now }).await?;
    for (id, earlier) in store.list::<SignedOut>("").await? {
        // Twice as long, for servers whose clocks differ.
        if now.since(earlier.at).as_secs() > SESSION.1 * 2 {
            store.remove::<SignedOut>(&id).await?;
        }
    }
    Ok(set_cookie(&app, (SESSION.0, 0), &(), "/signin"))
}

fn failed(app: &App, next: &str, why: &str) -> Response {
    (StatusCode::UNAUTHORIZED, form_page(app, next, Some(why))).into_response()
}

const NOT_SET_UP: &str = "This server is not set up for signing in with GitHub. It needs `STACKTURN_URL`, and the App's client id and secret.";

pub async fn to_github(State(app): Shared, Query(fields): Query<Fields>) -> Response {
    let Some((oauth, callback)) = app.oauth.as_ref().zip(app.engine.settings.link("/signin/callback")) else {
        return failed(&app, next(&fields), NOT_SET_UP);
    };
    let state = random_id();
    let authorize = format!("{}/login/oauth/authorize", app.engine.settings.github_url);
    let url =
        with_query(&authorize, &[("client_id", &oauth.client_id), ("redirect_uri", &callback), ("state", &state)]);
    set_cookie(&app, SIGN_IN, &(&state, next(&fields)), &url)
}

/// The person's token is used once, to learn their login, and is not kept. The inner error is GitHub's code for its refusal.
async fn login_for(app: &App, oauth: &OAuth, code: &str) -> reqwest::Result<Result<String, String>> {
    let client = reqwest::Client::builder().timeout(Duration::from_secs(10)).user_agent("stackturn").build()?;
    let form =
        [("client_id", oauth.client_id.as_str()), ("client_secret", oauth.client_secret.expose()), ("code", code)];
    let exchange = client
        .post(format!("{}/login/oauth/access_token", app.engine.settings.github_url))
        .header(header::ACCEPT, "application/json");
    let granted: Value = exchange.form(&form).send().await?.error_for_status()?.json().await?;
    let Some(token) = granted["access_token"].as_str() else {
        return Ok(Err(granted["error"].as_str().unwrap_or("no token").to_owned()));
    };
    let user: Value = client
        .get(format!("{}/user", oauth.api_url))
        .bearer_auth(token)
        .send()
        .await?
        .error_for_status()?
        .json()
        .await?;
    Ok(user["login"].as_str().map(str::to_owned).ok_or("no login".into()))
}

pub async fn from_github(State(app): Shared, headers: HeaderMap, Query(fields): Query<Fields>) -> Response {
    let Some(oauth) = &app.oauth else { return failed(&app, "/", NOT_SET_UP) };
    let begun =
        cookie::<(String, String)>(&app, &headers, SIGN_IN.0).filter(|(state, _)| state == fields.text("state"));
    let Some((_, next)) = begun else {
        return failed(&app, "/", "That sign-in has expired, or was begun in another browser. Try again.");
    };
    let answer = match fields.get("error") {
        Some(code) => Ok(Err(code.to_owned())),
        None => login_for(&app, oauth, fields.text("code")).await,
    };
    let why = match answer {
        Ok(Ok(login)) => return set_cookie(&app, SESSION, &Session::of(Operator::Person(login)), &next),
        Ok(Err(code)) if code == "access_denied" => {
            "You cancelled the sign-in on GitHub. To see the dashboard, try again and choose Authorize.".into()
        }
        Ok(Err(code)) if code == "bad_verification_code" => {
            "GitHub says that this sign-in has expired. Try again.".into()
        }
        Ok(Err(code)) => format!(
            "GitHub has refused the sign-in with `{code:.60}`. Ask the operator to check the App's client id, secret and callback address."
        ),
        Err(error) => match error.status() {
            Some(status) => format!("GitHub answered with the error {status}. Try again in a moment."),
            None => "The server could not get an answer from GitHub. Try again in a moment.".into(),
        },
    };
    failed(&app, &next, &why)
}
