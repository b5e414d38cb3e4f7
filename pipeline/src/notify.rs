//! Posting one message to a receiver.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use hmac::{Hmac, KeyInit, Mac};
use reqwest::{Client, header, redirect};
use sha2::Sha256;
use stackturn_core::{
    Secret, Timestamp,
    notice::{Message, Undelivered},
};

const PATIENCE: Duration = Duration::from_secs(20);

/// Without what an editor has added.
fn value(secret: &Secret) -> &str {
    secret.expose().trim_start_matches('\u{feff}').trim()
}

/// As Standard Webhooks have it. The secret may hold several keys, so that one can be replaced with no gap.
fn signatures(keys: &Secret, message: &Message, seconds: u64) -> Result<String, Undelivered> {
    let malformed = || Undelivered::because("the key must be `whsec_` and then base64");
    let mut signatures = Vec::new();
    for key in value(keys).split_whitespace() {
        let key = BASE64_STANDARD.decode(key.trim_start_matches("whsec_")).map_err(|_| malformed())?;
        let mut mac = Hmac::<Sha256>::new_from_slice(&key).map_err(|_| malformed())?;
        mac.update(format!("{}.{seconds}.{}", message.id, message.body).as_bytes());
        signatures.push(format!("v1,{}", BASE64_STANDARD.encode(mac.finalize().into_bytes())));
    }
    if signatures.is_empty() { Err(malformed()) } else { Ok(signatures.join(" ")) }
}

/// The error's own text, and a reply's body, could hold the address.
fn unreached(error: &reqwest::Error) -> Undelivered {
    Undelivered::because(if error.is_builder() {
        "the secret is not an http or https address"
    } else if error.is_timeout() {
        "the receiver did not answer in time"
    } else {
        "the receiver cannot be reached"
    })
}

pub async fn post(
    address: &Secret,
    key: Option<&Secret>,
    message: &Message,
    now: Timestamp,
) -> Result<(), Undelivered> {
    let client = Client::builder().redirect(redirect::Policy::none()).timeout(PATIENCE).build();
    let seconds = now.0 / 1000;
    let mut request = client
        .map_err(|error| unreached(&error))?
        .post(value(address))
        .header(header::CONTENT_TYPE, "application/json")
        .header("webhook-id", &message.id)
        .header("webhook-timestamp", seconds);
    if let Some(key) = key {
        request = request.header("webhook-signature", signatures(key, message, seconds)?);
    }
    let reply = request.body(message.body.clone()).send().await.map_err(|error| unreached(&error))?;
    if reply.status().is_success() {
        return Ok(());
    }
    let asked = reply.headers().get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
    Err(Undelivered {
        why: format!("the receiver answered {}", reply.status()),
        status: Some(reply.status().as_u16()),
        retry_after: asked.map(Duration::from_secs),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_key_gives_a_signature() {
        let key = format!("whsec_{}", BASE64_STANDARD.encode([0; 32]));
        let message = Message { id: "a".into(), body: "{}".into() };
        let sign = |keys: String| signatures(&Secret::new(keys), &message, 1).ok();
        let expected = "v1,7pQGj+xZUVgTYlc8aPoGYfw/zdOW+b36csAshqdAFx0=";
        assert_eq!(sign(format!("\u{feff}{key}\r\n")).unwrap(), expected);
        assert_eq!(sign(format!("{key}\n{key}")).unwrap(), format!("{expected} {expected}"));
        assert_eq!([sign("not base64!".into()), sign(String::new())], [None, None]);
    }
}
