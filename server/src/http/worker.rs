//! What separate workers call. What concerns a run needs its attempt's ticket.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{Path, State},
    routing::post,
};
use serde::Deserialize;
use stackturn_core::{
    RunId,
    run::{Ending, PullId, Repo, SubmoduleGrant},
};

use super::{App, Failure, Shared, auth::Worker};
use crate::tasks::Subject;

pub fn routes() -> Router<Arc<App>> {
    Router::new()
        .route("/api/v1/worker/runs/{id}/changed", post(changed))
        .route("/api/v1/worker/runs/{id}/token", post(token))
        .route("/api/v1/worker/runs/{id}/objection", post(objection))
        .route("/api/v1/worker/runs/{id}/submodule", post(submodule))
        .route("/api/v1/worker/closed", post(closed))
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

#[derive(Deserialize)]
struct SubmoduleRequest {
    ticket: String,
    repo: Repo,
}

async fn submodule(
    State(app): Shared,
    _: Worker,
    Path(id): Path<RunId>,
    Json(request): Json<SubmoduleRequest>,
) -> Result<Json<SubmoduleGrant>, Failure> {
    Ok(Json(app.server.submodule_grant(&id, &request.ticket, &request.repo).await?))
}

async fn closed(State(app): Shared, _: Worker, Json(pulls): Json<Vec<PullId>>) -> Result<Json<Vec<PullId>>, Failure> {
    Ok(Json(app.server.closed_pulls(&pulls).await?))
}
