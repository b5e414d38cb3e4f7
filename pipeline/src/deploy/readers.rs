//! Previewing a reader against planned outputs, and seeing a change to a secret output.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use async_trait::async_trait;
use stackturn_core::{
    StackId,
    advice::Previews,
    changes::PropertyChange,
    events::values::child_path,
    guard::Guard,
    outline::Outline,
    planned::{OutputChange, ReaderPlan},
    readers::Advice,
    redact::MASK,
    report::Report,
    run::Outcome,
};

use super::{Conclusion, Pass, PulumiStack};

/// A digest of each output that holds a secret. It could be guessed, so it is never stored.
pub type SecretOutputs = BTreeMap<String, String>;

/// Pulumi's work across stacks. `own` is the run's stack.
#[async_trait]
pub trait References: Send + Sync {
    async fn outline(&self, own: &StackId) -> Result<Outline>;

    /// Previews the stack on a copy of the states, with `changes` made to the outputs there. `None` where no copy can
    /// stand for the backend.
    async fn preview_reading(&self, own: &StackId, changes: &[OutputChange], with_policy: bool)
    -> Result<Option<Pass>>;

    async fn secret_outputs(&self) -> Result<SecretOutputs>;
}

/// Pulumi's events show a secret output as the same before and after, so this adds those that differ.
pub fn add_changed_secrets(report: &mut Report, before: &SecretOutputs, after: &SecretOutputs) {
    for (name, digest) in before {
        let path = child_path("", name);
        let is_shown = report.output_changes.iter().any(|change| change.path == path);
        if !is_shown && after.get(name).is_some_and(|new| new != digest) {
            report.output_changes.push(PropertyChange { path, old: Some(MASK.into()), new: Some(MASK.into()) });
        }
    }
}

/// `None` on Pulumi Cloud.
async fn advise(references: &dyn References, own: &StackId, plan: &ReaderPlan) -> Result<Option<Report>> {
    let preview =
        async |changes: &[OutputChange]| match references.preview_reading(own, changes, plan.is_proposed).await? {
            Some(Pass::Done(report)) if report.breaks_policy() => {
                Ok(Some(Report { errors: report.policies, ..Report::default() }))
            }
            Some(Pass::Done(report) | Pass::Failed(report)) => Ok(Some(report)),
            Some(Pass::Locked(_)) => bail!("Pulumi has found the copy of the state locked"),
            None => Ok(None),
        };
    let Some(with_all) = preview(&plan.changes).await? else { return Ok(None) };
    if with_all.errors.is_empty() && !with_all.has_changes() {
        return Ok(Some(Report { advice: Some(Advice::Whole), ..with_all }));
    }
    let known = plan.known();
    let with_known = if known == plan.changes { with_all.clone() } else { preview(&known).await?.unwrap_or_default() };
    let with_none = if plan.is_proposed {
        None
    } else if known.is_empty() {
        Some(with_known.clone())
    } else {
        preview(&[]).await?
    };
    let needs_unknown = known.iter().any(OutputChange::is_unknown);
    Ok(Some(Previews { with_all, with_known, needs_unknown, with_none }.advise()))
}

pub async fn preview_reader(
    pulumi: &dyn PulumiStack,
    own: &StackId,
    plan: &ReaderPlan,
    guard: &Guard,
) -> Result<Conclusion> {
    let on_cloud = Report {
        advice: Some(Advice::OnCloud),
        ..Report::failure("Pulumi Cloud cannot preview a stack against planned outputs.")
    };
    let mut report = advise(pulumi.references(), own, plan).await?.unwrap_or(on_cloud);
    if !report.errors.is_empty() {
        return Ok(Conclusion::failed(report));
    }
    guard.mark(&mut report.changes);
    let message = "This is only advice. It shows what the outputs that a pull request plans would change here.";
    Ok(Conclusion::new(Outcome::Succeeded, message, report))
}
