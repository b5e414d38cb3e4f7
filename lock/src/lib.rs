//! The stack lock: a lease with a first-come waiting line, over any table that can compare and swap one row.
//!
//! Pulumi cannot check a fencing token, so safety rests on time, and only on each machine's own monotonic timer.
//! A holder counts its lease from before it sent its last successful write, and stops Pulumi before that runs out.
//! A waiter counts from after it first saw that write. So the waiter's count always ends last.

mod acquire;
mod admin;
pub mod aws;
pub mod dynamo;
mod lease;
mod line;
mod row;
pub mod sqlite;
mod tables;

use std::{sync::Arc, time::Duration};

pub use acquire::Waiting;
pub use admin::{Held, Released, list};
use anyhow::Result;
use async_trait::async_trait;
pub use lease::{Lease, Permit, Term};
pub use row::{Holder, Occupant, Row};
pub use tables::{Address, Tables, normalise_backend};

#[async_trait]
pub trait LockTable: Send + Sync {
    async fn get(&self, id: &str) -> Result<Option<Row>>;

    /// Writes `row`, or deletes for `None`, if the present row's guid is `expected` (`None`: there is no row).
    /// An error, and even `false`, may hide a write that went through.
    async fn swap(&self, id: &str, expected: Option<&[u8]>, row: Option<&Row>) -> Result<bool>;

    async fn scan(&self) -> Result<Vec<(String, Row)>>;
}

/// One stack's lock.
#[derive(Clone)]
pub struct Lock {
    pub table: Arc<dyn LockTable>,
    pub id: String,
    pub lease: Duration,
}

/// Hex that no one else will come up with.
pub fn random_id() -> String {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).expect("the system has a source of randomness");
    hex::encode(bytes)
}
