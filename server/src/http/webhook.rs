//! `POST /webhook`: verify, store, and only then answer 202.

use std::time::Duration;

use axum::{
    body::Bytes,
    extract::{State, rejection::BytesRejection},
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
};
use stackturn_github::webhook;

use super::{App, Failure, Shared};
use crate::intake;

/// GitHub gives up after ten seconds.
const DEADLINE: Duration = Duration::from_secs(8);

pub async fn receive(State(app): Shared, headers: HeaderMap, body: Result<Bytes, BytesRejection>) -> Response {
    let response = take(&app, &headers, body).await.map(|answer| (StatusCode::ACCEPTED, answer)).into_response();
    app.metrics.webhook(response.status().as_u16());
    response
}

async fn take(app: &App, headers: &HeaderMap, body: Result<Bytes, BytesRejection>) -> Result<&'static str, Failure> {
    let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let Some(secret) = &app.webhook_secret else {
        return Err(Failure::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "this server takes no webhooks",
            "Set up the GitHub App and `STACKTURN_WEBHOOK_SECRET`.",
        ));
    };
    let body = body.map_err(|rejection| {
        Failure::new(rejection.status(), "the body is cut short or over 25 MB", "Send it whole.")
    })?;
    if !webhook::verify(secret, &body, header("x-hub-signature-256")) {
        return Err(Failure::new(
            StatusCode::UNAUTHORIZED,
            "the signature is missing or wrong",
            "Give the App and `STACKTURN_WEBHOOK_SECRET` the same secret.",
        ));
    }
    let malformed = |error: anyhow::Error| {
        Failure::new(
            StatusCode::BAD_REQUEST,
            format!("{error:#}"),
            "Set the webhook's content type to `application/json`.",
        )
    };
    let Some((repo, event)) = webhook::parse(header("x-github-event"), &body).map_err(malformed)? else {
        return Ok("ignored\n");
    };
    let stored =
        tokio::time::timeout(DEADLINE, intake::accept(&app.engine, header("x-github-delivery"), repo, event)).await?;
    // Whatever went wrong, it was not the sender's fault.
    let stored = stored.map_err(|error| anyhow::anyhow!("cannot store the delivery: {error:#}"))?;
    Ok(if stored { "stored\n" } else { "ignored: the repository is not in STACKTURN_REPOS\n" })
}
