//! The dashboard: plain pages and forms, which one small script keeps up to date. Maud escapes every value.

mod actions;
mod attention;
mod audit;
mod confirm;
mod diff;
mod filters;
mod frame;
mod freezes;
mod home;
mod links;
mod once;
mod parts;
mod pools;
mod project;
mod resources;
mod run;
mod run_list;
mod session;
mod stack;
mod tokens;
mod viewer;

use std::{collections::HashMap, sync::Arc};

use axum::{
    Router,
    http::header,
    middleware::from_fn_with_state,
    response::Redirect,
    routing::{get, post},
};
use serde::Deserialize;
pub use session::OAuth;

use super::App;

const SCRIPT: &str = include_str!("../../../assets/live.js");
const STYLE: &str = concat!(
    include_str!("../../../assets/frame.css"),
    include_str!("../../../assets/parts.css"),
    include_str!("../../../assets/figures.css")
);

/// A query or a form. Any text is taken, so that a mistake gets one of our pages.
#[derive(Deserialize)]
#[serde(transparent)]
struct Fields(HashMap<String, String>);

impl Fields {
    /// `None` also for one that was left empty.
    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    fn text(&self, name: &str) -> &str {
        self.get(name).unwrap_or_default()
    }
}

pub(super) fn routes(app: Arc<App>) -> Router<Arc<App>> {
    let asset = |kind: &'static str, text: &'static str| ([(header::CONTENT_TYPE, kind)], text);
    Router::new()
        .route("/", get(home::show))
        .route("/stacks", get(stack::show))
        .route("/project", get(project::show))
        .route("/runs", get(run_list::show))
        .route("/runs/{id}", get(run::show))
        .route("/runs/{id}/log", get(run::log))
        .route("/runs/{id}/log.txt", get(run::whole_log))
        .route("/resources", get(resources::show))
        .route("/audit", get(audit::show))
        .route("/freezes", get(freezes::show).post(freezes::change))
        .route("/tokens", get(tokens::show).post(tokens::change))
        .route("/pools", get(pools::show))
        .route("/actions/{action}", get(actions::confirm).post(actions::perform))
        .route("/live.js", get(move |_: viewer::Viewer| async move { asset("text/javascript", SCRIPT) }))
        .route("/signin", get(session::form).post(session::with_token))
        .route("/signin/style.css", get(move || async move { asset("text/css", STYLE) }))
        .route("/signin/github", get(session::to_github))
        .route("/signin/callback", get(session::from_github))
        .route("/signout", post(session::sign_out).get(|| async { Redirect::to("/") }))
        .fallback(frame::not_found)
        .layer(from_fn_with_state((app, Arc::default()), frame::around))
}
