//! Runs the work, one stack after another, and then whatever follows from it.

use std::collections::BTreeSet;

use anyhow::Result;
use stackturn_core::{
    command::Verb,
    notice::Event,
    order,
    render::Status,
    rules::{merge::Clearance, upstream},
    run::{Op, Outcome},
};
use stackturn_github::MERGE_LAG;
use stackturn_pipeline::deploy::Conclusion;

use super::{Context, Work, freezes, merges, notices, pending, previews, report, running::Running, status};
use crate::Finish;

/// How often a merge deploy starts over because its branch has moved on.
const MAX_RESTARTS: usize = 3;

pub async fn execute(context: &Context<'_>, mut work: Work) -> Result<Finish> {
    let mut finish = Finish::default();
    let mut restarts = 0;
    loop {
        let conclusions = run_items(context, &mut work).await;
        let mut ended = Vec::new();
        let mut superseded = Vec::new();
        for (item, conclusion) in std::mem::take(&mut work.items).into_iter().zip(conclusions) {
            if conclusion.outcome == Outcome::Superseded && restarts < MAX_RESTARTS {
                superseded.push(item);
            } else {
                work.items.push(item);
                ended.push(conclusion);
            }
        }
        if superseded.is_empty() || !ended.is_empty() || work.has_errors {
            let round = report(context, &work, &ended).await?;
            if let Err(error) = pending::add_to_comment(context, &work, &ended, &round).await {
                context.machine.warn(&format!("What was already pending is not known: {error:#}"));
            }
            finish.add(round);
        }
        match &work.deploy {
            Some(deploy) if !superseded.is_empty() => {
                work = merges::at_new_tip(context, &work, deploy, superseded).await?
            }
            _ => {
                // The step's result is the deploy's.
                if let Err(error) = preview_readers(context, &work, &ended).await {
                    context.machine.warn(&format!("The stacks that read it were not previewed again: {error:#}"));
                }
                return Ok(finish);
            }
        }
        restarts += 1;
    }
}

async fn preview_readers(context: &Context<'_>, work: &Work, ended: &[Conclusion]) -> Result<()> {
    let mut changed = Vec::new();
    for (item, conclusion) in work.items.iter().zip(ended) {
        if upstream::outdates_readers(&conclusion.report) {
            changed.push(item);
        }
    }
    let Some(pull) = work.open_pull() else { return Ok(()) };
    if changed.is_empty() {
        return Ok(());
    }
    let mut readers = previews::for_readers(context, work, pull, &changed).await?;
    if readers.items.is_empty() {
        return Ok(());
    }
    if context.verbs.takes(Verb::Run(Op::Preview)) {
        let ended = run_items(context, &mut readers).await;
        return report(context, &readers, &ended).await.map(drop);
    }
    // This job has a deploy's credentials, which those stacks' gates have not granted.
    let why = "Its preview read outputs that have changed since. Comment `/pulumi preview`.";
    let ended: Vec<_> = readers.items.iter().map(|_| Conclusion::without_report(Outcome::Skipped, why)).collect();
    report(context, &readers, &ended).await.map(drop)
}

/// One conclusion for each item.
pub(super) async fn run_items(context: &Context<'_>, work: &mut Work) -> Vec<Conclusion> {
    status::begin(context, work).await;
    let mut ended = pass_gates(context, work).await;
    let work = &*work;
    if ended.iter().any(Option::is_none)
        && let Err(error) = context.machine.check_out(work).await
    {
        for conclusion in &mut ended {
            conclusion.get_or_insert_with(|| Conclusion::from_error(&error));
        }
    }
    count_removed(context, work, &mut ended).await;
    let references = read_references(context, work, &mut ended).await;
    let runners: Vec<_> = work.items.iter().map(|item| Running::new(context, work, item)).collect();
    match work.order(&references) {
        Err(cycle) => ended.fill(Some(Conclusion::without_report(Outcome::Failed, cycle.sentence()))),
        Ok(order) => {
            for place in order.sequence {
                if ended.get(place).is_some_and(Option::is_none) {
                    ended[place] = Some(match undone(context, work, &ended, &order.after[place]).await {
                        Ok(Some(conclusion)) => conclusion,
                        Ok(None) => runners[place].run().await,
                        Err(error) => Conclusion::from_error(&error),
                    });
                }
            }
        }
    }
    let mut ended: Vec<_> = ended.into_iter().flatten().collect();
    for ((running, item), conclusion) in runners.iter().zip(&work.items).zip(&mut ended) {
        conclusion.message = running.full_message(conclusion);
        running.record_once(conclusion).await;
        if let Some(event) = Event::of_run(work.op(), conclusion.outcome, &item.options) {
            notices::tell(context, work, item, conclusion, event);
        }
    }
    ended
}

/// What the state of each stack reads: first the items', and for a destroy also those that other jobs have.
async fn read_references(
    context: &Context<'_>,
    work: &Work,
    ended: &mut [Option<Conclusion>],
) -> Vec<BTreeSet<String>> {
    let mut references = Vec::new();
    if !work.has_order() {
        return references;
    }
    let is_destroy = work.op() == Op::Destroy;
    let elsewhere = work.elsewhere.iter().map(|other| &other.item).filter(|_| is_destroy);
    for (place, item) in work.items.iter().chain(elsewhere).enumerate() {
        let id = &item.stack.stack.id;
        let mut found = BTreeSet::new();
        if ended.get(place).is_none_or(Option::is_none) {
            match context.machine.references(work, item).await {
                Ok(names) => found = names,
                Err(error) if is_destroy => {
                    context.machine.print(&format!("The state of {id} cannot be read: {error}"));
                    for conclusion in ended.iter_mut() {
                        conclusion
                            .get_or_insert_with(|| Conclusion::without_report(Outcome::Refused, order::not_known(id)));
                    }
                    break;
                }
                Err(error) => context.machine.print(&format!("The state of {id} cannot be read yet: {error}")),
            }
        }
        references.push(found);
    }
    references
}

/// Concludes the previews of the stacks that the pull request removes, which the job's checkout lacks.
async fn count_removed(context: &Context<'_>, work: &Work, ended: &mut [Option<Conclusion>]) {
    let mut places = Vec::new();
    let mut aside = Work { code: work.base_code(), ..Work::default() };
    for (place, item) in work.items.iter().enumerate() {
        if item.options.only_counts(work.op()) && ended[place].is_none() {
            places.push(place);
            aside.items.push(item.clone());
        }
    }
    if places.is_empty() {
        return;
    }
    let counted = context.machine.preview_aside(&aside).await;
    let counted = counted.unwrap_or_else(|error| vec![Conclusion::from_error(&error); places.len()]);
    for (place, conclusion) in places.into_iter().zip(counted) {
        ended[place] = Some(conclusion);
    }
}

/// The gates come before the checkout, so that code which is held never runs.
async fn pass_gates(context: &Context<'_>, work: &mut Work) -> Vec<Option<Conclusion>> {
    let deadline = tokio::time::Instant::now() + MERGE_LAG;
    let mut ended = Vec::new();
    for place in 0..work.items.len() {
        let item = &work.items[place];
        let lag = deadline.saturating_duration_since(tokio::time::Instant::now());
        let stop = match merges::record_gate_start(context, work, item).await {
            Ok(refusal) => refusal.map(|why| Conclusion::without_report(Outcome::Refused, why)),
            Err(error) => Some(Conclusion::from_error(&error.context("cannot check the gates"))),
        };
        if stop.is_some() {
            ended.push(stop);
            continue;
        }
        match merges::clearance(context, work, item, &item.stack.settings, lag).await {
            Ok(Clearance::Passed(approvers)) => {
                ended.push(match freezes::refusal(context, work, item, &item.stack.settings).await {
                    Ok(ending) => ending.map(|ending| Conclusion::without_report(ending.outcome, ending.message)),
                    Err(error) => Some(Conclusion::from_error(&error.context("cannot check the freezes"))),
                });
                work.items[place].gates.approved_by = approvers;
            }
            Ok(Clearance::Held(why)) => ended.push(Some(Conclusion::without_report(Outcome::Held, why))),
            Err(error) => ended.push(Some(Conclusion::from_error(&error.context("cannot check the gates")))),
        }
    }
    ended
}

/// How a stack ends if one of those that it comes after did not deploy.
async fn undone(
    context: &Context<'_>,
    work: &Work,
    ended: &[Option<Conclusion>],
    firsts: &[usize],
) -> Result<Option<Conclusion>> {
    for first in firsts {
        let Some(conclusion) = ended.get(*first) else {
            let other = &work.elsewhere[first - ended.len()];
            if !other.is_pending(context, work.op()).await? {
                continue;
            }
            let why = format!(
                "It comes after `{}`, which another job has not finished. Run this job again after that one, or give \
                 both stacks to one job.",
                other.item.stack.stack.id
            );
            return Ok(Some(Conclusion::without_report(Outcome::Refused, why)));
        };
        match conclusion.as_ref().map(|first| first.outcome) {
            None | Some(Outcome::Succeeded) => {}
            Some(Outcome::Superseded) => return Ok(conclusion.clone()),
            Some(_) => {
                let done = Status::of(work.op(), Outcome::Succeeded).1;
                let why = format!("It comes after `{}`, which was not {done}.", work.items[*first].stack.stack.id);
                return Ok(Some(Conclusion::without_report(Outcome::Skipped, why)));
            }
        }
    }
    Ok(None)
}
