use stackturn_core::{
    Problem,
    report::Report,
    rules::stuck::without_local_advice,
    run::{Op, Outcome},
    text::shorten,
};

use crate::{build::StepFailed, identity::Refused};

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
        if let Some(Refused(ending)) = error.downcast_ref() {
            return Self::without_report(ending.outcome, &ending.message);
        }
        match error.downcast_ref::<StepFailed>() {
            Some(step) => {
                let report = Report {
                    annotations: step.annotations.clone(),
                    warnings: step.warnings.clone(),
                    ..Report::failure(format!("{step}\n{}", step.output))
                };
                Self::new(Outcome::Failed, format!("{step}."), report)
            }
            None => {
                let mut conclusion = Self::failed(Report::failure(format!("{error:#}")));
                if let Some(problem) = error.downcast_ref::<Problem>() {
                    conclusion.message = format!("{}. {}", conclusion.message, problem.hint);
                }
                conclusion
            }
        }
    }

    pub(super) fn failed(mut report: Report) -> Self {
        for error in &mut report.errors {
            *error = without_local_advice(error);
        }
        Self::new(Outcome::Failed, shorten(&report.headline(), 300), report)
    }

    /// Pulumi failed while it was changing the stack.
    pub(super) fn failed_part_way(op: Op, report: Report) -> Self {
        let mut conclusion = Self::failed(report);
        let counts = conclusion.report.counts();
        let next = if conclusion.report.is_awaited {
            format!("Run `{op}` again later.")
        } else {
            format!("Fix the cause, then run `{op}` again.")
        };
        if !counts.is_empty() {
            conclusion.message = format!(
                "{}. What was done before that stays ({}). {next}",
                conclusion.message.trim_end_matches('.'),
                counts.describe(true)
            );
        } else if conclusion.report.is_awaited {
            conclusion.message += &format!(". {next}");
        }
        conclusion
    }
}
