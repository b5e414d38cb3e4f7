//! `stackturn drift`: a check of this machine's project and stack.

use std::sync::Arc;

use anyhow::Result;
use stackturn_core::{
    Problem,
    diff::{Detail, tree},
    run::Outcome,
};
use stackturn_pipeline::deploy::check_drift;

use crate::{
    args::Drift,
    local::Local,
    terminal,
    terminal::{print, print_json},
};

/// It is none of Pulumi's own codes.
pub const EXIT_CODE: u8 = 10;

pub async fn run(arguments: Drift) -> Result<u8> {
    let (stop, _) = terminal::on_signals()?;
    let mut local = Local::open(&arguments.place, Local::to_stderr(), stop)?;
    let identity = local.identify().await?;
    let (settings, plan) = local.plan(&identity.qualified)?;
    if !arguments.no_build {
        local.pulumi.runner = local.build(&plan).await?;
    }
    local.pulumi.stack.clone_from(&identity.qualified);
    local.pulumi.run_program = settings.run_program;
    // Pulumi's own listing has the noise in it.
    local.pulumi.runner.log = Arc::new(|_| ());
    let conclusion = check_drift(&local.pulumi, &settings).await?;
    let report = &conclusion.report;
    match conclusion.outcome {
        Outcome::Succeeded => {}
        Outcome::Failed => anyhow::bail!("the drift is not known: {}", report.errors.join("\n")),
        _ => anyhow::bail!(Problem::new(conclusion.message, "Check again when no update is running.")),
    }
    if arguments.json {
        let drifted = report.has_changes();
        print_json(&serde_json::json!({"stack": identity.qualified, "drifted": drifted, "changes": report.changes}))?;
    } else {
        print(format_args!(
            "{}{}: {}",
            tree(report, Detail::Values(200), usize::MAX),
            identity.qualified,
            report.describe()
        ))?;
    }
    Ok(if report.has_changes() { EXIT_CODE } else { 0 })
}
