//! The notifications that wait for each receiver.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use stackturn_core::{config::receiver::Receiver, notice::Notice, record::Record, rules::outbox::Pace, run::Repo};
use stackturn_store::Range;

use crate::Records;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Outbox {
    pub repo: Repo,
    pub receiver: Receiver,
    pub pace: Pace,
    /// The keys of the notices in the message that is being tried, so that each try has the same id and body.
    pub in_flight: Vec<String>,
    pub last_error: Option<String>,
    pub dropped: u64,
}

impl Record for Outbox {
    const KIND: &'static str = "outbox";
    const LISTED: bool = true;
}

pub fn partition(outbox: &str) -> String {
    format!("notices#{outbox}")
}

impl Records {
    /// Oldest first, each after its key.
    pub async fn waiting_notices(&self, outbox: &str, limit: usize) -> Result<Vec<(String, Notice)>> {
        let mut waiting = Vec::new();
        for item in self.store.table.list(&partition(outbox), Range { after: None, descending: false, limit }).await? {
            waiting.push((item.key, stackturn_core::record::decode(item.body.as_bytes())?));
        }
        Ok(waiting)
    }
}
