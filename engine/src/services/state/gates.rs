//! Whether an edit may go ahead. It is asked at the command, and again under the lock.

use anyhow::Result;
use stackturn_core::{
    config::DeployMode,
    gates::{self, Intent},
    rules::{
        approval::Subject,
        operator::{self, Need},
    },
    run::{Cause, Outcome, Passed, Run, RunKind},
    stack_record::StackRecord,
};

use crate::{
    Access, Engine,
    services::{
        freezes, in_force,
        recheck::{Asked, claim_refusal, github_of, person_refusal},
        stacks,
    },
};

/// A move passes the gates of both its stacks.
pub async fn refusal(engine: &Engine, access: &Access, run: &Run, passed: &mut Passed) -> Result<Option<String>> {
    if let Some(destination) = run.kind.destination() {
        let there = Run { stack: destination.stack.clone(), moved_to: None, ..run.clone() };
        if let Some(why) = of_stack(engine, access, &there, passed).await? {
            return Ok(Some(format!("`{}`: {why}", there.stack.id)));
        }
    }
    of_stack(engine, access, run, passed).await
}

async fn of_stack(engine: &Engine, access: &Access, run: &Run, passed: &mut Passed) -> Result<Option<String>> {
    let present = stacks::present_settings(engine, access, &run.stack).await?;
    let in_force = Box::pin(in_force::rules(engine, access, &run.stack, &present)).await?;
    let settings = &in_force.settings;
    if settings.deploy == DeployMode::Never {
        return Ok(Some(gates::DEPLOY_NEVER.into()));
    }
    if let (Cause::Edit { pull: Some(number) }, RunKind::Edit(edit)) = (&run.cause, &run.kind) {
        let (forge, name) = github_of(engine, run).await?;
        let pull = forge.pull(&name, *number).await?;
        // The edit is no part of the pull request's code, so only an approval after its rehearsal is of it.
        let asked =
            Asked { pull: &pull, intent: Intent::Maintain, subject: Subject::Run { shown_since: edit.shown_since } };
        if let Some(why) = person_refusal(engine, run, asked, &[settings], passed).await? {
            return Ok(Some(in_force.explain(why)));
        }
    }
    if let (Cause::Edit { pull: None }, Some(login)) = (&run.cause, run.actor.login()) {
        let (forge, name) = github_of(engine, run).await?;
        let person = stackturn_github::actor(forge, &name, login, &[settings]).await?;
        if let Some(why) = operator::refusal(Need::Maintain(None), settings, &person) {
            return Ok(Some(in_force.explain(why)));
        }
    }
    let record = engine.records.stack_record(&run.source.repo, &run.stack).await?;
    if let Some(why) = claim_refusal(engine, run, &record).await?.or(open_move(engine, run, &record).await?) {
        return Ok(Some(why));
    }
    Ok(freezes::binding(engine, run, settings).await?.map(|freeze| freeze.refusal()))
}

/// While a resource may be in two states, a deploy of either stack could delete it under the other.
pub async fn open_move(engine: &Engine, run: &Run, record: &StackRecord) -> Result<Option<String>> {
    let Some(open) = record.open_move.as_ref().filter(|open| open.run != run.id) else { return Ok(None) };
    if matches!(run.kind, RunKind::Recover(_)) {
        return Ok(None);
    }
    // A move's end is on record before its locks are free, but leaves the stacks' records only later.
    let is_over = |run: Run| !run.reached_applying() || run.outcome() == Some(Outcome::Succeeded);
    Ok((!engine.records.run(&open.run).await?.is_some_and(is_over)).then(|| open.sentence()))
}
