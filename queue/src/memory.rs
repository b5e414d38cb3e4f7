//! The queue of a workflow's job, which has one worker and ends with the process.

use std::{
    collections::VecDeque,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use anyhow::Result;
use async_trait::async_trait;

use crate::{Delivery, Depth, Queue};

#[derive(Default)]
pub struct MemoryQueue(Mutex<VecDeque<Delivery>>);

impl MemoryQueue {
    fn messages(&self) -> MutexGuard<'_, VecDeque<Delivery>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The oldest message of any pool.
    pub fn pop(&self) -> Option<Delivery> {
        self.messages().pop_front()
    }
}

#[async_trait]
impl Queue for MemoryQueue {
    async fn send(&self, pool: &str, body: &str) -> Result<()> {
        self.messages().push_back(Delivery { pool: pool.into(), body: body.into(), receipt: String::new() });
        Ok(())
    }

    /// A job's worker serves every pool, and no one else could send while it waited.
    async fn receive(&self, _: &[String], _: Duration, _: Duration) -> Result<Option<Delivery>> {
        Ok(self.pop())
    }

    async fn acknowledge(&self, _: &Delivery) -> Result<()> {
        Ok(())
    }

    async fn depth(&self, pool: &str) -> Result<Depth> {
        let waiting = self.messages().iter().filter(|message| message.pool == pool).count();
        Ok(Depth { waiting: waiting as u64, dead: 0 })
    }
}
