//! Requests through octocrab: authentication, timeouts, paging and rate limits.
//!
//! Octocrab's own retries repeat POSTs, so they are compiled out. We repeat only what cannot create anything.

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, bail};
use http::{HeaderMap, HeaderValue, Method, header};
use octocrab::Octocrab;
use serde_json::{Value, json};
use stackturn_core::{Problem, RepoName, Secret, Timestamp};
use tokio::time::{Instant, sleep, timeout};

const TIMEOUT: Duration = Duration::from_secs(10);
/// Installation tokens last an hour.
const TOKEN_LIFE: Duration = Duration::from_secs(40 * 60);
const MAX_PAGES: usize = 100;

pub enum Auth {
    App {
        id: u64,
        key: Secret,
    },
    /// A workflow's or a person's token.
    Token(Secret),
}

#[derive(Debug, thiserror::Error)]
#[error("GitHub answered {status} to {request}: {message}")]
pub struct ApiError {
    pub status: u16,
    pub request: String,
    pub message: String,
    /// Set when a rate limit was hit.
    pub retry_after: Option<Duration>,
}

impl ApiError {
    /// The status of a refusal that asking again will not change.
    pub fn refusal(error: &anyhow::Error) -> Option<u16> {
        let refused = |error: &&Self| (400..500).contains(&error.status) && error.retry_after.is_none();
        error.downcast_ref::<Self>().filter(refused).map(|error| error.status)
    }
}

pub struct GitHub {
    /// Signs as the App, for the few calls that need that.
    app: Option<(u64, Octocrab)>,
    plain: Octocrab,
    token: Option<Secret>,
    /// Check runs of this workflow run count as our own.
    pub workflow_run: Option<String>,
    memory: Mutex<Memory>,
}

#[derive(Default)]
pub(crate) struct Memory {
    installations: HashMap<RepoName, u64>,
    tokens: HashMap<(u64, Option<RepoName>), (Secret, Instant)>,
    /// Until when each installation must keep quiet.
    limited: HashMap<Option<u64>, Instant>,
    pub quota: Option<u64>,
    pub login: Option<String>,
}

/// Who a request is made as.
#[derive(Clone, Copy)]
pub(crate) enum As<'a> {
    App,
    Repo(&'a RepoName),
}

impl GitHub {
    /// `api_url` is `https://api.github.com`, or `https://HOST/api/v3` for Enterprise Server.
    pub fn new(api_url: &str, auth: Auth) -> Result<Self> {
        let builder = || {
            let bad_url = |_| {
                Problem::usage(
                    format!("`{api_url}` is not a URL"),
                    "Set `STACKTURN_GITHUB_API_URL` to `https://HOST/api/v3`.",
                )
            };
            Octocrab::builder()
                .set_connect_timeout(Some(TIMEOUT))
                .base_uri(api_url.trim_end_matches('/'))
                .map_err(bad_url)
        };
        let (app, token) = match auth {
            Auth::Token(token) => (None, Some(token)),
            Auth::App { id, key } => {
                // Variables often hold the key with its line breaks written out.
                let key = jsonwebtoken::EncodingKey::from_rsa_pem(key.expose().replace("\\n", "\n").trim().as_bytes());
                let key = key.map_err(|_| {
                    Problem::usage(
                        "the App's key is not an RSA private key in PEM form",
                        "Use the `.pem` file from the App's settings page.",
                    )
                })?;
                (Some((id, builder()?.app(id.into(), key).build()?)), None)
            }
        };
        Ok(Self { app, plain: builder()?.build()?, token, workflow_run: None, memory: Mutex::default() })
    }

    pub(crate) fn memory(&self) -> MutexGuard<'_, Memory> {
        self.memory.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn app_id(&self) -> Option<u64> {
        self.app.as_ref().map(|(id, _)| *id)
    }

    /// The installation, and its token for all of its repositories or, read-only, for this one.
    pub(crate) async fn token(&self, repo: &RepoName, read_only: bool) -> Result<(Option<u64>, Secret)> {
        if let Some(token) = &self.token {
            return Ok((None, token.clone()));
        }
        let known = self.memory().installations.get(repo).copied();
        let installation = match known {
            Some(id) => id,
            None => self.exchange(None, Method::GET, &format!("/repos/{repo}/installation"), None).await?.0["id"]
                .as_u64()
                .context("no installation")?,
        };
        let key = (installation, read_only.then(|| repo.clone()));
        if let Some((token, _)) = self.memory().tokens.get(&key).filter(|(_, made)| made.elapsed() < TOKEN_LIFE) {
            return Ok((Some(installation), token.clone()));
        }
        let scope = if read_only {
            json!({"repositories": [repo.name()], "permissions": {"contents": "read"}})
        } else {
            json!({})
        };
        self.memory().installations.remove(repo);
        let (reply, _) = self
            .exchange(None, Method::POST, &format!("/app/installations/{installation}/access_tokens"), Some(&scope))
            .await?;
        let token = Secret::new(reply["token"].as_str().context("GitHub gave no token")?);
        let mut memory = self.memory();
        memory.installations.insert(repo.clone(), installation);
        memory.tokens.insert(key, (token.clone(), Instant::now()));
        Ok((Some(installation), token))
    }

    pub(crate) async fn request(
        &self,
        who: As<'_>,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<(Value, HeaderMap)> {
        let mut tries = 0;
        loop {
            tries += 1;
            let (installation, token) = match who {
                As::App => (None, None),
                As::Repo(repo) => {
                    self.token(repo, false).await.map(|(installation, token)| (installation, Some(token)))?
                }
            };
            let quiet =
                self.memory().limited.get(&installation).map(|until| until.saturating_duration_since(Instant::now()));
            match quiet {
                Some(wait) if wait > TIMEOUT => {
                    bail!(ApiError {
                        status: 429,
                        request: format!("{method} {path}"),
                        message: "rate limited".into(),
                        retry_after: Some(wait)
                    })
                }
                wait => sleep(wait.unwrap_or_default()).await,
            }
            let error = match self.exchange(token.as_ref(), method.clone(), path, body).await {
                Ok(reply) => return Ok(reply),
                Err(error) => error,
            };
            // After a rate limit or a 401 nothing was done, so even a POST may be repeated.
            let again = match error.downcast_ref::<ApiError>() {
                Some(ApiError { retry_after: Some(wait), .. }) => {
                    self.memory().limited.insert(installation, Instant::now() + *wait);
                    true
                }
                Some(ApiError { status: 401, .. }) if installation.is_some() => {
                    self.memory().tokens.clear();
                    true
                }
                Some(ApiError { status: ..500, .. }) => false,
                _ => method == Method::GET,
            };
            if !again || tries == 3 {
                return Err(error);
            }
            sleep(Duration::from_millis(200 * tries)).await;
        }
    }

    /// One request, as the App when there is no `token`.
    async fn exchange(
        &self,
        token: Option<&Secret>,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<(Value, HeaderMap)> {
        let described = format!("{method} {}", path.split('?').next().unwrap_or(path));
        let mut request =
            http::Request::builder().method(method).uri(path).header(header::ACCEPT, "application/vnd.github+json");
        let crab = match token {
            Some(token) => {
                let mut value = HeaderValue::try_from(format!("Bearer {}", token.expose().trim()))
                    .context("the GitHub token holds odd characters")?;
                value.set_sensitive(true);
                request = request.header(header::AUTHORIZATION, value);
                &self.plain
            }
            None => &self.app.as_ref().context("only a GitHub App can make this request")?.1,
        };
        let send = async {
            let response = crab.execute(crab.build_request(request, body)?).await?;
            let (status, headers) = (response.status(), response.headers().clone());
            Ok::<_, octocrab::Error>((status, headers, crab.body_to_string(response).await?))
        };
        let reply =
            timeout(TIMEOUT, send).await.with_context(|| format!("GitHub did not answer {described} in time"))?;
        // Octocrab's errors print a backtrace after their first line.
        let (status, headers, text) = reply.map_err(|error| {
            anyhow::anyhow!(
                "cannot reach GitHub for {described}: {}",
                error.to_string().lines().next().unwrap_or_default()
            )
        })?;
        let number = |name: &str| headers.get(name)?.to_str().ok()?.parse::<u64>().ok();
        if let Some(remaining) = number("x-ratelimit-remaining") {
            self.memory().quota = Some(remaining);
        }
        let json: Value = serde_json::from_str(&text).unwrap_or_default();
        if status.is_success() {
            return Ok((json, headers));
        }
        let message = json["message"].as_str().unwrap_or("no message").to_owned();
        let until_reset = number("x-ratelimit-reset").filter(|_| number("x-ratelimit-remaining") == Some(0));
        let until_reset =
            until_reset.map(|reset| Timestamp(reset * 1000).since(SystemTime::now().into()) + Duration::from_secs(1));
        let unspecified = (status == 429 || message.contains("rate limit")).then_some(Duration::from_secs(60));
        let retry_after = number("retry-after").map(Duration::from_secs).or(until_reset).or(unspecified);
        let retry_after = retry_after
            .filter(|_| matches!(status.as_u16(), 403 | 429))
            .map(|wait| wait.min(Duration::from_secs(3600)));
        bail!(ApiError { status: status.as_u16(), request: described, message, retry_after })
    }

    /// Every item of a list, until `enough` says so of one. `field` names the list inside each page, if it is inside.
    pub(crate) async fn pages(
        &self,
        who: As<'_>,
        path: &str,
        field: Option<&str>,
        enough: impl Fn(&Value) -> bool + Send,
    ) -> Result<Vec<Value>> {
        let (route, query) =
            path.split_once('?').map_or((path, String::new()), |(route, query)| (route, format!("{query}&")));
        let (mut items, mut query) = (Vec::new(), format!("{query}per_page=100"));
        for _ in 0..MAX_PAGES {
            let (mut page, headers) = self.request(who, Method::GET, &format!("{route}?{query}"), None).await?;
            let Value::Array(page) = field.map_or(page.clone(), |field| page[field].take()) else {
                bail!("GitHub sent no list for {route}")
            };
            let done = page.iter().any(&enough);
            items.extend(page);
            // Only the query is taken from the link, so a token never follows one to another host.
            let links = headers.get(header::LINK).and_then(|links| links.to_str().ok()).unwrap_or_default();
            let next = links
                .split(',')
                .find(|link| link.contains("rel=\"next\""))
                .and_then(|link| link.split_once('?')?.1.split('>').next());
            match next {
                Some(next) if !done => query = next.to_owned(),
                _ => return Ok(items),
            }
        }
        // The App's deliveries come newest first, so those that were read are the ones that matter.
        if matches!(who, As::App) { Ok(items) } else { bail!("{route} has more than {MAX_PAGES} pages") }
    }
}
