//! Requests: timeouts, retries, conditional reads and paging. Only what cannot create anything is ever repeated.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, bail};
use reqwest::{
    Method, StatusCode,
    header::{self, HeaderMap},
};
use serde::de::DeserializeOwned;
use serde_json::Value;
use stackturn_core::{Problem, RepoName, Timestamp};
use tokio::{
    sync::OnceCell,
    time::{Instant, sleep},
};

use crate::{
    ApiError, Auth,
    auth::{As, Bearer, Credentials, Tokens},
    budget::{Budget, Kind, Priority, Quota},
    error::Hints,
    etags::KnownReplies,
};

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_TRIES: u64 = 3;
const MAX_PAGES: usize = 100;
/// Later versions leave out a pull request's merge commit.
const API_VERSION: &str = "2022-11-28";
pub(crate) const GRAPHQL: &str = "/graphql";

pub struct GitHub {
    http: reqwest::Client,
    api_url: String,
    pub(crate) credentials: Credentials,
    /// Check runs of this workflow run count as our own.
    pub workflow_run: Option<String>,
    /// Whose comments a token writes.
    pub(crate) login: OnceCell<String>,
    memory: Mutex<Memory>,
}

#[derive(Default)]
pub(crate) struct Memory {
    pub tokens: Tokens,
    /// By installation.
    pub budgets: HashMap<Option<u64>, Budget>,
    known: KnownReplies,
}

pub(crate) struct Request {
    method: Method,
    /// With its query.
    path: String,
    body: Option<Value>,
}

#[derive(Clone)]
pub(crate) struct Reply {
    /// The method and the path, for errors.
    pub request: String,
    pub body: Arc<[u8]>,
    /// The query that gives the next page.
    pub next_page: Option<String>,
}

impl Request {
    pub fn get(path: String) -> Self {
        Self { method: Method::GET, path, body: None }
    }

    pub fn write(method: Method, path: String, body: impl Into<Option<Value>>) -> Self {
        Self { method, path, body: body.into() }
    }

    fn kind(&self) -> Kind {
        match self.method {
            Method::POST if self.path != GRAPHQL => Kind::Create,
            Method::PATCH => Kind::Edit,
            _ => Kind::Read,
        }
    }

    fn describe(&self) -> String {
        format!("{} {}", self.method, self.path.split('?').next().unwrap_or_default())
    }
}

impl Reply {
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_slice(&self.body).with_context(|| format!("cannot read GitHub's reply to {}", self.request))
    }
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

fn number(headers: &HeaderMap, name: &str) -> Option<u64> {
    text(headers, name)?.parse().ok()
}

fn quota(headers: &HeaderMap) -> Option<Quota> {
    let reset = Timestamp(number(headers, "x-ratelimit-reset")?.saturating_mul(1000));
    let until_reset = reset.since(SystemTime::now().into()).min(Duration::from_secs(3600));
    Some(Quota {
        limit: number(headers, "x-ratelimit-limit")?,
        remaining: number(headers, "x-ratelimit-remaining")?,
        resets: Instant::now() + until_reset + Duration::from_secs(1),
    })
}

fn hints(headers: &HeaderMap) -> Hints {
    let used_up = quota(headers).filter(|quota| quota.remaining == 0);
    let until_reset = used_up.map(|quota| quota.resets.saturating_duration_since(Instant::now()));
    Hints {
        wait: number(headers, "retry-after").map(Duration::from_secs).or(until_reset),
        permissions: text(headers, "x-accepted-github-permissions").map(str::to_owned),
    }
}

/// Only the query is taken from the link, so a token never follows one to another host.
fn next_page(headers: &HeaderMap) -> Option<String> {
    let link = text(headers, "link")?.split(',').find(|link| link.contains("rel=\"next\""))?;
    Some(link.split_once('?')?.1.split('>').next()?.to_owned())
}

impl GitHub {
    /// `api_url` is `https://api.github.com`, or `https://HOST/api/v3` for Enterprise Server. The usual proxy
    /// variables apply.
    pub fn new(api_url: &str, auth: Auth) -> Result<Self> {
        if !url::Url::parse(api_url).is_ok_and(|url| url.has_host()) {
            let hint = "Set `STACKTURN_GITHUB_API_URL` to `https://HOST/api/v3`.";
            bail!(Problem::usage(format!("`{api_url}` is not a URL"), hint));
        }
        Ok(Self {
            http: reqwest::Client::builder().user_agent("stackturn").timeout(TIMEOUT).build()?,
            api_url: api_url.trim_end_matches('/').to_owned(),
            credentials: Credentials::read(auth)?,
            workflow_run: None,
            login: OnceCell::new(),
            memory: Mutex::default(),
        })
    }

    pub(crate) fn memory(&self) -> MutexGuard<'_, Memory> {
        self.memory.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn bulk_wait(&self, repo: &RepoName) -> Duration {
        let memory = self.memory();
        let Some(installation) = memory.tokens.installations.get(repo) else { return Duration::ZERO };
        let budget = memory.budgets.get(&Some(*installation));
        budget.map_or(Duration::ZERO, |budget| budget.wait(Kind::Create, Priority::Bulk, Instant::now()))
    }

    pub(crate) async fn send(&self, who: As<'_>, request: &Request) -> Result<Reply> {
        let mut tries = 0;
        loop {
            tries += 1;
            let bearer = self.bearer(who).await?;
            self.take_turn(bearer.installation, request).await?;
            let error = match self.exchange(&bearer, request).await {
                Ok(reply) => return Ok(reply),
                Err(error) => error,
            };
            // After a rate limit or a 401 nothing was done, so even a POST may be repeated.
            let may_repeat = match error.downcast_ref::<ApiError>() {
                Some(ApiError { retry_after: Some(wait), .. }) => {
                    let until = Instant::now() + *wait;
                    self.memory().budgets.entry(bearer.installation).or_default().refused(request.kind(), until);
                    *wait <= TIMEOUT
                }
                Some(ApiError { status: 401, .. }) if bearer.installation.is_some() => {
                    self.memory().tokens.issued.clear();
                    true
                }
                Some(ApiError { status: ..500, .. }) => false,
                _ => request.kind() == Kind::Read,
            };
            if !may_repeat || tries == MAX_TRIES {
                return Err(error);
            }
            sleep(Duration::from_millis(200 * tries)).await;
        }
    }

    /// Sits out a short wait. A long one is the caller's to schedule.
    async fn take_turn(&self, installation: Option<u64>, request: &Request) -> Result<()> {
        // Other programs share a token's quota, and would use up whatever we left of it.
        let priority = if installation.is_some() { Priority::of_this_task() } else { Priority::Urgent };
        let deadline = Instant::now() + TIMEOUT;
        loop {
            let now = Instant::now();
            let wait = {
                let mut memory = self.memory();
                let budget = memory.budgets.entry(installation).or_default();
                let wait = budget.wait(request.kind(), priority, now);
                if wait.is_zero() {
                    budget.spend(request.kind(), now);
                    return Ok(());
                }
                wait
            };
            if now + wait > deadline {
                let message = format!("it was not sent, since the rate limit leaves no room for {}s", wait.as_secs());
                bail!(ApiError { status: 429, request: request.describe(), message, retry_after: Some(wait) });
            }
            sleep(wait).await;
        }
    }

    fn url(&self, path: &str) -> String {
        match self.api_url.strip_suffix("/v3") {
            Some(api) if path == GRAPHQL => format!("{api}{path}"),
            _ => format!("{}{path}", self.api_url),
        }
    }

    /// One request.
    pub(crate) async fn exchange(&self, bearer: &Bearer, request: &Request) -> Result<Reply> {
        let key = (bearer.installation, request.path.clone());
        let is_get = request.method == Method::GET;
        let known = if is_get { self.memory().known.get(&key) } else { None };
        let mut builder = self
            .http
            .request(request.method.clone(), self.url(&request.path))
            .bearer_auth(bearer.token.expose().trim())
            .header(header::ACCEPT, "application/vnd.github+json")
            .header("x-github-api-version", API_VERSION);
        if let Some((etag, _)) = &known {
            builder = builder.header(header::IF_NONE_MATCH, etag);
        }
        if let Some(body) = &request.body {
            builder = builder.json(body);
        }
        let unreachable = |error: reqwest::Error| {
            anyhow::Error::new(error.without_url()).context(format!("cannot reach GitHub for {}", request.describe()))
        };
        let response = builder.send().await.map_err(unreachable)?;
        let status = response.status();
        let headers = response.headers().clone();
        let body = response.bytes().await.map_err(unreachable)?;
        // GraphQL has a quota of its own.
        if let Some(quota) = quota(&headers)
            && request.path != GRAPHQL
        {
            self.memory().budgets.entry(bearer.installation).or_default().quota = Some(quota);
        }
        if let (StatusCode::NOT_MODIFIED, Some((_, reply))) = (status, known) {
            return Ok(reply);
        }
        if !status.is_success() {
            bail!(ApiError::read(request.describe(), status.as_u16(), &body, hints(&headers)));
        }
        let reply = Reply { request: request.describe(), body: body[..].into(), next_page: next_page(&headers) };
        if is_get && let Some(etag) = text(&headers, "etag") {
            self.memory().known.keep(key, etag.to_owned(), reply.clone());
        }
        Ok(reply)
    }

    /// Every item of a list, or as many pages as it takes for `enough` to say so of one.
    pub(crate) async fn pages<P: DeserializeOwned + Into<Vec<T>>, T>(
        &self,
        who: As<'_>,
        path: &str,
        enough: impl Fn(&T) -> bool + Send,
    ) -> Result<Vec<T>> {
        const PAGE: usize = 100;
        let (route, query) = path.split_once('?').unwrap_or((path, ""));
        let mut query = format!("per_page={PAGE}&{query}").trim_end_matches('&').to_owned();
        let mut items = Vec::new();
        for _ in 0..MAX_PAGES {
            let path = format!("{route}?{query}");
            let reply = self.send(who, &Request::get(path.clone())).await?;
            let page: Vec<T> = reply.parse::<P>()?.into();
            // A last page that is full keeps its ETag when the list grows, and only its link would tell.
            if page.len() >= PAGE && reply.next_page.is_none() {
                self.memory().known.forget(&path);
            }
            let is_done = page.iter().any(&enough);
            items.extend(page);
            match reply.next_page {
                Some(next) if !is_done => query = next,
                _ => return Ok(items),
            }
        }
        // The App's deliveries come newest first, so those that were read are the ones that matter.
        if matches!(who, As::App) { Ok(items) } else { bail!("{route} has more than {MAX_PAGES} pages") }
    }
}
