//! The embedded queue.

use std::{
    path::Path,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use anyhow::{Context, Result};
use async_trait::async_trait;
use rusqlite::{Connection, OptionalExtension, params};
use tokio::{sync::Notify, time::Instant};

use crate::{Delivery, Depth, MAX_RECEIVES, Queue};

/// How soon a message from another process, or one that is due again, is seen.
const POLL: Duration = Duration::from_millis(250);

pub struct SqliteQueue {
    connection: Arc<Mutex<Connection>>,
    sent: Notify,
}

impl SqliteQueue {
    pub fn open(path: &Path) -> Result<Self> {
        let connection = Connection::open(path).with_context(|| format!("cannot open {}", path.display()))?;
        connection.busy_timeout(Duration::from_secs(10))?;
        // Not synced on each commit: the sweeper replaces a message that a power cut takes.
        connection.execute_batch(
            "PRAGMA journal_mode = WAL;
             PRAGMA synchronous = NORMAL;
             CREATE TABLE IF NOT EXISTS messages (
                 id INTEGER PRIMARY KEY AUTOINCREMENT, pool TEXT NOT NULL, body TEXT NOT NULL,
                 receives INTEGER NOT NULL DEFAULT 0, hidden_until REAL NOT NULL DEFAULT 0
             );",
        )?;
        Ok(Self { connection: Arc::new(Mutex::new(connection)), sent: Notify::new() })
    }

    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let connection = self.connection.clone();
        let job = move || work(&connection.lock().unwrap_or_else(PoisonError::into_inner));
        tokio::task::spawn_blocking(job).await?.context("the queue failed")
    }

    async fn take(&self, pools: &[String], hide: Duration) -> Result<Option<Delivery>> {
        let pools = serde_json::to_string(pools)?;
        let sql = "UPDATE messages SET receives = receives + 1, hidden_until = unixepoch('subsec') + ?2
                   WHERE id = (SELECT id FROM messages
                               WHERE pool IN (SELECT value FROM json_each(?1))
                                 AND hidden_until <= unixepoch('subsec') AND receives < ?3
                               ORDER BY id LIMIT 1)
                   RETURNING pool, body, CAST(id AS TEXT)";
        self.run(move |db| {
            let read =
                |row: &rusqlite::Row| Ok(Delivery { pool: row.get(0)?, body: row.get(1)?, receipt: row.get(2)? });
            db.prepare_cached(sql)?.query_row(params![pools, hide.as_secs_f64(), MAX_RECEIVES], read).optional()
        })
        .await
    }
}

#[async_trait]
impl Queue for SqliteQueue {
    async fn send(&self, pool: &str, body: &str) -> Result<()> {
        let values = [pool.to_owned(), body.to_owned()];
        self.run(|db| db.execute("INSERT INTO messages (pool, body) VALUES (?1, ?2)", values)).await?;
        self.sent.notify_waiters();
        Ok(())
    }

    async fn receive(&self, pools: &[String], wait: Duration, hide: Duration) -> Result<Option<Delivery>> {
        let deadline = Instant::now() + wait;
        loop {
            let sent = self.sent.notified();
            let delivery = self.take(pools, hide).await?;
            if delivery.is_some() || Instant::now() >= deadline {
                return Ok(delivery);
            }
            let _ = tokio::time::timeout(POLL, sent).await;
        }
    }

    async fn acknowledge(&self, delivery: &Delivery) -> Result<()> {
        let id: i64 = delivery.receipt.parse()?;
        self.run(move |db| db.execute("DELETE FROM messages WHERE id = ?1", [id])).await.map(drop)
    }

    async fn depth(&self, pool: &str) -> Result<Depth> {
        let pool = pool.to_owned();
        let sql = "SELECT count(*) FILTER (WHERE receives < ?2), count(*) FILTER (WHERE receives >= ?2)
                   FROM messages WHERE pool = ?1 AND hidden_until <= unixepoch('subsec')";
        let read = |row: &rusqlite::Row| {
            Ok(Depth { waiting: row.get::<_, u32>(0)?.into(), dead: row.get::<_, u32>(1)?.into() })
        };
        self.run(move |db| db.query_row(sql, params![pool, MAX_RECEIVES], read)).await
    }
}
