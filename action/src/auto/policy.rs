//! Accepted policy findings. The Action keeps a stack's in the newest Deployment of an environment of their own.

use anyhow::Result;
use stackturn_core::{CommitSha, policy::Accepted};
use stackturn_github::{ApiError, Deployment, DeploymentPayload, DeploymentState};
use stackturn_project::survey::Stack;

use super::Context;

fn environment(stack: &Stack) -> String {
    format!("{} policy", stack.stack.id)
}

/// A token that may not read Deployments finds none.
pub(super) async fn accepted(context: &Context<'_>, stack: &Stack) -> Result<Accepted> {
    if stack.settings.policy.approvers.is_empty() && stack.settings.policy.packs.is_empty() {
        return Ok(Accepted::default());
    }
    let listed = match context.forge.deployments(&context.repo, &environment(stack)).await {
        Err(error) if ApiError::is_forbidden(&error) => Vec::new(),
        other => other?,
    };
    Ok(listed.into_iter().find_map(|(_, payload)| payload.accepted).unwrap_or_default())
}

/// `commit` is the one whose findings were shown.
pub(super) async fn keep(context: &Context<'_>, stack: &Stack, commit: &CommitSha, accepted: &Accepted) -> Result<()> {
    let deployment = Deployment {
        commit: commit.clone(),
        environment: environment(stack),
        state: DeploymentState::Inactive,
        payload: DeploymentPayload { run: context.run.clone(), accepted: Some(accepted.clone()), ..Default::default() },
        link: Some(context.link.clone()),
        transient: None,
    };
    context.forge.record_deployment(&context.repo, &deployment, false).await
}
