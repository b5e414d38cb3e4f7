//! What the rest of GitHub hears of a deploy: its dispatches at once, and its Deployment when the limits leave room.

use stackturn_core::{deploys::PastDeploy, run::RunKind, verification::Verification};
use stackturn_github::StackNotice;
use std::time::Duration;

use anyhow::Result;
use stackturn_core::{
    report::Report,
    run::{Cause, Frozen, Op, Outcome, Recording, Run},
    stack_record::Merge,
};
use stackturn_github::{ApiError, Deployment, DeploymentPayload, DeploymentState, Dispatch, Ended, Transient};
use stackturn_tasks::Next;

use crate::{Engine, context::host::Trouble};

fn ended(run: &Run) -> Option<Ended> {
    // GitHub may not even have a laptop's commit.
    run.source.repo.github.as_ref().filter(|_| run.cause != Cause::Laptop)?;
    Some(Ended {
        op: run.op(),
        outcome: run.outcome()?,
        from_merge: Merge::of(run).is_some(),
        is_promotion: matches!(run.cause, Cause::Promotion { .. }) && PastDeploy::of(run, None).is_some(),
        reached_applying: run.reached_applying(),
        is_repair: run.kind.repair().is_some(),
    })
}

/// `None` if the run gets no Deployment.
pub(super) fn state(run: &Run) -> Option<DeploymentState> {
    ended(run)?.deployment_state(&run.settings)
}

pub(super) async fn dispatch(engine: &Engine, run: &Run, report: Option<&Report>) -> Result<()> {
    let Some(repo) = &run.source.repo.github else { return Ok(()) };
    if run.settings.dispatch.is_empty() || !ended(run).is_some_and(|ended| ended.has_deployed()) {
        return Ok(());
    }
    let (forge, name) = engine.github(repo).await?;
    let dispatch = Dispatch {
        repository: &name,
        stack: run.stack.id.as_str(),
        commit: &run.source.head,
        run: run.id.as_str(),
        outputs: report.map(|report| &report.outputs),
    };
    for target in &run.settings.dispatch {
        if engine.settings.allows(target.as_str()) {
            let result = forge.dispatch(target, &dispatch.payload()).await;
            warn_of_refusal(
                engine,
                result,
                &format!("No dispatch reached {target}. It takes a token that can write there."),
            )?;
        } else {
            tracing::error!(run = %run.id, "no dispatch to {target}, which is not in STACKTURN_REPOS");
        }
    }
    Ok(())
}

fn is_due(run: &Run) -> bool {
    run.announced && matches!(run.deployment, Recording::Due | Recording::Begun)
}

/// For a Deployment that is due: how long it must still wait, if it must.
pub(super) async fn pause(engine: &Engine, run: &Run) -> Result<Option<Duration>> {
    let Some(repo) = run.source.repo.github.as_ref().filter(|_| is_due(run) && engine.job().is_none()) else {
        return Ok(None);
    };
    let (forge, name) = engine.github(repo).await?;
    let pause = forge.pause_before_bulk_write(&name);
    Ok((!pause.is_zero()).then_some(pause))
}

pub(super) async fn record(engine: &Engine, run: &Run) -> Result<Next> {
    let (Some(repo), Some(ended), Some(mut state)) = (&run.source.repo.github, ended(run), state(run)) else {
        return Ok(Next::Done);
    };
    if !is_due(run) {
        return Ok(Next::Done);
    }
    if let Some(pause) = pause(engine, run).await? {
        return Ok(Next::After(pause));
    }
    let (forge, name) = engine.github(repo).await?;
    let stack_record = engine.records.stack_record(&run.source.repo, &run.stack).await?;
    // A late success would make GitHub show this commit as the live one.
    let is_replaced = match &stack_record.last_deploy {
        Some(last) => last.run != run.id && last.at > run.created,
        None => run.kind.review().is_some() && ended.has_deployed(),
    };
    let mut transient = None;
    if run.kind.review().is_some() {
        let report = engine.records.report(run).await?.unwrap_or_default();
        transient = Some(Transient::new(&report.outputs, !is_replaced));
    }
    if state == DeploymentState::Success && is_replaced {
        state = DeploymentState::Inactive;
    }
    let is_whole_destroy = run.op() == Op::Destroy && !run.options.is_partial() && !run.kind.is_removal();
    let mut entry = None;
    if engine.job().is_some() {
        entry = PastDeploy::of(run, engine.records.report(run).await?.as_ref());
    }
    let notice = match (&run.kind, Verification::of(run)) {
        (RunKind::Verify { deploy }, Some(verification)) => Some(StackNotice::Verified(deploy.clone(), verification)),
        _ => None,
    };
    let is_live = run.op() == Op::Up && ended.outcome.has_done_its_work();
    let passes_gates = ended.from_merge || ended.is_promotion;
    let mut deployment = Deployment {
        commit: run.source.head.clone(),
        environment: run.stack.id.to_string(),
        state,
        payload: DeploymentPayload {
            run: run.id.to_string(),
            from_merge: ended.from_merge,
            succeeded: is_live,
            entry,
            notice,
            base: run.source.base.clone(),
            partial: run.options.is_partial(),
            failed_after_up: !is_live && stack_record.last_deploy.as_ref().is_some_and(|last| last.run == run.id),
            rules_at: stack_record.rules_at.clone(),
            trusted: Some(run.source.trusted.clone()),
            pull: if let Cause::Pull { number } = run.cause { Some(number) } else { None },
            pulls: if ended.from_merge { run.pulls.clone() } else { Vec::new() },
            reads: stack_record.reads.clone(),
            undo: run.kind.is_undo(),
            destroyed: is_whole_destroy && ended.outcome == Outcome::Succeeded,
            frozen: run.frozen == Some(Frozen::Now),
            held: ended.outcome == Outcome::Held,
            cleared: if passes_gates { stack_record.cleared().cloned() } else { None },
            approved_by: run.approved_by.clone(),
            released_by: run.cause.released_by().cloned(),
            ..DeploymentPayload::default()
        },
        transient,
        link: engine.settings.run_link(&run.id),
    };
    if let Some(job) = engine.job() {
        job.seal(&mut deployment).await?;
    }
    let begin = |stored: &mut Run| std::mem::replace(&mut stored.deployment, Recording::Begun);
    let may_exist = engine.records.store.edit(run.id.as_str(), begin).await? != Some(Recording::Due);
    let result = forge.record_deployment(&name, &deployment, may_exist).await;
    warn_of_refusal(
        engine,
        result,
        &format!("{} has no Deployment of this, which takes `deployments: write`.", run.stack.id),
    )?;
    let finish = |stored: &mut Run| {
        if stored.state == run.state {
            stored.deployment = Recording::Done;
        }
    };
    engine.records.edit_run(&run.id, finish).await?;
    Ok(Next::Done)
}

/// A missing permission holds nothing up.
fn warn_of_refusal(engine: &Engine, result: Result<()>, consequence: &str) -> Result<()> {
    match result {
        Err(error) if ApiError::refusal(&error).is_some() => {
            engine.report(Trouble::Warning, &format!("{consequence} {error:#}"));
            Ok(())
        }
        other => other,
    }
}
