//! Making, finding and revoking personal and named tokens. The store has only a digest of each.

use std::time::Duration;

use anyhow::{Result, bail};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stackturn_core::{
    Problem,
    audit::{Action, Entry},
    digest,
    record::Record,
    run::Actor,
    tokens::{Rights, Scope, Token},
};
use stackturn_engine::Engine;
use stackturn_lock::random_id;
use subtle::ConstantTimeEq;

const PREFIX: &str = "stackturn_";
const MAX_PERSONAL: usize = 20;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Stored {
    token: Token,
    digest: String,
}

impl Record for Stored {
    const KIND: &'static str = "api-token";
    const LISTED: bool = true;
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewToken {
    pub name: String,
    pub scope: Scope,
    /// For how many seconds it works.
    pub lasts: u64,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct IssuedToken {
    pub token: Token,
    /// It is given only this once.
    pub secret: String,
}

/// Those that have not expired. With `owner`, only that person's.
pub async fn list(engine: &Engine, owner: Option<&str>) -> Result<Vec<Token>> {
    let store = &engine.records.store;
    let mut tokens = Vec::new();
    for (id, Stored { token, .. }) in store.list::<Stored>("").await? {
        if token.expires <= engine.clock.now() {
            store.remove::<Stored>(&id).await?;
        } else if owner.is_none() || token.owner() == owner {
            tokens.push(token);
        }
    }
    tokens.sort_by_key(|token| token.created);
    Ok(tokens)
}

async fn audit(engine: &Engine, by: &Actor, token: &Token, deed: &str) -> Result<()> {
    // Its scope may name stacks that the trail's reader cannot see.
    let owner = token.owner().map(|login| format!(" of `{login}`")).unwrap_or_default();
    let detail = format!("The token `{}` ({}){owner} was {deed}.", token.name, token.id);
    engine.records.audit(&Entry { detail, ..engine.entry_by(Action::Token, by) }).await
}

pub async fn create(engine: &Engine, name: &str, rights: Rights, life: Duration, by: &Actor) -> Result<IssuedToken> {
    let token = Token::new(random_id()[..12].to_owned(), name, rights, life, engine.clock.now())?;
    if token.owner().is_some() && list(engine, token.owner()).await?.len() >= MAX_PERSONAL {
        bail!(Problem::usage(format!("you have {MAX_PERSONAL} tokens already"), "Revoke one first."));
    }
    let secret = format!("{PREFIX}{}_{}{}", token.id, random_id(), random_id());
    audit(engine, by, &token, &format!("made, and lasts until {}", token.expires)).await?;
    engine.records.store.create(&token.id, &Stored { token: token.clone(), digest: digest([&secret]) }).await?;
    Ok(IssuedToken { token, secret })
}

/// With `owner`, only that person's can be revoked.
pub async fn revoke(engine: &Engine, id: &str, owner: Option<&str>, by: &Actor) -> Result<Token> {
    let missing = || Problem::usage(format!("there is no token `{id}`"), "`stackturn tokens list` shows the ids.");
    let token = list(engine, owner).await?.into_iter().find(|token| token.id == id).ok_or_else(missing)?;
    engine.records.store.remove::<Stored>(id).await?;
    audit(engine, by, &token, "revoked").await?;
    Ok(token)
}

/// `None` for a secret that is wrong, revoked or expired.
pub async fn find(engine: &Engine, secret: &str) -> Result<Option<Token>> {
    let named = secret.strip_prefix(PREFIX).and_then(|rest| rest.split_once('_'));
    let Some((id, _)) = named.filter(|(id, _)| id.len() == 12) else { return Ok(None) };
    let Some(stored) = engine.records.store.get::<Stored>(id).await? else { return Ok(None) };
    let is_right = bool::from(stored.digest.as_bytes().ct_eq(digest([secret]).as_bytes()));
    Ok((is_right && engine.clock.now() < stored.token.expires).then_some(stored.token))
}
