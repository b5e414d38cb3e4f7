//! An attempt's log, stored in numbered parts so that it can be read while it grows.

use std::{
    collections::VecDeque,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicUsize, Ordering},
    },
};

use stackturn_core::run::{Run, log_folder, log_part};
use stackturn_pipeline::runner::Log;
use stackturn_store::Store;

use crate::WorkflowJob;

/// Past this, only the last lines are kept, since that is where an error is.
const MAX_BYTES: usize = 16 << 20;
const LAST_BYTES: usize = 256 << 10;

#[derive(Default)]
struct Buffer {
    pending: String,
    total: usize,
    last: VecDeque<String>,
    last_bytes: usize,
    dropped: usize,
}

pub struct RunLog {
    /// It prints each line, and none is stored.
    job: Option<Arc<dyn WorkflowJob>>,
    buffer: Arc<Mutex<Buffer>>,
    folder: String,
    attempt: u32,
    parts: AtomicUsize,
    /// The next part's text, if storing it has failed so far.
    unsent: tokio::sync::Mutex<String>,
}

impl RunLog {
    pub fn new(run: &Run, job: Option<Arc<dyn WorkflowJob>>) -> Self {
        Self {
            job,
            buffer: Arc::default(),
            folder: log_folder(&run.id),
            attempt: run.attempts,
            parts: AtomicUsize::new(0),
            unsent: Default::default(),
        }
    }

    /// How many are stored.
    pub fn parts(&self) -> usize {
        self.parts.load(Ordering::Relaxed)
    }

    pub fn sink(&self) -> Log {
        if let Some(job) = self.job.clone() {
            return Arc::new(move |line| job.print(line));
        }
        let buffer = self.buffer.clone();
        Arc::new(move |line| {
            let buffer = &mut *buffer.lock().unwrap_or_else(PoisonError::into_inner);
            if buffer.total < MAX_BYTES {
                buffer.total += line.len() + 1;
                return buffer.pending.extend([line, "\n"]);
            }
            buffer.last_bytes += line.len() + 1;
            buffer.last.push_back(format!("{line}\n"));
            while buffer.last_bytes > LAST_BYTES {
                buffer.last_bytes -= buffer.last.pop_front().map_or(0, |line| line.len());
                buffer.dropped += 1;
            }
        })
    }

    /// Stores what is new. A failure leaves it for the next call.
    pub async fn flush(&self, store: &Store, last: bool) {
        let text = &mut *self.unsent.lock().await;
        {
            let buffer = &mut *self.buffer.lock().unwrap_or_else(PoisonError::into_inner);
            *text += &std::mem::take(&mut buffer.pending);
            if last {
                if buffer.dropped > 0 {
                    *text += &format!("… {} lines left out …\n", std::mem::take(&mut buffer.dropped));
                }
                text.extend(buffer.last.drain(..));
            }
        }
        if text.is_empty() {
            return;
        }
        let path = format!("{}/{}", self.folder, log_part(self.attempt, self.parts()));
        match store.blobs.put(&path, text.clone().into_bytes()).await {
            Ok(()) => {
                text.clear();
                self.parts.fetch_add(1, Ordering::Relaxed);
            }
            Err(error) => tracing::warn!("{error:#}"),
        }
    }
}
