//! Pulumi's commands on a stack itself. A stack is on the backend while `State::deployed` has it.

use anyhow::{Result, ensure};
use async_trait::async_trait;
use stackturn_core::{
    changes::kind_and_name,
    history::{Update, UpdateKind},
    report::{Leftover, Report},
};
use stackturn_lock::Permit;
use stackturn_pipeline::deploy::{Lifecycle, Pass};

use super::{
    deletes, judge,
    pulumi::{LET_GO, Program, update},
    world::State,
};

impl Program {
    /// The supervisor lets nothing run once the permit has lapsed.
    async fn change(&self, permit: &Permit, effect: impl FnOnce(&mut State, String) -> Result<()>) -> Result<()> {
        let change = |state: &mut State| {
            ensure!(permit.is_valid(), "the lock was lost");
            effect(state, self.stack.to_string())
        };
        self.outside.wait_up_to(3000).await;
        self.outside.call(change).await?
    }
}

#[async_trait]
impl Lifecycle for Program {
    async fn history(&self, most: Option<usize>) -> Result<Option<Vec<Update>>> {
        let stack = self.stack.as_str();
        let read = |state: &mut State| {
            let updates = state.histories.get(stack).into_iter().flatten().rev().take(most.unwrap_or(usize::MAX));
            (state.backend.is_empty() && state.deployed.contains_key(stack)).then(|| updates.cloned().collect())
        };
        // Like Pulumi's other reads, it outlasts a fault of the network.
        self.outside.wait_up_to(500).await;
        Ok(read(&mut self.outside.state()))
    }

    async fn backend(&self) -> Result<String> {
        Ok(self.outside.state().backend.clone())
    }

    async fn let_go(&self, resources: &[Leftover], permit: &Permit) -> Result<()> {
        self.change(permit, |state, stack| {
            for resource in resources {
                let name = kind_and_name(&resource.urn).1;
                state.trace.push(format!("{stack} lets {name} go"));
                state.deployed.get_mut(&stack).unwrap().insert(name.to_owned(), LET_GO.into());
            }
            Ok(())
        })
        .await
    }

    async fn create(&self, permit: &Permit) -> Result<()> {
        self.change(permit, |state, stack| {
            ensure!(!state.deployed.contains_key(&stack), "the stack exists");
            state.trace.push(format!("{stack} is created"));
            state.review_stacks.insert(stack.clone());
            state.deployed.insert(stack, Default::default());
            Ok(())
        })
        .await
    }

    async fn configure(&self) -> Result<()> {
        Ok(())
    }

    async fn mark(&self, message: &str, permit: &Permit) -> Result<()> {
        self.change(permit, |state, stack| {
            state
                .histories
                .entry(stack)
                .or_default()
                .push(Update { message: message.into(), ..update(UpdateKind::Refresh) });
            Ok(())
        })
        .await
    }

    async fn tear_down(&self, with_protected: bool, permit: &Permit) -> Result<Pass> {
        judge::review_change(&mut self.outside.state(), &self.stack);
        let mut left = self.live(self.stack.as_str());
        if left.contains_key("retained") {
            self.outside.state().retained.insert(self.stack.to_string());
        }
        let managed: Vec<_> = left.iter().filter(|(_, value)| *value != LET_GO).map(|(name, _)| name).collect();
        deletes::tear_down(&mut self.outside.state(), self.stack.as_str(), &managed);
        left.retain(|name, _| name == "stuck" || (name.starts_with("protected") && !with_protected));
        let is_stuck = left.contains_key("stuck");
        self.outside.write(self.stack.as_str(), "a teardown".into(), left, update(UpdateKind::Destroy), permit).await?;
        Ok(if is_stuck { Pass::Failed(Report::failure("`stuck` is in use")) } else { Pass::Done(Report::default()) })
    }

    async fn remove(&self, permit: &Permit) -> Result<()> {
        self.change(permit, |state, stack| {
            if self.kind.review().is_some() {
                judge::review_change(state, &self.stack);
            }
            let left = state.deployed.remove(&stack).unwrap_or_default();
            state.check(left.is_empty(), || format!("teardown: {stack} is removed with {left:?}"));
            state.trace.push(format!("{stack} is removed"));
            state.histories.remove(&stack);
            state.sources.retain(|place, _| !place.starts_with(&format!("{stack}/")));
            Ok(())
        })
        .await
    }
}
