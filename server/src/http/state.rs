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
    stack_record::{Snapshot, StackRecord},
    text::quoted,
};
use stackturn_engine::services::state::endings;
use stackturn_store::Sealer;

use super::{
    App, Failure, Shared,
    api::{Body, Fields, RunView, find, no_such_run, read_body, read_fields},
    auth::Admin,
};
use crate::{
    delivery::api_actor,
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

async fn record(app: &App, wanted: &OneStack) -> Result<StackRecord, Failure> {
    let mut records =
        history::matching(&app.engine, &*app.inventory().await?, &wanted.stack, wanted.repo.as_ref()).await?;
    if records.len() != 1 {
        let names: Vec<_> =
            records.iter().map(|record| format!("{} in {}", record.stack.id, record.repo.key())).collect();
        let cause = format!("`{}` means {}", wanted.stack, quoted(&names));
        return Err(Problem::usage(cause, "Name one stack, with `--repo` if need be.").into());
    }
    let found = records.remove(0);
    Ok(app.engine.records.stack_record(&found.repo, &found.stack).await?)
}

async fn rehearse(State(app): Shared, _: Admin, body: Body<NewRehearsal>) -> Result<Json<Vec<RunView>>, Failure> {
    let new = read_body(body)?;
    let runs = state::rehearse(&app.engine, &record(&app, &new.of).await?, &new).await?;
    Ok(Json(runs.iter().map(RunView::from).collect()))
}

async fn edit(State(app): Shared, _: Admin, body: Body<NewEdit>) -> Result<Json<RunView>, Failure> {
    let new = read_body(body)?;
    let mut rehearsals = Vec::new();
    for id in &new.rehearsals {
        rehearsals.push(find(&app.engine, id.as_str()).await?);
    }
    Ok(Json((&state::edit(&app.engine, &rehearsals, new.by.as_ref()).await?).into()))
}

async fn snapshots(State(app): Shared, _: Admin, fields: Fields<OneStack>) -> Result<Json<Vec<Snapshot>>, Failure> {
    Ok(Json(endings::snapshots(&app.engine, &record(&app, &read_fields(fields)?).await?).await?))
}

async fn snapshot(
    State(app): Shared,
    _: Admin,
    Path(id): Path<String>,
    fields: Fields<OneStack>,
) -> Result<impl IntoResponse, Failure> {
    let record = record(&app, &read_fields(fields)?).await?;
    let id = id.parse().map_err(|_| no_such_run(&id))?;
    Ok((
        [(header::CONTENT_TYPE, "application/json")],
        endings::snapshot(&app.engine, &record.repo, &record.stack, &id).await?,
    ))
}

async fn encrypt(State(app): Shared, _: Admin, body: Body<NewSecret>) -> Result<Json<RunView>, Failure> {
    let new = read_body(body)?;
    let record = record(&app, &new.of).await?;
    let sealer = Sealer::new(&app.worker_token);
    let run =
        state::encrypt(&app.engine, &record, &Secret::new(new.value), &sealer, api_actor(new.by.as_ref())).await?;
    Ok(Json((&run).into()))
}
