//! The issuer's signing keys. The store has them sealed, so that all servers share them and nothing else can use them.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use aws_lc_rs::{
    encoding::AsDer,
    rsa::{KeyPair, KeySize},
};
use base64::{Engine as _, prelude::BASE64_STANDARD};
use jsonwebtoken::{Algorithm, EncodingKey, jwk::Jwk};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stackturn_core::{
    Timestamp,
    audit::{Action, Entry},
    record::Record,
    run::Actor,
};

use super::{settings, token_life};
use crate::Engine;

const ID: &str = "app";

/// In the order in which they take over.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Keys(Vec<Key>);

impl Record for Keys {
    const KIND: &'static str = "signing-keys";
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Key {
    id: String,
    /// As a JWK.
    public: Value,
    sealed: String,
    signs_from: Timestamp,
}

async fn new_key(engine: &Engine, signs_from: Timestamp) -> Result<Key> {
    let pair = tokio::task::spawn_blocking(|| KeyPair::generate(KeySize::Rsa2048)).await?;
    let der = pair.and_then(|pair| pair.as_der()).map_err(|_| anyhow!("cannot make a signing key"))?;
    let pem =
        format!("-----BEGIN PRIVATE KEY-----\n{}\n-----END PRIVATE KEY-----\n", BASE64_STANDARD.encode(der.as_ref()));
    let id = stackturn_lock::random_id();
    let mut public =
        serde_json::to_value(Jwk::from_encoding_key(&EncodingKey::from_rsa_pem(pem.as_bytes())?, Algorithm::RS256)?)?;
    public["kid"] = json!(id);
    public["use"] = json!("sig");
    Ok(Key { sealed: settings(engine)?.sealer.seal(&id, &pem)?, id, public, signs_from })
}

impl Keys {
    /// Drops those whose last token has expired.
    fn retire(&mut self, now: Timestamp, token_life: Duration) {
        let present = self.0.iter().rposition(|key| key.signs_from.plus(token_life * 2) <= now);
        self.0.drain(..present.unwrap_or(0));
    }

    /// The newest whose time has come, of those that this server can open.
    fn signer(&self, engine: &Engine) -> Option<(String, EncodingKey)> {
        let sealer = &settings(engine).ok()?.sealer;
        let mut due = self
            .0
            .iter()
            .rev()
            .filter(|key| key.signs_from <= engine.clock.now().plus(Duration::from_secs(super::SKEW)));
        let (id, pem) = due.find_map(|key| Some((key.id.clone(), sealer.open(&key.id, &key.sealed).ok()?)))?;
        Some((id, EncodingKey::from_rsa_pem(pem.expose().as_bytes()).ok()?))
    }
}

async fn audit(engine: &Engine, actor: &Actor, key: &Key, more: &str) -> Result<()> {
    let detail = format!("The key `{}` signs from {} on.{more}", key.id, key.signs_from);
    engine.records.audit(&Entry { detail, ..engine.entry_by(Action::SigningKey, actor) }).await
}

/// It makes a key if there is none that it can sign with, as at first and after a change of `STACKTURN_TOKEN`.
async fn keys(engine: &Engine) -> Result<Keys> {
    let store = &engine.records.store;
    let keys: Keys = store.get(ID).await?.unwrap_or_default();
    if keys.signer(engine).is_some() {
        return Ok(keys);
    }
    let key = new_key(engine, engine.clock.now()).await?;
    let add = |stored: &mut Option<Keys>| {
        let keys = stored.get_or_insert_default();
        if keys.signer(engine).is_none() {
            // One that is yet to take over is sealed with the old token too.
            keys.0.retain(|other| other.signs_from <= key.signs_from);
            keys.0.push(key.clone());
        }
        keys.clone()
    };
    let keys = store.update(ID, add).await?;
    if keys.0.contains(&key) {
        audit(engine, &Actor::stackturn(), &key, "").await?;
    }
    Ok(keys)
}

pub(super) async fn signing_key(engine: &Engine) -> Result<(String, EncodingKey)> {
    keys(engine).await?.signer(engine).context("no signing key can be opened")
}

/// As a JWK set.
pub async fn published(engine: &Engine) -> Result<Value> {
    let mut keys = keys(engine).await?;
    keys.retire(engine.clock.now(), token_life(engine));
    Ok(json!({"keys": keys.0.iter().map(|key| &key.public).collect::<Vec<_>>()}))
}

/// Publishes a new key at once, which signs only after `delay`, when verifiers have fetched it. With `revokes`, the
/// others are withdrawn, and their tokens with them. Returns when it takes over.
pub async fn rotate(engine: &Engine, delay: Duration, revokes: bool, actor: &Actor) -> Result<Timestamp> {
    keys(engine).await?;
    let now = engine.clock.now();
    let key = new_key(engine, if revokes { now } else { now.plus(delay) }).await?;
    audit(engine, actor, &key, if revokes { " All others are withdrawn." } else { "" }).await?;
    let add = |keys: &mut Keys| {
        keys.retire(now, token_life(engine));
        keys.0.retain(|other| {
            !revokes && other.id != key.id && other.signs_from <= now.plus(Duration::from_secs(super::SKEW))
        });
        keys.0.push(key.clone());
    };
    engine.records.store.edit(ID, add).await?;
    Ok(key.signs_from)
}
