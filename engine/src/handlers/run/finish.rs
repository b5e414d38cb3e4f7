//! What follows from a run's end. Every step is safe to repeat, and the run's task stays until all are done.

use anyhow::Result;
use stackturn_core::{
    RepoName,
    config::receiver::Event,
    notice,
    pools::Learned,
    render::upstream,
    report::Report,
    run::{Cause, FailedRun, Op, Outcome, Recording, Run},
    stack_record::{Merge, StackRecord},
};
use stackturn_tasks::Next;

use super::deployment;
use crate::{
    Engine, Message, Subject,
    context::host::Host,
    services::{
        delivery::endings,
        drift_checks, graph, notifications,
        post::{tell_pull, wake_reader, wake_run},
        runs,
        runs::{draft::failure_hook, repeats},
        state,
    },
};

pub(super) async fn finish(engine: &Engine, run: &Run) -> Result<Next> {
    // All the rest was done before its Deployment began to wait.
    if let Some(pause) = deployment::pause(engine, run).await? {
        return Ok(Next::After(pause));
    }
    let records = &engine.records;
    let report = if run.op().changes_state() { records.report(run).await? } else { None };
    endings::add_to_history(engine, run, report.as_ref()).await?;
    state::endings::note(engine, run).await?;
    Box::pin(graph::endings::note(engine, run, report.as_ref())).await?;
    let settle = |stack_record: &mut StackRecord| {
        if let Some(learned) =
            run.memory.and_then(|used| Learned::update(stack_record.memory.as_ref(), used, &run.placement))
        {
            stack_record.memory = Some(learned);
        }
        // One that failed before it was admitted still leaves its commit undeployed.
        if let Some(merge) = Merge::of(run) {
            stack_record.offer(merge);
        }
        stack_record.note_troubles(run, report.as_ref());
        stack_record.leave(run, report.as_ref());
        if run.cause == Cause::Laptop {
            stack_record.note_outside_change();
        }
        if let Some(report) = report.as_ref()
            && run.op() == Op::Up
        {
            stack_record.settle_reads(&run.id, &run.options, &report.references);
        }
        stack_record.clone()
    };
    let stack_record = records.edit_stack_record(&run.source.repo, &run.stack, settle).await?;
    if run.op().changes_state()
        && let Some(next) = stack_record.queue.first()
    {
        wake_run(engine, next).await?;
    }
    let has_removed = run.kind.is_removal() && run.outcome() == Some(Outcome::Succeeded);
    if run.kind.review().is_some() || has_removed {
        let forget =
            |stack_record: &mut Option<StackRecord>| _ = stack_record.take_if(|stack_record| stack_record.is_unused());
        records.store.update(&StackRecord::id(&run.source.repo, &run.stack), forget).await?;
    }
    if stack_record.stale.is_some() && matches!(run.cause, Cause::Follow { .. } | Cause::Reading { .. }) {
        wake_reader(engine, &run.source.repo, &run.stack).await?;
    }
    if let Cause::Reading { pull: Some(pull) } = &run.cause {
        engine.tasks.post(&Subject::Pull(pull.repo.clone(), pull.number), None).await?;
    }
    if run.is_repeat {
        repeats::leave(engine, run).await?;
    }
    for later in records.runs(run.then.clone()).await? {
        // A task would start a run that only an undone decision has stored. Destroys that have ended would wake each
        // other for ever.
        if later.is_started() && later.ending().is_none() {
            wake_run(engine, &later.id).await?;
        }
    }
    let report = report.filter(|_| matches!(run.op(), Op::Up | Op::Verify));
    if let Some(repo) = &run.source.repo.github {
        tell_pulls(engine, run, report.as_ref(), repo, &stack_record).await?;
    }
    if run.announced {
        return deployment::record(engine, run).await;
    }
    records.index_ending(run).await?;
    if run.is_left {
        return Ok(Next::Done);
    }
    records.audit_run(run, report.as_ref()).await?;
    if let Some(event) = run.outcome().and_then(|outcome| Event::of_run(&run.kind, outcome)) {
        notifications::tell(engine, run, event).await?;
    }
    start_failure_hook(engine, run).await?;
    endings::follow(engine, run, report.as_ref(), &stack_record).await?;
    drift_checks::run_has_ended(engine, run).await?;
    deployment::dispatch(engine, run, report.as_ref()).await?;
    let announce = |stored: &mut Run| {
        if stored.state != run.state || stored.announced {
            return;
        }
        stored.announced = true;
        stored.options.erase_config_values();
        if deployment::state(run).is_some() {
            // A worker that was taken for lost can correct the ending that its Deployment has.
            let is_new = matches!(stored.deployment, Recording::NotDue | Recording::Due);
            stored.deployment = if is_new { Recording::Due } else { Recording::Begun };
        }
    };
    let announced = records.edit_run(&run.id, announce).await?;
    if let Host::Server(count) = &engine.host {
        count(run);
    }
    for kind in ["sent", "pulse"] {
        engine.tasks.staleness.forget(&format!("{kind} {}", run.id));
    }
    deployment::record(engine, &announced).await
}

/// The hook is a run of its own, so that it also follows a run whose worker was lost.
async fn start_failure_hook(engine: &Engine, run: &Run) -> Result<()> {
    let Some(ending) = run.ending().filter(|ending| notice::is_failure(run.op(), ending.outcome)) else {
        return Ok(());
    };
    // Code that no worker has taken may not have passed the gates.
    if run.settings.hooks.on_failure.is_none() || run.attempts == 0 {
        return Ok(());
    }
    let failure = FailedRun {
        op: run.op(),
        outcome: ending.outcome,
        message: ending.message.clone(),
        actor: run.actor.to_string(),
        commit: run.source.head.clone(),
        link: engine.settings.run_link(&run.id),
    };
    runs::launch(engine, failure_hook(run, failure, engine.clock.now())).await.map(drop)
}

async fn tell_pulls(
    engine: &Engine,
    run: &Run,
    report: Option<&Report>,
    repo: &RepoName,
    stack_record: &StackRecord,
) -> Result<()> {
    let wrote_nothing = run.outcome() == Some(Outcome::Succeeded)
        && !matches!(run.op(), Op::Recover | Op::State)
        && run.cause != Cause::Laptop
        && run.ending().is_some_and(|ending| ending.counts.is_empty())
        && !report.is_some_and(upstream::outdates_readers);
    // This comes first, so that a pull request's record does not show the run's end beside a preview that it has outdated.
    if run.reached_applying() && !wrote_nothing && !run.announced {
        for number in &stack_record.watchers {
            tell_pull(engine, repo, *number, Message::Outdated { stack: run.stack.clone(), by: run.id.clone() })
                .await?;
        }
    }
    if run.cause == Cause::MergeQueue {
        engine.tasks.post(&Subject::MergeGroup(repo.clone(), run.source.head.clone()), None).await?;
    }
    for number in &run.pulls {
        engine.tasks.post(&Subject::Pull(repo.clone(), *number), None).await?;
    }
    Ok(())
}
