//! A pull request's board: its stacks, their runs, and what GitHub has been told.
//!
//! Each round first decides and saves, and only then starts runs and writes to GitHub. So a crash at any point
//! leaves either no trace of a decision or a complete one.

mod approve;
mod audit;
mod command;
mod deploy;
mod leaving;
mod merge_group;
mod merged;
mod news;
mod open;
mod pending;
mod previews;
mod publish;
mod record;
mod replies;
mod reviews;
mod snapshot;
mod view;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
pub(crate) use merge_group::reconcile_merge_group;
use open::OpenBoard;
use record::Board;
use stackturn_core::{RepoName, StackRef, gates::PullState, review_stacks::ReviewStacks, run::PullId};
use stackturn_github::webhook::Event;
use stackturn_tasks::Next;

use crate::{Coordinator, Message, Records};

pub(crate) async fn reconcile_pull(
    server: &Coordinator,
    repo: &RepoName,
    number: u64,
    inbox: &[Message],
) -> Result<Next> {
    let mut open = OpenBoard::load(server, repo, Board::id(repo, number), number).await?;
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
        (Next::Done, Some(_)) => Next::After(server.settings.lease / 3),
        (next, _) => next,
    })
}

async fn read_all(open: &mut OpenBoard<'_>, inbox: &[Message]) -> Result<()> {
    open.act().await?;
    for message in inbox {
        open.board.shown.source_digest.clear();
        read(open, message).await?;
        open.act().await?;
    }
    look_again(open).await?;
    reviews::advance(open).await?;
    leaving::settle(open).await
}

/// Just after a webhook, GitHub's API may still give the state from before it.
async fn look_again(open: &mut OpenBoard<'_>) -> Result<()> {
    let Some(revision) = open.board.look_again else { return Ok(()) };
    let key = format!("heard {}", Board::id(open.repo, open.number));
    let waited = open.server.tasks.staleness.unchanged_for(key, revision.to_string()).unwrap_or_default();
    if waited >= open.server.settings.lease / 3 {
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
        Message::Event(Event::Command { said, .. }, _) => command::answer(open, said).await,
        Message::Event(Event::Rerun { by, commit, .. }, delivery) => previews::rerun(open, by, commit, delivery).await,
        Message::Outdated { stack, by } => news::outdated(open, stack, by).await,
        Message::Freed(stack) => news::freed(open, stack).await,
        Message::Deploys(runs) => news::deploys(open, runs).await,
        Message::NotDeployed(why) => {
            news::not_deployed(&mut open.board, why);
            Ok(())
        }
        Message::Notice { key, sentence } => {
            if open.board.first_time(key) {
                open.board.announce(sentence);
            }
            Ok(())
        }
        Message::Started { title, run } => {
            news::started(&mut open.board, title, run);
            Ok(())
        }
        Message::Review { key, by, line } => reviews::obey_dashboard(open, key, by, line).await,
        Message::TemplatesChanged => reviews::reread_templates(open).await,
        // Any message has the comment made anew.
        _ => Ok(()),
    }
}

/// The StackReferences that the last previews of these pull requests saw.
pub(crate) async fn previewed_references(
    records: &Records,
    repo: &RepoName,
    pulls: &[u64],
) -> Result<BTreeMap<StackRef, BTreeSet<String>>> {
    let mut references = BTreeMap::new();
    for number in pulls {
        let board: Board = records.store.get(&Board::id(repo, number)).await?.unwrap_or_default();
        for run in records.runs(board.previews()).await? {
            let report = records.report(&run).await?.unwrap_or_default();
            references.insert(run.stack, report.references);
        }
    }
    Ok(references)
}

/// As of our last look.
pub(crate) async fn is_closed(records: &Records, id: &PullId) -> Result<bool> {
    let board: Board = records.store.get(&Board::id(&id.repo, id.number)).await?.unwrap_or_default();
    Ok(board.pull.is_some_and(|pull| pull.state != PullState::Open))
}

pub(crate) async fn review_stacks(records: &Records, repo: &RepoName, number: u64) -> Result<ReviewStacks> {
    let board: Board = records.store.get(&Board::id(repo, number)).await?.unwrap_or_default();
    Ok(board.reviews.all)
}
