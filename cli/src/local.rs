//! A project on this machine, run with the user's own environment.

use std::{path::Path, sync::Arc};

use anyhow::Result;
use stackturn_core::{
    RepoName,
    config::{self, Settings, operator::RepoRules},
    run::Repo,
};
use stackturn_lock::Lock;
use stackturn_pipeline::{
    build::Builder,
    environment,
    pulumi::{Identity, Pulumi},
    runner::{Log, Runner},
};
use stackturn_project::{
    Tree,
    discover::Project,
    git::Git,
    local::find_project,
    plan::{Plan, plan},
};
use tokio_util::sync::CancellationToken;

use crate::{
    args::{Locking, Place},
    operator_rules::RulesFile,
};

pub struct Local {
    pub project: Project,
    pub pulumi: Pulumi,
}

impl Local {
    pub fn open(place: &Place, log: Log, cancel: CancellationToken) -> Result<Self> {
        let (root, project) = find_project(place.cwd.as_deref())?;
        let runner = Runner::new(std::env::current_exe()?, root, environment::own(), log, cancel)?;
        runner.mask_environment();
        Ok(Self { pulumi: Pulumi::new(runner, &project.dir, place.stack.as_deref().unwrap_or_default()), project })
    }

    pub fn to_stderr() -> Log {
        Arc::new(|line| crate::terminal::note(line))
    }

    pub async fn identify(&self) -> Result<Identity> {
        self.pulumi.identify(self.project.backend.as_deref()).await
    }

    pub async fn lock(&self, identity: &Identity, locking: &Locking) -> Result<Lock> {
        let (lock, warning) = identity.lock(&*locking.tables()?, self.project.lock.as_ref()).await?;
        if let Some(warning) = warning {
            self.pulumi.runner.say(&format!("warning: {warning}"));
        }
        Ok(lock)
    }

    /// The stack's rules in `stackturn.yaml`, and how to build it. Installing is left to the user.
    pub fn plan(&self, stack: &str) -> Result<(Settings, Plan)> {
        let tree = Tree::disk(&self.pulumi.runner.root)?;
        let settings = self.project.settings(&tree, stack)?;
        let plan = plan(&tree, &self.project, &settings);
        Ok((settings, plan))
    }

    pub fn has_rules(&self) -> bool {
        config::FILE_NAMES.iter().any(|name| self.pulumi.runner.root.join(name).exists())
    }

    /// Returns the runner to use afterwards, which tells Pulumi what it may skip.
    pub async fn build(&self, plan: &Plan) -> Result<Runner> {
        let mut runner = self.pulumi.runner.clone();
        Builder::new(&mut runner).build(plan).await?;
        Ok(runner)
    }
}

/// `owner/name` in a remote's URL. `None` for a folder, and for a path of another length.
pub fn name_on_host(url: &str) -> Option<RepoName> {
    let as_url = if url.contains("://") { url.to_owned() } else { format!("ssh://{}", url.replacen(':', "/", 1)) };
    let url = url::Url::parse(&as_url).ok().filter(|url| url.host().is_some())?;
    url.path().trim_matches('/').trim_end_matches(".git").parse().ok()
}

/// The operator's rules for the checkout, whose remote `origin` says which repository it is.
pub async fn operator_rules(root: &Path, file: Option<&String>) -> Result<Arc<RepoRules>> {
    let Some(file) = RulesFile::named(file).await? else { return Ok(Arc::default()) };
    let url = Git { dir: root.to_owned() }.run(["remote", "get-url", "origin"]).unwrap_or(root.display().to_string());
    let mut names = vec![Repo { url: url.clone(), github: None }.key()];
    names.extend(name_on_host(&url).map(|name| name.to_string()));
    Ok(file.read().await?.for_repo(&names))
}
