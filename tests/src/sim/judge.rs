//! The checkers that watch a moment: when a stack is about to change, and when a check is written. They know the
//! rules from the world's own facts, and call none of the product's.

use stackturn_core::{
    CommitSha, StackId,
    changes::ChangeOp,
    config::DeployMode,
    gates::{PullState, Stance},
    report::Report,
    run::{Cause, Op, Run},
};
use stackturn_github::{Check, CheckConclusion};

use super::{
    git,
    world::{Applied, State},
};

/// It needs an approval, and only leads may deploy it.
pub const GATED: &str = "app/gated";

#[derive(Default)]
pub struct UnderLock {
    /// What GitHub could have given as the pull request's head.
    heads: Vec<CommitSha>,
    is_disabled: bool,
    /// The number of the operator's freeze that held.
    freeze: Option<u32>,
}

impl UnderLock {
    pub fn of(state: &mut State, run: &Run) -> Self {
        let tip = state.git.main().clone();
        let is_disabled = state.git.config(&tip).unwrap().settings(&run.stack).unwrap().deploy == DeployMode::Never;
        let mut heads = Vec::new();
        if let Cause::Pull { number } = run.cause {
            heads.push(state.github.pulls[&number].head.clone());
            heads.extend(state.github.stale_pull(number).map(|pull| pull.head.clone()));
        }
        Self { heads, is_disabled, freeze: state.is_frozen.then_some(state.freezes) }
    }
}

pub fn apply(state: &mut State, run: &Run, report: &Report, under_lock: &UnderLock) {
    let id = &run.id;
    let stack = run.stack.id.as_str();
    state.check(state.applied.iter().all(|earlier| earlier.run != *id), || format!("promise 4: {id} deploys twice"));
    let place = |id| state.entered.iter().position(|entered| entered == id);
    let in_order = state.applied.iter().all(|earlier| earlier.stack != stack || place(&earlier.run) <= place(id));
    state.check(in_order, || format!("queue order: {id} comes after a later run"));
    // Only `up` is checked once more after its state has been looked at.
    state.check(!under_lock.is_disabled || run.op() != Op::Up, || format!("gates: {id} deploys past `never`"));
    let is_frozen = state.is_frozen && under_lock.freeze == Some(state.freezes) && run.kind.review().is_none();
    state.check(!is_frozen || run.op() != Op::Up, || format!("freeze: {id} deploys in it"));
    let loses_data = report.changes.iter().any(|change| change.op == ChangeOp::Delete && change.urn.contains("::db"));
    // A refresh only notes what is gone already.
    state.check(!loses_data || run.op() == Op::Refresh || has_confirmed(state, run), || {
        format!("gates: {id} loses data unconfirmed")
    });
    let mut pull = None;
    match run.cause {
        Cause::Merge { .. } => merge_deploy(state, run),
        Cause::Pull { number } if run.op() == Op::Up => {
            pull = Some(number);
            pull_deploy(state, run, number, report, under_lock);
        }
        _ => {}
    }
    state.applied.push(Applied { stack: stack.to_owned(), run: id.clone(), pull });
}

/// `result` is what the stack's state is about to be.
pub fn repair(state: &mut State, run: &Run, report: &Report, result: &git::Files) {
    let Some(repair) = run.kind.repair() else { return };
    let id = &run.id;
    let stack = run.stack.id.as_str();
    let brings_nothing = repair.follows_failure || *result == state.deployed[stack];
    state.check(brings_nothing, || format!("repair: {id} deploys more than was deployed"));
    let recreates_data = report.changes.iter().any(|change| change.recreated && change.urn.contains("::db"));
    state.check(!recreates_data || has_confirmed(state, run), || format!("repair: {id} re-creates data unconfirmed"));
    state.check(stack != GATED || run.actor.name().starts_with("lead"), || format!("repair: {id} passes by `allow`"));
    let mut deploys = state.applied.iter().filter(|earlier| earlier.stack == stack).map(|earlier| &earlier.run);
    let runs = state.runs();
    let has_same_code = |earlier: &Run| {
        earlier.kind.repair().is_none()
            && (&earlier.source.head, &earlier.source.base) == (&run.source.head, &run.source.base)
    };
    let was_deployed = deploys.any(|earlier| runs.iter().any(|one| one.id == *earlier && has_same_code(one)));
    state.check(was_deployed, || format!("repair: {id} runs code that was never deployed"));
}

/// A review run is about to change or remove the stack.
pub fn review_change(state: &mut State, stack: &StackId) {
    let is_own = state.review_stacks.contains(stack.as_str());
    state.check(is_own, || format!("teardown: a review run changes {stack}, which none created"));
}

fn has_confirmed(state: &State, run: &Run) -> bool {
    state
        .commands
        .iter()
        .any(|command| command.comment.author == run.actor.name() && command.comment.lines[0].contains("--confirm"))
}

fn is_approved(state: &State, number: u64) -> bool {
    state
        .github
        .reviews
        .get(&number)
        .is_some_and(|reviews| reviews.iter().any(|(_, stance)| *stance == Stance::Approved))
}

fn merge_deploy(state: &mut State, run: &Run) {
    let id = &run.id;
    let head = &run.source.head;
    let stack = run.stack.id.as_str();
    let earlier = state.merge_deployed.insert(stack.to_owned(), head.clone());
    let is_newest = earlier.is_none_or(|earlier| state.git.includes(head, &earlier));
    state.check(is_newest, || format!("merge order: {id} deploys an older commit"));
    if stack != GATED {
        return;
    }
    let mut releases = state.runs();
    releases.retain(|other| {
        other.stack.id == run.stack.id && other.cause.released_by().is_some_and(|by| by.starts_with("lead"))
    });
    let has_passed = |commit: &CommitSha| {
        state.github.merged_as.get(commit).is_some_and(|(number, _)| is_approved(state, *number))
            || releases.iter().any(|release| state.git.includes(&release.source.head, commit))
    };
    let unchecked =
        state.git.history(head).find(|commit| state.git.touches(commit, stack) && !has_passed(commit)).cloned();
    state
        .check(unchecked.is_none(), || format!("gates: {id} deploys {unchecked:?}, which no one approved or released"));
}

fn pull_deploy(state: &mut State, run: &Run, number: u64, report: &Report, under_lock: &UnderLock) {
    let id = &run.id;
    let stack = run.stack.id.as_str();
    let asked = state
        .commands
        .iter()
        .rfind(|command| command.comment.author == run.actor.name())
        .map(|command| command.comment.at);
    let was_head = under_lock.heads.contains(&run.source.head);
    // A preview with no changes needs no comment.
    let was_shown =
        report.changes.is_empty() || state.shown.get(&run.source.head).is_some_and(|shown| Some(*shown) <= asked);
    let reviewed = run.kind.reviewed().and_then(|reviewed| state.previews.get(reviewed));
    let was_reviewed = reviewed.is_some_and(|urns| report.changes.iter().all(|change| urns.contains(&change.urn)));
    state.check(was_head && was_shown && was_reviewed, || {
        format!("promise 3: {id}: head {was_head}, shown {was_shown}, reviewed {was_reviewed}")
    });
    let may = stack != GATED || (run.actor.name().starts_with("lead") && is_approved(state, number));
    state.check(may, || format!("gates: {id} deploys past them"));
    if let Some(holder) = state.applied.iter().rfind(|earlier| earlier.stack == stack).and_then(|earlier| earlier.pull)
    {
        let has_unlocked = state
            .commands
            .iter()
            .any(|command| command.number == holder && command.comment.lines[0].contains("unlock"));
        // The Action has no claims.
        let is_free = state.has_only_action
            || holder == number
            || has_unlocked
            || state.github.pulls[&holder].state != PullState::Open;
        state.check(is_free, || format!("claims: {id} deploys over #{holder}"));
    }
}

pub fn is_green(check: &Check) -> bool {
    matches!(check.conclusion, Some(CheckConclusion::Success | CheckConclusion::Neutral))
}

/// A green check means that every stack which the commit affects was previewed, and that the preview passed.
pub fn check(state: &mut State, check: &Check) {
    let head = &check.commit;
    let Some(pull) = state.github.pulls.values().find(|pull| pull.head == *head && pull.state == PullState::Open)
    else {
        return;
    };
    let base = state.git.branches[&pull.base_branch].clone();
    let Ok(merged) = state.git.merge(&base, head) else { return };
    for stack in git::stacks(&state.git.files(&merged).clone()) {
        let is_unseen =
            state.git.differs(&base, &merged, stack) && !state.previewed.contains(&(head.clone(), stack.to_owned()));
        state.check(!(is_green(check) && is_unseen), || {
            format!("green: {} passes with no preview of {stack}", head.short())
        });
    }
}
