//! The embedded table. One thread owns the connection and commits whatever has queued up in one transaction, so a
//! burst of writes shares one `fsync` and each caller still hears only after its write is on disk.

use std::{
    path::Path,
    sync::{Arc, mpsc},
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use async_trait::async_trait;
use rusqlite::{Connection, OptionalExtension, Row, TransactionBehavior, params};
use stackturn_core::record::{FORMAT, check_format};
use tokio::sync::oneshot;

use crate::{Item, Range, Table};

const MAX_BATCH: usize = 512;
/// Shorter than the pause between a running attempt's reads.
const IDLE: Duration = Duration::from_millis(700);

/// Runs inside the transaction, and returns what to do once the commit's result is known.
type Job = Box<dyn FnOnce(&Connection) -> Reply + Send>;
type Reply = Box<dyn FnOnce(Result<(), Arc<rusqlite::Error>>) + Send>;

pub struct SqliteTable {
    jobs: mpsc::Sender<Job>,
}

impl SqliteTable {
    pub fn open(path: &Path) -> Result<Self> {
        let connection = connect(path).with_context(|| format!("cannot open {}", path.display()))?;
        let (jobs, inbox) = mpsc::channel();
        std::thread::Builder::new().name("store".into()).spawn(move || serve(connection, &inbox))?;
        Ok(Self { jobs })
    }

    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        let job: Job = Box::new(|connection| {
            let result = work(connection);
            Box::new(|committed| drop(reply.send(committed.and(result.map_err(Arc::new)))))
        });
        self.jobs.send(job).map_err(|_| anyhow!("the store has stopped"))?;
        answer.await.context("the store could not start a transaction")?.context("the store failed")
    }
}

fn connect(path: &Path) -> Result<Connection> {
    let connection = Connection::open(path)?;
    connection.busy_timeout(Duration::from_secs(10))?;
    check_format(connection.pragma_query_value(None, "user_version", |row| row.get(0))?)?;
    connection.execute_batch(&format!(
        "PRAGMA journal_mode = WAL;
         PRAGMA synchronous = FULL;
         PRAGMA secure_delete = ON;
         CREATE TABLE IF NOT EXISTS items (
             part TEXT NOT NULL, key TEXT NOT NULL, stamp TEXT NOT NULL, body TEXT NOT NULL, PRIMARY KEY (part, key)
         );
         PRAGMA user_version = {FORMAT};"
    ))?;
    Ok(connection)
}

/// The write-ahead log holds a record's earlier versions, with values that have been erased since. So it is emptied at
/// the first pause after a write.
fn next_job(connection: &Connection, inbox: &mpsc::Receiver<Job>, erased_at: &mut u64) -> Option<Job> {
    if connection.total_changes() == *erased_at {
        return inbox.recv().ok();
    }
    if let Ok(job) = inbox.recv_timeout(IDLE) {
        return Some(job);
    }
    match connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)") {
        Ok(()) => *erased_at = connection.total_changes(),
        Err(error) => tracing::warn!("cannot empty the store's log: {error}"),
    }
    inbox.recv().ok()
}

fn serve(mut connection: Connection, inbox: &mpsc::Receiver<Job>) {
    let mut erased_at = 0;
    while let Some(first) = next_job(&connection, inbox, &mut erased_at) {
        let Ok(transaction) = connection.transaction_with_behavior(TransactionBehavior::Immediate) else { continue };
        let mut replies = Vec::new();
        for job in std::iter::once(first).chain(inbox.try_iter().take(MAX_BATCH)) {
            replies.push(job(&transaction));
            // A full disk rolls the transaction back. The commit below then fails for everyone in it.
            if transaction.is_autocommit() {
                break;
            }
        }
        let committed = transaction.commit().map_err(Arc::new);
        for reply in replies {
            reply(committed.clone());
        }
    }
}

fn item(row: &Row) -> rusqlite::Result<Item> {
    Ok(Item { key: row.get(0)?, body: row.get(1)?, stamp: row.get(2)? })
}

#[async_trait]
impl Table for SqliteTable {
    async fn get(&self, partition: &str, key: &str) -> Result<Option<Item>> {
        let place = [partition.to_owned(), key.to_owned()];
        let sql = "SELECT key, body, stamp FROM items WHERE part = ?1 AND key = ?2";
        self.run(move |db| db.prepare_cached(sql)?.query_row(place, item).optional()).await
    }

    async fn swap(&self, partition: &str, key: &str, expected: Option<&str>, body: Option<&str>) -> Result<bool> {
        let (sql, values) = match (expected, body) {
            (None, None) => return Ok(self.get(partition, key).await?.is_none()),
            (None, Some(body)) => ("INSERT OR IGNORE INTO items VALUES (?1, ?2, hex(randomblob(12)), ?3)", vec![body]),
            (Some(stamp), None) => ("DELETE FROM items WHERE part = ?1 AND key = ?2 AND stamp = ?3", vec![stamp]),
            (Some(stamp), Some(body)) => (
                "UPDATE items SET stamp = hex(randomblob(12)), body = ?4 WHERE part = ?1 AND key = ?2 AND stamp = ?3",
                vec![stamp, body],
            ),
        };
        let values: Vec<String> = [partition, key].into_iter().chain(values).map(str::to_owned).collect();
        self.run(move |db| Ok(db.prepare_cached(sql)?.execute(rusqlite::params_from_iter(values))? == 1)).await
    }

    async fn list(&self, partition: &str, range: Range<'_>) -> Result<Vec<Item>> {
        let (sql, open_end) = if range.descending {
            ("SELECT key, body, stamp FROM items WHERE part = ?1 AND key < ?2 ORDER BY key DESC LIMIT ?3", "\u{10ffff}")
        } else {
            ("SELECT key, body, stamp FROM items WHERE part = ?1 AND key > ?2 ORDER BY key LIMIT ?3", "")
        };
        let partition = partition.to_owned();
        let after = range.after.unwrap_or(open_end).to_owned();
        let limit = range.limit as i64;
        self.run(move |db| db.prepare_cached(sql)?.query_map(params![partition, after, limit], item)?.collect()).await
    }
}
