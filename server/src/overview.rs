//! Stacks and pools at a glance, for the API and the dashboard.

use anyhow::Result;
use schemars::JsonSchema;
use serde::Serialize;
use stackturn_core::{
    RunId, StackId,
    pools::{Pool, WorkerInfo},
    record,
    record::Record,
    stack_record::{Deploy, StackRecord},
    stale::Stale,
};
use stackturn_engine::context::Engine;
use stackturn_lock::{Occupant, Tables};
use stackturn_store::Range;

use crate::{drift, drift::DriftView};

const PAGE: usize = 50;

#[derive(Serialize, JsonSchema)]
pub struct StackView {
    pub id: String,
    pub repo: String,
    pub stack: StackId,
    pub dir: String,
    pub last_deploy: Option<Deploy>,
    /// Who holds the lock, or why that is not known.
    pub lock: Option<String>,
    /// The pull request that has claimed it.
    pub claim: Option<u64>,
    /// The pull request that was closed or unlocked, and whose change the stack still has.
    pub abandoned_by: Option<u64>,
    /// Set if an output that it reads has changed since its last deploy.
    pub stale: Option<Stale>,
    /// Its state-changing runs, in order.
    #[serde(rename = "lane")]
    pub queue: Vec<RunId>,
    /// Null for a stack that has no schedule and was never checked.
    pub drift: Option<DriftView>,
}

#[derive(Serialize, JsonSchema)]
pub struct StackPage {
    pub stacks: Vec<StackView>,
    /// Pass it as `after` for the next page.
    pub next: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct PoolView {
    pub pool: Pool,
    pub waiting: u64,
    pub dead_letters: u64,
    pub workers: Vec<WorkerInfo>,
}

/// A page of records, and the cursor of the next.
pub(crate) async fn stack_records(engine: &Engine, after: Option<&str>) -> Result<(Vec<StackRecord>, Option<String>)> {
    let items = engine
        .records
        .store
        .table
        .list(
            StackRecord::KIND,
            Range { after: after.filter(|after| !after.is_empty()), descending: false, limit: PAGE },
        )
        .await?;
    let next = items.last().filter(|_| items.len() == PAGE).map(|item| item.key.clone());
    Ok((items.iter().map(|item| record::decode(item.body.as_bytes())).collect::<Result<_>>()?, next))
}

/// Who has the stack's lock, as far as its last run has shown where that is.
pub(crate) async fn occupant(tables: &Tables, stack_record: &StackRecord) -> Result<Option<Occupant>> {
    let Some((block, id)) = &stack_record.lock else { return Ok(None) };
    tables.lock(block.as_ref(), id.clone()).await?.occupant().await
}

pub(crate) async fn stack_views(
    engine: &Engine,
    stack_records: Vec<StackRecord>,
    tables: &Tables,
) -> Result<Vec<StackView>> {
    let view = |stack_record: StackRecord| async move {
        let claim = engine.records.claim_on(&stack_record).await?;
        let lock = occupant(tables, &stack_record)
            .await
            .map_or(Some("unknown: the server cannot read the lock table".into()), |holder| {
                holder.map(|holder| holder.to_string())
            });
        let id = StackRecord::id(&stack_record.repo, &stack_record.stack);
        let repo = stack_record.repo.key();
        Ok(StackView {
            id,
            repo,
            drift: drift::view(engine, &stack_record).await?,
            stack: stack_record.stack.id,
            dir: stack_record.stack.dir,
            last_deploy: stack_record.last_deploy,
            lock,
            claim,
            abandoned_by: stack_record.changed_by.filter(|change| change.is_abandoned).map(|change| change.number),
            stale: stack_record.stale,
            queue: stack_record.queue,
        })
    };
    futures::future::try_join_all(stack_records.into_iter().map(view)).await
}

pub(crate) async fn pool_views(engine: &Engine) -> Result<Vec<PoolView>> {
    let live = engine.records.live_workers(engine.clock.now()).await?;
    let mut views = Vec::new();
    for pool in engine.settings.pools.all() {
        let depth = engine.queue.depth(&pool.name).await?;
        let workers = live.iter().filter(|worker| worker.pools.contains(&pool.name)).cloned().collect();
        views.push(PoolView { pool: pool.clone(), waiting: depth.waiting, dead_letters: depth.dead, workers });
    }
    Ok(views)
}
