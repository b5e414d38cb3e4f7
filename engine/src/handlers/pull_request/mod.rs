//! A pull request's board: its stacks, their runs, and what GitHub has been told.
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
mod merge_group;
mod merged;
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

use crate::{Engine, Message, db::pull_request::Board};
use round::OpenBoard;

pub(crate) use merge_group::reconcile_merge_group;

pub(crate) async fn reconcile_pull(engine: &Engine, repo: &RepoName, number: u64, inbox: &[Message]) -> Result<Next> {
    let mut open = OpenBoard::load(engine, repo, Board::id(repo, number), number).await?;
    if engine.job().is_some() {
        return reconcile_in_job(&mut open, inbox).await;
    }
    let stall = read_all(&mut open, inbox).await.err();
    if stall.is_some() {
        open.undo();
        if let Err(error) = command::answer_while_stalled(&mut open, inbox).await {
            tracing::warn!("{error:#}");
            open.undo();
        }
    }
    let published = publish::publish(&mut open).await;
    if let Some(error) = stall {
        return Err(error);
    }
    let mut next = published?;
    // Only once the results are out, so that it delays none. The base's preview may have ended already.
    if next == Next::Done && pending::preview_bases(&mut open).await? {
        next = publish::publish(&mut open).await?;
    }
    Ok(match (next, open.board.look_again) {
        (Next::Done, Some(_)) => Next::After(engine.settings.lease / 3),
        (next, _) => next,
    })
}

/// The job itself tells GitHub, from a [`summary::Summary`].
async fn reconcile_in_job(open: &mut OpenBoard<'_>, inbox: &[Message]) -> Result<Next> {
    read_all(open, inbox).await?;
    let runs = open.engine.records.runs(open.board.runs()).await?;
    if runs.iter().all(|run| run.ending().is_some()) {
        pending::preview_bases(open).await?;
    }
    Ok(Next::Done)
}

async fn read_all(open: &mut OpenBoard<'_>, inbox: &[Message]) -> Result<()> {
    open.act().await?;
    for message in inbox {
        open.board.shown.source_digest.clear();
        Box::pin(read(open, message)).await?;
        open.act().await?;
    }
    look_again(open).await?;
    reviews::advance(open).await?;
    cleanup::settle(open).await
}

/// Just after a webhook, GitHub's API may still give the state from before it.
async fn look_again(open: &mut OpenBoard<'_>) -> Result<()> {
    let Some(revision) = open.board.look_again else { return Ok(()) };
    let key = format!("heard {}", Board::id(open.repo, open.number));
    let waited = open.engine.tasks.staleness.unchanged_for(key, revision.to_string()).unwrap_or_default();
    if waited >= open.engine.settings.lease / 3 {
        open.board.look_again = None;
        previews::sync(open).await?;
        open.act().await?;
    }
    Ok(())
}

async fn read(open: &mut OpenBoard<'_>, message: &Message) -> Result<()> {
    match message {
        Message::Event(Event::Pull { .. }, _) => {
            open.board.look_again = Some(open.board.revision);
            previews::sync(open).await.map(drop)
        }
        Message::Event(Event::Command { said, .. }, _) => Box::pin(command::answer(open, said)).await,
        Message::Event(Event::Rerun { by, commit, .. }, delivery) => previews::rerun(open, by, commit, delivery).await,
        Message::Preview(head) => previews::for_event(open, head.as_ref()).await,
        Message::Outdated { stack, by } => deploy_events::outdated(open, stack, by).await,
        Message::Freed(stack) => deploy_events::freed(open, stack).await,
        Message::Deploys(runs) => deploy_events::deploys(open, runs).await,
        Message::NotDeployed(why) => {
            deploy_events::not_deployed(&mut open.board, why);
            Ok(())
        }
        Message::Notice { key, sentence } => {
            if open.board.first_time(key) {
                open.board.announce(sentence);
            }
            Ok(())
        }
        Message::Started { title, run } => {
            deploy_events::started(&mut open.board, title, run);
            Ok(())
        }
        Message::Review { key, by, line } => reviews::obey_dashboard(open, key, by, line).await,
        Message::TemplatesChanged => reviews::reread_templates(open).await,
        // Any message has the comment made anew.
        _ => Ok(()),
    }
}
