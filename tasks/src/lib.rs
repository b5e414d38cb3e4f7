//! Durable work. A task is a subject's inbox, and it exists for as long as the subject needs attention. One server
//! at a time works on it, under a lease, and its messages go only once they have been dealt with.

mod alone;
mod round;
mod schedule;
mod staleness;
mod task;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use async_trait::async_trait;
use serde::{Serialize, de::DeserializeOwned};
use stackturn_store::Store;
use tokio::sync::{Mutex, mpsc};

use task::Task;

pub use staleness::StalenessTracker;

/// What a task is about.
pub trait Subject: Clone + PartialEq + Serialize + DeserializeOwned + Send + Sync + 'static {
    type Message: Clone + PartialEq + Serialize + DeserializeOwned + Send + Sync;

    fn key(&self) -> String;

    /// Each group has slots of its own, so that one group's slow rounds never delay another's.
    fn group(&self) -> String;

    /// Whether its task is unlikely to exist when it is posted to, so that reading it first would waste a call.
    fn is_usually_new(&self) -> bool;
}

#[async_trait]
pub trait Handler<S: Subject>: Sync {
    /// Must be safe to repeat.
    async fn handle(&self, subject: &S, inbox: &[S::Message]) -> Result<Next, Failure>;

    /// Told once of a message that is dropped because handling it panics.
    async fn dropped(&self, subject: &S, message: &S::Message) -> Result<()>;
}

/// What a handler wants next.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Next {
    Done,
    After(Duration),
}

/// A round that keeps its messages.
#[derive(Debug)]
pub struct Failure {
    pub error: anyhow::Error,
    pub retry: Retry,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Retry {
    /// An outage, which is tried for ever.
    Soon,
    After(Duration),
    /// A refusal, which lasts until a person mends something, and may last for good.
    Slowly,
}

/// A task's place in the schedule.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Key {
    id: String,
    group: String,
}

impl Key {
    fn of(subject: &impl Subject) -> Self {
        Self { id: subject.key(), group: subject.group() }
    }
}

/// This process's way to post to tasks and to work on them.
#[derive(Clone)]
pub struct Tasks {
    store: Store,
    lease: Duration,
    wake: mpsc::UnboundedSender<Key>,
    calls: Arc<Mutex<mpsc::UnboundedReceiver<Key>>>,
    /// When each task is next due, for [`Self::work_until_idle`].
    timers: Arc<std::sync::Mutex<BTreeMap<Key, tokio::time::Instant>>>,
    pub staleness: Arc<StalenessTracker>,
}

impl Tasks {
    pub fn new(store: Store, lease: Duration) -> Self {
        let (wake, calls) = mpsc::unbounded_channel();
        Self { store, lease, wake, calls: Arc::new(calls.into()), timers: Arc::default(), staleness: Arc::default() }
    }

    /// Once this returns, the subject will be attended to, whatever crashes.
    pub async fn post<S: Subject>(&self, subject: &S, message: Option<S::Message>) -> Result<()> {
        self.post_quietly(subject, message).await?;
        self.wake(subject);
        Ok(())
    }

    /// The same, but the task waits for [`Self::wake`] or for the sweeper.
    pub async fn post_quietly<S: Subject>(&self, subject: &S, message: Option<S::Message>) -> Result<()> {
        let key = subject.key();
        if subject.is_usually_new() {
            let mut task = Task::new(subject);
            task.post(message.as_ref());
            if self.store.create(&key, &task).await? {
                return Ok(());
            }
        }
        let post = |task: &mut Option<Task<S>>| task.get_or_insert_with(|| Task::new(subject)).post(message.as_ref());
        ensure!(self.store.update(&key, post).await?, "the inbox of {key} is full");
        Ok(())
    }

    /// Has this process take up the subject's task now.
    pub fn wake(&self, subject: &impl Subject) {
        let _ = self.wake.send(Key::of(subject));
    }
}
