//! The routes. Only the webhook, health, sign-in and the issuer's documents work without a token.

pub mod api;
mod auth;
mod caller;
pub mod credentials;
mod dashboard;
mod delivery;
mod freezes;
mod openapi;
mod oversight;
mod state;
mod webhook;
mod worker;

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, State},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use serde::{Deserialize, Serialize};
use stackturn_core::{Problem, ProblemKind, Secret};
use stackturn_engine::context::Engine;
use stackturn_lock::Tables;

use crate::{
    inventory,
    inventory::{Inventory, Readings},
    metrics::Metrics,
};

pub use dashboard::OAuth;

pub struct App {
    pub engine: Arc<Engine>,
    pub metrics: Arc<Metrics>,
    pub readings: Arc<Readings>,
    pub tables: Arc<Tables>,
    pub token: Secret,
    pub worker_token: Secret,
    /// It opens only the two routes that the wrapper and watch mode call.
    pub laptop_token: Option<Secret>,
    /// Without one, no webhook is taken.
    pub webhook_secret: Option<Secret>,
    pub oauth: Option<OAuth>,
}

impl App {
    async fn inventory(&self) -> anyhow::Result<Arc<Inventory>> {
        inventory::latest(&self.engine, &self.readings).await
    }
}

type Shared = State<Arc<App>>;

pub fn router(app: App) -> Router {
    let app = Arc::new(app);
    Router::new()
        .route("/webhook", post(webhook::receive).layer(DefaultBodyLimit::max(stackturn_github::webhook::MAX_BODY)))
        .route("/healthz", get(|| async { "ok\n" }))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics))
        .merge(api::routes())
        .merge(oversight::routes())
        .merge(delivery::routes())
        .merge(state::routes())
        .merge(freezes::routes())
        .merge(credentials::routes())
        .merge(worker::routes())
        .merge(dashboard::routes(app.clone()))
        .with_state(app)
}

async fn ready(State(app): Shared) -> (StatusCode, &'static str) {
    let engine = &app.engine;
    let store = async {
        tokio::try_join!(engine.records.store.table.get("task", "chores"), engine.records.store.blobs.list("readyz"))
    };
    let queues =
        futures::future::try_join_all(engine.settings.pools.all().iter().map(|pool| engine.queue.depth(&pool.name)));
    // The cause goes to the log only, since anyone can call this route.
    let (error, answer) = match tokio::join!(store, queues) {
        (Ok(_), Ok(_)) => return (StatusCode::OK, "ready\n"),
        (Err(error), _) => (error, "the store does not answer\n"),
        (_, Err(error)) => (error, "the queue does not answer\n"),
    };
    tracing::warn!("not ready: {error:#}");
    (StatusCode::SERVICE_UNAVAILABLE, answer)
}

async fn metrics(State(app): Shared, _: auth::Admin) -> Result<Response, Failure> {
    let content_type = [(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")];
    Ok((content_type, crate::metrics::scrape(&app.engine, &app.metrics).await?).into_response())
}

/// The body of every error.
#[derive(Debug, Serialize, Deserialize, schemars::JsonSchema)]
pub struct ErrorBody {
    pub error: String,
    pub hint: String,
}

pub struct Failure(StatusCode, ErrorBody);

impl Failure {
    fn new(status: StatusCode, error: impl Into<String>, hint: impl Into<String>) -> Self {
        Self(status, ErrorBody { error: error.into(), hint: hint.into() })
    }
}

impl<E: Into<anyhow::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        match error.into().downcast::<Problem>() {
            Ok(Problem { kind: ProblemKind::Usage | ProblemKind::Missing, cause, hint }) => {
                Self::new(StatusCode::BAD_REQUEST, cause, hint)
            }
            Ok(Problem { cause, hint, .. }) => Self::new(StatusCode::CONFLICT, cause, hint),
            Err(error) => {
                tracing::error!("{error:#}");
                Self::new(StatusCode::SERVICE_UNAVAILABLE, error.to_string(), "Try again. The server's log has more.")
            }
        }
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.0, Json(self.1)).into_response()
    }
}
