//! What separate workers call. The body is the attempt's ticket.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{Path, State},
    routing::post,
};
use stackturn_core::{RunId, run::Ending};

use super::{App, Failure, Shared, auth::Worker};
use crate::tasks::Subject;

pub fn routes() -> Router<Arc<App>> {
    Router::new()
        .route("/api/v1/worker/runs/{id}/changed", post(changed))
        .route("/api/v1/worker/runs/{id}/token", post(token))
        .route("/api/v1/worker/runs/{id}/objection", post(objection))
}

async fn changed(State(app): Shared, _: Worker, Path(id): Path<RunId>) -> Result<(), Failure> {
    Ok(app.server.post(&Subject::Run(id), None).await?)
}

async fn token(State(app): Shared, _: Worker, Path(id): Path<RunId>, ticket: String) -> Result<String, Failure> {
    Ok(app.server.token_for(&id, &ticket).await?.expose().to_owned())
}

async fn objection(
    State(app): Shared,
    _: Worker,
    Path(id): Path<RunId>,
    ticket: String,
) -> Result<Json<Option<Ending>>, Failure> {
    Ok(Json(app.server.objection(&id, &ticket).await?))
}
