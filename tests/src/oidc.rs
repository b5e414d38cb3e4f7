//! A stand-in for the runner's OIDC endpoint. Its tokens end after three seconds, where GitHub's end after five minutes.

use std::time::{SystemTime, UNIX_EPOCH};

use axum::{
    Json, Router,
    extract::RawQuery,
    http::{HeaderMap, StatusCode},
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

const REQUEST_TOKEN: &str = "the-jobs-request-token";

async fn issue(RawQuery(query): RawQuery, headers: HeaderMap) -> Result<Json<Value>, StatusCode> {
    if headers.get("authorization").is_none_or(|given| *given != format!("Bearer {REQUEST_TOKEN}")) {
        return Err(StatusCode::UNAUTHORIZED);
    }
    let query = query.unwrap_or_default();
    let audience = query.strip_prefix("api-version=2.0&audience=").ok_or(StatusCode::BAD_REQUEST)?;
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
    let claims = BASE64_URL_SAFE_NO_PAD.encode(json!({"aud": audience, "exp": now + 3}).to_string());
    Ok(Json(json!({"value": format!("e30.{claims}.{}", stackturn_lock::random_id())})))
}

pub fn audience_of(token: &str) -> String {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1).unwrap()).unwrap();
    serde_json::from_slice::<Value>(&claims).unwrap()["aud"].as_str().unwrap().to_owned()
}

/// The variables of a job that has `id-token: write`.
pub fn start() -> ([(&'static str, String); 2], AbortOnDropHandle<()>) {
    let (url, server) = crate::serve(Router::new().fallback(issue));
    let variables = [
        ("ACTIONS_ID_TOKEN_REQUEST_URL", format!("{url}/token?api-version=2.0")),
        ("ACTIONS_ID_TOKEN_REQUEST_TOKEN", REQUEST_TOKEN.to_owned()),
    ];
    (variables, server)
}
