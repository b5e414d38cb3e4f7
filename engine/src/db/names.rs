//! A repository's key and its present name.
//!
//! Claims, records, runs and secrets are kept under the *key*: the name by which we first knew the repository.
//! It stays the same through a rename or a transfer. GitHub is always called by the present name, because a new
//! repository can take the old one.

use std::{collections::HashMap, sync::Mutex};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use stackturn_core::{RepoName, record::Record};

use crate::Records;

/// Stored under the key.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Named {
    pub id: u64,
    pub name: RepoName,
}

impl Record for Named {
    const KIND: &'static str = "repository";
}

/// Stored under GitHub's id, and under any name that is not the key.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Key(pub RepoName);

impl Record for Key {
    const KIND: &'static str = "repository-key";
}

/// The keys that this process has looked up, by id and name.
#[derive(Default)]
pub struct KnownKeys(pub Mutex<HashMap<(u64, RepoName), RepoName>>);

impl Records {
    /// `None` until a webhook or a submission has told us the repository's id.
    pub async fn named(&self, key: &RepoName) -> Result<Option<Named>> {
        self.store.get(&key.lower_case()).await
    }

    pub async fn present_name(&self, key: &RepoName) -> Result<RepoName> {
        Ok(self.named(key).await?.map_or_else(|| key.clone(), |named| named.name))
    }

    /// For what a person has typed, which may also be a URL.
    pub async fn key_for_filter(&self, name: &str) -> Result<String> {
        let Ok(repo) = name.parse::<RepoName>() else { return Ok(name.to_owned()) };
        Ok(self.store.get(&repo.lower_case()).await?.map_or_else(|| name.to_owned(), |Key(key)| key.to_string()))
    }

    pub async fn set_name(&self, key: &RepoName, named: Named) -> Result<()> {
        self.store.update(&named.name.lower_case(), |record| *record = Some(Key(key.clone()))).await?;
        self.store.update(&key.lower_case(), |record| *record = Some(named.clone())).await
    }

    /// Its name, unless an earlier repository of that name has it for a key.
    pub async fn new_key(&self, id: u64, name: &RepoName) -> Result<RepoName> {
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
