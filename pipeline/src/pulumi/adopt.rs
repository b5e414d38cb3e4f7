//! Adopting a resource whose create was interrupted.
//!
//! `pulumi import` cannot do this: it needs a provider with a schema, and its flags clear all creates or none. So the
//! resource is written into the state, for a refresh to fill in. Importing that state drops the pending create for
//! good, so each adoption is first tried on a copy of the state.

use std::sync::Arc;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use stackturn_core::{Problem, run::Op};

use super::{Operation, Pulumi, list};
use crate::deploy::Pass;

enum Trial {
    Found,
    /// With the provider's own words, if it had any.
    NotFound(String),
    /// The stack's config is in Pulumi ESC, which a copy of the state cannot reach.
    Impossible,
}

pub(super) fn has_resource(state: &Value, urn: &str) -> bool {
    list(state, "resources").any(|resource| resource["urn"] == urn && resource["delete"] != true)
}

/// Moves the pending create of `urn` into the resources.
fn adopted(state: &Value, urn: &str, id: &str, inputs_as_outputs: bool) -> Result<Value, Problem> {
    let mut pending: Vec<Value> = list(state, "pending_operations").cloned().collect();
    let is_wanted = |operation: &Value| operation["type"] == "creating" && operation["resource"]["urn"] == urn;
    let Some(place) = pending.iter().position(is_wanted) else {
        let hint = "Run `recover` without `--adopt` to list them.";
        return Err(Problem::usage(format!("`{urn}` is not a pending create"), hint));
    };
    let mut resource = pending.remove(place)["resource"].take();
    resource["id"] = id.into();
    resource["outputs"] = if inputs_as_outputs { resource["inputs"].clone() } else { json!({}) };
    let mut resources: Vec<Value> = list(state, "resources").cloned().collect();
    // It was to replace this one, which the next update then deletes.
    for old in resources.iter_mut().filter(|old| old["urn"] == urn) {
        old["delete"] = true.into();
    }
    resources.push(resource);
    let mut state = state.clone();
    state["deployment"]["resources"] = resources.into();
    state["deployment"]["pending_operations"] = pending.into();
    Ok(state)
}

impl Pulumi {
    /// `state` with the resource adopted, in a form in which its provider finds it. The real state is not touched.
    pub(super) async fn adopt(&self, state: &Value, urn: &str, id: &str) -> Result<Value> {
        let mut first_answer = None;
        // Dynamic providers need the inputs to read a resource. Terraform's newer ones go by the id only with none.
        for inputs_as_outputs in [true, false] {
            let candidate = adopted(state, urn, id, inputs_as_outputs)?;
            match self.try_refresh(&candidate, urn).await? {
                Trial::Found | Trial::Impossible => return Ok(candidate),
                Trial::NotFound(answer) => first_answer.get_or_insert(answer),
            };
        }
        let cause = format!("the provider does not find `{id}`{}", first_answer.unwrap_or_default());
        Err(Problem::new(cause, "Nothing was changed, and the create is still pending. Check the id.").into())
    }

    async fn try_refresh(&self, state: &Value, urn: &str) -> Result<Trial> {
        let mut names = urn.trim_start_matches("urn:pulumi:").split("::");
        let (stack, project) = names.next().zip(names.next()).context("that is not a URN")?;
        let id = format!("{project}/{stack}").parse()?;
        let mut settled = state.clone();
        settled["deployment"]["pending_operations"] = json!([]);
        let mut copy = self.on_copy(&id, &[(&id, &settled)]).await?;
        copy.runner.log = Arc::new(|_| ());
        copy.targets = vec![urn.to_owned()];
        Ok(match copy.perform(Operation::Apply(Op::Refresh), &[], None).await? {
            Pass::Done(_) if has_resource(&copy.export().await?, urn) => Trial::Found,
            Pass::Failed(report) if report.headline().contains("does not support environments") => Trial::Impossible,
            Pass::Failed(report) => Trial::NotFound(format!(": {}", report.headline())),
            Pass::Done(_) | Pass::Locked(_) => Trial::NotFound(String::new()),
        })
    }
}
