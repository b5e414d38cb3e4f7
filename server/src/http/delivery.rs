//! The routes of `/api/v1` for promotions, rollbacks, pauses, verifications and the history of deploys.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::State,
    routing::{get, post},
};
use stackturn_core::{
    run::{Cause, Wish},
    tokens::Permission,
};

use super::{
    App, Failure, Shared,
    api::{Body, Fields, RunView, read_body, read_fields, visible},
    caller::Caller,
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

fn permission(wish: Option<&Wish>) -> Permission {
    match wish {
        Some(Wish::Promote) => Permission::Promote,
        Some(Wish::Rollback { .. }) => Permission::Rollback,
        Some(Wish::Resume) => Permission::Resume,
        Some(Wish::Redeploy) => Permission::Redeploy,
        None => Permission::Verify,
    }
}

async fn ask(app: &App, caller: &Caller, wish: Option<Wish>, wanted: &DeliveryRequest) -> Reply<Answer> {
    let records = caller.stacks(app, &wanted.stack, wanted.repo.as_ref()).await?;
    for record in &records {
        caller.check(permission(wish.as_ref()), &record.repo, &record.stack).await?;
    }
    Ok(Json(delivery::ask(&app.engine, &records, wish, wanted, &caller.actor(wanted.by.as_ref())).await?))
}

async fn promote(State(app): Shared, caller: Caller, body: Body<DeliveryRequest>) -> Reply<Answer> {
    ask(&app, &caller, Some(Wish::Promote), &read_body(body)?).await
}

async fn roll_back(State(app): Shared, caller: Caller, body: Body<DeliveryRequest>) -> Reply<Answer> {
    let wanted = read_body(body)?;
    ask(&app, &caller, Some(Wish::Rollback { reason: wanted.reason.clone().unwrap_or_default() }), &wanted).await
}

async fn resume(State(app): Shared, caller: Caller, body: Body<DeliveryRequest>) -> Reply<Answer> {
    ask(&app, &caller, Some(Wish::Resume), &read_body(body)?).await
}

async fn redeploy(State(app): Shared, caller: Caller, body: Body<DeliveryRequest>) -> Reply<Answer> {
    ask(&app, &caller, Some(Wish::Redeploy), &read_body(body)?).await
}

async fn verify(State(app): Shared, caller: Caller, body: Body<DeliveryRequest>) -> Reply<Answer> {
    ask(&app, &caller, None, &read_body(body)?).await
}

async fn accept(State(app): Shared, caller: Caller, body: Body<Acceptance>) -> Reply<RunView> {
    let wanted = read_body(body)?;
    let mut previews = Vec::new();
    for id in &wanted.runs {
        let preview = visible(&app, &caller, id.as_str()).await?;
        if let Cause::Offer(offer) = &preview.cause {
            caller.check(permission(Some(&offer.wish)), &preview.source.repo, &preview.stack).await?;
        }
        previews.push(preview);
    }
    let runs = delivery::accept_by_api(&app.engine, &previews, &wanted, caller.actor(wanted.by.as_ref())).await?;
    Ok(Json(runs.iter().map(RunView::from).collect()))
}

async fn show_history(State(app): Shared, caller: Caller, filter: Fields<HistoryFilter>) -> Reply<StackHistory> {
    let filter = read_fields(filter)?;
    let records = caller.stacks(&app, &filter.stack, filter.repo.as_ref()).await?;
    Ok(Json(history::of(&app.engine, records, filter.limit.unwrap_or(20).min(100_000)).await?))
}
