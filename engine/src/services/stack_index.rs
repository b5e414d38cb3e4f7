//! When a repository's list of stacks is read again.

use anyhow::Result;
use stackturn_core::{run::Repo, stack_record::StackRecord};

use super::post::lasting;
use crate::{
    Engine, Records, Subject,
    context::sources::Access,
    db::stack_index::{Part, ReadFrom, part_id},
};

pub async fn read_soon(engine: &Engine, repo: &Repo) -> Result<()> {
    engine.tasks.post(&Subject::StackIndex(lasting(repo)), None).await
}

/// Has the repository read again if its default branch has moved.
pub async fn keep_current(engine: &Engine, access: &Access) -> Result<()> {
    let repo = &access.remote.repo;
    if engine.records.store.get(&repo.key()).await? == Some(ReadFrom(access.trusted.clone())) {
        return Ok(());
    }
    read_soon(engine, repo).await
}

/// Nothing is fetched from a URL that only a laptop has named.
pub async fn may_be_read(records: &Records, stack_record: &StackRecord) -> Result<bool> {
    let has_run_here =
        stack_record.repo.github.is_some() || stack_record.last_deploy.is_some() || stack_record.lock.is_some();
    Ok(has_run_here || records.store.get::<Part>(&part_id(&stack_record.repo, 0)).await?.is_some())
}
