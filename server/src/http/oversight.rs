//! The routes of `/api/v1` for freezes, the audit trail, resources, notifications and laptops.

use crate::resources::{self, ResourcePage};
use stackturn_engine::db::resources::search::ResourceFilter;
use std::sync::Arc;

use axum::{
    Json, Router,
    extract::State,
    routing::{get, post},
};
use stackturn_core::audit::Entry;
use stackturn_core::audit::Via;
use stackturn_engine::db::audit::search::{AuditFilter, AuditPage};

use super::{
    App, Failure, Shared,
    api::{Body, Fields, RunView, read_body, read_fields},
    auth::{Admin, Laptop},
};
use crate::laptops::LocalUnlock;
use crate::{
    freezes,
    freezes::{FreezeView, NewFreeze, Unfreeze},
    laptops,
    laptops::{LocalChange, LocalStack, Objections},
    receivers,
    receivers::ReceiverView,
};

type Reply<T> = Result<Json<T>, Failure>;

pub(super) fn routes() -> Router<Arc<App>> {
    Router::new()
        .route("/api/v1/audit", get(audit))
        .route("/api/v1/freezes", get(list_freezes).post(freeze))
        .route("/api/v1/freezes/lift", post(unfreeze))
        .route("/api/v1/resources", get(find_resources))
        .route("/api/v1/receivers", get(receivers))
        .route("/api/v1/laptop/objections", get(objections))
        .route("/api/v1/laptop/changes", post(local_change))
        .route("/api/v1/laptop/unlocks", post(local_unlock))
}

pub(crate) async fn audit(State(app): Shared, _: Admin, filter: Fields<AuditFilter>) -> Reply<AuditPage> {
    Ok(Json(app.engine.records.search_audit(&read_fields(filter)?).await?))
}

async fn find_resources(State(app): Shared, _: Admin, filter: Fields<ResourceFilter>) -> Reply<ResourcePage> {
    Ok(Json(resources::search(&app.engine, &read_fields(filter)?, |_| true).await?))
}

async fn list_freezes(State(app): Shared, _: Admin) -> Reply<Vec<FreezeView>> {
    Ok(Json(freezes::list(&app.engine).await?))
}

async fn freeze(State(app): Shared, _: Admin, body: Body<NewFreeze>) -> Reply<Vec<FreezeView>> {
    freezes::freeze(&app.engine, &read_body(body)?, Via::Api).await?;
    Ok(Json(freezes::list(&app.engine).await?))
}

async fn unfreeze(State(app): Shared, _: Admin, body: Body<Unfreeze>) -> Reply<Vec<FreezeView>> {
    freezes::unfreeze(&app.engine, &read_body(body)?).await?;
    Ok(Json(freezes::list(&app.engine).await?))
}

async fn receivers(State(app): Shared, _: Admin) -> Reply<Vec<ReceiverView>> {
    Ok(Json(receivers::views(&app.engine.records).await?))
}

async fn objections(State(app): Shared, _: Laptop, stack: Fields<LocalStack>) -> Reply<Objections> {
    Ok(Json(laptops::objections(&app.engine, &read_fields(stack)?).await?))
}

async fn local_change(State(app): Shared, _: Laptop, body: Body<LocalChange>) -> Reply<RunView> {
    Ok(Json(RunView::from(&laptops::record(&app.engine, &read_body(body)?).await?)))
}

async fn local_unlock(State(app): Shared, _: Laptop, body: Body<LocalUnlock>) -> Reply<Entry> {
    Ok(Json(laptops::record_unlock(&app.engine, &read_body(body)?).await?))
}
