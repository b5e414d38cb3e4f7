//! The destroy of a stack that is still read.

use anyhow::Result;
use stackturn_core::{
    readers::{Effect, Reader},
    render::readers::hold,
    run::{Ending, Op, Outcome, Run, RunKind},
};

use super::reading;
use crate::Engine;

pub fn takes_outputs_away(run: &Run) -> bool {
    matches!(run.kind, RunKind::Destroy(_) | RunKind::DestroyAndRemove(_)) && !run.options.is_partial()
}

/// Whether the run must wait until it is known which stacks read its own.
pub async fn must_wait(engine: &Engine, run: &Run) -> Result<bool> {
    Ok(takes_outputs_away(run) && !reading::gaps(engine, Some(&run.source.repo)).await?.unread.is_empty())
}

async fn readers(engine: &Engine, run: &Run) -> Result<Vec<Reader>> {
    let records = &engine.records;
    let repo = &run.source.repo;
    // Their ends may not have reached the graph yet.
    let mut gone = records.runs(run.together.iter().flat_map(|together| together.runs.clone()).collect()).await?;
    gone.retain(|other| {
        other.id == run.id || (other.op() == Op::Destroy && other.outcome() == Some(Outcome::Succeeded))
    });
    let mut found = Vec::new();
    for node in records.readers_of(&records.node(repo, &run.stack).await?).await? {
        found.push((node, Effect::LosesOutputs));
    }
    for node in reading::gaps(engine, Some(repo)).await?.unreadable {
        if node.repo.key() == repo.key()
            && node.stack != run.stack
            && found.iter().all(|(known, _)| known.id() != node.id())
        {
            found.push((node, Effect::Unread));
        }
    }
    found.retain(|(node, _)| node.repo.key() != repo.key() || gone.iter().all(|other| other.stack != node.stack));
    Ok(found.into_iter().map(|(node, effect)| Reader::new(&node.name_in(repo), effect)).collect())
}

/// Under the lock. Whoever repeats a destroy that was held has been shown the readers that it was held for.
pub async fn held(engine: &Engine, run: &Run) -> Result<Option<Ending>> {
    if !takes_outputs_away(run) {
        return Ok(None);
    }
    let records = &engine.records;
    let readers = readers(engine, run).await?;
    let mut shown = Vec::new();
    if let Some(earlier) = records.run_if_any(run.kind.confirmed()).await? {
        // An earlier job's run has them in the report from its comment.
        shown = records.report(&earlier).await?.unwrap_or_default().readers;
        shown.extend(earlier.held_for);
    }
    if readers.is_empty() {
        return Ok(None);
    }
    // It may yet be held for something else, and its repeat must then know them too.
    records.edit_run(&run.id, |run| run.held_for.clone_from(&readers)).await?;
    let is_accepted = readers.iter().all(|reader| shown.iter().any(|known| known.name == reader.name));
    if is_accepted || run.kind.consent().is_some_and(|consent| consent.only_shows) {
        return Ok(None);
    }
    Ok(Some(Ending::new(Outcome::Held, hold(&run.stack.id, &readers))))
}
