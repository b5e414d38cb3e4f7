//! Having a worker encrypt a value with a stack's key.

use anyhow::{Result, bail};
use stackturn_core::{
    Problem, Secret,
    run::{Actor, Cause, Run, RunKind},
};
use stackturn_project::survey::Stack;
use stackturn_store::Sealer;

use super::on_deploy_branch;
use crate::{
    Access, Engine,
    services::runs::{self, Trigger},
};

/// The sealed value is part of the run's record until that ends.
const MAX_BYTES: usize = 64 * 1024;
const NAME: &str = "the value";

pub struct Encryption<'a> {
    pub value: &'a Secret,
    pub sealer: &'a Sealer,
    pub key: String,
    pub actor: Actor,
}

pub async fn start(engine: &Engine, access: &Access, stack: &Stack, wanted: Encryption<'_>) -> Result<Run> {
    let value = wanted.value.expose();
    if value.is_empty() || value.len() > MAX_BYTES {
        bail!(Problem::usage("the value is empty, or larger than 64 KiB", "Give a value of a size in between."));
    }
    let (source, stack) = on_deploy_branch(engine, access, stack).await?;
    let cause = Cause::Submit { reference: stack.settings.deploy_branch(&access.default_branch).to_owned() };
    let mut trigger = Trigger::new(wanted.key, RunKind::Encrypt, source, cause, wanted.actor);
    trigger.options.secret_config.insert(NAME.into(), wanted.sealer.seal(NAME, value)?);
    runs::launch(engine, runs::draft(engine, &trigger, &stack, "a value was to be encrypted").await?.run).await
}
