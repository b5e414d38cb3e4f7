//! What a run's end means for its stack's history, for the stacks further down, and for `rollback: auto`.

use crate::{Message, services::post::tell_pull};
use stackturn_core::report::VerifyFailure;
use std::collections::BTreeSet;

use anyhow::Result;
use stackturn_core::{
    Fault,
    deploys::{self, PastDeploy},
    report::Report,
    rules::rollback,
    run::{Actor, Cause, Repo, Run, RunKind},
    stack_record::StackRecord,
    verification::Verification,
};

use super::rollbacks::{self, Rollback};
use crate::{
    Engine, Subject, Trouble,
    db::deploys::RECENT,
    services::{post::wake_promotions, runs},
};

/// Call it before the run leaves its queue, so that the next one finds it.
pub async fn add_to_history(engine: &Engine, run: &Run, report: Option<&Report>) -> Result<()> {
    let repo = &run.source.repo;
    if run.announced || run.is_left {
        return Ok(());
    }
    if let (RunKind::Verify { deploy }, Some(verification)) = (&run.kind, Verification::of(run)) {
        // Once it has left the queue, a later verification may have had its turn.
        if engine.records.stack_record(repo, &run.stack).await?.queue.contains(&run.id) {
            engine.records.set_verification(repo, &run.stack, deploy, verification).await?;
        }
    } else if let Some(deploy) = PastDeploy::of(run, report) {
        engine.records.add_deploy(repo, &run.stack, &deploy).await?;
    }
    Ok(())
}

pub async fn follow(engine: &Engine, run: &Run, report: Option<&Report>, record: &StackRecord) -> Result<()> {
    if !run.op().changes_state() || run.kind.review().is_some() {
        return Ok(());
    }
    if report.is_some_and(|report| report.verify_failure == Some(VerifyFailure::Failed)) {
        Box::pin(roll_back(engine, run)).await?;
    }
    let is_in_chain = match engine.job() {
        Some(job) => job.has_promotions().await?,
        None => record.leads_on || run.settings.deploy.is_promoted(),
    };
    if is_in_chain {
        wake_promotions(engine, &run.source.repo).await?;
        tell_pulls(engine, &run.source.repo, concerned_pulls(engine, run).await?).await?;
    }
    Ok(())
}

/// Has each of them told which stacks it has reached.
pub async fn tell_pulls(engine: &Engine, repo: &Repo, numbers: BTreeSet<u64>) -> Result<()> {
    let Some(key) = &repo.github else { return Ok(()) };
    for number in numbers {
        engine.tasks.post(&Subject::Stages(key.clone(), number), None).await?;
    }
    Ok(())
}

/// Those that the run has brought to its stack, has verified there, or has taken off it.
async fn concerned_pulls(engine: &Engine, run: &Run) -> Result<BTreeSet<u64>> {
    let all = engine.records.deploys(&run.source.repo, &run.stack, RECENT).await?;
    let mut concerned = BTreeSet::from([&run.id]);
    if let RunKind::Verify { deploy } = &run.kind {
        concerned.insert(deploy);
    }
    if matches!(run.cause, Cause::Rollback { .. }) || run.ends_pause.is_some() {
        concerned.extend(deploys::rolled_back(&all));
    }
    let of_branch = all.iter().filter(|deploy| concerned.contains(&deploy.run) && deploy.base.is_none());
    Ok(of_branch.flat_map(|deploy| deploy.pulls.clone()).collect())
}

async fn roll_back(engine: &Engine, failed: &Run) -> Result<()> {
    let deploys = engine.records.deploys(&failed.source.repo, &failed.stack, RECENT).await?;
    let verified = if let RunKind::Verify { deploy } = &failed.kind { deploy } else { &failed.id };
    let is_present = rollbacks::present(&deploys).is_some_and(|present| present.run == *verified);
    if !is_present || !rollback::is_due(&failed.settings, &deploys) {
        return Ok(());
    }
    let wanted = Rollback {
        stack: &failed.stack,
        to: None,
        reason: &format!("the verification of {} has failed", failed.source.head.short()),
        key: &format!("rollback after {}", failed.id),
        actor: Actor::stackturn(),
    };
    let draft = async { rollbacks::draft(engine, &engine.access_to(&failed.source.repo).await?, wanted).await };
    let mut run = match draft.await.map_err(Fault::from) {
        Ok(draft) => draft.run,
        Err(Fault::User(problem)) => return tell_of_no_rollback(engine, failed, &problem.sentence()).await,
        Err(Fault::Transient(error)) => return Err(error),
    };
    run.pulls.clone_from(&failed.pulls);
    let run = runs::launch(engine, run).await?;
    let Some(repo) = &run.source.repo.github else { return Ok(()) };
    for number in &run.pulls {
        let title = format!("The automatic rollback of `{}` to `{}`", run.stack.id, run.source.head.short());
        tell_pull(engine, repo, *number, Message::Started { title, run: run.id.clone() }).await?;
    }
    Ok(())
}

async fn tell_of_no_rollback(engine: &Engine, failed: &Run, why: &str) -> Result<()> {
    let sentence = format!("⚠️ `{}` was not rolled back. {why}", failed.stack.id);
    engine.report(Trouble::Warning, &sentence);
    let Some(repo) = &failed.source.repo.github else { return Ok(()) };
    for number in &failed.pulls {
        let notice = Message::Notice { key: format!("no rollback {}", failed.id), sentence: sentence.clone() };
        tell_pull(engine, repo, *number, notice).await?;
    }
    Ok(())
}
