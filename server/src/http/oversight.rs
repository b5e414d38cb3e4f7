//! The routes of `/api/v1` for the audit trail, resources, notifications and laptops.

use std::{collections::BTreeSet, sync::Arc};

use axum::{
    Json, Router,
    extract::State,
    routing::{get, post},
};
use stackturn_core::{StackId, audit::Entry, stack_record::StackRecord, tokens::Permission};
use stackturn_engine::db::{
    audit::search::{AuditFilter, AuditPage},
    resources::search::ResourceFilter,
};

use super::{
    App, Failure, Shared,
    api::{Body, Fields, RunView, read_body, read_fields},
    auth::{Admin, Laptop},
    caller::Caller,
};
use crate::{
    laptops,
    laptops::{LocalChange, LocalStack, LocalUnlock, Objections},
    receivers,
    receivers::ReceiverView,
    resources::{self, ResourcePage},
};

type Reply<T> = Result<Json<T>, Failure>;

pub(super) fn routes() -> Router<Arc<App>> {
    Router::new()
        .route("/api/v1/audit", get(audit))
        .route("/api/v1/resources", get(find_resources))
        .route("/api/v1/receivers", get(receivers))
        .route("/api/v1/laptop/objections", get(objections))
        .route("/api/v1/laptop/changes", post(local_change))
        .route("/api/v1/laptop/unlocks", post(local_unlock))
}

pub(crate) async fn audit(State(app): Shared, _: Admin, filter: Fields<AuditFilter>) -> Reply<AuditPage> {
    Ok(Json(app.engine.records.search_audit(&read_fields(filter)?).await?))
}

async fn find_resources(State(app): Shared, caller: Caller, filter: Fields<ResourceFilter>) -> Reply<ResourcePage> {
    let inventory = app.inventory().await?;
    let mut visible = BTreeSet::new();
    for known in inventory.stacks.values().filter(|_| caller.token.is_some()) {
        if caller.can_see(&known.repo, &known.stack_record.stack.id).await? {
            visible.insert((known.repo.as_str(), known.stack_record.stack.id.as_str()));
        }
    }
    let may_read = |repo: &str, stack: &StackId| caller.token.is_none() || visible.contains(&(repo, stack.as_str()));
    Ok(Json(resources::search(&app.engine, &read_fields(filter)?, may_read).await?))
}

async fn receivers(State(app): Shared, _: Admin) -> Reply<Vec<ReceiverView>> {
    Ok(Json(receivers::views(&app.engine.records).await?))
}

async fn laptops_stack(app: &App, caller: &Caller, local: &LocalStack) -> Result<StackRecord, Failure> {
    let record = laptops::record_of(&app.engine, local).await?;
    caller.check(Permission::Laptop, &record.repo, &record.stack).await?;
    Ok(record)
}

async fn objections(State(app): Shared, Laptop(caller): Laptop, stack: Fields<LocalStack>) -> Reply<Objections> {
    let record = laptops_stack(&app, &caller, &read_fields(stack)?).await?;
    Ok(Json(laptops::objections(&app.engine, record).await?))
}

async fn local_change(State(app): Shared, Laptop(caller): Laptop, body: Body<LocalChange>) -> Reply<RunView> {
    let change = read_body(body)?;
    let record = laptops_stack(&app, &caller, &change.place).await?;
    let run = laptops::record(&app.engine, record, &change, caller.token.as_ref()).await?;
    Ok(Json(RunView::from(&run)))
}

async fn local_unlock(State(app): Shared, Laptop(caller): Laptop, body: Body<LocalUnlock>) -> Reply<Entry> {
    Ok(Json(laptops::record_unlock(&app.engine, &read_body(body)?, caller.token.as_ref()).await?))
}
