//! Running Pulumi with policy packs.

use anyhow::Result;
use serde_json::{Map, Value};
use stackturn_core::{policy::Level, report::Report};
use stackturn_lock::Permit;

use super::Pulumi;
use crate::deploy::Pass;

#[derive(Debug, Clone)]
pub struct InstalledPack {
    pub dir: String,
    pub config: Map<String, Value>,
}

/// `config`, with these rules advisory. Pulumi ignores the name of a rule that the pack lacks.
fn relaxed(config: &Map<String, Value>, rules: &[String]) -> Map<String, Value> {
    let mut config = config.clone();
    for rule in rules {
        match config.entry(rule).or_insert(Value::Null) {
            Value::Object(options) => {
                options.insert("enforcementLevel".into(), "advisory".into());
            }
            level => *level = "advisory".into(),
        }
    }
    config
}

impl Pulumi {
    /// `flags`, and those that load `packs`.
    pub(super) fn with_packs(
        &self,
        packs: &[InstalledPack],
        relax: &[String],
        flags: &[String],
    ) -> Result<Vec<String>> {
        let mut flags = flags.to_vec();
        for (number, pack) in packs.iter().enumerate() {
            let config = serde_json::to_vec(&relaxed(&pack.config, relax))?;
            let (file, _) = self.runner.scratch_file(&format!("pack-config-{number}.json"), &config)?;
            flags.push(format!("--policy-pack={}", pack.dir));
            flags.push(format!("--policy-pack-config={file}"));
        }
        Ok(flags)
    }

    /// A preview that has mandatory findings, and nothing else wrong, is done.
    pub(super) async fn preview_with_packs(&self, flags: &[String], permit: Option<&Permit>) -> Result<Pass> {
        let pass = self.operate(&["preview"], &self.with_packs(&self.packs, &[], flags)?, permit).await?;
        match pass {
            Pass::Done(report) if !self.proposed_packs.is_empty() => self.try_proposed_packs(report, flags).await,
            other => Ok(other),
        }
    }

    /// Adds what the packs would find once the pull request's changes to them are merged. One that does not load fails
    /// the preview, since its merge would fail every later one.
    async fn try_proposed_packs(&self, mut report: Report, flags: &[String]) -> Result<Pass> {
        let tried = match self.operate(&["preview"], &self.with_packs(&self.proposed_packs, &[], flags)?, None).await? {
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_relaxed_rule_keeps_its_options() {
        let config = json!({"all": "mandatory", "cost": {"limit": 5}, "tags": "mandatory"});
        let rules = ["cost", "tags", "new"].map(String::from);
        assert_eq!(
            Value::from(relaxed(config.as_object().unwrap(), &rules)),
            json!({"all": "mandatory", "cost": {"limit": 5, "enforcementLevel": "advisory"}, "tags": "advisory", "new": "advisory"})
        );
    }
}
