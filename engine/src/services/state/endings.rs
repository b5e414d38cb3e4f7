//! What an edit or a `recover` leaves in the records of its stacks: snapshots, and a move that is still open.

use anyhow::{Context, Result, bail};
use stackturn_core::{
    Problem, RunId, StackRef,
    audit::{self, Entry},
    run::{OpenMove, Outcome, Repo, Run, RunKind, snapshot_path},
    stack_record::{Snapshot, StackRecord},
};

use crate::{Engine, Message, services::post::tell_pull};

/// Call it before a move writes anything.
pub async fn open_move(engine: &Engine, run: &Run) -> Result<()> {
    let (RunKind::Edit(edit), Some(destination)) = (&run.kind, run.kind.destination()) else { return Ok(()) };
    let open = OpenMove { run: run.id.clone(), wanted: edit.wanted.clone(), destination: destination.stack.clone() };
    for stack in [&run.stack, &destination.stack] {
        engine
            .records
            .edit_stack_record(&run.source.repo, stack, |record| record.open_move = Some(open.clone()))
            .await?;
    }
    Ok(())
}

/// Call it before the run leaves its queue. It is safe to repeat.
pub async fn note(engine: &Engine, run: &Run) -> Result<()> {
    let has_succeeded = run.outcome() == Some(Outcome::Succeeded);
    let (other, closed) = match &run.kind {
        RunKind::Edit(edit) => (
            edit.destination.as_ref().map(|destination| &destination.stack),
            Some(&run.id).filter(|_| has_succeeded || !run.reached_applying()),
        ),
        RunKind::Recover(plan) => {
            let open = plan.open_move.as_ref();
            (open.map(|open| &open.destination), open.map(|open| &open.run).filter(|_| has_succeeded))
        }
        _ => return Ok(()),
    };
    let repo = &run.source.repo;
    let has_written_other = run.kind.destination().is_some() && run.reached_applying() && !run.announced;
    let close = |record: &mut StackRecord| _ = record.open_move.take_if(|open| Some(&open.run) == closed);
    if let Some(other) = other {
        let note_other = |record: &mut StackRecord| {
            close(record);
            if has_written_other {
                record.add_snapshot(run);
                record.note_outside_change();
            }
            record.clone()
        };
        let record = engine.records.edit_stack_record(repo, other, note_other).await?;
        if has_written_other {
            tell_of_move(engine, run, &record).await?;
        }
    }
    let note_own = |record: &mut StackRecord| {
        close(record);
        if run.reached_applying() && !run.announced {
            record.add_snapshot(run);
        }
    };
    engine.records.edit_stack_record(repo, &run.stack, note_own).await
}

/// The destination has no run of its own that would outdate its previews, or that the audit trail would have.
async fn tell_of_move(engine: &Engine, run: &Run, destination: &StackRecord) -> Result<()> {
    if let Some(entry) = audit::at_end(run, None) {
        let id = Entry::new(entry.action, &format!("{} destination", entry.id), entry.at, &entry.actor, entry.via).id;
        engine.records.audit(&Entry { id, stack: Some(destination.stack.id.to_string()), ..entry }).await?;
    }
    let Some(repo) = &run.source.repo.github else { return Ok(()) };
    for number in &destination.watchers {
        tell_pull(engine, repo, *number, Message::Outdated { stack: destination.stack.clone(), by: run.id.clone() })
            .await?;
    }
    Ok(())
}

/// Newest first. A snapshot expires with its run.
pub async fn snapshots(engine: &Engine, record: &StackRecord) -> Result<Vec<Snapshot>> {
    let kept = engine.records.runs(record.snapshots.iter().map(|snapshot| snapshot.id.clone()).collect()).await?;
    let mut snapshots = record.snapshots.clone();
    snapshots.retain(|snapshot| kept.iter().any(|run| run.id == snapshot.id));
    Ok(snapshots)
}

pub async fn check_snapshot(engine: &Engine, repo: &Repo, stack: &StackRef, id: &RunId) -> Result<()> {
    let kept = snapshots(engine, &engine.records.stack_record(repo, stack).await?).await?;
    if kept.iter().all(|snapshot| snapshot.id != *id) {
        let hint = format!("`stackturn state history {}` lists them.", stack.id);
        bail!(Problem::usage(format!("`{}` has no snapshot `{id}`", stack.id), hint));
    }
    Ok(())
}

/// The state as `pulumi stack export` has printed it.
pub async fn snapshot(engine: &Engine, repo: &Repo, stack: &StackRef, id: &RunId) -> Result<Vec<u8>> {
    check_snapshot(engine, repo, stack, id).await?;
    let state = engine.records.store.blobs.get(&snapshot_path(id, &stack.id)).await?;
    state.context("the snapshot has expired")
}
