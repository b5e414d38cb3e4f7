//! What a run's end means for the graph, for the inventory, and for the stacks that read its own.

use std::collections::BTreeSet;

use anyhow::Result;
use stackturn_core::{
    StackRef, Timestamp,
    outline::Outline,
    planned,
    report::Report,
    run::{Cause, Op, Outcome, Phase, Run, outline_path},
    stack_record::StackRecord,
    stale::Shift,
};

use super::reading;
use crate::{
    Engine,
    db::graph::{Knowledge, Node},
    services::{post::wake_reader, stacks},
};

/// Call it before the run leaves its queue, so that no stack further down takes all above it for settled too early.
pub async fn note(engine: &Engine, run: &Run, report: Option<&Report>) -> Result<()> {
    let has_changed_state = run.op() != Op::Verify && (run.reached_applying() || run.cause == Cause::Laptop);
    if run.announced || !(has_changed_state || run.is_upkeep()) {
        return Ok(());
    }
    let records = &engine.records;
    let ended = run.ended.unwrap_or(run.created);
    // A reading takes no lock, so it is only as new as its start.
    let at = run.began(Phase::Preview).filter(|_| run.is_upkeep()).unwrap_or(ended);
    if let Some(destination) = run.kind.destination() {
        outdate(engine, run, &destination.stack, at).await?;
    }
    let node = records.node(&run.source.repo, &run.stack).await?;
    if (run.is_upkeep() && node.at > at) || (node.run.as_ref() == Some(&run.id) && node.knowledge == Knowledge::Read) {
        return forget_asking(engine, run).await;
    }
    let is_gone = run.op() == Op::Destroy && run.kind.review().is_some() && run.outcome() == Some(Outcome::Succeeded);
    if is_gone {
        records.index_resources(&node, &[]).await?;
        return records.store.remove::<Node>(&node.id()).await;
    }
    match records.store.get_json::<Outline>(&outline_path(&run.id)).await? {
        Some(outline) => take_in(engine, run, report, &node, outline, at).await,
        None if run.is_upkeep() => {
            let why = run.detail().unwrap_or_default().to_owned();
            let fail = |node: &mut Node| note_run(node, run, at, Knowledge::Unreadable(why.clone()));
            records.edit_node(&run.source.repo, &run.stack, fail).await.map(drop)
        }
        None => outdate(engine, run, &run.stack, at).await,
    }
}

async fn forget_asking(engine: &Engine, run: &Run) -> Result<()> {
    if run.is_upkeep() {
        engine.records.edit_node(&run.source.repo, &run.stack, |node| node.asked_at = None).await?;
    }
    Ok(())
}

fn note_run(node: &mut Node, run: &Run, at: Timestamp, knowledge: Knowledge) {
    node.knowledge = knowledge;
    node.run = Some(run.id.clone());
    node.at = at;
    node.asked_at = None;
}

async fn outdate(engine: &Engine, run: &Run, stack: &StackRef, at: Timestamp) -> Result<()> {
    let repo = &run.source.repo;
    let node = engine.records.edit_node(repo, stack, |node| note_run(node, run, at, Knowledge::Unread)).await?;
    // Otherwise the maintenance sees to it.
    if engine.job().is_none() && !engine.records.readers_of(&node).await?.is_empty() {
        reading::read_soon(engine, repo).await?;
    }
    Ok(())
}

fn shift_of(run: &Run, report: Option<&Report>, node: &Node, outline: &Outline, at: Timestamp) -> Option<Shift> {
    let mut outputs = outline.changed_outputs(&node.outputs);
    // A deploy that has stopped before its outputs reports them as gone.
    let is_whole =
        |report: &&Report| run.outcome().is_some_and(Outcome::has_done_its_work) || report.has_failed_after_up;
    if let Some(report) = report.filter(is_whole) {
        outputs.extend(planned::disturbed(&report.output_changes));
    }
    if outputs.is_empty() || run.kind.review().is_some() {
        return None;
    }
    let mut wave = if let Cause::Follow { wave, .. } = &run.cause { wave.clone() } else { BTreeSet::new() };
    wave.insert(StackRecord::id(&run.source.repo, &run.stack));
    Some(Shift { run: run.id.clone(), at, stack: run.stack.id.clone(), outputs, wave })
}

async fn mark(engine: &Engine, reader: &Node, shift: &Shift) -> Result<()> {
    engine.records.edit_stack_record(&reader.repo, &reader.stack, |record| record.mark_stale(shift)).await?;
    wake_reader(engine, &reader.repo, &reader.stack).await
}

/// `node` is as it was before.
async fn take_in(
    engine: &Engine,
    run: &Run,
    report: Option<&Report>,
    node: &Node,
    mut outline: Outline,
    at: Timestamp,
) -> Result<()> {
    let records = &engine.records;
    // A review stack ends with its pull request, and must hold up no one.
    if run.kind.review().is_some() {
        outline.reads.clear();
    }
    let shift = shift_of(run, report, node, &outline, at);
    if let Some(shift) = &shift {
        let address = outline.address.clone().or(node.address.clone());
        for reader in records.readers_of(&Node { address, ..node.clone() }).await? {
            mark(engine, &reader, shift).await?;
        }
    }
    for read in outline.reads.difference(&node.reads) {
        records.add_edge(node, read).await?;
        // It was not known as a reader when those changed.
        for other in records.nodes_at(read).await?.into_iter().filter(|_| run.is_upkeep()) {
            if let Some(shift) = &other.shift {
                mark(engine, node, shift).await?;
            }
        }
    }
    records.index_resources(node, &outline.resources).await?;
    let update = |stored: &mut Node| {
        if run.is_upkeep() && stored.run != node.run {
            // A deploy has ended meanwhile, whose index this may have overwritten.
            stored.knowledge = Knowledge::Unread;
            return;
        }
        note_run(stored, run, at, Knowledge::Read);
        stored.address.clone_from(&outline.address);
        stored.reads.clone_from(&outline.reads);
        stored.outputs.clone_from(&outline.outputs);
        stored.has_secret_outputs = outline.has_secret_outputs;
        stored.shift = shift.clone().or(stored.shift.take());
    };
    records.edit_node(&node.repo, &node.stack, update).await?;
    if shift.is_some() && engine.job().is_some() {
        find_readers_in_job(engine, run).await?;
    }
    Ok(())
}

/// A job knows no reader until it has read the states, and has no use for one that neither follows nor is told.
async fn find_readers_in_job(engine: &Engine, run: &Run) -> Result<()> {
    let survey = stacks::on_default_branch(engine, &engine.access_to(&run.source.repo).await?).await?;
    if survey.stacks.iter().any(|stack| stack.settings.follow || !stack.settings.notify.is_empty()) {
        reading::read_soon(engine, &run.source.repo).await?;
    }
    Ok(())
}
