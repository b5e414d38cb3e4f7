//! `/pulumi review`, from someone with write access.

use super::{Aim, Plan};
use crate::run::Actor;
use crate::{
    Problem, StackId, Timestamp,
    command::{Command, ReviewAction},
    gates::{PullRequest, PullState},
    review_stacks::{Offer, ReviewStack, ReviewStacks, Wish},
    rules::{
        select,
        select::{Candidate, Filter},
    },
    text::quoted,
};

pub fn no_template() -> Problem {
    Problem::new("No stack here has review stacks", "Give one `review` in `stackturn.yaml` on the default branch.")
}

pub struct Obeyed {
    pub reply: String,
    /// The review stacks that it was about.
    pub stacks: Vec<String>,
}

/// Notes what the command wants. `up` needs the offer, and must be followed by
/// [`super::take_offer`].
pub fn obey(
    all: &mut ReviewStacks,
    command: &Command,
    pull: &PullRequest,
    offer: Option<&Offer>,
    by: &Actor,
    now: Timestamp,
) -> Result<Obeyed, Problem> {
    // People may name the review stack or its template.
    let suffix = format!("-pr-{}", pull.number);
    let stacks = command.stacks.iter().map(|name| name.trim_end_matches(&suffix).to_owned()).collect();
    let command = &Command { stacks, ..command.clone() };
    let picked = match command.review {
        ReviewAction::Up => pick_templates(all, command, pull, offer)?,
        _ => pick_known(all, command, pull, now)?,
    };
    let mut stacks = Vec::new();
    for stack in all.stacks.iter_mut().filter(|stack| picked.contains(&stack.template)) {
        apply(stack, command, pull, now);
        if matches!(command.review, ReviewAction::Up | ReviewAction::Down) {
            stack.asked_by = Some(by.clone());
        }
        stacks.push(stack.name(pull.number));
    }
    let names = quoted(&stacks);
    let reply = match command.review {
        ReviewAction::Up => format!("Deploying {names}. The comment above will show the result."),
        ReviewAction::Down => format!("Tearing down {names}. A push will not undo that, but `/pulumi review up` will."),
        ReviewAction::Extend => format!("The `ttl` of {names} starts again now."),
        ReviewAction::Forget => format!("Stackturn no longer lists what is left of {names}, and will not delete it."),
    };
    Ok(Obeyed { reply, stacks })
}

fn pick_templates(
    all: &mut ReviewStacks,
    command: &Command,
    pull: &PullRequest,
    offer: Option<&Offer>,
) -> Result<Vec<StackId>, Problem> {
    if pull.state != PullState::Open {
        return Err(Problem::new("The pull request is not open", "Reopen it to get its review stacks back."));
    }
    let unreadable = || Problem::new("The pull request's stacks cannot all be read", "Its preview says why.");
    let offer = offer.ok_or_else(unreadable)?;
    if offer.templates.is_empty() {
        return Err(no_template());
    }
    if pull.fork && !command.vouches() && all.vouched.as_ref() != Some(&pull.head) {
        return Err(Problem::new(
            "This pull request is from a fork, and a review stack would deploy its code",
            format!("Read the commit, then comment `/pulumi review up --sha {}`.", pull.head),
        ));
    }
    let mut candidates = Vec::new();
    for template in &offer.templates {
        let is_live = all.find(&template.id).is_some_and(|stack| stack.live.is_some());
        candidates.push(Candidate { id: &template.id, involved: template.is_affected || is_live });
    }
    if command.stacks.is_empty() && candidates.iter().all(|candidate| !candidate.involved) {
        let hint = format!("Name one, as in `/pulumi review up {}`.", offer.templates[0].id);
        return Err(Problem::new("This pull request affects no stack that has `review`", hint));
    }
    let mut picked = Vec::new();
    for place in select::stacks(command, &candidates, &Filter::default())? {
        let template = &offer.templates[place];
        if all.find(&template.id).is_none() {
            all.stacks.push(ReviewStack::new(template));
        }
        picked.push(template.id.clone());
    }
    all.vouched = Some(pull.head.clone());
    Ok(picked)
}

fn pick_known(
    all: &ReviewStacks,
    command: &Command,
    pull: &PullRequest,
    now: Timestamp,
) -> Result<Vec<StackId>, Problem> {
    let plan = Plan::new(all, pull, now, &[]);
    let mut fitting = Vec::new();
    for (stack, aim) in all.stacks.iter().zip(&plan.aims) {
        let is_wanted = !matches!(aim, Aim::Absent(_));
        let fits = match command.review {
            ReviewAction::Up | ReviewAction::Down => stack.live.is_some() || is_wanted,
            ReviewAction::Extend => stack.live.is_some() && is_wanted,
            ReviewAction::Forget => stack.failure.is_some() || !stack.retained.is_empty(),
        };
        if fits {
            fitting.push(stack);
        }
    }
    if fitting.is_empty() && command.review == ReviewAction::Forget {
        return Err(Problem::new("No teardown has left anything here", "`/pulumi review down` starts one."));
    }
    if fitting.is_empty() {
        return Err(Problem::new("This pull request has no review stack now", "`/pulumi review up` deploys one."));
    }
    let picked = command.select(&fitting, |stack| &stack.template)?;
    if command.review == ReviewAction::Forget
        && !command.confirm
        && let Some(stuck) = picked.iter().find(|stack| stack.failure.is_some())
    {
        let cause = format!("`{}` is still on the backend, and may have live resources", stuck.name(pull.number));
        return Err(Problem::new(cause, "If you will delete those yourself, add `--confirm`."));
    }
    Ok(picked.into_iter().map(|stack| stack.template.clone()).collect())
}

fn apply(stack: &mut ReviewStack, command: &Command, pull: &PullRequest, now: Timestamp) {
    match command.review {
        ReviewAction::Up | ReviewAction::Down => {
            let is_up = command.review == ReviewAction::Up;
            stack.wish = Some(if is_up { Wish::Up } else { Wish::Down });
            stack.is_confirmed = command.confirm;
            stack.flags = command.flags.clone();
            stack.has_label = stack.rule.label.as_ref().is_some_and(|label| pull.has_label(label));
            stack.expired_at = None;
            stack.deploy.take_if(|_| is_up);
            if let Some(failure) = &mut stack.failure {
                failure.next_try = now;
                failure.tries = 0;
                failure.is_given_up = false;
            }
        }
        ReviewAction::Extend => {
            if let Some(live) = &mut stack.live {
                live.expires = now.plus(stack.rule.ttl);
                live.is_warned = false;
            }
        }
        ReviewAction::Forget => {
            stack.retained = Default::default();
            if stack.failure.take().is_some() {
                stack.live = None;
            }
        }
    }
}
