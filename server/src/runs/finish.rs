//! What follows from a run's end. Every step is safe to repeat, and the run's task stays until all are done.

use anyhow::Result;
use stackturn_core::{
    RepoName,
    lane::{Lane, Merge},
    pools::Learned,
    report::Report,
    rules::upstream,
    run::{Op, Origin, Outcome, Run},
};
use stackturn_github::{ApiError, Deployment, DeploymentPayload};

use crate::{
    Coordinator, Message, Subject,
    subjects::{tell_pull, wake_run},
};

pub(super) async fn finish(server: &Coordinator, run: &Run) -> Result<()> {
    let records = &server.records;
    let report = if run.op == Op::Up { records.report(run).await? } else { None };
    let settle = |lane: &mut Lane| {
        if let Some(learned) = run.memory.and_then(|used| Learned::update(lane.memory.as_ref(), used, &run.placement)) {
            lane.memory = Some(learned);
        }
        // One that failed before it was admitted still leaves its commit undeployed.
        if let Some(merge) = Merge::of(run) {
            lane.offer(merge);
        }
        lane.leave(run);
        if let Some(report) = &report {
            lane.settle_reads(&run.id, &run.options, &report.references);
        }
        lane.clone()
    };
    let lane = records.edit_lane(&run.source.repo, &run.stack, settle).await?;
    if run.op.changes_state()
        && let Some(next) = lane.queue.first()
    {
        wake_run(server, next).await?;
    }
    // A task would start a run that only an undone decision has stored.
    for later in records.runs(run.then.clone()).await?.into_iter().filter(Run::is_started) {
        wake_run(server, &later.id).await?;
    }
    if let Some(repo) = &run.source.repo.github {
        tell_boards(server, run, report.as_ref(), repo, &lane).await?;
    }
    if run.announced {
        return Ok(());
    }
    records.index_ending(run).await?;
    if let Some(repo) = &run.source.repo.github {
        announce(server, run, report.as_ref(), repo, &lane).await?;
    }
    records.edit_run(&run.id, |stored| stored.announced |= stored.state == run.state).await?;
    server.metrics.ended(run);
    for kind in ["sent", "pulse"] {
        server.tasks.staleness.forget(&format!("{kind} {}", run.id));
    }
    Ok(())
}

async fn tell_boards(
    server: &Coordinator,
    run: &Run,
    report: Option<&Report>,
    repo: &RepoName,
    lane: &Lane,
) -> Result<()> {
    let wrote_nothing = run.outcome() == Some(Outcome::Succeeded)
        && run.op != Op::Recover
        && run.ending().is_some_and(|ending| ending.counts.is_empty())
        && !report.is_some_and(upstream::outdates_readers);
    // This comes first, so that a board does not show the run's end beside a preview that it has outdated.
    if run.reached_applying() && !wrote_nothing && !run.announced {
        for number in &lane.watchers {
            tell_pull(server, repo, *number, Message::Outdated { stack: run.stack.clone(), by: run.id.clone() })
                .await?;
        }
    }
    if run.origin == Origin::MergeQueue {
        server.tasks.post(&Subject::MergeGroup(repo.clone(), run.source.head.clone()), None).await?;
    }
    for number in &run.pulls {
        server.tasks.post(&Subject::Pull(repo.clone(), *number), None).await?;
    }
    Ok(())
}

/// A GitHub Deployment, and the stack's dispatches.
async fn announce(
    server: &Coordinator,
    run: &Run,
    report: Option<&Report>,
    repo: &RepoName,
    lane: &Lane,
) -> Result<()> {
    let from_merge = Merge::of(run).is_some();
    let Some(outcome) = run.outcome() else { return Ok(()) };
    if run.op != Op::Up || !Deployment::is_due(from_merge, run.reached_applying(), outcome) {
        return Ok(());
    }
    let forge = server.sources.forge()?;
    let deployment = Deployment {
        commit: run.source.head.clone(),
        environment: run.stack.id.to_string(),
        payload: DeploymentPayload {
            run: run.id.to_string(),
            from_merge,
            succeeded: outcome == Outcome::Succeeded,
            held: outcome == Outcome::Held,
            cleared: if from_merge { lane.cleared().cloned() } else { None },
            approved_by: run.approved_by.clone(),
            released_by: run.options.released_by.clone(),
        },
        link: server.settings.run_link(&run.id),
    };
    log_refusal(forge.record_deployment(repo, &deployment).await)?;
    if outcome != Outcome::Succeeded {
        return Ok(());
    }
    let payload = deployment.dispatch_payload(repo, report.map(|report| &report.outputs));
    for target in &run.settings.dispatch {
        if server.settings.allows(target.as_str()) {
            log_refusal(forge.dispatch(target, &payload).await)?;
        } else {
            tracing::error!(run = %run.id, "no dispatch to {target}, which is not in STACKTURN_REPOS");
        }
    }
    Ok(())
}

/// A missing permission holds nothing up.
fn log_refusal(result: Result<()>) -> Result<()> {
    match result {
        Err(error) if ApiError::refusal(&error).is_some() => {
            tracing::error!("{error:#}");
            Ok(())
        }
        other => other,
    }
}
