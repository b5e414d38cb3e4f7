//! What lies below octocrab: the proxy, the rate budget, retries and conditional reads.
//!
//! Only what cannot create anything is ever repeated.

use crate::sharing::{self, Turns};
use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use http::{
    HeaderValue, Method, StatusCode,
    header::{self, HeaderMap},
};
use http_body_util::{BodyExt, Full};
use octocrab::{AuthState, OctoBody, Octocrab, OctocrabBuilder};
use stackturn_core::Timestamp;
use tokio::time::{Instant, sleep};

use crate::{
    ApiError,
    budget::{Budget, Kind, Priority, Quota},
    error::{Failure, Hints},
    etags::{KnownReplies, Reply},
};

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_TRIES: u64 = 3;
/// Later versions leave out a pull request's merge commit.
const API_VERSION: &str = "2022-11-28";
const GRAPHQL: &str = "/graphql";

pub(crate) struct Transport {
    http: reqwest::Client,
    api_url: String,
    memory: Mutex<Memory>,
}

#[derive(Default)]
pub(crate) struct Memory {
    /// By installation.
    pub budgets: HashMap<Option<u64>, Budget>,
    pub known: KnownReplies,
    turns: Turns,
    /// The installations whose tokens GitHub has refused to issue or to take. The App may have been installed anew.
    pub doubted: HashSet<u64>,
}

struct Request {
    method: Method,
    /// With its query. The host is always ours, so a token never goes to another.
    path: String,
    headers: HeaderMap,
    body: Bytes,
}

impl Request {
    async fn read(request: http::Request<OctoBody>) -> Self {
        let (parts, body) = request.into_parts();
        let body = body.collect().await.expect("octocrab has the whole body in memory").to_bytes();
        let path = parts.uri.path_and_query().map_or("/", |path| path.as_str()).to_owned();
        Self { method: parts.method, path, headers: parts.headers, body }
    }

    fn asks_for_token(&self) -> bool {
        self.path.starts_with("/app/installations/") && self.path.ends_with("/access_tokens")
    }

    fn kind(&self) -> Kind {
        match self.method {
            Method::POST if self.path != GRAPHQL && !self.asks_for_token() => Kind::Create,
            Method::PATCH => Kind::Edit,
            _ => Kind::Read,
        }
    }

    fn describe(&self) -> String {
        format!("{} {}", self.method, self.path.split('?').next().unwrap_or_default())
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

fn respond(status: StatusCode, reply: Reply) -> http::Response<Full<Bytes>> {
    let mut response = http::Response::new(Full::new(reply.body));
    *response.status_mut() = status;
    if let Some(link) = reply.link {
        response.headers_mut().insert(header::LINK, link);
    }
    response
}

impl Transport {
    /// The usual proxy variables apply.
    pub fn new(api_url: &str) -> reqwest::Result<Self> {
        Ok(Self {
            http: reqwest::Client::builder().user_agent("stackturn").timeout(TIMEOUT).build()?,
            api_url: api_url.trim_end_matches('/').to_owned(),
            memory: Mutex::default(),
        })
    }

    /// A client whose requests count against this installation's budget. It needs a running tokio.
    pub fn client(self: &Arc<Self>, installation: Option<u64>, auth: AuthState) -> Octocrab {
        let transport = self.clone();
        let service = tower::service_fn(move |request| transport.clone().serve(installation, request));
        let Ok(client) = OctocrabBuilder::new_empty().with_service(service).with_auth(auth).build();
        client
    }

    pub fn memory(&self) -> MutexGuard<'_, Memory> {
        self.memory.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn serve(
        self: Arc<Self>,
        installation: Option<u64>,
        request: http::Request<OctoBody>,
    ) -> Result<http::Response<Full<Bytes>>, Failure> {
        let request = Request::read(request).await;
        // An installation's client asks for its token as the App.
        let payer = installation.filter(|_| !request.asks_for_token());
        let result = match sharing::of_this_task() {
            Some(since) if request.method == Method::GET => self.share(payer, &request, since).await,
            _ => self.send(payer, &request).await,
        };
        match result {
            Ok(reply) => Ok(respond(StatusCode::OK, reply)),
            // At this, octocrab gets a new token and asks once more.
            Err(Failure::Answered(ApiError { status: 401, message, .. })) if payer.is_some() => {
                self.memory().doubted.extend(payer);
                let body = serde_json::json!({"message": message}).to_string().into();
                Ok(respond(StatusCode::UNAUTHORIZED, Reply { body, link: None, asked: Instant::now() }))
            }
            Err(failure) => {
                if let Some(id) = installation.filter(|_| request.asks_for_token()) {
                    self.memory().doubted.insert(id);
                }
                Err(failure)
            }
        }
    }

    /// A read, for which any reply will do that was asked for at `since` or later.
    async fn share(&self, installation: Option<u64>, request: &Request, since: Instant) -> Result<Reply, Failure> {
        let key = (installation, request.path.clone());
        let turn = self.memory().turns.of(&key);
        // In an outage, nobody should sit out the tries of all those ahead.
        let _turn = tokio::time::timeout(sharing::PACE * 3, turn.lock()).await;
        let known = self.memory().known.get(&key);
        if let Some((_, reply)) = known {
            if reply.asked >= since {
                return Ok(reply);
            }
            let is_busy = self.memory().budgets.entry(installation).or_default().has_many_reads(Instant::now());
            if is_busy {
                tokio::time::sleep_until(reply.asked + sharing::PACE).await;
            }
        }
        self.send(installation, request).await
    }

    async fn send(&self, installation: Option<u64>, request: &Request) -> Result<Reply, Failure> {
        let mut tries = 0;
        loop {
            tries += 1;
            // A limit on the App's own requests, such as redeliveries, must not stop every installation.
            if !request.asks_for_token() {
                self.take_turn(installation, request).await?;
            }
            let failure = match self.exchange(installation, request).await {
                Ok(reply) => return Ok(reply),
                Err(failure) => failure,
            };
            let may_repeat = match &failure {
                // After a rate limit nothing was done, so even a POST may be repeated.
                Failure::Answered(ApiError { retry_after: Some(wait), .. }) => {
                    let until = Instant::now() + *wait;
                    self.memory().budgets.entry(installation).or_default().refused(request.kind(), until);
                    *wait <= TIMEOUT && !request.asks_for_token()
                }
                Failure::Answered(ApiError { status: ..500, .. }) => false,
                Failure::Answered(_) | Failure::Unreachable { .. } => request.kind() == Kind::Read,
            };
            if !may_repeat || tries == MAX_TRIES {
                return Err(failure);
            }
            sleep(Duration::from_millis(200 * tries)).await;
        }
    }

    /// Sits out a short wait. A long one is the caller's to schedule.
    async fn take_turn(&self, installation: Option<u64>, request: &Request) -> Result<(), ApiError> {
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
                return Err(ApiError { status: 429, request: request.describe(), message, retry_after: Some(wait) });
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
    async fn exchange(&self, installation: Option<u64>, request: &Request) -> Result<Reply, Failure> {
        let key = (installation, request.path.clone());
        let is_get = request.method == Method::GET;
        let known = if is_get { self.memory().known.get(&key) } else { None };
        let mut headers = request.headers.clone();
        headers.insert(header::ACCEPT, HeaderValue::from_static("application/vnd.github+json"));
        headers.insert("x-github-api-version", HeaderValue::from_static(API_VERSION));
        let mut builder = self.http.request(request.method.clone(), self.url(&request.path)).headers(headers);
        if let Some((etag, _)) = &known {
            builder = builder.header(header::IF_NONE_MATCH, etag);
        }
        let unreachable =
            |error: reqwest::Error| Failure::Unreachable { request: request.describe(), source: error.without_url() };
        let asked = Instant::now();
        let response = builder.body(request.body.clone()).send().await.map_err(unreachable)?;
        let status = response.status();
        let headers = response.headers().clone();
        let body = response.bytes().await.map_err(unreachable)?;
        // GraphQL has a quota of its own.
        if let Some(quota) = quota(&headers)
            && request.path != GRAPHQL
        {
            self.memory().budgets.entry(installation).or_default().quota = Some(quota);
        }
        if let (StatusCode::NOT_MODIFIED, Some((etag, reply))) = (status, known) {
            let reply = Reply { asked, ..reply };
            self.memory().known.keep(key, etag, reply.clone());
            return Ok(reply);
        }
        if !status.is_success() {
            return Err(ApiError::read(request.describe(), status.as_u16(), &body, hints(&headers)).into());
        }
        let reply = Reply { body, link: headers.get(header::LINK).cloned(), asked };
        if is_get && let Some(etag) = text(&headers, "etag") {
            self.memory().known.keep(key, etag.to_owned(), reply.copied());
        }
        Ok(reply)
    }
}
