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
    oidc::Grant,
    rules::recheck::Moment,
    run::{Ending, PullId, Repo, SubmoduleGrant},
};
use stackturn_engine::services::post::wake_run;
use stackturn_queue::link::Link;

use super::{App, Failure, Shared, auth::Worker};

pub fn routes() -> Router<Arc<App>> {
    Router::new()
        .route("/api/v1/worker/runs/{id}/changed", post(changed))
        .route("/api/v1/worker/runs/{id}/token", post(token))
        .route("/api/v1/worker/runs/{id}/recheck", post(recheck))
        .route("/api/v1/worker/runs/{id}/submodule", post(submodule))
        .route("/api/v1/worker/runs/{id}/identity", post(identity))
        .route("/api/v1/worker/closed", post(closed))
}

async fn changed(State(app): Shared, _: Worker, Path(id): Path<RunId>) -> Result<(), Failure> {
    Ok(wake_run(&app.engine, &id).await?)
}

async fn token(State(app): Shared, _: Worker, Path(id): Path<RunId>, ticket: String) -> Result<String, Failure> {
    Ok(app.engine.token(&id, &ticket).await?.expose().to_owned())
}

async fn identity(
    State(app): Shared,
    _: Worker,
    Path(id): Path<RunId>,
    ticket: String,
) -> Result<Json<Grant>, Failure> {
    Ok(Json(app.engine.identity(&id, &ticket).await?))
}

#[derive(Deserialize)]
struct RecheckRequest {
    ticket: String,
    moment: Moment,
}

async fn recheck(
    State(app): Shared,
    _: Worker,
    Path(id): Path<RunId>,
    Json(request): Json<RecheckRequest>,
) -> Result<Json<Option<Ending>>, Failure> {
    Ok(Json(app.engine.recheck(&id, &request.ticket, request.moment).await?))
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
    Ok(Json(app.engine.submodule(&id, &request.ticket, &request.repo).await?))
}

async fn closed(State(app): Shared, _: Worker, Json(pulls): Json<Vec<PullId>>) -> Result<Json<Vec<PullId>>, Failure> {
    Ok(Json(app.engine.closed(&pulls).await?))
}
