//! Deploying a stack's present commit again, so that it gets the present values of its `secrets`.

use anyhow::{Result, bail};
use stackturn_core::{
    Problem, StackRef,
    run::{Actor, Cause, Consent, RunKind},
};

use super::rollbacks;
use crate::{
    Access, Engine,
    db::deploys::RECENT,
    services::{
        runs::{self, Draft, Trigger},
        stacks,
    },
};

pub async fn draft(engine: &Engine, access: &Access, identity: &StackRef, key: &str, actor: Actor) -> Result<Draft> {
    let cannot = |why: &str| Problem::new("It was not deployed again", why);
    let deploys = engine.records.deploys(&access.remote.repo, identity, RECENT).await?;
    let Some(present) = rollbacks::present(&deploys).filter(|deploy| deploy.is_live()) else {
        bail!(cannot("Its last change was not a full, successful deploy. Deploy it as usual."));
    };
    let record = engine.records.stack_record(&access.remote.repo, identity).await?;
    if record.changed_by.is_some_and(|change| change.is_abandoned) {
        bail!(cannot("It has the change of a pull request that was closed or unlocked. Deploy it as usual."));
    }
    let source = stacks::source_of(access, present);
    let stack = stacks::find(engine, access, &source, identity).await?;
    let stack =
        stack.ok_or_else(|| cannot("The code of its last deploy can no longer be read. Deploy it as usual."))?;
    let cause = Cause::Redeploy { from: present.run.clone() };
    let trigger = Trigger::new(key.to_owned(), RunKind::Deploy(Consent::default()), source, cause, actor);
    runs::draft(engine, &trigger, &stack, &format!("`{}` again, after run `{}`", present.commit.short(), present.run))
        .await
}
