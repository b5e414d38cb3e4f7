//! Whether `/pulumi up` deploys a stack whose gates are open.

use crate::{
    CommitSha, Problem, StackId,
    command::Command,
    config::{PreviewMode, Settings},
    gates::{PullRequest, PullState},
    readers,
    report::Report,
    run::{Options, Outcome},
};

const NEEDS_CONFIRM: &str =
    "It would delete, replace or re-create a guarded resource. To go ahead anyway, add `--confirm`.";

/// The stack's newest preview of the pull request's head.
#[derive(Debug, Clone, Copy)]
pub enum Preview {
    Missing,
    Running,
    Unsuccessful(Outcome),
    /// It has succeeded, but what it found is no longer to be had: it has expired, or its comment was edited.
    NotShown,
    /// It was made with another `--refresh`, `--replace` or `--ignore-protect` than the command has.
    WithOtherFlags,
    Ready(Shown),
    /// It shows no changes, and this very code has been deployed. That alone proves that `up` would write nothing,
    /// because a preview cannot see options such as `dependsOn` and `deletedWith`.
    AlreadyDeployed,
    /// It was made against empty state, because the backend lacks the stack.
    OfUncreated,
    /// The pull request deletes the stack's files.
    OfRemoved,
    /// It has a mandatory finding that no one has accepted.
    BreaksPolicy,
}

#[derive(Debug, Clone, Copy)]
pub struct Shown {
    /// A comment showed it before the command was written.
    pub in_time: bool,
    /// It has guarded changes, among the command's targets if it has any.
    pub loses_data: bool,
}

impl Preview {
    /// `is_deployed` says that the code which it previewed is what the stack's last deploy ran, in full.
    pub fn succeeded(shown: Shown, has_changes: bool, is_deployed: bool) -> Self {
        if is_deployed && !has_changes { Self::AlreadyDeployed } else { Self::Ready(shown) }
    }
}

/// Why `up` leaves out a stack whose preview has this report, for the sake of its readers.
pub fn readers_refusal(command: &Command, stack: &StackId, report: &Report) -> Option<String> {
    let harmed = report.harmed_readers();
    if command.confirm {
        None
    } else if report.awaits_readers() {
        Some("Its readers have not all been previewed yet. Wait for that, or add `--confirm`.".into())
    } else {
        (!harmed.is_empty()).then(|| readers::how_to_pass(&harmed, &format!("/pulumi up {stack}")))
    }
}

/// Whether a command with these options would meet one of the `guarded` resources.
pub fn loses_data<'a>(guarded: impl IntoIterator<Item = &'a String>, options: &Options) -> bool {
    guarded.into_iter().any(|urn| options.may_cover(urn))
}

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Deploy,
    LeaveOut(String),
    NothingToDo,
}

/// For an open pull request. An error refuses the whole command, since deploying the other stacks alone would
/// surprise whoever wrote it.
pub fn up(
    command: &Command,
    stack: &StackId,
    settings: &Settings,
    head: &CommitSha,
    preview: Preview,
) -> Result<Verdict, Problem> {
    let head = head.short();
    let refusal = |state: &str| format!("Nothing was deployed, because the preview of `{stack}` at `{head}` {state}");
    match preview {
        Preview::Missing if settings.preview == PreviewMode::Never => {
            Ok(Verdict::LeaveOut("It cannot be deployed by comment, because it has `preview: never`.".into()))
        }
        Preview::Missing => {
            Ok(Verdict::LeaveOut(format!("It has no preview of `{head}`. Comment `/pulumi preview` first.")))
        }
        Preview::Running => {
            Err(Problem::new(refusal("is still running"), "Read it when it is done, then comment again."))
        }
        Preview::Unsuccessful(outcome) => {
            Ok(Verdict::LeaveOut(format!("Its preview {}. Comment `/pulumi preview` for a new one.", outcome.words())))
        }
        Preview::NotShown => Ok(Verdict::LeaveOut(format!(
            "No comment shows its preview of `{head}` as this version of Stackturn wrote it. Comment `/pulumi preview` first."
        ))),
        Preview::WithOtherFlags => Ok(Verdict::LeaveOut(format!(
            "Its preview was made with other options. Repeat those, or comment `/pulumi preview {stack}{}` first.",
            command.flags.for_preview().as_typed()
        ))),
        Preview::OfUncreated => Ok(Verdict::LeaveOut(format!(
            "It is not on the backend yet. If you have created it since, comment `/pulumi preview {stack}` first."
        ))),
        Preview::OfRemoved => {
            Ok(Verdict::LeaveOut("This pull request removes it, so there is nothing to deploy.".into()))
        }
        Preview::BreaksPolicy => Ok(Verdict::LeaveOut(super::policy::how_to_pass(settings))),
        Preview::Ready(shown) if !shown.in_time => {
            Err(Problem::new(refusal("appeared after your comment"), "Read it, then comment again."))
        }
        Preview::Ready(shown) if shown.loses_data && !command.confirm => Ok(Verdict::LeaveOut(NEEDS_CONFIRM.into())),
        Preview::AlreadyDeployed if command.stacks.is_empty() => Ok(Verdict::NothingToDo),
        Preview::Ready(_) | Preview::AlreadyDeployed => Ok(Verdict::Deploy),
    }
}

/// The stack's newest merge deploy.
#[derive(Debug, Clone)]
pub enum MergeDeploy {
    /// There is none, it is under way, or it has succeeded.
    NotStopped,
    /// It stopped short, but this pull request was not told of it.
    OfAnother(CommitSha),
    /// It failed, was cancelled or skipped, or waits for a freeze.
    Failed,
    /// It was held at another pull request's commit, which the command does not name.
    HeldAtAnother(CommitSha),
    /// The gates or the guard held it.
    Held(Shown),
}

/// For a merged pull request: whether the command releases or repeats the merge deploy.
pub fn up_after_merge(
    command: &Command,
    settings: &Settings,
    pull: &PullRequest,
    default_branch: &str,
    last: &MergeDeploy,
) -> Verdict {
    let why = match last {
        MergeDeploy::NotStopped => return Verdict::NothingToDo,
        _ if !settings.deploys_on_merge_into(&pull.base_branch, default_branch) => {
            format!("It does not deploy on a merge into `{}`.", pull.base_branch)
        }
        MergeDeploy::OfAnother(commit) => format!("The newer commit `{}` is to be deployed instead.", commit.short()),
        _ if command.options().is_partial() => {
            "A merge deploys in full, so leave out `--target` and `--exclude`.".into()
        }
        MergeDeploy::HeldAtAnother(commit) => format!(
            "The held deploy is of the newer commit `{0}`, which has more than this pull request. To deploy all of it, comment `/pulumi up --sha {0}`.",
            commit.short()
        ),
        MergeDeploy::Held(shown) if shown.loses_data && !command.confirm => NEEDS_CONFIRM.into(),
        MergeDeploy::Held(shown) if !shown.in_time => {
            "It was held after your comment. Read why, then comment again.".into()
        }
        MergeDeploy::Held(_) | MergeDeploy::Failed => return Verdict::Deploy,
    };
    Verdict::LeaveOut(why)
}

pub fn nothing_to_deploy() -> Problem {
    Problem::new("Nothing was deployed, because this commit is deployed already", "To run `up` anyway, name the stack.")
}

pub fn nothing_to_release(pull: &PullRequest) -> Problem {
    if pull.state == PullState::Closed {
        return Problem::new("The pull request is not open", "Reopen it to deploy it.");
    }
    Problem::new(
        "Nothing was deployed, because this pull request is merged and has no held or failed deploy to repeat",
        "Open a new pull request to deploy again.",
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::examples::{commit, pull, settings};

    const SAFE: Shown = Shown { in_time: true, loses_data: false };
    const LOSSY: Shown = Shown { in_time: true, loses_data: true };

    fn command(rest: &str) -> Command {
        Command::parse(&[format!("/pulumi up {rest}")]).unwrap()
    }

    fn words(verdict: Verdict) -> String {
        match verdict {
            Verdict::Deploy => "deploy".into(),
            Verdict::NothingToDo => "nothing".into(),
            Verdict::LeaveOut(why) => why,
        }
    }

    #[test]
    fn up_deploys_only_what_was_shown_before_it() {
        let cases = [
            ("", Preview::Ready(SAFE), "deploy"),
            ("", Preview::Ready(LOSSY), NEEDS_CONFIRM),
            ("--confirm", Preview::Ready(LOSSY), "deploy"),
            (
                "--refresh",
                Preview::WithOtherFlags,
                "Its preview was made with other options. Repeat those, or comment `/pulumi preview app/dev --refresh` first.",
            ),
            ("", Preview::AlreadyDeployed, "nothing"),
            ("dev", Preview::AlreadyDeployed, "deploy"),
            ("", Preview::Missing, "It has no preview of `1111111`. Comment `/pulumi preview` first."),
            (
                "",
                Preview::Unsuccessful(Outcome::Failed),
                "Its preview failed. Comment `/pulumi preview` for a new one.",
            ),
            (
                "",
                Preview::Running,
                "Nothing was deployed, because the preview of `app/dev` at `1111111` is still running",
            ),
            (
                "--confirm",
                Preview::Ready(Shown { in_time: false, ..SAFE }),
                "Nothing was deployed, because the preview of `app/dev` at `1111111` appeared after your comment",
            ),
        ];
        let stack = "app/dev".parse().unwrap();
        for (rest, preview, expected) in cases {
            let verdict = up(&command(rest), &stack, &Settings::default(), &commit('1'), preview);
            assert_eq!(verdict.map_or_else(|problem| problem.cause, words), expected, "{rest} {preview:?}");
        }
    }

    #[test]
    fn up_after_a_merge_only_finishes_that_merges_deploy() {
        let elsewhere = "It does not deploy on a merge into `main`.";
        let held = MergeDeploy::Held;
        let cases = [
            ("deploy: merge", "", held(SAFE), "deploy"),
            ("deploy: merge", "", MergeDeploy::Failed, "deploy"),
            ("deploy: merge", "", MergeDeploy::NotStopped, "nothing"),
            ("deploy: merge, branch: release", "", held(SAFE), elsewhere),
            ("deploy: comment", "", held(SAFE), elsewhere),
            ("deploy: merge", "", held(LOSSY), NEEDS_CONFIRM),
            ("deploy: merge", "--confirm", held(LOSSY), "deploy"),
            (
                "deploy: merge",
                "--confirm",
                held(Shown { in_time: false, ..SAFE }),
                "It was held after your comment. Read why, then comment again.",
            ),
            (
                "deploy: merge",
                "--target urn:pulumi:a",
                held(SAFE),
                "A merge deploys in full, so leave out `--target` and `--exclude`.",
            ),
            (
                "deploy: merge",
                "",
                MergeDeploy::OfAnother(commit('2')),
                "The newer commit `2222222` is to be deployed instead.",
            ),
        ];
        for (rule, rest, last, expected) in cases {
            let verdict = up_after_merge(&command(rest), &settings(rule), &pull(), "main", &last);
            assert_eq!(words(verdict), expected, "{rule}, {rest}, {last:?}");
        }
    }
}
