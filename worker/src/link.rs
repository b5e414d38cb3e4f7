//! A separate worker's calls to the server.

use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use reqwest::{Client, Response, StatusCode, header::CONTENT_TYPE};
use serde::Deserialize;
use stackturn_core::{
    Problem, RunId, Secret,
    oidc::Grant,
    record::{VERSION, VERSION_HEADER},
    rules::recheck::Moment,
    run::{Ending, PullId, Repo, SubmoduleGrant},
};
use stackturn_queue::link::Link;

#[derive(Deserialize)]
struct Refusal {
    error: String,
    hint: String,
}

pub struct HttpLink {
    client: Client,
    url: String,
    token: Option<Secret>,
}

impl HttpLink {
    pub fn new(url: &str, token: Option<Secret>) -> Result<Self> {
        let client = Client::builder().connect_timeout(Duration::from_secs(3)).build()?;
        Ok(Self { client, url: url.trim_end_matches('/').to_owned(), token })
    }

    async fn post(&self, path: &str, body: &str, patience: u64) -> Result<Response> {
        let refused =
            || Problem::usage("the server does not know this worker", "Give both the same `STACKTURN_WORKER_TOKEN`.");
        let request = self.client.post(format!("{}/api/v1/worker/{path}", self.url));
        let request = request.bearer_auth(self.token.as_ref().ok_or_else(refused)?.expose());
        let request =
            request.header(VERSION_HEADER, VERSION).header(CONTENT_TYPE, "application/json").body(body.to_owned());
        let response = request.timeout(Duration::from_secs(patience)).send().await;
        let response =
            response.with_context(|| format!("cannot reach the server at {} (`STACKTURN_URL`)", self.url))?;
        match response.status() {
            StatusCode::UNAUTHORIZED => Err(refused().into()),
            StatusCode::PRECONDITION_FAILED | StatusCode::BAD_REQUEST => {
                let refusal: Refusal = response.json().await?;
                Err(Problem::new(refusal.error, refusal.hint).into())
            }
            status if status.is_success() => Ok(response),
            status => {
                Err(anyhow::anyhow!("the server answered {status}: {}", response.text().await.unwrap_or_default()))
            }
        }
    }
}

#[async_trait]
impl Link for HttpLink {
    async fn changed(&self, run: &RunId) {
        if let Err(error) = self.post(&format!("runs/{run}/changed"), "", 3).await {
            tracing::warn!("{error:#}");
        }
    }

    async fn token(&self, run: &RunId, ticket: &str) -> Result<Secret> {
        Ok(Secret::new(self.post(&format!("runs/{run}/token"), ticket, 30).await?.text().await?))
    }

    async fn submodule(&self, run: &RunId, ticket: &str, repo: &Repo) -> Result<SubmoduleGrant> {
        let body = serde_json::json!({"ticket": ticket, "repo": repo}).to_string();
        Ok(self.post(&format!("runs/{run}/submodule"), &body, 30).await?.json().await?)
    }

    async fn identity(&self, run: &RunId, ticket: &str) -> Result<Grant> {
        Ok(self.post(&format!("runs/{run}/identity"), ticket, 120).await?.json().await?)
    }

    async fn closed(&self, pulls: &[PullId]) -> Result<Vec<PullId>> {
        Ok(self.post("closed", &serde_json::to_string(pulls)?, 10).await?.json().await?)
    }

    async fn recheck(&self, run: &RunId, ticket: &str, moment: Moment) -> Result<Option<Ending>> {
        let body = serde_json::json!({"ticket": ticket, "moment": moment}).to_string();
        Ok(self.post(&format!("runs/{run}/recheck"), &body, 120).await?.json().await?)
    }
}
