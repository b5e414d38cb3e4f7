//! GitHub and git: where the server learns what a repository holds.

use std::sync::Arc;

use anyhow::{Context, Result};
use stackturn_core::{CommitSha, RepoName, run::Repo};
use stackturn_github::Forge;
use stackturn_project::{Repos, git::Remote};

pub struct Sources {
    pub forge: Option<Arc<dyn Forge>>,
    pub repos: Arc<dyn Repos>,
}

/// A repository as it is right now.
pub(crate) struct Access {
    pub remote: Remote,
    /// `HEAD` for a repository that is not on GitHub.
    pub default_branch: String,
    /// The default branch's tip.
    pub trusted: CommitSha,
}

impl Sources {
    pub(crate) fn forge(&self) -> Result<&dyn Forge> {
        self.forge.as_deref().context("this server has no GitHub App")
    }

    pub(crate) async fn access(&self, name: &RepoName) -> Result<Access> {
        let forge = self.forge()?;
        let (repository, token) = tokio::try_join!(forge.repository(name), forge.read_token(name))?;
        let repo = Repo { url: repository.clone_url, github: Some(name.clone()) };
        let remote = Remote { repo, token: Some(token) };
        let trusted = self.repos.tip(&remote, &repository.default_branch).await?;
        Ok(Access { remote, default_branch: repository.default_branch, trusted })
    }

    /// For any repository, on GitHub or not.
    pub(crate) async fn access_to(&self, repo: &Repo) -> Result<Access> {
        if let Some(name) = &repo.github {
            return self.access(name).await;
        }
        let remote = Remote { repo: repo.clone(), token: None };
        let trusted = self.repos.resolve(&remote, "HEAD").await?.context("it has no default branch")?;
        Ok(Access { remote, default_branch: "HEAD".into(), trusted })
    }

    pub(crate) async fn branch_tip(&self, access: &Access, branch: &str) -> Result<CommitSha> {
        if branch == access.default_branch {
            Ok(access.trusted.clone())
        } else {
            self.repos.tip(&access.remote, branch).await
        }
    }
}
