//! Which stacks read which, across all repositories.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use stackturn_core::{
    RunId, StackRef, Timestamp,
    outline::Address,
    record::{self, Record},
    run::Repo,
    stack_record::StackRecord,
    stale::Shift,
};

use super::Records;

/// One stack, as its state was last seen.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub repo: Repo,
    pub stack: StackRef,
    pub knowledge: Knowledge,
    /// The run that has last read or changed the state, and when.
    pub run: Option<RunId>,
    pub at: Timestamp,
    /// Set while a run is on its way to read the state.
    pub asked_at: Option<Timestamp>,
    pub address: Option<Address>,
    pub reads: BTreeSet<Address>,
    pub outputs: BTreeMap<String, String>,
    pub has_secret_outputs: bool,
    /// The last change to its outputs, for the readers that are found only later.
    pub shift: Option<Shift>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Knowledge {
    /// Its state has never been read, or has changed since.
    Unread,
    Read,
    /// With why.
    Unreadable(String),
}

impl Record for Node {
    const KIND: &'static str = "node";
    const LISTED: bool = true;
}

impl Node {
    /// It begins with the stack's name, by which a reference finds it.
    pub fn id_of(repo: &Repo, stack: &StackRef) -> String {
        format!("{} {}", stack.id, StackRecord::id(repo, stack))
    }

    pub fn id(&self) -> String {
        Self::id_of(&self.repo, &self.stack)
    }

    pub fn new(repo: &Repo, stack: &StackRef) -> Self {
        Self {
            repo: repo.clone(),
            stack: stack.clone(),
            knowledge: Knowledge::Unread,
            run: None,
            at: Timestamp::default(),
            asked_at: None,
            address: None,
            reads: BTreeSet::new(),
            outputs: BTreeMap::new(),
            has_secret_outputs: false,
            shift: None,
        }
    }

    /// Where the backend of `other` is not known, its name counts within its own repository.
    fn reads(&self, other: &Self) -> bool {
        match &other.address {
            Some(address) => self.reads.contains(address),
            None => self.repo.key() == other.repo.key() && self.reads.iter().any(|read| read.id == other.stack.id),
        }
    }

    /// As those who look at `repo` know it.
    pub fn name_in(&self, repo: &Repo) -> String {
        if self.repo.key() == repo.key() {
            self.stack.id.to_string()
        } else {
            format!("{} ({})", self.stack.id, self.repo.key())
        }
    }
}

/// The list of the nodes that have ever read a stack of this name. Each node says whether it still does.
fn edges(name: &str) -> String {
    format!("readers#{name}")
}

impl Records {
    pub async fn node(&self, repo: &Repo, stack: &StackRef) -> Result<Node> {
        Ok(self.store.get(&Node::id_of(repo, stack)).await?.unwrap_or_else(|| Node::new(repo, stack)))
    }

    pub async fn edit_node(
        &self,
        repo: &Repo,
        stack: &StackRef,
        mut change: impl FnMut(&mut Node) + Send,
    ) -> Result<Node> {
        let edit = |stored: &mut Option<Node>| {
            let node = stored.get_or_insert_with(|| Node::new(repo, stack));
            change(node);
            node.clone()
        };
        self.store.update(&Node::id_of(repo, stack), edit).await
    }

    /// Call it before the node says that it reads `read`.
    pub async fn add_edge(&self, reader: &Node, read: &Address) -> Result<()> {
        self.store.table.swap(&edges(read.id.as_str()), &reader.id(), None, Some(&record::encode(&()))).await.map(drop)
    }

    pub async fn readers_of(&self, node: &Node) -> Result<Vec<Node>> {
        let mut readers = Vec::new();
        for item in self.all_items(&edges(node.stack.id.as_str())).await? {
            let reader = self.store.get::<Node>(&item.key).await?;
            readers.extend(reader.filter(|reader| reader.reads(node) && reader.id() != node.id()));
        }
        Ok(readers)
    }

    pub async fn nodes_at(&self, address: &Address) -> Result<Vec<Node>> {
        let named = self.store.list::<Node>(&format!("{} ", address.id)).await?;
        Ok(named.into_iter().map(|(_, node)| node).filter(|node| node.address.as_ref() == Some(address)).collect())
    }

    /// Those that `node` reads.
    pub async fn read_by(&self, node: &Node) -> Result<Vec<Node>> {
        let mut found = Vec::new();
        for address in &node.reads {
            found.extend(self.nodes_at(address).await?);
        }
        Ok(found)
    }
}
