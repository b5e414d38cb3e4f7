//! A pull request's record: its stacks, their runs, and what GitHub has been told.
//!
//! Each round first decides and saves, and only then starts runs and writes to GitHub. So a crash at any point
//! leaves either no trace of a decision or a complete one.

mod approve;
mod asked;
pub(crate) mod audit;
mod cleanup;
mod command;
mod deploy;
pub(crate) mod deploy_events;
mod gate_notes;
mod gates;
mod merge_group;
mod merged;
mod offers;
mod pending;
pub(crate) mod previews;
mod publish;
mod replies;
mod reviews;
mod round;
mod snapshot;
pub mod summary;
mod view;

use anyhow::Result;
use stackturn_core::RepoName;
use stackturn_github::webhook::Event;
use stackturn_tasks::Next;

use crate::{Engine, Message, db::pull_request::PullRecord};
use round::PullRound;

pub(crate) use merge_group::reconcile_merge_group;

pub(crate) async fn reconcile_pull(engine: &Engine, repo: &RepoName, number: u64, inbox: &[Message]) -> Result<Next> {
    let mut round = PullRound::load(engine, repo, PullRecord::id(repo, number), number).await?;
    if engine.job().is_some() {
        return reconcile_in_job(&mut round, inbox).await;
    }
    let stall = read_all(&mut round, inbox).await.err();
    if stall.is_some() {
        round.undo();
        if let Err(error) = command::answer_while_stalled(&mut round, inbox).await {
            tracing::warn!("{error:#}");
            round.undo();
        }
    }
    let published = publish::publish(&mut round).await;
    if let Some(error) = stall {
        return Err(error);
    }
    let mut next = published?;
    // Only once the results are out, so that it delays none. The base's preview may have ended already.
    if next == Next::Done && pending::preview_bases(&mut round).await? {
        next = publish::publish(&mut round).await?;
    }
    Ok(match (next, round.record.look_again) {
        (Next::Done, Some(_)) => Next::After(engine.settings.lease / 3),
        (next, _) => next,
    })
}

/// The job itself tells GitHub, from a [`summary::Summary`].
async fn reconcile_in_job(round: &mut PullRound<'_>, inbox: &[Message]) -> Result<Next> {
    read_all(round, inbox).await?;
    let runs = round.engine.records.runs(round.record.runs()).await?;
    if runs.iter().all(|run| run.ending().is_some()) {
        pending::preview_bases(round).await?;
    }
    Ok(Next::Done)
}

async fn read_all(round: &mut PullRound<'_>, inbox: &[Message]) -> Result<()> {
    round.act().await?;
    for message in inbox {
        round.record.shown.source_digest.clear();
        Box::pin(read(round, message)).await?;
        round.act().await?;
    }
    look_again(round).await?;
    reviews::advance(round).await?;
    cleanup::settle(round).await
}

/// Just after a webhook, GitHub's API may still give the state from before it.
async fn look_again(round: &mut PullRound<'_>) -> Result<()> {
    let Some(revision) = round.record.look_again else { return Ok(()) };
    let key = format!("heard {}", PullRecord::id(round.repo, round.number));
    let waited = round.engine.tasks.staleness.unchanged_for(key, revision.to_string()).unwrap_or_default();
    if waited >= round.engine.settings.lease / 3 {
        round.record.look_again = None;
        previews::sync(round).await?;
        round.act().await?;
    }
    Ok(())
}

async fn read(round: &mut PullRound<'_>, message: &Message) -> Result<()> {
    match message {
        Message::Event(Event::Pull { .. }, _) => {
            round.record.look_again = Some(round.record.revision);
            previews::sync(round).await.map(drop)
        }
        Message::Event(Event::Command { comment, .. }, _) => Box::pin(command::answer(round, comment)).await,
        Message::Event(Event::Rerun { by, commit, .. }, delivery) => previews::rerun(round, by, commit, delivery).await,
        Message::Preview(head) => previews::for_event(round, head.as_ref()).await,
        Message::Outdated { stack, by } => deploy_events::outdated(round, stack, by).await,
        Message::Freed(stack) => deploy_events::freed(round, stack).await,
        Message::Deploys(runs) => deploy_events::deploys(round, runs).await,
        Message::NotDeployed(why) => {
            deploy_events::not_deployed(&mut round.record, why);
            Ok(())
        }
        Message::Notice { key, sentence } => {
            if round.record.first_time(key) {
                round.record.announce(sentence);
            }
            Ok(())
        }
        Message::Started { title, run } => {
            deploy_events::started(&mut round.record, title, run);
            Ok(())
        }
        Message::Review { key, by, line } => reviews::obey_dashboard(round, key, by, line).await,
        Message::Unlocked { stack, by } => {
            round.record.unlocked_by.insert(stack.key(), by.clone());
            Ok(())
        }
        Message::TemplatesChanged => reviews::reread_templates(round).await,
        // Any message has the comment made anew.
        _ => Ok(()),
    }
}
