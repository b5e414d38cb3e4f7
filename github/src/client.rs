//! The client, and its reads and writes of the replies that octocrab's own models are too strict for.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use octocrab::{FromResponse, Octocrab, Page};
use serde::de::DeserializeOwned;
use serde_json::Value;
use stackturn_core::{Problem, RepoName};
use tokio::{sync::OnceCell, time::Instant};

use crate::{
    Auth,
    auth::Accounts,
    budget::{Kind, Priority},
    error::explain,
    transport::Transport,
};

const PAGE: usize = 100;
const MAX_PAGES: usize = 100;

pub struct GitHub {
    pub(crate) transport: Arc<Transport>,
    pub(crate) accounts: Accounts,
    /// Check runs of this workflow run count as our own.
    pub workflow_run: Option<String>,
    /// Whose comments a token writes.
    pub(crate) login: OnceCell<String>,
}

/// As much of a list as was read.
pub(crate) struct Listed<T> {
    pub items: Vec<T>,
    pub is_cut: bool,
}

/// A page, also of the two lists whose field octocrab does not know.
struct AnyPage<T>(Page<T>);

impl<T: DeserializeOwned> FromResponse for AnyPage<T> {
    async fn from_response<B>(response: http::Response<B>) -> octocrab::Result<Self>
    where
        B: http_body::Body<Data = Bytes, Error = octocrab::Error> + Send,
    {
        let (parts, body) = response.into_parts();
        let mut body = body.collect().await?.to_bytes();
        if let Ok(inner) = serde_json::from_slice::<InnerList>(&body) {
            body = Value::Array(inner.items).to_string().into();
        }
        let body = Full::new(body).map_err(|never| match never {});
        Page::from_response(http::Response::from_parts(parts, body)).await.map(Self)
    }
}

#[derive(serde::Deserialize)]
struct InnerList {
    #[serde(rename = "check_runs", alias = "statuses")]
    items: Vec<Value>,
}

pub(crate) async fn read<T: FromResponse>(client: &Octocrab, path: &str) -> Result<T> {
    match client.get(path, None::<&()>).await {
        Err(error @ (octocrab::Error::Json { .. } | octocrab::Error::Serde { .. })) => {
            Err(explain(error).context(format!("GET {path} failed")))
        }
        other => other.map_err(explain),
    }
}

impl GitHub {
    /// `api_url` is `https://api.github.com`, or `https://HOST/api/v3` for Enterprise Server. The usual proxy
    /// variables apply.
    pub fn new(api_url: &str, auth: Auth) -> Result<Self> {
        if !url::Url::parse(api_url).is_ok_and(|url| url.has_host()) {
            let hint = "Set `STACKTURN_GITHUB_API_URL` to `https://HOST/api/v3`.";
            bail!(Problem::usage(format!("`{api_url}` is not a URL"), hint));
        }
        let transport = Arc::new(Transport::new(api_url)?);
        Ok(Self {
            accounts: Accounts::new(transport.clone(), auth)?,
            transport,
            workflow_run: None,
            login: OnceCell::new(),
        })
    }

    pub(crate) fn bulk_wait(&self, repo: &RepoName) -> Duration {
        let Some(installation) = self.accounts.known_installation(repo) else { return Duration::ZERO };
        let memory = self.transport.memory();
        let budget = memory.budgets.get(&Some(installation));
        budget.map_or(Duration::ZERO, |budget| budget.wait(Kind::Create, Priority::Bulk, Instant::now()))
    }

    pub(crate) async fn get<T: DeserializeOwned>(&self, repo: &RepoName, path: &str) -> Result<T> {
        read(&*self.accounts.for_repo(repo).await?, &format!("/repos/{repo}{path}")).await
    }

    pub(crate) async fn post<T: DeserializeOwned>(&self, repo: &RepoName, path: &str, body: &Value) -> Result<T> {
        self.accounts.for_repo(repo).await?.post(format!("/repos/{repo}{path}"), Some(body)).await.map_err(explain)
    }

    pub(crate) async fn patch<T: DeserializeOwned>(&self, repo: &RepoName, path: &str, body: &Value) -> Result<T> {
        self.accounts.for_repo(repo).await?.patch(format!("/repos/{repo}{path}"), Some(body)).await.map_err(explain)
    }

    pub(crate) async fn list<T: DeserializeOwned>(&self, repo: &RepoName, path: &str) -> Result<Vec<T>> {
        self.whole_list(&*self.accounts.for_repo(repo).await?, &format!("/repos/{repo}{path}")).await
    }

    pub(crate) async fn whole_list<T: DeserializeOwned>(&self, client: &Octocrab, path: &str) -> Result<Vec<T>> {
        let listed = self.pages(client, path, |_| false).await?;
        if listed.is_cut {
            bail!("{path} has more than {MAX_PAGES} pages");
        }
        Ok(listed.items)
    }

    /// Reads a list's pages until `enough` says so of an item.
    pub(crate) async fn pages<T: DeserializeOwned>(
        &self,
        client: &Octocrab,
        path: &str,
        enough: impl Fn(&T) -> bool + Send,
    ) -> Result<Listed<T>> {
        let (route, query) = path.split_once('?').unwrap_or((path, ""));
        let mut query = format!("per_page={PAGE}&{query}").trim_end_matches('&').to_owned();
        let mut items = Vec::new();
        for _ in 0..MAX_PAGES {
            let path = format!("{route}?{query}");
            let AnyPage(page) = read::<AnyPage<T>>(client, &path).await?;
            // A last page that is full keeps its ETag when the list grows, and only its link would tell.
            if page.items.len() >= PAGE && page.next.is_none() {
                self.transport.memory().known.forget(&path);
            }
            let is_done = page.items.iter().any(&enough);
            items.extend(page.items);
            match page.next {
                // On Enterprise Server the link's path starts with `/api/v3`, which the transport adds itself.
                Some(next) if !is_done => query = next.query().context("a link to a page has no query")?.to_owned(),
                _ => return Ok(Listed { items, is_cut: false }),
            }
        }
        Ok(Listed { items, is_cut: true })
    }
}
