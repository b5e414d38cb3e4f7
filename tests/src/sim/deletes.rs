//! The checker of deletes. A resource may go only if a person was shown that, a merge asked for it, or the automatic
//! feature that deletes it has also created it.

use super::stages;
use stackturn_core::{
    Timestamp,
    changes::{Change, ChangeOp, kind_and_name},
    run::{Cause, Op, Run},
};

use super::world::State;

/// How a real resource came into a stack, where that was not by a branch's deploy.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Source {
    PullRequest,
    ReviewStack,
    /// It existed before. A merge deploy that keeps it makes it the branch's.
    Import,
}

fn place(stack: &str, change: &Change) -> String {
    format!("{stack}/{}", kind_and_name(&change.urn).1)
}

/// Reads a comment, or the issue of `stack`, as a person would.
pub fn note_shown(state: &mut State, body: &str, stack: Option<&str>, at: Timestamp) {
    for line in body.lines() {
        let pieces: Vec<_> = line.split('`').collect();
        let Some(stack) = stack.or(pieces.get(1).copied()) else { continue };
        for pair in pieces.windows(2) {
            let verb = pair[0].trim_end_matches([' ', '*']);
            if ["delete", "replace", "replace by import"].iter().any(|word| verb.ends_with(word)) {
                state.shown_deletes.entry(format!("{stack}/{}", pair[1])).or_insert(at);
            }
        }
    }
}

fn was_shown(state: &State, run: &Run, place: &str) -> bool {
    let asked = state.commands.iter().find(|command| command.comment.author == run.actor.name());
    asked.zip(state.shown_deletes.get(place)).is_some_and(|(command, shown)| *shown <= command.comment.at)
}

/// `changes` are about to be made. `imports` are the names of the resources that they adopt.
pub fn apply(state: &mut State, run: &Run, changes: &[Change], imports: &[String]) {
    let stack = run.stack.id.as_str();
    // A refresh only notes what is gone already.
    for change in changes.iter().filter(|change| change.op.is_destructive() && run.op() != Op::Refresh) {
        let place = place(stack, change);
        let source = state.sources.get(&place).copied();
        let is_covered = match run.cause {
            Cause::Review { .. } => source == Some(Source::ReviewStack),
            _ if was_shown(state, run, &place) => true,
            Cause::Merge { .. } if run.kind.is_undo() => source == Some(Source::PullRequest),
            // Whether it has passed its gates is for another checker.
            Cause::Merge { .. } => source != Some(Source::Import),
            Cause::Promotion { .. } => {
                source != Some(Source::Import) && stages::is_tried_upstream(state, stack, change)
            }
            Cause::Rollback { .. } => {
                let undone = if change.op == ChangeOp::Delete { ChangeOp::Create } else { ChangeOp::Replace };
                source != Some(Source::Import) && state.stages.steps.contains(&(place.clone(), undone))
            }
            _ => false,
        };
        state.check(is_covered, || format!("deletes: {} ({:?}) deletes {place}, of {source:?}", run.id, run.cause));
    }
    if run.op() != Op::Up {
        return;
    }
    state.stages.steps.extend(changes.iter().map(|change| (place(stack, change), change.op)));
    let maker = match run.cause {
        Cause::Review { .. } => Source::ReviewStack,
        Cause::Pull { .. } => Source::PullRequest,
        Cause::Merge { .. } => return state.sources.retain(|place, _| !place.starts_with(&format!("{stack}/"))),
        _ => return,
    };
    for change in changes.iter().filter(|change| matches!(change.op, ChangeOp::Create | ChangeOp::Replace)) {
        state.sources.insert(place(stack, change), maker);
    }
    for name in imports {
        state.sources.insert(format!("{stack}/{name}"), Source::Import);
    }
}

/// A teardown is about to delete these.
pub fn tear_down(state: &mut State, stack: &str, names: &[&String]) {
    for name in names {
        let is_own = state.sources.get(&format!("{stack}/{name}")) != Some(&Source::Import);
        state.check(is_own, || format!("deletes: the teardown of {stack} deletes {name}, which it has imported"));
    }
}
