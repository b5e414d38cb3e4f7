//! Bearer tokens. The API's, the workers' and the laptops' open different routes.

use std::sync::Arc;

use axum::{
    extract::FromRequestParts,
    http::{HeaderMap, StatusCode, header, request::Parts},
};
use sha2::{Digest, Sha256};
use stackturn_core::{
    Secret,
    record::{VERSION, VERSION_HEADER},
};
use subtle::ConstantTimeEq;

use super::{
    App, Failure,
    caller::{Caller, forbidden},
};

/// A request with `STACKTURN_TOKEN`.
pub struct Admin;

/// A request with `STACKTURN_WORKER_TOKEN`, from a worker of this version.
pub struct Worker;

/// A request with `STACKTURN_LAPTOP_TOKEN`, which counts as the operator's on these routes, or with any API token.
pub struct Laptop(pub Caller);

pub fn is_token(given: &str, token: &Secret) -> bool {
    Sha256::digest(given.trim())[..].ct_eq(&Sha256::digest(token.expose())[..]).into()
}

pub fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, given) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(given)
}

pub fn has_bearer(headers: &HeaderMap, token: &Secret) -> bool {
    bearer(headers).is_some_and(|given| is_token(given, token))
}

fn check(parts: &Parts, token: &Secret, variable: &str) -> Result<(), Failure> {
    if has_bearer(&parts.headers, token) {
        return Ok(());
    }
    let hint = format!("Send the server's `{variable}` as `Authorization: Bearer`.");
    Err(Failure::new(StatusCode::UNAUTHORIZED, "the token is missing or wrong", hint))
}

impl FromRequestParts<Arc<App>> for Admin {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Failure> {
        match Caller::from_request_parts(parts, app).await?.token {
            None => Ok(Self),
            Some(_) => Err(forbidden("only the operator may do that", "Use the server's `STACKTURN_TOKEN`.")),
        }
    }
}

impl FromRequestParts<Arc<App>> for Worker {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Failure> {
        check(parts, &app.worker_token, "STACKTURN_WORKER_TOKEN")?;
        if parts.headers.get(VERSION_HEADER).is_none_or(|version| version != VERSION) {
            let hint = format!("Give the worker the server's Stackturn, which is {VERSION}.");
            return Err(Failure::new(
                StatusCode::PRECONDITION_FAILED,
                "this worker is of another version than the server",
                hint,
            ));
        }
        Ok(Self)
    }
}

impl FromRequestParts<Arc<App>> for Laptop {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Failure> {
        if app.laptop_token.as_ref().is_some_and(|token| has_bearer(&parts.headers, token)) {
            return Ok(Self(Caller::admin(app)));
        }
        Caller::from_request_parts(parts, app).await.map(Self)
    }
}
