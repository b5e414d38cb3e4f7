//! Which of a commit's check runs count for `require: [checks]`.
//!
//! GitHub keeps every run of a check, and leaves out the older ones only within one suite. Each run of a workflow is a
//! suite of its own, and two workflows may have jobs of the same name.

use stackturn_core::gates::CheckState;

use crate::{
    CHECK_NAME,
    replies::{CheckRun, WorkflowRun},
};

impl CheckRun {
    pub fn app_id(&self) -> Option<u64> {
        self.app.as_ref().map(|app| app.id)
    }

    fn is_job(&self) -> bool {
        self.app.as_ref().is_some_and(|app| app.slug.as_deref() == Some("github-actions"))
    }

    fn suite(&self) -> Option<u64> {
        self.check_suite.as_ref().map(|suite| suite.id)
    }

    fn state(&self) -> CheckState {
        match self.conclusion.as_deref() {
            Some("success" | "neutral" | "skipped") => CheckState::Passed,
            None => CheckState::Pending,
            Some(_) => CheckState::Failed,
        }
    }

    /// Whether it is a job of the Action: one of this workflow run, or one whose name starts with the word Stackturn.
    pub fn is_action_job(&self, workflow_run: Option<&str>) -> bool {
        if let (Some(run), Some(url)) = (workflow_run, &self.details_url)
            && url.contains(&format!("/runs/{run}/"))
        {
            return true;
        }
        // The job of a reusable workflow is named `CALLER / JOB`.
        let is_named = |name: &str| name.split(' ').next().is_some_and(|word| word.eq_ignore_ascii_case(CHECK_NAME));
        self.is_job() && self.name.split(" / ").any(is_named)
    }
}

/// Whether a job that has not passed could belong to a workflow that has run again since.
pub fn needs_workflow_runs(runs: &[CheckRun]) -> bool {
    let newest = runs.iter().filter(|run| run.is_job()).map(CheckRun::suite).max();
    runs.iter().any(|run| run.is_job() && run.state() != CheckState::Passed && Some(run.suite()) != newest)
}

/// `workflows` is `None` if they may not be read. Then no job is taken for superseded.
pub fn current(runs: &[CheckRun], workflows: Option<&[WorkflowRun]>) -> Vec<(String, CheckState)> {
    let mut current = Vec::new();
    for run in runs {
        let mut namesakes =
            runs.iter().filter(|other| other.id > run.id && other.app_id() == run.app_id() && other.name == run.name);
        let mut name = run.name.clone();
        let is_superseded = match workflows {
            _ if !run.is_job() => namesakes.next().is_some(),
            Some(workflows) => has_run_again(workflows, run.suite()),
            None => {
                if namesakes.next().is_some() {
                    name += " (an earlier run, which counts until the token has the permission actions: read)";
                }
                false
            }
        };
        if !is_superseded {
            current.push((name, run.state()));
        }
    }
    current
}

fn has_run_again(workflows: &[WorkflowRun], suite: Option<u64>) -> bool {
    let Some(own) = workflows.iter().find(|run| suite.is_some() && run.check_suite_id == suite) else { return false };
    workflows.iter().any(|run| run.workflow_id == own.workflow_id && run.event == own.event && run.id > own.id)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Its id is also that of its suite.
    fn run(id: u64, app: &str, name: &str, conclusion: &str) -> CheckRun {
        let app = json!({"id": app.len(), "slug": app});
        let run = json!({
            "id": id, "name": name, "status": "completed", "conclusion": conclusion, "check_suite": {"id": id}, "app": app,
            "details_url": format!("https://github.test/acme/infra/actions/runs/{id}/job/9"),
        });
        serde_json::from_value(run).unwrap()
    }

    fn workflow(id: u64, workflow_id: u64, event: &str) -> WorkflowRun {
        WorkflowRun { id, workflow_id, event: event.into(), check_suite_id: Some(id) }
    }

    fn failed(runs: &[CheckRun], workflows: Option<&[WorkflowRun]>) -> usize {
        current(runs, workflows).iter().filter(|(_, state)| *state == CheckState::Failed).count()
    }

    #[test]
    fn only_the_same_app_supersedes_a_check() {
        assert_eq!(failed(&[run(1, "ci", "lint", "failure"), run(2, "ci", "lint", "success")], None), 0);
        assert_eq!(failed(&[run(2, "ci", "lint", "failure"), run(1, "ci", "lint", "success")], None), 1);
        assert_eq!(failed(&[run(1, "ci", "lint", "failure"), run(2, "other", "lint", "success")], None), 1);
    }

    #[test]
    fn only_the_same_workflow_supersedes_a_job() {
        let runs = [run(1, "github-actions", "test", "cancelled"), run(2, "github-actions", "test", "success")];
        assert!(needs_workflow_runs(&runs) && !needs_workflow_runs(&runs[..1]));
        for (second, expected) in
            [(workflow(2, 7, "push"), 0), (workflow(2, 8, "push"), 1), (workflow(2, 7, "release"), 1)]
        {
            assert_eq!(failed(&runs, Some(&[workflow(1, 7, "push"), second])), expected);
        }
        assert_eq!(failed(&runs, None), 1);
    }

    #[test]
    fn the_actions_jobs_are_known_by_name_or_by_run() {
        let cases = [
            ("stackturn", true),
            ("Stackturn preview (app/dev)", true),
            ("infra / Stackturn preview", true),
            ("stackturn-lint", false),
            ("preview", false),
        ];
        for (name, expected) in cases {
            assert_eq!(run(1, "github-actions", name, "failure").is_action_job(Some("2")), expected, "{name}");
        }
        assert!(run(1, "github-actions", "preview", "failure").is_action_job(Some("1")));
        assert!(!run(1, "ci", "stackturn", "failure").is_action_job(None));
    }
}
