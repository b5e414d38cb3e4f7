//! The scheduled drift checks that are under way.

use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use stackturn_core::{
    RepoName, RunId,
    config::Config,
    record::Record,
    run::{Ending, Outcome, Run},
};

use super::runs;
use crate::{Engine, Subject, context::sources::Access};

pub const ID: &str = "all";

/// The scheduled checks that have not ended.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Started(Vec<RunId>);

impl Record for Started {
    const KIND: &'static str = "drift-checks";
}

pub async fn started(engine: &Engine) -> Result<Vec<Run>> {
    let Started(ids) = engine.records.store.get(ID).await?.unwrap_or_default();
    let mut runs = engine.records.runs(ids).await?;
    runs.retain(|run| run.ending().is_none());
    Ok(runs)
}

pub async fn start(engine: &Engine, started: Vec<Run>, run: Run) -> Result<()> {
    let mut ids: Vec<_> = started.into_iter().map(|other| other.id).collect();
    ids.push(run.id.clone());
    engine.records.store.update(ID, |record| *record = Some(Started(ids.clone()))).await?;
    runs::launch(engine, run).await.map(drop)
}

/// For a state change that no worker has taken: stops its stack's scheduled check, whose result it would spoil. If it
/// has `waited` for a while, the other checks in its pool go too.
pub async fn make_way(engine: &Engine, deploy: &Run, waited: Duration) -> Result<()> {
    let is_stuck = waited >= engine.settings.lease / 3;
    for check in started(engine).await? {
        let is_same = check.source.repo.key() == deploy.source.repo.key() && check.stack == deploy.stack;
        let takes_a_slot = check.placement.pool == deploy.placement.pool && !check.timeline.is_empty();
        if is_same || (is_stuck && takes_a_slot) {
            runs::stop(engine, &check.id, Ending::new(Outcome::Superseded, "It made way for a deploy.")).await?;
        }
    }
    Ok(())
}

/// `config` is the one that the push has left on the default branch.
pub async fn after_push(engine: &Engine, key: &RepoName, access: &Access, config: &Config) -> Result<()> {
    if config.mentions_drift() || !engine.records.schedules(&access.remote.repo).await?.is_empty() {
        engine.tasks.post(&Subject::DriftSchedules(key.clone()), None).await?;
    }
    Ok(())
}
