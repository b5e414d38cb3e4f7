use stackturn_core::{report::Report, run::Outcome};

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

    pub fn from_error(error: &anyhow::Error) -> Self {
        match error.downcast_ref::<StepFailed>() {
            Some(step) => {
                let report = Report {
                    annotations: step.annotations.clone(),
                    ..Report::failure(format!("{step}\n{}", step.output))
                };
                Self::new(Outcome::Failed, format!("{step}."), report)
            }
            None => Self::failed(Report::failure(format!("{error:#}"))),
        }
    }

    pub(super) fn failed(report: Report) -> Self {
        let first = report
            .errors
            .first()
            .and_then(|error| error.lines().next())
            .unwrap_or_default()
            .trim_start_matches("error: ");
        Self::new(Outcome::Failed, stackturn_core::render::text::clip(first, 300), report)
    }
}
