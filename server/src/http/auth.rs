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

use super::{App, Failure};

/// A request with `STACKTURN_TOKEN`.
pub struct Admin;

/// A request with `STACKTURN_WORKER_TOKEN`, from a worker of this version.
pub struct Worker;

/// A request with `STACKTURN_LAPTOP_TOKEN` or `STACKTURN_TOKEN`.
pub struct Laptop;

pub fn is_token(given: &str, token: &Secret) -> bool {
    Sha256::digest(given.trim())[..].ct_eq(&Sha256::digest(token.expose())[..]).into()
}

pub fn has_bearer(headers: &HeaderMap, token: &Secret) -> bool {
    let given = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    given.is_some_and(|(scheme, given)| scheme.eq_ignore_ascii_case("bearer") && is_token(given, token))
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
        check(parts, &app.token, "STACKTURN_TOKEN").map(|()| Self)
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
        let as_admin = check(parts, &app.token, "STACKTURN_TOKEN");
        match &app.laptop_token {
            Some(token) if as_admin.is_err() => check(parts, token, "STACKTURN_LAPTOP_TOKEN").map(|()| Self),
            _ => as_admin.map(|()| Self),
        }
    }
}
