//! A run's way from being decided to being reported: waiting, lane, queue, worker, end.

mod admit;
mod deployment;
mod destroy_order;
mod draft;
mod finish;
pub(crate) mod gates;
pub mod index;
mod repeats;
mod watch;

use std::time::Duration;

pub(crate) use admit::superseded_by;
use anyhow::Result;
pub(crate) use draft::{Draft, Trigger, draft, store_together};
use stackturn_core::{
    RunId,
    audit::{Action, Via},
    run::{Ending, Origin, Outcome, Run, State},
};
use stackturn_tasks::Next;

use crate::{Coordinator, Subject, subjects::wake_run};

/// Sets a stored run going. It takes its place in the lane before this returns, so runs keep the order in which they
/// were started.
pub(crate) async fn start(server: &Coordinator, id: &RunId) -> Result<()> {
    // The task comes first: a run that a crash left in its lane with no task would hold up everyone behind.
    let subject = Subject::Run(id.clone());
    server.tasks.post_quietly(&subject, None).await?;
    if let Some(run) = server.records.run(id).await?
        && matches!(run.state, State::Waiting { .. })
    {
        admit::admit(server, &run).await?;
    }
    server.tasks.wake(&subject);
    Ok(())
}

/// Ends a run that no worker has, or asks its worker to stop.
pub async fn stop(server: &Coordinator, id: &RunId, ending: Ending) -> Result<()> {
    let now = server.clock.now();
    // Posted before too: a run that ends with no task would never leave its lane.
    wake_run(server, id).await?;
    server.records.store.edit(id.as_str(), |run: &mut Run| run.request_stop(ending.clone(), now)).await?;
    wake_run(server, id).await
}

/// [`stop`], for an operator.
pub(crate) async fn cancel(server: &Coordinator, run: &Run, who: &str, via: Via) -> Result<()> {
    if run.op.changes_state() && run.ending().is_none() {
        server.records.audit(&server.new_entry(Action::Cancel, who, via).about(run)).await?;
    }
    let message =
        if via == Via::Api { "It was cancelled through the API.".into() } else { format!("`{who}` cancelled it.") };
    stop(server, &run.id, Ending::new(Outcome::Cancelled, message)).await
}

pub(crate) async fn reconcile(server: &Coordinator, id: &RunId) -> Result<Next> {
    let lease = server.settings.lease;
    let Some(mut run) = server.records.run(id).await? else {
        // A submission posts its task first, so its run may be on the way.
        let missing_for = server.tasks.staleness.unchanged_for(format!("missing {id}"), String::new());
        return Ok(if missing_for.unwrap_or_default() < lease * 2 { Next::After(lease) } else { Next::Done });
    };
    loop {
        let (moved, next) = match &run.state {
            State::Waiting { .. } => {
                (admit::admit(server, &run).await?, Next::After(pause_while_waiting(server, &run)))
            }
            State::InLane { .. } => (admit::advance(server, &run).await?, Next::Done),
            State::Ready { .. } => watch::offer(server, &run).await?,
            State::Running(attempt) => (watch::check_pulse(server, &run, attempt).await?, Next::After(lease / 3)),
            State::Ended(_) => {
                let next = finish::finish(server, &run).await?;
                return Ok(if next == Next::Done { after_end(server, &run) } else { next });
            }
        };
        if std::mem::discriminant(&moved.state) == std::mem::discriminant(&run.state) {
            return Ok(next);
        }
        run = moved;
    }
}

/// A worker that was taken for lost may yet correct the outcome, and then fail to tell us.
fn after_end(server: &Coordinator, run: &Run) -> Next {
    if run.outcome() != Some(Outcome::Interrupted) {
        return Next::Done;
    }
    let lease = server.settings.lease;
    let watched_for = server.tasks.staleness.unchanged_for(format!("interrupted {}", run.id), String::new());
    if watched_for.unwrap_or_default() < lease * 20 { Next::After(Duration::from_secs(60)) } else { Next::Done }
}

/// Nothing wakes a merge deploy when GitHub has caught up with its merge, so a young one looks more often.
fn pause_while_waiting(server: &Coordinator, run: &Run) -> Duration {
    let longest = server.settings.lease * 2;
    if !matches!(run.origin, Origin::Merge { .. }) || !run.settings.is_gated() {
        return longest;
    }
    (server.clock.now().since(run.created) / 4).max(Duration::from_secs(3)).min(longest)
}

/// Stores and starts a run that no board or branch would come back for after a crash.
pub(crate) async fn launch(server: &Coordinator, run: Run) -> Result<Run> {
    wake_run(server, &run.id).await?;
    server.records.store.create(run.id.as_str(), &run).await?;
    start(server, &run.id).await?;
    Ok(server.records.run(&run.id).await?.unwrap_or(run))
}
