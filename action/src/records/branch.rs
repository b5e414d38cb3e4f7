//! The default branch as the job first finds it.

use anyhow::Result;
use stackturn_core::{CommitSha, config::Config, run::Repo};
use stackturn_project::git::Remote;

use crate::context::Context;

pub struct DefaultBranch {
    pub repository_id: u64,
    pub remote: Remote,
    pub name: String,
    pub tip: CommitSha,
    /// It is empty if it cannot be read. The engine then finds that out too, and runs nothing.
    pub config: Config,
}

impl DefaultBranch {
    pub async fn read(context: &Context) -> Result<Self> {
        let repository = context.forge.repository(&context.repo).await?;
        let repo = Repo { url: repository.clone_url, github: Some(context.repo.clone()) };
        let remote = Remote::new(repo, Some(context.forge.read_token(&context.repo).await?));
        let tip = context.repos.tip(&remote, &repository.default_branch).await?;
        let config = context.repos.readable_config(&remote, &tip).await?.unwrap_or_default();
        Ok(Self { repository_id: repository.id, remote, name: repository.default_branch, tip, config })
    }
}
