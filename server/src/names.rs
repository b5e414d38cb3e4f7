//! A repository's key and its present name.
//!
//! Claims, lanes, boards, runs and secrets are kept under the *key*: the name by which we first knew the repository.
//! It stays the same through a rename or a transfer. GitHub is always called by the present name, because a new
//! repository can take the old one.

use std::{
    collections::HashMap,
    sync::{Mutex, PoisonError},
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use stackturn_core::{RepoName, record::Record};
use stackturn_github::ApiError;

use crate::{Coordinator, Records};

/// Stored under the key.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Named {
    pub id: u64,
    pub name: RepoName,
}

impl Record for Named {
    const KIND: &'static str = "repository";
}

/// Stored under GitHub's id, and under any name that is not the key.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Key(RepoName);

impl Record for Key {
    const KIND: &'static str = "repository-key";
}

/// The keys that this process has looked up, by id and name.
#[derive(Default)]
pub(crate) struct KnownKeys(Mutex<HashMap<(u64, RepoName), RepoName>>);

impl Records {
    /// `None` until a webhook or a submission has told us the repository's id.
    pub(crate) async fn named(&self, key: &RepoName) -> Result<Option<Named>> {
        self.store.get(&key.lower_case()).await
    }

    pub(crate) async fn present_name(&self, key: &RepoName) -> Result<RepoName> {
        Ok(self.named(key).await?.map_or_else(|| key.clone(), |named| named.name))
    }

    /// For what a person has typed, which may also be a URL.
    pub(crate) async fn key_for_filter(&self, name: &str) -> Result<String> {
        let Ok(repo) = name.parse::<RepoName>() else { return Ok(name.to_owned()) };
        Ok(self.store.get(&repo.lower_case()).await?.map_or_else(|| name.to_owned(), |Key(key)| key.to_string()))
    }

    pub(crate) async fn set_name(&self, key: &RepoName, named: Named) -> Result<()> {
        self.store.update(&named.name.lower_case(), |record| *record = Some(Key(key.clone()))).await?;
        self.store.update(&key.lower_case(), |record| *record = Some(named.clone())).await
    }

    /// Its name, unless an earlier repository of that name has it for a key.
    async fn new_key(&self, id: u64, name: &RepoName) -> Result<RepoName> {
        let named = Named { id, name: name.clone() };
        let owner = self.store.update(&name.lower_case(), |record| record.get_or_insert(named.clone()).id).await?;
        let mut key = name.clone();
        if owner != id {
            let (owner, short) = name.as_str().split_once('/').unwrap_or_default();
            key = format!("{owner}/{short:.75}.{id}").parse()?;
            self.set_name(&key, named).await?;
        }
        self.store.update(&id.to_string(), |record| record.get_or_insert(Key(key.clone())).0.clone()).await
    }
}

/// The key of the repository that has this id. `name` may be one that it had until a moment ago.
pub(crate) async fn key_of(server: &Coordinator, id: u64, name: &RepoName) -> Result<RepoName> {
    let known = || server.keys.0.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(key) = known().get(&(id, name.clone())) {
        return Ok(key.clone());
    }
    let key = match server.records.store.get(&id.to_string()).await? {
        Some(Key(key)) => key,
        None => server.records.new_key(id, name).await?,
    };
    if server.records.present_name(&key).await? != *name {
        match server.sources.forge()?.repository(name).await {
            Ok(found) if found.id == id => server.records.set_name(&key, Named { id, name: found.full_name }).await?,
            Ok(_) => {}
            Err(error) if ApiError::is_forbidden(&error) => {}
            Err(error) => return Err(error).context("cannot find out whether the repository was renamed"),
        }
    }
    known().insert((id, name.clone()), key.clone());
    Ok(key)
}
