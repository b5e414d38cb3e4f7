//! The record in a comment of format 1. Its text cannot be made from it, so nothing in it counts as shown.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, de::IgnoredAny};
use stackturn_core::{
    CommitSha, RunId, StackId, StackRef, record,
    run::{Flags, Op, Outcome},
};

use super::{
    branch::DefaultBranch,
    comments::{PastRun, ShownRun},
};

/// Its maps are by [`StackRef::key`], but for `deployed`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Shown {
    head: Option<CommitSha>,
    /// `None` for a preview that failed.
    stacks: BTreeMap<String, Option<Preview>>,
    deployed: BTreeMap<StackId, IgnoredAny>,
    /// `None` for a merge deploy that succeeded.
    merges: BTreeMap<String, Option<Outcome>>,
    held_destroys: BTreeMap<String, IgnoredAny>,
}

#[derive(Deserialize)]
struct Preview {
    reads: Vec<String>,
}

fn stack(key: &str) -> Option<StackRef> {
    let (id, dir) = key.split_once('@')?;
    Some(StackRef { id: id.parse().ok()?, dir: dir.into() })
}

pub fn add_runs(
    all: &mut Vec<PastRun>,
    encoded: &str,
    comment: &stackturn_github::Comment,
    default: &DefaultBranch,
    number: u64,
) {
    let Some(shown) = BASE64_STANDARD.decode(encoded).ok().and_then(|json| record::decode::<Shown>(&json).ok()) else {
        return;
    };
    let Some(head) = &shown.head else { return };
    let past = |stack: StackRef, op: Op, outcome: Outcome, is_merge: bool, has_applied: bool| {
        let id = RunId::derive(&[&comment.id.to_string(), &stack.key(), op.name()]);
        let run = ShownRun {
            delivery: None,
            id,
            stack,
            moved_to: None,
            op,
            outcome,
            base: None,
            trusted: None,
            is_merge,
            has_applied,
            flags: Flags::default(),
            targets: Vec::new(),
        };
        run.recall(head, comment.updated, default, number)
    };
    for (key, preview) in shown.stacks {
        let Some(stack) = stack(&key) else { continue };
        let outcome = if preview.is_some() { Outcome::Succeeded } else { Outcome::Failed };
        let reads = preview.map(|preview| preview.reads).unwrap_or_default();
        all.push(PastRun { reads, ..past(stack, Op::Preview, outcome, false, false) });
    }
    for id in shown.deployed.keys() {
        // Only its preview has named its folder.
        if let Some(known) = all.iter().rfind(|known| known.run.stack.id == *id) {
            all.push(past(known.run.stack.clone(), Op::Up, Outcome::Succeeded, false, true));
        }
    }
    for (key, stopped) in &shown.merges {
        all.extend(stack(key).map(|stack| past(stack, Op::Up, stopped.unwrap_or(Outcome::Succeeded), true, false)));
    }
    for key in shown.held_destroys.keys() {
        all.extend(stack(key).map(|stack| past(stack, Op::Destroy, Outcome::Held, false, false)));
    }
}
