//! Keeps the schedules in step with the default branches of the App's repositories.

use std::collections::BTreeMap;

use anyhow::Result;
use stackturn_core::{Fault, RepoName, rules::schedule::extra_turn, stack_record::StackRecord};
use stackturn_github::ApiError;
use stackturn_tasks::Next;

use crate::{
    Engine, Message, Subject,
    db::drift::{Schedule, Stage, Turn},
    services::stacks,
};

/// A repository that cannot be read keeps its schedules, whose checks then fail in sight.
pub(crate) async fn reconcile(engine: &Engine, key: &RepoName) -> Result<Next> {
    match read_schedules(engine, key).await.map_err(Fault::from) {
        Ok(()) => {}
        Err(Fault::User(problem)) => tracing::warn!("the drift schedules stay as they are: {}", problem.cause),
        Err(Fault::Transient(error)) if ApiError::is_forbidden(&error) => tracing::warn!("{error:#}"),
        Err(Fault::Transient(error)) => return Err(error),
    }
    Ok(Next::Done)
}

async fn read_schedules(engine: &Engine, key: &RepoName) -> Result<()> {
    let store = &engine.records.store;
    let access = engine.access(key).await?;
    let repo = &access.remote.repo;
    let mut known: BTreeMap<_, _> = engine.records.schedules(repo).await?.into_iter().collect();
    if known.is_empty() && !engine.sources.repos.config(&access.remote, &access.trusted).await?.mentions_drift() {
        return Ok(());
    }
    let survey = stacks::survey(engine, &access, &stacks::query(&stacks::source_at(&access, &access.trusted))).await?;
    for stack in &survey.stacks {
        let Some(every) = stack.settings.drift_period() else { continue };
        let stack_record = StackRecord::id(repo, &stack.identity());
        if known
            .remove(&stack_record)
            .is_some_and(|schedule| schedule.every == every && schedule.stage == Stage::Running)
        {
            continue;
        }
        // A stack is followed to another folder only if it has a record.
        engine.records.edit_stack_record(repo, &stack.identity(), |_| ()).await?;
        let since = engine.clock.now();
        let schedule = Schedule { repo: repo.clone(), stack: stack.identity(), every, since, stage: Stage::New };
        store.update(&stack_record, |record| *record = Some(schedule.clone())).await?;
        engine
            .records
            .add_turn(&Turn { due: extra_turn(&stack_record, every, since), stack_key: stack_record.clone() })
            .await?;
        store.edit(&stack_record, |schedule: &mut Schedule| schedule.stage = Stage::Running).await?;
    }
    engine.tasks.post(&Subject::DriftScheduler, None).await?;
    for (stack_record, schedule) in known {
        // It may be missing only because its project file is broken.
        if !survey.errors.is_empty() && survey.stacks.iter().all(|stack| stack.identity() != schedule.stack) {
            continue;
        }
        store.edit(&stack_record, |schedule: &mut Schedule| schedule.stage = Stage::Removed).await?;
        engine.tasks.post(&Subject::Drift(schedule.repo, schedule.stack), Some(Message::Unscheduled)).await?;
        store.remove::<Schedule>(&stack_record).await?;
    }
    Ok(())
}
