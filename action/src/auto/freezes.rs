//! Freezes in a workflow. No job can wait for days, so a frozen merge deploy is noted in its Deployment, and a later
//! job takes it up.

use std::collections::BTreeMap;

use anyhow::Result;
use stackturn_core::{
    command::Verb,
    config::Settings,
    freeze::{self, Freeze},
    rules::recheck::refused,
    run::{Ending, Op},
};
use tokio::time::Instant;

use super::{Context, Item, Work, execute, history::MergeStacks, merges, work::Audience};
use crate::Finish;

const WAITS: &str = "The first push or scheduled job after that deploys it.";

/// The freeze that stops the item now, if its stack has these settings.
async fn binding(context: &Context<'_>, work: &Work, item: &Item, settings: &Settings) -> Result<Option<Freeze>> {
    let Some(deploy) = work.deploy.as_ref().filter(|deploy| freeze::applies_to(deploy.op, &item.options)) else {
        return Ok(None);
    };
    let is_automatic = item.options.is_automatic_repair();
    let asker = if work.is_merge_deploy() { item.options.asked_by.as_deref() } else { Some(deploy.actor.as_str()) };
    let mut askers = vec![asker.filter(|_| !is_automatic)];
    askers.extend(context.rerun_by.as_deref().map(Some));
    for login in askers {
        let found = stackturn_github::binding_freeze(
            context.forge,
            &context.repo,
            &settings.freeze,
            context.clock.now(),
            login,
        );
        if let Some(freeze) = found.await? {
            return Ok(Some(freeze));
        }
    }
    Ok(None)
}

pub(super) async fn refusal(
    context: &Context<'_>,
    work: &Work,
    item: &Item,
    settings: &Settings,
) -> Result<Option<Ending>> {
    let Some(freeze) = binding(context, work, item, settings).await? else { return Ok(None) };
    if work.is_merge_deploy() {
        return Ok(Some(refused(&format!("{} {WAITS}", freeze.refusal()))));
    }
    Ok(Some(refused(&freeze.refusal())))
}

/// Whether a merge deploy with this message was stopped by a freeze.
pub(super) fn waits(message: &str) -> bool {
    message.ends_with(WAITS)
}

/// On a schedule: deploys each branch that has a stack whose merge deploy has met a freeze, which is over now.
pub(super) async fn deploy_thawed(context: &Context<'_>, all: &MergeStacks, finish: &mut Finish) -> Result<()> {
    // Each with the commits that have waited.
    let mut branches = BTreeMap::<_, Vec<_>>::new();
    for (stack, history) in &all.stacks {
        if freeze::binding(&stack.settings.freeze, context.clock.now(), None).is_some() {
            continue;
        }
        let branch = stack.settings.deploy_branch(&all.default_branch);
        if let Some(newest) = history.newest_merge().filter(|newest| newest.payload.frozen) {
            let commits = branches.entry(branch).or_default();
            if !commits.contains(&newest.commit) {
                commits.push(newest.commit.clone());
            }
        }
    }
    for (branch, commits) in branches {
        if !context.verbs.takes(Verb::Run(Op::Up)) {
            finish.skipped_command = Some(Verb::Run(Op::Up));
            return Ok(());
        }
        // As a push that brings nothing new, it deploys all that is owed.
        let tip = context.tip(branch).await?;
        let mut work = merges::for_push(context, branch, Some(&tip), &tip, "the schedule").await?;
        let now = context.clock.now();
        work.items.retain(|item| freeze::binding(&item.stack.settings.freeze, now, None).is_none());
        work.audience = Audience::Merged { commits, named_by: Instant::now() };
        finish.add(execute(context, work).await?);
    }
    Ok(())
}
