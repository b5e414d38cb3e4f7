//! Which review stacks should exist, and which step comes next.

use crate::{
    Problem, StackId, Timestamp,
    gates::{PullRequest, PullState},
    order::{self, Node, Order},
    review_stacks::{Code, Relation, ReviewStack, ReviewStacks, Step, Wish},
    run::{Op, Outcome},
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Aim {
    /// At the pull request's head.
    Deployed,
    /// It stays as it is, for this reason.
    Unchanged(String),
    Absent(String),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Stage {
    Resting,
    Due(Op),
    /// The review stack of this template must be deployed first or, if it reads this one, torn down first.
    WaitsFor(StackId),
    /// Its template has `max` review stacks already.
    NoRoom,
    Impossible(String),
}

/// An aim and a stage for each of [`ReviewStacks::stacks`].
pub struct Plan {
    pub aims: Vec<Aim>,
    pub stages: Vec<Stage>,
    pub next: Option<Step>,
}

/// `is_read` says that another of the pull request's review stacks needs it.
fn aim(all: &ReviewStacks, stack: &ReviewStack, pull: &PullRequest, is_read: bool) -> Aim {
    let absent = |why: &str| Aim::Absent(why.to_owned());
    let is_asked = stack.wish == Some(Wish::Up) || is_read;
    let missing_label = stack.rule.label.as_ref().filter(|label| !pull.has_label(label));
    if pull.state == PullState::Merged {
        absent("the pull request was merged")
    } else if pull.state == PullState::Closed {
        absent("the pull request was closed")
    } else if stack.wish == Some(Wish::Down) {
        absent("`/pulumi review down` asked for it")
    } else if stack.relation == Relation::TemplateGone {
        absent("it no longer has a template")
    } else if stack.live.as_ref().is_some_and(|live| live.has_moved || live.backend != stack.rule.backend) {
        absent("its template has moved to another backend")
    } else if let Some(label) = missing_label
        && !is_asked
    {
        absent(&format!("the pull request lacks the label `{label}`"))
    } else if stack.relation == Relation::Unaffected && !is_asked {
        absent("the pull request does not affect its template")
    } else if stack.expired_at.as_ref() == Some(&pull.head) {
        absent("its `ttl` has passed")
    } else if pull.fork && all.vouched.as_ref() != Some(&pull.head) {
        Aim::Unchanged(format!("a fork's pull request waits for `/pulumi review up --sha {}`", pull.head))
    } else if pull.draft && !is_asked {
        Aim::Unchanged("a draft waits for `/pulumi review up`".into())
    } else if all.code.as_ref().is_none_or(|code| code.head != pull.head) {
        Aim::Unchanged("the pull request's stacks cannot be read".into())
    } else {
        Aim::Deployed
    }
}

fn aims(all: &ReviewStacks, pull: &PullRequest) -> Vec<Aim> {
    let mut aims: Vec<_> = all.stacks.iter().map(|stack| aim(all, stack, pull, false)).collect();
    // Each round follows the StackReferences one step further.
    for _ in all.stacks.iter().filter(|stack| !stack.reads.is_empty()) {
        for (place, stack) in all.stacks.iter().enumerate() {
            let readers = all.stacks.iter().zip(&aims).filter(|(reader, _)| reader.reads.contains(&stack.template));
            let readers: Vec<_> = readers.map(|(_, aim)| aim.clone()).collect();
            let when_read = aim(all, stack, pull, true);
            if readers.contains(&Aim::Deployed) {
                aims[place] = when_read;
            } else if let Some(kept) = readers.into_iter().find(|aim| matches!(aim, Aim::Unchanged(_)))
                && matches!(aims[place], Aim::Absent(_))
                && !matches!(when_read, Aim::Absent(_))
            {
                aims[place] = kept;
            }
        }
    }
    aims
}

pub(super) fn order(all: &ReviewStacks) -> Result<Order, Problem> {
    let mut nodes = Vec::new();
    for stack in &all.stacks {
        nodes.push(Node { id: &stack.template, after: &stack.rule.after, reads: &stack.reads });
    }
    order::arrange(&nodes, false)
}

impl Plan {
    /// `full` are the templates that have no room for another review stack.
    pub fn new(all: &ReviewStacks, pull: &PullRequest, now: Timestamp, full: &[StackId]) -> Self {
        let count = all.stacks.len();
        let mut plan = Self { aims: aims(all, pull), stages: vec![Stage::Resting; count], next: None };
        let order = order(all);
        let sequence = order.as_ref().map_or_else(|_| (0..count).collect(), |order| order.sequence.clone());
        for &place in &sequence {
            let stack = &all.stacks[place];
            plan.stages[place] = match (&plan.aims[place], &order) {
                (Aim::Absent(_), _) if is_due_for_teardown(stack, now) => Stage::Due(Op::Destroy),
                (Aim::Absent(_) | Aim::Unchanged(_), _) => Stage::Resting,
                (Aim::Deployed, Err(circle)) => Stage::Impossible(circle.sentence()),
                (Aim::Deployed, Ok(order)) => plan.deploy_stage(all, stack, &order.after[place], pull, full),
            };
        }
        if let Ok(order) = &order {
            plan.keep_what_is_still_read(all, order);
        }
        // Teardowns come first, since they stop costs, and in the opposite order.
        let teardown = sequence.iter().rev().find(|place| plan.stages[**place] == Stage::Due(Op::Destroy));
        let deploy = sequence.iter().find(|place| plan.stages[**place] == Stage::Due(Op::Up));
        if let Some(stack) = teardown.map(|place| &all.stacks[*place]) {
            plan.next = stack.live.as_ref().map(|live| step(stack, Op::Destroy, &live.code, &live.backend));
        } else if let Some(stack) = deploy.map(|place| &all.stacks[*place]) {
            plan.next = all.code.as_ref().map(|code| step(stack, Op::Up, code, &stack.rule.backend));
        }
        plan
    }

    /// A stack whose teardown has failed still needs those that it reads.
    fn keep_what_is_still_read(&mut self, all: &ReviewStacks, order: &Order) {
        for &place in order.sequence.iter().rev() {
            let stack = &all.stacks[place];
            let is_stuck = matches!(self.aims[place], Aim::Absent(_))
                && stack.live.is_some()
                && self.stages[place] != Stage::Due(Op::Destroy);
            for &first in order.after[place].iter().filter(|_| is_stuck) {
                if self.stages[first] == Stage::Due(Op::Destroy) {
                    self.stages[first] = Stage::WaitsFor(stack.template.clone());
                }
            }
        }
    }

    /// `firsts` are the places of the stacks that it comes after, whose stages are known.
    fn deploy_stage(
        &self,
        all: &ReviewStacks,
        stack: &ReviewStack,
        firsts: &[usize],
        pull: &PullRequest,
        full: &[StackId],
    ) -> Stage {
        let last = stack.deploy.as_ref().filter(|deploy| deploy.head == pull.head);
        if last.is_some_and(|last| matches!(last.outcome, Outcome::Interrupted | Outcome::Cancelled)) {
            return Stage::Resting;
        }
        let mut is_outdated = last.is_none();
        for &first in firsts.iter().filter(|first| self.aims[**first] == Aim::Deployed) {
            let upstream = &all.stacks[first];
            match &upstream.deploy {
                Some(deploy) if deploy.outcome == Outcome::Succeeded && self.stages[first] == Stage::Resting => {
                    is_outdated |= last.is_some_and(|last| last.run < deploy.run);
                }
                _ => return Stage::WaitsFor(upstream.template.clone()),
            }
        }
        if !is_outdated {
            Stage::Resting
        } else if stack.live.is_none() && full.contains(&stack.template) {
            Stage::NoRoom
        } else {
            Stage::Due(Op::Up)
        }
    }
}

fn is_due_for_teardown(stack: &ReviewStack, now: Timestamp) -> bool {
    stack.live.is_some() && stack.failure.as_ref().is_none_or(|failure| !failure.is_given_up && failure.next_try <= now)
}

fn step(stack: &ReviewStack, op: Op, code: &Code, backend: &str) -> Step {
    Step { template: stack.template.clone(), op, code: code.clone(), backend: backend.to_owned() }
}
