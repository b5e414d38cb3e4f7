//! Durable work. A task is a subject's inbox, and it exists for as long as the subject needs attention. One server
//! at a time works on it, under a lease, and its messages go only once they have been dealt with.

mod schedule;

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::{Mutex, PoisonError},
    time::Duration,
};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use stackturn_core::{CommitSha, RepoName, RunId, StackRef, record::Record};
use stackturn_github::{ApiError, webhook::Event};
use stackturn_lock::random_id;
use tokio::{sync::mpsc, time::Instant};

use crate::Coordinator;

const MAX_INBOX: usize = 60;
/// GitHub's refusals, such as 404 for a deleted repository, are tried this often. Outages are tried for ever.
const MAX_REFUSALS: u32 = 12;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    Delivery(String, RepoName),
    Pull(RepoName, u64),
    MergeGroup(RepoName, CommitSha),
    Branch(RepoName, String),
    Run(RunId),
    Chores,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Message {
    /// With the delivery's id.
    Event(Event, String),
    /// Another run has changed the stack, so previews of it are out of date.
    Outdated { stack: StackRef, by: RunId },
    /// A claim that refused this pull request's `up` is gone.
    Freed(StackRef),
    /// Its merge is being deployed by these runs.
    Deploys(Vec<RunId>),
    /// Its merge cannot be deployed, for this reason.
    NotDeployed(String),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Task {
    subject: Subject,
    inbox: Vec<Message>,
    /// Posted to since the last round began.
    woken: bool,
    /// The round in progress, and its heartbeat.
    holder: Option<(String, u64)>,
    /// The last round, and the pause that it asked for.
    round: String,
    pause: Duration,
    failures: u32,
}

impl Record for Task {
    const KIND: &'static str = "task";
    const LISTED: bool = true;
}

/// What a handler wants next.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Next {
    Done,
    After(Duration),
}

impl Subject {
    fn key(&self) -> String {
        let key = match self {
            Self::Delivery(id, _) => format!("delivery {id}"),
            Self::Pull(repo, number) => format!("pull {repo}#{number}"),
            Self::MergeGroup(repo, head) => format!("group {repo}@{head}"),
            Self::Branch(repo, branch) => return format!("branch {} {branch}", repo.as_str().to_lowercase()),
            Self::Run(id) => format!("run {id}"),
            Self::Chores => "chores".into(),
        };
        key.to_lowercase()
    }
}

impl Task {
    fn new(subject: &Subject, inbox: Vec<Message>) -> Self {
        Self {
            subject: subject.clone(),
            inbox,
            woken: true,
            holder: None,
            round: String::new(),
            pause: Duration::ZERO,
            failures: 0,
        }
    }
}

/// This process's part in the work: wake-up calls, and how long things have stayed the same by its own timer.
pub struct Mailroom {
    wake: mpsc::UnboundedSender<String>,
    calls: tokio::sync::Mutex<mpsc::UnboundedReceiver<String>>,
    seen: Mutex<HashMap<String, Sighting>>,
}

struct Sighting {
    value: String,
    first: Instant,
    last: Instant,
}

impl Default for Mailroom {
    fn default() -> Self {
        let (wake, calls) = mpsc::unbounded_channel();
        Self { wake, calls: calls.into(), seen: Mutex::default() }
    }
}

impl Mailroom {
    /// Has this process take up the subject's task now.
    pub(crate) fn call(&self, subject: &Subject) {
        let _ = self.wake.send(subject.key());
    }

    /// For how long `key` has had `value`, or `None` if that is news. No other machine's clock is involved.
    pub(crate) fn unchanged_for(&self, key: String, value: String) -> Option<Duration> {
        let (mut seen, now) = (self.seen.lock().unwrap_or_else(PoisonError::into_inner), Instant::now());
        if let Some(sighting) = seen.get_mut(&key).filter(|sighting| sighting.value == value) {
            sighting.last = now;
            return Some(now - sighting.first);
        }
        seen.insert(key, Sighting { value, first: now, last: now });
        None
    }

    pub(crate) fn forget(&self, key: &str) {
        self.seen.lock().unwrap_or_else(PoisonError::into_inner).remove(key);
    }

    fn forget_old(&self) {
        self.seen
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .retain(|_, sighting| sighting.last.elapsed().as_secs() < 900);
    }
}

impl Coordinator {
    /// Once this returns, the subject will be attended to, whatever crashes.
    pub async fn post(&self, subject: &Subject, message: Option<Message>) -> Result<()> {
        self.post_quietly(subject, message).await?;
        self.mailroom.call(subject);
        Ok(())
    }

    /// The same, but the task waits for a call or for the sweeper.
    pub(crate) async fn post_quietly(&self, subject: &Subject, message: Option<Message>) -> Result<()> {
        let key = subject.key();
        let is_new = matches!(subject, Subject::Delivery(..))
            && self.store.create(&key, &Task::new(subject, message.iter().cloned().collect())).await?;
        if !is_new {
            let append = |task: &mut Option<Task>| {
                let task = task.get_or_insert_with(|| Task::new(subject, Vec::new()));
                // A message that a round has in hand may already have been dealt with.
                let message = message
                    .as_ref()
                    .filter(|message| !task.inbox.contains(message) || (task.holder.is_some() && !task.woken));
                ensure!(message.is_none() || task.inbox.len() < MAX_INBOX, "the inbox of {key} is full");
                task.inbox.extend(message.cloned());
                task.woken = true;
                Ok(())
            };
            self.store.update(&key, append).await??;
        }
        Ok(())
    }

    /// One round on a task, unless another server has it. `lapsed` is a holder that has gone quiet.
    async fn attend(&self, key: &str, lapsed: Option<(String, u64)>) -> Result<Next> {
        let round = random_id();
        let is_ours = |task: &Task| task.holder.as_ref().is_some_and(|(holder, _)| *holder == round);
        let take = |task: &mut Task| {
            if task.holder.is_none() || task.holder == lapsed {
                (task.holder, task.woken) = (Some((round.clone(), 0)), false);
            }
            is_ours(task).then(|| task.clone())
        };
        let Some(task) = self.store.edit(key, take).await?.flatten() else { return Ok(Next::Done) };
        let heartbeat = async {
            loop {
                tokio::time::sleep(self.settings.lease / 4).await;
                let beat = |task: &mut Task| {
                    task.holder.as_mut().filter(|(holder, _)| *holder == round).map(|(_, beat)| *beat += 1)
                };
                if matches!(self.store.edit(key, beat).await, Ok(None | Some(None))) {
                    return Err::<Infallible, _>(anyhow::anyhow!("another server took over {key}"));
                }
            }
        };
        let result = tokio::select! {
            biased;
            Err(lost) = heartbeat => return Err(lost),
            result = self.handle(&task.subject, &task.inbox) => result,
        };
        let (next, handled, failures) = match result {
            Ok(next) => (next, task.inbox.len(), 0),
            Err(error) if task.failures >= MAX_REFUSALS && ApiError::refusal(&error).is_some() => {
                tracing::error!(task = key, "giving up: {error:#}");
                (Next::Done, task.inbox.len(), 0)
            }
            Err(error) => {
                tracing::warn!(task = key, "will try again: {error:#}");
                let asked = error.downcast_ref::<ApiError>().and_then(|error| error.retry_after);
                let backoff = Duration::from_millis(250 << task.failures.min(10)).min(self.settings.lease * 2);
                (Next::After(asked.unwrap_or(backoff)), 0, task.failures + 1)
            }
        };
        let finish = |record: &mut Option<Task>| {
            let Some(task) = record.as_mut().filter(|task| is_ours(task)) else { return next };
            task.inbox.drain(..handled);
            let next = if task.woken && failures == 0 { Next::After(Duration::ZERO) } else { next };
            match next {
                Next::Done => *record = None,
                Next::After(pause) => {
                    (task.holder, task.round, task.pause, task.failures) = (None, round.clone(), pause, failures)
                }
            }
            next
        };
        self.store.update(key, finish).await
    }

    async fn handle(&self, subject: &Subject, inbox: &[Message]) -> Result<Next> {
        match subject {
            Subject::Delivery(_, repo) => self.route(repo, inbox).await,
            Subject::Pull(repo, number) => self.tend_pull(repo, *number, inbox).await,
            Subject::MergeGroup(repo, head) => self.tend_merge_group(repo, head, inbox).await,
            Subject::Branch(repo, branch) => self.tend_branch(repo, branch, inbox).await,
            Subject::Run(id) => self.tend_run(id).await,
            Subject::Chores => self.do_chores().await,
        }
    }
}
