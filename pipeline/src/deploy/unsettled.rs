//! What others leave in a stack's way: pending operations, and Pulumi's own lock.

use std::time::Duration;

use anyhow::{Context, Result};
use stackturn_core::{Problem, report::PendingOperation};
use stackturn_lock::{Lock, Permit};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::{PulumiStack, StateSummary};
use crate::pulumi::NativeLock;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub enum Settled {
    Yes(StateSummary),
    /// Someone outside is running Pulumi, and the pending operations are theirs.
    Busy(Vec<NativeLock>),
    /// Pulumi would create a pending resource a second time.
    No(Vec<PendingOperation>),
}

pub async fn settled(pulumi: &dyn PulumiStack, lock: &Lock, permit: &Permit) -> Result<Settled> {
    let state = pulumi.inspect().await?;
    if state.pending.is_empty() {
        return Ok(Settled::Yes(state));
    }
    let locks = pulumi.native_locks(permit).await?;
    let dead = lock.dead_holders().await?;
    if locks.iter().any(|lock| !lock.left_by(&dead)) {
        return Ok(Settled::Busy(locks));
    }
    // An outside update may have ended between the two looks.
    let state = pulumi.inspect().await?;
    Ok(if state.pending.is_empty() { Settled::Yes(state) } else { Settled::No(state.pending) })
}

/// A wait for Pulumi's own lock, under ours.
pub struct NativeWait<'a> {
    pub pulumi: &'a dyn PulumiStack,
    pub lock: &'a Lock,
    pub permit: &'a Permit,
    pub deadline: Instant,
    pub cancel: &'a CancellationToken,
}

impl NativeWait<'_> {
    /// Looks only at the lock, less and less often. It fails if waiting is pointless or over.
    pub async fn until_free(&self, mut locks: Vec<NativeLock>, on_wait: &(dyn Fn(&str) + Sync)) -> Result<()> {
        let mut pause = FIRST_PAUSE;
        while let Some(first) = locks.first() {
            let dead = self.lock.dead_holders().await?;
            if let Some(left) = locks.iter().find(|lock| lock.left_by(&dead)) {
                let cause = format!("an interrupted update left Pulumi's own lock behind: {left}");
                return Err(Problem::new(cause, "Run `recover` on the stack.").into());
            }
            let note = format!("Pulumi's own lock is held by {first}");
            if Instant::now() >= self.deadline {
                let hint = "If that process is gone, run `recover --confirm` on the stack.";
                return Err(Problem::lock_timeout(format!("gave up waiting: {note}"), hint).into());
            }
            on_wait(&note);
            // Two Pulumis that start together can both lose, so the pause varies.
            let jitter = Duration::from_millis(u64::from(std::process::id() % 500));
            let next_look = self.deadline.min(Instant::now() + pause + jitter);
            let paused = self.cancel.run_until_cancelled(sleep_until(next_look)).await;
            paused.context("stopped while waiting for Pulumi's own lock")?;
            pause = LONGEST_PAUSE.min(pause * 3 / 2);
            locks = self.pulumi.native_locks(self.permit).await?;
        }
        Ok(())
    }
}
