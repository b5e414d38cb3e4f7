//! Every record in the store, and the ways to find it. This file has runs, reports, stacks, claims and workers.

pub mod audit;
pub mod deploys;
pub mod drift;
pub mod freezes;
pub mod graph;
pub mod heads;
pub mod logs;
pub mod names;
pub mod outbox;
pub mod pull_readers;
pub mod pull_request;
pub mod resources;
pub mod review_index;
pub mod run_lists;
pub mod stack_index;

use stackturn_core::deploys::PastDeploy;
use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt};
use stackturn_core::{
    RepoName, RunId, StackId, StackRef, Timestamp,
    claims::Claims,
    policy::Accepted,
    pools::WorkerInfo,
    report::Report,
    run::{Repo, Run},
    stack_record::StackRecord,
};
use stackturn_store::{Item, Range, Store};

/// For a store that starts empty: puts into it what GitHub has kept, the first time that the engine asks.
#[async_trait]
pub trait Recall: Send + Sync {
    async fn recall_stack(&self, stack: &StackRef) -> Result<()>;
    async fn recall_pull(&self, number: u64) -> Result<()>;
    /// These are read afresh each time.
    async fn accepted(&self, stack: &StackId) -> Result<Accepted>;
    /// Newest first, and read afresh too.
    async fn deploys(&self, stack: &StackId) -> Result<Vec<PastDeploy>>;
}

pub struct Records {
    pub store: Store,
    pub recall: Option<Arc<dyn Recall>>,
}

impl Records {
    /// The newest `limit` items of all the lists that are older than `after`. Their keys begin with a time.
    pub async fn newest_items(&self, lists: &[String], after: Option<&str>, limit: usize) -> Result<Vec<Item>> {
        let reads = lists.iter().map(|list| self.store.table.list(list, Range { after, descending: true, limit }));
        let mut items = futures::future::try_join_all(reads).await?.concat();
        items.sort_by(|a, b| b.key.cmp(&a.key));
        items.dedup_by(|a, b| a.key == b.key);
        items.truncate(limit);
        Ok(items)
    }

    pub async fn all_items(&self, partition: &str) -> Result<Vec<Item>> {
        const PAGE: usize = 1000;
        let mut items: Vec<Item> = Vec::new();
        loop {
            let after = items.last().map(|item| item.key.as_str());
            let page = self.store.table.list(partition, Range { after, descending: false, limit: PAGE }).await?;
            let is_last = page.len() < PAGE;
            items.extend(page);
            if is_last {
                return Ok(items);
            }
        }
    }

    pub async fn run(&self, id: &RunId) -> Result<Option<Run>> {
        self.store.get(id.as_str()).await
    }

    pub async fn run_if_any(&self, id: Option<&RunId>) -> Result<Option<Run>> {
        match id {
            Some(id) => self.run(id).await,
            None => Ok(None),
        }
    }

    /// Those of `ids` that are still stored, in order.
    pub async fn runs(&self, ids: Vec<RunId>) -> Result<Vec<Run>> {
        let reads = futures::stream::iter(ids).map(|id| async move { self.run(&id).await });
        Ok(reads.buffered(16).try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
    }

    pub async fn edit_run(&self, id: &RunId, mut change: impl FnMut(&mut Run) + Send) -> Result<Run> {
        let edit = |run: &mut Run| {
            change(run);
            run.clone()
        };
        self.store.edit(id.as_str(), edit).await?.with_context(|| format!("there is no run {id}"))
    }

    pub async fn report(&self, run: &Run) -> Result<Option<Report>> {
        match run.report_path() {
            Some(path) => self.store.get_json(&path).await,
            None => Ok(None),
        }
    }

    async fn recall_stack(&self, stack: &StackRef) -> Result<()> {
        match &self.recall {
            Some(recall) => recall.recall_stack(stack).await,
            None => Ok(()),
        }
    }

    pub async fn stack_record(&self, repo: &Repo, stack: &StackRef) -> Result<StackRecord> {
        self.recall_stack(stack).await?;
        Ok(self.store.get(&StackRecord::id(repo, stack)).await?.unwrap_or_else(|| StackRecord::new(repo, stack)))
    }

    /// The repository's records whose stacks' names start with `prefix`.
    pub async fn stack_records(&self, repo: &Repo, prefix: &str) -> Result<Vec<StackRecord>> {
        let found = self.store.list::<StackRecord>(&format!("{} {prefix}", repo.key())).await?;
        Ok(found.into_iter().map(|(_, stack_record)| stack_record).collect())
    }

    pub async fn edit_stack_record<T>(
        &self,
        repo: &Repo,
        stack: &StackRef,
        mut change: impl FnMut(&mut StackRecord) -> T + Send,
    ) -> Result<T> {
        self.recall_stack(stack).await?;
        self.store
            .update(&StackRecord::id(repo, stack), |stack_record| {
                change(stack_record.get_or_insert_with(|| StackRecord::new(repo, stack)))
            })
            .await
    }

    pub async fn claims(&self, repo: &RepoName) -> Result<Claims> {
        Ok(self.store.get(&repo.lower_case()).await?.unwrap_or_default())
    }

    pub async fn newest_merge_run(&self, stack_record: &StackRecord) -> Result<Option<Run>> {
        self.run_if_any(stack_record.newest_merge.as_ref().map(|merge| &merge.run)).await
    }

    /// The pull request that has claimed the record's stack.
    pub async fn claim_on(&self, stack_record: &StackRecord) -> Result<Option<u64>> {
        let Some(repo) = &stack_record.repo.github else { return Ok(None) };
        Ok(self.claims(repo).await?.holder(&stack_record.stack))
    }

    pub async fn edit_claims<T>(&self, repo: &RepoName, mut change: impl FnMut(&mut Claims) -> T + Send) -> Result<T> {
        let change = |record: &mut Option<Claims>| {
            let mut claims = record.take().unwrap_or_default();
            let result = change(&mut claims);
            *record = (claims != Claims::default()).then_some(claims);
            result
        };
        self.store.update(&repo.lower_case(), change).await
    }

    pub async fn accepted(&self, repo: &Repo, stack: &StackRef) -> Result<Accepted> {
        if let Some(recall) = &self.recall {
            return recall.accepted(&stack.id).await;
        }
        Ok(self.store.get(&StackRecord::id(repo, stack)).await?.unwrap_or_default())
    }

    pub async fn live_workers(&self, now: Timestamp) -> Result<Vec<WorkerInfo>> {
        let workers = self.store.list::<WorkerInfo>("").await?;
        Ok(workers.into_iter().map(|(_, worker)| worker).filter(|worker| worker.is_live(now)).collect())
    }
}
