//! The store, the queue and the lock table.

use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use stackturn_core::{record, stack_record::StackRecord};
use stackturn_lock::{LockTable, Row};
use stackturn_queue::{Delivery, Depth, Queue};
use stackturn_store::{Blobs, Item, Range, Table};
use tokio::time::{Instant, timeout};

use super::world::{Outside, Sabotage};

#[async_trait]
impl Table for Outside {
    async fn get(&self, partition: &str, key: &str) -> Result<Option<Item>> {
        self.state().table_requests += 1;
        self.call(|state| state.items.get(&(partition.into(), key.into())).cloned()).await
    }

    async fn swap(&self, partition: &str, key: &str, expected: Option<&str>, body: Option<&str>) -> Result<bool> {
        self.state().table_requests += 1;
        let blames_author = |body: &str| body.replace(r#"{"event":"stackturn"}"#, r#"{"event":"author"}"#);
        let sabotaged = match self.0.sabotage {
            Some(Sabotage::Actor) => body.map(blames_author),
            Some(Sabotage::Pause) if partition == "lane" => body.map(|body| body.replace(r#""pause":"#, r#""lost":"#)),
            _ => None,
        };
        let body = sabotaged.as_deref().or(body);
        let forgets = self.0.sabotage == Some(Sabotage::ApplyingSwap);
        self.call(|state| {
            let place = (partition.to_owned(), key.to_owned());
            if state.items.get(&place).map(|item| item.stamp.as_str()) != expected {
                return false;
            }
            let Some(body) = body else { return state.items.remove(&place).is_some() || expected.is_none() };
            if partition == "lane" {
                let queue = |body: &str| record::decode::<StackRecord>(body.as_bytes()).unwrap().queue;
                let before = state.items.get(&place).map(|item| queue(&item.body)).unwrap_or_default();
                // A merge deploy that meets a freeze leaves the queue, and later takes a new place.
                for run in queue(body).into_iter().filter(|run| !before.contains(run)) {
                    if state.applied.iter().all(|applied| applied.run != run) {
                        state.entered.retain(|earlier| *earlier != run);
                        state.entered.push(run);
                    }
                }
            }
            let body = if forgets { body.replace("\"applying\"", "\"preview\"") } else { body.into() };
            let stamp = state.id().to_string();
            state.items.insert(place, Item { key: key.into(), body, stamp });
            true
        })
        .await
    }

    async fn list(&self, partition: &str, range: Range<'_>) -> Result<Vec<Item>> {
        self.call(|state| {
            let at = |key: &str| (partition.to_owned(), key.to_owned());
            let page: Vec<_> = if range.descending {
                let before = state.items.range(at("")..at(range.after.unwrap_or("\u{10ffff}")));
                before.rev().take(range.limit).map(|(_, item)| item.clone()).collect()
            } else {
                let rest = state.items.range(at(range.after.unwrap_or_default())..at("\u{10ffff}"));
                let after = rest.map(|(_, item)| item).filter(|item| Some(item.key.as_str()) != range.after);
                after.take(range.limit).cloned().collect()
            };
            state.table_requests += 1;
            state.items_listed += page.len();
            page
        })
        .await
    }
}

#[async_trait]
impl Blobs for Outside {
    async fn put(&self, path: &str, bytes: Vec<u8>) -> Result<()> {
        self.call(|state| _ = state.blobs.insert(path.into(), bytes)).await
    }

    async fn get(&self, path: &str) -> Result<Option<Vec<u8>>> {
        self.call(|state| state.blobs.get(path).cloned()).await
    }

    async fn list(&self, folder: &str) -> Result<Vec<String>> {
        self.call(|state| {
            state
                .blobs
                .keys()
                .filter_map(|path| Some(path.strip_prefix(folder)?.strip_prefix('/')?.to_owned()))
                .collect()
        })
        .await
    }

    async fn delete_folder(&self, folder: &str) -> Result<()> {
        self.call(|state| state.blobs.retain(|path, _| !path.starts_with(folder))).await
    }
}

#[async_trait]
impl Queue for Outside {
    async fn send(&self, pool: &str, body: &str) -> Result<()> {
        let copies = 1 + usize::from(self.fault(8)) - usize::from(self.fault(8));
        let visible = Instant::now() + Duration::from_secs(if self.fault(8) { 50 } else { 0 });
        self.call(|state| {
            for _ in 0..copies {
                let id = state.id();
                state.messages.insert(id, (pool.into(), body.into(), visible));
            }
            self.0.sent.notify_waiters();
        })
        .await
    }

    async fn receive(&self, pools: &[String], wait: Duration, hide: Duration) -> Result<Option<Delivery>> {
        let sent = self.0.sent.notified();
        let found = self.call(|state| {
            let (id, message) = state
                .messages
                .iter_mut()
                .find(|(_, (pool, _, visible))| pools.contains(pool) && *visible <= Instant::now())?;
            message.2 = Instant::now() + hide;
            Some(Delivery { pool: message.0.clone(), body: message.1.clone(), receipt: id.to_string() })
        });
        let found = found.await?;
        if found.is_none() {
            let _ = timeout(wait, sent).await;
        }
        Ok(found)
    }

    async fn acknowledge(&self, delivery: &Delivery) -> Result<()> {
        self.call(|state| _ = state.messages.remove(&delivery.receipt.parse().unwrap())).await
    }

    async fn depth(&self, wanted: &str) -> Result<Depth> {
        self.call(|state| Depth {
            waiting: state.messages.values().filter(|(pool, ..)| pool == wanted).count() as u64,
            dead: 0,
        })
        .await
    }
}

fn lease_id(row: &Row) -> Option<String> {
    let lease: serde_json::Value = record::decode(row.body.as_ref()?.as_bytes()).ok()?;
    Some(lease["id"].as_str()?.to_owned())
}

impl Outside {
    /// Stops the renewals of every lease that is held now. A heartbeat is a task of its own, which a frozen
    /// [`Process`](super::cluster::Process) does not hold up.
    pub fn stall_leases(&self, time: Duration) {
        let mut state = self.state();
        let held: Vec<_> = state.locks.values().filter_map(lease_id).collect();
        for id in held {
            state.stalled_leases.insert(id, Instant::now() + time);
        }
    }
}

#[async_trait]
impl LockTable for Outside {
    async fn get(&self, id: &str) -> Result<Option<Row>> {
        self.call(|state| state.locks.get(id).cloned()).await
    }

    async fn swap(&self, id: &str, expected: Option<&[u8]>, row: Option<&Row>) -> Result<bool> {
        let stalled_until = row.and_then(lease_id).and_then(|lease| self.state().stalled_leases.get(&lease).copied());
        if let Some(until) = stalled_until {
            tokio::time::sleep_until(until).await;
        }
        self.call(|state| {
            let matches = state.locks.get(id).map(|row| &row.guid[..]) == expected;
            match row {
                Some(row) if matches => {
                    state.locks.insert(id.into(), row.clone());
                }
                None if matches => {
                    state.locks.remove(id);
                }
                _ => {}
            }
            matches
        })
        .await
    }

    async fn scan(&self) -> Result<Vec<(String, Row)>> {
        self.call(|state| state.locks.clone().into_iter().collect()).await
    }
}
