//! The comment, the step's summary and its result.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use stackturn_core::{
    CommitSha,
    gates::{self, Intent, PullRequest, quoted},
    render::{
        Comment, Row, Status,
        next::{self, Previewed},
    },
    rules::{
        check::{self, Standing, Verdict},
        preview::Decision,
        upstream,
    },
    run::{Op, Outcome},
};
use stackturn_github::MERGE_LAG;
use stackturn_pipeline::deploy::Conclusion;

use super::{Context, Item, Work, work::Audience};
use crate::{
    Finish, StepResult,
    comment::{self, Post, Reviewed, Shown, Stopped},
};

/// `ended` has a conclusion for each of the work's items.
pub(crate) async fn report(context: &Context<'_>, work: &Work, ended: &[Conclusion]) -> Result<Finish> {
    let mut finish = Finish { comment: table(work, ended), ..Finish::default() };
    let comment = &mut finish.comment;
    comment.link = Some(context.link.clone());
    let mut standings: Vec<_> = comment.rows[..ended.len()].iter().map(|row| Standing::Run(row.status)).collect();
    for idle in &work.idle {
        standings.push(if matches!(idle.decision, Decision::Exempt(_)) {
            Standing::Exempt
        } else {
            Standing::Unchecked
        });
    }
    let ids: Vec<_> = work.items.iter().map(|item| &item.stack.stack.id).collect();
    comment.notes.extend(upstream::mark_waiting(&mut comment.rows, &ids));
    check::excuse_waiting(&mut standings, &comment.rows);
    finish.result = result(work, ended, &standings);
    if let Some(pull) = work.open_pull() {
        add_next_steps(context, work, pull, ended, comment).await;
    }
    if finish.result == StepResult::Waiting && matches!(work.audience, Audience::Comment { .. }) {
        comment.next.push("Once no stack waits, run this job again to turn its check green.".into());
    }
    for (item, conclusion) in work.items.iter().zip(ended) {
        finish.outputs.insert(item.stack.stack.id.to_string(), serde_json::to_value(&conclusion.report.outputs)?);
    }
    context.machine.show(comment)?;
    tell(context, work, comment, &shown(work, ended)).await?;
    Ok(finish)
}

/// The items' rows come first.
fn table(work: &Work, ended: &[Conclusion]) -> Comment {
    let mut comment = Comment {
        notes: work.notes.clone(),
        commit: work.head.clone(),
        base_branch: work.open_pull().map(|pull| pull.base_branch.clone()),
        ..Comment::default()
    };
    for (item, Conclusion { outcome, message, report }) in work.items.iter().zip(ended) {
        let name = &item.stack.stack.id;
        // The errors' own section has the headline, but not what a half-failed deploy leaves behind.
        if !message.is_empty() && (report.errors.is_empty() || report.applied) {
            comment.notes.push(format!("`{name}`: {message}"));
        }
        if report.applied && !item.gates.approved_by.is_empty() {
            comment.notes.push(format!("`{name}`: Approved by {}.", quoted(&item.gates.approved_by)));
        }
        if report.applied
            && let Some(login) = &item.gates.released_by
        {
            comment.notes.push(format!("`{name}`: Released by `{login}`."));
        }
        if work.is_merge_deploy() && *outcome == Outcome::Held && report.guarded().next().is_some() {
            comment.next.push(format!("If that loss of data is meant, comment `/pulumi up {name} --confirm`."));
        }
        let mut row = Row {
            reason: item.reason.clone(),
            ..Row::ended(name.as_str(), work.op(), *outcome, Arc::new(report.clone()))
        };
        if row.status != Status::Done && *report == Default::default() {
            // It stopped before any preview, so "no changes" would be untrue.
            row.report = None;
        }
        comment.rows.push(row);
    }
    for idle in &work.idle {
        if let Decision::Exempt(words) | Decision::Wait(words) = &idle.decision {
            comment.rows.push(Row::new(idle.item.stack.stack.id.as_str(), Status::Idle, words, &idle.item.reason));
        }
    }
    comment
}

fn result(work: &Work, ended: &[Conclusion], standings: &[Standing]) -> StepResult {
    match check::verdict(standings, work.has_errors) {
        Verdict::Passed => StepResult::SUCCEEDED,
        Verdict::NeedsSomeone if work.op() == Op::Preview => StepResult::Waiting,
        _ if work.has_errors => StepResult::FAILED,
        _ => {
            let is_cause =
                |outcome: &Outcome| !matches!(outcome, Outcome::Succeeded | Outcome::Skipped | Outcome::Superseded);
            ended
                .iter()
                .map(|conclusion| conclusion.outcome)
                .find(is_cause)
                .map_or(StepResult::FAILED, StepResult::Ended)
        }
    }
}

/// Whether the report is of changes that a later `up` can be pinned to.
fn is_preview(work: &Work, conclusion: &Conclusion) -> bool {
    match conclusion.outcome {
        Outcome::Succeeded => work.op() == Op::Preview,
        Outcome::Changed => true,
        Outcome::Held => conclusion.report.has_changes(),
        _ => false,
    }
}

/// What later jobs must know of this one.
fn shown(work: &Work, ended: &[Conclusion]) -> Shown {
    let mut shown = Shown { head: work.head.clone(), ..Shown::default() };
    for (Item { stack, .. }, conclusion) in work.items.iter().zip(ended) {
        let key = stack.stack.key();
        let code = work.code_digest(stack);
        if is_preview(work, conclusion) {
            shown.stacks.insert(key.clone(), Some(Reviewed::of(&conclusion.report, code.clone(), work.items.len())));
        } else if work.op() == Op::Preview {
            shown.stacks.insert(key.clone(), None);
        }
        if work.is_merge_deploy() {
            let stopped = match conclusion.outcome {
                Outcome::Succeeded => None,
                Outcome::Held => Some(Stopped::Held),
                _ => Some(Stopped::Failed),
            };
            shown.merges.insert(key, stopped);
        } else if conclusion.report.applied {
            let is_whole = conclusion.outcome == Outcome::Succeeded && work.targets.is_empty();
            shown.deployed.insert(stack.stack.id.clone(), if is_whole { code } else { None });
        }
    }
    shown
}

async fn add_next_steps(
    context: &Context<'_>,
    work: &Work,
    pull: &PullRequest,
    ended: &[Conclusion],
    comment: &mut Comment,
) {
    let deployable: Vec<_> =
        work.items.iter().zip(ended).filter(|(_, conclusion)| is_preview(work, conclusion)).collect();
    let settings: Vec<_> = deployable.iter().map(|(item, _)| &item.stack.settings).collect();
    // `checks` and `approved` may need permissions that a preview's job does not have.
    let facts = stackturn_github::facts(context.forge, &context.repo, pull, &settings).await.unwrap_or_default();
    let mut previewed = Vec::new();
    for (Item { stack, .. }, conclusion) in deployable {
        let closed = gates::closed(&stack.settings, Intent::Deploy, pull, &facts);
        previewed.push(Previewed {
            name: stack.stack.id.as_str(),
            settings: &stack.settings,
            report: &conclusion.report,
            closed,
        });
    }
    comment.next.extend(next::steps(&previewed, &pull.base_branch));
    // The new head's own job may have ended before this deploy could be known to it.
    if ended.iter().any(|conclusion| conclusion.report.applied)
        && context.forge.pull(&context.repo, pull.number).await.is_ok_and(|now| now.head != pull.head)
    {
        comment.next.push("The pull request has moved on meanwhile. Comment `/pulumi preview` to see how it differs from what is live.".into());
    }
}

async fn tell(context: &Context<'_>, work: &Work, comment: &Comment, shown: &Shown) -> Result<()> {
    let mut post = Post { number: 0, name: None, comment, shown, only_news: false };
    let numbers = match &work.audience {
        Audience::Nobody => Vec::new(),
        Audience::Reply(number) => vec![*number],
        Audience::Comment { number, name } => {
            post.name = Some(name.clone());
            post.only_news = true;
            vec![*number]
        }
        Audience::Merged(_) if work.items.is_empty() && !comment.is_news() => Vec::new(),
        Audience::Merged(commit) => merged_pulls(context, work, commit, comment).await,
    };
    for number in numbers {
        if !comment::post(context.forge, &context.repo, &Post { number, name: post.name.clone(), ..post }).await? {
            context.machine.notice(comment::CANNOT_COMMENT);
        }
    }
    Ok(())
}

/// For seconds after a merge GitHub does not know them. That is worth waiting for when someone must act.
async fn merged_pulls(context: &Context<'_>, work: &Work, commit: &CommitSha, comment: &Comment) -> Vec<u64> {
    let branch = work.deploy.as_ref().map_or("", |deploy| &deploy.branch);
    let needs_someone = comment.rows.iter().any(|row| row.status != Status::Done);
    let deadline = tokio::time::Instant::now() + MERGE_LAG;
    loop {
        let numbers = context.forge.merged_pulls(&context.repo, commit, branch).await.unwrap_or_default();
        if !numbers.is_empty() || !needs_someone || tokio::time::Instant::now() >= deadline {
            return numbers;
        }
        tokio::time::sleep(Duration::from_secs(3)).await;
    }
}
