//! The inventory of resources, for the API and the dashboard.

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stackturn_core::{RunId, StackId};
use stackturn_engine::{
    Engine,
    db::{
        graph::Knowledge,
        resources::search::{Found, ResourceFilter},
    },
    services::graph::reading,
};

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ResourcePage {
    pub resources: Vec<Found>,
    /// Pass it as `after` for the next page. A page may be short or empty, and still have one.
    pub next: Option<String>,
    /// On the first page: how many stacks' states are still being read.
    pub unread: usize,
    /// On the first page: the stacks whose states could not be read.
    pub unreadable: Vec<Unreadable>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Unreadable {
    pub repo: String,
    pub stack: StackId,
    pub why: String,
    pub run: Option<RunId>,
}

/// `may_read` is asked with a repository's key and a stack.
pub async fn search(
    engine: &Engine,
    filter: &ResourceFilter,
    may_read: impl Fn(&str, &StackId) -> bool,
) -> Result<ResourcePage> {
    // Those that are read meanwhile must count as missing, so this comes first.
    let gaps = if filter.after.is_some() { reading::Gaps::default() } else { reading::gaps(engine, None).await? };
    let (resources, next) = engine.records.search_resources(filter, &may_read).await?;
    let mut unreadable = Vec::new();
    for node in gaps.unreadable.into_iter().filter(|node| may_read(&node.repo.key(), &node.stack.id)) {
        if let Knowledge::Unreadable(why) = node.knowledge {
            unreadable.push(Unreadable { repo: node.repo.key(), stack: node.stack.id, why, run: node.run });
        }
    }
    let unread = gaps.unread.iter().filter(|node| may_read(&node.repo.key(), &node.stack.id)).count();
    Ok(ResourcePage { resources, next, unread, unreadable })
}
