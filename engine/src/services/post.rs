//! Sending a message to a run or to a pull request.

use anyhow::Result;
use stackturn_core::{RepoName, RunId};
use stackturn_github::webhook::Event;

use crate::{
    Engine,
    messages::{Message, Subject},
};

/// Has the run's task look at it.
pub async fn wake_run(engine: &Engine, id: &RunId) -> Result<()> {
    engine.tasks.post(&Subject::Run(id.clone()), None).await
}

pub async fn tell_pull(engine: &Engine, repo: &RepoName, number: u64, message: Message) -> Result<()> {
    engine.tasks.post(&Subject::Pull(repo.clone(), number), Some(message)).await
}

/// Has a pull request read again, because a webhook about it may be late or lost.
pub async fn reread_pull(engine: &Engine, repo: &RepoName, number: u64) -> Result<()> {
    tell_pull(engine, repo, number, Message::Event(Event::Pull { number }, String::new())).await
}
