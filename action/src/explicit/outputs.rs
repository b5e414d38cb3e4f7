//! A stack's outputs, and telling the runner which values are secret.

use crate::Job;
use anyhow::Result;
use serde_json::Value;
use stackturn_core::redact::MASK;
use stackturn_pipeline::pulumi::Pulumi;
use std::collections::BTreeMap;

/// The stack's outputs with their secrets, each of which the runner has been told to mask.
pub async fn outputs(job: &Job, pulumi: &Pulumi) -> Result<BTreeMap<String, Value>> {
    let (hidden, shown) = tokio::try_join!(
        pulumi.ask(&["stack", "output", "--json"]),
        pulumi.ask(&["stack", "output", "--json", "--show-secrets"])
    )?;
    let (hidden, shown): (Value, Value) = (serde_json::from_slice(&hidden)?, serde_json::from_slice(&shown)?);
    mask_differences(job, &hidden, &shown);
    Ok(serde_json::from_value(shown)?)
}

fn mask_differences(job: &Job, hidden: &Value, shown: &Value) {
    match shown {
        _ if hidden == MASK => mask(job, shown),
        Value::Array(items) => {
            items.iter().enumerate().for_each(|(index, item)| mask_differences(job, &hidden[index], item))
        }
        Value::Object(map) => map.iter().for_each(|(key, item)| mask_differences(job, &hidden[key], item)),
        _ if hidden != shown => mask(job, shown),
        _ => {}
    }
}

/// Every leaf, line by line and as it reads inside JSON.
pub fn mask(job: &Job, secret: &Value) {
    match secret {
        Value::Array(items) => items.iter().for_each(|item| mask(job, item)),
        Value::Object(map) => map.values().for_each(|item| mask(job, item)),
        Value::String(text) => {
            let quoted = secret.to_string();
            let forms: std::collections::BTreeSet<_> =
                text.lines().chain([&quoted[1..quoted.len() - 1]]).filter(|form| !form.trim().is_empty()).collect();
            forms.into_iter().for_each(|form| job.workflow.command("add-mask", form));
        }
        Value::Number(number) => job.workflow.command("add-mask", &number.to_string()),
        Value::Bool(_) | Value::Null => {}
    }
}
