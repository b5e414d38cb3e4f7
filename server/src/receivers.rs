//! The receivers of notifications, as the API and the metrics show them.

use anyhow::Result;
use schemars::JsonSchema;
use serde::Serialize;
use stackturn_core::{Timestamp, config::receiver::Format};
use stackturn_engine::db::{Records, outbox::Outbox};

/// An address that has been sent notifications.
#[derive(Serialize, JsonSchema)]
pub struct ReceiverView {
    pub repo: String,
    /// The name of the secret that holds the address.
    pub to: String,
    pub format: Format,
    /// Notices that have not arrived yet, counted up to 1,000.
    pub waiting: usize,
    /// Tries that have failed since one last arrived.
    pub failures: u32,
    pub last_error: Option<String>,
    pub last_sent: Option<Timestamp>,
    /// Notices that were given up.
    pub dropped: u64,
}

pub async fn views(records: &Records) -> Result<Vec<ReceiverView>> {
    let mut views = Vec::new();
    for (id, outbox) in records.store.list::<Outbox>("").await? {
        views.push(ReceiverView {
            repo: outbox.repo.key(),
            to: outbox.receiver.to,
            format: outbox.receiver.format,
            waiting: records.waiting_notices(&id, 1000).await?.len(),
            failures: outbox.pace.failures,
            last_error: outbox.last_error,
            last_sent: outbox.pace.last_sent,
            dropped: outbox.dropped,
        });
    }
    Ok(views)
}
