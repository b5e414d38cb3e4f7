//! At-least-once delivery by pool, on SQLite or SQS. A message is only a hint that a run is ready: the store holds
//! the truth and the order, so plain queues will do, and a lost, late or repeated message changes nothing.

pub mod link;
pub mod memory;
pub mod sqlite;
pub mod sqs;

use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use stackturn_core::RunId;

/// A message that was received this often and never acknowledged becomes a dead letter.
pub const MAX_RECEIVES: u32 = 5;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ready {
    pub run: RunId,
}

#[derive(Debug, Clone)]
pub struct Delivery {
    pub pool: String,
    pub body: String,
    pub receipt: String,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Depth {
    pub waiting: u64,
    pub dead: u64,
}

#[async_trait]
pub trait Queue: Send + Sync {
    async fn send(&self, pool: &str, body: &str) -> Result<()>;

    /// One message of any of `pools`, waiting up to `wait`. Unless acknowledged it comes again after `hide`.
    async fn receive(&self, pools: &[String], wait: Duration, hide: Duration) -> Result<Option<Delivery>>;

    async fn acknowledge(&self, delivery: &Delivery) -> Result<()>;

    async fn depth(&self, pool: &str) -> Result<Depth>;
}
