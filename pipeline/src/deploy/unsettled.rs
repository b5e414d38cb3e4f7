//! What others leave in a stack's way: pending operations, and Pulumi's own lock.

use std::time::Duration;

use anyhow::Result;
use stackturn_core::{Problem, report::PendingOperation};
use stackturn_lock::{Lock, Permit};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::{Engine, StateSummary};
use crate::pulumi::NativeLock;

const NATIVE_LOCK_POLL: Duration = Duration::from_secs(2);

pub enum Settled {
    Yes(StateSummary),
    /// Someone outside is running Pulumi, and the pending operations are theirs.
    Busy(Vec<NativeLock>),
    /// Pulumi would create a pending resource a second time.
    No(Vec<PendingOperation>),
}

pub async fn settled(engine: &dyn Engine, lock: &Lock, permit: &Permit) -> Result<Settled> {
    let state = engine.inspect().await?;
    if state.pending.is_empty() {
        return Ok(Settled::Yes(state));
    }
    let (locks, dead) = (engine.native_locks(permit).await?, lock.dead_holders().await?);
    if locks.iter().any(|lock| !lock.left_by(&dead)) {
        return Ok(Settled::Busy(locks));
    }
    // An outside update may have ended between the two looks.
    let state = engine.inspect().await?;
    Ok(if state.pending.is_empty() { Settled::Yes(state) } else { Settled::No(state.pending) })
}

/// Pauses before the next try, or fails if waiting is pointless or over.
pub async fn wait_for_native_lock(
    locks: &[NativeLock],
    lock: &Lock,
    deadline: Instant,
    cancel: &CancellationToken,
    on_wait: &(dyn Fn(&str) + Sync),
) -> Result<()> {
    let dead = lock.dead_holders().await?;
    if let Some(left) = locks.iter().find(|lock| lock.left_by(&dead)) {
        return Err(Problem::new(
            format!("an interrupted update left Pulumi's own lock behind: {left}"),
            "Run `recover` on the stack.",
        )
        .into());
    }
    let note = format!("Pulumi's own lock is held by {}", locks.first().cloned().unwrap_or_default());
    if Instant::now() >= deadline {
        return Err(Problem::lock_timeout(
            format!("gave up waiting: {note}"),
            "If that process is gone, run `recover --confirm` on the stack.",
        )
        .into());
    }
    on_wait(&note);
    // Two Pulumis that start together can both lose, so the pause varies.
    let jitter = Duration::from_millis(u64::from(std::process::id() % 500));
    anyhow::ensure!(
        cancel.run_until_cancelled(sleep(NATIVE_LOCK_POLL + jitter)).await.is_some(),
        "stopped while waiting for Pulumi's own lock"
    );
    Ok(())
}
