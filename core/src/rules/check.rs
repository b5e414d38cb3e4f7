//! What a pull request's check says.

use crate::{
    run::{Op, Outcome},
    status::Status,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    InProgress,
    Failed,
    NeedsSomeone,
    Passed,
}

/// How one affected stack stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Coverage {
    /// It has `preview: never`.
    Exempt,
    /// It is not previewed, or only in part.
    Unchecked,
    Run(Status),
}

impl Coverage {
    /// `is_partial` says that the stack's preview had `--target`.
    pub fn of_run(status: Status, is_partial: bool) -> Self {
        if is_partial && status == Status::Done { Self::Unchecked } else { Self::Run(status) }
    }

    /// `runs` are the stack's at one head, oldest first.
    pub fn after(runs: &[PastRun]) -> Self {
        let is_partial = runs.iter().rfind(|run| run.op == Op::Preview).is_some_and(|preview| preview.is_partial);
        current(runs).map_or(Self::Unchecked, |run| Self::of_run(run.status().0, is_partial))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PastRun {
    pub op: Op,
    /// `None` while it is in progress.
    pub outcome: Option<Outcome>,
    pub is_partial: bool,
}

impl PastRun {
    /// With the words for it.
    pub fn status(&self) -> (Status, String) {
        match self.outcome {
            Some(outcome) => Status::of(self.op, outcome),
            None => (Status::Active, format!("{} running", self.op)),
        }
    }
}

/// The run that says where a stack stands.
pub fn current(runs: &[PastRun]) -> Option<&PastRun> {
    let last = runs.last()?;
    let preview = runs.iter().rfind(|run| run.op == Op::Preview);
    let preview_passed = preview.is_some_and(|preview| preview.outcome == Some(Outcome::Succeeded));
    if change_replaces_preview(last.op, last.outcome, preview_passed) { Some(last) } else { preview }
}

/// `has_errors` says that something could not be read, so there may be stacks that we do not know of.
pub fn verdict(stacks: &[Coverage], has_errors: bool) -> Verdict {
    let any = |status| stacks.contains(&Coverage::Run(status));
    if any(Status::Active) {
        Verdict::InProgress
    } else if has_errors || any(Status::Failed) {
        Verdict::Failed
    } else if any(Status::Attention) || any(Status::Idle) || stacks.contains(&Coverage::Unchecked) {
        Verdict::NeedsSomeone
    } else {
        Verdict::Passed
    }
}

/// Whether a state change takes the preview's place in the comment and the check. The success of anything but `up`
/// says nothing about the pull request's code, so it cannot hide a preview that is missing or has failed.
pub fn change_replaces_preview(op: Op, outcome: Option<Outcome>, preview_passed: bool) -> bool {
    match op {
        _ if outcome != Some(Outcome::Succeeded) => true,
        Op::Up => true,
        Op::Destroy => preview_passed,
        // Their "no changes" would read as the pull request's.
        Op::Refresh | Op::Recover | Op::Preview | Op::Drift | Op::Secret | Op::State | Op::Hook | Op::Verify => false,
    }
}

#[cfg(test)]
mod tests {
    use super::{Coverage::*, *};

    #[test]
    fn it_passes_only_when_every_stack_has() {
        let cases = [
            (vec![], false, Verdict::Passed),
            (vec![Run(Status::Done), Exempt], false, Verdict::Passed),
            (vec![Run(Status::Done), Unchecked], false, Verdict::NeedsSomeone),
            (vec![Run(Status::Idle)], false, Verdict::NeedsSomeone),
            (vec![Run(Status::Attention)], false, Verdict::NeedsSomeone),
            (vec![Run(Status::Done)], true, Verdict::Failed),
            (vec![Run(Status::Failed), Unchecked], false, Verdict::Failed),
            (vec![Run(Status::Failed), Run(Status::Active)], true, Verdict::InProgress),
        ];
        for (stacks, has_errors, expected) in cases {
            assert_eq!(verdict(&stacks, has_errors), expected, "{stacks:?}");
        }
    }

    #[test]
    fn a_stack_stands_as_its_runs_have_left_it() {
        let run = |op, outcome| PastRun { op, outcome: Some(outcome), is_partial: false };
        let previewed = run(Op::Preview, Outcome::Succeeded);
        let failed_up = run(Op::Up, Outcome::Failed);
        let cases = [
            (vec![], Unchecked),
            (vec![previewed], Run(Status::Done)),
            (vec![previewed, failed_up], Run(Status::Failed)),
            (vec![previewed, failed_up, previewed], Run(Status::Done)),
            (vec![previewed, PastRun { outcome: None, ..failed_up }], Run(Status::Active)),
            (vec![run(Op::Refresh, Outcome::Succeeded)], Unchecked),
            (vec![run(Op::Preview, Outcome::Failed), run(Op::Recover, Outcome::Succeeded)], Run(Status::Failed)),
            (vec![PastRun { is_partial: true, ..previewed }, run(Op::Up, Outcome::Succeeded)], Unchecked),
        ];
        for (runs, expected) in cases {
            assert_eq!(Coverage::after(&runs), expected, "{runs:?}");
        }
    }

    #[test]
    fn only_a_deploy_can_stand_in_for_a_preview_that_did_not_pass() {
        let cases = [
            (Op::Up, Some(Outcome::Succeeded), true),
            (Op::Refresh, Some(Outcome::Succeeded), false),
            (Op::Recover, Some(Outcome::Succeeded), false),
            (Op::Destroy, Some(Outcome::Succeeded), false),
            (Op::Refresh, Some(Outcome::Failed), true),
            (Op::Refresh, None, true),
        ];
        for (op, outcome, expected) in cases {
            assert_eq!(change_replaces_preview(op, outcome, false), expected, "{op} {outcome:?}");
        }
        assert!(change_replaces_preview(Op::Destroy, Some(Outcome::Succeeded), true));
        assert!(!change_replaces_preview(Op::Recover, Some(Outcome::Succeeded), true));
    }
}
