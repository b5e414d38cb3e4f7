//! A stack that the backend lacks only because it has been renamed in the repository.

use anyhow::{Result, bail};
use serde::Deserialize;
use stackturn_core::{CommitSha, StackRef, rules::lifecycle};
use stackturn_project::{git::Git, renames::former_name};
use tokio::task::spawn_blocking;

use super::{Pulumi, lacks_stack, state, succeeded};

/// Where a stack's code comes from.
#[derive(Clone)]
pub(crate) struct Origin {
    pub git: Git,
    pub commit: CommitSha,
    pub stack: StackRef,
}

#[derive(Deserialize)]
struct Identity {
    user: String,
}

impl Pulumi {
    /// The first part of this stack's full name.
    pub(super) async fn organisation(&self) -> Result<String> {
        if let Some((named, _)) = self.stack.split_once('/') {
            return Ok(named.to_owned());
        }
        if !self.is_on_cloud().await? {
            return Ok("organization".into());
        }
        let printed = succeeded(self.runner.run(self.call(&["whoami", "--json"])).await?)?;
        Ok(serde_json::from_slice::<Identity>(&printed)?.user)
    }

    /// For a missing stack. Once an empty one has its name, `pulumi stack rename` fails.
    pub(super) async fn refuse_if_renamed(&self) -> Result<()> {
        let Some(origin) = self.origin.clone() else { return Ok(()) };
        let new = origin.stack.id.clone();
        let Some(old) = spawn_blocking(move || former_name(&origin.git, &origin.commit, &origin.stack)).await?? else {
            return Ok(());
        };
        let organisation = self.organisation().await?;
        let mut export = self.call(&["stack", "export"]);
        export.command.push(format!("--stack={organisation}/{old}"));
        let finished = self.runner.run(export).await?;
        if lacks_stack(&finished) {
            return Ok(());
        }
        let state = state::summary(&serde_json::from_slice(&succeeded(finished)?)?, &self.runner.redactor.borrow());
        let count = state.resources.values().filter(|resource| resource.is_managed()).count();
        if count > 0 {
            bail!(lifecycle::not_renamed(&organisation, &old, &new, count));
        }
        Ok(())
    }
}
