//! Turns the job's event into the engine's messages. A server would also have heard of all that has happened since the
//! last job, so some events make up for that.

use stackturn_core::run::Repo;
use stackturn_engine::services::post::wake_promotions;
use std::collections::BTreeSet;

use anyhow::{Result, bail};
use stackturn_core::{
    CommitSha, Fault, Problem, StackRef,
    command::{Command, Verb},
    gates::PullState,
    render::drift::Kept,
    rules::{freeze, repair},
    run::{Frozen, Op},
    stack_record::StackRecord,
};
use stackturn_engine::{
    Job, Message, Subject, Trouble,
    db::{Recall, drift::Schedule, pull_request::PullRecord},
};
use stackturn_github::webhook::Event;
use stackturn_project::{Query, survey::Stack};

use super::{session::Session, status};
use crate::{context::Trigger, records::issues};

/// Returns a command that is due, and that another job must take.
pub async fn post(session: &Session) -> Result<Option<Verb>> {
    let repo = session.context.repo.clone();
    let event = |event| Message::Event(event, String::new());
    let drifted = issues::recall(&session.memory).await?;
    match session.memory.trigger.clone() {
        Trigger::Pull { number, head } => session.tell_pull(number, Message::Preview(head)).await?,
        Trigger::Command { number, comment } => {
            if Command::parse(&comment.lines)?.verb == Verb::Status {
                status::recall_runs(session, number).await?;
            }
            session.tell_pull(number, event(Event::Command { number, comment })).await?;
        }
        Trigger::IssueCommand { number, comment, .. } => {
            for (_, kept) in drifted.iter().filter(|(issue, _)| *issue == number) {
                let command = Event::IssueCommand { number, comment: comment.clone() };
                tell_drift(session, &kept.stack, event(command)).await?;
            }
        }
        Trigger::MergeGroup { head, base } => {
            let group = Event::MergeGroup { head: head.clone(), base, wanted: true };
            session.post(Subject::MergeGroup(repo, head), event(group)).await?;
        }
        Trigger::Push { branch, before, after, by } => {
            if let Some(before) = &before {
                remove_emptied(session, &branch, before, &after).await?;
            }
            let push = Event::Push { branch: branch.clone(), before, after, by };
            session.post(Subject::Branch(repo, branch), event(push)).await?;
        }
        Trigger::Tag(tag) => {
            session.post(Subject::Promotions(Repo { url: String::new(), github: Some(repo) }), event(tag)).await?;
        }
        Trigger::Schedule => return on_schedule(session, &drifted).await,
    }
    Ok(None)
}

async fn tell_drift(session: &Session, stack: &StackRef, message: Message) -> Result<()> {
    let repo = session.memory.branch().await?.remote.repo.clone();
    session.memory.recall_stack(stack).await?;
    if message == Message::Unscheduled {
        session.memory.store.remove::<Schedule>(&StackRecord::id(&repo, stack)).await?;
    }
    session.post(Subject::Drift(repo, stack.clone()), message).await
}

/// Has the engine see to what a pull request that is no longer open has left in the stack.
async fn settle(session: &Session, number: u64, stack: StackRef) -> Result<()> {
    session.memory.recall_pull(number).await?;
    let id = PullRecord::id(&session.context.repo, number);
    session.memory.store.edit(&id, |pull_record: &mut PullRecord| pull_record.changed.push(stack.clone())).await?;
    session.tell_pull(number, Message::Event(Event::Pull { number }, String::new())).await
}

/// The stacks that the push has removed go from the backend, if a pull request has destroyed them.
async fn remove_emptied(session: &Session, branch: &str, before: &CommitSha, after: &CommitSha) -> Result<()> {
    let context = &session.context;
    let default = session.memory.branch().await?;
    // The push may have removed their rules too.
    let settings_at = if branch == default.name { before } else { &default.tip };
    let query = Query { since: vec![before.clone()], ..Query::at(after, settings_at) };
    let removed = match context.repos.survey(&default.remote, &query).await.map_err(Fault::from) {
        Ok(survey) => survey.removed,
        Err(Fault::User(_)) => Vec::new(),
        Err(Fault::Transient(error)) => return Err(error),
    };
    for stack in removed {
        let stack_record = session.engine.records.stack_record(&default.remote.repo, &stack.identity()).await?;
        if let Some(change) = stack_record.changed_by.filter(|change| change.destroy.is_some())
            && context.forge.pull(&context.repo, change.number).await?.state == PullState::Merged
        {
            settle(session, change.number, stack.identity()).await?;
        }
    }
    Ok(())
}

async fn on_schedule(session: &Session, drifted: &[(u64, Kept)]) -> Result<Option<Verb>> {
    let context = &session.context;
    let default = session.memory.branch().await?;
    let mut survey = context.repos.survey(&default.remote, &Query::at(&default.tip, &default.tip)).await?;
    survey.stacks.retain(|stack| context.filter.covers(&stack.stack.id));
    for error in &survey.errors {
        session.memory.report(Trouble::Failure, error);
    }
    let watched: Vec<_> = survey.stacks.iter().filter(|stack| stack.settings.drift_period().is_some()).collect();
    if !watched.is_empty() && context.verbs.runs(Op::Preview) && !context.verbs.runs(Op::Drift) {
        bail!(Problem::usage("no stack was checked for drift", "Add `drift` to this job's input `commands`."));
    }
    for stack in &watched {
        // A job that only deploys checks again what the job before it has found, and believes only its own check.
        let kept = drifted.iter().find(|(_, kept)| kept.stack == stack.identity());
        if context.verbs.runs(Op::Drift) || kept.is_some_and(|(_, kept)| wants_repair(kept, stack)) {
            tell_drift(session, &stack.identity(), Message::CheckDue).await?;
        }
    }
    for (_, kept) in drifted {
        // A stack may be missing only because its project file is broken.
        if survey.errors.is_empty() && watched.iter().all(|stack| stack.identity() != kept.stack) {
            tell_drift(session, &kept.stack, Message::Unscheduled).await?;
        }
    }
    // A soak or a freeze may have ended.
    if session.memory.has_promotions().await? {
        wake_promotions(&session.engine, &default.remote.repo).await?;
    }
    survey.stacks.retain(|stack| stack.settings.deploy.on_merge());
    catch_up(session, &survey.stacks).await
}

fn wants_repair(kept: &Kept, stack: &Stack) -> bool {
    let situation = repair::Situation { claim: None, has_deployed_code: true };
    repair::decide(&kept.state, &stack.settings, situation, repair::Asker::Schedule) != repair::Verdict::Nothing
}

/// Undoes what closed pull requests have deployed, and takes up the merge deploys whose freeze is over.
async fn catch_up(session: &Session, stacks: &[Stack]) -> Result<Option<Verb>> {
    let context = &session.context;
    let records = &session.engine.records;
    let default = session.memory.branch().await?;
    let mut abandoned = Vec::new();
    let mut thawed = BTreeSet::new();
    for stack in stacks {
        let stack_record = records.stack_record(&default.remote.repo, &stack.identity()).await?;
        if let Some(change) = &stack_record.changed_by
            && context.forge.pull(&context.repo, change.number).await?.state == PullState::Closed
        {
            abandoned.push((change.number, stack.identity()));
        }
        let newest = records.newest_merge_run(&stack_record).await?;
        let is_frozen = freeze::binding(&stack.settings.freeze, context.clock.now(), None).is_some();
        if newest.is_some_and(|run| run.frozen == Some(Frozen::Now)) && !is_frozen {
            thawed.insert(stack.settings.deploy_branch(&default.name));
        }
    }
    if !context.verbs.runs(Op::Up) {
        return Ok((!abandoned.is_empty() || !thawed.is_empty()).then_some(Verb::Run(Op::Up)));
    }
    for (number, stack) in abandoned {
        settle(session, number, stack).await?;
    }
    for branch in thawed {
        // As a push that brings nothing new, it deploys all that is owed.
        let tip = context.repos.tip(&default.remote, branch).await?;
        let push =
            Event::Push { branch: branch.into(), before: Some(tip.clone()), after: tip, by: repair::SCHEDULE.into() };
        session.post(Subject::Branch(context.repo.clone(), branch.into()), Message::Event(push, String::new())).await?;
    }
    Ok(None)
}
