//! Review stacks in a pull request's comment.

use std::{collections::BTreeMap, sync::Arc};

use super::{Comment, Row, sections};
use crate::{
    gates::PullRequest,
    report::Report,
    review_stacks::{LastDeploy, ReviewStack, ReviewStacks, Step},
    rules::{
        check::Coverage,
        review_stacks::{
            Aim, Plan, REASON, Stage,
            sentences::{failed_teardown, retained},
        },
    },
    run::{Op, Outcome},
    status::Status,
    text::{cell, code},
};

/// What is known of a pull request's review stacks at one moment.
pub struct Shown<'a> {
    pub all: &'a ReviewStacks,
    pub plan: &'a Plan,
    pub pull: &'a PullRequest,
    pub running: Option<&'a Step>,
}

impl Shown<'_> {
    /// Returns what they add to the check: only a deploy that is still to come, or has failed.
    pub fn add_to(&self, comment: &mut Comment) -> Vec<Coverage> {
        let number = self.pull.number;
        let mut coverages = Vec::new();
        for (place, stack) in self.all.stacks.iter().enumerate() {
            let aim = &self.plan.aims[place];
            comment.notes.extend(retained(stack, number));
            comment.notes.extend(failed_teardown(stack, number));
            let Some(row) = self.row(stack, aim, &self.plan.stages[place]) else { continue };
            if *aim == Aim::Deployed && matches!(row.status, Status::Active | Status::Failed) {
                coverages.push(Coverage::Run(row.status));
            }
            if *aim == Aim::Deployed && row.status == Status::Failed {
                comment.next.push(self.after_failure(stack));
            }
            if let Some(deploy) = stack.deploy.as_ref().filter(|deploy| !deploy.outputs.is_empty()) {
                comment.outputs.push((row.name.clone(), deploy.outputs.clone()));
            }
            comment.rows.push(row);
        }
        coverages
    }

    fn row(&self, stack: &ReviewStack, aim: &Aim, stage: &Stage) -> Option<Row> {
        let name = stack.name(self.pull.number);
        let reason = match aim {
            Aim::Absent(why) => format!("{REASON}; {why}"),
            _ => REASON.to_owned(),
        };
        let row = |status, state: &str| Row::new(&name, status, state, &reason);
        let with_error = |row: Row, error: &str| Row {
            report: (!error.is_empty()).then(|| Arc::new(Report::failure(error))),
            ..row
        };
        let running = self.running.filter(|step| step.template == stack.template);
        let stage = running.map_or(stage.clone(), |step| Stage::Due(step.op));
        Some(match (stage, aim, &stack.failure, &stack.deploy) {
            (Stage::Due(Op::Up), ..) => row(Status::Active, "deploying"),
            (Stage::Due(_), ..) => row(Status::Active, "tearing down"),
            (Stage::WaitsFor(first), ..) => {
                let first = self.all.find(&first)?.name(self.pull.number);
                row(Status::Idle, &format!("waits for `{first}`"))
            }
            (Stage::NoRoom, ..) => {
                row(Status::Idle, &format!("waits for room: `{}` has its `max` of {}", stack.template, stack.rule.max))
            }
            (Stage::Impossible(why), ..) => with_error(row(Status::Failed, "not deployed"), &why),
            (_, Aim::Deployed, _, Some(deploy)) => {
                let (status, state) = deployed(stack, deploy);
                with_error(row(status, &state), if status == Status::Failed { &deploy.message } else { "" })
            }
            (_, _, Some(failure), _) => with_error(row(Status::Failed, "teardown failed"), &failure.message),
            (_, Aim::Unchanged(why), ..) => row(Status::Idle, why),
            _ if stack.was_torn_down => row(Status::Done, "torn down"),
            _ => return None,
        })
    }

    fn after_failure(&self, stack: &ReviewStack) -> String {
        let name = stack.name(self.pull.number);
        if stack.deploy.as_ref().is_some_and(|deploy| deploy.outcome == Outcome::Refused) {
            return format!("To do without `{name}`, comment `/pulumi review down`.");
        }
        match stack.reads.iter().find(|read| self.all.find(read).is_none()) {
            Some(read) => {
                format!("`{name}` reads a review stack of `{read}`, which has no `review` in `stackturn.yaml`.")
            }
            None => format!(
                "To deploy `{name}` again, push a fix or comment `/pulumi review up`. Add `--refresh` if a resource was changed by hand."
            ),
        }
    }
}

fn deployed(stack: &ReviewStack, deploy: &LastDeploy) -> (Status, String) {
    match (deploy.outcome, &stack.live) {
        (Outcome::Succeeded, Some(live)) => (Status::Done, format!("deployed, until {}", live.expires)),
        (Outcome::Refused, _) => (Status::Failed, "deploy refused".into()),
        (outcome, _) => Status::of(Op::Up, outcome),
    }
}

pub(super) fn outputs(stacks: &[(String, BTreeMap<String, String>)], room: usize) -> String {
    let mut lines = Vec::new();
    for (stack, outputs) in stacks {
        for (name, value) in outputs {
            lines.push(format!("| {} | {} | {} |", cell(&code(stack)), cell(&code(name)), cell(&shown(value))));
        }
    }
    let count = lines.len();
    sections::list("| Review stack | Output | Value |\n|---|---|---|\n", lines.into_iter(), count, room, "output")
}

/// A web address is a link that shows where it leads. All else is code.
fn shown(value: &str) -> String {
    match web_address(value) {
        Some(address) => format!("<{address}>"),
        None => code(value),
    }
}

pub fn web_address(value: &str) -> Option<&str> {
    let is_plain = value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b":/.-_?=%#~+".contains(&byte));
    let is_web = url::Url::parse(value).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
    (is_plain && is_web).then_some(value)
}

#[cfg(test)]
mod tests {
    use super::shown;

    #[test]
    fn an_output_is_a_link_only_if_it_is_a_plain_web_address() {
        assert_eq!(shown("https://pr-7.example.com/a?b=1"), "<https://pr-7.example.com/a?b=1>");
        for text in ["javascript:alert", "https://a.example/><b>", "https://user@a.example", "@acme/everyone"] {
            assert_eq!(shown(text), format!("`{text}`"));
        }
    }
}
