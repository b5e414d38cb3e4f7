//! A stack's outputs, and telling the runner which values are secret.

use stackturn_pipeline::runner::Runner;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde_json::Value;
use stackturn_core::redact::MASK;
use stackturn_pipeline::pulumi::Pulumi;

use crate::Job;

/// The stack's outputs with their secrets, each of which the runner has been told to mask.
pub async fn outputs(job: &Job, pulumi: &Pulumi) -> Result<BTreeMap<String, Value>> {
    let (hidden, shown) = tokio::try_join!(
        pulumi.ask(&["stack", "output", "--json"]),
        pulumi.ask(&["stack", "output", "--json", "--show-secrets"])
    )?;
    let hidden: Value = serde_json::from_slice(&hidden)?;
    let shown: Value = serde_json::from_slice(&shown)?;
    let mut masks = Masks::default();
    masks.add_differences(&hidden, &shown);
    masks.send(job);
    Ok(serde_json::from_value(shown)?)
}

#[derive(Default)]
pub struct Masks(BTreeSet<String>);

impl Masks {
    fn add_differences(&mut self, hidden: &Value, shown: &Value) {
        match shown {
            _ if hidden == MASK => self.add(shown),
            Value::Array(items) => {
                for (index, item) in items.iter().enumerate() {
                    self.add_differences(&hidden[index], item);
                }
            }
            Value::Object(map) => {
                for (key, item) in map {
                    self.add_differences(&hidden[key], item);
                }
            }
            _ if hidden != shown => self.add(shown),
            _ => {}
        }
    }

    /// Every leaf, line by line and as it reads inside JSON.
    pub fn add(&mut self, secret: &Value) {
        match secret {
            Value::Array(items) => {
                for item in items {
                    self.add(item);
                }
            }
            Value::Object(map) => {
                for item in map.values() {
                    self.add(item);
                }
            }
            Value::String(text) => {
                let quoted = secret.to_string();
                self.0.insert(quoted[1..quoted.len() - 1].to_owned());
                self.0.extend(text.lines().map(str::to_owned));
            }
            Value::Number(number) => self.0.extend([number.to_string()]),
            Value::Bool(_) | Value::Null => {}
        }
    }

    pub fn give_to(&self, runner: &Runner) {
        for form in &self.0 {
            runner.mask(form);
        }
    }

    pub fn send(&self, job: &Job) {
        job.workflow.commands("add-mask", self.0.iter().map(String::as_str).filter(|form| !form.trim().is_empty()));
    }
}
