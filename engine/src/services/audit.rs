//! Audit entries for requests that have no run.

use anyhow::Result;
use stackturn_core::{
    Fault,
    audit::{Action, Entry, Via},
    run::Actor,
};

use crate::Engine;

impl Engine {
    /// For a request that is not repeated after a crash.
    pub fn new_entry(&self, action: Action, actor: &str, via: Via) -> Entry {
        Entry::new(action, &stackturn_lock::random_id(), self.clock.now(), actor, via)
    }

    pub fn entry_by(&self, action: Action, actor: &Actor) -> Entry {
        self.new_entry(action, actor.name(), Via::of(actor)).with_token_of(actor)
    }

    /// Passes `result` on. If it is a refusal, that is recorded as `entry` first.
    pub async fn audit_refusal<T>(&self, result: Result<T>, entry: Entry) -> Result<T> {
        match result.map_err(Fault::from) {
            Ok(value) => Ok(value),
            Err(Fault::Transient(error)) => Err(error),
            Err(Fault::User(problem)) => {
                self.records.audit(&Entry { detail: problem.sentence(), ..entry }).await?;
                Err(problem.into())
            }
        }
    }
}
