//! Tells GitHub and the pull requests where a stack's drift stands. While that stays the same, GitHub is asked nothing.

use anyhow::Result;
use stackturn_core::{RepoName, digest, render::drift as render};
use stackturn_github::{ApiError, Issue, IssueText, put_drift_issue};
use stackturn_tasks::Next;

use super::round::OpenDrift;
use crate::{
    Message,
    context::host::Trouble,
    db::drift::{Alert, IssueOwner},
    services::post::tell_pull,
};

pub(super) async fn publish(open: &mut OpenDrift<'_>) -> Result<Next> {
    // The record does not wait for GitHub, and then gets the issue's number.
    keep_alert(open).await?;
    let Some(key) = &open.repo.github else { return Ok(Next::Done) };
    let next = keep_issue(open, key).await?;
    keep_alert(open).await?;
    send_replies(open, key).await?;
    Ok(next)
}

/// Trying again would only fill the stack's inbox, since its checks go on. Bad credentials stop those too.
fn will_last(error: &anyhow::Error) -> bool {
    ApiError::refusal(error).is_some_and(|status| status != 401)
}

async fn keep_alert(open: &OpenDrift<'_>) -> Result<()> {
    let records = &open.engine.records;
    let alert = Alert::of(open.repo, open.stack, &open.board);
    if records.store.get::<Alert>(&open.id).await? == alert {
        return Ok(());
    }
    records.store.update(&open.id, |record| record.clone_from(&alert)).await?;
    if let Some(key) = &open.repo.github {
        for number in records.lane(open.repo, open.stack).await?.watchers {
            tell_pull(open.engine, key, number, Message::Drifted).await?;
        }
    }
    Ok(())
}

async fn keep_issue(open: &mut OpenDrift<'_>, key: &RepoName) -> Result<Next> {
    let engine = open.engine;
    if !open.board.state.is_news() && !open.board.issue.may_be_open {
        return Ok(Next::Done);
    }
    // Without a schedule, nothing would ever close an issue.
    let is_scheduled = engine.records.schedule(&open.id).await?.is_some();
    let link = open.board.run.as_ref().and_then(|run| engine.settings.run_link(run));
    let mut issue = render::no_longer_checked(&open.stack.id);
    if is_scheduled {
        issue = render::issue(&open.stack.id, &open.board.state, link.as_deref());
    }
    let mut wanted = digest([&issue.title, &issue.markdown]);
    let mut kept = String::new();
    // A job's issue is its only record, and must not be written again only because the link is another job's.
    if engine.job().is_some() {
        kept = render::Kept { stack: open.stack.clone(), state: open.board.state.clone() }.encode();
        wanted = digest([&kept]);
        kept.push(' ');
    }
    if wanted == open.board.issue.digest || !(issue.is_open || open.board.issue.may_be_open) {
        return Ok(Next::Done);
    }
    let (forge, name) = engine.github(key).await?;
    let pause = forge.pause_before_bulk_write(&name);
    if !pause.is_zero() && engine.job().is_none() && open.board.replies.is_empty() {
        return Ok(Next::After(pause));
    }
    open.board.issue.digest.clear();
    open.board.issue.may_be_open = true;
    open.save().await?;
    let marker = render::marker(&open.stack.key());
    let body = format!("{marker}{kept}-->\n{}", issue.markdown);
    let text = IssueText { title: issue.title, body, is_open: issue.is_open };
    match put_drift_issue(forge, &name, open.board.issue.number, &marker, &text).await {
        Ok(written) => note_written(open, key, written, &text, wanted).await?,
        // The next check tries again.
        Err(error) if will_last(&error) => {
            let text = format!("The drift of {} has no issue, which takes `issues: write`. {error:#}", open.stack.id);
            engine.report(Trouble::DriftIssue, &text);
        }
        Err(error) => return Err(error),
    }
    Ok(Next::Done)
}

async fn note_written(
    open: &mut OpenDrift<'_>,
    key: &RepoName,
    written: Option<Issue>,
    text: &IssueText,
    digest: String,
) -> Result<()> {
    let shown = &mut open.board.issue;
    if let Some(written) = &written {
        let owner = IssueOwner { repo: open.repo.clone(), stack: open.stack.clone() };
        open.engine.records.store.create(&IssueOwner::id(key, written.number), &owner).await?;
        let awaiting = open.board.state.awaiting_confirm();
        if awaiting.iter().any(|urn| !shown.awaiting_confirm.contains(urn)) {
            shown.awaiting_since = written.updated;
        }
        shown.awaiting_confirm = awaiting;
    }
    shown.number = written.map(|written| written.number);
    shown.may_be_open = text.is_open;
    shown.digest = digest;
    open.save().await
}

async fn send_replies(open: &mut OpenDrift<'_>, key: &RepoName) -> Result<()> {
    let replies = std::mem::take(&mut open.board.replies);
    if let Some(number) = open.board.issue.number
        && !replies.is_empty()
    {
        let (forge, name) = open.engine.github(key).await?;
        // A job that is run again answers again.
        let job = open.engine.job().map_or("", |job| job.id());
        let replies = replies.into_iter().map(|(comment, markdown)| (format!("comment-{comment}{job}"), markdown));
        match crate::services::replies::send_once(forge, &name, number, replies.collect()).await {
            Err(error) if will_last(&error) => tracing::error!("a command on #{number} has no reply: {error:#}"),
            other => other?,
        }
    }
    open.save().await
}
