//! Making the runs of one trigger, putting them in order and storing them.

use std::collections::BTreeSet;

use anyhow::Result;
use stackturn_core::{
    RunId, StackId, Timestamp, order,
    order::Node,
    run::{Actor, Cause, Ending, FailedRun, Op, Options, Outcome, Run, RunKind, Source},
    stack_record::Merge,
};
use stackturn_project::survey::Stack;

use super::destroy_order;
use crate::{Engine, Records};

/// What the runs of one trigger have in common.
pub struct Trigger {
    /// The comment, commit or request. The same key gives the same runs.
    pub key: String,
    pub kind: RunKind,
    pub source: Source,
    pub cause: Cause,
    pub actor: Actor,
    pub options: Options,
    pub is_repeat: bool,
    pub accepts_harm_to: Vec<String>,
}

impl Trigger {
    pub fn new(key: String, kind: RunKind, source: Source, cause: Cause, actor: Actor) -> Self {
        Self {
            key,
            kind,
            source,
            cause,
            actor,
            options: Options::default(),
            is_repeat: false,
            accepts_harm_to: Vec::new(),
        }
    }
}

/// A run that is not stored yet.
pub struct Draft {
    pub run: Run,
    /// The names that the stack's StackReferences gave in a preview.
    pub references: BTreeSet<String>,
    /// The stacks that it comes after, and whose own deploy has not succeeded.
    pub undeployed_firsts: Vec<StackId>,
}

pub async fn draft(engine: &Engine, trigger: &Trigger, stack: &Stack, reason: &str) -> Result<Draft> {
    let pools = &engine.settings.pools;
    let stack_record = engine.records.stack_record(&trigger.source.repo, &stack.identity()).await?;
    let mut source = trigger.source.clone();
    // Only the base still has its code.
    if stack.is_removed()
        && let Some(base) = source.base.take()
    {
        source.head = base;
    }
    let mut kind = trigger.kind.clone();
    if kind == RunKind::Preview && stack.is_removed() {
        kind = RunKind::CountResources;
    }
    if let RunKind::Recover(plan) = &mut kind {
        plan.open_move =
            stack_record.open_move.clone().filter(|open| open.wanted.stack == stack.stack.id).map(Box::new);
    }
    let key = engine.job().map_or(trigger.key.clone(), |job| format!("{} in {}", trigger.key, job.id()));
    let id = RunId::derive(&[&source.repo.key(), &key, &stack.stack.key(), kind.op().name()]);
    let mut run = Run {
        moved_to: (stack.home != stack.stack.dir).then(|| stack.stack.dir.clone()),
        actor: trigger.actor.clone(),
        reason: reason.to_owned(),
        settings: stack.settings.clone(),
        lock: stack.lock.clone(),
        options: Options { life: stack.life, ..trigger.options.clone() },
        placement: pools.place(stack.settings.pool.as_deref(), stack_record.memory.as_ref(), stack.guess.clone()),
        is_repeat: trigger.is_repeat,
        accepts_harm_to: trigger.accepts_harm_to.clone(),
        ..Run::new(id, kind, stack.identity(), source, trigger.cause.clone(), engine.clock.now())
    };
    if let Some(why) = &stack.settings.enforced.refusal {
        run.end(Ending::new(Outcome::Failed, why), run.created);
    }
    // A workflow has runners, whose names we do not know.
    if let Err(problem) = pools.get(&run.placement.pool)
        && engine.job().is_none()
    {
        run.end(Ending::new(Outcome::Failed, problem.sentence()), run.created);
    }
    Ok(Draft { run, references: BTreeSet::new(), undeployed_firsts: Vec::new() })
}

/// The run of `hooks.on_failure` after `failed`, with the same code and settings.
pub fn failure_hook(failed: &Run, failure: FailedRun, now: Timestamp) -> Run {
    let id = RunId::derive(&[failed.id.as_str(), Op::Hook.name()]);
    let cause = Cause::Failure { is_reviewed: failed.is_reviewed() };
    Run {
        moved_to: failed.moved_to.clone(),
        actor: failed.actor.clone(),
        reason: format!("run `{}` {}", failed.id, failure.outcome.words()),
        settings: failed.settings.clone(),

        placement: failed.placement.clone(),
        ..Run::new(id, RunKind::FailureHook(failure), failed.stack.clone(), failed.source.clone(), cause, now)
    }
}

/// Ties the runs of one trigger together and stores them. Nothing happens to a stored run until it is started, so the
/// caller can first note that it exists. Start them in the order returned.
pub async fn store_together(records: &Records, drafts: Vec<Draft>) -> Result<Vec<RunId>> {
    let is_alone = drafts.len() == 1;
    let mut runs = Vec::new();
    let mut reads = Vec::new();
    for Draft { run, references, .. } in drafts {
        // If this deploy is skipped, the next push has no preview to learn the order from.
        if Merge::of(&run).is_some() && !references.is_empty() {
            records
                .edit_stack_record(&run.source.repo, &run.stack, |stack_record| stack_record.add_reads(&references))
                .await?;
        }
        let mut known = BTreeSet::new();
        if !is_alone && run.op().changes_state() {
            known = records.stack_record(&run.source.repo, &run.stack).await?.reads;
        }
        known.extend(references.iter().filter_map(|name| run.stack.id.referenced(name)));
        reads.push(known);
        runs.push(run);
    }
    let is_destroy = runs.first().is_some_and(|run| run.op() == Op::Destroy);
    let ids = if is_destroy && !is_alone { destroy_order::tie(&mut runs, reads) } else { tie(&mut runs, &reads) };
    for run in &runs {
        // A decision that a crash undid may have stored it already, beside fewer runs than this one has.
        if !records.store.create(run.id.as_str(), run).await? {
            let tie_again = |stored: &mut Run| {
                for (known, wanted) in [(&mut stored.after, &run.after), (&mut stored.then, &run.then)] {
                    known.retain(|id| !wanted.contains(id));
                    known.extend_from_slice(wanted);
                }
                stored.together.clone_from(&run.together);
            };
            records.edit_run(&run.id, tie_again).await?;
        }
    }
    Ok(ids)
}

/// Fills in `after` and `then`, given the stacks that each run reads, and returns the order in which to start.
fn tie(runs: &mut [Run], reads: &[BTreeSet<StackId>]) -> Vec<RunId> {
    let ids: Vec<_> = runs.iter().map(|run| run.id.clone()).collect();
    if runs.is_empty() || runs.iter().any(|run| run.op() != Op::Up) {
        return ids;
    }
    let mut nodes = Vec::new();
    for (run, reads) in runs.iter().zip(reads) {
        nodes.push(Node { id: &run.stack.id, after: &run.settings.after, reads });
    }
    let order = match order::arrange(&nodes, false) {
        Ok(order) => order,
        Err(cycle) => {
            for run in runs {
                run.end(Ending::new(Outcome::Failed, cycle.sentence()), run.created);
            }
            return ids;
        }
    };
    for (later, firsts) in order.after.iter().enumerate() {
        for first in firsts {
            runs[later].after.push(ids[*first].clone());
            runs[*first].then.push(ids[later].clone());
        }
    }
    order.sequence.iter().map(|place| ids[*place].clone()).collect()
}
