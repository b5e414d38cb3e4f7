//! Releasing claims, and telling those who waited for one.

use anyhow::Result;
use stackturn_core::{
    RepoName, StackRef,
    claims::{Claims, Waiter},
};

use crate::{
    Coordinator, Message,
    subjects::{tell_pull, wake_run},
};

/// Releases a pull request's claims on `stacks`, or all of them.
pub(crate) async fn release(
    server: &Coordinator,
    repo: &RepoName,
    pull: u64,
    stacks: Option<&[StackRef]>,
) -> Result<()> {
    let release = |claims: &mut Claims| {
        claims.release(pull, stacks);
        claims.to_wake()
    };
    let waiters = server.records.edit_claims(repo, release).await?;
    for (stack, waiter) in &waiters {
        match waiter {
            Waiter::Pull(number) => tell_pull(server, repo, *number, Message::Freed(stack.clone())).await?,
            Waiter::Run(id) => wake_run(server, id).await?,
        }
    }
    server.records.edit_claims(repo, |claims| claims.forget(&waiters)).await
}
