//! The routes of `/api/v1` for edits of the state, snapshots and secrets.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{Path, State},
    http::header,
    response::IntoResponse,
    routing::{get, post},
};
use stackturn_core::{
    Problem, Secret,
    run::Edit,
    stack_record::{Snapshot, StackRecord},
    text::quoted,
    tokens::Permission,
};
use stackturn_engine::services::state::endings;
use stackturn_store::Sealer;

use super::{
    App, Failure, Shared,
    api::{Body, Fields, RunView, no_such_run, read_body, read_fields, visible},
    caller::Caller,
};
use crate::{
    history,
    state::{self, NewEdit, NewRehearsal, NewSecret, OneStack},
};

pub(super) fn routes() -> Router<Arc<App>> {
    Router::new()
        .route("/api/v1/state/rehearsals", post(rehearse))
        .route("/api/v1/state/edits", post(edit))
        .route("/api/v1/state/snapshots", get(snapshots))
        .route("/api/v1/state/snapshots/{id}", get(snapshot))
        .route("/api/v1/secrets", post(encrypt))
}

/// The one stack that is meant, if the caller has that permission on it.
async fn record(app: &App, caller: &Caller, permission: Permission, wanted: &OneStack) -> Result<StackRecord, Failure> {
    let mut records = caller.stacks(app, &wanted.stack, wanted.repo.as_ref()).await?;
    if records.len() != 1 {
        let names: Vec<_> =
            records.iter().map(|record| format!("{} in {}", record.stack.id, record.repo.key())).collect();
        let cause = format!("`{}` means {}", wanted.stack, quoted(&names));
        return Err(Problem::usage(cause, "Name one stack, with `--repo` if need be.").into());
    }
    let found = records.remove(0);
    caller.check(permission, &found.repo, &found.stack).await?;
    Ok(app.engine.records.stack_record(&found.repo, &found.stack).await?)
}

async fn rehearse(State(app): Shared, caller: Caller, body: Body<NewRehearsal>) -> Result<Json<Vec<RunView>>, Failure> {
    let new = read_body(body)?;
    let source = record(&app, &caller, Permission::State, &new.of).await?;
    if let Edit::Move { to, .. } = &new.edit
        && caller.token.is_some()
    {
        // The name must mean no other stack among those that they cannot see.
        for other in history::matching(&app.engine, &*app.inventory().await?, to, Some(&source.repo.key())).await? {
            caller.check(Permission::State, &other.repo, &other.stack).await?;
        }
    }
    let runs = state::rehearse(&app.engine, &source, &new, caller.actor(new.by.as_ref())).await?;
    Ok(Json(runs.iter().map(RunView::from).collect()))
}

async fn edit(State(app): Shared, caller: Caller, body: Body<NewEdit>) -> Result<Json<RunView>, Failure> {
    let new = read_body(body)?;
    let mut rehearsals = Vec::new();
    for id in &new.rehearsals {
        // A move has one for each of its stacks.
        let rehearsal = visible(&app, &caller, id.as_str()).await?;
        caller.check(Permission::State, &rehearsal.source.repo, &rehearsal.stack).await?;
        rehearsals.push(rehearsal);
    }
    Ok(Json((&state::edit(&app.engine, &rehearsals, caller.actor(new.by.as_ref())).await?).into()))
}

async fn snapshots(
    State(app): Shared,
    caller: Caller,
    fields: Fields<OneStack>,
) -> Result<Json<Vec<Snapshot>>, Failure> {
    Ok(Json(
        endings::snapshots(&app.engine, &record(&app, &caller, Permission::State, &read_fields(fields)?).await?)
            .await?,
    ))
}

async fn snapshot(
    State(app): Shared,
    caller: Caller,
    Path(id): Path<String>,
    fields: Fields<OneStack>,
) -> Result<impl IntoResponse, Failure> {
    let record = record(&app, &caller, Permission::State, &read_fields(fields)?).await?;
    let id = id.parse().map_err(|_| no_such_run(&id))?;
    Ok((
        [(header::CONTENT_TYPE, "application/json")],
        endings::snapshot(&app.engine, &record.repo, &record.stack, &id).await?,
    ))
}

async fn encrypt(State(app): Shared, caller: Caller, body: Body<NewSecret>) -> Result<Json<RunView>, Failure> {
    let new = read_body(body)?;
    let record = record(&app, &caller, Permission::Secret, &new.of).await?;
    let sealer = Sealer::new(&app.worker_token);
    let run =
        state::encrypt(&app.engine, &record, &Secret::new(new.value), &sealer, caller.actor(new.by.as_ref())).await?;
    Ok(Json((&run).into()))
}
