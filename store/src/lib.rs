//! Records with compare-and-swap, and blobs. Two back ends pass one contract suite: SQLite with files, and DynamoDB
//! with S3.

pub mod dynamo;
pub mod files;
pub mod memory;
mod records;
pub mod s3;
mod seal;
pub mod sqlite;

use anyhow::Result;
use async_trait::async_trait;
pub use records::Store;
pub use seal::Sealer;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Item {
    pub key: String,
    pub body: String,
    /// Differs after every write.
    pub stamp: String,
}

/// A stretch of one partition's keys.
#[derive(Debug, Clone, Copy)]
pub struct Range<'a> {
    /// Start past this key.
    pub after: Option<&'a str>,
    pub descending: bool,
    pub limit: usize,
}

/// Sorted keys within partitions. Every read sees every earlier write.
#[async_trait]
pub trait Table: Send + Sync {
    async fn get(&self, partition: &str, key: &str) -> Result<Option<Item>>;

    /// Writes `body`, or deletes for `None`, if the item's stamp is `expected` (`None`: there is no item).
    /// An error, and even `false`, may hide a write that went through, so callers must be safe to repeat.
    async fn swap(&self, partition: &str, key: &str, expected: Option<&str>, body: Option<&str>) -> Result<bool>;

    /// Fewer than `range.limit` items means that there are no more.
    async fn list(&self, partition: &str, range: Range<'_>) -> Result<Vec<Item>>;
}

/// Reports and logs, by `/`-separated paths that we make ourselves.
#[async_trait]
pub trait Blobs: Send + Sync {
    async fn put(&self, path: &str, bytes: Vec<u8>) -> Result<()>;

    async fn get(&self, path: &str) -> Result<Option<Vec<u8>>>;

    /// The sorted names directly in `folder`.
    async fn list(&self, folder: &str) -> Result<Vec<String>>;

    /// Those of them that sort after `after`.
    async fn list_after(&self, folder: &str, after: &str) -> Result<Vec<String>> {
        Ok(self.list(folder).await?.into_iter().filter(|name| name.as_str() > after).collect())
    }

    async fn delete_folder(&self, folder: &str) -> Result<()>;
}
