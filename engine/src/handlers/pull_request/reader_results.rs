//! What the previews of a pull request's readers have shown so far.

use anyhow::Result;
use stackturn_core::{
    gates::PullState,
    planned,
    readers::{Effect, Reader},
    report::Report,
    run::{Cause, Outcome, Run, RunKind},
};

use super::round::PullRound;
use crate::db::pull_readers::{Listed, Look};

async fn reader(round: &PullRound<'_>, listed: &Listed) -> Result<Reader> {
    let (id, is_proposed, shows_details) = match &listed.look {
        Look::None(effect) => return Ok(Reader::new(&listed.name, effect.clone())),
        Look::Preview { run, is_proposed, shows_details } => (run, *is_proposed, *shows_details),
    };
    let records = &round.engine.records;
    let effect = match records.run(id).await? {
        Some(run) if run.ending().is_none() => Effect::Previewing,
        Some(run) => Effect::of(&records.report(&run).await?.unwrap_or_default(), shows_details),
        None => Effect::NotKnown("Its preview has expired.".into()),
    };
    let link = round.engine.settings.link(&format!("/runs/{id}"));
    Ok(Reader { is_proposed, link, ..Reader::new(&listed.name, effect) })
}

/// Adds its readers to the report of a preview, or of a destroy that was held.
pub async fn add_to(report: &mut Report, round: &PullRound<'_>, run: &Run) -> Result<()> {
    if run.outcome() == Some(Outcome::Held) {
        report.readers.extend(run.held_for.iter().cloned());
    }
    let is_own_preview = run.kind == RunKind::Preview && matches!(run.cause, Cause::Pull { .. });
    let entry = round.record.entries.iter().find(|entry| is_own_preview && entry.preview.as_ref() == Some(&run.id));
    let Some(entry) = entry.filter(|_| run.outcome() == Some(Outcome::Succeeded)) else { return Ok(()) };
    let Some(readers) = entry.present_readers() else {
        report.is_finding_readers = is_open(round)
            && !run.settings.no_reader_previews
            && !planned::disturbed(&report.output_changes).is_empty();
        return Ok(());
    };
    report.notes.clone_from(&readers.notes);
    for listed in &readers.all {
        let mut reader = reader(round, listed).await?;
        if reader.is_harmed() && run.accepts_harm_to.contains(&reader.name) {
            reader.accepted_by = Some(run.actor.to_string());
        }
        report.readers.push(reader);
    }
    Ok(())
}

fn is_open(round: &PullRound<'_>) -> bool {
    round.record.pull.as_ref().is_some_and(|pull| pull.state == PullState::Open)
}

/// How many of the previews have yet to find their readers, and of those to be previewed.
pub async fn outstanding(round: &PullRound<'_>) -> Result<(usize, usize)> {
    let unknown = round.record.entries.iter().filter(|entry| is_open(round) && !entry.knows_readers()).count();
    let runs = round.engine.records.runs(round.record.reader_previews()).await?;
    Ok((unknown, runs.iter().filter(|run| run.ending().is_none()).count()))
}
