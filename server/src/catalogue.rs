//! The stacks that each default branch has, so that the dashboard can list those that have never run without asking git.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use stackturn_core::{
    CommitSha, Fault, StackRef, freeze::Freeze, health::Standing, lane::Lane, record::Record, run::Repo,
};
use stackturn_github::ApiError;
use stackturn_tasks::Next;

use crate::{Coordinator, Records, Subject, runs::index::Filter, sources::Access, stacks};

/// It keeps a part far below DynamoDB's item limit.
const STACKS_IN_A_PART: usize = 100;

/// A repository that has been read has at least one.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Part {
    pub repo: Repo,
    pub stacks: Vec<Listed>,
}

impl Record for Part {
    const KIND: &'static str = "catalogue";
    const LISTED: bool = true;
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Listed {
    /// The name of its lane.
    pub stack: StackRef,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub freeze: Vec<Freeze>,
}

/// The commit that a repository's parts were last read from.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct ReadFrom(CommitSha);

impl Record for ReadFrom {
    const KIND: &'static str = "catalogue-commit";
}

pub(crate) async fn read_soon(server: &Coordinator, repo: &Repo) -> Result<()> {
    // A task's subject never changes, and a GitHub repository's URL can.
    let url = if repo.github.is_some() { String::new() } else { repo.url.clone() };
    server.tasks.post(&Subject::Catalogue(Repo { url, github: repo.github.clone() }), None).await
}

/// Has the repository read again if its default branch has moved.
pub(crate) async fn keep_current(server: &Coordinator, access: &Access) -> Result<()> {
    let repo = &access.remote.repo;
    if server.records.store.get(&repo.key()).await? == Some(ReadFrom(access.trusted.clone())) {
        return Ok(());
    }
    read_soon(server, repo).await
}

/// Nothing is fetched from a URL that only a laptop has named.
pub(crate) async fn may_be_read(records: &Records, lane: &Lane) -> Result<bool> {
    let has_run_here = lane.repo.github.is_some() || lane.last_deploy.is_some() || lane.lock.is_some();
    Ok(has_run_here || records.store.get::<Part>(&part_id(&lane.repo, 0)).await?.is_some())
}

pub(crate) async fn reconcile(server: &Coordinator, repo: &Repo) -> Result<Next> {
    let records = &server.records;
    for lane in records.lanes(repo, "").await?.iter().filter(|lane| lane.standing.is_none()) {
        learn_standing(records, lane).await?;
    }
    let why = match read(server, repo).await.map_err(Fault::from) {
        Ok(()) => return Ok(Next::Done),
        Err(Fault::User(problem)) => problem.cause,
        // The next push or submission tries again.
        Err(Fault::Transient(error)) if repo.github.is_none() || ApiError::refusal(&error).is_some() => {
            format!("{error:#}")
        }
        Err(Fault::Transient(error)) => return Err(error),
    };
    tracing::warn!("the dashboard's list of the stacks in {} stays as it is: {why}", repo.key());
    records.store.create(&part_id(repo, 0), &Part { repo: repo.clone(), stacks: Vec::new() }).await?;
    Ok(Next::Done)
}

async fn read(server: &Coordinator, repo: &Repo) -> Result<()> {
    let access = server.access_to(repo).await?;
    let survey = stacks::survey(server, &access, &stacks::query(&stacks::source_at(&access, &access.trusted))).await?;
    let mut listed = Vec::new();
    for stack in &survey.stacks {
        listed.push(Listed { stack: stack.identity(), freeze: stack.settings.freeze.clone() });
    }
    server.records.store_catalogue(&access.remote.repo, &listed).await?;
    server.records.store.update(&repo.key(), |record| *record = Some(ReadFrom(access.trusted.clone()))).await
}

/// For a lane of version 0.1.0, which did not remember how its stack's runs had ended.
async fn learn_standing(records: &Records, lane: &Lane) -> Result<()> {
    let filter = Filter {
        repo: Some(lane.repo.key()),
        stack: Some(lane.stack.id.to_string()),
        limit: Some(100),
        ..Filter::default()
    };
    let mut runs = records.list_runs(&filter).await?.0;
    runs.retain(|run| run.stack == lane.stack && run.op.changes_state());
    runs.sort_by_key(|run| run.ended);
    let mut standing = Standing::default();
    for run in &runs {
        standing.note(run, records.report(run).await?.as_ref());
    }
    records.edit_lane(&lane.repo, &lane.stack, |lane| _ = lane.standing.get_or_insert(standing.clone())).await
}

fn part_id(repo: &Repo, number: usize) -> String {
    format!("{} {number:05}", repo.key())
}

impl Records {
    pub async fn store_catalogue(&self, repo: &Repo, listed: &[Listed]) -> Result<()> {
        let mut old = self.store.list::<Part>(&format!("{} ", repo.key())).await?;
        let mut chunks: Vec<_> = listed.chunks(STACKS_IN_A_PART).collect();
        if chunks.is_empty() {
            chunks.push(&[]);
        }
        for (number, chunk) in chunks.iter().enumerate() {
            let part = Part { repo: repo.clone(), stacks: chunk.to_vec() };
            if old.get(number).is_none_or(|(_, stored)| *stored != part) {
                self.store.update(&part_id(repo, number), |record| *record = Some(part.clone())).await?;
            }
        }
        for (id, _) in old.drain(..).skip(chunks.len()) {
            self.store.remove::<Part>(&id).await?;
        }
        Ok(())
    }
}
