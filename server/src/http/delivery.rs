//! The routes of `/api/v1` for promotions, rollbacks, pauses, verifications and the history of deploys.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::State,
    routing::{get, post},
};
use stackturn_core::run::Wish;

use super::{
    App, Failure, Shared,
    api::{Body, Fields, RunView, find, read_body, read_fields},
    auth::Admin,
};
use crate::{
    delivery::{self, Acceptance, Answer, DeliveryRequest},
    history::{self, HistoryFilter, StackHistory},
};

type Reply<T> = Result<Json<Vec<T>>, Failure>;

pub(super) fn routes() -> Router<Arc<App>> {
    Router::new()
        .route("/api/v1/promotions", post(promote))
        .route("/api/v1/rollbacks", post(roll_back))
        .route("/api/v1/resumes", post(resume))
        .route("/api/v1/redeploys", post(redeploy))
        .route("/api/v1/verifications", post(verify))
        .route("/api/v1/acceptances", post(accept))
        .route("/api/v1/history", get(show_history))
}

async fn ask(app: &App, wish: Option<Wish>, wanted: &DeliveryRequest) -> Reply<Answer> {
    let records = history::matching(&app.engine, &*app.inventory().await?, &wanted.stack, wanted.repo.as_ref()).await?;
    Ok(Json(delivery::ask(&app.engine, &records, wish, wanted).await?))
}

async fn promote(State(app): Shared, _: Admin, body: Body<DeliveryRequest>) -> Reply<Answer> {
    ask(&app, Some(Wish::Promote), &read_body(body)?).await
}

async fn roll_back(State(app): Shared, _: Admin, body: Body<DeliveryRequest>) -> Reply<Answer> {
    let wanted = read_body(body)?;
    ask(&app, Some(Wish::Rollback { reason: wanted.reason.clone().unwrap_or_default() }), &wanted).await
}

async fn resume(State(app): Shared, _: Admin, body: Body<DeliveryRequest>) -> Reply<Answer> {
    ask(&app, Some(Wish::Resume), &read_body(body)?).await
}

async fn redeploy(State(app): Shared, _: Admin, body: Body<DeliveryRequest>) -> Reply<Answer> {
    ask(&app, Some(Wish::Redeploy), &read_body(body)?).await
}

async fn verify(State(app): Shared, _: Admin, body: Body<DeliveryRequest>) -> Reply<Answer> {
    ask(&app, None, &read_body(body)?).await
}

async fn accept(State(app): Shared, _: Admin, body: Body<Acceptance>) -> Reply<RunView> {
    let wanted = read_body(body)?;
    let mut previews = Vec::new();
    for id in &wanted.runs {
        previews.push(find(&app.engine, id.as_str()).await?);
    }
    let runs = delivery::accept_by_api(&app.engine, &previews, &wanted).await?;
    Ok(Json(runs.iter().map(RunView::from).collect()))
}

async fn show_history(State(app): Shared, _: Admin, filter: Fields<HistoryFilter>) -> Reply<StackHistory> {
    let filter = read_fields(filter)?;
    let records = history::matching(&app.engine, &*app.inventory().await?, &filter.stack, filter.repo.as_ref()).await?;
    Ok(Json(history::of(&app.engine, records, filter.limit.unwrap_or(20).min(100_000)).await?))
}
