//! The routes of `/api/v1` for freezes.
//!
//! A glob would also cover stacks that are yet to come. So any token but the operator's freezes each stack by its name.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::State,
    routing::{get, post},
};
use stackturn_core::{Problem, stack_record::StackRecord, tokens::Permission};
use stackturn_engine::db::freezes::ServerFreeze;

use super::{
    App, Failure, Shared,
    api::{Body, read_body},
    caller::Caller,
};
use crate::{
    freeze_scope,
    freezes::{self, FreezeView, NewFreeze, Unfreeze},
};

type Reply = Result<Json<Vec<FreezeView>>, Failure>;

pub(super) fn routes() -> Router<Arc<App>> {
    Router::new().route("/api/v1/freezes", get(list).post(freeze)).route("/api/v1/freezes/lift", post(unfreeze))
}

async fn list(State(app): Shared, caller: Caller) -> Reply {
    let mut shown = Vec::new();
    for view in freezes::list(&app.engine).await? {
        if caller.token.is_none() || caller.stacks(&app, &view.freeze.stacks, view.freeze.repo.as_ref()).await.is_ok() {
            shown.push(view);
        }
    }
    Ok(Json(shown))
}

async fn meant(
    app: &App,
    caller: &Caller,
    stacks: &[String],
    repo: Option<&String>,
) -> Result<Vec<StackRecord>, Failure> {
    let mut records = Vec::new();
    for glob in freeze_scope::globs(stacks) {
        records.extend(caller.stacks(app, &glob, repo).await?);
    }
    if records.is_empty() {
        return Err(Problem::usage("no stack is named", "Name the stacks, or give a glob.").into());
    }
    Ok(records)
}

async fn freeze(State(app): Shared, caller: Caller, body: Body<NewFreeze>) -> Reply {
    let wanted = read_body(body)?;
    let actor = caller.actor(wanted.by.as_ref());
    if caller.token.is_none() {
        freezes::freeze(&app.engine, &wanted, &actor).await?;
        return list(State(app), caller).await;
    }
    let records = meant(&app, &caller, &wanted.stacks, wanted.repo.as_ref()).await?;
    for record in &records {
        caller.check(Permission::Freeze, &record.repo, &record.stack).await?;
    }
    for record in records {
        let one =
            NewFreeze { stacks: vec![record.stack.id.to_string()], repo: Some(record.repo.key()), ..wanted.clone() };
        freezes::freeze(&app.engine, &one, &actor).await?;
    }
    list(State(app), caller).await
}

async fn unfreeze(State(app): Shared, caller: Caller, body: Body<Unfreeze>) -> Reply {
    let wanted = read_body(body)?;
    let actor = caller.actor(wanted.by.as_ref());
    if caller.token.is_none() {
        freezes::unfreeze(&app.engine, &wanted, &actor).await?;
        return list(State(app), caller).await;
    }
    let all = app.engine.records.freezes().await?.0;
    let mut lifted = Vec::new();
    for record in meant(&app, &caller, &wanted.stacks, wanted.repo.as_ref()).await? {
        let is_its_own =
            |set: &&ServerFreeze| set.stacks == record.stack.id.as_str() && set.repo == Some(record.repo.key());
        for set in all.iter().filter(is_its_own).filter(|set| !set.freeze.is_over(app.engine.clock.now())) {
            caller.check_lift(&set.freeze, &set.by, &record).await?;
            lifted.push(set.clone());
        }
    }
    if lifted.is_empty() {
        return Err(Problem::usage(
            "none of those stacks has a freeze of its own",
            "Only the operator lifts one that covers many.",
        )
        .into());
    }
    freezes::lift(&app.engine, &lifted, &actor).await?;
    list(State(app), caller).await
}
