//! Stacks that a pull request adds, removes, or deploys and then gives up.

use crate::Problem;
use crate::{
    StackId,
    config::{DeployMode, Settings},
    report::Report,
    run::{
        Options, Outcome,
        kind::RunKind,
        life::{AfterMerge, Life},
    },
    text::plural,
};

pub const REMOVED_HERE: &str = "this pull request removes it";
pub const ABANDONED: &str = "a pull request left a change in it";

/// A run that has ended.
pub struct Ended<'a> {
    pub kind: &'a RunKind,
    pub stack: &'a StackId,
    pub settings: &'a Settings,
    pub options: &'a Options,
    /// It ran an open pull request's code.
    pub has_pull_code: bool,
    pub outcome: Outcome,
    pub report: &'a Report,
}

impl Ended<'_> {
    /// The run's message, with what its reader must know of the stack's creation or removal.
    pub fn message(&self, own: &str) -> String {
        match self.remark() {
            Some(remark) => format!("{own} {remark}").trim_start().to_owned(),
            None => own.to_owned(),
        }
    }

    fn remark(&self) -> Option<String> {
        if self.outcome != Outcome::Succeeded {
            return None;
        }
        let life = &self.options.life;
        let is_whole_destroy = matches!(self.kind, RunKind::Destroy(_)) && !self.options.is_partial();
        match (life, self.report.unmanaged) {
            (Life::New(after), _) if self.report.is_uncreated => Some(uncreated(self.stack, *after)),
            (Life::Renamed, Some(count)) => Some(renamed(count)),
            (_, Some(count)) => Some(unmanaged(self.stack, self.settings, count)),
            (Life::Removed | Life::Renamed, _) if is_whole_destroy => {
                Some("The merge will remove the empty stack.".into())
            }
            _ if is_whole_destroy && self.has_pull_code => Some(files_stay(self.settings)),
            _ => None,
        }
    }
}

fn uncreated(stack: &StackId, after: AfterMerge) -> String {
    let by_hand = format!("run `pulumi stack init {}` and comment `/pulumi preview`", stack.stack());
    let next = match after {
        AfterMerge::NotCreated => {
            format!("Before it can deploy, {by_hand}, or give it `create: true` in `stackturn.yaml` and merge that.")
        }
        AfterMerge::CreatedByFirstRun => format!(
            "Its `create: true` counts once it is merged, and the first run after that creates the stack. To deploy \
             it from here, {by_hand}."
        ),
        AfterMerge::CreatedAndDeployed => "Merging this pull request creates and deploys it.".into(),
    };
    format!("It is not on the backend yet, so it was previewed against empty state. {next}")
}

fn unmanaged(stack: &StackId, settings: &Settings, count: usize) -> String {
    if count == 0 {
        return "This pull request removes it, and it has no resources.".into();
    }
    let destroy = format!("`/pulumi destroy {stack} --confirm`");
    let next = match settings.deploy {
        DeployMode::Never => "It has `deploy: never`, so Stackturn will not destroy it.".into(),
        DeployMode::Merge | DeployMode::Promote | DeployMode::Tag => {
            format!("Only merges change it, so comment {destroy} here after the merge.")
        }
        DeployMode::Comment | DeployMode::Both => format!("To delete what it has, comment {destroy}."),
    };
    format!("This pull request removes it, which would leave {} live and unmanaged. {next}", plural(count, "resource"))
}

fn renamed(count: usize) -> String {
    if count == 0 {
        return "This pull request renames it, and the backend has no resources under this old name.".into();
    }
    format!(
        "This pull request renames it, but the backend still has {} under this old name. Rename it there too, and \
         do not destroy it.",
        plural(count, "resource")
    )
}

/// For a stack that the backend lacks, while it has `count` resources under the stack's former name.
pub fn not_renamed(organisation: &str, old: &StackId, new: &StackId, count: usize) -> Problem {
    Problem::usage(
        format!(
            "`{new}` is `{old}` renamed, but the backend still has {} under the old name",
            plural(count, "resource")
        ),
        format!(
            "To keep them, run `stackturn pulumi stack rename {organisation}/{new} --stack {organisation}/{old}` in the \
             project's folder, and try again. If it is meant as a new stack, run `pulumi stack init {}` instead.",
            new.stack()
        ),
    )
}

fn files_stay(settings: &Settings) -> String {
    let what = if settings.deploy.on_merge() { "a merge" } else { "the next deploy" };
    format!(
        "Its files are still in this pull request, so {what} will create everything again. To remove it for good, \
         delete its stack file."
    )
}

/// Why a stack that was about to be removed stays.
pub fn is_back(branch: &str) -> String {
    format!("`{branch}` has the stack again.")
}

/// What becomes of a change that a pull request has deployed and will not merge.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Undoing<'a> {
    /// This branch is being deployed again.
    Now(&'a str),
    /// This branch is to be deployed again, but not by this job.
    Later(&'a str),
    /// The stack does not deploy on merge.
    ByNextDeploy,
    /// Its deploy branch lacks the stack.
    Never,
}

pub fn abandoned(stack: &StackId, is_open: bool, undoing: Undoing) -> String {
    let how = if is_open { "has given up its claim" } else { "was closed without a merge" };
    let next = match undoing {
        Undoing::Now(branch) => format!("`{branch}` is being deployed again to undo that."),
        Undoing::Later(branch) => format!(
            "The next push or scheduled job deploys `{branch}` again. To do that now, comment `/pulumi up` here."
        ),
        Undoing::ByNextDeploy => "That stays until the stack's next deploy.".into(),
        Undoing::Never => "No branch deploys that stack, so destroy it if it is not needed.".into(),
    };
    format!("⚠️ This pull request {how}, and what it did to `{stack}` is still live. {next}")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        rules::examples::settings,
        run::{
            kind::RunKind,
            life::{AfterMerge, Life},
        },
    };

    #[test]
    fn a_new_stack_is_judged_by_both_versions_of_the_settings() {
        for (present, next, life) in [
            ("create: true", "create: false", Life::Kept),
            ("create: false", "deploy: merge", Life::New(AfterMerge::NotCreated)),
            ("deploy: merge", "create: true", Life::New(AfterMerge::CreatedByFirstRun)),
            ("create: false", "create: true, deploy: both", Life::New(AfterMerge::CreatedAndDeployed)),
        ] {
            assert_eq!(Life::of_added(&settings(present), &settings(next)), life, "{present}, then {next}");
        }
    }

    #[test]
    fn only_a_pull_requests_whole_destroy_warns_that_the_files_stay() {
        let targeted = Options { targets: vec!["urn".into()], ..Options::default() };
        for (options, has_pull_code, outcome, warns) in [
            (&Options::default(), true, Outcome::Succeeded, true),
            (&Options::default(), true, Outcome::Held, false),
            (&Options::default(), false, Outcome::Succeeded, false),
            (&targeted, true, Outcome::Succeeded, false),
        ] {
            let stack = &"app/dev".parse().unwrap();
            let settings = &settings("deploy: both");
            let report = &Report::default();
            let kind = &RunKind::Destroy(Default::default());
            let ended = Ended { kind, stack, settings, options, has_pull_code, outcome, report };
            assert_eq!(ended.message("").contains("a merge will create everything again"), warns);
        }
    }
}
