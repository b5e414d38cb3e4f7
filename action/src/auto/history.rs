//! What a stack's GitHub Deployments say of its merge deploys.

use anyhow::Result;
use stackturn_core::{CommitSha, StackId};
use stackturn_github::{ApiError, Deployment};

use super::{Context, work::GateStart};

/// Newest first. It is empty if the token may not read them.
pub(super) struct History(pub Vec<Deployment>);

impl History {
    pub async fn read(context: &Context<'_>, stack: &StackId) -> Result<Self> {
        match context.forge.deployments(&context.repo, stack.as_str()).await {
            Err(error) if ApiError::refusal(&error).is_some() => Ok(Self(Vec::new())),
            other => other.map(Self),
        }
    }

    pub fn newest_merge(&self) -> Option<&Deployment> {
        self.0.iter().find(|deployment| deployment.payload.from_merge)
    }

    /// The last merge deploy that succeeded.
    pub fn last_merge(&self) -> Option<&CommitSha> {
        self.0.iter().find(|deployment| is_merge_success(deployment)).map(|deployment| &deployment.commit)
    }

    /// Something else has deployed the stack since, or a merge deploy has not succeeded.
    pub fn owes_deploy(&self) -> bool {
        self.0.first().is_some_and(|newest| !is_merge_success(newest))
    }

    /// `before` is the branch's tip before the push at hand.
    pub fn gate_start(&self, before: Option<&CommitSha>) -> GateStart {
        let newest = self.newest_merge().map(|newest| &newest.payload);
        if let Some(commit) = newest.and_then(|newest| newest.cleared.as_ref()).or(self.last_merge()) {
            return GateStart::After(commit.clone());
        }
        match before {
            // Starting afresh would lift the hold.
            _ if newest.is_some_and(|newest| newest.held) => GateStart::Unknown,
            Some(before) => GateStart::After(before.clone()),
            None => GateStart::Tip,
        }
    }
}

fn is_merge_success(deployment: &Deployment) -> bool {
    deployment.payload.from_merge && deployment.payload.succeeded
}
