//! The index of every stack's resources.
//!
//! A stack's resources are spread over parts by a digest of their names, so a deploy writes only the parts that it has
//! changed. Three short lists say in which stacks a search must look: by type, by name and by id.

pub mod search;

use std::collections::BTreeSet;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use stackturn_core::{StackRef, digest, outline::Resource, record};

use super::{Records, graph::Node};

/// On average, a part has between half as many and this many.
const IN_A_PART: usize = 200;
const AT_ONCE: usize = 64;
const TYPES: &str = "resource-types";
const NAMES: &str = "resource-names";

/// A stack's item in [`TYPES`].
#[derive(Serialize, Deserialize)]
struct Holder {
    repo: String,
    stack: StackRef,
    types: BTreeSet<String>,
}

fn parts_of(node: &str) -> String {
    format!("resources#{node}")
}

fn holders_of(id: &str) -> String {
    format!("resource-id#{}", &digest([id])[..32])
}

fn ids<'a>(resources: impl IntoIterator<Item = &'a Resource>) -> BTreeSet<String> {
    resources.into_iter().filter_map(|resource| resource.id.clone()).collect()
}

fn names(part: &[Resource]) -> String {
    part.iter().map(|resource| resource.name.as_str()).collect::<Vec<_>>().join("\n")
}

/// A stack keeps the parts that it has, so that one near a boundary is not spread anew at each deploy.
fn spread(resources: &[Resource], at_least: usize) -> Vec<Vec<Resource>> {
    if resources.is_empty() {
        return Vec::new();
    }
    let mut parts = vec![Vec::new(); resources.len().div_ceil(IN_A_PART).max(at_least).next_power_of_two()];
    for resource in resources {
        let number =
            usize::from_str_radix(&digest([&resource.kind, &resource.name])[..6], 16).expect("a digest is hex");
        let count = parts.len();
        parts[number % count].push(resource.clone());
    }
    for part in &mut parts {
        part.sort();
    }
    parts
}

impl Records {
    async fn stored_parts(&self, node: &str) -> Result<Vec<Vec<Resource>>> {
        self.all_items(&parts_of(node)).await?.iter().map(|item| record::decode(item.body.as_bytes())).collect()
    }

    /// Writes `body`, or deletes for `None`, unless the item is so already.
    async fn set_item(&self, partition: &str, key: &str, body: Option<String>) -> Result<()> {
        loop {
            let stored = self.store.table.get(partition, key).await?;
            if stored.as_ref().map(|item| &item.body) == body.as_ref() {
                return Ok(());
            }
            self.store
                .table
                .swap(partition, key, stored.as_ref().map(|item| item.stamp.as_str()), body.as_deref())
                .await?;
        }
    }

    /// The parts come last, since a repeat after a crash finds out from them what is left to do.
    pub async fn index_resources(&self, node: &Node, resources: &[Resource]) -> Result<()> {
        let key = &node.id();
        let old = self.stored_parts(key).await?;
        let new = spread(resources, old.len());
        if old == new {
            return Ok(());
        }
        let old_ids = ids(old.iter().flatten());
        let new_ids = ids(resources);
        let listed = &record::encode(&());
        let add = async |id: String| self.store.table.swap(&holders_of(&id), key, None, Some(listed)).await.map(drop);
        futures::stream::iter(&new_ids - &old_ids).map(Ok).try_for_each_concurrent(AT_ONCE, add).await?;
        let remove = async |id: String| self.unlist(&holders_of(&id), key).await;
        futures::stream::iter(&old_ids - &new_ids).map(Ok).try_for_each_concurrent(AT_ONCE, remove).await?;

        let types = resources.iter().map(|resource| resource.kind.clone()).collect();
        let holder = Holder { repo: node.repo.key(), stack: node.stack.clone(), types };
        self.set_item(TYPES, key, (!resources.is_empty()).then(|| record::encode(&holder))).await?;

        // A crash must leave no gap in their numbers.
        for number in (0..new.len()).chain((new.len()..old.len()).rev()) {
            let part = new.get(number);
            if part != old.get(number) {
                self.set_item(NAMES, &format!("{key} {number:05}"), part.map(|part| record::encode(&names(part))))
                    .await?;
                self.set_item(&parts_of(key), &format!("{number:05}"), part.map(record::encode)).await?;
            }
        }
        Ok(())
    }
}
