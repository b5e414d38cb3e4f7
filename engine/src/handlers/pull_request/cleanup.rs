//! What a pull request leaves behind in the stacks that it has changed, once it no longer claims them.

use anyhow::Result;
use stackturn_core::{
    Fault, RunId,
    gates::{PullRequest, PullState},
    lane::Lane,
    rules::{
        lifecycle,
        lifecycle::{ABANDONED, REMOVED_HERE, Undoing},
    },
    run::{Actor, Cause, Consent, Repo, Run, RunKind},
};
use stackturn_github::{ApiError, Deployment, DeploymentPayload, DeploymentState};

use super::OpenBoard;
use crate::{
    context::sources::Access,
    db::pull_request::Request,
    services::{merges, runs, runs::draft::Trigger, stacks},
};

pub async fn settle(open: &mut OpenBoard<'_>) -> Result<()> {
    let Some(pull) = open.board.pull.clone().filter(|_| !open.board.changed.is_empty()) else { return Ok(()) };
    let engine = open.engine;
    let claimed = engine.records.claims(open.repo).await?.held_by(open.number);
    let mut released = open.board.changed.clone();
    released.retain(|stack| !claimed.contains(stack));
    if released.is_empty() {
        return Ok(());
    }
    let repo = Repo { url: String::new(), github: Some(open.repo.clone()) };
    for stack in released {
        let lane = engine.records.lane(&repo, &stack).await?;
        let queued = engine.records.runs(lane.queue.clone()).await?;
        // The end of that run brings us back here.
        if queued.iter().any(|run| run.cause == Cause::Pull { number: open.number }) {
            continue;
        }
        open.board.changed.retain(|other| *other != stack);
        let Some(change) = lane.changed_by.as_ref().filter(|change| change.number == open.number) else { continue };
        let result = match (pull.state, &change.destroy) {
            (PullState::Merged, Some(destroy)) => remove(open, &pull, destroy).await,
            (PullState::Merged, None) => Ok(()),
            _ => abandon(open, &pull, &lane).await,
        };
        match result.map_err(Fault::from) {
            Ok(()) => {}
            Err(Fault::User(problem)) => {
                let why = problem.sentence();
                open.board.announce(&format!("⚠️ `{}` stays as this pull request has left it. {why}", stack.id));
            }
            Err(Fault::Transient(error)) => return Err(error),
        }
    }
    open.act().await
}

/// Takes a stack that the pull request has destroyed off the backend, if its merge has removed the files.
async fn remove(open: &mut OpenBoard<'_>, pull: &PullRequest, destroy: &RunId) -> Result<()> {
    let engine = open.engine;
    let Some(destroy) = engine.records.run(destroy).await? else { return Ok(()) };
    let access = engine.access(open.repo).await?;
    let branch = destroy.settings.deploy_branch(&access.default_branch);
    if branch != pull.base_branch || stacks::is_on_branch(engine, &access, branch, &destroy.stack.id).await? {
        return Ok(());
    }
    let Some(stack) = stacks::find(engine, &access, &destroy.source, &destroy.stack).await? else { return Ok(()) };
    let key = format!("removal after {}", destroy.id);
    let cause = Cause::Removal { number: pull.number, branch: branch.to_owned() };
    let trigger = Trigger::new(key, RunKind::RemoveIfEmpty, destroy.source.clone(), cause, destroy.actor.clone());
    let run = runs::draft(engine, &trigger, &stack, REMOVED_HERE).await?.run;
    start(open, &run, format!("The removal of `{}`", run.stack.id)).await
}

async fn abandon(open: &mut OpenBoard<'_>, pull: &PullRequest, lane: &Lane) -> Result<()> {
    let engine = open.engine;
    let mark = |lane: &mut Lane| {
        if let Some(change) = lane.changed_by.as_mut().filter(|change| change.number == pull.number) {
            change.is_abandoned = true;
        }
    };
    engine.records.edit_lane(&lane.repo, &lane.stack, mark).await?;
    // After the lane was read, so that the tip is no older than its newest merge deploy.
    let access = engine.access(open.repo).await?;
    let settings = stacks::present_settings(engine, &access, &lane.stack).await?;
    let branch = settings.deploy_branch(&access.default_branch);
    let undoing = deploy_again(open, &access, pull, lane, branch).await?;
    if !matches!(undoing, Undoing::Now(_)) && !settings.no_deployments {
        mark_environment(open, pull, lane).await?;
    }
    open.board.announce(&lifecycle::abandoned(&lane.stack.id, pull.state == PullState::Open, undoing));
    Ok(())
}

/// Turns the stack's environment red on GitHub.
async fn mark_environment(open: &OpenBoard<'_>, pull: &PullRequest, lane: &Lane) -> Result<()> {
    let run = format!("abandoned by #{}", pull.number);
    let reads = lane.reads.clone();
    let mut deployment = Deployment {
        commit: pull.head.clone(),
        environment: lane.stack.id.to_string(),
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
    if let Some(job) = open.engine.job() {
        job.seal(&mut deployment).await?;
    }
    match open.forge()?.record_deployment(&open.name, &deployment, true).await {
        // The job for `closed` often may only read them, and the comment says the same.
        Err(error) if ApiError::refusal(&error).is_some() => Ok(()),
        other => other,
    }
}

async fn deploy_again<'a>(
    open: &mut OpenBoard<'_>,
    access: &Access,
    pull: &PullRequest,
    lane: &Lane,
    branch: &'a str,
) -> Result<Undoing<'a>> {
    let engine = open.engine;
    let tip = engine.sources.branch_tip(access, branch).await?;
    let mut trigger = merges::trigger(access, lane, branch, &tip, Actor::Event(pull.author.clone()));
    trigger.kind = RunKind::Undo(Consent::default());
    let Some(stack) = stacks::find(engine, access, &trigger.source, &lane.stack).await? else {
        return Ok(Undoing::Never);
    };
    if !stack.settings.deploy.on_merge() {
        return Ok(Undoing::ByNextDeploy);
    }
    if engine.job().is_some_and(|job| !job.deploys_branches()) {
        return Ok(Undoing::Later(branch));
    }
    let newest = engine.records.run_if_any(lane.newest_merge.as_ref().map(|merge| &merge.run)).await?;
    // It has been waiting for the claim.
    if newest.is_some_and(|newest| newest.ending().is_none()) {
        return Ok(Undoing::Now(branch));
    }
    let mut run = runs::draft(engine, &trigger, &stack, ABANDONED).await?.run;
    run.pulls.push(pull.number);

    // An open pull request's rows are about its own code.
    if pull.state != PullState::Open {
        open.board.set_change(&run);
    }
    start(open, &run, format!("The deploy of `{}`", tip.short())).await?;
    Ok(Undoing::Now(branch))
}

async fn start(open: &mut OpenBoard<'_>, run: &Run, title: String) -> Result<()> {
    // A push may have stored the same merge deploy.
    if !open.engine.records.store.create(run.id.as_str(), run).await? {
        merges::add_pulls(open.engine, &run.id, &run.pulls).await?;
    }
    let key = format!("after-{}", run.id);
    open.board.requests.push(Request { key, title, runs: vec![run.id.clone()], left_out: Vec::new() });
    open.board.to_start.push(run.id.clone());
    Ok(())
}
