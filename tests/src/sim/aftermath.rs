//! The checkers that look at what is left once the faults have stopped.

use stackturn_core::audit::Via;
use stackturn_core::{
    audit::Entry,
    claims::Claims,
    gates::PullState,
    history::UpdateKind,
    record,
    run::{Cause, Op, Outcome, Run, State as RunState},
};

use super::{git, judge, world::State};

fn answer(state: &State, comment: u64) -> Option<&str> {
    let marker = format!("<!-- stackturn reply comment-{comment} ");
    state.github.comments.iter().map(|(_, reply)| reply.body.as_str()).find(|body| body.starts_with(&marker))
}

/// Nothing is going on, apart from merge deploys that wait for a claim.
pub fn is_calm(state: &State) -> bool {
    let is_busy = |run: &Run| run.ending().is_none() && !matches!(run.state, RunState::Waiting { .. });
    let has_mail = |body: &str| !body.contains(r#""inbox":[]"#);
    state.unacknowledged == 0
        && !state.items.iter().any(|((partition, _), item)| partition == "task" && has_mail(&item.body))
        && !state.runs().iter().any(is_busy)
}

/// Every task and run ends, and every command has its reply.
pub fn unfinished(state: &State) -> Vec<String> {
    let mut found = Vec::new();
    let is_permanent = |key: &str| matches!(key, "chores" | "scheduler") || key.starts_with("reviews ");
    for (_, key) in state.items.keys().filter(|(partition, key)| partition == "task" && !is_permanent(key)) {
        found.push(format!("progress: the task {key} never ends"));
    }
    if state.unacknowledged > 0 {
        found.push("progress: a webhook is never taken".into());
    }
    for command in state.commands.iter().filter(|command| answer(state, command.comment.comment).is_none()) {
        found.push(format!("promise 5: comment {} has no answer", command.comment.comment));
    }
    for run in state.runs() {
        if run.ending().is_none() && (run.is_started() || state.entered.contains(&run.id)) {
            found.push(format!("progress: {} stays {:?}", run.id, run.state));
        }
    }
    found
}

/// A command deploys no stack that its reply refuses or leaves out.
pub fn misreported(state: &State) -> Vec<String> {
    let mut found = Vec::new();
    let mut runs = state.runs();
    runs.retain(|run| run.kind.repair().is_none());
    let is_review = |run: &Run| run.kind.review().is_some();
    for run in runs.iter().filter(|run| run.op() == Op::Up && run.reached_applying()) {
        let is_recorded = state.github.deployments.iter().any(|one| one.payload.run == run.id.as_str());
        // A Deployment that GitHub refuses is given up.
        if !is_recorded && state.github.refuses_until.is_none() {
            found.push(format!("promise 5: {} has no Deployment", run.id));
        }
    }
    // A command about review stacks is answered at once, and the comment has the result.
    for run in runs.iter().filter(|run| !is_review(run) && state.applied.iter().any(|applied| applied.run == run.id)) {
        let Some(command) = state.commands.iter().find(|command| command.comment.author == run.actor.name()) else {
            continue;
        };
        // The undo that follows it is reported in a comment of its own.
        if command.comment.lines[0].contains("unlock") && run.kind.is_undo() {
            continue;
        }
        let Some(reply) = answer(state, command.comment.comment) else { continue };
        let mut outcomes = reply.lines().filter(|line| line.starts_with("- ") && !line.starts_with("- 🚫"));
        if !outcomes.any(|line| line.contains(run.stack.id.as_str())) {
            found.push(format!("promise 5: {} deployed {}, but the reply is {reply:?}", run.id, run.stack.id));
        }
    }
    found
}

/// Every open pull request's last head has a result, which covers the stacks that it has deployed. No other holds a
/// claim.
pub fn unpreviewed(state: &State) -> Vec<String> {
    let stored = state.items.iter().find(|((partition, _), _)| partition.starts_with("claims"));
    let claims: Claims = stored.map(|(_, item)| record::decode(item.body.as_bytes()).unwrap()).unwrap_or_default();
    let mut found = Vec::new();
    for pull in state.github.pulls.values().filter(|pull| !state.unheard.contains(&pull.number)) {
        let number = pull.number;
        let claimed = claims.held_by(number);
        if pull.state != PullState::Open {
            if !claimed.is_empty() {
                found.push(format!("claims: #{number} is closed and keeps its claim"));
            }
            continue;
        }
        let Some(check) = state.github.checks.get(&pull.head).filter(|check| check.conclusion.is_some()) else {
            found.push(format!("last head: #{number} has no result at {}", pull.head.short()));
            continue;
        };
        for stack in claimed {
            if judge::is_green(check) && !state.previewed.contains(&(pull.head.clone(), stack.id.to_string())) {
                found.push(format!(
                    "green: #{number} has deployed {}, and its last head has no preview of it",
                    stack.id
                ));
            }
        }
    }
    found
}

/// Each stack's last change on the default branch is deployed, or its pull request has been told why not.
pub fn undeployed(state: &State, disabled: &str) -> Vec<String> {
    let git = &state.git;
    let runs = state.runs();
    let mut found = Vec::new();
    for stack in git::stacks(git.files(git.main())).into_iter().filter(|stack| *stack != disabled) {
        let Some(commit) = git.history(git.main()).find(|commit| git.touches(commit, stack)) else { continue };
        let brings_it = |run: &&Run| {
            matches!(run.cause, Cause::Merge { .. })
                && run.stack.id.as_str() == stack
                && git.includes(&run.source.head, commit)
        };
        let outcomes: Vec<_> = runs.iter().filter(brings_it).filter_map(Run::outcome).collect();
        let has_stopped = outcomes.iter().any(|outcome| *outcome != Outcome::Superseded);
        let is_about_it = |body: &str| {
            let shows = |run: &Run| body.contains(&format!("Commit {}.", run.source.head));
            body.contains(stack) && (body.contains("The deploy of") || runs.iter().filter(brings_it).any(shows))
        };
        let is_told = state
            .github
            .merged_as
            .get(commit)
            .is_none_or(|(number, _)| state.github.comments_on(*number).any(|comment| is_about_it(&comment.body)));
        if !(outcomes.contains(&Outcome::Succeeded) || (has_stopped && is_told)) {
            found
                .push(format!("tip: {} of {stack} is neither deployed nor visibly held: {outcomes:?}", commit.short()));
        }
    }
    found
}

/// A stack with a schedule has one issue at most, which is open if it has drifted. It may also stay open after a repair
/// that stopped part-way.
pub fn misreported_drift(state: &State, stacks: &[&str]) -> Vec<String> {
    let mut found = Vec::new();
    for stack in stacks {
        let issues: Vec<_> = state.github.issues.iter().filter(|(_, text)| text.title.ends_with(stack)).collect();
        let open = issues.iter().find(|(_, text)| text.is_open);
        let has_drifted = state.real(stack) != state.deployed[*stack];
        let is_true = match open {
            Some((_, text)) if text.body.contains("where checks do not see it") => true,
            Some((_, text)) if text.body.contains("has differed from its deployed code") => state.histories[*stack]
                .iter()
                .any(|update| update.kind == UpdateKind::Refresh && !update.counts.is_empty()),
            Some((_, text)) => has_drifted && text.body.contains("has differed from its state"),
            None => !has_drifted,
        };
        if issues.len() > 1 || !is_true {
            found.push(format!("drift: {stack} has drifted: {has_drifted}, and its issues are {issues:?}"));
        }
    }
    found
}

/// Once every pull request is closed, a review stack is gone, or its pull request has been told what is left.
pub fn leaked(state: &State) -> Vec<String> {
    let mut found = Vec::new();
    for stack in &state.review_stacks {
        let number = stack.rsplit('-').next().unwrap().parse().unwrap();
        let was_told = |words: &str| state.github.comments_on(number).any(|comment| comment.body.contains(words));
        if let Some(left) = state.deployed.get(stack) {
            let is_only_protected = !left.is_empty() && left.keys().all(|name| name.starts_with("protected"));
            let has_import = left.values().any(|value| value.starts_with("import"));
            let is_explained = (is_only_protected && was_told("`protected` (`test:index:Thing`, protected)"))
                || (has_import && was_told(", imported)"));
            if !is_explained {
                found.push(format!("teardown: {stack} outlives #{number} with {left:?}"));
            }
        }
        if state.retained.contains(stack) && !was_told("`retainOnDelete`: `retained`") {
            found.push(format!("teardown: #{number} is not told what {stack} has retained"));
        }
    }
    found
}

/// No entry credits anyone with what they have not done.
pub fn miscredited(state: &State) -> Vec<String> {
    let mut found = Vec::new();
    for (_, item) in state.items.iter().filter(|((partition, _), _)| partition == "audit") {
        let entry: Entry = record::decode(item.body.as_bytes()).unwrap();
        let id = &entry.id;
        let has_asked = state.commands.iter().any(|command| command.comment.author == entry.actor);
        // The author only pushes and merges.
        let is_undo = entry.pulls.len() == 1 && entry.detail.starts_with("It takes back");
        if (entry.via == Via::Comment) != has_asked
            || (entry.actor == "author" && (is_undo || entry.op == Some(Op::Destroy)))
        {
            found.push(format!("audit: {id} names `{}`, by {:?}", entry.actor, entry.via));
        }
        if entry.gates.iter().flatten().any(|gate| gate == "approved") && entry.approvals.is_empty() {
            found.push(format!("audit: {id} has passed `approved` with no approver"));
        }
        for approval in &entry.approvals {
            let mut reviews = state.github.reviews.values().flatten();
            if !reviews.any(|review| review.by == approval.by && review.commit.as_ref() == Some(&approval.commit)) {
                found.push(format!("audit: {id} credits {approval:?}"));
            }
        }
    }
    found
}

/// Every state change that has begun is in the audit trail, and the receiver has heard how each deploy ended.
pub fn untold(state: &State) -> Vec<String> {
    let audited: Vec<_> = state.items.iter().filter(|((partition, _), _)| partition == "audit").collect();
    let heard: Vec<_> = state.received.get("all").into_iter().flatten().flatten().collect();
    let mut found = Vec::new();
    for run in state.runs().iter().filter(|run| run.reached_applying()) {
        let Some(outcome) = run.outcome() else { continue };
        let is_its_entry = |body: &str| {
            let entry: Entry = record::decode(body.as_bytes()).unwrap();
            entry.run.as_ref() == Some(&run.id) && entry.outcome == Some(outcome)
        };
        if !audited.iter().any(|(_, item)| item.body.contains(run.id.as_str()) && is_its_entry(&item.body)) {
            found.push(format!("audit: {} has no entry that says {outcome}", run.id));
        }
        let is_notable = run.op() == Op::Up && run.kind.review().is_none() && outcome != Outcome::Cancelled;
        let parts = [run.stack.id.as_str(), run.source.head.as_str(), run.actor.name(), outcome.name()];
        if is_notable && !heard.iter().any(|message| parts.iter().all(|part| message.body.contains(part))) {
            found.push(format!("notify: no one has heard that {} is {outcome}", run.id));
        }
    }
    found
}
