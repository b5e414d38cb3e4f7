//! The checkers that watch a moment: when a stack is about to change, and when a check is written. They know the
//! rules from the world's own facts, and call none of the product's.

use stackturn_core::{
    CommitSha, StackId,
    changes::{ChangeOp, kind_and_name},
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

/// The pull request needs an approval, and only leads may deploy it.
pub const GATED: &str = "app/gated";

#[derive(Default)]
pub struct UnderLock {
    /// What GitHub could have given as the pull request's head.
    heads: Vec<CommitSha>,
    is_disabled: bool,
    /// The number of the operator's freeze that held.
    freeze: Option<u32>,
    by_hand: git::Files,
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
        Self { heads, by_hand: state.by_hand.clone(), is_disabled, freeze: state.is_frozen.then_some(state.freezes) }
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
    let is_rollback = matches!(run.cause, Cause::Rollback { .. });
    state.check(!is_frozen || run.op() != Op::Up || is_rollback, || format!("freeze: {id} deploys in it"));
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
pub fn repair(state: &mut State, run: &Run, report: &Report, result: &git::Files, under_lock: &UnderLock) {
    let Some(repair) = run.kind.repair() else { return };
    for change in report.changes.iter().filter(|_| run.actor.login().is_some()) {
        let place = format!("{}/{}", run.stack.id, kind_and_name(&change.urn).1);
        // A change in the seconds after the lock was taken can be missed by anyone.
        let value = under_lock.by_hand.get(&place).filter(|value| state.by_hand.get(&place) == Some(value));
        let is_unseen = value.is_some_and(|value| !state.issue_texts.contains(value.as_str()));
        state.check(!is_unseen, || format!("consent: {} overwrites {place}, which no issue has shown", run.id));
    }
    let id = &run.id;
    let stack = run.stack.id.as_str();
    let brings_nothing = repair.follows_failure || *result == state.deployed[stack];
    state.check(brings_nothing, || format!("repair: {id} deploys more than was deployed"));
    let recreates_data = report.changes.iter().any(|change| change.recreated && change.urn.contains("::db"));
    state.check(!recreates_data || has_confirmed(state, run), || format!("repair: {id} re-creates data unconfirmed"));
    state.check(!is_gated(state, run) || run.actor.name().starts_with("lead"), || {
        format!("repair: {id} passes by `allow`")
    });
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

/// The gates hold whatever `stackturn.yaml` says, until a lead has released a commit that removes them.
fn is_gated(state: &State, run: &Run) -> bool {
    let lifts_gates = |release: &Release| {
        let mut configs = state.git.history(&release.trusted).map(|commit| &state.git.files(commit)[git::CONFIG_FILE]);
        configs.any(|text| !text.contains("require"))
    };
    run.stack.id.as_str() == GATED && !releases(state).iter().any(lifts_gates)
}

/// A lead's yes to a held merge deploy of the gated stack.
struct Release {
    head: CommitSha,
    trusted: CommitSha,
}

fn releases(state: &State) -> Vec<Release> {
    let mut found = Vec::new();
    for run in state.runs().into_iter().filter(|run| run.stack.id.as_str() == GATED) {
        if run.cause.released_by().is_some_and(|by| by.starts_with("lead")) {
            found.push(Release { head: run.source.head, trusted: run.source.trusted });
        }
    }
    if !state.has_only_action {
        return found;
    }
    // A job whose branch has moved on runs only the newer commit, so its release is known by the command alone.
    for held in state.github.deployments.iter().filter(|one| one.environment == GATED && one.payload.held) {
        let Some((number, merged_at)) = state.github.merged_as.get(&held.commit) else { continue };
        let mut commands =
            state.commands.iter().filter(|command| command.number == *number && command.sent > *merged_at);
        if commands.any(|command| {
            command.comment.author.starts_with("lead") && command.comment.lines[0].starts_with("/pulumi up")
        }) {
            let trusted = held.payload.trusted.clone().unwrap_or(held.commit.clone());
            found.push(Release { head: held.commit.clone(), trusted });
        }
    }
    found
}

fn approved_commits(state: &State, number: u64) -> Vec<&CommitSha> {
    let reviews = state.github.reviews.get(&number).into_iter().flatten();
    reviews.filter(|review| review.stance == Stance::Approved).filter_map(|review| review.commit.as_ref()).collect()
}

fn is_approved(state: &State, number: u64) -> bool {
    !approved_commits(state, number).is_empty()
}

/// Whether someone has approved a commit that does to the gated stack, on top of `base`, just what `head` does.
fn has_seen_change(state: &State, number: u64, base: &CommitSha, head: &CommitSha) -> bool {
    let git = &state.git;
    let of_stack = |commit| git::resources(git.files(commit), GATED);
    let result = |commit| {
        let before = of_stack(git.fork_point(base, commit));
        let after = of_stack(commit);
        let mut resources = of_stack(base);
        resources.retain(|name, _| after.contains_key(name) || !before.contains_key(name));
        resources.extend(after.into_iter().filter(|(name, value)| before.get(name) != Some(value)));
        resources
    };
    approved_commits(state, number).into_iter().any(|approved| result(approved) == result(head))
}

fn merge_deploy(state: &mut State, run: &Run) {
    let id = &run.id;
    let head = &run.source.head;
    let stack = run.stack.id.as_str();
    let earlier = state.merge_deployed.insert(stack.to_owned(), head.clone());
    // Jobs do not know of each other, so a late one may repeat the same code under an older commit.
    let is_repeat = |earlier| state.has_only_action && !state.git.differs(head, earlier, stack);
    let is_newest = earlier.as_ref().is_none_or(|earlier| state.git.includes(head, earlier) || is_repeat(earlier));
    state.check(is_newest, || format!("merge order: {id} deploys an older commit"));
    if !is_gated(state, run) {
        return;
    }
    let releases = releases(state);
    let has_passed = |commit: &CommitSha| {
        let was_seen = |number: u64| {
            let base = state.git.history(commit).nth(1).unwrap();
            has_seen_change(state, number, base, &state.github.pulls[&number].head)
        };
        state.github.merged_as.get(commit).is_some_and(|(number, _)| was_seen(*number))
            || releases.iter().any(|release| state.git.includes(&release.head, commit))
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
    if is_gated(state, run) && is_approved(state, number) {
        let was_seen = has_seen_change(state, number, run.source.base.as_ref().unwrap(), &run.source.head);
        state.check(was_seen, || format!("consent: {id} deploys a change that its approver has not seen"));
    }
    let may = !is_gated(state, run) || (run.actor.name().starts_with("lead") && is_approved(state, number));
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
