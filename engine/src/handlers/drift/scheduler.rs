//! Starts the checks that are due, a few at a time. One task does it for all servers.

use std::time::Duration;

use anyhow::Result;
use stackturn_core::{
    Fault,
    rules::{repeats::at_a_time, schedule::next_turn},
    run::Run,
};
use stackturn_github::ApiError;
use stackturn_tasks::Next;

use crate::{
    Engine, Message, Subject,
    db::drift::{Schedule, Turn},
    services::{
        drift_checks,
        drift_checks::Occasion,
        drift_turns::{start, started},
    },
};

/// Checks that wait for a pool without workers take no room from the others, but they are bounded too.
const MAX_STARTED: usize = 50;
const TURNS_A_ROUND: usize = 50;
const LONGEST_PAUSE: Duration = Duration::from_secs(600);
const BACKLOG: &str = "drift backlog";

async fn has_room(engine: &Engine, started: &[Run]) -> Result<bool> {
    let workers = engine.records.live_workers(engine.clock.now()).await?;
    let is_staffed = |run: &&Run| workers.iter().any(|worker| worker.pools.contains(&run.placement.pool));
    let most = at_a_time(workers.iter().map(|worker| worker.slots).sum(), false);
    Ok(started.len() < MAX_STARTED && started.iter().filter(is_staffed).count() < most)
}

pub(crate) async fn reconcile(engine: &Engine) -> Result<Next> {
    let records = &engine.records;
    for _ in 0..TURNS_A_ROUND {
        let now = engine.clock.now();
        let Some(turn) = records.first_turn().await? else { return Ok(Next::Done) };
        if turn.due > now {
            engine.tasks.staleness.forget(BACKLOG);
            return Ok(Next::After(turn.due.since(now).min(LONGEST_PAUSE)));
        }
        if let Some(schedule) = records.schedule(&turn.stack_key).await? {
            if !take_turn(engine, &turn, &schedule).await? {
                return Ok(Next::After(engine.settings.lease));
            }
            let next = Turn { due: next_turn(&turn.stack_key, schedule.every, now), stack_key: turn.stack_key.clone() };
            records.add_turn(&next).await?;
        }
        records.remove_turn(&turn).await?;
    }
    Ok(Next::After(Duration::ZERO))
}

/// False if it must wait for room.
async fn take_turn(engine: &Engine, turn: &Turn, schedule: &Schedule) -> Result<bool> {
    let started = started(engine).await?;
    // The time for which the server was down does not count, so that an outage skips no stack.
    let behind_for = engine.tasks.staleness.unchanged_for(BACKLOG.into(), String::new()).unwrap_or_default();
    let waited = behind_for.min(engine.clock.now().since(turn.due));
    let is_same = |run: &Run| run.source.repo.key() == schedule.repo.key() && run.stack == schedule.stack;
    let message = if started.iter().any(is_same) {
        Message::NotChecked("Its last check has not ended.".into())
    } else if has_room(engine, &started).await? {
        match draft(engine, turn, schedule).await.map_err(Fault::from) {
            Ok(run) => return start(engine, started, run).await.map(|()| true),
            Err(Fault::User(problem)) => Message::CheckFailed(problem.sentence()),
            Err(Fault::Transient(error)) if ApiError::is_forbidden(&error) => Message::CheckFailed(error.to_string()),
            Err(Fault::Transient(error)) => {
                tracing::warn!("{error:#}");
                Message::NotChecked("The repository cannot be read. The server's log says why.".into())
            }
        }
    } else if waited > schedule.every {
        Message::NotChecked("No worker was free for it. Add workers, or check less often.".into())
    } else {
        return Ok(false);
    };
    // One stack's full inbox must not stop the checks of all.
    let subject = Subject::Drift(schedule.repo.clone(), schedule.stack.clone());
    if let Err(error) = engine.tasks.post(&subject, Some(message)).await {
        tracing::warn!("{error:#}");
    }
    Ok(true)
}

async fn draft(engine: &Engine, turn: &Turn, schedule: &Schedule) -> Result<Run> {
    if let Some(key) = &schedule.repo.github {
        engine.settings.check_listed(engine.records.present_name(key).await?.as_str())?;
    }
    let access = engine.access_to(&schedule.repo).await?;
    drift_checks::draft(engine, &access, &schedule.stack, &format!("turn {}", turn.due.0), Occasion::Turn).await
}
