//! Drift in a workflow: which stacks a schedule or a command on an issue covers.

mod issues;
mod stack;

use anyhow::{Result, bail};
use issues::Issues;
use stack::StackDrift;
pub(super) use stack::recheck;
use stackturn_core::{
    Problem,
    command::Verb,
    render::{Comment, Status, drift as render},
    rules::repair::{self, IssueCommand},
    run::Op,
};
use stackturn_github::webhook::CommandComment;

use super::{
    Context, Decision, Item, Work,
    command::{Answer, decide_with},
    report,
};
use crate::{Finish, StepResult, comment::Shown};

#[derive(Clone)]
pub(crate) enum DriftJob {
    /// Checks, and then repairs where the settings say so.
    Schedule,
    Check,
    Repair {
        said: CommandComment,
        confirms: bool,
    },
}

pub(super) async fn for_schedule(context: &Context<'_>) -> Result<Work> {
    let (_, survey) = context.survey_branch(&context.trusted().await?.branch).await?;
    let mut work = Work { drift: Some(DriftJob::Schedule), has_errors: !survey.errors.is_empty(), ..Work::default() };
    work.notes.clone_from(&survey.errors);
    for stack in &survey.stacks {
        if stack.settings.drift_period().is_some() && context.filter.covers(&stack.stack.id) {
            work.items.push(Item::new(stack, "its drift check was due"));
        }
    }
    // A stack may be missing only because its project file is broken.
    if survey.errors.is_empty() {
        let mut issues = Issues::read(context).await?;
        for (_, kept) in issues.0.clone() {
            let is_scheduled = work.items.iter().any(|item| item.stack.stack == kept.stack);
            if !is_scheduled && context.filter.covers(&kept.stack.id) {
                issues.close(context, &kept.stack).await?;
            }
        }
    }
    Ok(work)
}

pub(super) async fn for_issue_command(context: &Context<'_>, number: u64, said: &CommandComment) -> Result<Decision> {
    let issues = Issues::read(context).await?;
    let ours = issues.0.iter().find(|(known, kept)| *known == number && context.filter.covers(&kept.stack.id));
    let Some((_, kept)) = ours else {
        context.machine.print("This is not the drift issue of one of this job's stacks.");
        return Ok(Decision::Done(Finish::nothing(StepResult::Skipped)));
    };
    decide_with(context, number, said, async |command| {
        let job = match repair::issue_command(command, &kept.stack.id)? {
            IssueCommand::Help => return Ok(Answer::Reply(repair::ISSUE_HELP.into(), StepResult::SUCCEEDED)),
            IssueCommand::Check => DriftJob::Check,
            IssueCommand::Repair => DriftJob::Repair { said: said.clone(), confirms: command.confirm },
        };
        if !context.forge.can_write(&context.repo, &said.author).await? {
            bail!(command.needs_write_access(&said.author));
        }
        if !context.verbs.takes(command.verb) {
            return Ok(Answer::Skip(command.verb));
        }
        let (_, survey) = context.survey_branch(&context.trusted().await?.branch).await?;
        let Some(stack) = survey.stacks.iter().find(|stack| stack.stack == kept.stack) else {
            bail!(Problem::new(format!("The default branch no longer has `{}`", kept.stack.id), "Close this issue."));
        };
        let items = vec![Item::new(stack, "it was asked for")];
        Ok(Answer::Work(Box::new(Work { drift: Some(job), items, ..Work::default() })))
    })
    .await
}

/// One stack after another, each at its own commit. One's failure stops no other.
pub(super) async fn run(context: &Context<'_>, work: Work) -> Result<Finish> {
    let comment = Comment { notes: work.notes.clone(), link: Some(context.link.clone()), ..Comment::default() };
    let mut finish = Finish { comment, ..Finish::default() };
    let mut issues = Issues::read(context).await?;
    let mut has_errors = work.has_errors;
    for item in &work.items {
        let mut stack = StackDrift::new(context, item, &mut issues, &mut finish.comment);
        match work.drift.as_ref().unwrap_or(&DriftJob::Check) {
            DriftJob::Check => {
                stack.check().await;
            }
            DriftJob::Repair { said, confirms } => stack.repair(Some((said, *confirms))).await,
            DriftJob::Schedule => {
                // A job that only deploys goes by what the job before it has put in the issue.
                let is_known = !context.verbs.takes(Verb::Run(Op::Drift)) || stack.check().await;
                if is_known && context.verbs.takes(Verb::Run(Op::Up)) {
                    stack.repair(None).await;
                } else if is_known && stack.wants_repair() {
                    finish.skipped_command = Some(Verb::Run(Op::Up));
                }
            }
        }
        has_errors |= stack.has_errors;
    }
    let comment = &finish.comment;
    if has_errors || comment.rows.iter().any(|row| row.status == Status::Failed) {
        finish.result = StepResult::FAILED;
    }
    context.machine.show(comment)?;
    report::tell(context, &work, comment, &Shown::default()).await?;
    Ok(finish)
}

/// Notes for a pull request's comment. They are worth no failure.
pub(super) async fn warnings(context: &Context<'_>, work: &Work) -> Vec<String> {
    let idle = work.idle.iter().map(|idle| &idle.item);
    let watched: Vec<_> = work.items.iter().chain(idle).filter(|item| item.stack.settings.drift.is_some()).collect();
    if watched.is_empty() || work.op() != Op::Preview {
        return Vec::new();
    }
    let Ok(issues) = Issues::read(context).await else { return Vec::new() };
    let mut notes = Vec::new();
    for item in watched {
        if let Some((number, kept)) = issues.of(&item.stack.identity())
            && let Some(drift) = &kept.state.drift
        {
            notes.push(render::warning(&kept.stack.id, drift.since, &drift.summary, Some(*number)));
        }
    }
    notes
}
