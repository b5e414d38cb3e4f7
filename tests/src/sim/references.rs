//! The stand-in for Pulumi's work across stacks.

use anyhow::Result;
use async_trait::async_trait;
use serde_json::json;
use stackturn_core::{StackId, outline::Outline, planned::OutputChange, redact::Redactor, run::Op};
use stackturn_pipeline::deploy::{Pass, References, SecretOutputs};

use super::pulumi::Program;

#[async_trait]
impl References for Program {
    async fn outline(&self, own: &StackId) -> Result<Outline> {
        let Some(mut live) = self.outside.state().deployed.get(own.as_str()).cloned() else {
            return Ok(Outline::default());
        };
        let references = if live.is_empty() { Default::default() } else { self.read_stacks() };
        let outputs = json!(live.remove("output").map(|value| json!({"output": value})).unwrap_or(json!({})));
        let mut resources = vec![
            json!({"urn": "urn:pulumi:a::b::pulumi:pulumi:Stack::stack", "type": "pulumi:pulumi:Stack", "outputs": outputs}),
        ];
        for name in references {
            resources.push(
                json!({"urn": "urn:pulumi:a::b::pulumi:pulumi:StackReference::read", "id": name, "external": true}),
            );
        }
        resources.extend(live.keys().map(|name| json!({"urn": self.urn(name), "id": name})));
        let state = json!({"deployment": {"resources": resources}});
        Ok(Outline::of(&state, own, "s3://state", "organization", &Redactor::default()))
    }

    async fn preview_reading(&self, _: &StackId, changes: &[OutputChange], _: bool) -> Result<Option<Pass>> {
        self.outside.wait_up_to(4000).await;
        let planned = |upstream: &str| {
            let mut outputs = json!(self.live(upstream));
            for change in changes.iter().filter(|change| change.stack.as_str() == upstream) {
                change.apply(&mut outputs, "nodejs");
            }
            outputs["output"].as_str().map(str::to_owned)
        };
        Ok(Some(match self.evaluate(planned) {
            Ok(wanted) => Pass::Done(self.report(Op::Preview, &wanted, false)),
            Err(error) => self.failure(error),
        }))
    }

    async fn secret_outputs(&self) -> Result<SecretOutputs> {
        Ok(SecretOutputs::new())
    }
}
