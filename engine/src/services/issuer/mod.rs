//! The server as an OpenID Connect issuer for its runs.

pub mod keys;

use std::time::Duration;

use anyhow::Result;
use jsonwebtoken::{Algorithm, Header};
use serde_json::{Value, json};
use stackturn_core::{
    Problem,
    config::identity::Stage,
    oidc::{self, Claims, Grant},
    rules::recheck::Moment,
    run::Run,
};
use stackturn_lock::random_id;

use super::recheck;
use crate::{Engine, context::settings::IssuerSettings};

/// For a verifier whose clock is behind ours.
const SKEW: u64 = 30;

fn settings(engine: &Engine) -> Result<&IssuerSettings, Problem> {
    engine.issuer.get().ok_or_else(|| {
        Problem::usage(
            "the server has no address to issue tokens under",
            "Give it `STACKTURN_URL` or `STACKTURN_ISSUER`.",
        )
    })
}

/// Ten minutes, by default.
fn token_life(engine: &Engine) -> Duration {
    engine.settings.lease * 20
}

pub fn discovery(engine: &Engine) -> Result<Value> {
    let url = &settings(engine)?.url;
    Ok(json!({
        "issuer": url,
        "jwks_uri": format!("{url}/.well-known/jwks.json"),
        // No one signs in here, but some verifiers want the key.
        "authorization_endpoint": "urn:stackturn:none",
        "response_types_supported": ["id_token"],
        "subject_types_supported": ["public"],
        "id_token_signing_alg_values_supported": ["RS256"],
        "claims_supported": [
            "iss", "sub", "aud", "iat", "nbf", "exp", "jti", "repository", "repository_id", "stack", "dir", "stage",
            "operation", "commit", "pull_request", "actor", "run",
        ],
    }))
}

/// The repository's present name, and the id that outlasts it.
async fn repository(engine: &Engine, run: &Run) -> Result<(String, String)> {
    let repo = &run.source.repo;
    let Some(key) = &repo.github else { return Ok((repo.key(), oidc::id_of_url(&repo.key()))) };
    if let Some(known) = engine.records.named(key).await? {
        return Ok((known.name.to_string(), known.id.to_string()));
    }
    let found = engine.sources.forge()?.repository(key).await?;
    Ok((found.full_name.to_string(), found.id.to_string()))
}

/// The caller has checked that it is the run's present attempt which asks.
pub async fn grant(engine: &Engine, run: &Run) -> Result<Grant> {
    let stage = oidc::stage(&run.kind);
    // Once Pulumi is at work, a token that ran out would leave the stack half changed.
    if stage != Stage::Preview
        && !run.reached_applying()
        && let Some(ending) = Box::pin(recheck::under_lock(engine, run, Moment::AtLock)).await?
    {
        return Ok(Grant::Refused(ending));
    }
    let (repository, repository_id) = repository(engine, run).await?;
    let (kid, key) = keys::signing_key(engine).await?;
    let header = Header { kid: Some(kid), ..Header::new(Algorithm::RS256) };
    let now = engine.clock.now().0 / 1000;
    let life = token_life(engine);
    let mut tokens = Vec::new();
    for provider in run.settings.identity.providers(stage) {
        let claims = Claims {
            iss: settings(engine)?.url.clone(),
            sub: oidc::subject_of(&repository_id, run),
            aud: provider.audience(),
            iat: now - SKEW,
            nbf: now - SKEW,
            exp: now + life.as_secs(),
            jti: random_id(),
            repository: repository.clone(),
            repository_id: repository_id.clone(),
            stack: run.stack.id.clone(),
            dir: run.stack.dir.clone(),
            stage,
            operation: run.op().to_string(),
            commit: run.source.head.clone(),
            pull_request: run.pulls.first().map(u64::to_string).unwrap_or_default(),
            actor: run.actor.to_string(),
            run: run.id.clone(),
        };
        tokens.push(jsonwebtoken::encode(&header, &claims, &key)?);
    }
    Ok(Grant::Tokens { tokens, life })
}
