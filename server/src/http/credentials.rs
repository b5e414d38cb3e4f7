//! The routes for tokens, and those of the issuer.

use std::{sync::Arc, time::Duration};

use axum::{
    Json, Router,
    extract::{Path, State},
    routing::{get, post},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use stackturn_core::{
    Timestamp,
    tokens::{Rights, Token},
};
use stackturn_engine::services::issuer::{self, keys};

use super::{
    App, Failure, Shared,
    api::{Body, read_body},
    auth::Admin,
    caller::{Caller, forbidden},
};
use crate::tokens::{self, IssuedToken, NewToken};

type Reply<T> = Result<Json<T>, Failure>;

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rotation {
    /// After how many seconds the new key takes over.
    pub after: u32,
    /// It takes over at once, and the old keys are withdrawn.
    #[serde(default)]
    pub revoke: bool,
}

pub(super) fn routes() -> Router<Arc<App>> {
    Router::new()
        .route("/.well-known/openid-configuration", get(discovery))
        .route("/.well-known/jwks.json", get(published_keys))
        .route("/api/v1/issuer/rotations", post(rotate))
        .route("/api/v1/tokens", get(list).post(create))
        .route("/api/v1/tokens/{id}/revoke", post(revoke))
}

async fn discovery(State(app): Shared) -> Reply<Value> {
    Ok(Json(issuer::discovery(&app.engine)?))
}

async fn published_keys(State(app): Shared) -> Reply<Value> {
    issuer::discovery(&app.engine)?;
    Ok(Json(keys::published(&app.engine).await?))
}

async fn rotate(State(app): Shared, _: Admin, body: Body<Rotation>) -> Reply<Timestamp> {
    let wanted = read_body(body)?;
    let actor = Caller::admin(&app).actor(None);
    Ok(Json(keys::rotate(&app.engine, Duration::from_secs(wanted.after.into()), wanted.revoke, &actor).await?))
}

/// `None` for the operator, who has the say on all tokens.
fn owner(caller: &Caller) -> Result<Option<&str>, Failure> {
    if caller.token.is_some() && caller.login().is_none() {
        return Err(forbidden("a named token cannot list or revoke tokens", "Use the server's `STACKTURN_TOKEN`."));
    }
    Ok(caller.login())
}

async fn list(State(app): Shared, caller: Caller) -> Reply<Vec<Token>> {
    Ok(Json(tokens::list(&app.engine, owner(&caller)?).await?))
}

async fn create(State(app): Shared, _: Admin, body: Body<NewToken>) -> Reply<IssuedToken> {
    let new = read_body(body)?;
    let actor = Caller::admin(&app).actor(None);
    Ok(Json(
        tokens::create(&app.engine, &new.name, Rights::Limited(new.scope), Duration::from_secs(new.lasts), &actor)
            .await?,
    ))
}

async fn revoke(State(app): Shared, caller: Caller, Path(id): Path<String>) -> Reply<Token> {
    Ok(Json(tokens::revoke(&app.engine, &id, owner(&caller)?, &caller.actor(None)).await?))
}
