//! Open pull requests' holds on stacks. One record a repository, so that a claim on several stacks is all or none.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{RunId, StackRef, record::Record};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claims {
    holders: BTreeSet<(StackRef, u64)>,
    waiting: BTreeSet<(StackRef, Waiter)>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Waiter {
    /// A pull request whose `up` was refused.
    Pull(u64),
    /// A merge deploy.
    Run(RunId),
}

impl Record for Claims {
    const KIND: &'static str = "claims";
}

impl Claims {
    pub fn holder(&self, stack: &StackRef) -> Option<u64> {
        self.holders.range((stack.clone(), 0)..).next().filter(|(held, _)| held == stack).map(|(_, pull)| *pull)
    }

    pub fn held_by(&self, pull: u64) -> Vec<StackRef> {
        self.holders.iter().filter(|(_, holder)| *holder == pull).map(|(stack, _)| stack.clone()).collect()
    }

    pub fn held_by_others(&self, pull: u64, stacks: &[StackRef]) -> Vec<(StackRef, u64)> {
        stacks
            .iter()
            .filter_map(|stack| Some((stack.clone(), self.holder(stack).filter(|holder| *holder != pull)?)))
            .collect()
    }

    /// Claims every stack for `pull`. If others hold some, it claims none, waits for those and returns them.
    pub fn claim(&mut self, pull: u64, stacks: &[StackRef]) -> Vec<(StackRef, u64)> {
        let taken = self.held_by_others(pull, stacks);
        if taken.is_empty() {
            self.holders.extend(stacks.iter().map(|stack| (stack.clone(), pull)));
        }
        self.waiting.extend(taken.iter().map(|(stack, _)| (stack.clone(), Waiter::Pull(pull))));
        taken
    }

    /// The stack's holder, if it has one. `waiter` is then told of the release.
    pub fn wait_for(&mut self, stack: &StackRef, waiter: Waiter) -> Option<u64> {
        let holder = self.holder(stack)?;
        self.waiting.insert((stack.clone(), waiter));
        Some(holder)
    }

    /// Releases the claims of `pull` on `stacks`, or on all.
    pub fn release(&mut self, pull: u64, stacks: Option<&[StackRef]>) {
        self.holders.retain(|(stack, holder)| *holder != pull || stacks.is_some_and(|stacks| !stacks.contains(stack)));
    }

    /// Those whose stack is free again. They stay listed until [`Self::forget`], so that a crash loses none.
    pub fn to_wake(&self) -> Vec<(StackRef, Waiter)> {
        self.waiting.iter().filter(|(stack, _)| self.holder(stack).is_none()).cloned().collect()
    }

    pub fn forget(&mut self, woken: &[(StackRef, Waiter)]) {
        self.waiting.retain(|entry| !woken.contains(entry));
    }
}
