//! Who a request is made as: the App itself, one of its installations, or the holder of a token.

use std::{
    collections::HashMap,
    time::{Duration, SystemTime},
};

use anyhow::{Result, bail};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use reqwest::Method;
use serde_json::json;
use stackturn_core::{Problem, RepoName, Secret, Timestamp};
use tokio::time::Instant;

use crate::{
    GitHub,
    client::Request,
    replies::{AccessToken, Identified},
};

/// Installation tokens last an hour.
const TOKEN_LIFE: Duration = Duration::from_secs(40 * 60);

pub enum Auth {
    App {
        id: u64,
        key: Secret,
    },
    /// A workflow's, an App's or a person's token.
    Token(Secret),
}

pub(crate) enum Credentials {
    App { id: u64, key: EncodingKey },
    Token(Secret),
}

#[derive(Clone, Copy)]
pub(crate) enum As<'a> {
    App,
    Installation(u64),
    Repo(&'a RepoName),
}

pub(crate) struct Bearer {
    pub installation: Option<u64>,
    pub token: Secret,
}

#[derive(Default)]
pub(crate) struct Tokens {
    pub installations: HashMap<RepoName, u64>,
    /// By installation and, for one that only reads code, its repository.
    pub issued: HashMap<(u64, Option<RepoName>), (Secret, Instant)>,
}

impl Credentials {
    pub fn read(auth: Auth) -> Result<Self, Problem> {
        match auth {
            Auth::Token(token) => Ok(Self::Token(token)),
            Auth::App { id, key } => {
                // Variables often hold the key with its line breaks written out.
                let pem = key.expose().replace("\\n", "\n");
                match EncodingKey::from_rsa_pem(pem.trim().as_bytes()) {
                    Ok(key) => Ok(Self::App { id, key }),
                    Err(_) => Err(Problem::usage(
                        "the App's key is not an RSA private key in PEM form",
                        "Use the `.pem` file from the App's settings page.",
                    )),
                }
            }
        }
    }
}

impl GitHub {
    pub(crate) fn app_id(&self) -> Option<u64> {
        match self.credentials {
            Credentials::App { id, .. } => Some(id),
            Credentials::Token(_) => None,
        }
    }

    pub(crate) async fn bearer(&self, who: As<'_>) -> Result<Bearer> {
        match who {
            As::App => self.as_app(),
            As::Installation(id) => Ok(Bearer { installation: Some(id), token: self.issued_token(id, None).await? }),
            As::Repo(repo) => self.token(repo, false).await,
        }
    }

    fn as_app(&self) -> Result<Bearer> {
        let Credentials::App { id, key } = &self.credentials else { bail!("only a GitHub App can make this request") };
        // GitHub takes at most ten minutes, and our clock may be a minute off either way.
        let now = Timestamp::from(SystemTime::now()).0 / 1000;
        let claims = json!({"iss": id, "iat": now - 60, "exp": now + 8 * 60});
        let token = jsonwebtoken::encode(&Header::new(Algorithm::RS256), &claims, key)?;
        Ok(Bearer { installation: None, token: Secret::new(token) })
    }

    /// The installation's token for all of its repositories or, read-only, for this one.
    pub(crate) async fn token(&self, repo: &RepoName, read_only: bool) -> Result<Bearer> {
        if let Credentials::Token(token) = &self.credentials {
            return Ok(Bearer { installation: None, token: token.clone() });
        }
        let known = self.memory().tokens.installations.get(repo).copied();
        let installation = match known {
            Some(id) => id,
            None => {
                let request = Request::get(format!("/repos/{repo}/installation"));
                self.exchange(&self.as_app()?, &request).await?.parse::<Identified>()?.id
            }
        };
        match self.issued_token(installation, read_only.then_some(repo)).await {
            Ok(token) => {
                self.memory().tokens.installations.insert(repo.clone(), installation);
                Ok(Bearer { installation: Some(installation), token })
            }
            Err(error) => {
                // The App may have been installed anew.
                self.memory().tokens.installations.remove(repo);
                Err(error)
            }
        }
    }

    async fn issued_token(&self, installation: u64, only_reads: Option<&RepoName>) -> Result<Secret> {
        let key = (installation, only_reads.cloned());
        let issued = self.memory().tokens.issued.get(&key).cloned();
        if let Some((token, _)) = issued.filter(|(_, made)| made.elapsed() < TOKEN_LIFE) {
            return Ok(token);
        }
        let token = self.new_token(installation, only_reads).await?;
        self.memory().tokens.issued.insert(key, (token.clone(), Instant::now()));
        Ok(token)
    }

    async fn new_token(&self, installation: u64, only_reads: Option<&RepoName>) -> Result<Secret> {
        let scope = match only_reads {
            Some(repo) => json!({"repositories": [repo.name()], "permissions": {"contents": "read"}}),
            None => json!({}),
        };
        let request = Request::write(Method::POST, format!("/app/installations/{installation}/access_tokens"), scope);
        let reply: AccessToken = self.exchange(&self.as_app()?, &request).await?.parse()?;
        Ok(Secret::new(reply.token))
    }
}
