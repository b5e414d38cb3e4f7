//! Releasing a merge deploy through the API.

use anyhow::{Result, bail};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stackturn_core::{
    Problem,
    run::{Actor, Cause, Run},
};
use stackturn_engine::{
    context::Engine,
    services::release::{Stopped, launch},
};

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Release {
    /// Allows the guarded changes at which the run was held, and overrules `after`.
    pub confirm: bool,
}

/// The caller has checked that `actor` may. Returns the run that takes the place of `held`.
pub async fn release(engine: &Engine, held: &Run, wanted: &Release, actor: Actor) -> Result<Run> {
    if !matches!(held.cause, Cause::Merge { .. }) {
        let hint = "Submit it again, or repeat the command on its pull request.";
        bail!(Problem::usage(format!("run `{}` is not a merge deploy", held.id), hint));
    }
    let stack_record = engine.records.stack_record(&held.source.repo, &held.stack).await?;
    if let Some(newer) = stack_record.superseding(held) {
        let hint = format!("See `stackturn runs show {}`.", newer.run);
        bail!(Problem::new(format!("a newer deploy has taken the place of run `{}`", held.id), hint));
    }
    if held.waits_for_freeze() {
        let hint = "Lift the freeze, or have someone in its `except` comment `/pulumi up` on the merged pull request.";
        bail!(Problem::new(format!("run `{}` waits {}", held.id, held.detail().unwrap_or_default()), hint));
    }
    let Some(stopped) = Stopped::of(engine, stack_record).await? else {
        let hint = "Only a merge deploy that was held or has failed can be released.";
        bail!(Problem::new(format!("run `{}` has the status `{}`", held.id, held.status()), hint));
    };
    if stopped.loses_data() && !wanted.confirm {
        let hint = format!("Read `stackturn runs show {}`. To go ahead anyway, add `--confirm`.", held.id);
        bail!(Problem::new("it would delete, replace or re-create a guarded resource", hint));
    }
    let access = engine.access_to(&held.source.repo).await?;
    launch(engine, stopped.repeat(engine, &access, actor).await?, wanted.confirm).await
}
