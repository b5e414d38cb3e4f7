//! Calls to a server's API.

use std::time::Duration;

use anyhow::Result;
use reqwest::{Method, RequestBuilder};
use serde::de::DeserializeOwned;
use stackturn_core::{Problem, Secret, report::Report};
use stackturn_server::http::{ErrorBody, api::RunView};

use crate::{args::Server, backend};

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    url: String,
    token: Secret,
}

impl Client {
    pub fn new(server: &Server) -> Result<Self> {
        let missing = || {
            Problem::usage(
                "there is no API token",
                "Set `STACKTURN_TOKEN`. A server without one saves it in `state/token` in its data folder.",
            )
        };
        let token =
            backend::known_token(server.token.as_ref(), server.data_dir.as_deref(), "token").ok_or_else(missing)?;
        let http = reqwest::Client::builder()
            .connect_timeout(Duration::from_secs(5))
            .timeout(Duration::from_secs(600))
            .build()?;
        Ok(Self { http, url: server.url.trim_end_matches('/').to_owned(), token })
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}/api/v1{path}", self.url)).bearer_auth(self.token.expose())
    }

    pub fn well_known(&self, name: &str) -> RequestBuilder {
        self.http.get(format!("{}/.well-known/{name}", self.url))
    }

    pub async fn send<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        let hint = "Start it with `stackturn serve`, or set `STACKTURN_URL`.";
        let response =
            request.send().await.map_err(|_| Problem::new(format!("cannot reach the server at {}", self.url), hint))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response.json().await?);
        }
        Err(match response.json::<ErrorBody>().await {
            Ok(body) if matches!(status.as_u16(), 400 | 401 | 404) => Problem::usage(body.error, body.hint),
            Ok(body) => Problem::new(body.error, body.hint),
            Err(_) => Problem::new(format!("{} answered {status}", self.url), hint),
        }
        .into())
    }

    /// Waits for the run, and returns it with its report.
    pub async fn ended(&self, started: &RunView) -> Result<(RunView, Report)> {
        self.copy_log(&started.id, true, &mut std::io::sink()).await?;
        let run = self.get(&format!("/runs/{}", started.id)).await?;
        let report: Option<Report> = self.get(&format!("/runs/{}/report", started.id)).await?;
        Ok((run, report.unwrap_or_default()))
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.send(self.request(Method::GET, path)).await
    }
}

/// The value of `--repo` as the server must get it, since that does not share our working folder.
pub fn repo_for_server(repo: &str) -> String {
    std::fs::canonicalize(repo).map_or(repo.to_owned(), |path| path.display().to_string())
}
