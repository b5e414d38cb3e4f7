//! The waiting line. It only decides who tries next: the lock's own row is what keeps writers apart.

use std::{collections::HashMap, time::Duration};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::{Lock, Row, row::LINE_PREFIX};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    id: String,
    beat: u64,
    lease: Duration,
}

/// One waiter's view of the line.
pub struct Line<'a> {
    lock: &'a Lock,
    id: &'a str,
    renewed: Option<Instant>,
    /// When each place was first seen with its present beat.
    seen: HashMap<String, (u64, Instant)>,
}

pub async fn read(lock: &Lock) -> Result<(Option<Vec<u8>>, Vec<Place>)> {
    let row = lock.table.get(&format!("{LINE_PREFIX}{}", lock.id)).await?;
    let places = row.as_ref().and_then(Row::read).unwrap_or_default();
    Ok((row.map(|row| row.guid), places))
}

async fn write(lock: &Lock, guid: Option<Vec<u8>>, places: &[Place]) -> Result<bool> {
    let row = (!places.is_empty()).then(|| Row::new("stackturn".into(), &places));
    lock.table.swap(&format!("{LINE_PREFIX}{}", lock.id), guid.as_deref(), row.as_ref()).await
}

impl<'a> Line<'a> {
    pub fn new(lock: &'a Lock, id: &'a str) -> Self {
        Self { lock, id, renewed: None, seen: HashMap::new() }
    }

    pub fn renewal_due(&self) -> bool {
        self.renewed.is_none_or(|at| at.elapsed() >= self.lock.lease / 4)
    }

    /// Joins the line or keeps our place, drops waiters that have gone quiet, and returns how many are ahead.
    /// `None` means that someone else wrote first.
    pub async fn stand(&mut self) -> Result<Option<usize>> {
        let (guid, before) = read(self.lock).await?;
        let mut places = before.clone();
        places.retain(|place| {
            let seen = self.seen.entry(place.id.clone()).or_insert((place.beat, Instant::now()));
            if seen.0 != place.beat {
                *seen = (place.beat, Instant::now());
            }
            place.id == self.id || seen.1.elapsed() < place.lease
        });
        let due = self.renewal_due();
        let ahead = places.iter().position(|place| place.id == self.id).unwrap_or_else(|| {
            places.push(Place { id: self.id.to_owned(), beat: 0, lease: self.lock.lease });
            places.len() - 1
        });
        places[ahead].beat += u64::from(due);
        if places != before && !write(self.lock, guid, &places).await? {
            return Ok(None);
        }
        if due {
            self.renewed = Some(Instant::now());
        }
        Ok(Some(ahead))
    }

    /// If this fails, the place lapses by itself.
    pub async fn leave(&self) -> Result<()> {
        for _ in 0..10 {
            let (guid, mut places) = read(self.lock).await?;
            let before = places.len();
            places.retain(|place| place.id != self.id);
            if places.len() == before || write(self.lock, guid, &places).await? {
                break;
            }
        }
        Ok(())
    }
}
