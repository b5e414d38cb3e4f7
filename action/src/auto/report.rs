//! The comment, the step's summary and its result.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use stackturn_core::{
    CommitSha,
    config::{Requirement, Settings},
    freeze,
    gates::{self, Facts, Intent, PullRequest},
    render::{
        Comment, Row, Status,
        next::{self, Previewed},
    },
    rules::{
        check::{self, Standing, Verdict},
        merge,
        preview::Decision,
        upstream,
    },
    run::{Op, Outcome},
};
use stackturn_github::Merged;
use stackturn_pipeline::deploy::Conclusion;
use tokio::time::Instant;

use super::{Context, Item, Work, drift, status, work::Audience};
use crate::{
    Finish, StepResult,
    comment::{self, Post, Posted, Reviewed, Shown, Stopped, Written},
};

const DEPENDABOT: &str = "dependabot[bot]";
const DEPENDABOT_NOTE: &str = "A run that Dependabot starts gets none of the repository's Actions secrets. For a preview \
                               with them, comment `/pulumi preview`.";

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
        comment.notes.extend(drift::warnings(context, work).await);
    }
    let mut outcomes = Vec::new();
    for (conclusion, standing) in ended.iter().zip(&standings) {
        // A preview that waits for another stack's outputs has neither failed nor passed.
        outcomes.push(Some(match standing {
            Standing::Unchecked => Outcome::Skipped,
            Standing::Run(Status::Attention) if work.op() == Op::Preview => Outcome::Held,
            _ => conclusion.outcome,
        }));
    }
    let has_status = status::publish(context, work, &outcomes).await;
    let is_automatic = matches!(work.audience, Audience::Comment { .. });
    if is_automatic && !finish.result.is_green() && work.pull.as_ref().is_some_and(|pull| pull.author == DEPENDABOT) {
        comment.notes.push(DEPENDABOT_NOTE.into());
    }
    if is_automatic && finish.result == StepResult::Waiting && !has_status {
        comment.next.push("Once no stack waits, run this job again to turn its check green.".into());
    }
    for (item, conclusion) in work.items.iter().zip(ended) {
        finish.outputs.insert(item.stack.stack.id.to_string(), serde_json::to_value(&conclusion.report.outputs)?);
    }
    context.machine.show(comment)?;
    match tell(context, work, comment, &shown(work, ended)).await {
        Ok(written) => finish.written = written.map(Box::new),
        Err(error) if ended.iter().any(|conclusion| conclusion.report.applied) => {
            context.machine.warn(&comment::not_written(&error));
        }
        Err(error) => return Err(error),
    }
    Ok(finish)
}

/// The items' rows come first.
pub(super) fn table(work: &Work, ended: &[Conclusion]) -> Comment {
    let mut comment = Comment {
        notes: work.notes.clone(),
        commit: work.head.clone(),
        base_branch: work.open_pull().filter(|_| work.checklist.is_some()).map(|pull| pull.base_branch.clone()),
        ..Comment::default()
    };
    for (item, Conclusion { outcome, message, report }) in work.items.iter().zip(ended) {
        let name = &item.stack.stack.id;
        // The errors' own section has the headline, but not what a half-failed deploy leaves behind.
        if !message.is_empty() && (report.errors.is_empty() || report.applied) {
            comment.notes.push(format!("`{name}`: {message}"));
        }
        if report.applied {
            for credit in merge::credits(&item.gates.approved_by, item.gates.released_by.as_ref()) {
                comment.notes.push(format!("`{name}`: {credit}"));
            }
        }
        let needs_confirm = work.is_merge_deploy() || work.op() == Op::Destroy;
        if needs_confirm && *outcome == Outcome::Held && report.guarded().next().is_some() {
            comment.next.push(next::confirm(work.op(), name.as_str()));
        }
        if !report.pending.is_empty() && work.op() != Op::Recover {
            comment.next.push(next::recover(name.as_str()));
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
        Outcome::Held => work.op() == Op::Up && (conclusion.report.has_changes() || conclusion.report.breaks_policy()),
        _ => false,
    }
}

/// What later jobs must know of this one.
pub(super) fn shown(work: &Work, ended: &[Conclusion]) -> Shown {
    let mut shown = Shown { head: work.head.clone(), ..Shown::default() };
    for (Item { stack, options, .. }, conclusion) in work.items.iter().zip(ended) {
        let key = stack.stack.key();
        let code = work.code_digest(stack);
        if is_preview(work, conclusion) {
            shown.stacks.insert(
                key.clone(),
                Some(Reviewed::of(&conclusion.report, &options.flags, code.clone(), work.items.len())),
            );
        } else if work.op() == Op::Preview {
            shown.stacks.insert(key.clone(), None);
        } else if work.op() == Op::Destroy && conclusion.outcome == Outcome::Held {
            shown
                .held_destroys
                .insert(key.clone(), Reviewed::of(&conclusion.report, &options.flags, None, work.items.len()));
        }
        if work.is_merge_deploy() {
            let stopped = match conclusion.outcome {
                Outcome::Succeeded => None,
                Outcome::Held => Some(Stopped::Held),
                _ => Some(Stopped::Failed),
            };
            shown.merges.insert(key, stopped);
        } else if conclusion.report.applied && matches!(work.op(), Op::Up | Op::Destroy) {
            let is_whole =
                work.op() == Op::Up && conclusion.outcome == Outcome::Succeeded && options.targets.is_empty();
            shown.deployed.insert(stack.stack.id.clone(), if is_whole { code } else { None });
        }
    }
    shown
}

/// A preview's job may lack the permissions to read checks, which must not make an approval look missing.
pub(super) async fn readable_facts(context: &Context<'_>, pull: &PullRequest, stacks: &[&Settings]) -> Facts {
    if let Ok(facts) = stackturn_github::facts(context.forge, &context.repo, pull, stacks).await {
        return facts;
    }
    let reviews = Settings { require: vec![Requirement::Approved], ..Settings::default() };
    stackturn_github::facts(context.forge, &context.repo, pull, &[&reviews]).await.unwrap_or_default()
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
    let facts = readable_facts(context, pull, &settings).await;
    let mut previewed = Vec::new();
    for (Item { stack, options, .. }, conclusion) in deployable {
        let closed = gates::closed(&stack.settings, Intent::Deploy, pull, &facts);
        previewed.push(Previewed {
            freeze: freeze::binding(&stack.settings.freeze, context.clock.now(), None).cloned(),
            name: stack.stack.id.as_str(),
            settings: &stack.settings,
            report: &conclusion.report,
            flags: &options.flags,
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

/// Returns the last comment that it wrote.
pub(super) async fn tell(
    context: &Context<'_>,
    work: &Work,
    comment: &Comment,
    shown: &Shown,
) -> Result<Option<Written>> {
    let mut post = Post { number: 0, name: None, comment, shown, only_news: false };
    let numbers = match &work.audience {
        Audience::Nobody => Vec::new(),
        Audience::Reply(number) => vec![*number],
        Audience::Comment { number, name } => {
            post.name = Some(name.clone());
            post.only_news = true;
            vec![*number]
        }
        Audience::Merged { .. } if work.items.is_empty() && !comment.is_news() => Vec::new(),
        Audience::Merged { commits, named_by } => {
            // It is worth waiting for only when someone must act.
            let needs_someone = work.has_errors || comment.rows.iter().any(|row| row.status != Status::Done);
            let patience =
                if needs_someone { named_by.saturating_duration_since(Instant::now()) } else { Duration::ZERO };
            merged_pulls(context, work, commits, patience).await
        }
    };
    let mut last = None;
    for number in numbers {
        match comment::post(context.forge, &context.repo, &Post { number, name: post.name.clone(), ..post }).await? {
            Posted::Written(written) => last = Some(written),
            Posted::Needless => {}
            Posted::Forbidden => context.machine.notice(comment::CANNOT_COMMENT),
        }
    }
    Ok(last)
}

async fn merged_pulls(context: &Context<'_>, work: &Work, commits: &[CommitSha], patience: Duration) -> Vec<u64> {
    let branch = work.deploy.as_ref().map_or("", |deploy| &deploy.branch);
    match Merged::by_push(context.forge, &context.repo, branch, commits, patience).await {
        Ok(merged) => merged.pulls,
        Err(error) => {
            context.machine.print(&format!("No pull request is told, since none could be looked up: {error:#}"));
            Vec::new()
        }
    }
}
