//! Creating, marking, emptying and removing a stack.

use super::Operation;
use stackturn_core::config::ConfigValues;
use stackturn_core::run::{Flags, Op};
use stackturn_core::tools::Version;

use anyhow::{Context, Result};
use async_trait::async_trait;
use stackturn_core::{StackId, digest, history::Update, report::Leftover};
use stackturn_lock::Permit;

use super::{Creation, Pulumi, list, succeeded};
use crate::{
    deploy::{Lifecycle, Pass},
    runner::Call,
};

const FIRST_TO_IGNORE_PROTECT: Version = Version::new(3, 256, 0);

/// What a review stack needs once its run has the lock.
pub struct Unmade {
    pub id: StackId,
    pub template: String,
    pub creation: Creation,
    pub config: ConfigValues,
}

impl Pulumi {
    async fn change(&self, call: Call<'_>, permit: &Permit) -> Result<()> {
        succeeded(self.run_locking(call, Some(permit)).await?).map(drop)
    }
}

#[async_trait]
impl Lifecycle for Pulumi {
    async fn history(&self, most: Option<usize>) -> Result<Option<Vec<Update>>> {
        self.updates(most).await
    }

    async fn backend(&self) -> Result<String> {
        Ok(digest([self.backend_url(None).await?])[..12].to_owned())
    }

    async fn let_go(&self, resources: &[Leftover], permit: &Permit) -> Result<()> {
        let mut state = self.export().await?;
        for resource in state["deployment"]["resources"].as_array_mut().into_iter().flatten() {
            let urn = self.runner.redactor.borrow().urn(resource["urn"].as_str().unwrap_or_default());
            if resources.iter().any(|kept| kept.urn == urn) {
                resource["external"] = true.into();
                resource["protect"] = false.into();
                self.runner.say(&format!("left as it is: {urn}"));
            }
        }
        let text = state.to_string();
        self.change(Call { stdin: Some(&text), ..self.call(&["stack", "import"]) }, permit).await
    }

    async fn create(&self, permit: &Permit) -> Result<()> {
        let unmade = self.review.as_ref().context("only a review stack is created under the lock")?;
        self.create_stack(&unmade.creation, Some(permit)).await
    }

    async fn configure(&self) -> Result<()> {
        let Some(unmade) = &self.review else { return Ok(()) };
        self.take_over_secrets(unmade).await?;
        self.set_config(unmade.id.project(), &unmade.config, false).await
    }

    /// Every backend keeps a history, where only some have tags. A refresh of an empty stack does nothing else.
    async fn mark(&self, message: &str, permit: &Permit) -> Result<()> {
        let mut call = self.call(&["refresh", "--yes", "--skip-preview", &format!("--message={message}")]);
        call.command.extend(self.config_file_flag());
        self.change(call, permit).await
    }

    async fn tear_down(&self, with_protected: bool, permit: &Permit) -> Result<Pass> {
        let state = self.export().await?;
        let has_protected = list(&state, "resources").any(|resource| resource["protect"] == true);
        let mut flags = Flags { continue_on_error: true, ..self.flags.clone() };
        if has_protected && !with_protected {
            flags.exclude_protected = true;
        } else if has_protected && self.is_at_least(FIRST_TO_IGNORE_PROTECT).await {
            flags.ignore_protect = true;
        } else if has_protected {
            self.change(self.call(&["state", "unprotect", "--all", "--yes"]), permit).await?;
        }
        let pass = self.perform(Operation::Apply(Op::Destroy), &flags.arguments(Op::Destroy), Some(permit)).await?;
        for resource in list(&state, "resources").filter(|resource| resource["retainOnDelete"] == true) {
            self.runner.say(&format!("retained: {} with the id {}", resource["urn"], resource["id"]));
        }
        Ok(pass)
    }

    async fn remove(&self, permit: &Permit) -> Result<()> {
        let mut call = self.call(&["stack", "rm", "--yes", "--preserve-config"]);
        // A review stack's backups would pile up for ever. Older versions of Pulumi lack the flag.
        if self.review.is_some() {
            let help = succeeded(self.runner.run(self.call(&["stack", "rm", "--help"])).await?)?;
            if String::from_utf8_lossy(&help).contains("--remove-backups") {
                call.command.push("--remove-backups".into());
            }
        }
        self.change(call, permit).await?;
        self.runner.say(&format!("Removed the stack {}.", self.stack));
        Ok(())
    }
}
