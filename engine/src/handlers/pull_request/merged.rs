//! Commands that change state from a pull request that is no longer open.

use anyhow::{Result, bail};
use stackturn_core::{
    Fault,
    consent::{Proposal, Yes},
    gates::Intent,
    rules::{
        command as rule,
        command::{MergeDeploy, Shown, Verdict},
        lifecycle::REMOVED_HERE,
    },
    run::{Cause, Op, RunKind, Source},
};
use stackturn_project::{lifecycle::removed_by_merge, survey::Stack};

use super::{
    PullRound,
    asked::{Answer, RunCommand},
    deploy::{Step, Steps, change, consent},
    gates::{Gate, closed_gates},
    previews::MergedPull,
};
use crate::services::{merges, release::Stopped, runs, stacks};

/// Destroys and removes stacks whose files the merge has deleted, with the code from before it.
pub async fn destroy(round: &mut PullRound<'_>, asked: &RunCommand<'_>) -> Result<Answer> {
    let engine = round.engine;
    let MergedPull { access, pull, .. } = asked.merged;
    let found = removed_by_merge(&*engine.sources.repos, &access.remote, pull, &access.default_branch, &access.trusted);
    let Some((mut removed, query)) = found.await? else { return change(round, asked, Op::Destroy).await };
    stacks::follow_moves(&mut removed, &engine.records.stack_records(&access.remote.repo, "").await?);
    let picked = asked.command.select(&removed, |stack| &stack.stack.id)?;
    let closed = Box::pin(closed_gates(round, asked, Intent::Maintain, &picked)).await?;
    let mut steps = Steps::default();
    for (stack, closed) in picked.iter().zip(closed) {
        if let Gate::Closed(why) = closed {
            steps.add(stack, Step::LeaveOut(why));
            continue;
        }
        let consent = consent(round, asked, Op::Destroy, stack).await?;
        let is_whole = !asked.command.options().is_partial();
        let mut trigger =
            asked.trigger(if is_whole { RunKind::DestroyAndRemove(consent) } else { RunKind::Destroy(consent) });
        trigger.cause = Cause::Removal { number: pull.number, branch: pull.base_branch.clone() };
        trigger.source = Source { head: query.head.clone(), trusted: query.trusted.clone(), ..trigger.source };
        steps.add(stack, Step::Run(Box::new(runs::draft(engine, &trigger, stack, REMOVED_HERE).await?)));
    }
    steps.launch(round, asked).await
}

/// `/pulumi up` on a pull request that is not open: releases a held merge deploy, or repeats one that did not succeed.
pub async fn up(round: &mut PullRound<'_>, asked: &RunCommand<'_>) -> Result<Answer> {
    let stacks = asked.stacks(&round.record)?;
    let closed = Box::pin(closed_gates(round, asked, Intent::Release, &stacks)).await?;
    let mut steps = Steps::default();
    for (stack, closed) in stacks.iter().zip(closed) {
        let stack_record = round.engine.records.stack_record(&asked.merged.source.repo, &stack.identity()).await?;
        let Some(stopped) = Stopped::of(round.engine, stack_record).await? else { continue };
        let step = match closed {
            Gate::Closed(why) => Step::LeaveOut(why),
            Gate::Open | Gate::OpenToShow => release(round, asked, stack, stopped).await?,
        };
        steps.add(stack, step);
    }
    if steps.is_empty() {
        bail!(rule::nothing_to_release(&asked.merged.pull));
    }
    steps.keep_order(asked.command.confirm);
    steps.launch(round, asked).await
}

async fn release(round: &PullRound<'_>, asked: &RunCommand<'_>, stack: &Stack, mut stopped: Stopped) -> Result<Step> {
    let RunCommand { comment, command, merged } = asked;
    // GitHub named the pull request too late for it to be told of its own merge's deploy.
    if !stopped.run.pulls.contains(&round.number) && merged.pull.merge_commit.as_ref() == Some(&stopped.run.source.head)
    {
        merges::add_pulls(round.engine, &stopped.run.id, &[round.number]).await?;
        merges::show_runs(round.engine, round.repo, std::slice::from_ref(&stopped.run.id)).await?;
        stopped.run.pulls.push(round.number);
    }
    let head = stopped.run.source.head.clone();
    // The command is a yes to the commit that it names, or else to the pull request's own.
    let is_meant = match (&command.sha, &merged.pull.merge_commit) {
        (Some(_), _) => command.check_sha(&head).is_ok(),
        (None, Some(own)) => Yes::To(own.as_str()).covers(Proposal::named(head.as_str())),
        // The undo of a closed one has passed the gates if it is the guard that holds it.
        (None, None) => stopped.loses_data(),
    };
    let last = if !stopped.run.pulls.contains(&round.number) || (command.sha.is_some() && !is_meant) {
        MergeDeploy::OfAnother(head)
    } else if stopped.is_held() && !is_meant {
        MergeDeploy::HeldAtAnother(head)
    } else if stopped.is_held() {
        let in_time = round.record.had_shown(&stopped.run.id, comment.at);
        MergeDeploy::Held(Shown { in_time, loses_data: stopped.loses_data() })
    } else {
        MergeDeploy::Failed
    };
    match rule::up_after_merge(command, &stack.settings, &merged.pull, &merged.access.default_branch, &last) {
        Verdict::LeaveOut(why) => Ok(Step::LeaveOut(why)),
        Verdict::NothingToDo => Ok(Step::Nothing),
        Verdict::Deploy => {
            match stopped.repeat(round.engine, &merged.access, asked.actor()).await.map_err(Fault::from) {
                Ok(mut draft) => {
                    if !command.flags.is_empty() {
                        draft.run.options.flags = command.flags.clone();
                    }
                    Ok(Step::Run(Box::new(draft)))
                }
                Err(Fault::User(problem)) => Ok(Step::LeaveOut(problem.sentence())),
                Err(Fault::Transient(error)) => Err(error),
            }
        }
    }
}
