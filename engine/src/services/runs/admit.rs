//! Into the stack's queue, and to its front.

use std::time::Duration;

use anyhow::Result;
use stackturn_core::{
    Fault, Timestamp,
    claims::{Claims, Waiter},
    freeze::Freeze,
    rules::{
        merge,
        merge::{Arrival, Clearance},
        recheck::refused,
        rollback,
    },
    run::{Cause, Ending, Frozen, Op, Outcome, Run, State},
    stack_record::{MAX_QUEUE, Merge, StackRecord},
};
use stackturn_github::{MERGE_LAG, reading_since, using_reserve};
use stackturn_project::Range;
use tokio::time::Instant;

use super::{
    block::{Block, superseded_by},
    destroy_order,
    gates::{arrivals, judged_by},
    in_job, repeats,
};
use crate::{
    Engine,
    context::sources::Access,
    services::{
        delivery::pause::{self, Resume},
        freezes,
        graph::destroys,
        in_force,
        in_force::{InForce, Pending},
        merges,
        post::{reread_pull, wake_run},
        stacks,
    },
};

/// The deadline on waiting for a claim or for another stack.
const LONGEST_WAIT: Duration = Duration::from_secs(7 * 24 * 3600);
/// How long a push's webhook is waited for.
const LATE_PUSH: Duration = Duration::from_secs(300);

/// Runs that start together share GitHub's replies for this long. Each reads its gates again under the lock.
const SHARED_FOR: Duration = Duration::from_secs(2);
const UNEXPLAINED: &str = "for GitHub to say which pull request brought it";

/// Moves a waiting run on, if nothing but the lock can block it any more.
pub async fn admit(engine: &Engine, run: &Run) -> Result<Run> {
    let records = &engine.records;
    if !run.is_started() {
        records.index(run).await?;
        records.audit_run(run, None).await?;
    }
    let look = Box::pin(blocker(engine, run));
    let mut block = match engine.job() {
        // It reads the Deployments that it has written.
        Some(_) => look.await?,
        None => {
            // A reply from before the run was made could be from before its merge.
            let age = engine.clock.now().since(run.created).min(SHARED_FOR);
            reading_since(Instant::now() - age, look).await?
        }
    };
    if block.is_none()
        && run.op().changes_state()
        && !records.edit_stack_record(&run.source.repo, &run.stack, |stack_record| stack_record.enter(&run.id)).await?
    {
        let why = format!("{MAX_QUEUE} runs are already queued for this stack.");
        block = Some(Block::End(Ending::new(Outcome::Failed, why)));
    }
    let now = engine.clock.now();
    let admitted = records.edit_run(&run.id, |run| note_block(run, block.as_ref(), now)).await?;
    // Cancelled while we were putting it in the queue, perhaps after its own task had tidied up.
    if admitted.ending().is_some() && run.op().changes_state() {
        wake_run(engine, &run.id).await?;
    }
    Ok(admitted)
}

fn note_block(run: &mut Run, block: Option<&Block>, now: Timestamp) {
    if !matches!(run.state, State::Waiting { .. }) {
        return;
    }
    if matches!(block, Some(Block::Frozen(_) | Block::PutOff(_))) {
        run.frozen = Some(Frozen::Now);
    } else if run.frozen == Some(Frozen::Now) {
        run.frozen = Some(Frozen::EndedAt(now));
    }
    let since = if let Some(Frozen::EndedAt(ended)) = run.frozen { ended } else { run.created };
    match block {
        None if run.op().changes_state() => run.state = State::InQueue { behind: None },
        None => run.make_ready(now),
        Some(Block::End(ending) | Block::PutOff(ending)) => run.end(ending.clone(), now),
        Some(Block::Wait(on)) if now.since(since) > LONGEST_WAIT => {
            run.end(Ending::new(Outcome::Failed, format!("It waited a week {on}, and gave up.")), now);
        }
        Some(Block::Wait(on) | Block::Frozen(on)) => run.state = State::Waiting { on: Some(on.clone()) },
    }
}

/// Gives a state change the rules that are in force, before anything is built with it. Returns it, and why those are
/// not the default branch's.
async fn with_rules_in_force(engine: &Engine, run: &Run) -> Result<(Run, Option<Pending>)> {
    let is_judged = run.op().changes_state() && run.kind.review().is_none() && run.source.repo.github.is_some();
    if !is_judged {
        return Ok((run.clone(), None));
    }
    if let Some(commit) = &run.releases_rules_at {
        let release = |stack_record: &mut StackRecord| stack_record.rules_at = Some(commit.clone());
        engine.records.edit_stack_record(&run.source.repo, &run.stack, release).await?;
    }
    let access = Access { trusted: run.source.trusted.clone(), ..engine.access_to(&run.source.repo).await? };
    let InForce { settings, pending } = Box::pin(in_force::rules(engine, &access, &run.stack, &run.settings)).await?;
    Ok((Run { settings, ..run.clone() }, pending))
}

/// Whether GitHub may yet say which pull request has brought a commit that the run's gates judge.
fn awaits_explanation(engine: &Engine, run: &Run) -> bool {
    let waited = engine.tasks.staleness.unchanged_for(format!("unexplained {}", run.id), String::new());
    waited.unwrap_or_default() < MERGE_LAG
}

async fn blocker(engine: &Engine, run: &Run) -> Result<Option<Block>> {
    let (judged, pending) = match with_rules_in_force(engine, run).await.map_err(Fault::from) {
        Ok(found) => found,
        Err(Fault::User(problem)) => return Ok(Some(Block::End(refused(&problem.sentence())))),
        Err(Fault::Transient(error)) => return Err(error),
    };
    // A merge deploy is held for a loosening, which its next admission could not see in settings that were tightened.
    if judged.settings != run.settings && Merge::of(run).is_none() {
        engine.records.edit_run(&run.id, |run| run.settings.clone_from(&judged.settings)).await?;
    }
    let run = &judged;
    if let Some(job) = engine.job()
        && let Some(ending) = in_job::untaken(engine, job, run).await?
    {
        return Ok(Some(Block::End(ending)));
    }
    if run.is_repeat && !repeats::has_turn(engine, run).await? {
        return Ok(Some(Block::Wait("behind the runs that people have asked for".into())));
    }
    if let Some(why) = Box::pin(pause_refusal(engine, run)).await? {
        return Ok(Some(Block::End(refused(&why))));
    }
    let Some(merge) = Merge::of(run) else {
        return match order_block(engine, run).await? {
            None if matches!(run.cause, Cause::Promotion { .. }) => using_reserve(gate_block(engine, run)).await,
            block => Ok(block),
        };
    };
    let stack_record = engine.records.stack_record(&run.source.repo, &run.stack).await?;
    if run.frozen == Some(Frozen::Now) {
        leave_queue(engine, run).await?;
    } else if stack_record.queue.contains(&run.id) {
        // A crash came between taking the place and noting it. Waiting now would hold up everyone behind.
        return Ok(None);
    }
    let offer = |stack_record: &mut StackRecord| {
        if run.cause.released_by().is_some() {
            stack_record.clear(merge.clone());
        }
        stack_record.offer(merge.clone());
        stack_record.superseding(run).map(|newer| superseded_by(run, newer))
    };
    if let Some(ending) = engine.records.edit_stack_record(&run.source.repo, &run.stack, offer).await? {
        return Ok(Some(Block::End(ending)));
    }
    // It would find that out by itself on its turn, but it should not sit in the queue until then.
    if let Some(older) = stack_record.newest_merge.as_ref().filter(|older| older.sequence < merge.sequence) {
        wake_run(engine, &older.run).await?;
    }
    if let Some(ending) = in_job::overtaken(engine, run).await? {
        return Ok(Some(Block::End(ending)));
    }
    // It waits only once it has its place in the sequence, which a release of an older commit could otherwise take.
    if pending.as_ref().is_some_and(|pending| pending.is_unexplained) && awaits_explanation(engine, run) {
        return Ok(Some(Block::Wait(UNEXPLAINED.into())));
    }
    if let Some(freeze) = freeze_of(engine, run).await? {
        if engine.job().is_some() {
            return Ok(Some(Block::PutOff(in_job::put_off(engine, run, &freeze).await?)));
        }
        return Ok(Some(Block::Frozen(freeze.wait())));
    }
    if let Some(block) = order_block(engine, run).await? {
        return Ok(Some(block));
    }
    if let Some(block) = claim_block(engine, run).await? {
        return Ok(Some(block));
    }
    if stack_record.touched && engine.job().is_none() && is_overtaken(engine, run).await? {
        return Ok(Some(Block::Wait("for the deploy of a newer commit".into())));
    }
    if let Some(pending) = pending {
        return Ok(Some(Block::End(Ending::new(Outcome::Held, merge::hold(&run.settings, &[pending.why])))));
    }
    using_reserve(gate_block(engine, run)).await
}

/// A resume's own deploy ends the pause.
async fn pause_refusal(engine: &Engine, run: &Run) -> Result<Option<String>> {
    let repo = &run.source.repo;
    if let Some(pause) = &run.ends_pause {
        let resume =
            Resume { repo, stack: &run.stack, pause, by: &run.actor, at: run.created, trusted: &run.source.trusted };
        pause::end(engine, resume).await?;
        // Their merges were refused during the pause, and this deploys them.
        if let Some(key) = repo.github.as_ref().filter(|_| Merge::of(run).is_some()) {
            merges::show_runs(engine, key, std::slice::from_ref(&run.id)).await?;
        }
    }
    if run.op() != Op::Up || run.kind.review().is_some() {
        return Ok(None);
    }
    Ok(rollback::paused(run, &engine.records.stack_record(repo, &run.stack).await?))
}

/// For a merge deploy that has met a freeze under the lock. `recover` must not wait behind it. One that has already
/// left wakes the next again, since a crash may have come between the two steps.
async fn leave_queue(engine: &Engine, run: &Run) -> Result<()> {
    let leave = |stack_record: &mut StackRecord| {
        stack_record.queue.retain(|id| *id != run.id);
        stack_record.queue.first().cloned()
    };
    match engine.records.edit_stack_record(&run.source.repo, &run.stack, leave).await? {
        Some(next) => wake_run(engine, &next).await,
        None => Ok(()),
    }
}

/// A freeze that the run's settings lack is found under the lock.
async fn freeze_of(engine: &Engine, run: &Run) -> Result<Option<Freeze>> {
    let found = freezes::binding(engine, run, &run.settings).await?;
    if !found.as_ref().is_some_and(|freeze| run.settings.freeze.contains(freeze)) {
        return Ok(found);
    }
    // The default branch may have lifted it since.
    let present =
        async { stacks::present_settings(engine, &engine.access_to(&run.source.repo).await?, &run.stack).await };
    match present.await.map_err(Fault::from) {
        Ok(present) => freezes::binding(engine, run, &present).await,
        Err(Fault::User(_)) => Ok(found),
        Err(Fault::Transient(error)) => Err(error),
    }
}

async fn order_block(engine: &Engine, run: &Run) -> Result<Option<Block>> {
    // Runs are started after those that they need. One that still is not belongs to a decision that was undone.
    let mut firsts = engine.records.runs(run.after.clone()).await?;
    firsts.retain(Run::is_started);
    if let Some(together) = &run.together {
        match destroy_order::firsts(&engine.records, run, together).await? {
            Ok(readers) => firsts.extend(readers),
            Err(block) => return Ok(Some(block)),
        }
    }
    for first in firsts {
        let name = &first.stack.id;
        if let Some(job) = engine.job().filter(|_| first.is_left) {
            if !job.is_pending(&first).await? {
                continue;
            }
            let why = format!(
                "It comes after `{name}`, which another job has not finished. Run this job again after that one, or give \
                 both stacks to one job."
            );
            return Ok(Some(Block::End(Ending::new(Outcome::Refused, why))));
        }
        match first.outcome() {
            Some(Outcome::Succeeded) => {}
            None if first.waits_for_freeze() => {
                return Ok(Some(Block::Frozen(format!("for `{name}`, which is frozen"))));
            }
            None => return Ok(Some(Block::Wait(format!("for `{name}`")))),
            Some(outcome) => {
                let why =
                    format!("It had to wait for the {} of `{name}`, which {}.", first.op().noun(), outcome.words());
                return Ok(Some(Block::End(Ending::new(Outcome::Skipped, why))));
            }
        }
    }
    Ok(None)
}

/// A merge deploy waits while an open pull request has the stack.
async fn claim_block(engine: &Engine, run: &Run) -> Result<Option<Block>> {
    let Some(repo) = &run.source.repo.github else { return Ok(None) };
    let wait = |claims: &mut Claims| claims.wait_for(&run.stack, Waiter::Run(run.id.clone()));
    let Some(number) = engine.records.edit_claims(repo, wait).await? else { return Ok(None) };
    reread_pull(engine, repo, number).await?;
    Ok(Some(Block::Wait(format!("for pull request #{number}, which has claimed the stack"))))
}

/// A merge ends its claim before its push reaches us. A deploy that waited for the claim would undo what the holder
/// has deployed, only for the next to redo it.
async fn is_overtaken(engine: &Engine, run: &Run) -> Result<bool> {
    let Cause::Merge { branch, .. } = &run.cause else { return Ok(false) };
    let sources = &engine.sources;
    let newer = async {
        let access = engine.access_to(&run.source.repo).await?;
        let tip = sources.branch_tip(&access, branch).await?;
        if tip == run.source.head {
            return Ok(None);
        }
        let range = Range { from: run.source.head.clone(), to: tip, trusted: access.trusted };
        sources.repos.commits_affecting(&access.remote, &run.located(), &range).await
    };
    match newer.await.map_err(Fault::from) {
        Ok(Some(commits)) if !commits.is_empty() => {
            let waited = engine.tasks.staleness.unchanged_for(format!("overtaken {}", run.id), String::new());
            Ok(waited.unwrap_or_default() < LATE_PUSH)
        }
        Ok(_) | Err(Fault::User(_)) => Ok(false),
        Err(Fault::Transient(error)) => Err(error),
    }
}

/// The gates come before the build too, so that code which is held never gets the deploy's secrets.
async fn gate_block(engine: &Engine, run: &Run) -> Result<Option<Block>> {
    let arrivals = match arrivals(engine, run, &run.settings).await.map_err(Fault::from) {
        Ok(arrivals) => arrivals,
        Err(Fault::User(problem)) => return Ok(Some(Block::End(refused(&problem.sentence())))),
        Err(Fault::Transient(error)) => return Err(error),
    };
    if arrivals.iter().any(|arrival| matches!(arrival, Arrival::Pushed(_))) && awaits_explanation(engine, run) {
        return Ok(Some(Block::Wait(UNEXPLAINED.into())));
    }
    match merge::clearance(&judged_by(run, &run.settings), &arrivals) {
        Clearance::Passed(approvers) => {
            if !approvers.is_empty() {
                let note = |run: &mut Run| {
                    run.approved_by.clone_from(&approvers);
                    run.approvals = merge::approvals(&arrivals);
                };
                engine.records.edit_run(&run.id, note).await?;
            }
            Ok(None)
        }
        Clearance::Held(why) => Ok(Some(Block::End(Ending::new(Outcome::Held, why)))),
    }
}

/// Makes a run ready once it is first in its queue. Whoever leaves the queue wakes the next.
pub async fn advance(engine: &Engine, run: &Run) -> Result<Run> {
    let stack_record = engine.records.stack_record(&run.source.repo, &run.stack).await?;
    let now = engine.clock.now();
    let superseded = stack_record.superseding(run).map(|newer| superseded_by(run, newer));
    let place = stack_record.queue.iter().position(|id| *id == run.id).unwrap_or(0);
    let ahead = engine.records.run_if_any(stack_record.queue[..place].last()).await?;
    // A server that was frozen can put a run back in the queue after it has ended, and then crash.
    if let Some(ahead) = ahead.as_ref().filter(|ahead| ahead.ending().is_some()) {
        wake_run(engine, &ahead.id).await?;
    }
    let awaits_readers = place == 0 && Box::pin(destroys::must_wait(engine, run)).await?;
    let advance = |run: &mut Run| match (&run.state, &superseded) {
        (State::InQueue { .. }, Some(ending)) => run.end(ending.clone(), now),
        (State::InQueue { .. }, None) if awaits_readers => {
            run.state = State::InQueue { behind: Some("until it is known which stacks read it".into()) };
        }
        (State::InQueue { .. }, None) if place == 0 => {
            // The runs before it may have shown what the build needs.
            let guess = run.placement.guess.clone();
            run.placement =
                engine.settings.pools.place(run.settings.pool.as_deref(), stack_record.memory.as_ref(), guess);
            run.make_ready(now);
        }
        (State::InQueue { .. }, None) => {
            run.state = State::InQueue { behind: ahead.as_ref().map(|ahead| format!("behind {}", ahead.label())) }
        }
        _ => {}
    };
    engine.records.edit_run(&run.id, advance).await
}
