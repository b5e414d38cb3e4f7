//! The job's OIDC tokens, which GitHub issues.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde::Deserialize;
use stackturn_core::{Problem, Timestamp, config::identity::Provider, oidc::Grant};
use stackturn_pipeline::identity::Issuer;

use crate::Job;

#[derive(Deserialize)]
struct Reply {
    value: String,
}

#[derive(Deserialize)]
struct Claims {
    exp: u64,
}

/// Only a job with `id-token: write` can ask for a token.
pub fn is_available(job: &Job) -> bool {
    !job.variable("ACTIONS_ID_TOKEN_REQUEST_URL").is_empty()
}

/// A token that the job's log masks, and how long it lasts.
pub async fn fetch(job: &Job, audience: &str) -> Result<(String, Duration)> {
    let client = reqwest::Client::builder().timeout(Duration::from_secs(20)).build()?;
    let request = client.get(job.variable("ACTIONS_ID_TOKEN_REQUEST_URL")).query(&[("audience", audience)]);
    let request = request.bearer_auth(job.variable("ACTIONS_ID_TOKEN_REQUEST_TOKEN"));
    let fetch = async { request.send().await?.error_for_status()?.json::<Reply>().await };
    let token = fetch.await.map_err(reqwest::Error::without_url).context("GitHub gave no OIDC token")?.value;
    job.workflow.command("add-mask", &token);
    let claims = token.split('.').nth(1).context("GitHub's OIDC token has no claims")?;
    let claims: Claims = serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(claims)?)?;
    let left = Timestamp(claims.exp.saturating_mul(1000)).since(SystemTime::now().into());
    Ok((token, left))
}

pub struct GitHubIssuer(pub Arc<Job>);

#[async_trait]
impl Issuer for GitHubIssuer {
    async fn grant(&self, providers: &[Provider]) -> Result<Grant> {
        if !is_available(&self.0) {
            let hint = "Give the job the permission `id-token: write`, which a fork's run never has.";
            bail!(Problem::usage("the stack's `identity` needs the job's OIDC token", hint));
        }
        let mut tokens = Vec::new();
        let mut life = Duration::MAX;
        for provider in providers {
            let (token, left) = fetch(&self.0, &provider.audience()).await?;
            tokens.push(token);
            life = life.min(left);
        }
        Ok(Grant::Tokens { tokens, life })
    }
}
