//! The job with `commands: review`. Whatever the event, it brings a pull request's review stacks to where they
//! should be.

use std::sync::Arc;

use anyhow::Result;
use stackturn_core::{
    command::{Command, Verb},
    render::Comment,
    run::Outcome,
    status::Status,
};
use stackturn_engine::{Message, db::Recall};
use stackturn_github::webhook::Event;
use stackturn_lock::Permit;

use super::{routing, session::Session, status::CommitStatus};
use crate::{
    context::{Context, Trigger},
    finish::{Finish, StepResult},
    records::{branch::DefaultBranch, reviews},
};

pub async fn run(context: &Arc<Context>, trigger: &Trigger) -> Result<Finish> {
    match trigger {
        Trigger::Pull { number, .. } if context.forge.pull(&context.repo, *number).await?.fork => {
            context.machine.print("A fork's run has no credentials. A command or the schedule will handle its stacks.");
            Ok(Finish::nothing(StepResult::Skipped))
        }
        Trigger::Pull { number, .. } => Box::pin(with_lock(context, *number, trigger)).await,
        Trigger::Command { number, comment: command_comment }
            if Command::parse(&command_comment.lines).is_ok_and(|command| command.verb == Verb::Review) =>
        {
            if let Some(finish) = routing::answer_or_pass_on(context, trigger).await? {
                return Ok(finish);
            }
            let result = Box::pin(with_lock(context, *number, trigger)).await;
            if result.is_err() {
                let text = format!("❌ The job for this command did not finish. [Log]({})", context.link);
                let _ = context.forge.add_comment(&context.repo, *number, &text).await;
            }
            result
        }
        Trigger::Schedule => sweep(context).await,
        // It may have removed a template or its `review`.
        Trigger::Push { branch, .. } if *branch == DefaultBranch::read(context).await?.name => sweep(context).await,
        _ => Ok(Finish::nothing(StepResult::Skipped)),
    }
}

/// One pull request's failure stops no other.
async fn sweep(context: &Arc<Context>) -> Result<Finish> {
    let mut finish = Finish::default();
    for number in context.forge.labelled_pulls(&context.repo, reviews::LABEL).await? {
        match Box::pin(with_lock(context, number, &Trigger::Pull { number, head: None })).await {
            Ok(one) if one.result.is_green() => finish.comment.rows.extend(one.comment.rows),
            Ok(one) => finish.result = one.result,
            Err(error) => {
                context.warn(&format!("The review stacks of #{number} were not swept: {error:#}"));
                finish.result = StepResult::FAILED;
            }
        }
    }
    Ok(finish)
}

async fn with_lock(context: &Arc<Context>, number: u64, trigger: &Trigger) -> Result<Finish> {
    if !context.machine.shares_locks() {
        context.warn("Without the input `lock-table`, two jobs can undo each other's record of the review stacks.");
    }
    let lock = context.machine.lock(&format!("review stacks of {}#{number}", context.repo.lower_case())).await?;
    let work = async |permit: Permit| {
        Box::pin(work(&Session::new(context, trigger, Some(permit.clone())), &permit, number)).await
    };
    context.acquire(&lock).await?.hold(work).await
}

async fn work(session: &Arc<Session>, permit: &Permit, number: u64) -> Result<Finish> {
    session.memory.recall_pull(number).await?;
    session.tell_pull(number, Message::TemplatesChanged).await?;
    if let Trigger::Command { comment: command_comment, .. } = session.memory.trigger.clone() {
        session
            .tell_pull(number, Message::Event(Event::Command { number, comment: command_comment }, String::new()))
            .await?;
    }
    let mut status = CommitStatus::new(session);
    let mut has_refused = false;
    let comment = loop {
        let next = session.next_run().await?;
        let comment = save(session, permit, number).await?;
        has_refused |= session.send_replies(number).await?.iter().any(|reply| reply.is_refusal);
        let runs = session.own_runs().await?;
        status.end(&[], &runs, false).await;
        // The next event or the schedule goes on from the record.
        let Some(run) = next.filter(|_| !session.context.cancel.is_cancelled()) else { break comment };
        status.begin(&runs).await;
        session.attempt(&run).await?;
    };
    session.context.machine.show(&comment)?;

    let runs = session.own_runs().await?;
    let mut has_failed = session.memory.has_failed();
    for of_stack in runs.chunk_by(|one, other| one.stack == other.stack) {
        // A teardown that has only listed what it retains is followed by another, perhaps in the same millisecond.
        let finished = of_stack.iter().filter(|run| run.outcome() != Some(Outcome::Held));
        if let Some(last) = finished.max_by_key(|run| (run.created, run.outcome() == Some(Outcome::Succeeded))) {
            has_failed |= last.outcome().is_some_and(|outcome| {
                outcome == Outcome::Refused || Status::of(last.op(), outcome).0 == Status::Failed
            });
        }
    }
    let result = match (has_refused, has_failed) {
        (true, _) => StepResult::REFUSED,
        (false, true) => StepResult::FAILED,
        (false, false) => StepResult::SUCCEEDED,
    };
    Ok(Finish { comment, result, ..Finish::default() })
}

async fn save(session: &Session, permit: &Permit, number: u64) -> Result<Comment> {
    let context = &session.context;
    let pull_record = session.engine.records.pull_record(&context.repo, number).await?;
    let record = &pull_record.reviews;
    let comment = session.review_comment(number).await?;
    reviews::write(context, permit, number, &record.all, &comment).await?;
    // A pull request that waits for room keeps the label, so that the schedule comes back to it.
    let needs_label = record.all.has_remains() || record.running.is_some() || !record.full.is_empty();
    if context.forge.pull(&context.repo, number).await?.has_label(reviews::LABEL) != needs_label {
        context.forge.set_label(&context.repo, number, reviews::LABEL, needs_label).await?;
    }
    Ok(comment)
}
