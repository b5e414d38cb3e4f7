//! Running Pulumi with policy packs.

use super::Operation;
use anyhow::Result;
use serde_json::{Map, Value};
use stackturn_core::run::Op;
use stackturn_core::tools::Version;
use stackturn_core::{config::pack_config::letting_through, policy::Finding};
use stackturn_core::{policy::Level, report::Report};
use stackturn_lock::Permit;

use super::Pulumi;
use crate::deploy::Pass;

#[derive(Debug, Clone)]
pub struct InstalledPack {
    pub dir: String,
    pub config: Map<String, Value>,
}

const FIRST_WITH_EXCEPTIONS: Version = Version::new(3, 277, 0);

impl Pulumi {
    /// `flags`, and those that load `packs`.
    pub(super) async fn with_packs(
        &self,
        packs: &[InstalledPack],
        accepted: &[Finding],
        flags: &[String],
    ) -> Result<Vec<String>> {
        let has_exceptions = !accepted.is_empty() && self.is_at_least(FIRST_WITH_EXCEPTIONS).await;
        let mut flags = flags.to_vec();
        for (number, pack) in packs.iter().enumerate() {
            let config = serde_json::to_vec(&letting_through(&pack.config, accepted, has_exceptions))?;
            let (file, _) = self.runner.scratch_file(&format!("pack-config-{number}.json"), &config)?;
            flags.push(format!("--policy-pack={}", pack.dir));
            flags.push(format!("--policy-pack-config={file}"));
        }
        Ok(flags)
    }

    /// A preview that has mandatory findings, and nothing else wrong, is done.
    pub(super) async fn preview_with_packs(&self, flags: &[String], permit: Option<&Permit>) -> Result<Pass> {
        let pass = self
            .perform(Operation::Preview(Op::Preview), &self.with_packs(&self.packs, &[], flags).await?, permit)
            .await?;
        match pass {
            Pass::Done(report) if !self.proposed_packs.is_empty() => self.try_proposed_packs(report, flags).await,
            other => Ok(other),
        }
    }

    /// Adds what the packs would find once the pull request's changes to them are merged. One that does not load fails
    /// the preview, since its merge would fail every later one.
    async fn try_proposed_packs(&self, mut report: Report, flags: &[String]) -> Result<Pass> {
        let tried = match self
            .perform(Operation::Preview(Op::Preview), &self.with_packs(&self.proposed_packs, &[], flags).await?, None)
            .await?
        {
            Pass::Done(tried) => tried,
            Pass::Failed(failed) => {
                report.errors.push("The preview fails with the policy packs as this commit has them.".into());
                report.errors.extend(failed.errors);
                return Ok(Pass::Failed(report));
            }
            locked => return Ok(locked),
        };
        for mut finding in tried.findings {
            if !report.findings.contains(&finding) {
                if finding.level == Level::Mandatory {
                    finding.message.insert_str(0, "It will be mandatory. ");
                }
                finding.level = Level::AfterMerge;
                report.findings.push(finding);
            }
        }
        Ok(Pass::Done(report))
    }
}
