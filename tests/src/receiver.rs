//! A receiver of notifications. It checks signatures as Standard Webhooks describe, and refuses each first try.

use std::sync::{Arc, Mutex};

use axum::{
    Router,
    http::{HeaderMap, StatusCode},
    routing::post,
};
use base64::{Engine, prelude::BASE64_STANDARD};
use hmac::{Hmac, KeyInit, Mac};
use serde_json::Value;
use sha2::Sha256;
use tokio_util::task::AbortOnDropHandle;

use crate::{eventually, serve};

/// The secret part of its address.
pub const PATH: &str = "T0-the-hooks-secret-path";
const KEY: [u8; 32] = [7; 32];

pub struct Receiver {
    pub url: String,
    taken: Arc<Mutex<Vec<Value>>>,
    _server: AbortOnDropHandle<()>,
}

fn is_signed(headers: &HeaderMap, body: &str) -> bool {
    let header = |name: &str| headers.get(name).map_or("", |value| value.to_str().unwrap());
    let mut mac = Hmac::<Sha256>::new_from_slice(&KEY).unwrap();
    mac.update(format!("{}.{}.{body}", header("webhook-id"), header("webhook-timestamp")).as_bytes());
    header("webhook-signature") == format!("v1,{}", BASE64_STANDARD.encode(mac.finalize().into_bytes()))
}

impl Receiver {
    pub fn start() -> Self {
        let taken = Arc::new(Mutex::new(Vec::new()));
        let tried = Arc::new(Mutex::new(Vec::new()));
        let bodies = taken.clone();
        let receive = async move |headers: HeaderMap, body: String| {
            if !is_signed(&headers, &body) {
                return StatusCode::UNAUTHORIZED;
            }
            let mut tried = tried.lock().unwrap();
            if !tried.contains(&headers["webhook-id"]) {
                tried.push(headers["webhook-id"].clone());
                return StatusCode::TOO_MANY_REQUESTS;
            }
            bodies.lock().unwrap().push(serde_json::from_str(&body).unwrap());
            StatusCode::OK
        };
        let (url, server) = serve(Router::new().route(&format!("/{PATH}"), post(receive)));
        Self { url: format!("{url}/{PATH}"), taken, _server: server }
    }

    pub fn key(&self) -> String {
        format!("whsec_{}", BASE64_STANDARD.encode(KEY))
    }

    /// Waits for an event of this type, and returns its data.
    pub fn event(&self, kind: &str) -> Value {
        eventually(kind, || {
            let taken = self.taken.lock().unwrap();
            taken.iter().find(|body| body["type"] == kind).map(|body| body["data"].clone()).ok_or(format!("{taken:?}"))
        })
    }
}
