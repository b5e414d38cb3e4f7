//! An attempt that has changed nothing can give its run back to the queue.

use std::sync::{Arc, OnceLock};

use stackturn_core::run::Run;
use tokio_util::sync::CancellationToken;

use super::Attempt;

#[derive(Clone)]
pub struct HandBack {
    reason: Arc<OnceLock<String>>,
    cancel: CancellationToken,
}

impl HandBack {
    pub(super) fn new(cancel: CancellationToken) -> Self {
        Self { reason: Arc::default(), cancel }
    }

    /// Stops the attempt. Unless it has begun to apply, its run is tried again.
    pub fn because(&self, reason: &str) {
        let _ = self.reason.set(reason.to_owned());
        self.cancel.cancel();
    }
}

impl Attempt<'_> {
    /// For an attempt that was stopped. True if its run needs no ending from us.
    pub(super) async fn handed_back(&self) -> bool {
        let Some(reason) = self.hand_back.reason.get() else { return false };
        if self.stopped.get().is_some() || self.applying.get().is_some() {
            return false;
        }
        tracing::info!("handed back: {reason}");
        self.log.sink()(&format!("Going back to the queue: {reason}."));
        self.requeue(|_| {}).await;
        true
    }

    pub(super) async fn requeue(&self, change: impl Fn(&mut Run) + Send + Sync) {
        self.log.flush(&self.worker.store, true).await;
        let now = self.worker.clock.now();
        let requeued = self.edit(|run| {
            if run.attempt(&self.ticket).is_some() {
                change(run);
                match run.stop.clone() {
                    Some(ending) => run.end(ending, now),
                    None => run.make_ready(now),
                }
            }
        });
        if let Err(error) = requeued.await {
            tracing::error!("{error:#}");
        }
    }
}
