//! Claims in the store, and telling those who waited for one.

use anyhow::Result;
use stackturn_core::{
    RepoName, StackRef,
    claims::{Claims, Waiter},
};

use crate::{
    Coordinator,
    tasks::{Message, Subject},
};

impl Coordinator {
    pub(crate) async fn claims(&self, repo: &RepoName) -> Result<Claims> {
        Ok(self.store.get(&repo.as_str().to_lowercase()).await?.unwrap_or_default())
    }

    pub(crate) async fn edit_claims<T>(
        &self,
        repo: &RepoName,
        mut change: impl FnMut(&mut Claims) -> T + Send,
    ) -> Result<T> {
        let change = |record: &mut Option<Claims>| {
            let mut claims = record.take().unwrap_or_default();
            let result = change(&mut claims);
            *record = (claims != Claims::default()).then_some(claims);
            result
        };
        self.store.update(&repo.as_str().to_lowercase(), change).await
    }

    /// Releases a pull request's claims on `stacks`, or all of them.
    pub(crate) async fn release_claims(&self, repo: &RepoName, pull: u64, stacks: Option<&[StackRef]>) -> Result<()> {
        let release = |claims: &mut Claims| {
            claims.release(pull, stacks);
            claims.to_wake()
        };
        let waiters = self.edit_claims(repo, release).await?;
        for (stack, waiter) in &waiters {
            match waiter {
                Waiter::Pull(number) => {
                    self.post(&Subject::Pull(repo.clone(), *number), Some(Message::Freed(stack.clone()))).await?
                }
                Waiter::Run(id) => self.post(&Subject::Run(id.clone()), None).await?,
            }
        }
        self.edit_claims(repo, |claims| claims.forget(&waiters)).await
    }
}
