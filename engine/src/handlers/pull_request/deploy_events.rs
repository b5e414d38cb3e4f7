//! What a pull request's record does when it hears of a deploy or of a released claim.

use anyhow::Result;
use stackturn_core::{
    Fault, RunId, StackRef, digest,
    gates::{PullRequest, PullState},
    render::upstream,
    rules::check,
    run::{Actor, Cause, Outcome, Run, RunKind},
    text::{code, prose},
};

use super::{PullRound, previews, previews::MergedPull, snapshot::Snapshot};
use crate::db::pull_request::{PullRecord, Request};

/// Returns the pull request, unless it is no longer open.
async fn preview_again(
    round: &mut PullRound<'_>,
    stacks: &[StackRef],
    cause: &str,
    is_repeat: bool,
) -> Result<Option<PullRequest>> {
    let generation = round.record.generation;
    let pull = previews::sync(round).await?;
    if pull.state != PullState::Open {
        return Ok(None);
    }
    if generation != round.record.generation {
        return Ok(Some(pull));
    }
    match MergedPull::load(round, &pull).await.map_err(Fault::from) {
        Ok(merged) => {
            let stacks: Vec<_> = merged.survey.stacks.iter().filter(|stack| stacks.contains(&stack.stack)).collect();
            if stacks.is_empty() {
                // A merge has moved them.
                previews::start_over(round, &pull, None).await?;
            } else {
                let mut trigger = merged.trigger(RunKind::Preview, cause, Actor::Event(pull.author.clone()));
                trigger.is_repeat = is_repeat;
                previews::start(round, &merged, &trigger, &stacks).await?;
            }
        }
        // The merge that was deployed conflicts with it.
        Err(Fault::User(_)) => previews::start_over(round, &pull, None).await?,
        Err(Fault::Transient(error)) => return Err(error),
    }
    Ok(Some(pull))
}

pub async fn outdated(round: &mut PullRound<'_>, stack: &StackRef, by: &RunId) -> Result<()> {
    if !round.record.first_time(by.as_str()) {
        return Ok(());
    }
    let records = &round.engine.records;
    let Some(deploy) = records.run(by).await? else { return Ok(()) };
    // A laptop does not report its outputs.
    let is_from_laptop = deploy.cause == Cause::Laptop;
    let changed_outputs =
        is_from_laptop || records.report(&deploy).await?.is_some_and(|report| upstream::outdates_readers(&report));
    if is_from_laptop && round.record.changed.contains(stack) {
        round.record.announce(&format!(
            "⚠️ `{}` has changed `{}` from a laptop, so what this pull request deployed may no longer be live. A new \
             preview will show that.",
            deploy.actor, stack.id
        ));
    }
    let snapshot = Snapshot::load(round).await?;
    let stale = stale_previews(&round.record, &snapshot, stack, &deploy, changed_outputs);
    // After its own deploy, someone is waiting for the previews of the stacks that read it.
    let is_repeat = !deploy.pulls.contains(&round.number);
    if !stale.is_empty() && preview_again(round, &stale, &format!("after {by}"), is_repeat).await?.is_some() {
        for entry in round.record.entries.iter_mut().filter(|entry| stale.contains(&entry.stack)) {
            entry.outdated = true;
        }
    }
    Ok(())
}

/// The entries whose previews `deploy` has outdated: the stack's own, and those that read its outputs.
fn stale_previews(
    record: &PullRecord,
    snapshot: &Snapshot,
    stack: &StackRef,
    deploy: &Run,
    changed_outputs: bool,
) -> Vec<StackRef> {
    let mut stale = Vec::new();
    for entry in &record.entries {
        let Some(preview) = snapshot.run(&entry.preview) else { continue };
        let is_stale = if preview.stack == *stack {
            // The pull request's own deploy takes the place of the preview that it followed.
            let is_own = entry.change.as_ref() == Some(&deploy.id) && !entry.previewed_since;
            !(is_own && check::change_replaces_preview(deploy.op(), deploy.outcome(), true))
        } else {
            let deploys_next = snapshot.run(&entry.change).is_some_and(|change| change.after.contains(&deploy.id));
            // One that has not said what it reads may have read the old outputs.
            let may_read = match snapshot.report(preview) {
                Some(report) => upstream::reads(&preview.stack.id, &report.references, &stack.id),
                None => matches!(preview.outcome(), None | Some(Outcome::Failed | Outcome::Skipped)),
            };
            changed_outputs && may_read && !deploys_next
        };
        if is_stale {
            stale.push(entry.stack.clone());
        }
    }
    stale
}

pub async fn freed(round: &mut PullRound<'_>, stack: &StackRef) -> Result<()> {
    if !round.record.stop_waiting(stack) {
        return Ok(());
    }
    let previews = round.engine.records.runs(round.record.previews()).await?;
    let Some(preview) = previews.iter().find(|preview| preview.stack == *stack) else { return Ok(()) };
    let key = format!("freed-{}", round.record.revision);
    if let Some(pull) = preview_again(round, &[preview.located()], &key, false).await? {
        let text = format!(
            "@{} {} is free again. A fresh preview is on its way; once you have read it, comment `/pulumi up`.",
            pull.author,
            code(stack.id.as_str())
        );
        round.record.reply(&key, text);
    }
    Ok(())
}

pub async fn deploys(round: &mut PullRound<'_>, ids: &[RunId]) -> Result<()> {
    previews::sync(round).await?;
    let record = &mut round.record;
    let mut runs = round.engine.records.runs(ids.to_vec()).await?;
    let known = round.engine.records.runs(record.runs()).await?;
    runs.retain(|run| record.first_time(&format!("shows {}", run.id)) && known.iter().all(|known| known.id != run.id));
    let Some(first) = runs.first() else { return Ok(()) };
    record.requests.push(Request {
        key: format!("merge-{}", first.id),
        title: format!("The deploy of `{}`", first.source.head.short()),
        runs: runs.iter().map(|run| run.id.clone()).collect(),
        left_out: Vec::new(),
    });
    runs.retain(|run| !record.is_undone_by(run));
    for run in &runs {
        // Another merge may have moved the stack's folder since this pull request was previewed.
        for earlier in known.iter().filter(|earlier| earlier.stack == run.stack) {
            if let Some(entry) = record.entries.iter_mut().find(|entry| entry.stack == earlier.located()) {
                entry.stack = run.located();
            }
        }
        record.set_change(run);
    }
    Ok(())
}

pub fn not_deployed(record: &mut PullRecord, why: &str) {
    let key = &digest([why])[..16];
    if record.first_time(key) {
        record.reply(key, format!("❌ This merge could not be deployed in full. {}", prose(why)));
    }
}

pub fn started(record: &mut PullRecord, title: &str, run: &RunId) {
    let key = format!("started-{run}");
    if record.first_time(&key) {
        record.requests.push(Request { key, title: title.to_owned(), runs: vec![run.clone()], left_out: Vec::new() });
    }
}
