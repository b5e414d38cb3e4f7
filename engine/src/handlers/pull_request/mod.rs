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
mod imports;
mod merge_group;
mod merged;
mod offers;
mod pending;
pub(crate) mod previews;
mod publish;
mod reader_results;
mod readers;
mod replies;
mod reviews;
mod round;
mod snapshot;
mod state;
pub mod summary;
mod view;

use anyhow::Result;
use futures::{FutureExt, future::BoxFuture};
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
    let mut stall = read_all(&mut round, inbox).await.err();
    if stall.is_none() {
        stall = Box::pin(readers::find(&mut round)).await.err();
    }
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
    if Box::pin(readers::find(round)).await? {
        return Ok(Next::After(round.engine.settings.lease / 30));
    }
    let runs = round.engine.records.runs([round.record.runs(), round.record.reader_previews()].concat()).await?;
    if runs.iter().all(|run| run.ending().is_some()) {
        pending::preview_bases(round).await?;
    }
    Ok(Next::Done)
}

async fn read_all(round: &mut PullRound<'_>, inbox: &[Message]) -> Result<()> {
    round.act().await?;
    // A command may depend on them.
    if !inbox.is_empty() {
        Box::pin(readers::find(round)).await?;
    }
    for message in inbox {
        round.record.shown.source_digest.clear();
        read(round, message).await?;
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

/// An `async fn` would take the room of all these steps on the stack, for as long as one of them runs.
fn read<'a>(round: &'a mut PullRound<'_>, message: &'a Message) -> BoxFuture<'a, Result<()>> {
    match message {
        Message::Event(Event::Pull { .. }, _) => {
            round.record.look_again = Some(round.record.revision);
            return previews::sync(round).map(|pull| pull.map(drop)).boxed();
        }
        Message::Event(Event::Command { comment, .. }, _) => return command::answer(round, comment).boxed(),
        Message::Event(Event::Rerun { by, commit, .. }, delivery) => {
            return previews::rerun(round, by, commit, delivery).boxed();
        }
        Message::Preview(head) => return previews::for_event(round, head.as_ref()).boxed(),
        Message::Outdated { stack, by } => return deploy_events::outdated(round, stack, by).boxed(),
        Message::Freed(stack) => return deploy_events::freed(round, stack).boxed(),
        Message::Deploys(runs) => return deploy_events::deploys(round, runs).boxed(),
        Message::Review { key, by, line } => return reviews::obey_dashboard(round, key, by, line).boxed(),
        Message::TemplatesChanged => return reviews::reread_templates(round).boxed(),
        Message::NotDeployed(why) => deploy_events::not_deployed(&mut round.record, why),
        Message::Notice { key, sentence } if round.record.first_time(key) => round.record.announce(sentence),
        Message::Started { title, run } => deploy_events::started(&mut round.record, title, run),
        Message::Unlocked { stack, by } => {
            round.record.unlocked_by.insert(stack.key(), by.clone());
        }
        // Any message has the comment made anew.
        _ => {}
    }
    std::future::ready(Ok(())).boxed()
}
