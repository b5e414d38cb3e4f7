//! The lock table as a local file. It covers the processes that share that file.

use std::{
    path::Path,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use anyhow::{Context, Result};
use async_trait::async_trait;
use rusqlite::{Connection, OptionalExtension, params};

use crate::{LockTable, Row};

pub struct SqliteLocks(Arc<Mutex<Connection>>);

fn row(columns: &rusqlite::Row) -> rusqlite::Result<Row> {
    Ok(Row { owner: columns.get("owner")?, guid: columns.get("guid")?, body: columns.get("body")?, fail_open: false })
}

impl SqliteLocks {
    pub fn open(path: &Path) -> Result<Self> {
        let open = || -> Result<Connection> {
            std::fs::create_dir_all(path.parent().unwrap_or(path))?;
            let connection = Connection::open(path)?;
            connection.busy_timeout(Duration::from_secs(5))?;
            connection.execute_batch(
                "CREATE TABLE IF NOT EXISTS locks (id TEXT PRIMARY KEY, owner TEXT NOT NULL, guid BLOB NOT NULL, body TEXT)",
            )?;
            Ok(connection)
        };
        Ok(Self(Arc::new(Mutex::new(open().with_context(|| format!("cannot open {}", path.display()))?))))
    }

    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let connection = self.0.clone();
        let job = move || work(&connection.lock().unwrap_or_else(PoisonError::into_inner));
        tokio::task::spawn_blocking(job).await?.context("the local lock table failed")
    }
}

#[async_trait]
impl LockTable for SqliteLocks {
    async fn get(&self, id: &str) -> Result<Option<Row>> {
        let id = id.to_owned();
        self.run(move |db| db.query_row("SELECT * FROM locks WHERE id = ?1", [id], row).optional()).await
    }

    async fn swap(&self, id: &str, expected: Option<&[u8]>, row: Option<&Row>) -> Result<bool> {
        let id = id.to_owned();
        let expected = expected.map(<[u8]>::to_vec);
        let row = row.cloned();
        self.run(move |db| match (expected, row) {
            (None, None) => db.query_row("SELECT count(*) = 0 FROM locks WHERE id = ?1", [id], |found| found.get(0)),
            (Some(old), None) => {
                Ok(db.execute("DELETE FROM locks WHERE id = ?1 AND guid = ?2", params![id, old])? == 1)
            }
            (None, Some(Row { owner, guid, body, .. })) => Ok(db
                .execute("INSERT OR IGNORE INTO locks VALUES (?1, ?2, ?3, ?4)", params![id, owner, guid, body])?
                == 1),
            (Some(old), Some(Row { owner, guid, body, .. })) => {
                let sql = "UPDATE locks SET owner = ?2, guid = ?3, body = ?4 WHERE id = ?1 AND guid = ?5";
                Ok(db.execute(sql, params![id, owner, guid, body, old])? == 1)
            }
        })
        .await
    }

    async fn scan(&self) -> Result<Vec<(String, Row)>> {
        self.run(|db| {
            db.prepare("SELECT * FROM locks")?
                .query_map([], |columns| Ok((columns.get("id")?, row(columns)?)))?
                .collect()
        })
        .await
    }
}
