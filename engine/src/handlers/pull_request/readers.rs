//! Finds the stacks that read those which a pull request changes, and previews them against the planned outputs.

use std::collections::BTreeMap;

use anyhow::Result;
use stackturn_core::{
    Fault, RunId,
    config::PreviewMode,
    gates::PullState,
    planned::{self, ReaderPlan},
    readers::{Effect, MAX_PREVIEWS},
    render::upstream,
    report::Report,
    run::{Cause, Ending, Options, Outcome, PullId, Repo, Run, RunKind},
};
use stackturn_github::ApiError;

use super::{imports, round::PullRound};
use crate::{
    db::{
        graph::Node,
        pull_readers::{Listed, Look, Readers},
    },
    services::{
        drift_checks,
        graph::reading::{self, Gaps},
        runs::{self, Trigger},
    },
};

/// So many are named for each stack, which keeps the pull request's record small.
const MAX_LISTED: usize = 50;

struct Previewed {
    run: Run,
    report: Report,
}

impl Previewed {
    /// One that has failed has stopped before its outputs.
    fn plans_outputs(&self) -> bool {
        self.run.outcome() == Some(Outcome::Succeeded) && !self.report.output_changes.is_empty()
    }

    fn disturbs_readers(&self) -> bool {
        self.plans_outputs() && !planned::disturbed(&self.report.output_changes).is_empty()
    }
}

/// One reader, and the previews whose outputs it reads.
struct Wanted<'a> {
    node: Node,
    /// Its own preview, if the pull request has one.
    proposed: Option<&'a Run>,
    reads: Vec<&'a Previewed>,
}

/// The pull request's previews that no deploy has taken the place of. `None` while one has not ended.
async fn ended_previews(round: &PullRound<'_>) -> Result<Option<Vec<Previewed>>> {
    let records = &round.engine.records;
    let mut ids = Vec::new();
    for entry in &round.record.entries {
        let is_earlier_jobs = entry.present_readers().is_some_and(|readers| readers.are_in_report);
        if !is_earlier_jobs && (entry.change.is_none() || entry.previewed_since) {
            ids.extend(entry.preview.clone());
        }
    }
    // Each preview's end wakes the pull request, so reading all of them every time would cost the square of their number.
    if records.run_if_any(ids.last()).await?.is_some_and(|last| last.ending().is_none()) {
        return Ok(None);
    }
    let runs = records.runs(ids).await?;
    if runs.iter().any(|run| run.ending().is_none()) {
        return Ok(None);
    }
    let mut previews = Vec::new();
    for run in runs.into_iter().filter(|run| run.kind == RunKind::Preview && matches!(run.cause, Cause::Pull { .. })) {
        previews.push(Previewed { report: records.report(&run).await?.unwrap_or_default(), run });
    }
    Ok(Some(previews))
}

/// Once all the previews have ended. True if it must be called again soon, because states are still being read.
pub async fn find(round: &mut PullRound<'_>) -> Result<bool> {
    let is_open = round.record.pull.as_ref().is_some_and(|pull| pull.state == PullState::Open);
    if !is_open || round.record.entries.iter().all(|entry| entry.knows_readers()) {
        return Ok(false);
    }
    let Some(previews) = ended_previews(round).await? else { return Ok(false) };
    let needs_graph = |one: &&Previewed| {
        (one.disturbs_readers() && !one.run.settings.no_reader_previews) || !one.report.imports.is_empty()
    };
    let mut gaps = Gaps::default();
    if let Some(one) = previews.iter().find(needs_graph) {
        gaps = reading::gaps(round.engine, Some(&one.run.source.repo)).await?;
        if !gaps.unread.is_empty() {
            return Ok(true);
        }
    }
    let earlier = round.record.reader_previews();
    let mut found = list(round, &previews, &gaps).await?;
    for entry in &mut round.record.entries {
        let Some(preview) = &entry.preview else { continue };
        entry.readers = found.remove(preview).or(entry.present_readers().cloned()).or(Some(Readers::none(preview)));
    }
    let present = round.record.reader_previews();
    for id in earlier.into_iter().filter(|id| !present.contains(id)) {
        round.record.to_stop.push((id, Ending::new(Outcome::Superseded, "A newer preview took its place.")));
    }
    round.act().await?;
    Ok(false)
}

async fn wanted<'a>(round: &PullRound<'_>, previews: &'a [Previewed]) -> Result<Vec<Wanted<'a>>> {
    let records = &round.engine.records;
    let mut wanted = BTreeMap::new();
    for one in previews.iter().filter(|one| one.plans_outputs()) {
        let repo = &one.run.source.repo;
        let mut nodes = Vec::new();
        for other in previews {
            if upstream::reads(&other.run.stack.id, &other.report.references, &one.run.stack.id) {
                nodes.push(Node::new(repo, &other.run.stack));
            }
        }
        if one.disturbs_readers() {
            nodes.extend(records.readers_of(&records.node(repo, &one.run.stack).await?).await?);
        }
        for node in nodes {
            let is_here = node.repo.key() == repo.key();
            let proposed = previews.iter().map(|other| &other.run).find(|run| is_here && run.stack == node.stack);
            // The cap leaves out those elsewhere first.
            let key = (proposed.is_none(), !is_here, node.id());
            let reads = &mut wanted.entry(key).or_insert(Wanted { node, proposed, reads: Vec::new() }).reads;
            if reads.iter().all(|known| known.run.id != one.run.id) {
                reads.push(one);
            }
        }
    }
    Ok(wanted.into_values().collect())
}

/// By the id of each preview.
async fn list(round: &mut PullRound<'_>, previews: &[Previewed], gaps: &Gaps) -> Result<BTreeMap<RunId, Readers>> {
    let mut found = BTreeMap::new();
    for one in previews {
        let notes = imports::managed_elsewhere(round.engine, &one.run, &one.report).await?;
        found.insert(one.run.id.clone(), Readers { notes, ..Readers::none(&one.run.id) });
    }
    let mut add = |one: &Previewed, node: &Node, look: Look| {
        let name = node.name_in(&one.run.source.repo);
        if let Some(readers) = found.get_mut(&one.run.id)
            && readers.all.len() < MAX_LISTED
            && readers.all.iter().all(|listed| listed.name != name)
        {
            readers.all.push(Listed { name, look });
        }
    };
    let not_known = |why: String| Look::None(Effect::NotKnown(why));
    let mut room = MAX_PREVIEWS;
    for mut reader in wanted(round, previews).await? {
        for one in reader.reads.extract_if(.., |one| one.run.settings.no_reader_previews) {
            add(one, &reader.node, not_known(format!("`{}` has `preview_readers: false`.", one.run.stack.id)));
        }
        let Some(first) = reader.reads.first() else { continue };
        let look = if room == 0 {
            not_known(format!("A pull request previews {MAX_PREVIEWS} readers at most."))
        } else {
            match Box::pin(start(round, &reader, &first.run.source.repo)).await.map_err(Fault::from) {
                Ok(look) => look,
                Err(Fault::Transient(error))
                    if reader.node.repo.github.is_some() && ApiError::refusal(&error).is_none() =>
                {
                    return Err(error);
                }
                // The cause may name what only its own repository's readers may know.
                Err(_) => not_known("Its code could not be read.".into()),
            }
        };
        room -= usize::from(matches!(look, Look::Preview { .. }));
        for one in &reader.reads {
            add(one, &reader.node, look.clone());
        }
    }
    for one in previews.iter().filter(|one| one.disturbs_readers()) {
        for node in gaps
            .unreadable
            .iter()
            .filter(|node| node.repo.key() == one.run.source.repo.key() && node.stack != one.run.stack)
        {
            add(one, node, Look::None(Effect::Unread));
        }
    }
    Ok(found)
}

/// Stores the reader's preview, to be started once the record is saved. `repo` is the pull request's.
async fn start(round: &mut PullRound<'_>, reader: &Wanted<'_>, repo: &Repo) -> Result<Look> {
    let engine = round.engine;
    let mut changes = Vec::new();
    for one in &reader.reads {
        changes.extend(planned::changes(&one.run.stack.id, &one.report.output_changes));
    }
    if changes.len() > planned::MAX_CHANGES {
        return Ok(Look::None(Effect::NotKnown("Too many outputs change.".into())));
    }
    let cause = Cause::Reading { pull: Some(PullId { repo: round.repo.clone(), number: round.number }) };
    let now = engine.clock.now();
    let mut run = match reader.proposed {
        Some(own) => Run {
            moved_to: own.moved_to.clone(),
            settings: own.settings.clone(),
            placement: own.placement.clone(),
            options: Options { life: own.options.life, ..Options::default() },
            ..Run::new(own.id.clone(), RunKind::Preview, own.stack.clone(), own.source.clone(), cause, now)
        },
        None => {
            let node = &reader.node;
            let record = engine.records.stack_record(&node.repo, &node.stack).await?;
            let code = drift_checks::present_code(engine, &engine.access_to(&node.repo).await?, &record).await?;
            let trigger =
                Trigger::new(String::new(), RunKind::Preview, code.source, cause, reader.reads[0].run.actor.clone());
            runs::draft(engine, &trigger, &code.stack, "").await?.run
        }
    };
    if run.settings.preview == PreviewMode::Never {
        return Ok(Look::None(Effect::NotKnown("It has `preview: never`.".into())));
    }
    // The pull request could run code of its own with this stack's preview credentials, so it has nothing to gain.
    let is_here = run.source.repo.key() == repo.key();
    let is_proposed = reader.proposed.is_some();
    let is_open_to_it = is_proposed || (is_here && run.settings.preview == PreviewMode::Auto);
    if !is_open_to_it {
        changes = planned::without_values(changes);
    }
    let mut origin = vec![reader.node.id(), reader.proposed.map(|own| own.id.to_string()).unwrap_or_default()];
    origin.extend(reader.reads.iter().map(|one| one.run.id.to_string()));
    run.id = RunId::derive(&[&origin.join(" ")]);
    run.kind = RunKind::ReaderPreview(ReaderPlan { changes, is_proposed });
    run.actor = reader.reads[0].run.actor.clone();
    run.is_repeat = true;
    run.reason = format!("a pull request would change the outputs of `{}`", reader.reads[0].run.stack.id);
    run.pulls = Vec::from_iter(is_here.then_some(round.number));
    engine.records.store.create(run.id.as_str(), &run).await?;
    round.record.to_start.push(run.id.clone());
    Ok(Look::Preview { run: run.id, is_proposed, shows_details: is_open_to_it })
}
