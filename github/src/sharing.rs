//! One read that serves several deploys. Hundreds of stacks of one merge all ask for the same reviews and checks.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use tokio::{sync::Mutex, time::Instant};

use crate::etags::Key;

/// While many reads are being sent, the same one goes out at most this often. Those who ask meanwhile share it.
pub(crate) const PACE: Duration = Duration::from_secs(1);

tokio::task_local! {
    static SINCE: Instant;
}

/// Lets `work` take any reply for which GitHub was asked at `since` or later. So it must not poll, or read what it
/// has written.
pub async fn reading_since<T>(since: Instant, work: impl Future<Output = T>) -> T {
    SINCE.scope(since, work).await
}

pub(crate) fn of_this_task() -> Option<Instant> {
    SINCE.try_with(|since| *since).ok()
}

/// Those who want the same read take turns, so that each can use the reply of the one before.
#[derive(Default)]
pub(crate) struct Turns(HashMap<Key, Weak<Mutex<()>>>);

impl Turns {
    pub fn of(&mut self, key: &Key) -> Arc<Mutex<()>> {
        self.0.retain(|_, turn| turn.strong_count() > 0);
        let turn = self.0.get(key).and_then(Weak::upgrade).unwrap_or_default();
        self.0.insert(key.clone(), Arc::downgrade(&turn));
        turn
    }
}
