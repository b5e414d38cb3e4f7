//! `/api/v1`, and the types that it speaks.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{
        Path, Query, State,
        rejection::{JsonRejection, QueryRejection},
    },
    http::StatusCode,
    routing::{get, post},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stackturn_core::{StackRef, audit::Action, report::Report, run::Run, tokens::Permission};
pub use stackturn_engine::db::logs::LogPage;
use stackturn_engine::{context::Engine, db::run_lists::Filter, services::runs};
use stackturn_store::Sealer;

use super::{App, Failure, Shared, auth::Admin, caller::Caller};
pub use crate::run_view::RunView;
use crate::{
    Submission, overview,
    overview::{PoolView, StackPage},
    release,
    release::Release,
    review_stacks,
    review_stacks::ReviewStackView,
};

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct RunPage {
    pub runs: Vec<RunView>,
    /// Pass it as `after` for the next page.
    pub next: Option<String>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
pub struct Cursor {
    /// The `next` of the page before.
    pub after: Option<String>,
}

pub(super) fn routes() -> Router<Arc<App>> {
    Router::new()
        .route("/api/v1/runs", get(list).post(submit))
        .route("/api/v1/runs/{id}", get(show))
        .route("/api/v1/runs/{id}/report", get(report))
        .route("/api/v1/runs/{id}/log", get(log))
        .route("/api/v1/runs/{id}/cancel", post(cancel))
        .route("/api/v1/runs/{id}/release", post(release))
        .route("/api/v1/stacks", get(stacks))
        .route("/api/v1/review-stacks", get(review_stacks))
        .route("/api/v1/pools", get(pools))
        .route("/api/v1/openapi.json", get(|_: Caller| async { Json(super::openapi::document()) }))
}

pub(super) fn no_such_run(id: &str) -> Failure {
    Failure::new(
        StatusCode::NOT_FOUND,
        format!("there is no run `{id}`"),
        "`stackturn runs list` shows those that are kept.",
    )
}

pub(super) async fn find(engine: &Engine, id: &str) -> Result<Run, Failure> {
    engine.records.run(&id.parse().map_err(|_| no_such_run(id))?).await?.ok_or_else(|| no_such_run(id))
}

/// A run that the caller may not see does not exist.
pub(super) async fn visible(app: &App, caller: &Caller, id: &str) -> Result<Run, Failure> {
    let run = find(&app.engine, id).await?;
    if caller.can_see(&run.source.repo.key(), &run.stack.id).await? { Ok(run) } else { Err(no_such_run(id)) }
}

fn malformed(why: String) -> Failure {
    Failure::new(StatusCode::BAD_REQUEST, why, "`/api/v1/openapi.json` describes the requests.")
}

pub(super) type Body<T> = Result<Json<T>, JsonRejection>;
pub(super) type Fields<T> = Result<Query<T>, QueryRejection>;

pub(super) fn read_body<T>(body: Body<T>) -> Result<T, Failure> {
    body.map(|Json(value)| value).map_err(|rejection| malformed(rejection.body_text()))
}

pub(super) fn read_fields<T>(fields: Fields<T>) -> Result<T, Failure> {
    fields.map(|Query(value)| value).map_err(|rejection| malformed(rejection.body_text()))
}

async fn list(State(app): Shared, caller: Caller, filter: Fields<Filter>) -> Result<Json<RunPage>, Failure> {
    let (runs, next) = app.engine.records.list_runs(&read_fields(filter)?).await?;
    let runs = caller.visible(runs, |run| (run.source.repo.key(), run.stack.id.clone())).await?;
    Ok(Json(RunPage { runs: runs.iter().map(RunView::from).collect(), next }))
}

async fn submit(
    State(app): Shared,
    caller: Caller,
    body: Body<Submission>,
) -> Result<(StatusCode, Json<RunView>), Failure> {
    let submission = read_body(body)?;
    if caller.token.is_some() {
        let repo = crate::submit::repo_at(&app.engine, &submission.repo).await?;
        let stack = StackRef { id: submission.stack.clone(), dir: submission.dir.clone().unwrap_or_default() };
        caller.check(Permission::to_submit(submission.op), &repo, &stack).await?;
    }
    let run = crate::submit(&app.engine, &submission, caller.actor(None), &Sealer::new(&app.worker_token)).await?;
    Ok((StatusCode::ACCEPTED, Json((&run).into())))
}

async fn show(State(app): Shared, caller: Caller, Path(id): Path<String>) -> Result<Json<RunView>, Failure> {
    Ok(Json((&visible(&app, &caller, &id).await?).into()))
}

async fn report(State(app): Shared, caller: Caller, Path(id): Path<String>) -> Result<Json<Option<Report>>, Failure> {
    Ok(Json(app.engine.records.report(&visible(&app, &caller, &id).await?).await?))
}

async fn log(
    State(app): Shared,
    caller: Caller,
    Path(id): Path<String>,
    Query(query): Query<Cursor>,
) -> Result<Json<LogPage>, Failure> {
    Ok(Json(app.engine.records.log_page(&visible(&app, &caller, &id).await?, query.after.unwrap_or_default()).await?))
}

async fn cancel(State(app): Shared, caller: Caller, Path(id): Path<String>) -> Result<Json<RunView>, Failure> {
    let run = visible(&app, &caller, &id).await?;
    caller.check_cancel(run.op().changes_state(), &run.source.repo, &run.stack).await?;
    runs::cancel(&app.engine, &run, &caller.actor(None)).await?;
    Ok(Json((&visible(&app, &caller, &id).await?).into()))
}

async fn release(
    State(app): Shared,
    caller: Caller,
    Path(id): Path<String>,
    body: Result<Option<Json<Release>>, JsonRejection>,
) -> Result<(StatusCode, Json<RunView>), Failure> {
    let Json(wanted) = body.map_err(|rejection| malformed(rejection.body_text()))?.unwrap_or_default();
    let held = visible(&app, &caller, &id).await?;
    caller.check(Permission::Release, &held.source.repo, &held.stack).await?;
    let actor = caller.actor(None);
    let refusal = app.engine.entry_by(Action::Refusal, &actor).about(&held);
    let run = app.engine.audit_refusal(release::release(&app.engine, &held, &wanted, actor).await, refusal).await?;
    Ok((StatusCode::ACCEPTED, Json((&run).into())))
}

pub(crate) async fn stacks(
    State(app): Shared,
    caller: Caller,
    Query(cursor): Query<Cursor>,
) -> Result<Json<StackPage>, Failure> {
    let (stack_records, next) = overview::stack_records(&app.engine, cursor.after.as_deref()).await?;
    let stack_records = caller.visible(stack_records, |record| (record.repo.key(), record.stack.id.clone())).await?;
    Ok(Json(StackPage { stacks: overview::stack_views(&app.engine, stack_records, &app.tables).await?, next }))
}

async fn pools(State(app): Shared, _: Admin) -> Result<Json<Vec<PoolView>>, Failure> {
    Ok(Json(overview::pool_views(&app.engine).await?))
}

async fn review_stacks(State(app): Shared, _: Admin) -> Result<Json<Vec<ReviewStackView>>, Failure> {
    Ok(Json(review_stacks::views(&app.engine.records).await?))
}
