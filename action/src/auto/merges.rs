//! What a push to a deploy branch deploys. That is the branch's present tip, so that a late or repeated job cannot
//! bring back an older commit.

use std::time::Duration;

use anyhow::Result;
use stackturn_core::{
    CommitSha,
    config::Settings,
    rules::{
        merge::{self, Clearance},
        recheck,
    },
    run::Op,
};
use stackturn_github::{ApiError, Deployment, DeploymentPayload, DeploymentState, MERGE_LAG, Merged, ORDER_LAG};
use stackturn_project::{Query, Range};
use tokio::time::Instant;

use super::{
    Context, Item, Work,
    history::History,
    order::Elsewhere,
    work::{Audience, Deploy, GateStart},
};
use crate::comment::Memory;

pub(super) async fn for_push(
    context: &Context<'_>,
    branch: &str,
    before: Option<&CommitSha>,
    after: &CommitSha,
    actor: &str,
) -> Result<Work> {
    let trusted = context.trusted().await?;
    let tip = context.tip(branch).await?;
    let mut query = Query::at(&tip, &trusted.tip);
    let mut histories = Vec::new();
    for stack in context.survey(&query).await?.stacks {
        if context.filter.covers(&stack.stack.id) && stack.settings.deploys_on_merge_into(branch, &trusted.branch) {
            histories.push((History::read(context, &stack).await?, stack.stack));
        }
    }
    query.since.extend(before.cloned());
    for commit in histories.iter().filter_map(|(history, _)| history.last_merge()) {
        if !query.since.contains(commit) {
            query.since.push(commit.clone());
        }
    }
    let survey = context.survey(&query).await?;
    let mut work = Work::on(&survey, query.clone());
    for (history, wanted) in &histories {
        let Some(stack) = survey.stacks.iter().find(|stack| stack.stack == *wanted) else { continue };
        let changed_since = |commit: &CommitSha| stack.reason_since(&query, commit);
        let changed_by_push = before.map_or(Some("the branch is new".into()), changed_since);
        let changed_since_deploy = history.last_merge().map_or(changed_by_push.clone(), changed_since);
        let push = merge::Push { changed_by_push, changed_since_deploy, owed: history.owes_deploy(), claimed: false };
        let Some(reason) = merge::reason_to_deploy(push) else { continue };
        if let Some(newest) = history.newest_merge()
            && context.repos.is_ahead(&context.remote, &newest.commit, &tip).await?
        {
            work.notes.push(format!("`{}` stays at the newer commit `{}`.", wanted.id, newest.commit.short()));
            continue;
        }
        let mut item = Item::new(stack, &reason);
        item.gates.start = history.gate_start(before);
        work.items.push(item);
    }
    for stack in &survey.stacks {
        let is_changed = before.is_none_or(|before| stack.reason_since(&query, before).is_some());
        let deploys = stack.settings.deploys_on_merge_into(branch, &trusted.branch);
        if is_changed && deploys && !context.filter.covers(&stack.stack.id) {
            work.elsewhere.push(Elsewhere { item: Item::new(stack, ""), commit: after.clone() });
        }
    }
    work.deploy = Some(Deploy { op: Op::Up, actor: actor.to_owned(), branch: branch.to_owned(), tip });
    let commits = context.repos.pushed(&context.remote, before, after).await?;
    if work.has_order() && !work.items.is_empty() {
        add_previewed_reads(context, &mut work, branch, &commits).await?;
    }
    work.audience = Audience::Merged { commits, named_by: Instant::now() + MERGE_LAG };
    Ok(work)
}

/// A StackReference that the merge adds is in no state yet, and a plan reads no state at all.
async fn add_previewed_reads(
    context: &Context<'_>,
    work: &mut Work,
    branch: &str,
    commits: &[CommitSha],
) -> Result<()> {
    let merged = match Merged::by_push(context.forge, &context.repo, branch, commits, ORDER_LAG).await {
        Err(error) if ApiError::is_forbidden(&error) => return Ok(()),
        other => other?,
    };
    for number in merged.pulls {
        let memory = Memory::read(context.forge, &context.repo, number).await?;
        for item in &mut work.items {
            item.reads.extend_from_slice(memory.reads(&item.stack.stack));
        }
    }
    Ok(())
}

/// The same deploys at the branch's present tip. A newer commit need not have a job of its own, as after `[skip ci]`.
pub(super) async fn at_new_tip(context: &Context<'_>, old: &Work, deploy: &Deploy, items: Vec<Item>) -> Result<Work> {
    let trusted = context.trusted().await?;
    let tip = context.tip(&deploy.branch).await?;
    let query = Query::at(&tip, &trusted.tip);
    let survey = context.survey(&query).await?;
    let mut work = Work {
        deploy: Some(Deploy { tip, ..deploy.clone() }),
        pull: old.pull.clone(),
        audience: old.audience.clone(),
        elsewhere: old.elsewhere.clone(),
        notes: Vec::new(),
        has_errors: false,
        ..Work::on(&survey, query)
    };
    for item in items {
        let id = &item.stack.stack.id;
        let namesakes: Vec<_> = survey.stacks.iter().filter(|stack| stack.stack.id == *id).collect();
        let found = namesakes.iter().find(|stack| namesakes.len() == 1 || stack.stack == item.stack.stack);
        let refusal = match found {
            Some(stack) => recheck::merge_refusal(&stack.settings, &deploy.branch, &trusted.branch),
            None => Some("The branch no longer has it.".into()),
        };
        match (found, refusal) {
            (Some(stack), None) => work.items.push(Item { stack: (*stack).clone(), ..item }),
            (_, why) => {
                work.notes.push(format!("`{id}` was not deployed. {}", why.unwrap_or_default()));
                work.has_errors = true;
            }
        }
    }
    Ok(work)
}

/// Only a Deployment carries a hold on to the next push. So before a gated stack's first merge deploy, this records where
/// its gates start, which also shows that a hold could be recorded. Returns why the stack must not deploy.
pub(super) async fn record_gate_start(context: &Context<'_>, work: &Work, item: &Item) -> Result<Option<String>> {
    const NEEDS_RECORD: &str = "Its gates need a record of its holds, which the Action keeps in Deployments.";
    let stack = &item.stack;
    let Some(deploy) = work.deploy.as_ref().filter(|_| work.is_merge_deploy() && stack.settings.is_gated()) else {
        return Ok(None);
    };
    if stack.settings.no_deployments {
        return Ok(Some(format!("{NEEDS_RECORD} Remove `deployments: false` from its rule.")));
    }
    let lacks_permission = format!("{NEEDS_RECORD} Give this job `deployments: write`.");
    let Some(history) = History::read_if_kept(context, stack).await? else { return Ok(Some(lacks_permission)) };
    if history.newest_merge().is_some() {
        return Ok(None);
    }
    let cleared = item.gates.start.cleared();
    let held = cleared.is_none();
    let start = Deployment {
        commit: deploy.tip.clone(),
        environment: stack.stack.id.to_string(),
        state: DeploymentState::Inactive,
        payload: DeploymentPayload { run: context.run.clone(), from_merge: true, held, cleared, ..Default::default() },
        link: Some(context.link.clone()),
        transient: None,
    };
    match context.forge.record_deployment(&context.repo, &start, false).await {
        Err(error) if ApiError::is_forbidden(&error) => Ok(Some(lacks_permission)),
        other => other.map(|()| None),
    }
}

/// Anything but the merge deploy of a gated stack passes. `lag` is how long GitHub may still take to name a merge's
/// pull request.
pub(super) async fn clearance(
    context: &Context<'_>,
    work: &Work,
    item: &Item,
    settings: &Settings,
    lag: Duration,
) -> Result<Clearance> {
    let (Some(deploy), Some(code)) = (&work.deploy, &work.code) else { return Ok(Clearance::Passed(Vec::new())) };
    if !work.is_merge_deploy() || !settings.is_gated() {
        return Ok(Clearance::Passed(Vec::new()));
    }
    let commits = match &item.gates.start {
        GateStart::After(from) => {
            let range = Range { from: from.clone(), to: deploy.tip.clone(), trusted: code.query.trusted.clone() };
            context.repos.commits_affecting(&context.remote, &item.stack.stack, &range).await?
        }
        GateStart::Tip => Some(vec![deploy.tip.clone()]),
        GateStart::Unknown => None,
    };
    let arrivals = stackturn_github::arrivals(context.forge, &context.repo, &deploy.branch, settings, commits, lag);
    Ok(merge::clearance(settings, &arrivals.await?))
}
