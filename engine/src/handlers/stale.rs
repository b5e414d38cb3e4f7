//! A stack whose inputs have changed: it is deployed again if it follows them, and otherwise previewed and reported.

use std::collections::BTreeSet;

use anyhow::Result;
use stackturn_core::{
    Fault, RunId, StackRef,
    config::{PreviewMode, Settings},
    rules::follow::{self, Reaction},
    run::{Actor, Cause, Outcome, Repo, Run, RunKind},
    stack_record::StackRecord,
    stale::{Progress, Stale},
};
use stackturn_tasks::Next;

use crate::{
    Engine,
    context::sources::Access,
    db::graph::Node,
    messages::Message,
    services::{
        delivery::redeploys,
        drift_checks, freezes, in_force, notifications,
        post::tell_pull,
        runs::{self, Trigger},
    },
};

/// How far a round has got.
enum Step {
    /// A run is on its way, or something else that ends by itself.
    Busy,
    /// It uses none of the outputs that have changed.
    Fresh,
    Stopped(Progress),
}

fn left(why: impl Into<String>) -> Step {
    Step::Stopped(Progress::Left(why.into()))
}

pub(crate) async fn reconcile(engine: &Engine, repo: &Repo, stack: &StackRef) -> Result<Next> {
    let records = &engine.records;
    let record = records.stack_record(repo, stack).await?;
    let Some(stale) = record.stale.clone().filter(|stale| !matches!(stale.progress, Progress::Left(_))) else {
        return Ok(Next::Done);
    };
    let soon = Next::After(engine.settings.lease / 10);
    if is_about_to_deploy(engine, &record, &stale).await? || has_unsettled_upstream(engine, &record).await? {
        return Ok(if stale.progress == Progress::Due { soon } else { Next::After(engine.settings.lease) });
    }
    let mut settings = Settings::default();
    let step = async {
        let access = engine.access_to(repo).await?;
        settings = Box::pin(in_force::settings(engine, &access, stack)).await?;
        if let Some(run) = records.run(&run_id(&record, &stale, "follow")).await? {
            return Ok(after_following(&run));
        }
        match follow::react(&record, &stale, &settings, records.claim_on(&record).await?) {
            Reaction::Follow => Box::pin(follow(engine, &access, &record, &stale, &settings)).await,
            Reaction::Check => Box::pin(check(engine, &access, &record, &stale, &settings)).await,
            Reaction::Wait(why) => Ok(Step::Stopped(Progress::Waiting(why))),
            Reaction::Leave(why) => Ok(left(why)),
        }
    };
    let step = match step.await.map_err(Fault::from) {
        Ok(step) => step,
        Err(Fault::User(problem)) => left(problem.sentence()),
        Err(Fault::Transient(error)) => return Err(error),
    };
    let progress = match step {
        Step::Busy => Some(Progress::Due),
        Step::Fresh => None,
        // No job can wait for a person.
        Step::Stopped(Progress::Waiting(why)) if engine.job().is_some() => Some(Progress::Left(why)),
        Step::Stopped(progress) => Some(progress),
    };
    if let Some(progress) =
        progress.clone().filter(|progress| *progress != Progress::Due && stale.progress == Progress::Due)
    {
        notifications::tell_of_stale(engine, &record, &Stale { progress, ..stale.clone() }, &settings).await?;
    }
    let note =
        |record: &mut StackRecord| match (record.stale.as_mut().filter(|stored| stored.by == stale.by), &progress) {
            (None, _) => {}
            (Some(stored), Some(progress)) => stored.progress = progress.clone(),
            (Some(_), None) => record.note_inputs_read(stale.since),
        };
    records.edit_stack_record(repo, stack, note).await?;
    Ok(match progress {
        Some(Progress::Waiting(_)) => Next::After(engine.settings.lease * 4),
        // A run's end wakes it.
        Some(Progress::Due | Progress::Left(_)) | None => Next::Done,
    })
}

/// A deploy of its own reads the new outputs anyway.
async fn is_about_to_deploy(engine: &Engine, record: &StackRecord, stale: &Stale) -> Result<bool> {
    if !record.queue.is_empty() {
        return Ok(true);
    }
    let then = engine.records.run(&stale.by).await?.map(|run| run.then).unwrap_or_default();
    let mut runs = engine.records.runs(then).await?;
    runs.extend(engine.records.newest_merge_run(record).await?);
    let is_own = |run: &Run| run.stack == record.stack && run.source.repo.key() == record.repo.key();
    Ok(runs.iter().any(|run| is_own(run) && run.is_started() && run.ending().is_none() && !run.waits_for_freeze()))
}

/// All that `node` reads, directly or not, each after those that it reads itself.
async fn upstream(engine: &Engine, node: &Node) -> Result<Vec<Node>> {
    let mut sorted = Vec::new();
    let mut seen = BTreeSet::new();
    let mut way = vec![(None, engine.records.read_by(node).await?)];
    while let Some((_, unvisited)) = way.last_mut() {
        match unvisited.pop() {
            Some(next) if seen.insert(next.id()) => {
                let reads = engine.records.read_by(&next).await?;
                way.push((Some(next), reads));
            }
            Some(_) => {}
            None => sorted.extend(way.pop().and_then(|(node, _)| node)),
        }
    }
    Ok(sorted)
}

/// Whether more changes may be on their way down. Waiting for them has a diamond deploy each stack once.
async fn has_unsettled_upstream(engine: &Engine, record: &StackRecord) -> Result<bool> {
    let records = &engine.records;
    // A job has only just begun to read the states.
    if engine.job().is_some() && records.store.list::<Node>("").await?.iter().any(|(_, node)| node.asked_at.is_some()) {
        return Ok(true);
    }
    let own = records.node(&record.repo, &record.stack).await?;
    for node in upstream(engine, &own).await?.into_iter().filter(|node| node.id() != own.id()) {
        let other = records.stack_record(&node.repo, &node.stack).await?;
        if !other.queue.is_empty() {
            return Ok(true);
        }
        // In a cycle, each would wait for the other.
        if other.stale.is_some_and(|stale| stale.progress == Progress::Due)
            && upstream(engine, &node).await?.iter().all(|above| above.id() != own.id())
        {
            return Ok(true);
        }
    }
    Ok(false)
}

fn run_id(record: &StackRecord, stale: &Stale, purpose: &str) -> RunId {
    RunId::derive(&[&StackRecord::id(&record.repo, &record.stack), stale.by.as_str(), purpose])
}

fn after_following(run: &Run) -> Step {
    match run.ending() {
        None => Step::Busy,
        Some(ending) if ending.outcome.has_done_its_work() => Step::Fresh,
        Some(ending) => left(format!("It was not deployed with the new outputs. {}", ending.message)),
    }
}

async fn follow(
    engine: &Engine,
    access: &Access,
    record: &StackRecord,
    stale: &Stale,
    settings: &Settings,
) -> Result<Step> {
    let id = run_id(record, stale, "follow");
    let mut run = redeploys::draft(engine, access, &record.stack, id.as_str(), Actor::stackturn()).await?.run;
    if let Cause::Redeploy { from } = run.cause {
        run.cause = Cause::Follow { from, wave: stale.wave.clone() };
    }
    run.id = id;
    run.reason = stale.cause();
    if let Some(freeze) = freezes::binding(engine, &run, settings).await? {
        return Ok(Step::Stopped(Progress::Waiting(freeze.refusal())));
    }
    let cause = engine.records.run(&stale.by).await?;
    run.pulls =
        cause.filter(|cause| cause.source.repo.key() == record.repo.key()).map(|cause| cause.pulls).unwrap_or_default();
    let run = runs::launch(engine, run).await?;
    if let Some(repo) = &record.repo.github {
        for number in &run.pulls {
            let title = format!("The deploy of `{}` with its new inputs", run.stack.id);
            tell_pull(engine, repo, *number, Message::Started { title, run: run.id.clone() }).await?;
        }
    }
    Ok(Step::Busy)
}

async fn check(
    engine: &Engine,
    access: &Access,
    record: &StackRecord,
    stale: &Stale,
    settings: &Settings,
) -> Result<Step> {
    // A deploy's job runs no preview of its own accord.
    if engine.job().is_some() || settings.preview == PreviewMode::Never {
        return Ok(left(""));
    }
    let id = run_id(record, stale, "check");
    if let Some(run) = engine.records.run(&id).await? {
        let has_changes = engine.records.report(&run).await?.is_none_or(|report| report.has_changes());
        return Ok(match run.outcome() {
            None => Step::Busy,
            Some(Outcome::Succeeded) if has_changes => left(""),
            Some(Outcome::Succeeded) => Step::Fresh,
            Some(_) => left("Its preview has not passed."),
        });
    }
    let code = drift_checks::present_code(engine, access, record).await?;
    let trigger =
        Trigger::new(id.to_string(), RunKind::Preview, code.source, Cause::Reading { pull: None }, Actor::stackturn());
    let run = runs::draft(engine, &Trigger { is_repeat: true, ..trigger }, &code.stack, &stale.cause()).await?.run;
    runs::launch(engine, Run { id, ..run }).await?;
    Ok(Step::Busy)
}
