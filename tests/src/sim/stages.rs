//! A second world for the simulation, with a chain of promotions, tags, rollbacks and pauses.
//!
//! Its checks go by what the stand-in for Pulumi has seen, and by what people have written.

use stackturn_core::changes::{Change, ChangeOp, kind_and_name};
use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::{Result, bail};
use stackturn_core::{
    Timestamp,
    gates::{PullState, Stance},
    run::{Cause, Op, Run},
};
use stackturn_github::webhook::Event;
use tokio::time::Instant;

use super::{
    cluster::Cluster,
    git::{self, CONFIG_FILE, Files},
    workload::{self, command, deliver, pick},
    world::{Outside, Sabotage, State},
};
use crate::sim::people::Edits;

const STACKS: [&str; 4] = ["site/dev", "site/staging", "site/prod", "site/tagged"];
/// Each stack that is promoted, and where from.
const CHAIN: [(&str, &str); 2] = [("site/staging", "site/dev"), ("site/prod", "site/staging")];

const CONFIG: &str = "stacks:
  - {match: 'site/*', hooks: {verify: smoke}, allow: [acme/leads]}
  - {match: site/dev, deploy: both, rollback: auto, allow: [acme/leads, author], drift: {every: 3m, repair: true}}
  - {match: site/staging, deploy: promote, promote: {from: [dev], soak: 30s, auto: true}, allow: [acme/leads, author]}
  - {match: site/prod, deploy: promote, promote: {from: [staging], soak: 1m}, require: [approved], rollback: auto}
  - {match: site/tagged, deploy: tag, tags: ['v*']}
";
pub const FILES: [(&str, &str); 7] = [
    (CONFIG_FILE, CONFIG),
    (STACKS[0], "site"),
    (STACKS[1], "site"),
    (STACKS[2], "site"),
    (STACKS[3], "site"),
    ("site/dev/db", "1"),
    ("site/prod/db", "1"),
];

/// No crash or stall delays the record of a rollback for longer.
const SETTLING: Duration = Duration::from_secs(1200);

#[derive(Default)]
pub struct Seen {
    /// Each stack with the resources that it had when its hook passed.
    verified: BTreeSet<(String, Files)>,
    /// The resources of each stack's last deploy.
    present: BTreeMap<String, Files>,
    /// Since when a rollback has taken these off a stack.
    rolled_back: BTreeMap<(String, Files), Instant>,
    /// When each stack's last rollback was asked for.
    paused: BTreeMap<String, Timestamp>,
    /// All that any deploy has done, by `PROJECT/STACK/NAME`.
    pub steps: BTreeSet<(String, ChangeOp)>,
    pub promotions: usize,
    pub rollbacks: usize,
}

pub fn verify(outside: &Outside, stack: &str, source: &Files) -> Result<()> {
    let mut state = outside.state();
    let is_well = |name: &String| state.by_hand.get(&format!("{stack}/{name}")).is_some_and(|value| value == "well");
    if source.iter().all(|(name, value)| value != "sick" || is_well(name)) {
        state.stages.verified.insert((stack.to_owned(), source.clone()));
    } else if outside.0.sabotage != Some(Sabotage::Verification) {
        let output = "the site answers 500".into();
        bail!(stackturn_pipeline::build::StepFailed {
            command: "smoke".into(),
            code: 1,
            output,
            annotations: Vec::new(),
            warnings: Vec::new()
        });
    }
    Ok(())
}

/// True also for a stack that is promoted from none.
pub fn is_tried_upstream(state: &State, stack: &str, change: &Change) -> bool {
    let mut above = CHAIN.iter().filter(|(promoted, _)| *promoted == stack);
    above.all(|(_, from)| state.stages.steps.contains(&(format!("{from}/{}", kind_and_name(&change.urn).1), change.op)))
}

/// Judges a change that is about to be made.
pub fn apply(state: &mut State, run: &Run, source: &Files) {
    let id = &run.id;
    let stack = run.stack.id.as_str();
    if run.op() != Op::Up || !state.has_stages {
        return;
    }
    let is_rollback = matches!(run.cause, Cause::Rollback { .. });
    for (_, from) in CHAIN.into_iter().filter(|(promoted, _)| *promoted == stack) {
        let code = (from.to_owned(), git::resources(state.git.files(&run.source.head), from));
        let is_verified = state.stages.verified.contains(&code) && run.source.base.is_none();
        state.check(is_verified, || format!("promotion: {id} gives {stack} code that {from} has never verified"));
        let was_rolled_back = state.stages.rolled_back.get(&code).is_some_and(|since| since.elapsed() > SETTLING);
        state.check(is_rollback || !was_rolled_back, || {
            format!("promotion: {id} gives {stack} code that {from} has rolled back")
        });
    }
    if let Some(asked) = state.stages.paused.get(stack).filter(|_| !is_rollback) {
        let is_resumed = state.commands.iter().any(|command| {
            let comment = &command.comment;
            comment.lines[0].starts_with(&format!("/pulumi resume {stack}"))
                && comment.author.starts_with("lead")
                && comment.at.plus(Duration::from_secs(60)) >= *asked
        });
        state.check(is_resumed, || format!("pause: {id} moves {stack}, which no one has resumed"));
    }
    let seen = &mut state.stages;
    let before = seen.present.insert(stack.to_owned(), source.clone());
    if is_rollback {
        seen.rollbacks += 1;
        seen.paused.insert(stack.to_owned(), run.created);
        seen.rolled_back.extend(before.map(|code| ((stack.to_owned(), code), Instant::now())));
    }
    seen.rolled_back.remove(&(stack.to_owned(), source.clone()));
    seen.promotions += usize::from(matches!(run.cause, Cause::Promotion { .. }));
}

/// Mostly the same change to every stack. Sometimes it is sick, is rejected, replaces something, or is for one stack only.
fn edits(outside: &Outside) -> Vec<(String, String)> {
    let id = outside.state().id();
    let (name, value) = match outside.below(10) {
        0 | 1 => ("web".into(), "sick".into()),
        2 => ("web".into(), "rejected".into()),
        3 => ("zone".into(), format!("key {id}")),
        4 => (format!("r{id}"), "1".into()),
        5 if outside.below(3) == 0 => ("db".into(), String::new()),
        _ => ("web".to_owned(), id.to_string()),
    };
    let stacks = if outside.below(4) == 0 { vec![pick(outside, &STACKS)] } else { STACKS.to_vec() };
    stacks.into_iter().map(|stack| (format!("{stack}/{name}"), value.clone())).collect()
}

fn merge(cluster: &Cluster, edits: Edits) {
    let outside = &cluster.outside;
    let number = outside.open("main", edits);
    if outside.below(6) != 0 {
        outside.review(number, "lead", Stance::Approved);
    }
    for event in outside.merge(number, "author") {
        deliver(cluster, event);
    }
}

/// Someone gives a command, and mostly repeats it a while later.
async fn ask_twice(cluster: &Cluster, number: u64, words: &str) {
    let outside = &cluster.outside;
    deliver(cluster, command(outside, number, words));
    if outside.below(5) != 0 {
        tokio::time::sleep(Duration::from_secs(20 + outside.below(100))).await;
        deliver(cluster, command(outside, number, &format!("{words}{}", pick(outside, &["", " --confirm"]))));
    }
}

/// One thing that a person does.
pub async fn act(cluster: &Cluster) {
    let outside = &cluster.outside;
    outside.wait_up_to(120_000).await;
    let edits = edits(outside);
    let edits: Vec<_> = edits.iter().map(|(path, value)| (path.as_str(), value.as_str())).collect();
    let merged = workload::pulls(outside, PullState::Merged);
    if merged.is_empty() {
        return merge(cluster, &edits);
    }
    let number = pick(outside, &merged);
    let stack = pick(outside, &STACKS);
    let open = workload::pulls(outside, PullState::Open);
    let id = outside.state().id();
    match outside.below(24) {
        0..=7 => merge(cluster, &edits),
        8..=11 => ask_twice(cluster, number, &format!("promote {}", pick(outside, &["prod", "prod", "site"]))).await,
        12..=14 => ask_twice(cluster, number, &format!("rollback {stack} --reason outage")).await,
        15 | 16 => ask_twice(cluster, number, &format!("resume {stack}")).await,
        17 => deliver(cluster, command(outside, number, &format!("{} {stack}", pick(outside, &["verify", "up"])))),
        18 => {
            let tip = outside.state().git.main().clone();
            deliver(cluster, outside.push_tag(&format!("v{}", outside.below(6)), &tip));
        }
        19 if !outside.state().has_only_action => workload::toggle_freeze(cluster).await,
        20 => _ = outside.state().by_hand.insert("site/dev/web".into(), format!("tampered {id}.")),
        _ if open.is_empty() => deliver(cluster, Event::Pull { number: outside.open("main", &edits) }),
        21 => deliver(cluster, outside.edit_pull(open[0], |pull| pull.state = PullState::Closed)),
        _ => deliver(cluster, command(outside, open[0], "up --confirm")),
    }
}

/// Once all is calm, the stack that follows by itself has the code that is verified above it, or says why not.
pub fn not_followed(state: &State) -> Option<String> {
    let (stack, from) = CHAIN[0];
    let tip = state.git.files(state.git.main());
    let is_verified = state.stages.verified.contains(&(from.to_owned(), git::resources(tip, from)));
    let has_it = state.deployed[stack] == git::resources(tip, stack);
    let (_, record) = state.items.iter().find(|((partition, key), _)| partition == "lane" && key.contains(stack))?;
    let says_why = record.body.contains(r#""upcoming":"#)
        && !record.body.contains("It is being deployed")
        && !record.body.contains("It soaks");
    (is_verified && !has_it && !says_why && !record.body.contains(r#""pause":"#))
        .then(|| format!("tip: {stack} has not followed {from}"))
}
