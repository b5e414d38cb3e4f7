//! The checkers that look at what is left once the faults have stopped.

use stackturn_core::{record, run::Run};

use super::world::State;

fn runs(state: &State) -> impl Iterator<Item = Run> {
    let items = state.items.iter().filter(|((partition, _), _)| partition.starts_with("run#"));
    items.map(|(_, item)| record::decode(item.body.as_bytes()).unwrap())
}

fn answer(state: &State, comment: u64) -> Option<&str> {
    let marker = format!("<!-- stackturn reply comment-{comment} ");
    state.comments.iter().map(|(_, reply)| reply.body.as_str()).find(|body| body.starts_with(&marker))
}

/// Every task and run ends, and every command has its reply.
pub fn unfinished(state: &State) -> impl Iterator<Item = String> {
    let tasks = state.items.keys().filter(|(partition, key)| partition == "task" && key != "chores");
    let commands = state.commands.values().filter(|(_, comment, _)| answer(state, *comment).is_none());
    let runs =
        runs(state).filter(|run| run.ending().is_none() && (run.is_started() || state.entered.contains(&run.id)));
    tasks
        .map(|(_, key)| format!("progress: the task {key} never ends"))
        .chain((state.unacknowledged > 0).then(|| "progress: a webhook is never taken".to_owned()))
        .chain(commands.map(|(_, comment, _)| format!("promise 5: comment {comment} has no answer")))
        .chain(runs.map(|run| format!("progress: {} stays {:?}", run.id, run.state)))
}

/// A command deploys no stack that its reply refuses or leaves out.
pub fn misreported(state: &State) -> impl Iterator<Item = String> {
    runs(state).filter(|run| state.applied.iter().any(|(_, id)| *id == run.id)).filter_map(|run| {
        let reply = answer(state, state.commands.get(&run.actor)?.1)?;
        let mut outcomes = reply.lines().filter(|line| line.starts_with("- ") && !line.starts_with("- 🚫"));
        let is_told = outcomes.any(|line| line.contains(run.stack.id.as_str()));
        (!is_told).then(|| format!("promise 5: {} deployed {}, but the reply is {reply:?}", run.id, run.stack.id))
    })
}
