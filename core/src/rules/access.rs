//! Whose code an operation runs. A state change gets the deploy's role and secrets, and so does its code.

use crate::{
    config::Settings,
    gates::{self, Facts, Intent, PullRequest},
    run::Op,
};

#[derive(Debug, PartialEq, Eq)]
pub enum Code {
    PullRequest,
    DeployBranch,
}

pub fn not_on_deploy_branch(branch: &str) -> String {
    format!("This pull request's code may not deploy it, so `recover` uses that of `{branch}`, which lacks the stack.")
}

/// `recover` works where `up` does not, but it runs a pull request's code only where `up` would.
pub fn code_for_recover(settings: &Settings, pull: &PullRequest) -> Code {
    // `recover` has to meet `require` anyway.
    let settings = Settings { require: Vec::new(), ..settings.clone() };
    if gates::closed(&settings, Intent::Deploy, pull, &Facts::default()).is_empty() {
        Code::PullRequest
    } else {
        Code::DeployBranch
    }
}

/// Which gates a pull request's state change must pass under the lock, given the settings as they are then.
pub fn intent(op: Op, runs_its_code: bool, present: &Settings, pull: &PullRequest) -> Intent {
    if op == Op::Recover && (!runs_its_code || code_for_recover(present, pull) == Code::PullRequest) {
        Intent::Maintain
    } else {
        Intent::Deploy
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        gates::PullState,
        rules::examples::{pull, settings},
    };

    #[test]
    fn recover_runs_a_pull_requests_code_only_where_it_could_deploy() {
        let cases = [
            ("deploy: comment", pull(), Code::PullRequest),
            ("deploy: both, require: [approved]", pull(), Code::PullRequest),
            ("deploy: merge", pull(), Code::DeployBranch),
            ("branch: release", pull(), Code::DeployBranch),
            ("deploy: comment", PullRequest { draft: true, ..pull() }, Code::DeployBranch),
            ("deploy: comment", PullRequest { state: PullState::Closed, ..pull() }, Code::DeployBranch),
        ];
        for (rule, pull, expected) in cases {
            assert_eq!(code_for_recover(&settings(rule), &pull), expected, "{rule}, {pull:?}");
        }
    }
}
