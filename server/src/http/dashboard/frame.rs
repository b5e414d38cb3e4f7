//! What is around every page, an error's too: who is looking, the navigation and the headers.

use std::sync::Arc;

use axum::{
    Extension,
    extract::{Request, State},
    http::{HeaderValue, StatusCode, Uri, header},
    middleware::Next,
    response::{Html, IntoResponse, Response},
};
use maud::{DOCTYPE, Markup, html};

use super::{
    parts::sentence,
    session,
    viewer::{Recent, Viewer},
};
use crate::http::{App, Failure};

const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; img-src data:; \
    form-action 'self'; frame-ancestors 'none'; base-uri 'none'";
const ICON: &str = "data:image/svg+xml,%3Csvg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 16 16' \
    fill='%236e56cf'%3E%3Cpath d='M5 1h10v4H5zM3 6h10v4H3zM1 11h10v4H1z'/%3E%3C/svg%3E";
const SECTIONS: [(&str, &str); 7] = [
    ("/", "Stacks"),
    ("/runs", "Runs"),
    ("/resources", "Resources"),
    ("/audit", "Audit"),
    ("/freezes", "Freezes"),
    ("/pools", "Pools"),
    ("/tokens", "Tokens"),
];

#[derive(Clone)]
pub struct Page {
    pub title: String,
    pub content: Markup,
    /// After how many seconds its `data-live` parts are fetched again.
    pub refresh: Option<u32>,
}

impl Page {
    /// With its title as the heading.
    pub fn new(title: &str, content: Markup) -> Self {
        Self { title: title.to_owned(), content: html! { h1 { (title) } (content) }, refresh: None }
    }

    pub fn live(self) -> Self {
        Self { refresh: Some(5), ..self }
    }
}

impl IntoResponse for Page {
    fn into_response(self) -> Response {
        Extension(self).into_response()
    }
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
        let title = if status == StatusCode::NOT_FOUND { "Not found" } else { "That did not work" };
        let content = html! {
            .notice.bad role="alert" { p { strong { (sentence(&stackturn_core::text::capitalized(&body.error))) "." } } p { (sentence(&body.hint)) } }
            p.buttons { button.scripted type="button" data-back { "Go back" } a.button href="/" { "See all stacks" } }
        };
        (status, Page::new(title, content)).into_response()
    }
}

pub async fn not_found(uri: Uri) -> Response {
    let missing = |what: &str, hint| Failure::new(StatusCode::NOT_FOUND, format!("there is no such {what}"), hint);
    if uri.path().starts_with("/api/") {
        return missing("route", "`/api/v1/openapi.json` lists them.").into_response();
    }
    HtmlError(missing("page", "Check the address, or choose a page above.")).into_response()
}

pub async fn around(
    State((app, recent)): State<(Arc<App>, Arc<Recent>)>,
    mut request: Request,
    next: Next,
) -> Response {
    let path = request.uri().path().to_owned();
    let found = session::find(&app, request.headers()).await;
    let viewer = found.as_ref().ok().and_then(|session| Some(Viewer::new(session.clone()?, recent)));
    let mut response = match found {
        Err(error) if !path.starts_with("/signin") => HtmlError::from(error).into_response(),
        _ => {
            request.extensions_mut().insert(viewer.clone());
            next.run(request).await
        }
    };
    if let Some(page) = response.extensions_mut().remove::<Page>() {
        response = (response.status(), Html(layout(&page, viewer.as_ref(), &path).into_string())).into_response();
    }
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

fn navigation(viewer: &Viewer, path: &str) -> Markup {
    let is_current =
        |section: &str| if section == "/" { path == "/" || path == "/stacks" } else { path.starts_with(section) };
    html! {
        nav aria-label="Sections" {
            @for (section, name) in SECTIONS {
                @if viewer.has_token() || section != "/pools" {
                    a href=(section) aria-current=[is_current(section).then_some("page")] { (name) }
                }
            }
        }
        form method="post" action="/signout" {
            span.quiet { (viewer.operator().login().unwrap_or("API token")) }
            (viewer.csrf_field())
            button { "Sign out" }
        }
    }
}

fn layout(page: &Page, viewer: Option<&Viewer>, path: &str) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (page.title) " · Stackturn" }
                link rel="icon" href=(ICON);
                link rel="stylesheet" href="/signin/style.css";
                @if viewer.is_some() { script type="module" src="/live.js" {} }
            }
            body {
                a.skip href="#main" { "Skip to the content" }
                header { .bar {
                    a.brand href="/" { img src=(ICON) alt=""; "Stackturn" }
                    @if let Some(viewer) = viewer { (navigation(viewer, path)) }
                } }
                #connection role="status" {}
                main #main data-refresh=[page.refresh] { (page.content) }
            }
        }
    }
}
