//! A drift check. It takes no lock, so it looks at the state before and after to know that no deploy came between.

use anyhow::Result;
use stackturn_core::{
    changes::ChangeOp,
    config::Settings,
    drift,
    guard::Guard,
    report::Report,
    rules::noise,
    run::{Op, Outcome},
};

use super::{Conclusion, Pass, PulumiStack, history};

fn thrown_away(why: &str) -> Conclusion {
    Conclusion::new(Outcome::Superseded, why, Report::default())
}

pub async fn check_drift(pulumi: &dyn PulumiStack, settings: &Settings) -> Result<Conclusion> {
    let before = pulumi.inspect().await?;
    if !before.pending.is_empty() {
        return Ok(thrown_away(
            "The stack has pending operations. Unless an update is running now, one was interrupted and needs `recover`.",
        ));
    }
    let pass = match pulumi.preview(Op::Drift, None).await? {
        Pass::Done(report) => with_refreshed(pulumi, report).await?,
        other => other,
    };
    let is_overlapped = pulumi.inspect().await?.digest != before.digest;
    let mut report = match pass {
        Pass::Done(report) if !is_overlapped => report,
        Pass::Failed(report) if !is_overlapped => {
            return Ok(Conclusion::failed(Report { errors: report.errors, ..Report::default() }));
        }
        _ => return Ok(thrown_away("A deploy overlapped the check, so its result was thrown away.")),
    };
    noise::remove(&mut report, &before.resources, settings.ignored_drift());
    let guard = Guard::new(&settings.guard);
    for change in &mut report.changes {
        change.guarded = change.op == ChangeOp::Delete && guard.holds_data(change);
    }
    Ok(Conclusion::new(Outcome::Succeeded, drift::lost_data(&report), report))
}

/// Adds the drift that a refresh has written into the state, where only the code can show it.
async fn with_refreshed(pulumi: &dyn PulumiStack, mut report: Report) -> Result<Pass> {
    let refreshes = history::refreshes(pulumi).await?;
    if refreshes.is_empty() {
        return Ok(Pass::Done(report));
    }
    let undoing = match pulumi.preview_code(None).await? {
        Pass::Done(undoing) => undoing,
        other => return Ok(other),
    };
    for change in refreshes.drift(undoing.changes) {
        report.refreshed.insert(change.urn.clone());
        if report.changes.iter().all(|known| known.urn != change.urn) {
            report.changes.push(change);
        }
    }
    report.changes.sort_by(|a, b| a.urn.cmp(&b.urn));
    Ok(Pass::Done(report))
}
