//! When a pull request's review stacks are deployed and torn down.
//!
//! Nothing here depends on which event came. A front door reads the pull request, calls [`update`], runs the one step
//! that [`Plan`] gives, reports its end, and starts over. So a lost webhook or a crash only delays.

mod command;
mod ending;
mod plan;
pub mod sentences;
#[cfg(test)]
mod tests;

use crate::review_stacks::Wish;
pub use command::{Obeyed, no_template, obey};
pub use ending::{Ended, note_applying, note_end};
pub use plan::{Aim, Plan, Stage};

use crate::{
    CommitSha, RepoName, Timestamp,
    config::Config,
    gates::{PullRequest, PullState},
    review_stacks::{Offer, Relation, ReviewStack, ReviewStacks},
    run::{Ending, Op, Outcome},
};

pub const REASON: &str = "a review stack";

/// Brings in the templates as the pull request has them now. Only those that it may need are kept.
/// With no offer they cannot be read, and nothing is deployed.
pub fn take_offer(all: &mut ReviewStacks, offer: Option<&Offer>, repo: &RepoName, number: u64) {
    let Some(offer) = offer else {
        all.code = None;
        return;
    };
    let is_new_head = all.code.as_ref().is_none_or(|code| code.head != offer.code.head);
    // Otherwise nothing would deploy, and so nothing would show that the circle is mended.
    if is_new_head && plan::order(all).is_err() {
        for stack in &mut all.stacks {
            stack.reads.clear();
        }
    }
    for stack in &mut all.stacks {
        stack.relation = Relation::TemplateGone;
    }
    for template in &offer.templates {
        let new = ReviewStack::new(template);
        let is_read = all.stacks.iter().any(|stack| stack.reads.contains(&template.id));
        if let Some(known) = all.find_mut(&template.id) {
            known.rule = new.rule;
            known.relation = new.relation;
        } else if template.is_affected || is_read {
            all.stacks.push(new);
        }
    }
    if all.stacks.is_empty() {
        return;
    }
    all.code = Some(offer.code.clone());
    if all.mark.is_empty() {
        all.mark = format!("Stackturn created this review stack for {}#{number}", repo.lower_case());
    }
}

/// For a pull request whose templates cannot be read, as after a conflict. `config` is the default branch's.
pub fn drop_removed_templates(all: &mut ReviewStacks, config: &Config) {
    for stack in &mut all.stacks {
        if !config.may_have_review(&stack.template) {
            stack.relation = Relation::TemplateGone;
        }
    }
}

/// Takes note of the pull request's state and of the time. Call it while no step is running. Returns what the pull
/// request must be told.
pub fn update(all: &mut ReviewStacks, pull: &PullRequest, now: Timestamp) -> Vec<String> {
    for stack in &mut all.stacks {
        let has_label = stack.rule.label.as_ref().is_some_and(|label| pull.has_label(label));
        // Of a label and a command, the later one counts.
        if has_label != stack.has_label || pull.state != PullState::Open {
            drop_asked_deploy(stack);
            stack.wish = None;
            stack.expired_at = None;
        }
        stack.has_label = has_label;
    }
    let plan = Plan::new(all, pull, now, &[]);
    let mut notices = Vec::new();
    for (place, stack) in all.stacks.iter_mut().enumerate() {
        if matches!(plan.aims[place], Aim::Absent(_)) {
            drop_asked_deploy(stack);
        }
        match &plan.aims[place] {
            Aim::Absent(_) if stack.live.is_none() => stack.deploy = None,
            Aim::Absent(_) => {}
            // The deploy will start the `ttl` afresh.
            _ if plan.stages[place] == Stage::Due(Op::Up) => {}
            _ => notices.extend(age(stack, pull, now)),
        }
    }
    notices
}

/// What `/pulumi review up` has allowed must not pass to a teardown that comes in the place of its deploy.
fn drop_asked_deploy(stack: &mut ReviewStack) {
    if stack.wish == Some(Wish::Up) {
        stack.is_confirmed = false;
        stack.asked_by = None;
        stack.flags = Default::default();
    }
}

fn age(stack: &mut ReviewStack, pull: &PullRequest, now: Timestamp) -> Option<String> {
    let notice = stack.rule.notice();
    let name = stack.name(pull.number);
    let live = stack.live.as_mut()?;
    if live.is_warned && now >= live.expires {
        stack.expired_at = Some(pull.head.clone());
    }
    if live.is_warned || now.plus(notice) < live.expires {
        return None;
    }
    live.is_warned = true;
    // A warning that comes late must still leave time to answer.
    live.expires = live.expires.max(now.plus(notice / 2));
    Some(format!(
        "⏳ The review stack `{name}` will be torn down at {}. To keep it, push or comment `/pulumi review extend`.",
        live.expires
    ))
}

/// Lets the deploys that did not succeed be tried again.
pub fn retry_failed(all: &mut ReviewStacks) {
    for stack in &mut all.stacks {
        stack.deploy.take_if(|deploy| deploy.outcome != Outcome::Succeeded);
    }
}

/// Under the lock: how the deploy of `head` must end, if the pull request has moved past it.
pub fn recheck(head: &CommitSha, pull: &PullRequest) -> Option<Ending> {
    let is_outdated = pull.state != PullState::Open || pull.head != *head;
    is_outdated.then(|| Ending::new(Outcome::Superseded, "The pull request has moved on."))
}
