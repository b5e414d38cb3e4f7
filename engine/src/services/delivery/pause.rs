//! Ending a pause, and keeping it where later jobs find it.

use anyhow::{Result, bail};
use stackturn_core::{
    CommitSha, Problem, RunId, StackRef, Timestamp,
    audit::{Action, Entry, Via},
    run::{Actor, Repo},
    stack_record::StackRecord,
};
use stackturn_github::{Deployment, DeploymentPayload, DeploymentState, StackNotice};

use crate::{Engine, services::post::wake_promotions};

/// A yes to the end of one pause.
pub struct Resume<'a> {
    pub repo: &'a Repo,
    pub stack: &'a StackRef,
    /// The rollback that has paused it.
    pub pause: &'a RunId,
    pub by: &'a Actor,
    pub at: Timestamp,
    /// The default branch's commit.
    pub trusted: &'a CommitSha,
}

/// Repeating it changes nothing, and a later rollback's pause stays.
pub async fn end(engine: &Engine, resume: Resume<'_>) -> Result<()> {
    let Resume { repo, stack, pause, by, at, trusted } = resume;
    let record = engine.records.stack_record(repo, stack).await?;
    let Some(paused) = record.pause.filter(|paused| paused.run == *pause) else { return Ok(()) };
    tell_later_jobs(engine, repo, stack, trusted, StackNotice::Resumed).await?;
    let entry = Entry {
        repo: Some(repo.key()),
        stack: Some(stack.id.to_string()),
        detail: format!("It had been rolled back by `{}`, in run `{pause}`.", paused.by),
        ..Entry::new(Action::Resume, pause.as_str(), at, by.name(), Via::of(by))
    };
    engine.records.audit(&entry).await?;
    let end = |record: &mut StackRecord| _ = record.pause.take_if(|paused| paused.run == *pause);
    engine.records.edit_stack_record(repo, stack, end).await?;
    wake_promotions(engine, repo).await
}

/// A server has its own store for that.
pub async fn tell_later_jobs(
    engine: &Engine,
    repo: &Repo,
    stack: &StackRef,
    commit: &CommitSha,
    notice: StackNotice,
) -> Result<()> {
    let (Some(job), Some(key)) = (engine.job(), &repo.github) else { return Ok(()) };
    if !job.has_key() {
        bail!(Problem::usage("Any writer could forge the record of that", "Give this job the input `record-key`."));
    }
    let mut deployment = Deployment {
        commit: commit.clone(),
        environment: stack.id.to_string(),
        state: DeploymentState::Inactive,
        payload: DeploymentPayload {
            run: stackturn_lock::random_id(),
            notice: Some(notice),
            ..DeploymentPayload::default()
        },
        link: engine.settings.job_link.clone(),
        transient: None,
    };
    job.seal(&mut deployment).await?;
    let (forge, name) = engine.github(key).await?;
    forge.record_deployment(&name, &deployment, false).await
}
