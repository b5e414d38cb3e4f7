//! What a pull request leaves behind in the stacks that it has changed, once it no longer claims them.

use anyhow::Result;
use stackturn_core::{
    Fault, RunId,
    gates::{PullRequest, PullState},
    rules::{
        lifecycle,
        lifecycle::{ABANDONED, REMOVED_HERE, Undoing},
    },
    run::{Actor, Cause, Consent, Repo, Run, RunKind},
    stack_record::StackRecord,
};
use stackturn_github::{ApiError, Deployment, DeploymentPayload, DeploymentState};

use super::PullRound;
use crate::{
    context::sources::Access,
    db::pull_request::Request,
    services::{merges, runs, runs::draft::Trigger, stacks},
};

pub async fn settle(round: &mut PullRound<'_>) -> Result<()> {
    let Some(pull) = round.record.pull.clone().filter(|_| !round.record.changed.is_empty()) else { return Ok(()) };
    let engine = round.engine;
    let claimed = engine.records.claims(round.repo).await?.held_by(round.number);
    let mut released = round.record.changed.clone();
    released.retain(|stack| !claimed.contains(stack));
    if released.is_empty() {
        return Ok(());
    }
    let repo = Repo { url: String::new(), github: Some(round.repo.clone()) };
    for stack in released {
        let stack_record = engine.records.stack_record(&repo, &stack).await?;
        let queued = engine.records.runs(stack_record.queue.clone()).await?;
        // The end of that run brings us back here.
        if queued.iter().any(|run| run.cause == Cause::Pull { number: round.number }) {
            continue;
        }
        round.record.changed.retain(|other| *other != stack);
        let Some(change) = stack_record.changed_by.as_ref().filter(|change| change.number == round.number) else {
            continue;
        };
        let result = match (pull.state, &change.destroy) {
            (PullState::Merged, Some(destroy)) => remove(round, &pull, destroy).await,
            (PullState::Merged, None) => Ok(()),
            _ => abandon(round, &pull, &stack_record).await,
        };
        match result.map_err(Fault::from) {
            Ok(()) => {}
            Err(Fault::User(problem)) => {
                let why = problem.sentence();
                round.record.announce(&format!("⚠️ `{}` stays as this pull request has left it. {why}", stack.id));
            }
            Err(Fault::Transient(error)) => return Err(error),
        }
    }
    round.act().await
}

/// Takes a stack that the pull request has destroyed off the backend, if its merge has removed the files.
async fn remove(round: &mut PullRound<'_>, pull: &PullRequest, destroy: &RunId) -> Result<()> {
    let engine = round.engine;
    let Some(destroy) = engine.records.run(destroy).await? else { return Ok(()) };
    let access = engine.access(round.repo).await?;
    let branch = destroy.settings.deploy_branch(&access.default_branch);
    if branch != pull.base_branch || stacks::is_on_branch(engine, &access, branch, &destroy.stack.id).await? {
        return Ok(());
    }
    let Some(stack) = stacks::find(engine, &access, &destroy.source, &destroy.stack).await? else { return Ok(()) };
    let key = format!("removal after {}", destroy.id);
    let cause = Cause::Removal { number: pull.number, branch: branch.to_owned() };
    let trigger = Trigger::new(key, RunKind::RemoveIfEmpty, destroy.source.clone(), cause, destroy.actor.clone());
    let run = runs::draft(engine, &trigger, &stack, REMOVED_HERE).await?.run;
    start(round, &run, format!("The removal of `{}`", run.stack.id)).await
}

async fn abandon(round: &mut PullRound<'_>, pull: &PullRequest, stack_record: &StackRecord) -> Result<()> {
    let engine = round.engine;
    let mark = |stack_record: &mut StackRecord| {
        if let Some(change) = stack_record.changed_by.as_mut().filter(|change| change.number == pull.number) {
            change.is_abandoned = true;
        }
    };
    engine.records.edit_stack_record(&stack_record.repo, &stack_record.stack, mark).await?;
    // After the record was read, so that the tip is no older than its newest merge deploy.
    let access = engine.access(round.repo).await?;
    let settings = stacks::present_settings(engine, &access, &stack_record.stack).await?;
    let branch = settings.deploy_branch(&access.default_branch);
    let undoing = deploy_again(round, &access, pull, stack_record, branch).await?;
    if !matches!(undoing, Undoing::Now(_)) && !settings.no_deployments {
        mark_environment(round, pull, stack_record).await?;
    }
    round.record.announce(&lifecycle::abandoned(&stack_record.stack.id, pull.state == PullState::Open, undoing));
    Ok(())
}

/// Turns the stack's environment red on GitHub.
async fn mark_environment(round: &PullRound<'_>, pull: &PullRequest, stack_record: &StackRecord) -> Result<()> {
    let run = format!("abandoned by #{}", pull.number);
    let reads = stack_record.reads.clone();
    let mut deployment = Deployment {
        commit: pull.head.clone(),
        environment: stack_record.stack.id.to_string(),
        state: DeploymentState::Failure,
        payload: DeploymentPayload {
            run,
            pull: Some(pull.number),
            abandoned: true,
            reads,
            ..DeploymentPayload::default()
        },
        link: None,
        transient: None,
    };
    if let Some(job) = round.engine.job() {
        job.seal(&mut deployment).await?;
    }
    match round.forge()?.record_deployment(&round.name, &deployment, true).await {
        // The job for `closed` often may only read them, and the comment says the same.
        Err(error) if ApiError::refusal(&error).is_some() => Ok(()),
        other => other,
    }
}

async fn deploy_again<'a>(
    round: &mut PullRound<'_>,
    access: &Access,
    pull: &PullRequest,
    stack_record: &StackRecord,
    branch: &'a str,
) -> Result<Undoing<'a>> {
    let engine = round.engine;
    let tip = engine.sources.branch_tip(access, branch).await?;
    let actor = round.record.unlocked_by.remove(&stack_record.stack.key()).unwrap_or_else(Actor::stackturn);
    let mut trigger = merges::trigger(access, stack_record, branch, &tip, actor);
    trigger.kind = RunKind::Undo(Consent::default());
    let Some(stack) = stacks::find(engine, access, &trigger.source, &stack_record.stack).await? else {
        return Ok(Undoing::Never);
    };
    if !stack.settings.deploy.on_merge() {
        return Ok(Undoing::ByNextDeploy);
    }
    if engine.job().is_some_and(|job| !job.deploys_branches()) {
        return Ok(Undoing::Later(branch));
    }
    let newest = engine.records.newest_merge_run(stack_record).await?;
    // It has been waiting for the claim.
    if newest.is_some_and(|newest| newest.ending().is_none()) {
        return Ok(Undoing::Now(branch));
    }
    let mut run = runs::draft(engine, &trigger, &stack, ABANDONED).await?.run;
    run.pulls.push(pull.number);

    // An open pull request's rows are about its own code.
    if pull.state != PullState::Open {
        round.record.set_change(&run);
    }
    start(round, &run, format!("The deploy of `{}`", tip.short())).await?;
    Ok(Undoing::Now(branch))
}

async fn start(round: &mut PullRound<'_>, run: &Run, title: String) -> Result<()> {
    // A push may have stored the same merge deploy.
    if !round.engine.records.store.create(run.id.as_str(), run).await? {
        merges::add_pulls(round.engine, &run.id, &run.pulls).await?;
    }
    let key = format!("after-{}", run.id);
    round.record.requests.push(Request { key, title, runs: vec![run.id.clone()], left_out: Vec::new() });
    round.record.to_start.push(run.id.clone());
    Ok(())
}
