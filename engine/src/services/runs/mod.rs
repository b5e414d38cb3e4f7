//! Starting and stopping runs.

pub mod admit;
pub mod block;
mod destroy_order;
pub mod draft;
pub mod gates;
pub mod in_job;
pub mod repeats;

use anyhow::Result;
pub use draft::{Draft, Trigger, draft, store_together};
use stackturn_core::run::Actor;
use stackturn_core::{
    RunId,
    audit::Action,
    run::{Ending, Outcome, Run, State},
};

use super::post::wake_run;
use crate::{Engine, Subject};

/// Sets a stored run going. It takes its place in the queue before this returns, so runs keep the order in which they
/// were started.
pub async fn start(engine: &Engine, id: &RunId) -> Result<()> {
    // The task comes first: a run that a crash left in its queue with no task would hold up everyone behind.
    let subject = Subject::Run(id.clone());
    engine.tasks.post_quietly(&subject, None).await?;
    if let Some(run) = engine.records.run(id).await?
        && matches!(run.state, State::Waiting { .. })
    {
        admit::admit(engine, &run).await?;
    }
    engine.tasks.wake(&subject);
    Ok(())
}

/// Ends a run that no worker has, or asks its worker to stop.
pub async fn stop(engine: &Engine, id: &RunId, ending: Ending) -> Result<()> {
    let now = engine.clock.now();
    // Posted before too: a run that ends with no task would never leave its queue.
    wake_run(engine, id).await?;
    engine.records.store.edit(id.as_str(), |run: &mut Run| run.request_stop(ending.clone(), now)).await?;
    wake_run(engine, id).await
}

/// [`stop`], for an operator.
pub async fn cancel(engine: &Engine, run: &Run, who: &Actor) -> Result<()> {
    if run.op().changes_state() && run.ending().is_none() {
        engine.records.audit(&engine.entry_by(Action::Cancel, who).about(run)).await?;
    }
    let message = if matches!(who, Actor::Api(_)) {
        "It was cancelled through the API.".into()
    } else {
        format!("`{who}` cancelled it.")
    };
    stop(engine, &run.id, Ending::new(Outcome::Cancelled, message)).await
}

/// Stores and starts a run that no record or branch would come back for after a crash.
pub async fn launch(engine: &Engine, run: Run) -> Result<Run> {
    wake_run(engine, &run.id).await?;
    engine.records.store.create(run.id.as_str(), &run).await?;
    start(engine, &run.id).await?;
    Ok(engine.records.run(&run.id).await?.unwrap_or(run))
}
