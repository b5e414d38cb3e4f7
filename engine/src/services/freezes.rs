//! What the freezes mean for a run.

use anyhow::Result;
use stackturn_core::run::Cause;
use stackturn_core::{config::Settings, freeze::Freeze, rules::freeze, run::Run};

use crate::Engine;

/// The freeze that stops `run` now, if the stack has these settings.
pub async fn binding(engine: &Engine, run: &Run, settings: &Settings) -> Result<Option<Freeze>> {
    // A rollback passes it, and is audited as that.
    if !freeze::applies_to(&run.kind) || run.reached_applying() || matches!(run.cause, Cause::Rollback { .. }) {
        return Ok(None);
    }
    let repo = &run.source.repo;
    let freezes = engine.records.freezes().await?.of(repo, &run.stack.id, settings);
    let now = engine.clock.now();
    let Some(key) = repo.github.as_ref().filter(|_| !freezes.is_empty()) else {
        return Ok(freeze::binding(&freezes, now, None).cloned());
    };
    let (forge, name) = engine.github(key).await?;
    stackturn_github::binding_freeze(forge, &name, &freezes, now, run.actor.login()).await
}

/// Whether a freeze would stop `run`, if it had no exception for whoever has asked.
pub async fn is_in_force(engine: &Engine, run: &Run, settings: &Settings) -> Result<bool> {
    let freezes = engine.records.freezes().await?.of(&run.source.repo, &run.stack.id, settings);
    Ok(freeze::applies_to(&run.kind) && freeze::binding(&freezes, engine.clock.now(), None).is_some())
}
