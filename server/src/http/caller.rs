//! Who calls a route of the API, and what they may do to a stack.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, PoisonError},
};

use anyhow::Result;
use axum::{
    extract::FromRequestParts,
    http::{StatusCode, request::Parts},
};
use stackturn_core::{
    Problem, StackId, StackRef,
    audit::{Action, Entry},
    config::Settings,
    freeze::Freeze,
    rules::operator::{self, Need},
    run::{Actor, Repo},
    stack_record::StackRecord,
    tokens::{Permission, Rights, Token},
};
use stackturn_engine::{Engine, services::in_force};
use stackturn_github::ApiError;

use super::{App, Failure, auth};
use crate::{history, tokens};

pub struct Caller {
    /// `None` for the holder of `STACKTURN_TOKEN`, who may do all.
    pub token: Option<Token>,
    engine: Arc<Engine>,
    /// What GitHub has said of a person during this one request, by repository.
    readable: Mutex<BTreeMap<String, bool>>,
}

impl FromRequestParts<Arc<App>> for Caller {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Failure> {
        let mut caller = Self::admin(app);
        if !auth::has_bearer(&parts.headers, &app.token) {
            let hint =
                "Send the server's `STACKTURN_TOKEN`, or a token that has not expired, as `Authorization: Bearer`.";
            let wrong = || Failure::new(StatusCode::UNAUTHORIZED, "the token is missing or wrong", hint);
            let secret = auth::bearer(&parts.headers).ok_or_else(wrong)?;
            caller.token = Some(tokens::find(&app.engine, secret.trim()).await?.ok_or_else(wrong)?);
        }
        Ok(caller)
    }
}

pub fn forbidden(cause: impl Into<String>, hint: impl Into<String>) -> Failure {
    Failure::new(StatusCode::FORBIDDEN, cause, hint)
}

/// `None` for what no person may ask for, because it would run code that no pull request has brought.
fn need_of(permission: Permission) -> Option<Need<'static>> {
    match permission {
        Permission::Read | Permission::Secret | Permission::Laptop => Some(Need::WriteAccess),
        Permission::Cancel | Permission::Freeze => Some(Need::Allow),
        Permission::Release
        | Permission::Promote
        | Permission::Rollback
        | Permission::Resume
        | Permission::Redeploy
        | Permission::Verify
        | Permission::State => Some(Need::Change),
        Permission::Preview
        | Permission::Drift
        | Permission::Up
        | Permission::Refresh
        | Permission::Destroy
        | Permission::Recover => None,
    }
}

impl Caller {
    pub fn admin(app: &App) -> Self {
        Self { token: None, engine: app.engine.clone(), readable: Mutex::default() }
    }

    /// `by` is a name that no one has checked, and counts only for `STACKTURN_TOKEN`.
    pub fn actor(&self, by: Option<&String>) -> Actor {
        self.token.as_ref().map_or_else(|| Actor::Api(by.map_or("api", String::as_str).to_owned()), Token::actor)
    }

    pub fn login(&self) -> Option<&str> {
        self.token.as_ref()?.owner()
    }

    /// `repo` is a repository's key.
    pub async fn can_see(&self, repo: &str, stack: &StackId) -> Result<bool> {
        let login = match self.token.as_ref().map(|token| &token.rights) {
            None => return Ok(true),
            Some(Rights::Limited(scope)) => return Ok(scope.covers(repo, stack)),
            Some(Rights::Person(login)) => login,
        };
        let known = || self.readable.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(answer) = known().get(repo) {
            return Ok(*answer);
        }
        let Ok(key) = repo.parse() else { return Ok(false) };
        let (forge, name) = self.engine.github(&key).await?;
        let answer = match forge.can_read(&name, login).await {
            Err(error) if ApiError::refusal(&error).is_some() => false,
            answer => answer?,
        };
        known().insert(repo.to_owned(), answer);
        Ok(answer)
    }

    /// Those of `all` that they can see. `place` gives the key of each one's repository, and its stack.
    pub async fn visible<T>(&self, all: Vec<T>, place: impl Fn(&T) -> (String, StackId)) -> Result<Vec<T>> {
        let mut visible = Vec::new();
        for one in all {
            let (repo, stack) = place(&one);
            if self.can_see(&repo, &stack).await? {
                visible.push(one);
            }
        }
        Ok(visible)
    }

    /// The stacks that a command of the command line means, of those that they can see.
    pub async fn stacks(&self, app: &App, stack: &str, repo: Option<&String>) -> Result<Vec<StackRecord>> {
        let all = history::matching(&app.engine, &*app.inventory().await?, stack, repo).await?;
        let visible = self.visible(all, |record| (record.repo.key(), record.stack.id.clone())).await?;
        if visible.is_empty() {
            return Err(history::no_match(stack).into());
        }
        Ok(visible)
    }

    async fn person_refusal(
        &self,
        login: &str,
        need: Need<'_>,
        repo: &Repo,
        stack: &StackRef,
    ) -> Result<Option<String>> {
        let engine = &self.engine;
        let Some(key) = &repo.github else { return Ok(Some("Its repository is not on GitHub.".into())) };
        let mut settings = Settings::default();
        if !matches!(need, Need::WriteAccess) {
            settings = Box::pin(in_force::settings(engine, &engine.access(key).await?, stack)).await?;
        }
        let mut lists: Vec<_> = settings.allow_lists().into_iter().flatten().collect();
        if let Need::Lift(freeze, _) = need {
            lists.extend(&freeze.except);
        }
        let (forge, name) = engine.github(key).await?;
        Ok(operator::refusal(need, &settings, &stackturn_github::actor_among(forge, &name, login, lists).await?))
    }

    async fn refusal(
        &self,
        token: &Token,
        permission: Permission,
        need: Option<Need<'_>>,
        repo: &Repo,
        stack: &StackRef,
    ) -> Result<Option<String>> {
        match (&token.rights, need) {
            (Rights::Limited(scope), _) if scope.permits(permission) && scope.covers(&repo.key(), &stack.id) => {
                Ok(None)
            }
            (Rights::Limited(_), _) => Ok(Some(format!("The token `{}` only {}.", token.name, token.describe()))),
            (Rights::Person(login), Some(need)) => self.person_refusal(login, need, repo, stack).await,
            (Rights::Person(_), None) => {
                Ok(Some("A person's token cannot submit runs. Comment on a pull request instead.".into()))
            }
        }
    }

    async fn check_need(
        &self,
        permission: Permission,
        need: Option<Need<'_>>,
        repo: &Repo,
        stack: &StackRef,
    ) -> Result<(), Failure> {
        let Some(token) = &self.token else { return Ok(()) };
        let Some(why) = self.refusal(token, permission, need, repo, stack).await? else { return Ok(()) };
        let problem = Problem::new(format!("`{}` is not allowed on `{}`", permission.name(), stack.id), why);
        let entry = self.engine.entry_by(Action::Refusal, &token.actor());
        let entry =
            Entry { repo: Some(repo.key()), stack: Some(stack.id.to_string()), detail: problem.sentence(), ..entry };
        self.engine.records.audit(&entry).await?;
        Err(forbidden(problem.cause, problem.hint))
    }

    /// A person's rights are asked for again under the lock.
    pub async fn check(&self, permission: Permission, repo: &Repo, stack: &StackRef) -> Result<(), Failure> {
        self.check_need(permission, need_of(permission), repo, stack).await
    }

    /// Any writer may stop a run that changes nothing.
    pub async fn check_cancel(&self, changes_state: bool, repo: &Repo, stack: &StackRef) -> Result<(), Failure> {
        self.check_need(
            Permission::Cancel,
            Some(if changes_state { Need::Allow } else { Need::WriteAccess }),
            repo,
            stack,
        )
        .await
    }

    /// `by` has set the freeze.
    pub async fn check_lift(&self, freeze: &Freeze, by: &str, record: &StackRecord) -> Result<(), Failure> {
        if self.token.is_some() && self.login().is_none() && self.actor(None).name() != by {
            return Err(forbidden(
                format!("`{by}` has set the freeze of `{}`", record.stack.id),
                "A named token lifts only its own.",
            ));
        }
        self.check_need(Permission::Freeze, Some(Need::Lift(freeze, by)), &record.repo, &record.stack).await
    }
}
