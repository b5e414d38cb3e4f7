//! Sending a message to a run or to a pull request.

use anyhow::Result;
use stackturn_core::{RepoName, RunId, StackRef, run::Repo};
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

/// Has the repository's promotions looked at.
pub async fn wake_promotions(engine: &Engine, repo: &Repo) -> Result<()> {
    engine.tasks.post(&Subject::Promotions(lasting(repo)), None).await
}

/// Has a stale stack looked at.
pub async fn wake_reader(engine: &Engine, repo: &Repo, stack: &StackRef) -> Result<()> {
    engine.tasks.post(&Subject::Stale(lasting(repo), stack.clone()), None).await
}

/// For a task's subject, which never changes, as a GitHub repository's URL can.
pub fn lasting(repo: &Repo) -> Repo {
    let url = if repo.github.is_some() { String::new() } else { repo.url.clone() };
    Repo { url, github: repo.github.clone() }
}
