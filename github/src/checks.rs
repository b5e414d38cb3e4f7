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

        self.is_job() && self.name.split(" / ").any(is_named)
    }
}

fn is_named(name: &str) -> bool {
    name.split(' ').next().is_some_and(|word| word.eq_ignore_ascii_case(CHECK_NAME))
}

/// Who is asking: the server's App, or a job of the Action.
#[derive(Clone, Copy)]
pub struct Own<'a> {
    pub app: Option<u64>,
    pub workflow_run: Option<&'a str>,
}

impl Own<'_> {
    fn has(self, run: &CheckRun) -> bool {
        match self.app {
            Some(id) => run.app_id() == Some(id),
            None => run.is_action_job(self.workflow_run),
        }
    }

    fn has_workflow(self, workflow: &WorkflowRun, runs: &[CheckRun]) -> bool {
        let is_its_own = self.workflow_run == Some(&workflow.id.to_string())
            || workflow.name.as_deref().is_some_and(is_named)
            || jobs_of(workflow, runs).any(|job| self.has(job));
        self.app.is_none() && is_its_own
    }
}

fn jobs_of<'a>(workflow: &WorkflowRun, runs: &'a [CheckRun]) -> impl Iterator<Item = &'a CheckRun> {
    let suite = workflow.check_suite_id;
    runs.iter().filter(move |run| suite.is_some() && run.suite() == suite)
}

fn is_later(run: &WorkflowRun, earlier: &WorkflowRun) -> bool {
    run.workflow_id == earlier.workflow_id && run.event == earlier.event && run.id > earlier.id
}

/// A workflow makes the check run of each job only when that job's turn has come, so its own state counts too.
fn unfinished_workflows(runs: &[CheckRun], workflows: &[WorkflowRun], own: Own) -> Vec<(String, CheckState)> {
    let mut unfinished = Vec::new();
    for workflow in workflows.iter().filter(|workflow| !own.has_workflow(workflow, runs)) {
        let name = workflow.name.clone().unwrap_or(format!("workflow {}", workflow.workflow_id));
        let is_shown_by_job = jobs_of(workflow, runs).any(|job| job.state() == CheckState::Pending);
        if is_shown_by_job || workflows.iter().any(|other| is_later(other, workflow)) {
            continue;
        }
        if workflow.status.as_deref() != Some("completed") {
            unfinished.push((name, CheckState::Pending));
        } else if matches!(workflow.conclusion.as_deref(), Some("action_required" | "startup_failure")) {
            unfinished.push((name, CheckState::Failed));
        }
    }
    unfinished
}

/// `workflows` is `None` if they may not be read. Then it is not known whether all of them have run.
pub fn current(runs: &[CheckRun], workflows: Option<&[WorkflowRun]>, own: Own) -> Vec<(String, CheckState)> {
    let Some(workflows) = workflows else {
        return vec![("the workflows, which the token cannot see without actions: read".into(), CheckState::Pending)];
    };
    let mut current = unfinished_workflows(runs, workflows, own);
    for run in runs.iter().filter(|run| !own.has(run)) {
        let mut namesakes =
            runs.iter().filter(|other| other.id > run.id && other.app_id() == run.app_id() && other.name == run.name);
        let is_superseded =
            if run.is_job() { has_run_again(runs, workflows, run.suite()) } else { namesakes.next().is_some() };
        if !is_superseded {
            current.push((run.name.clone(), run.state()));
        }
    }
    current
}

/// A later run that was cancelled before it had a job takes the place of nothing.
fn has_run_again(runs: &[CheckRun], workflows: &[WorkflowRun], suite: Option<u64>) -> bool {
    let Some(own) = workflows.iter().find(|run| suite.is_some() && run.check_suite_id == suite) else { return false };
    workflows.iter().any(|run| is_later(run, own) && jobs_of(run, runs).next().is_some())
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
        WorkflowRun {
            id,
            workflow_id,
            event: event.into(),
            check_suite_id: Some(id),
            name: Some("CI".into()),
            status: Some("completed".into()),
            conclusion: None,
        }
    }

    fn failed(runs: &[CheckRun], workflows: Option<&[WorkflowRun]>) -> usize {
        current(runs, workflows, JOB).iter().filter(|(_, state)| *state == CheckState::Failed).count()
    }

    const JOB: Own = Own { app: None, workflow_run: Some("9") };

    #[test]
    fn a_workflow_is_pending_until_it_has_completed_whatever_jobs_it_has_made() {
        let queued =
            |id, workflow_id| WorkflowRun { status: Some("queued".into()), ..workflow(id, workflow_id, "push") };
        let open = |runs: &[CheckRun], workflows: Option<&[WorkflowRun]>| {
            current(runs, workflows, JOB).iter().all(|(_, state)| *state == CheckState::Passed)
        };
        let passed = [run(1, "github-actions", "build", "success")];
        assert!(open(&passed, Some(&[workflow(1, 7, "push")])));
        assert!(!open(&passed, Some(&[queued(1, 7)])), "a job with `needs` is still to come");
        assert!(!open(&[], Some(&[queued(1, 7)])), "it waits in a concurrency group");
        assert!(open(&[], Some(&[queued(9, 8)])), "it is the one that asks");
        assert!(!open(&passed, None));
        let failure = [run(1, "github-actions", "build", "failure")];
        assert_eq!(
            failed(&failure, Some(&[workflow(1, 7, "push"), workflow(2, 7, "push")])),
            1,
            "the second had no job"
        );
    }

    #[test]
    fn only_the_same_app_supersedes_a_check() {
        assert_eq!(failed(&[run(1, "ci", "lint", "failure"), run(2, "ci", "lint", "success")], Some(&[])), 0);
        assert_eq!(failed(&[run(2, "ci", "lint", "failure"), run(1, "ci", "lint", "success")], Some(&[])), 1);
        assert_eq!(failed(&[run(1, "ci", "lint", "failure"), run(2, "other", "lint", "success")], Some(&[])), 1);
    }

    #[test]
    fn only_the_same_workflow_supersedes_a_job() {
        let runs = [run(1, "github-actions", "test", "cancelled"), run(2, "github-actions", "test", "success")];

        for (second, expected) in
            [(workflow(2, 7, "push"), 0), (workflow(2, 8, "push"), 1), (workflow(2, 7, "release"), 1)]
        {
            assert_eq!(failed(&runs, Some(&[workflow(1, 7, "push"), second])), expected);
        }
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
