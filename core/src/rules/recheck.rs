//! Under the lock: whether the settings as they are now still let a run go ahead.

use serde::{Deserialize, Serialize};

use crate::{
    CommitSha,
    config::{DeployMode, Settings},
    gates,
    run::{Cause, Ending, Op, Outcome},
};

/// When a run asks. Every run asks when it has the lock, and one that is previewed there asks again afterwards.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Moment {
    AtLock,
    AfterPreview,
}

pub fn refused(why: &str) -> Ending {
    Ending::new(Outcome::Refused, format!("Nothing was changed. {why}"))
}

/// `holder` has claimed the stack, and `last_deploy` is where its last deploy came from.
pub fn claim_refusal(op: Op, cause: &Cause, holder: Option<u64>, last_deploy: Option<&Cause>) -> Option<String> {
    let Some(number) = holder else {
        let needs_claim = matches!(cause, Cause::Pull { .. }) && matches!(op, Op::Up | Op::Destroy);
        return needs_claim.then(|| "This pull request's claim on the stack has ended.".into());
    };
    let holder = Cause::Pull { number };
    let is_refused = match cause {
        // A claim made after this run took its place belongs to a run behind it, unless that has got there first.
        Cause::Merge { .. } => last_deploy == Some(&holder),
        // Going back may be urgent, and the claim's holder may be the cause.
        Cause::Rollback { .. } | Cause::Verification => false,
        Cause::Removal { number: own, .. } => *own != number,
        Cause::Edit { pull } => *pull != Some(number),
        _ => op != Op::Recover && *cause != holder,
    };
    is_refused.then(|| format!("Pull request #{number} has claimed the stack."))
}

/// For a pull request's run whose base lacks the stack's last merge deploy.
pub fn would_undo(merged: &CommitSha) -> String {
    format!(
        "The stack was deployed from the merge `{}`, which this run's base lacks, so it would undo that. Comment again.",
        merged.short()
    )
}

pub fn merge_refusal(present: &Settings, branch: &str, default_branch: &str) -> Option<String> {
    if present.deploy == DeployMode::Never {
        return Some(gates::DEPLOY_NEVER.into());
    }
    if !present.deploys_on_merge_into(branch, default_branch) {
        return Some(format!("It no longer deploys on a merge into `{branch}`."));
    }
    None
}

/// The token's holder may not go round `deploy: promote` or `deploy: tag` either.
pub fn submitted_up_refusal(op: Op, settings: &Settings) -> Option<String> {
    (op == Op::Up && settings.deploy.is_promoted()).then(|| {
        format!(
            "It has `deploy: {}`. Use `stackturn promote`, or `stackturn rollback` to go back.",
            settings.deploy.name()
        )
    })
}

/// `accepted` are the settings under which the run was submitted.
pub fn submission_refusal(present: &Settings, accepted: &Settings) -> Option<String> {
    if present.deploy == DeployMode::Never {
        return Some(gates::DEPLOY_NEVER.into());
    }
    match &present.branch {
        Some(branch) if present.branch != accepted.branch => Some(format!("It now deploys only from `{branch}`.")),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::examples::settings;

    #[test]
    fn a_claim_refuses_everyone_but_its_holder_and_recover() {
        let own = Cause::Pull { number: 1 };
        let other = Cause::Pull { number: 2 };
        let merge = Cause::merge("main", 1);
        let submit = Cause::Submit { reference: "main".into() };
        let cases = [
            (Op::Up, &own, Some(1), None, false),
            (Op::Up, &own, Some(2), None, true),
            (Op::Up, &own, None, None, true),
            (Op::Refresh, &own, None, None, false),
            (Op::Recover, &own, Some(2), None, false),
            (Op::Up, &submit, Some(2), None, true),
            (Op::Up, &submit, None, None, false),
            (Op::Up, &merge, Some(2), Some(&own), false),
            (Op::Up, &merge, Some(2), Some(&other), true),
        ];
        for (op, cause, holder, last, is_refused) in cases {
            assert_eq!(claim_refusal(op, cause, holder, last).is_some(), is_refused, "{op} {cause:?} {holder:?}");
        }
    }

    #[test]
    fn a_waiting_run_obeys_the_present_settings() {
        let never = Some("It has `deploy: never`, so it is only ever previewed.");
        let elsewhere = Some("It no longer deploys on a merge into `main`.");
        let cases = [
            ("deploy: both", None, None),
            ("deploy: never", never, never),
            ("deploy: comment", elsewhere, None),
            ("deploy: merge, branch: release", elsewhere, Some("It now deploys only from `release`.")),
        ];
        for (rule, merge, submission) in cases {
            assert_eq!(merge_refusal(&settings(rule), "main", "main").as_deref(), merge, "{rule}");
            assert_eq!(submission_refusal(&settings(rule), &Settings::default()).as_deref(), submission, "{rule}");
        }
    }
}
