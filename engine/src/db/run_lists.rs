//! Lists of runs by time: all of them, and by repository, pull request, stack and status. No query reads more than
//! a bounded number of entries, however many runs there are.

use anyhow::Result;
use serde::Deserialize;
use stackturn_core::{
    RunId, Timestamp, record,
    run::{Op, Outcome, Run, blob_folder},
};
use stackturn_store::Range;

use crate::Records;

pub const ALL: &str = "runs";
const ACTIVE: &str = "runs#status=active";
/// With several filters, a page may come back short, with a cursor, after this many entries.
const MAX_READ: usize = 400;

#[derive(Debug, Clone, Default, Deserialize, schemars::JsonSchema)]
pub struct Filter {
    /// `owner/name`, or the URL of a repository elsewhere.
    pub repo: Option<String>,
    /// A pull request's number. It needs `repo`.
    pub pull: Option<u64>,
    /// `project/stack`.
    pub stack: Option<String>,
    /// `active`, or an outcome such as `failed`.
    pub status: Option<String>,
    pub op: Option<Op>,
    /// The `next` of the page before.
    pub after: Option<String>,
    /// At most 100. Default: 30.
    pub limit: Option<usize>,
}

fn entry(run: &Run) -> String {
    format!("{}-{}", run.created.sort_key(), run.id)
}

fn id_of(entry: &str) -> Option<RunId> {
    entry.split_once('-')?.1.parse().ok()
}

pub fn pull_list(repo: &str, number: u64) -> String {
    format!("runs#pull={}#{number}", repo.to_lowercase())
}

pub fn repo_list(repo: &str) -> String {
    format!("runs#repo={}", repo.to_lowercase())
}

pub fn stack_list(stack: &str) -> String {
    format!("runs#stack={stack}")
}

pub fn status_list(status: &str) -> String {
    format!("runs#status={status}")
}

fn partitions(run: &Run) -> Vec<String> {
    let repo = run.source.repo.key();
    let pulls = run.pulls.iter().map(|number| pull_list(&repo, *number));
    pulls.chain([repo_list(&repo), stack_list(run.stack.id.as_str()), ALL.into()]).collect()
}

/// A stretch of some lists, newest first.
pub struct Search {
    pub lists: Vec<String>,
    /// A cursor, or the start of a key.
    pub after: Option<String>,
    pub since: Timestamp,
    pub limit: usize,
}

impl Filter {
    /// The narrowest list that holds every match.
    fn partition(&self) -> String {
        match (&self.repo, self.pull, &self.stack, &self.status) {
            (Some(repo), Some(number), ..) => pull_list(repo, number),
            (.., Some(status)) if status == "active" => ACTIVE.into(),
            (_, _, Some(stack), _) => stack_list(stack),
            (.., Some(status)) => status_list(status),
            (Some(repo), ..) => repo_list(repo),
            _ => ALL.into(),
        }
    }

    fn matches(&self, run: &Run) -> bool {
        self.repo.as_ref().is_none_or(|repo| repo.eq_ignore_ascii_case(&run.source.repo.key()))
            && self.pull.is_none_or(|number| run.pulls.contains(&number))
            && self.stack.as_ref().is_none_or(|stack| stack == run.stack.id.as_str())
            && self.op.is_none_or(|op| op == run.op())
            && self.status.as_ref().is_none_or(|status| status == run.outcome().map_or("active", Outcome::name))
    }
}

impl Records {
    async fn list_in(&self, run: &Run, partitions: Vec<String>) -> Result<()> {
        let key = entry(run);
        let body = record::encode(&());
        let writes = partitions.iter().map(|partition| self.store.table.swap(partition, &key, None, Some(&body)));
        futures::future::try_join_all(writes).await.map(drop)
    }

    pub async fn unlist(&self, partition: &str, key: &str) -> Result<()> {
        if let Some(item) = self.store.table.get(partition, key).await? {
            self.store.table.swap(partition, key, Some(&item.stamp), None).await?;
        }
        Ok(())
    }

    pub async fn index(&self, run: &Run) -> Result<()> {
        self.list_in(run, [partitions(run), vec![ACTIVE.into()]].concat()).await
    }

    pub async fn index_pulls(&self, run: &Run) -> Result<()> {
        self.list_in(run, partitions(run)).await
    }

    pub async fn index_ending(&self, run: &Run) -> Result<()> {
        // A run that ended before it was admitted is in no list yet, and a merge may have gained pull requests.
        let rest = if run.timeline.is_empty() || run.pulls.len() > 1 { partitions(run) } else { Vec::new() };
        self.list_in(run, [rest, vec![status_list(run.status())]].concat()).await?;
        self.unlist(ACTIVE, &entry(run)).await
    }

    /// Newest first, and the cursor of the next page.
    pub async fn list_runs(&self, filter: &Filter) -> Result<(Vec<Run>, Option<String>)> {
        let mut filter = filter.clone();
        if let Some(name) = &filter.repo {
            filter.repo = Some(self.key_for_filter(name).await?);
        }
        let search = Search {
            lists: vec![filter.partition()],
            after: filter.after.clone().filter(|after| !after.is_empty()),
            since: Timestamp::default(),
            limit: filter.limit.unwrap_or(30).clamp(1, 100),
        };
        self.search_runs(search, |run| filter.matches(run)).await
    }

    pub async fn search_runs(
        &self,
        search: Search,
        matches: impl Fn(&Run) -> bool,
    ) -> Result<(Vec<Run>, Option<String>)> {
        let Search { lists, mut after, since, limit } = search;
        let mut found = Vec::new();
        for _ in 0..MAX_READ.div_ceil(limit + 1) {
            let entries = self.newest_items(&lists, after.as_deref(), limit + 1).await?;
            for run in self.runs(entries.iter().filter_map(|entry| id_of(&entry.key)).collect()).await? {
                if run.created < since {
                    return Ok((found, None));
                }
                // They would crowd out what people look for. The inventory links to one that has failed.
                if run.is_upkeep() || !matches(&run) {
                    continue;
                }
                if found.len() == limit {
                    let next = found.last().map(entry);
                    return Ok((found, next));
                }
                found.push(run);
            }
            if entries.len() <= limit {
                return Ok((found, None));
            }
            after = entries.last().map(|entry| entry.key.clone());
        }
        Ok((found, after))
    }

    pub async fn oldest_active(&self) -> Result<Vec<Run>> {
        let entries = self.store.table.list(ACTIVE, Range { after: None, descending: false, limit: MAX_READ }).await?;
        self.runs(entries.iter().filter_map(|entry| id_of(&entry.key)).collect()).await
    }

    /// A page of runs, oldest first, and the cursor of the next.
    pub async fn oldest_runs(&self, after: Option<&str>) -> Result<(Vec<Run>, Option<String>)> {
        let entries = self.store.table.list(ALL, Range { after, descending: false, limit: MAX_READ }).await?;
        let runs = self.runs(entries.iter().filter_map(|entry| id_of(&entry.key)).collect()).await?;
        Ok((runs, entries.last().filter(|_| entries.len() == MAX_READ).map(|entry| entry.key.clone())))
    }

    /// Deletes a batch of runs that began before `cutoff`, with their logs. True if there may be more.
    pub async fn expire_runs(&self, cutoff: Timestamp) -> Result<bool> {
        const BATCH: usize = 200;
        let cutoff = cutoff.sort_key();
        let mut after = None;
        let mut deleted = 0;
        // Runs that must stay may fill whole pages.
        while deleted < BATCH {
            let page =
                self.store.table.list(ALL, Range { after: after.as_deref(), descending: false, limit: BATCH }).await?;
            for item in &page {
                if item.key >= cutoff {
                    return Ok(false);
                }
                if self.expire(&item.key).await? {
                    deleted += 1;
                }
            }
            if page.len() < BATCH {
                return Ok(false);
            }
            after = page.last().map(|item| item.key.clone());
        }
        Ok(true)
    }

    /// False for a run that has not ended and been announced.
    async fn expire(&self, entry: &str) -> Result<bool> {
        if let Some(run) = self.run_if_any(id_of(entry).as_ref()).await? {
            if !run.announced {
                return Ok(false);
            }

            self.store.blobs.delete_folder(&blob_folder(&run.id)).await?;
            let by_status = [ACTIVE.into(), status_list("interrupted"), status_list(run.status())];
            for partition in partitions(&run).iter().chain(&by_status).filter(|partition| *partition != ALL) {
                self.unlist(partition, entry).await?;
            }
            self.store.remove::<Run>(run.id.as_str()).await?;
        }
        self.unlist(ALL, entry).await?;
        Ok(true)
    }
}
