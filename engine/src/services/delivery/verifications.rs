//! Running `hooks.verify` again.

use anyhow::{Result, bail};
use stackturn_core::{
    Problem, StackRef,
    run::{Actor, Cause, RunKind},
};

use super::{gates, rollbacks};
use crate::{
    Access, Engine,
    db::deploys::RECENT,
    services::{
        in_force,
        runs::{self, Draft, Trigger},
        stacks,
    },
};

/// It runs with the code of the stack's last deploy.
pub async fn draft(engine: &Engine, access: &Access, identity: &StackRef, key: &str, actor: Actor) -> Result<Draft> {
    let cannot = |why: &str| Problem::new("It cannot be verified", why);
    let deploys = engine.records.deploys(&access.remote.repo, identity, RECENT).await?;
    let Some(deploy) = rollbacks::present(&deploys).filter(|deploy| deploy.is_live()) else {
        bail!(cannot("Its last change was not a full, successful deploy. Deploy it first."));
    };
    let source = stacks::source_of(access, deploy);
    let stack = stacks::find(engine, access, &source, identity).await?;
    let stack = stack.ok_or_else(|| cannot("The code of its last deploy can no longer be read. Deploy it again."))?;
    if stack.settings.hooks.verify.is_none() {
        bail!(cannot("It has no `hooks.verify`. Add one in `stackturn.yaml`."));
    }
    let kind = RunKind::Verify { deploy: deploy.run.clone() };
    let trigger = Trigger::new(key.to_owned(), kind, source, Cause::Verification, actor);
    let draft =
        runs::draft(engine, &trigger, &stack, &format!("the verification of `{}`", deploy.commit.short())).await?;
    if let Some(why) =
        gates::person_refusal(engine, &draft.run, &in_force::settings(engine, access, identity).await?).await?
    {
        bail!(cannot(&why));
    }
    Ok(draft)
}
