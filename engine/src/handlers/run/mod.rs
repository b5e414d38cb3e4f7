//! A run's way from being started to being reported: waiting, the stack's queue, a worker, its end.

mod deployment;
mod finish;
mod watch;

use crate::services::graph::destroys;
use crate::services::operator_rules;
use std::time::Duration;

use anyhow::Result;
use stackturn_core::{
    RunId,
    run::{Cause, Outcome, Run, State},
};
use stackturn_tasks::Next;

use crate::{Engine, services::runs::admit};

pub(crate) async fn reconcile(engine: &Engine, id: &RunId) -> Result<Next> {
    let lease = engine.settings.lease;
    let Some(mut run) = engine.records.run(id).await? else {
        // A submission posts its task first, so its run may be on the way.
        let missing_for = engine.tasks.staleness.unchanged_for(format!("missing {id}"), String::new());
        return Ok(if missing_for.unwrap_or_default() < lease * 2 { Next::After(lease) } else { Next::Done });
    };
    if matches!(run.state, State::Waiting { .. } | State::InQueue { .. } | State::Ready { .. }) {
        run = Box::pin(operator_rules::bring_up_to_date(engine, run)).await?;
    }
    loop {
        let (moved, next) = match &run.state {
            State::Waiting { .. } => {
                (admit::admit(engine, &run).await?, Next::After(pause_while_waiting(engine, &run)))
            }
            // Nothing wakes a destroy when the other stacks' states have been read.
            State::InQueue { .. } if destroys::takes_outputs_away(&run) => {
                (admit::advance(engine, &run).await?, Next::After(lease / 10))
            }
            State::InQueue { .. } => (admit::advance(engine, &run).await?, Next::Done),
            // A job's one worker is never lost, and never busy for anyone else.
            State::Ready { .. } if engine.job().is_some() => {
                watch::send(engine, &run).await?;
                return Ok(Next::Done);
            }
            State::Running(_) if engine.job().is_some() => return Ok(Next::Done),
            State::Ready { .. } => watch::offer(engine, &run).await?,
            State::Running(attempt) => (watch::check_pulse(engine, &run, attempt).await?, Next::After(lease / 3)),
            State::Ended(_) => {
                let next = finish::finish(engine, &run).await?;
                return Ok(if next == Next::Done { after_end(engine, &run) } else { next });
            }
        };
        if std::mem::discriminant(&moved.state) == std::mem::discriminant(&run.state) {
            return Ok(next);
        }
        run = moved;
    }
}

/// A worker that was taken for lost may yet correct the outcome, and then fail to tell us.
fn after_end(engine: &Engine, run: &Run) -> Next {
    if run.outcome() != Some(Outcome::Interrupted) || engine.job().is_some() {
        return Next::Done;
    }
    let lease = engine.settings.lease;
    let watched_for = engine.tasks.staleness.unchanged_for(format!("interrupted {}", run.id), String::new());
    if watched_for.unwrap_or_default() < lease * 20 { Next::After(Duration::from_secs(60)) } else { Next::Done }
}

/// Nothing wakes a merge deploy when GitHub has caught up with its merge, so a young one looks more often.
fn pause_while_waiting(engine: &Engine, run: &Run) -> Duration {
    let longest = engine.settings.lease * 2;
    if !matches!(run.cause, Cause::Merge { .. }) || !run.settings.is_gated() {
        return longest;
    }
    (engine.clock.now().since(run.created) / 4).max(Duration::from_secs(3)).min(longest)
}
