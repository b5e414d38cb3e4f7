//! Creating, marking, emptying and removing a stack.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use async_trait::async_trait;
use serde::Deserialize;
use stackturn_core::{
    StackId,
    changes::{ChangeOp, Counts},
};
use stackturn_lock::Permit;

use super::{Creation, Pulumi, lacks_stack, list, succeeded};
use crate::{
    deploy::{Lifecycle, Pass},
    runner::{Call, words},
};

/// What a review stack needs once its run has the lock.
pub struct Unmade {
    pub id: StackId,
    pub creation: Creation,
    pub config: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Update {
    #[serde(default)]
    message: String,
    resource_changes: Option<BTreeMap<String, usize>>,
}

impl Pulumi {
    /// What the stack's last update did, as Pulumi has counted it.
    pub async fn last_counts(&self) -> Result<Counts> {
        let printed = succeeded(self.runner.run(self.call(&["stack", "history", "--json", "--page-size=1"])).await?)?;
        let updates: Vec<Update> = serde_json::from_slice(&printed)?;
        let counted = updates.into_iter().next().and_then(|update| update.resource_changes).unwrap_or_default();
        let mut counts = Counts::default();
        for op in [ChangeOp::Create, ChangeOp::Import, ChangeOp::Update, ChangeOp::Replace, ChangeOp::Delete] {
            counts.0.extend(counted.get(op.name()).map(|count| (op, *count)));
        }
        Ok(counts)
    }

    async fn change(&self, call: Call<'_>, permit: &Permit) -> Result<()> {
        succeeded(self.run_locking(call, Some(permit)).await?).map(drop)
    }
}

#[async_trait]
impl Lifecycle for Pulumi {
    async fn history(&self) -> Result<Option<Vec<String>>> {
        let finished = self.runner.run(self.call(&["stack", "history", "--json", "--page-size=0"])).await?;
        if lacks_stack(&finished) {
            return Ok(None);
        }
        let updates: Vec<Update> = serde_json::from_slice(&succeeded(finished)?)?;
        Ok(Some(updates.into_iter().map(|update| update.message).collect()))
    }

    async fn create(&self, permit: &Permit) -> Result<()> {
        let unmade = self.review.as_ref().context("only a review stack is created under the lock")?;
        self.create_stack(&unmade.creation, Some(permit)).await
    }

    async fn configure(&self) -> Result<()> {
        for (key, value) in self.review.iter().flat_map(|unmade| &unmade.config) {
            self.set_config(key, value, false).await?;
        }
        Ok(())
    }

    /// Every backend keeps a history, where only some have tags. A refresh of an empty stack does nothing else.
    async fn mark(&self, message: &str, permit: &Permit) -> Result<()> {
        let mut call = self.call(&["refresh", "--yes", "--skip-preview", &format!("--message={message}")]);
        call.command.extend(self.config_file_flag());
        self.change(call, permit).await
    }

    async fn tear_down(&self, with_protected: bool, permit: &Permit) -> Result<Pass> {
        let state = self.export().await?;
        let any = |field: &str| list(&state, "resources").any(|resource| resource.get(field).is_some());
        let mut flags = words(["--continue-on-error"]);
        if any("protect") && with_protected {
            self.change(self.call(&["state", "unprotect", "--all", "--yes"]), permit).await?;
        } else if any("protect") {
            flags.push("--exclude-protected".into());
        }
        // Without the program, Pulumi refuses to delete a resource that has hooks.
        if any("resourceHooks") {
            flags.push("--run-program".into());
        }
        let mut pass = self.operate(&["destroy", "--yes", "--skip-preview"], &flags, Some(permit)).await?;
        // With only protected resources left, Pulumi succeeds without starting its engine.
        if let Pass::Failed(report) = &mut pass {
            report.errors.retain(|error| error != super::operation::INCOMPLETE);
        }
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
