//! Releasing claims, and telling those who waited for one.

use anyhow::Result;
use stackturn_core::{
    RepoName, StackRef,
    claims::{Claims, Waiter},
};

use super::post::{tell_pull, wake_run};
use crate::{Engine, Message};

/// Releases a pull request's claims on `stacks`, or all of them.
pub async fn release(engine: &Engine, repo: &RepoName, pull: u64, stacks: Option<&[StackRef]>) -> Result<()> {
    let release = |claims: &mut Claims| {
        claims.release(pull, stacks);
        claims.to_wake()
    };
    let waiters = engine.records.edit_claims(repo, release).await?;
    for (stack, waiter) in &waiters {
        match waiter {
            Waiter::Pull(number) => tell_pull(engine, repo, *number, Message::Freed(stack.clone())).await?,
            Waiter::Run(id) => wake_run(engine, id).await?,
        }
    }
    engine.records.edit_claims(repo, |claims| claims.forget(&waiters)).await
}
