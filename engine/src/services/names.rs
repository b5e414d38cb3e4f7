//! Finding a repository's key from what a webhook or a submission says of it.

use std::sync::PoisonError;

use anyhow::{Context, Result};
use stackturn_core::RepoName;
use stackturn_github::ApiError;

use crate::{
    Engine,
    db::names::{Key, Named},
};

/// The key of the repository that has this id. `name` may be one that it had until a moment ago.
pub async fn key_of(engine: &Engine, id: u64, name: &RepoName) -> Result<RepoName> {
    let known = || engine.keys.0.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(key) = known().get(&(id, name.clone())) {
        return Ok(key.clone());
    }
    let key = match engine.records.store.get(&id.to_string()).await? {
        Some(Key(key)) => key,
        None => engine.records.new_key(id, name).await?,
    };
    if engine.records.present_name(&key).await? != *name {
        match engine.sources.forge()?.repository(name).await {
            Ok(found) if found.id == id => engine.records.set_name(&key, Named { id, name: found.full_name }).await?,
            Ok(_) => {}
            Err(error) if ApiError::is_forbidden(&error) => {}
            Err(error) => return Err(error).context("cannot find out whether the repository was renamed"),
        }
    }
    known().insert((id, name.clone()), key.clone());
    Ok(key)
}
