//! What a stack's GitHub Deployments say of its deploys.

use anyhow::Result;
use stackturn_core::CommitSha;
use stackturn_github::{ApiError, DeploymentPayload};
use stackturn_project::{Query, survey::Stack};

use super::{Context, work::GateStart};

pub(super) struct Deployment {
    pub commit: CommitSha,
    pub payload: DeploymentPayload,
}

impl Deployment {
    /// The code that it ran.
    pub fn query(&self, trusted: &CommitSha) -> Query {
        Query {
            head: self.commit.clone(),
            base: self.payload.base.clone(),
            trusted: trusted.clone(),
            since: Vec::new(),
        }
    }
}

/// Newest first.
#[derive(Default)]
pub(super) struct History(pub Vec<Deployment>);

impl History {
    /// It is empty if none is kept.
    pub async fn read(context: &Context<'_>, stack: &Stack) -> Result<Self> {
        Ok(Self::read_if_kept(context, stack).await?.unwrap_or_default())
    }

    /// `None` if the stack gets no Deployments, or the token may not read them.
    pub async fn read_if_kept(context: &Context<'_>, stack: &Stack) -> Result<Option<Self>> {
        if stack.settings.no_deployments {
            return Ok(None);
        }
        let listed = match context.forge.deployments(&context.repo, stack.stack.id.as_str()).await {
            Err(error) if ApiError::refusal(&error).is_some() => return Ok(None),
            other => other?,
        };
        Ok(Some(Self(listed.into_iter().map(|(commit, payload)| Deployment { commit, payload }).collect())))
    }

    /// The last deploy that succeeded, from a merge or a pull request.
    pub fn last_deploy(&self) -> Option<&Deployment> {
        self.0.iter().find(|deployment| deployment.payload.succeeded)
    }

    /// The pull request whose change is the last thing that happened to the stack.
    pub fn changed_by(&self) -> Option<u64> {
        self.0.first()?.payload.pull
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

/// The job's stacks that deploy on merge, as the default branch has them. Each history costs a request.
pub(super) struct MergeStacks {
    pub default_branch: String,
    pub stacks: Vec<(Stack, History)>,
}

impl MergeStacks {
    pub async fn read(context: &Context<'_>) -> Result<Self> {
        let default_branch = context.trusted().await?.branch;
        let (_, survey) = context.survey_branch(&default_branch).await?;
        let mut stacks = Vec::new();
        for stack in survey.stacks {
            if stack.settings.deploy.on_merge() && context.filter.covers(&stack.stack.id) {
                let history = History::read(context, &stack).await?;
                stacks.push((stack, history));
            }
        }
        Ok(Self { default_branch, stacks })
    }
}
