//! What a step's progress and end mean for its review stack.

use std::{collections::BTreeMap, time::Duration};

use serde_json::Value;

use super::sentences;
use crate::{
    Timestamp,
    changes::ChangeOp,
    report::{LeftBecause, Leftover, Report},
    review_stacks::{FailedTeardown, LastDeploy, Listed, Live, ReviewStack, ReviewStacks, Step},
    rules::stuck,
    run::{Op, Outcome},
    text::clip,
};

const FIRST_PAUSE: Duration = Duration::from_secs(5 * 60);
const LONGEST_PAUSE: Duration = Duration::from_secs(6 * 3600);
/// They take about four days, which outlasts a weekend's outage.
const MOST_TRIES: u32 = 22;
/// For the outputs or errors of all the stacks together, which must fit in a comment twice.
const TEXT_BYTES: usize = 12_000;

pub struct Ended<'a> {
    pub outcome: Outcome,
    pub message: &'a str,
    pub report: &'a Report,
}

/// The step may change the backend from here on. This must be on record before it does.
pub fn note_applying(all: &mut ReviewStacks, step: &Step, now: Timestamp) {
    let run = all.runs;
    let Some(stack) = all.find_mut(&step.template) else { return };
    stack.deploy = None;
    if step.op != Op::Up {
        return;
    }
    stack.live = Some(Live {
        code: step.code.clone(),
        backend: step.backend.clone(),
        found_backend: stack.live.take().and_then(|live| live.found_backend),
        has_moved: false,
        expires: now.plus(stack.rule.ttl),
        is_warned: false,
    });
    stack.failure = None;
    stack.knows_retained = false;
    stack.was_torn_down = false;
    // It stands if the step is never heard of again.
    stack.deploy = Some(LastDeploy {
        head: step.code.head.clone(),
        run,
        outcome: Outcome::Interrupted,
        message: "Its job was lost, so it may be partly deployed.".into(),
        outputs: BTreeMap::new(),
    });
}

/// Returns what the pull request must be told.
pub fn note_end(all: &mut ReviewStacks, step: &Step, ended: &Ended, pull: u64, now: Timestamp) -> Option<String> {
    all.runs += 1;
    let run = all.runs;
    let room = (TEXT_BYTES / all.stacks.len().max(1)).min(3000);
    let stack = all.find_mut(&step.template)?;
    let report = ended.report;
    stack.retained.add(report.leftovers.iter().filter(|left| left.why == LeftBecause::Retained).cloned());
    if step.op == Op::Destroy {
        return end_teardown(stack, ended, pull, now, room);
    }
    if ended.outcome == Outcome::Superseded {
        return None;
    }
    if ended.outcome == Outcome::Changed
        && let Some(live) = &mut stack.live
    {
        live.has_moved = true;
        return None;
    }
    let dropped = report.changes.iter().filter(|change| change.retained && change.op == ChangeOp::Delete);
    stack.retained.add(dropped.map(|change| Leftover { why: LeftBecause::Retained, urn: change.urn.clone() }));
    if ended.outcome == Outcome::Succeeded {
        stack.reads.clear();
    }
    for name in &report.references {
        stack.reads.extend(stack.template.referenced(name).and_then(|read| read.template_for(pull)));
    }
    if let Some(live) = &mut stack.live {
        live.expires = now.plus(stack.rule.ttl);
        live.is_warned = false;
        live.found_backend = report.backend.clone().or(live.found_backend.take());
    }
    stack.is_confirmed = false;
    stack.asked_by = None;
    stack.flags = Default::default();
    stack.deploy = Some(LastDeploy {
        head: step.code.head.clone(),
        run,
        outcome: ended.outcome,
        message: error(ended, room),
        outputs: if ended.outcome == Outcome::Succeeded { outputs(report, room) } else { BTreeMap::new() },
    });
    None
}

fn error(ended: &Ended, room: usize) -> String {
    if ended.report.errors.is_empty() || ended.outcome != Outcome::Failed {
        return clip(&stuck::recovery_of_review_stack(ended.message), room);
    }
    ended.report.errors_within(room)
}

fn outputs(report: &Report, mut room: usize) -> BTreeMap<String, String> {
    let mut kept = BTreeMap::new();
    for (name, value) in &report.outputs {
        let text = match value {
            Value::String(text) => clip(text, 290),
            other => clip(&other.to_string(), 290),
        };
        if let Some(left) = room.checked_sub(name.len() + text.len()) {
            room = left;
            kept.insert(name.clone(), text);
        }
    }
    kept
}

fn end_teardown(stack: &mut ReviewStack, ended: &Ended, pull: u64, now: Timestamp, room: usize) -> Option<String> {
    // It has only listed the retained resources, which the state will not show after the destroy.
    if ended.outcome == Outcome::Held {
        stack.knows_retained = true;
        return None;
    }
    stack.asked_by = None;
    stack.flags = Default::default();
    let was_confirmed = std::mem::take(&mut stack.is_confirmed);
    if matches!(ended.outcome, Outcome::Succeeded | Outcome::Refused) {
        stack.live = None;
        stack.deploy = None;
        stack.was_torn_down = ended.outcome == Outcome::Succeeded;
        let had_failed = stack.failure.take().is_some();
        let name = stack.name(pull);
        return match sentences::retained(stack, pull) {
            _ if !stack.was_torn_down => Some(format!("⚠️ `{name}` was not torn down. {}", ended.message)),
            Some(retained) => Some(format!("⚠️ {retained}")),
            None => had_failed.then(|| format!("✅ The review stack `{name}` has now been torn down.")),
        };
    }
    let mut left = Listed::default();
    left.add(ended.report.leftovers.iter().filter(|left| left.why != LeftBecause::Retained).cloned());
    let earlier = stack.failure.take();
    let tries = earlier.as_ref().map_or(0, |earlier| earlier.tries);
    if let Some(earlier) = earlier.as_ref()
        && left.is_empty()
    {
        // This try never got to read the state.
        left = earlier.left.clone();
    }
    let is_given_up = tries + 1 >= MOST_TRIES;
    let is_notable = was_confirmed || is_given_up || earlier.is_none_or(|earlier| earlier.left != left);
    let pause = (FIRST_PAUSE * 2u32.pow(tries.min(10))).min(LONGEST_PAUSE);
    stack.failure = Some(FailedTeardown {
        tries: tries + 1,
        next_try: now.plus(pause),
        is_given_up,
        message: error(ended, room),
        left,
    });
    sentences::failed_teardown(stack, pull).filter(|_| is_notable).map(|text| format!("❌ {text}"))
}
