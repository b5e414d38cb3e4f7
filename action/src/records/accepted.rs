//! A stack's accepted policy findings, which are in the newest Deployment of an environment of their own.
//!
//! A writer can delete a Deployment, and so bring back the one before it. That only ever takes acceptances away, unless
//! it has revoked some. So the number of the last revocation is kept in the lock table, which no writer can reach.

use anyhow::Result;
use stackturn_core::command::Verb;
use stackturn_core::{
    StackId,
    policy::Accepted,
    run::{Op, Run},
};
use stackturn_github::{Deployment, DeploymentPayload, DeploymentState};
use stackturn_lock::Lock;

use super::memory::Memory;
use crate::{context::Trigger, seal};

fn environment(stack: &StackId) -> String {
    format!("{stack} policy")
}

async fn lock(memory: &Memory, stack: &StackId) -> Result<Lock> {
    let context = &memory.context;
    context.machine.lock(&format!("accepted findings of {} {stack}", context.repo.lower_case())).await
}

pub async fn read(memory: &Memory, stack: &StackId) -> Result<Accepted> {
    let context = &memory.context;
    let mut last_revocation = 0;
    if context.trust.has_key() {
        last_revocation = lock(memory, stack).await?.counter().await?;
        memory.count_up_to(&environment(stack), last_revocation);
    } else if context.verbs.takes(Verb::Review) {
        // A writer who forges an acceptance gains only what their own code could do with this job's credentials.
    } else if context.verbs.runs(Op::Up) || matches!(memory.trigger, Trigger::Push { .. }) {
        // A job that only previews may show what it cannot check. This one would act on it.
        return Ok(Accepted::default());
    }
    let mut believed = memory.deployments(&environment(stack)).await?.unwrap_or_default();
    believed.retain(|past| seal::sequence(past) >= last_revocation);
    Ok(believed.into_iter().find_map(|past| past.payload.accepted).unwrap_or_default())
}

/// `run` is the one whose findings were shown.
pub async fn edit(
    memory: &Memory,
    run: &Run,
    is_revocation: bool,
    change: &mut (dyn for<'a> FnMut(&'a mut Accepted) + Send),
) -> Result<()> {
    let context = &memory.context;
    let lock = lock(memory, &run.stack.id).await?;
    let lease = context.acquire(&lock).await?;
    lease.hold(|_| rewrite(memory, run, is_revocation.then_some(&lock), change)).await
}

async fn rewrite(
    memory: &Memory,
    run: &Run,
    revocations: Option<&Lock>,
    change: &mut (dyn for<'a> FnMut(&'a mut Accepted) + Send),
) -> Result<()> {
    let context = &memory.context;
    let before = read(memory, &run.stack.id).await?;
    let mut accepted = before.clone();
    change(&mut accepted);
    if accepted == before {
        return Ok(());
    }
    let mut deployment = Deployment {
        commit: run.source.head.clone(),
        environment: environment(&run.stack.id),
        state: DeploymentState::Inactive,
        payload: DeploymentPayload { run: context.id.clone(), accepted: Some(accepted), ..Default::default() },
        link: Some(context.link.clone()),
        transient: None,
    };
    memory.sign(&mut deployment).await?;
    // This comes first. If the Deployment then fails, nothing counts as accepted.
    if let (Some(lock), Some(seal)) = (revocations, &deployment.payload.seal) {
        lock.set_counter(seal.sequence).await?;
    }
    context.forge.record_deployment(&context.repo, &deployment, false).await
}
