//! The job with `commands: review`. Whatever the event, it brings a pull request's review stacks to where they
//! should be.

mod pull;
mod record;

use anyhow::Result;
use pull::PullReviews;
pub(crate) use record::Record;
use stackturn_core::{
    command::{Command, Verb},
    render::text::prose,
};
use stackturn_github::webhook::CommandComment;

use super::{Context, Trigger};
use crate::{Finish, StepResult};

pub(super) async fn run(context: &Context<'_>, trigger: &Trigger) -> Result<Finish> {
    match trigger {
        Trigger::Pull { number, .. } => {
            if context.forge.pull(&context.repo, *number).await?.fork {
                context.machine.print("A fork's run has no credentials. A command or the schedule sees to its stacks.");
                return Ok(Finish::nothing(StepResult::Skipped));
            }
            with_lock(context, *number, None).await
        }
        Trigger::Command { number, said } => match Command::parse(&said.lines) {
            Ok(command) if command.verb == Verb::Review => obey(context, *number, said, &command).await,
            // The job that takes `help` answers those.
            _ => Ok(Finish::nothing(StepResult::Skipped)),
        },
        Trigger::Schedule => sweep(context).await,
        // It may have removed a template or its `review`.
        Trigger::Push { branch, .. } if *branch == context.trusted().await?.branch => sweep(context).await,
        _ => Ok(Finish::nothing(StepResult::Skipped)),
    }
}

async fn obey(context: &Context<'_>, number: u64, said: &CommandComment, command: &Command) -> Result<Finish> {
    // The reply matters more.
    let _ = context.forge.react(&context.repo, said.comment).await;
    if !context.forge.can_write(&context.repo, &said.author).await? {
        let refusal = format!("🚫 {}", prose(&command.needs_write_access(&said.author).sentence()));
        context.forge.add_comment(&context.repo, number, &refusal).await?;
        return Ok(Finish::nothing(StepResult::REFUSED));
    }
    let result = with_lock(context, number, Some(command)).await;
    if result.is_err() {
        let text = format!("❌ The job for this command did not finish. [Log]({})", context.link);
        let _ = context.forge.add_comment(&context.repo, number, &text).await;
    }
    result
}

/// One pull request's failure stops no other.
async fn sweep(context: &Context<'_>) -> Result<Finish> {
    let mut finish = Finish::default();
    for number in context.forge.labelled_pulls(&context.repo, record::LABEL).await? {
        match with_lock(context, number, None).await {
            Ok(one) => finish.add(one),
            Err(error) => {
                context.machine.warn(&format!("The review stacks of #{number} were not swept: {error:#}"));
                finish.result = StepResult::FAILED;
            }
        }
    }
    Ok(finish)
}

async fn with_lock(context: &Context<'_>, number: u64, command: Option<&Command>) -> Result<Finish> {
    let name = format!("review stacks of {}#{number}", context.repo.lower_case());
    let lease = context.lock_record(&name).await?;
    lease.hold(async |permit| PullReviews::open(context, number, permit).await?.run(command).await).await
}
