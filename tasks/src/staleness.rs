//! How long things have stayed the same, by this process's own timer. No other machine's clock is involved.

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::time::Instant;

/// What no one has asked about for this long is forgotten.
const MEMORY: Duration = Duration::from_secs(900);

#[derive(Default)]
pub struct StalenessTracker(Mutex<HashMap<String, Seen>>);

struct Seen {
    value: String,
    first: Instant,
    last: Instant,
}

impl StalenessTracker {
    fn all(&self) -> MutexGuard<'_, HashMap<String, Seen>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// For how long `key` has had `value`, or `None` if that is news.
    pub fn unchanged_for(&self, key: String, value: String) -> Option<Duration> {
        let now = Instant::now();
        let mut all = self.all();
        if let Some(seen) = all.get_mut(&key).filter(|seen| seen.value == value) {
            seen.last = now;
            return Some(now - seen.first);
        }
        all.insert(key, Seen { value, first: now, last: now });
        None
    }

    pub fn forget(&self, key: &str) {
        self.all().remove(key);
    }

    pub(crate) fn forget_old(&self) {
        self.all().retain(|_, seen| seen.last.elapsed() < MEMORY);
    }
}
