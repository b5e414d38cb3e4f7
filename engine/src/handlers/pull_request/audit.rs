//! What a pull request's commands put into the audit trail, besides their runs.

use anyhow::Result;
use stackturn_core::{
    StackId,
    audit::{Action, Entry, Via},
    command::{Command, Verb},
};
use stackturn_github::webhook::CommandComment;

use super::PullRound;

/// A command that is refused as a whole is recorded for this many of its stacks. Anyone who can comment can cause one.
const MAX_STACKS: usize = 20;

pub fn entry(
    round: &PullRound<'_>,
    comment: &CommandComment,
    action: Action,
    stack: Option<&StackId>,
    detail: &str,
) -> Entry {
    let cause = format!("{} comment {} {stack:?}", round.repo, comment.comment);
    let mut entry = Entry::new(action, &cause, comment.at, &comment.author, Via::Comment);
    entry.repo = Some(round.repo.lower_case());
    entry.stack = stack.map(StackId::to_string);
    entry.commit = round.record.pull.as_ref().map(|pull| pull.head.clone());
    entry.pulls = vec![round.number];
    entry.detail = detail.to_owned();
    if let Ok(Command { verb: Verb::Run(op), .. }) = Command::parse(&comment.lines) {
        entry.op = Some(op);
    }
    entry
}

pub async fn record(
    round: &PullRound<'_>,
    comment: &CommandComment,
    action: Action,
    stack: &StackId,
    detail: &str,
) -> Result<()> {
    round.engine.records.audit(&entry(round, comment, action, Some(stack), detail)).await
}

/// For a command that has done nothing at all. One that could not have changed anything is left out.
pub async fn refusal(round: &PullRound<'_>, comment: &CommandComment, why: &str) -> Result<()> {
    let Ok(command) = Command::parse(&comment.lines) else { return Ok(()) };
    let could_change = match command.verb {
        Verb::Run(op) => op.changes_state(),
        verb => !matches!(verb, Verb::Status | Verb::Help),
    };
    if !could_change {
        return Ok(());
    }
    let detail = format!("`/pulumi {}`: {why}", command.verb.name());
    let covered = command.select(&round.record.entries, |entry| &entry.stack.id).unwrap_or_default();
    if covered.is_empty() {
        return round.engine.records.audit(&entry(round, comment, Action::Refusal, None, &detail)).await;
    }
    for one in covered.iter().take(MAX_STACKS) {
        record(round, comment, Action::Refusal, &one.stack.id, &detail).await?;
    }
    Ok(())
}
