//! Finding resources in the index.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stackturn_core::{Problem, StackId, outline::Resource, pattern::Pattern, record};

use super::{Holder, NAMES, Records, TYPES, holders_of};

/// A page may come back short, with a cursor, after this many resources have been read.
const MAX_READ: usize = 50_000;

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct ResourceFilter {
    /// A glob, such as `aws:s3/*`.
    #[serde(rename = "type")]
    pub kind: Option<String>,
    /// A glob.
    pub name: Option<String>,
    /// A whole id.
    pub id: Option<String>,
    /// `project/stack`, a stack's name or a glob.
    pub stack: Option<String>,
    /// The `next` of the page before.
    pub after: Option<String>,
    /// At most 1,000. Default: 100.
    pub limit: Option<usize>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Found {
    pub repo: String,
    pub stack: StackId,
    pub dir: String,
    #[serde(flatten)]
    pub resource: Resource,
}

fn glob(text: Option<&String>) -> Result<Option<Pattern>, Problem> {
    text.map(|text| Pattern::resource(text)).transpose()
}

fn matches(glob: Option<&Pattern>, text: &str) -> bool {
    glob.is_none_or(|glob| glob.is_match(text))
}

/// The stack to start at, and how many of its matches have been given already.
fn read_cursor(after: Option<&String>) -> Result<(&str, usize), Problem> {
    let Some(after) = after else { return Ok(("", 0)) };
    let read = after.split_once(' ').and_then(|(skipped, node)| Some((node, skipped.parse().ok()?)));
    read.ok_or_else(|| Problem::usage(format!("`{after}` is not a cursor"), "Give the `next` of the page before."))
}

impl Records {
    /// By the ids of their nodes.
    async fn holders(&self, id: Option<&String>) -> Result<BTreeMap<String, Holder>> {
        let mut items = Vec::new();
        match id {
            Some(id) => {
                for listed in self.all_items(&holders_of(id)).await? {
                    items.extend(self.store.table.get(TYPES, &listed.key).await?);
                }
            }
            None => items = self.all_items(TYPES).await?,
        }
        items.into_iter().map(|item| Ok((item.key, record::decode(item.body.as_bytes())?))).collect()
    }

    async fn nodes_with_name(&self, name: &Pattern) -> Result<BTreeSet<String>> {
        let mut nodes = BTreeSet::new();
        for item in self.all_items(NAMES).await? {
            let names: String = record::decode(item.body.as_bytes())?;
            if names.split('\n').any(|one| name.is_match(one)) {
                nodes.extend(item.key.rsplit_once(' ').map(|(node, _)| node.to_owned()));
            }
        }
        Ok(nodes)
    }

    /// By stack, type and name, and the cursor of the next page. `may_read` is asked with a repository's key and a stack.
    pub async fn search_resources(
        &self,
        filter: &ResourceFilter,
        may_read: impl Fn(&str, &StackId) -> bool,
    ) -> Result<(Vec<Found>, Option<String>)> {
        let kind = glob(filter.kind.as_ref())?;
        let name = glob(filter.name.as_ref())?;
        let stack = filter.stack.as_deref().map(Pattern::stack).transpose()?;
        let (first, skipped) = read_cursor(filter.after.as_ref())?;
        let limit = filter.limit.unwrap_or(100).clamp(1, 1000);

        let mut holders = self.holders(filter.id.as_ref()).await?;
        holders.retain(|node, holder| {
            node.as_str() >= first
                && may_read(&holder.repo, &holder.stack.id)
                && matches(stack.as_ref(), holder.stack.id.as_str())
                && holder.types.iter().any(|one| matches(kind.as_ref(), one))
        });
        if let Some(name) = name.as_ref().filter(|_| holders.len() > 10) {
            let named = self.nodes_with_name(name).await?;
            holders.retain(|node, _| named.contains(node));
        }

        let mut found = Vec::new();
        let mut read = 0;
        for (node, holder) in holders {
            if read >= MAX_READ {
                return Ok((found, Some(format!("0 {node}"))));
            }
            let mut resources = self.stored_parts(&node).await?.concat();
            read += resources.len();
            resources.retain(|resource| {
                (filter.id.is_none() || filter.id == resource.id)
                    && matches(kind.as_ref(), &resource.kind)
                    && matches(name.as_ref(), &resource.name)
            });
            resources.sort();
            for (place, resource) in resources.into_iter().enumerate().skip(if node == first { skipped } else { 0 }) {
                if found.len() == limit {
                    return Ok((found, Some(format!("{place} {node}"))));
                }
                found.push(Found {
                    repo: holder.repo.clone(),
                    stack: holder.stack.id.clone(),
                    dir: holder.stack.dir.clone(),
                    resource,
                });
            }
        }
        Ok((found, None))
    }
}
