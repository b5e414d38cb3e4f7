//! A pull request's board: its stacks, their runs, and what GitHub has been told.
//!
//! Each round first decides and saves, and only then starts runs and writes to GitHub. So a crash at any point
//! leaves either no trace of a decision or a complete one.

mod command;
mod deploy;
mod merge_group;
mod publish;
mod replies;
mod sync;
mod view;

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use stackturn_core::{
    CommitSha, RepoName, RunId, StackRef, Timestamp,
    gates::{PullRequest, PullState},
    record::Record,
    render::text::prose,
    run::{Ending, PullId},
};
use stackturn_github::webhook::Event;

use crate::{
    Coordinator,
    tasks::{Message, Next},
};

/// Far more than a webhook's redelivery can lag behind. Beyond it, runs' ids still keep a command from repeating.
const REMEMBERED: usize = 300;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Board {
    revision: u64,
    /// As last read.
    pull: Option<PullRequest>,
    /// Counts the heads that it has had.
    generation: u64,
    /// The commit of a fork that someone with write access has named.
    vouched: Option<CommitSha>,
    /// For a merge group, the commit that it is built on.
    group_base: Option<CommitSha>,
    entries: Vec<Entry>,
    notes: Vec<String>,
    errors: Vec<String>,
    /// When the comment first showed each run's result, by GitHub's clock.
    published: BTreeMap<RunId, Timestamp>,
    handled: Vec<String>,
    /// Decided, and still to be done.
    to_start: Vec<RunId>,
    to_stop: Vec<(RunId, Ending)>,
    requests: Vec<Request>,
    replies: Vec<Reply>,
    shown: Shown,
}

impl Record for Board {
    const KIND: &'static str = "board";
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Entry {
    stack: StackRef,
    reason: String,
    /// Why it has no preview, and whether that holds up the check.
    idle: Option<(String, bool)>,
    preview: Option<RunId>,
    /// The preview replaces one that a deploy outdated.
    outdated: bool,
    /// Its last state change, and whether a preview has been started since.
    change: Option<RunId>,
    previewed_since: bool,
}

/// A command or a merge that gets a reply once its runs have ended.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Request {
    key: String,
    title: String,
    runs: Vec<RunId>,
    /// Stacks that it left out, and why.
    left_out: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Reply {
    key: String,
    markdown: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Shown {
    comment: Option<u64>,
    comment_digest: String,
    /// The check that is in progress.
    check: Option<(CommitSha, u64)>,
    check_digest: String,
    /// Progress edits since something new began, and the time of the last.
    edits: u32,
    edited: Timestamp,
}

/// One round on one board.
struct Session<'a> {
    server: &'a Coordinator,
    repo: &'a RepoName,
    id: String,
    number: u64,
    board: Board,
    saved: Board,
}

impl Board {
    fn entry(&mut self, stack: &StackRef, reason: &str) -> &mut Entry {
        let place = self.entries.iter().position(|entry| entry.stack == *stack).unwrap_or(self.entries.len());
        if place == self.entries.len() {
            let (stack, reason) = (stack.clone(), reason.to_owned());
            self.entries.push(Entry {
                stack,
                reason,
                idle: None,
                preview: None,
                outdated: false,
                change: None,
                previewed_since: false,
            });
        }
        &mut self.entries[place]
    }

    /// True the first time.
    fn first_time(&mut self, key: &str) -> bool {
        let is_new = !self.handled.iter().any(|handled| handled == key);
        if is_new {
            self.handled.drain(..self.handled.len().saturating_sub(REMEMBERED));
            self.handled.push(key.to_owned());
        }
        is_new
    }

    fn reply(&mut self, key: &str, markdown: String) {
        self.replies.push(Reply { key: key.to_owned(), markdown });
    }

    fn set_change(&mut self, stack: &StackRef, reason: &str, run: &RunId) {
        let entry = self.entry(stack, reason);
        (entry.change, entry.previewed_since) = (Some(run.clone()), false);
        self.shown.edits = 0;
    }
}

fn board_id(repo: &RepoName, name: impl std::fmt::Display) -> String {
    format!("{}#{name}", repo.as_str().to_lowercase())
}

impl<'a> Session<'a> {
    async fn open(server: &'a Coordinator, repo: &'a RepoName, id: String, number: u64) -> Result<Self> {
        let board: Board = server.store.get(&id).await?.unwrap_or_default();
        Ok(Self { server, repo, id, number, saved: board.clone(), board })
    }

    /// Fails if another server has written meanwhile, which happens only when this one has lost its lease.
    async fn save(&mut self) -> Result<()> {
        if self.board == self.saved {
            return Ok(());
        }
        let (board, read) = (&mut self.board, self.saved.revision);
        board.revision = read + 1;
        let write = |stored: &mut Option<Board>| {
            let unchanged = stored.as_ref().map_or(0, |stored| stored.revision) == read;
            if unchanged {
                *stored = Some(board.clone());
            }
            stored.as_ref() == Some(board)
        };
        ensure!(self.server.store.update(&self.id, write).await?, "another server changed {}", self.id);
        self.saved = self.board.clone();
        Ok(())
    }

    /// Saves what was decided, then does it.
    async fn act(&mut self) -> Result<()> {
        self.save().await?;
        for (id, ending) in std::mem::take(&mut self.board.to_stop) {
            self.server.stop_run(&id, ending).await?;
        }
        for id in std::mem::take(&mut self.board.to_start) {
            self.server.start(&id).await?;
        }
        self.save().await
    }

    async fn read(&mut self, message: &Message) -> Result<()> {
        match message {
            Message::Event(Event::Pull { .. }, _) => self.sync().await.map(drop),
            Message::Event(Event::Command { said, .. }, _) => self.command(said).await,
            Message::Event(Event::Rerun { by, commit, .. }, delivery) => self.rerun(by, commit, delivery).await,
            Message::Event(..) => Ok(()),
            Message::Outdated { stack, by } => self.outdated(stack, by).await,
            Message::Freed(stack) => self.freed(stack).await,
            Message::Deploys(runs) => self.deploys(runs).await,
            Message::NotDeployed(why) => {
                let key = stackturn_core::digest([why])[..16].to_owned();
                if self.board.first_time(&key) {
                    self.board.reply(&key, format!("❌ This merge could not be deployed in full. {}", prose(why)));
                }
                Ok(())
            }
        }
    }
}

impl Coordinator {
    pub(crate) async fn tend_pull(&self, repo: &RepoName, number: u64, inbox: &[Message]) -> Result<Next> {
        let mut session = Session::open(self, repo, board_id(repo, number), number).await?;
        session.act().await?;
        for message in inbox {
            session.read(message).await?;
            session.act().await?;
        }
        session.publish().await
    }

    /// The StackReferences that the last previews of these pull requests saw.
    pub(crate) async fn previewed_references(
        &self,
        repo: &RepoName,
        pulls: &[u64],
    ) -> Result<BTreeMap<StackRef, Vec<String>>> {
        let mut references = BTreeMap::new();
        for number in pulls {
            let board: Board = self.store.get(&board_id(repo, number)).await?.unwrap_or_default();
            for run in self.runs(board.entries.into_iter().filter_map(|entry| entry.preview).collect()).await? {
                references.insert(
                    run.stack.clone(),
                    self.report(&run).await?.unwrap_or_default().references.into_iter().collect(),
                );
            }
        }
        Ok(references)
    }

    /// Those of `pulls` that were closed when we last looked. It asks GitHub nothing.
    pub async fn closed_pulls(&self, pulls: &[PullId]) -> Result<Vec<PullId>> {
        let mut closed = Vec::new();
        for id in pulls {
            let board: Board = self.store.get(&board_id(&id.repo, id.number)).await?.unwrap_or_default();
            if board.pull.is_some_and(|pull| pull.state != PullState::Open) {
                closed.push(id.clone());
            }
        }
        Ok(closed)
    }
}
