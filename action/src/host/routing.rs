//! Which of a workflow's jobs takes a command, so that each gets one reply.

use crate::commands::job_of;
use anyhow::Result;
use stackturn_core::{
    Problem, StackId,
    command::{Command, HELP, Verb},
    rules::{repair, review_stacks::no_template},
    text::prose,
};
use stackturn_github::webhook::CommandComment;

use crate::{
    commands::needs_server,
    context::{Context, Trigger},
    finish::{Finish, StepResult},
    records::{branch::DefaultBranch, issues},
};

/// `None` if the engine is to take the event. Git has fetched nothing for someone who may not write.
pub async fn answer_or_pass_on(context: &Context, trigger: &Trigger) -> Result<Option<Finish>> {
    match trigger {
        Trigger::Command { number, comment } => route(context, *number, comment, None).await,
        Trigger::IssueCommand { number, comment, .. } => {
            let all = issues::read(context).await?;
            let Some((_, kept)) = all.iter().find(|(issue, _)| issue.number == *number) else {
                context.machine.print("This is not the drift issue of one of this job's stacks.");
                return Ok(Some(Finish::nothing(StepResult::Skipped)));
            };
            route(context, *number, comment, Some(&kept.stack.id)).await
        }
        _ => Ok(None),
    }
}

fn parse(comment: &CommandComment, drifted: Option<&StackId>) -> Result<Command, Problem> {
    let command = Command::parse(&comment.lines)?;
    if let Some(stack) = drifted {
        repair::issue_command(&command, stack)?;
    }
    needs_server(command.verb).map_or(Ok(command), Err)
}

/// `drifted` is set on a stack's drift issue.
async fn route(
    context: &Context,
    number: u64,
    comment: &CommandComment,
    drifted: Option<&StackId>,
) -> Result<Option<Finish>> {
    let command = parse(comment, drifted);
    // The job that takes `help` also answers whatever no job can run.
    let verb = command.as_ref().map_or(Verb::Help, |command| command.verb);
    if !context.verbs.takes(verb) && !context.verbs.takes(Verb::Help) {
        return Ok(Some(skip(context, verb)));
    }
    // The reply matters more.
    let _ = context.forge.react(&context.repo, comment.comment).await;
    let command = match command {
        Ok(command) => command,
        Err(problem) => return refuse(context, number, &problem).await,
    };
    if verb == Verb::Help {
        let text = if drifted.is_some() { repair::ISSUE_HELP.into() } else { help() };
        return reply(context, number, &text, StepResult::SUCCEEDED).await;
    }
    if verb == Verb::Review && !context.verbs.takes(verb) {
        // The job for review stacks answers it, but a repository without any has no such job.
        if !DefaultBranch::read(context).await?.config.mentions_review() {
            return refuse(context, number, &no_template()).await;
        }
    } else if verb != Verb::Status && !context.forge.can_write(&context.repo, &comment.author).await? {
        // So no job with a deploy's credentials is started either.
        return refuse(context, number, &command.needs_write_access(&comment.author)).await;
    }
    Ok((!context.verbs.takes(verb)).then(|| skip(context, verb)))
}

fn help() -> String {
    let is_offered =
        |line: &&str| !["cancel", "unlock", "state "].iter().any(|verb| line.contains(&format!("`/pulumi {verb}")));
    HELP.lines().filter(is_offered).collect::<Vec<_>>().join("\n")
}

fn skip(context: &Context, verb: Verb) -> Finish {
    context.machine.annotate("notice", &format!("The input `commands` leaves `{}` to another job.", verb.name()));
    // Review stacks have a workflow of their own, so no later job need start.
    Finish {
        skipped_command: Some(job_of(verb)).filter(|verb| *verb != Verb::Review),
        ..Finish::nothing(StepResult::Skipped)
    }
}

async fn refuse(context: &Context, number: u64, problem: &Problem) -> Result<Option<Finish>> {
    reply(context, number, &format!("🚫 {}", prose(problem.sentence().trim_end())), StepResult::REFUSED).await
}

async fn reply(context: &Context, number: u64, markdown: &str, result: StepResult) -> Result<Option<Finish>> {
    context.machine.print(markdown);
    context.forge.add_comment(&context.repo, number, markdown).await?;
    Ok(Some(Finish::nothing(result)))
}
