//! Keeps the schedules in step with the default branches of the App's repositories.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use stackturn_core::{
    Fault, RepoName, Timestamp,
    config::{Config, FILE_NAMES},
    lane::Lane,
    record::Record,
    rules::schedule::extra_turn,
    run::Repo,
};
use stackturn_github::ApiError;
use stackturn_tasks::Next;

use super::records::{Schedule, Stage, Turn};
use crate::{Coordinator, Message, Subject, catalogue, names, sources::Access, stacks};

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

/// A chore.
pub(crate) async fn find_repositories(server: &Coordinator) -> Result<()> {
    let Some(forge) = &server.sources.forge else { return Ok(()) };
    let now = server.clock.now();
    let mut installed: Installed = server.records.store.get("app").await?.unwrap_or_default();
    if now.since(installed.listed) < LOOK_FOR_NEW {
        return Ok(());
    }
    installed.listed = now;
    if now.since(installed.all_read) >= READ_ALL {
        installed.all_read = now;
        installed.read.clear();
    }
    let mut unread = forge.installed_repositories().await?;
    unread.retain(|one| server.settings.allows(one.full_name.as_str()) && !installed.read.contains(&one.id));
    for repository in unread.iter().take(READ_AT_ONCE) {
        installed.read.insert(repository.id);
        let name = &repository.full_name;
        let names = forge.top_level_names(name, &repository.default_branch).await?;
        if names.iter().any(|found| FILE_NAMES.contains(&found.as_str())) {
            let key = names::key_of(server, repository.id, name).await?;
            catalogue::read_soon(server, &Repo { url: String::new(), github: Some(key.clone()) }).await?;
            server.tasks.post(&Subject::DriftSchedules(key), None).await?;
        }
    }
    server.records.store.update("app", |record| *record = Some(installed.clone())).await
}

/// `config` is the one that the push has left on the default branch.
pub(crate) async fn after_push(server: &Coordinator, key: &RepoName, access: &Access, config: &Config) -> Result<()> {
    if config.mentions_drift() || !server.records.schedules(&access.remote.repo).await?.is_empty() {
        server.tasks.post(&Subject::DriftSchedules(key.clone()), None).await?;
    }
    Ok(())
}

/// A repository that cannot be read keeps its schedules, whose checks then fail in sight.
pub(crate) async fn reconcile(server: &Coordinator, key: &RepoName) -> Result<Next> {
    match read_schedules(server, key).await.map_err(Fault::from) {
        Ok(()) => {}
        Err(Fault::User(problem)) => tracing::warn!("the drift schedules stay as they are: {}", problem.cause),
        Err(Fault::Transient(error)) if ApiError::is_forbidden(&error) => tracing::warn!("{error:#}"),
        Err(Fault::Transient(error)) => return Err(error),
    }
    Ok(Next::Done)
}

async fn read_schedules(server: &Coordinator, key: &RepoName) -> Result<()> {
    let store = &server.records.store;
    let access = server.access(key).await?;
    let repo = &access.remote.repo;
    let mut known: BTreeMap<_, _> = server.records.schedules(repo).await?.into_iter().collect();
    if known.is_empty() && !server.sources.repos.config(&access.remote, &access.trusted).await?.mentions_drift() {
        return Ok(());
    }
    let survey = stacks::survey(server, &access, &stacks::query(&stacks::source_at(&access, &access.trusted))).await?;
    for stack in &survey.stacks {
        let Some(every) = stack.settings.drift_period() else { continue };
        let lane = Lane::id(repo, &stack.identity());
        if known.remove(&lane).is_some_and(|schedule| schedule.every == every && schedule.stage == Stage::Running) {
            continue;
        }
        // A stack is followed to another folder only if it has a lane.
        server.records.edit_lane(repo, &stack.identity(), |_| ()).await?;
        let since = server.clock.now();
        let schedule = Schedule { repo: repo.clone(), stack: stack.identity(), every, since, stage: Stage::New };
        store.update(&lane, |record| *record = Some(schedule.clone())).await?;
        server.records.add_turn(&Turn { due: extra_turn(&lane, every, since), lane: lane.clone() }).await?;
        store.edit(&lane, |schedule: &mut Schedule| schedule.stage = Stage::Running).await?;
    }
    server.tasks.post(&Subject::DriftScheduler, None).await?;
    for (lane, schedule) in known {
        // It may be missing only because its project file is broken.
        if !survey.errors.is_empty() && survey.stacks.iter().all(|stack| stack.identity() != schedule.stack) {
            continue;
        }
        store.edit(&lane, |schedule: &mut Schedule| schedule.stage = Stage::Removed).await?;
        server.tasks.post(&Subject::Drift(schedule.repo, schedule.stack), Some(Message::Unscheduled)).await?;
        store.remove::<Schedule>(&lane).await?;
    }
    Ok(())
}
