use stackturn_core::{
    report::Report,
    run::{Op, Outcome},
    text::clip,
};

use crate::build::StepFailed;

/// How an operation ended.
#[derive(Debug, Clone)]
pub struct Conclusion {
    pub outcome: Outcome,
    pub message: String,
    pub report: Report,
}

impl Conclusion {
    pub fn new(outcome: Outcome, message: impl Into<String>, report: Report) -> Self {
        Self { outcome, message: message.into(), report }
    }

    pub fn without_report(outcome: Outcome, message: impl Into<String>) -> Self {
        Self::new(outcome, message, Report::default())
    }

    pub fn from_error(error: &anyhow::Error) -> Self {
        match error.downcast_ref::<StepFailed>() {
            Some(step) => {
                let report = Report {
                    annotations: step.annotations.clone(),
                    warnings: step.warnings.clone(),
                    ..Report::failure(format!("{step}\n{}", step.output))
                };
                Self::new(Outcome::Failed, format!("{step}."), report)
            }
            None => Self::failed(Report::failure(format!("{error:#}"))),
        }
    }

    pub(super) fn failed(report: Report) -> Self {
        Self::new(Outcome::Failed, clip(report.headline(), 300), report)
    }

    /// Pulumi failed while it was changing the stack.
    pub(super) fn failed_part_way(op: Op, report: Report) -> Self {
        let mut conclusion = Self::failed(report);
        let counts = conclusion.report.counts();
        if !counts.is_empty() {
            conclusion.message = format!(
                "{}. What was done before that stays ({}). Mend the cause, then run `{op}` again.",
                conclusion.message.trim_end_matches('.'),
                counts.describe(true)
            );
        }
        conclusion
    }
}
