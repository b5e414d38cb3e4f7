//! Who is looking, and what GitHub lets them see and do.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use anyhow::Result;
use axum::{
    extract::FromRequestParts,
    http::{Method, StatusCode, Uri, header, request::Parts},
    response::Redirect,
};
use futures::{StreamExt, TryStreamExt};
use maud::{Markup, html};
use stackturn_core::{Secret, run::Repo};
use stackturn_github::ApiError;
use tokio::time::Instant;

use super::{Fields, parts::with_query, session::Session};
use crate::{
    http::{App, Failure, auth::is_token},
    inventory::Inventory,
    operations::Operator,
};

/// Pages refresh themselves, and must not spend GitHub's quota each time. An action always asks afresh.
const REMEMBERED_FOR: Duration = Duration::from_secs(60);

/// Answers to questions about people.
#[derive(Default)]
pub struct Recent(Mutex<HashMap<(Operator, String), (Instant, bool)>>);

#[derive(Clone)]
pub struct Viewer {
    pub session: Session,
    recent: Arc<Recent>,
}

impl<S: Sync> FromRequestParts<S> for Viewer {
    type Rejection = Redirect;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Redirect> {
        if let Some(Some(viewer)) = parts.extensions.get::<Option<Self>>() {
            return Ok(viewer.clone());
        }
        // A form cannot be sent again after signing in, so they go back to its page.
        let mut wanted = Some(parts.uri.clone());
        if parts.method != Method::GET {
            wanted = parts.headers.get(header::REFERER).and_then(|value| Uri::try_from(value.as_bytes()).ok());
        }
        let next = wanted.as_ref().and_then(Uri::path_and_query).map_or("/", |path| path.as_str());
        Err(Redirect::to(&with_query("/signin", &[("next", next)])))
    }
}

impl Viewer {
    pub fn new(session: Session, recent: Arc<Recent>) -> Self {
        Self { session, recent }
    }

    pub fn operator(&self) -> &Operator {
        &self.session.login
    }

    pub fn has_token(&self) -> bool {
        *self.operator() == Operator::Token
    }

    pub fn csrf_field(&self) -> Markup {
        html! { input type="hidden" name="csrf" value=(self.session.csrf); }
    }

    pub fn check_csrf(&self, fields: &Fields) -> Result<(), Failure> {
        if is_token(fields.text("csrf"), &Secret::new(&self.session.csrf)) {
            return Ok(());
        }
        Err(Failure::new(StatusCode::FORBIDDEN, "the form did not come from this session", "Open the page again."))
    }

    /// The answer that `question` has had within the last minute, or else that of `ask`.
    pub async fn remembered(&self, question: String, ask: impl Future<Output = Result<bool>>) -> Result<bool> {
        let known = || self.recent.0.lock().unwrap_or_else(PoisonError::into_inner);
        let key = (self.operator().clone(), question);
        if let Some((_, answer)) = known().get(&key).filter(|(asked, _)| asked.elapsed() < REMEMBERED_FOR) {
            return Ok(*answer);
        }
        let answer = ask.await?;
        let mut known = known();
        known.retain(|_, (asked, _)| asked.elapsed() < REMEMBERED_FOR);
        known.insert(key, (Instant::now(), answer));
        Ok(answer)
    }

    pub async fn can_read(&self, app: &App, repo: &Repo) -> Result<bool> {
        let Some(login) = self.operator().login() else { return Ok(true) };
        let Some(key) = &repo.github else { return Ok(false) };
        let ask = async {
            let (forge, name) = app.engine.github(key).await?;
            match forge.can_read(&name, login).await {
                // The App has been taken off that repository, which must not hide the others.
                Err(error) if ApiError::is_forbidden(&error) => Ok(false),
                answer => answer,
            }
        };
        self.remembered(format!("read {}", repo.key()), ask).await
    }

    pub async fn sight(&self, app: &App, inventory: &Inventory) -> Result<Sight> {
        if self.has_token() {
            return Ok(Sight::Everything);
        }
        let mut questions = Vec::new();
        for (key, repo) in &inventory.repos {
            questions.push(async move { anyhow::Ok(self.can_read(app, repo).await?.then(|| key.clone())) });
        }
        let answers: Vec<_> = futures::stream::iter(questions).buffered(16).try_collect().await?;
        Ok(Sight::Repos(answers.into_iter().flatten().collect()))
    }
}

/// The repositories that a viewer can read.
pub enum Sight {
    Everything,
    /// By key.
    Repos(BTreeSet<String>),
}

impl Sight {
    pub fn has(&self, repo: &str) -> bool {
        match self {
            Self::Everything => true,
            Self::Repos(keys) => keys.contains(repo),
        }
    }

    /// What concerns every repository is for those who can read any.
    pub fn has_scope(&self, repo: Option<&String>) -> bool {
        match (self, repo) {
            (Self::Repos(keys), None) => !keys.is_empty(),
            _ => repo.is_none_or(|repo| self.has(&repo.to_lowercase())),
        }
    }
}
