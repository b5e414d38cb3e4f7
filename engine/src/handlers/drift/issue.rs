//! Tells GitHub and the pull requests where a stack's drift stands. While that stays the same, GitHub is asked nothing.

use anyhow::Result;
use stackturn_core::{RepoName, digest, render::drift as render};
use stackturn_github::{ApiError, Issue, IssueText, put_drift_issue};
use stackturn_tasks::Next;

use super::round::DriftRound;
use crate::{
    Message,
    context::host::Trouble,
    db::drift::{Alert, IssueOwner},
    services::post::tell_pull,
};

pub(super) async fn publish(round: &mut DriftRound<'_>) -> Result<Next> {
    // The record does not wait for GitHub, and then gets the issue's number.
    keep_alert(round).await?;
    let Some(key) = &round.repo.github else { return Ok(Next::Done) };
    let next = keep_issue(round, key).await?;
    keep_alert(round).await?;
    send_replies(round, key).await?;
    Ok(next)
}

/// Trying again would only fill the stack's inbox, since its checks go on. Bad credentials stop those too.
fn will_last(error: &anyhow::Error) -> bool {
    ApiError::refusal(error).is_some_and(|status| status != 401)
}

async fn keep_alert(round: &DriftRound<'_>) -> Result<()> {
    let records = &round.engine.records;
    let alert = Alert::of(round.repo, round.stack, &round.record);
    if records.store.get::<Alert>(&round.id).await? == alert {
        return Ok(());
    }
    records.store.update(&round.id, |record| record.clone_from(&alert)).await?;
    if let Some(key) = &round.repo.github {
        for number in records.stack_record(round.repo, round.stack).await?.watchers {
            tell_pull(round.engine, key, number, Message::Drifted).await?;
        }
    }
    Ok(())
}

async fn keep_issue(round: &mut DriftRound<'_>, key: &RepoName) -> Result<Next> {
    let engine = round.engine;
    if !round.record.state.is_notable() && !round.record.issue.may_be_open {
        return Ok(Next::Done);
    }
    // Without a schedule, nothing would ever close an issue.
    let is_scheduled = engine.records.schedule(&round.id).await?.is_some();
    let link = round.record.run.as_ref().and_then(|run| engine.settings.run_link(run));
    let mut issue = render::no_longer_checked(&round.stack.id);
    if is_scheduled {
        issue = render::issue(&round.stack.id, &round.record.state, link.as_deref());
    }
    let mut wanted = digest([&issue.title, &issue.markdown]);
    let mut kept = String::new();
    // A job's issue is its only record, and must not be written again only because the link is another job's.
    if engine.job().is_some() {
        kept = render::Kept { stack: round.stack.clone(), state: round.record.state.clone() }.encode();
        wanted = digest([&kept]);
        kept.push(' ');
    }
    if wanted == round.record.issue.digest || !(issue.is_open || round.record.issue.may_be_open) {
        return Ok(Next::Done);
    }
    let (forge, name) = engine.github(key).await?;
    let pause = forge.pause_before_bulk_write(&name);
    if !pause.is_zero() && engine.job().is_none() && round.record.replies.is_empty() {
        return Ok(Next::After(pause));
    }
    round.record.issue.digest.clear();
    round.record.issue.may_be_open = true;
    round.save().await?;
    let marker = render::marker(&round.stack.key());
    let body = format!("{marker}{kept}-->\n{}", issue.markdown);
    let text = IssueText { title: issue.title, body, is_open: issue.is_open };
    match put_drift_issue(forge, &name, round.record.issue.number, &marker, &text).await {
        Ok(written) => note_written(round, key, written, &text, wanted).await?,
        // The next check tries again.
        Err(error) if will_last(&error) => {
            let text = format!("The drift of {} has no issue, which takes `issues: write`. {error:#}", round.stack.id);
            engine.report(Trouble::DriftIssue, &text);
        }
        Err(error) => return Err(error),
    }
    Ok(Next::Done)
}

async fn note_written(
    round: &mut DriftRound<'_>,
    key: &RepoName,
    written: Option<Issue>,
    text: &IssueText,
    digest: String,
) -> Result<()> {
    let shown = &mut round.record.issue;
    if let Some(written) = &written {
        let owner = IssueOwner { repo: round.repo.clone(), stack: round.stack.clone() };
        round.engine.records.store.create(&IssueOwner::id(key, written.number), &owner).await?;
        let awaiting = round.record.state.proposal();
        if awaiting.iter().any(|urn| !shown.awaiting_confirm.contains(urn)) {
            shown.awaiting_since = written.updated;
        }
        shown.awaiting_confirm = awaiting;
    }
    shown.number = written.map(|written| written.number);
    shown.may_be_open = text.is_open;
    shown.digest = digest;
    round.save().await
}

async fn send_replies(round: &mut DriftRound<'_>, key: &RepoName) -> Result<()> {
    let replies = std::mem::take(&mut round.record.replies);
    if let Some(number) = round.record.issue.number
        && !replies.is_empty()
    {
        let (forge, name) = round.engine.github(key).await?;
        // A job that is run again answers again.
        let job = round.engine.job().map_or("", |job| job.id());
        let replies = replies.into_iter().map(|(comment, markdown)| (format!("comment-{comment}{job}"), markdown));
        match crate::services::replies::send_once(forge, &name, number, replies.collect()).await {
            Err(error) if will_last(&error) => tracing::error!("a command on #{number} has no reply: {error:#}"),
            other => other?,
        }
    }
    round.save().await
}
