//! The store of a workflow's job, which ends with the process.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use anyhow::Result;
use async_trait::async_trait;

use crate::{Blobs, Item, Range, Store, Table};

#[derive(Default)]
struct Memory(Mutex<Contents>);

#[derive(Default)]
struct Contents {
    /// By partition, and then by key.
    items: BTreeMap<String, BTreeMap<String, Item>>,
    writes: u64,
    blobs: BTreeMap<String, Vec<u8>>,
}

impl Store {
    pub fn in_memory() -> Self {
        let memory = Arc::new(Memory::default());
        Self { table: memory.clone(), blobs: memory }
    }
}

impl Memory {
    fn contents(&self) -> MutexGuard<'_, Contents> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[async_trait]
impl Table for Memory {
    async fn get(&self, partition: &str, key: &str) -> Result<Option<Item>> {
        Ok(self.contents().items.get(partition).and_then(|items| items.get(key)).cloned())
    }

    async fn swap(&self, partition: &str, key: &str, expected: Option<&str>, body: Option<&str>) -> Result<bool> {
        let mut contents = self.contents();
        contents.writes += 1;
        let stamp = contents.writes.to_string();
        let items = contents.items.entry(partition.into()).or_default();
        if items.get(key).map(|item| item.stamp.as_str()) != expected {
            return Ok(false);
        }
        match body {
            Some(body) => items.insert(key.into(), Item { key: key.into(), body: body.into(), stamp }),
            None => items.remove(key),
        };
        Ok(true)
    }

    async fn list(&self, partition: &str, range: Range<'_>) -> Result<Vec<Item>> {
        let contents = self.contents();
        let Some(items) = contents.items.get(partition) else { return Ok(Vec::new()) };
        let mut items: Vec<_> = items.values().collect();
        if let Some(after) = range.after {
            items.retain(|item| if range.descending { *item.key < *after } else { *item.key > *after });
        }
        if range.descending {
            items.reverse();
        }
        Ok(items.into_iter().take(range.limit).cloned().collect())
    }
}

#[async_trait]
impl Blobs for Memory {
    async fn put(&self, path: &str, bytes: Vec<u8>) -> Result<()> {
        self.contents().blobs.insert(path.into(), bytes);
        Ok(())
    }

    async fn get(&self, path: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.contents().blobs.get(path).cloned())
    }

    async fn list(&self, folder: &str) -> Result<Vec<String>> {
        let prefix = format!("{folder}/");
        let contents = self.contents();
        let below = contents.blobs.keys().filter_map(|path| path.strip_prefix(&prefix));
        Ok(below.filter(|name| !name.contains('/')).map(str::to_owned).collect())
    }

    async fn delete_folder(&self, folder: &str) -> Result<()> {
        let prefix = format!("{folder}/");
        self.contents().blobs.retain(|path, _| !path.starts_with(&prefix));
        Ok(())
    }
}
