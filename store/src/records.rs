//! Typed, versioned records over a [`Table`].

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, bail};
use serde::{Serialize, de::DeserializeOwned};
use stackturn_core::record::{Record, decode, decode_record, encode};

use crate::{Blobs, Range, Table};

const MAX_SWAPS: u64 = 200;
const PAGE: usize = 500;

#[derive(Clone)]
pub struct Store {
    pub table: Arc<dyn Table>,
    pub blobs: Arc<dyn Blobs>,
}

fn place<R: Record>(id: &str) -> (String, &str) {
    if R::LISTED { (R::KIND.to_owned(), id) } else { (format!("{}#{id}", R::KIND), "-") }
}

fn read<R: Record>(id: &str, body: &str) -> Result<R> {
    decode_record(body.as_bytes()).with_context(|| format!("cannot read the stored {} `{id}`", R::KIND))
}

impl Store {
    pub async fn get<R: Record>(&self, id: &str) -> Result<Option<R>> {
        let (partition, key) = place::<R>(id);
        self.table.get(&partition, key).await?.map(|item| read(id, &item.body)).transpose()
    }

    /// Reads the record, lets `change` edit, create or remove it, and writes it back, again and again until no one
    /// else wrote in between. `change` may see its own earlier edit, so it must be safe to repeat.
    pub async fn update<R: Record, T>(
        &self,
        id: &str,
        mut change: impl FnMut(&mut Option<R>) -> T + Send,
    ) -> Result<T> {
        let (partition, key) = place::<R>(id);
        for round in 0..MAX_SWAPS {
            let item = self.table.get(&partition, key).await?;
            let before = item.as_ref().map(|item| read::<R>(id, &item.body)).transpose()?;
            let mut after = before.clone();
            let result = change(&mut after);
            let expected = item.map(|item| item.stamp);
            let body = after.as_ref().map(encode);
            if after == before || self.table.swap(&partition, key, expected.as_deref(), body.as_deref()).await? {
                return Ok(result);
            }
            tokio::time::sleep(Duration::from_millis(round.min(20))).await;
        }
        bail!("the {} `{id}` is changing too fast to update", R::KIND)
    }

    /// [`Self::update`] for a record that must exist. `None` if it does not.
    pub async fn edit<R: Record, T>(&self, id: &str, mut change: impl FnMut(&mut R) -> T + Send) -> Result<Option<T>> {
        self.update(id, |record: &mut Option<R>| record.as_mut().map(&mut change)).await
    }

    /// Stores the record unless there is one. One request, where most ids are new.
    pub async fn create<R: Record>(&self, id: &str, record: &R) -> Result<bool> {
        let (partition, key) = place::<R>(id);
        self.table.swap(&partition, key, None, Some(&encode(record))).await
    }

    pub async fn remove<R: Record>(&self, id: &str) -> Result<()> {
        self.update(id, |record: &mut Option<R>| *record = None).await
    }

    /// Every record of a listed kind whose id starts with `prefix` and is longer than it. One that cannot be read is
    /// logged and left out, so that it does not stop the rest.
    pub async fn list<R: Record>(&self, prefix: &str) -> Result<Vec<(String, R)>> {
        let mut records = Vec::new();
        let mut after = Some(prefix.to_owned()).filter(|prefix| !prefix.is_empty());
        loop {
            let page =
                self.table.list(R::KIND, Range { after: after.as_deref(), descending: false, limit: PAGE }).await?;
            let more = page.len() == PAGE;
            for item in page {
                if !item.key.starts_with(prefix) {
                    return Ok(records);
                }
                match read(&item.key, &item.body) {
                    Ok(record) => records.push((item.key.clone(), record)),
                    Err(error) => tracing::error!("{error:#}"),
                }
                after = Some(item.key);
            }
            if !more {
                return Ok(records);
            }
        }
    }

    pub async fn put_json<T: Serialize + Sync>(&self, path: &str, value: &T) -> Result<()> {
        self.blobs.put(path, encode(value).into_bytes()).await
    }

    pub async fn get_json<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>> {
        self.blobs
            .get(path)
            .await?
            .map(|bytes| decode(&bytes).with_context(|| format!("cannot read {path}")))
            .transpose()
    }
}
