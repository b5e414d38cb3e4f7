//! What the server reaches outside: GitHub, git and the receivers of notifications.

use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;
use stackturn_core::{
    CommitSha,
    config::receiver::Receiver,
    notice::{Message, Undelivered},
    run::Repo,
};
use stackturn_github::Forge;
use stackturn_project::{Repos, git::Remote};

pub struct Sources {
    pub forge: Option<Arc<dyn Forge>>,
    pub repos: Arc<dyn Repos>,
    pub notifier: Arc<dyn Notifier>,
}

/// A repository as it is right now.
pub struct Access {
    pub remote: Remote,
    /// `HEAD` for a repository that is not on GitHub.
    pub default_branch: String,
    /// The default branch's tip.
    pub trusted: CommitSha,
}

impl Sources {
    pub fn forge(&self) -> Result<&dyn Forge> {
        self.forge.as_deref().context("this server has no GitHub App")
    }

    pub async fn branch_tip(&self, access: &Access, branch: &str) -> Result<CommitSha> {
        if branch == access.default_branch {
            Ok(access.trusted.clone())
        } else {
            self.repos.tip(&access.remote, branch).await
        }
    }
}

#[async_trait]
pub trait Notifier: Send + Sync {
    /// The receiver's secrets are those of `repo`.
    async fn deliver(&self, repo: &Repo, receiver: &Receiver, message: &Message) -> Result<(), Undelivered>;
}
