//! Finds the App's repositories that have a `stackturn.yaml`.

use std::{collections::BTreeSet, time::Duration};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use stackturn_core::{Timestamp, config::FILE_NAMES, record::Record, run::Repo};

use crate::{
    Engine, Subject,
    services::{names, stack_index},
};

const LOOK_FOR_NEW: Duration = Duration::from_secs(3600);

/// Pushes keep a known repository's schedules current. This makes up for one whose webhook never came.
const READ_ALL: Duration = Duration::from_secs(24 * 3600);

/// Each takes a call from GitHub's hourly quota.
const READ_AT_ONCE: usize = 500;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Installed {
    listed: Timestamp,
    all_read: Timestamp,
    /// GitHub's ids of the repositories that have been read since `all_read`.
    read: BTreeSet<u64>,
}

impl Record for Installed {
    const KIND: &'static str = "installed";
}

/// Part of the maintenance.
pub(crate) async fn find_repositories(engine: &Engine) -> Result<()> {
    let Some(forge) = &engine.sources.forge else { return Ok(()) };
    let now = engine.clock.now();
    let mut installed: Installed = engine.records.store.get("app").await?.unwrap_or_default();
    if now.since(installed.listed) < LOOK_FOR_NEW {
        return Ok(());
    }
    installed.listed = now;
    if now.since(installed.all_read) >= READ_ALL {
        installed.all_read = now;
        installed.read.clear();
    }
    let mut unread = forge.installed_repositories().await?;
    unread.retain(|one| engine.settings.allows(one.full_name.as_str()) && !installed.read.contains(&one.id));
    for repository in unread.iter().take(READ_AT_ONCE) {
        installed.read.insert(repository.id);
        let name = &repository.full_name;
        let names = forge.top_level_names(name, &repository.default_branch).await?;
        if names.iter().any(|found| FILE_NAMES.contains(&found.as_str())) {
            let key = names::key_of(engine, repository.id, name).await?;
            stack_index::read_soon(engine, &Repo { url: String::new(), github: Some(key.clone()) }).await?;
            engine.tasks.post(&Subject::DriftSchedules(key), None).await?;
        }
    }
    engine.records.store.update("app", |record| *record = Some(installed.clone())).await
}
