//! Starts the checks that are due, a few at a time. One task does it for all servers.

use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use stackturn_core::{
    Fault, RunId,
    record::Record,
    rules::{repeats::at_a_time, schedule::next_turn},
    run::{Ending, Outcome, Run},
};
use stackturn_github::ApiError;
use stackturn_tasks::Next;

use super::{
    checks::{self, Occasion},
    records::{Schedule, Turn},
};
use crate::{Coordinator, Message, Subject, runs};

const ID: &str = "all";
/// Checks that wait for a pool without workers take no room from the others, but they are bounded too.
const MAX_STARTED: usize = 50;
const TURNS_A_ROUND: usize = 50;
const LONGEST_PAUSE: Duration = Duration::from_secs(600);
const BACKLOG: &str = "drift backlog";

/// The scheduled checks that have not ended.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Started(Vec<RunId>);

impl Record for Started {
    const KIND: &'static str = "drift-checks";
}

async fn started(server: &Coordinator) -> Result<Vec<Run>> {
    let Started(ids) = server.records.store.get(ID).await?.unwrap_or_default();
    let mut runs = server.records.runs(ids).await?;
    runs.retain(|run| run.ending().is_none());
    Ok(runs)
}

async fn has_room(server: &Coordinator, started: &[Run]) -> Result<bool> {
    let workers = server.records.live_workers(server.clock.now()).await?;
    let is_staffed = |run: &&Run| workers.iter().any(|worker| worker.pools.contains(&run.placement.pool));
    let most = at_a_time(workers.iter().map(|worker| worker.slots).sum(), false);
    Ok(started.len() < MAX_STARTED && started.iter().filter(is_staffed).count() < most)
}

pub(crate) async fn reconcile(server: &Coordinator) -> Result<Next> {
    let records = &server.records;
    for _ in 0..TURNS_A_ROUND {
        let now = server.clock.now();
        let Some(turn) = records.first_turn().await? else { return Ok(Next::Done) };
        if turn.due > now {
            server.tasks.staleness.forget(BACKLOG);
            return Ok(Next::After(turn.due.since(now).min(LONGEST_PAUSE)));
        }
        if let Some(schedule) = records.schedule(&turn.lane).await? {
            if !take_turn(server, &turn, &schedule).await? {
                return Ok(Next::After(server.settings.lease));
            }
            let next = Turn { due: next_turn(&turn.lane, schedule.every, now), lane: turn.lane.clone() };
            records.add_turn(&next).await?;
        }
        records.remove_turn(&turn).await?;
    }
    Ok(Next::After(Duration::ZERO))
}

/// False if it must wait for room.
async fn take_turn(server: &Coordinator, turn: &Turn, schedule: &Schedule) -> Result<bool> {
    let started = started(server).await?;
    // The time for which the server was down does not count, so that an outage skips no stack.
    let behind_for = server.tasks.staleness.unchanged_for(BACKLOG.into(), String::new()).unwrap_or_default();
    let waited = behind_for.min(server.clock.now().since(turn.due));
    let is_same = |run: &Run| run.source.repo.key() == schedule.repo.key() && run.stack == schedule.stack;
    let message = if started.iter().any(is_same) {
        Message::NotChecked("Its last check has not ended.".into())
    } else if has_room(server, &started).await? {
        match draft(server, turn, schedule).await.map_err(Fault::from) {
            Ok(run) => return start(server, started, run).await.map(|()| true),
            Err(Fault::User(problem)) => Message::CheckFailed(problem.sentence()),
            Err(Fault::Transient(error)) if ApiError::is_forbidden(&error) => Message::CheckFailed(error.to_string()),
            Err(Fault::Transient(error)) => {
                tracing::warn!("{error:#}");
                Message::NotChecked("The repository cannot be read. The server's log says why.".into())
            }
        }
    } else if waited > schedule.every {
        Message::NotChecked("The workers had no time for it. Add some, or check less often.".into())
    } else {
        return Ok(false);
    };
    // One stack's full inbox must not stop the checks of all.
    let subject = Subject::Drift(schedule.repo.clone(), schedule.stack.clone());
    if let Err(error) = server.tasks.post(&subject, Some(message)).await {
        tracing::warn!("{error:#}");
    }
    Ok(true)
}

async fn draft(server: &Coordinator, turn: &Turn, schedule: &Schedule) -> Result<Run> {
    if let Some(key) = &schedule.repo.github {
        server.settings.check_listed(server.records.present_name(key).await?.as_str())?;
    }
    let access = server.access_to(&schedule.repo).await?;
    checks::draft(server, &access, &schedule.stack, &format!("turn {}", turn.due.0), Occasion::Turn).await
}

async fn start(server: &Coordinator, started: Vec<Run>, run: Run) -> Result<()> {
    let mut ids: Vec<_> = started.into_iter().map(|other| other.id).collect();
    ids.push(run.id.clone());
    server.records.store.update(ID, |record| *record = Some(Started(ids.clone()))).await?;
    runs::launch(server, run).await.map(drop)
}

/// For a state change that no worker has taken: stops its stack's scheduled check, whose result it would spoil. If it
/// has `waited` for a while, the other checks in its pool go too.
pub(crate) async fn make_way(server: &Coordinator, deploy: &Run, waited: Duration) -> Result<()> {
    let is_stuck = waited >= server.settings.lease / 3;
    for check in started(server).await? {
        let is_same = check.source.repo.key() == deploy.source.repo.key() && check.stack == deploy.stack;
        let takes_a_slot = check.placement.pool == deploy.placement.pool && !check.timeline.is_empty();
        if is_same || (is_stuck && takes_a_slot) {
            runs::stop(server, &check.id, Ending::new(Outcome::Superseded, "It made way for a deploy.")).await?;
        }
    }
    Ok(())
}
