//! Pulumi's part in the work across stacks: a state's outline, previews on planned outputs, and secret outputs.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use async_trait::async_trait;
use serde_json::{Value, json};
use stackturn_core::{
    StackId, digest,
    events::values::{holds_secret, stack_outputs},
    outline::Outline,
    planned::OutputChange,
    report::Report,
};

use super::{Pulumi, lacks_stack, list, state::summary, succeeded};
use crate::{
    deploy::{Pass, References, SecretOutputs, add_changed_secrets},
    runner::{Call, words},
};

const STACK_TYPE: &str = "pulumi:pulumi:Stack";

/// `state` with nothing but its stack's own resource, whose outputs `edit` may change.
fn only_outputs(id: &StackId, mut state: Value, edit: impl FnOnce(&mut Value)) -> Value {
    let urn = format!("urn:pulumi:{}::{}::{STACK_TYPE}::{}-{}", id.stack(), id.project(), id.project(), id.stack());
    let stack = list(&state, "resources").find(|resource| resource["type"] == STACK_TYPE);
    let mut outputs = stack.and_then(|stack| stack.get("outputs")).cloned().unwrap_or(json!({}));
    edit(&mut outputs);
    state["deployment"]["resources"] = json!([{"urn": urn, "custom": false, "type": STACK_TYPE, "outputs": outputs}]);
    state["deployment"]["pending_operations"] = json!([]);
    state
}

impl Pulumi {
    /// Has a Node.js or Python program take the text that stands for an unknown output as one.
    fn teach_unknown_outputs(&mut self, runtime: &str) -> Result<()> {
        let runner = &mut self.runner;
        let (variable, addition) = match runtime {
            "nodejs" => {
                let (script, _) = runner.scratch_file("unknown-outputs.cjs", include_bytes!("unknown-outputs.js"))?;
                ("NODE_OPTIONS", format!("--require {} ", Value::from(script)))
            }
            "python" => {
                // The module is found by its name, so it needs a folder that programs can list.
                let folder = runner.scratch_dir("unknown-outputs")?;
                runner.scratch_file("unknown-outputs/sitecustomize.py", include_bytes!("unknown_outputs.py"))?;
                ("PYTHONPATH", format!("{}:", folder.display()))
            }
            _ => return Ok(()),
        };
        let value = runner.env.entry(variable.into()).or_default();
        *value = format!("{addition}{value}").trim_end_matches([' ', ':']).to_owned();
        Ok(())
    }

    /// The state of another stack on the real backend. One that is not there yet has an empty one.
    async fn state_of_read(&self, id: &StackId) -> Result<Value> {
        let finished = self.runner.run(self.export_from_real_backend(&format!("organization/{id}"))).await?;
        if lacks_stack(&finished) {
            return Ok(json!({"version": 3, "deployment": {"manifest": {}}}));
        }
        Ok(serde_json::from_slice(&succeeded(finished)?)?)
    }

    /// Has the preview that was asked for save its plan, and returns the file.
    pub(super) fn plan_file(&self) -> Result<String> {
        Ok(self.runner.scratch_dir("plan")?.join("plan.json").display().to_string())
    }

    /// Adds the secret outputs that the saved plan changes. They are decrypted only by `pulumi stack output` on a copy.
    pub(super) async fn add_planned_secrets(&self, own: &StackId, report: &mut Report) -> Result<()> {
        let command = words(["cat", &self.plan_file()?]);
        let plan: Value = serde_json::from_slice(&succeeded(
            self.runner.run(Call { command, capture: true, ..Call::default() }).await?,
        )?)?;
        let mut plans = plan["resourcePlans"].as_object().into_iter().flatten();
        let (_, planned) =
            plans.find(|(urn, _)| urn.contains(&format!("::{STACK_TYPE}::"))).context("the plan has no outputs")?;
        let state = only_outputs(own, self.export().await?, |outputs| *outputs = planned["state"].clone());
        let copy = self.on_copy(own, &[(own, &state)]).await?;
        let (before, after) = tokio::try_join!(self.secret_outputs(), copy.secret_outputs())?;
        add_changed_secrets(report, &before, &after);
        Ok(())
    }
}

#[async_trait]
impl References for Pulumi {
    async fn outline(&self, own: &StackId) -> Result<Outline> {
        let finished = self.runner.run(self.call(&["stack", "export"])).await?;
        if lacks_stack(&finished) {
            return Ok(Outline::default());
        }
        let state = serde_json::from_slice(&succeeded(finished)?)?;
        let backend = self.absolute_backend_url(self.project_backend.as_deref()).await?;
        let organisation = self.organisation().await?;
        Ok(Outline::of(&state, own, &backend, &organisation, &self.runner.redactor.borrow()))
    }

    async fn preview_reading(
        &self,
        own: &StackId,
        changes: &[OutputChange],
        with_policy: bool,
    ) -> Result<Option<Pass>> {
        let is_on_cloud = match &self.empty_state {
            Some(empty) => empty.organisation != "organization",
            None => self.is_on_cloud().await?,
        };
        if is_on_cloud {
            return Ok(None);
        }
        let own_state = self.export().await?;
        let known = Vec::from_iter(summary(&own_state, &self.runner.redactor.borrow()).references);
        let mut states = vec![(own, own_state)];
        for id in changes.iter().map(|change| &change.stack).collect::<BTreeSet<_>>() {
            let edit = |outputs: &mut Value| {
                for change in changes.iter().filter(|change| change.stack == *id) {
                    change.apply(outputs, &self.runtime);
                }
            };
            states.push((id, only_outputs(id, self.state_of_read(id).await?, edit)));
        }
        let states: Vec<_> = states.iter().map(|(id, state)| (*id, state)).collect();
        let mut copy = self.on_copy(own, &states).await?;
        if with_policy {
            copy.packs.clone_from(&self.packs);
        }
        if changes.iter().any(OutputChange::is_unknown) {
            copy.teach_unknown_outputs(&self.runtime)?;
        }
        copy.preview_on_folder(known).await.map(Some)
    }

    async fn secret_outputs(&self) -> Result<SecretOutputs> {
        let masked = stack_outputs(&self.export().await?);
        let clear: Value = serde_json::from_slice(&self.ask(&["stack", "output", "--json", "--show-secrets"]).await?)?;
        let secret = masked.as_object().into_iter().flatten().filter(|(_, value)| holds_secret(value));
        Ok(secret.map(|(name, _)| (self.runner.redact(name), digest([clear[name].to_string()]))).collect())
    }
}
