//! Who a request is made as: the App itself, one of its installations, or the holder of a token.
//!
//! octocrab signs the App's tokens, and gets and renews those of its installations.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError},
    time::Duration,
};

use anyhow::{Result, bail};
use jsonwebtoken::EncodingKey;
use octocrab::{AuthState, Octocrab, auth::AppAuth, models::apps::CreateInstallationAccessToken};
use stackturn_core::{Problem, RepoName, Secret};
use tokio::time::Instant;

use crate::{client::read, error::explain, replies::Identified, transport::Transport};

/// A token lasts an hour, and whoever is given one needs some of that.
const READ_TOKEN_LIFE: Duration = Duration::from_secs(40 * 60);

pub enum Auth {
    App {
        id: u64,
        key: Secret,
    },
    /// A workflow's, an App's or a person's token.
    Token(Secret),
}

enum Credentials {
    App(AppAuth),
    Token(Secret),
}

pub(crate) struct Accounts {
    transport: Arc<Transport>,
    credentials: Credentials,
    /// The App's, or the token's.
    own_client: OnceLock<Arc<Octocrab>>,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    installations: HashMap<RepoName, u64>,
    /// Shared, because a clone of a client would get a token of its own.
    clients: HashMap<u64, Arc<Octocrab>>,
    /// By installation and repository, with the time at which each was made.
    read_tokens: HashMap<(u64, RepoName), (Secret, Instant)>,
}

impl Credentials {
    fn read(auth: Auth) -> Result<Self, Problem> {
        match auth {
            Auth::Token(token) => Ok(Self::Token(token)),
            Auth::App { id, key } => {
                // Variables often hold the key with its line breaks written out.
                let pem = key.expose().replace("\\n", "\n");
                match EncodingKey::from_rsa_pem(pem.trim().as_bytes()) {
                    Ok(key) => Ok(Self::App(AppAuth { app_id: id.into(), key })),
                    Err(_) => Err(Problem::usage(
                        "the App's key is not an RSA private key in PEM form",
                        "Use the `.pem` file from the App's settings page.",
                    )),
                }
            }
        }
    }

    fn state(&self) -> AuthState {
        match self {
            Self::App(app) => AuthState::App(app.clone()),
            Self::Token(token) => AuthState::AccessToken { token: token.expose().trim().into() },
        }
    }
}

impl Accounts {
    pub fn new(transport: Arc<Transport>, auth: Auth) -> Result<Self, Problem> {
        let credentials = Credentials::read(auth)?;
        Ok(Self { transport, credentials, own_client: OnceLock::new(), known: Mutex::default() })
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn own_client(&self) -> &Arc<Octocrab> {
        self.own_client.get_or_init(|| Arc::new(self.transport.client(None, self.credentials.state())))
    }

    pub fn app_id(&self) -> Option<u64> {
        match &self.credentials {
            Credentials::App(app) => Some(app.app_id.into_inner()),
            Credentials::Token(_) => None,
        }
    }

    pub fn app(&self) -> Result<&Octocrab> {
        if self.app_id().is_none() {
            bail!("only a GitHub App can make this request");
        }
        Ok(self.own_client())
    }

    pub fn for_installation(&self, id: u64) -> Result<Arc<Octocrab>> {
        if let Some(client) = self.known().clients.get(&id) {
            return Ok(client.clone());
        }
        let client =
            self.transport.client(Some(id), self.credentials.state()).installation(id.into()).map_err(explain)?;
        Ok(self.known().clients.entry(id).or_insert(Arc::new(client)).clone())
    }

    pub async fn for_repo(&self, repo: &RepoName) -> Result<Arc<Octocrab>> {
        match self.credentials {
            Credentials::App(_) => self.for_installation(self.installation(repo).await?),
            Credentials::Token(_) => Ok(self.own_client().clone()),
        }
    }

    pub fn known_installation(&self, repo: &RepoName) -> Option<u64> {
        self.known().installations.get(repo).copied()
    }

    async fn installation(&self, repo: &RepoName) -> Result<u64> {
        let doubted = std::mem::take(&mut self.transport.memory().doubted);
        if !doubted.is_empty() {
            let mut known = self.known();
            known.installations.retain(|_, id| !doubted.contains(id));
            known.read_tokens.retain(|(id, _), _| !doubted.contains(id));
        }
        if let Some(id) = self.known_installation(repo) {
            return Ok(id);
        }
        let found: Identified = read(self.app()?, &format!("/repos/{repo}/installation")).await?;
        self.known().installations.insert(repo.clone(), found.id);
        Ok(found.id)
    }

    /// For an App, one that can only read this repository's code.
    pub async fn read_token(&self, repo: &RepoName) -> Result<Secret> {
        if let Credentials::Token(token) = &self.credentials {
            return Ok(token.clone());
        }
        let installation = self.installation(repo).await?;
        let key = (installation, repo.clone());
        let issued = self.known().read_tokens.get(&key).cloned();
        if let Some((token, _)) = issued.filter(|(_, made)| made.elapsed() < READ_TOKEN_LIFE) {
            return Ok(token);
        }
        let mut scope = CreateInstallationAccessToken::default();
        scope.repositories = Some(vec![repo.name().to_owned()]);
        scope.permissions = Some(HashMap::from([("contents".to_owned(), "read".to_owned())]));
        match self.app()?.apps().create_installation_access_token(installation, &scope).await {
            Ok(issued) => {
                let token = Secret::new(issued.token);
                self.known().read_tokens.insert(key, (token.clone(), Instant::now()));
                Ok(token)
            }
            Err(error) => {
                self.transport.memory().doubted.insert(installation);
                Err(explain(error))
            }
        }
    }
}
