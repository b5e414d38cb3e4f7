//! The dashboard: plain pages and forms, with one small script for the live log. Maud escapes every value.

mod actions;
mod lists;
mod run;
mod session;

use std::sync::Arc;

use axum::{
    Router,
    http::{HeaderValue, header},
    middleware::map_response,
    response::{IntoResponse, Response},
    routing::{get, post},
};
use maud::{DOCTYPE, Markup, html};
pub use session::OAuth;
use session::Viewer;
use stackturn_core::Timestamp;

use super::{App, Failure};

const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'";

pub(super) fn routes() -> Router<Arc<App>> {
    let asset = |kind: &'static str, text: &'static str| ([(header::CONTENT_TYPE, kind)], text);
    Router::new()
        .route("/", get(lists::stacks))
        .route("/runs", get(lists::runs))
        .route("/pools", get(lists::pools))
        .route("/runs/{id}", get(run::show))
        .route("/runs/{id}/log", get(run::log))
        .route("/actions/{action}", get(actions::confirm).post(actions::perform))
        .route(
            "/live.js",
            get(move |_: Viewer| async move { asset("text/javascript", include_str!("../../../assets/live.js")) }),
        )
        .route("/signin", get(session::form).post(session::with_token))
        .route(
            "/signin/style.css",
            get(move || async move { asset("text/css", include_str!("../../../assets/style.css")) }),
        )
        .route("/signin/github", get(session::to_github))
        .route("/signin/callback", get(session::from_github))
        .route("/signout", post(session::sign_out))
        .layer(map_response(protect))
}

async fn protect(mut response: Response) -> Response {
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

fn page(viewer: Option<&Viewer>, title: &str, content: Markup) -> Response {
    let markup = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · Stackturn" }
                link rel="stylesheet" href="/signin/style.css";
            }
            body {
                header {
                    strong { "Stackturn" }
                    @if let Some(viewer) = viewer {
                        nav {
                            @for (path, name) in [("/", "Stacks"), ("/runs", "Runs"), ("/pools", "Pools")] {
                                @if viewer.login.is_none() || path != "/pools" { a href=(path) aria-current=[(name == title).then_some("page")] { (name) } }
                            }
                        }
                        form method="post" action="/signout" { (viewer.name()) " " (viewer.csrf_field()) button { "Sign out" } }
                    }
                }
                main { h1 { (title) } (content) }
            }
        }
    };
    ([(header::CONTENT_TYPE, "text/html; charset=utf-8")], markup.into_string()).into_response()
}

/// One of our sentences, in which backticks mark names.
fn sentence(text: &str) -> Markup {
    html! { @for (index, piece) in text.split('`').enumerate() { @if index % 2 == 1 { code { (piece) } } @else { (piece) } } }
}

fn ago(now: Timestamp, then: Timestamp) -> Markup {
    let seconds = now.since(then).as_secs();
    let (count, unit) = [(86_400, "d"), (3600, "h"), (60, "min")]
        .into_iter()
        .find(|(length, _)| seconds >= *length)
        .map_or((seconds, "s"), |(length, unit)| (seconds / length, unit));
    html! { time datetime=(then) title=(then) { (count) " " (unit) " ago" } }
}

fn with_query(path: &str, pairs: &[(&str, &str)]) -> String {
    format!("{path}?{}", url::form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish())
}

/// A failure, as a page.
pub struct HtmlError(Failure);

impl<E: Into<Failure>> From<E> for HtmlError {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for HtmlError {
    fn into_response(self) -> Response {
        let Failure(status, body) = self.0;
        (status, page(None, "That did not work", html! { p { (sentence(&body.error)) "." } p { (sentence(&body.hint)) " " a href="/" { "Back to the stacks" } } })).into_response()
    }
}
