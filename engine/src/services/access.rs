//! A repository as it is right now, and the name by which GitHub knows it.

use anyhow::{Context, Result, bail};
use stackturn_core::{Problem, RepoName, run::Repo};
use stackturn_github::Forge;
use stackturn_project::git::Remote;

use crate::{Engine, context::sources::Access, db::names::Named};

impl Engine {
    /// GitHub, and the name by which to ask it about the repository that has this key.
    pub async fn github(&self, key: &RepoName) -> Result<(&dyn Forge, RepoName)> {
        Ok((self.sources.forge()?, self.records.present_name(key).await?))
    }

    pub async fn access(&self, key: &RepoName) -> Result<Access> {
        let forge = self.sources.forge()?;
        let known = self.records.named(key).await?;
        let repository = forge.repository(known.as_ref().map_or(key, |known| &known.name)).await?;
        if let Some(known) = known {
            if known.id != repository.id {
                let cause = format!("`{}` is now the name of another repository", known.name);
                bail!(Problem::new(cause, "If this one was renamed, push to it or comment in it, and try again."));
            }
            // GitHub has followed a rename that no webhook has told us of yet.
            if known.name != repository.full_name {
                self.records.set_name(key, Named { id: known.id, name: repository.full_name.clone() }).await?;
            }
        }
        let repo = Repo { url: repository.clone_url, github: Some(key.clone()) };
        let rules = self.rules_for(&repo).await?;
        let remote = Remote { repo, token: Some(forge.read_token(&repository.full_name).await?), rules };
        let trusted = self.sources.repos.tip(&remote, &repository.default_branch).await?;
        Ok(Access { remote, default_branch: repository.default_branch, trusted })
    }

    /// For any repository, on GitHub or not.
    pub async fn access_to(&self, repo: &Repo) -> Result<Access> {
        if let Some(key) = &repo.github {
            return self.access(key).await;
        }
        let remote = Remote { repo: repo.clone(), token: None, rules: self.rules_for(repo).await? };
        let trusted = self.sources.repos.resolve(&remote, "HEAD").await?.context("it has no default branch")?;
        Ok(Access { remote, default_branch: "HEAD".into(), trusted })
    }
}
