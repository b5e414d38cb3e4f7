//! The command that gets someone past a failure of Pulumi's.

use std::sync::LazyLock;

use regex_lite::Regex;

use crate::{
    StackId,
    report::Report,
    run::{Cause, Op, Options, Run},
};

/// Pulumi's advice for someone at a terminal, and what takes its place.
const LOCAL_ADVICE: [(&str, &str); 6] = [
    (r"(?s)\s*To unprotect the resource.*", ""),
    (r"; run `pulumi (plugin )?install[^`]*` to (resolve them|retry manually)", ""),
    (r" Have you run [^?]*install\?", " Check that it is among the project's dependencies."),
    (r"; try running `pulumi login` first", ". Give the stack a `backend`, or the secret `PULUMI_ACCESS_TOKEN`"),
    (r"by running 'pulumi refresh'", "with `recover`"),
    // The wrapper takes the stack's lock.
    (r"([`'])pulumi state ", "${1}stackturn pulumi state "),
];

pub fn without_local_advice(error: &str) -> String {
    static RULES: LazyLock<[(Regex, &str); 6]> =
        LazyLock::new(|| LOCAL_ADVICE.map(|(theirs, ours)| (Regex::new(theirs).expect("the pattern is valid"), ours)));
    let mut text = error.to_owned();
    for (theirs, ours) in &*RULES {
        text = theirs.replace_all(&text, *ours).into_owned();
    }
    text
}

/// A run's message is written for every front door. In a comment, its advice to recover names the command.
/// `stacks` are as a command takes them.
pub fn recovery_by_comment(message: &str, stacks: &str) -> String {
    message
        .replace("Run `recover` on the stack", &format!("Comment `/pulumi recover {stacks}`"))
        .replace("run `recover --confirm` on the stack", &format!("comment `/pulumi recover {stacks} --confirm`"))
        .replace("Run `recover` on `", "Comment `/pulumi recover ")
}

/// `recover` takes no review stack, because each of its runs begins with that.
pub fn recovery_of_review_stack(message: &str) -> String {
    match message.split_once("Run `recover` on the stack") {
        Some((cause, _)) => format!("{cause}Its next run recovers it first."),
        None => message.to_owned(),
    }
}

/// Where a run can be asked for again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Place {
    OpenPull,
    MergedPull,
    Submission,
}

pub struct Failed<'a> {
    pub place: Place,
    pub stack: &'a StackId,
    pub op: Op,
    pub options: &'a Options,
    pub report: &'a Report,
}

/// For a run that has failed. Review stacks and repairs have advice of their own.
pub fn next_step(run: &Run, report: &Report) -> Option<String> {
    let place = match run.cause {
        Cause::Pull { .. } => Place::OpenPull,
        Cause::Merge { .. } | Cause::Removal { .. } if !run.kind.is_undo() => Place::MergedPull,
        Cause::Submit { .. } => Place::Submission,
        _ => return None,
    };
    Failed { place, stack: &run.stack.id, op: run.op(), options: &run.options, report }.next_step()
}

impl Failed<'_> {
    fn says(&self, texts: &[&str]) -> bool {
        self.report.errors.iter().any(|error| texts.iter().any(|text| error.contains(text)))
    }

    /// As in "comment `/pulumi refresh app/dev`".
    fn again_with(&self, change: impl FnOnce(&mut Options)) -> String {
        let mut options = self.options.clone();
        change(&mut options);
        let stack = self.stack;
        let typed = options.as_typed();
        match (self.place, self.op) {
            (Place::Submission, _) => format!("submit it again with `{}`", typed.trim_start()),
            (_, Op::Destroy) => format!("comment `/pulumi destroy {stack}{typed} --confirm`"),
            (Place::OpenPull, Op::Up) if !self.options.flags.previews_like(&options.flags) => {
                options.flags = options.flags.for_preview();
                format!("comment `/pulumi preview {stack}{}`, and then `/pulumi up {stack}{typed}`", options.as_typed())
            }
            (_, op) => format!("comment `/pulumi {op} {stack}{typed}`"),
        }
    }

    pub fn next_step(&self) -> Option<String> {
        let flags = &self.options.flags;
        if self.says(&["because it is protected", "marked for protection"]) && !flags.ignore_protect {
            let command = self.again_with(|options| options.flags.ignore_protect = true);
            return Some(format!("If the protected resource is meant to go, {command}."));
        }
        if self.says(&["--target-dependents"]) && !flags.target_dependents {
            let command = self.again_with(|options| options.flags.target_dependents = true);
            return Some(format!("To include what depends on the targets, {command}."));
        }
        if self.says(&["`--run-program`"]) && flags.run_program != Some(true) {
            let command = self.again_with(|options| options.flags.run_program = Some(true));
            return Some(format!("To run the program as it is, {command}."));
        }
        let urn = self.report.failed_resources.first()?;
        if self.report.is_awaited {
            return None;
        }
        if matches!(self.op, Op::Up | Op::Destroy) && !flags.refresh {
            let command = self.again_with(|options| _ = options.flags.switch("refresh", true));
            return Some(format!("If the resource was changed or deleted by hand, {command}."));
        }
        let forget = "`stackturn pulumi state delete URN` makes the stack forget it.";
        // Pulumi takes no `--exclude` beside a `--target`, and a merge deploys in full.
        if !self.options.targets.is_empty() || (self.place == Place::MergedPull && self.op == Op::Up) {
            return Some(format!("If the resource can never be reached again, {forget}"));
        }
        let command = self.again_with(|options| _ = options.flags.exclude.insert(urn.clone()));
        Some(format!("To leave the resource out, {command}. If it can never be reached again, {forget}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::run::Flags;

    #[test]
    fn the_advice_to_recover_is_a_step_that_works_where_it_is_read() {
        let lost = "It may be partly deployed. Run `recover` on the stack, then deploy again.";
        assert_eq!(
            recovery_by_comment(lost, "app/eu app/us"),
            "It may be partly deployed. Comment `/pulumi recover app/eu app/us`, then deploy again."
        );
        assert_eq!(recovery_by_comment("Run `recover` on `app/old`.", "app/new"), "Comment `/pulumi recover app/old`.");
        assert_eq!(recovery_of_review_stack(lost), "It may be partly deployed. Its next run recovers it first.");
    }

    #[test]
    fn each_failure_names_a_command_that_differs_from_the_last() {
        let step = |place, op, refresh, error: &str| {
            let options = Options { flags: Flags { refresh, ..Flags::default() }, ..Options::default() };
            let failed_resources = Vec::from_iter((error == "404").then(|| "urn:db".to_owned()));
            let report = Report { failed_resources, ..Report::failure(error) };
            let stack = "app/dev".parse().unwrap();
            Failed { place, stack: &stack, op, options: &options, report: &report }.next_step().unwrap_or_default()
        };
        let steps = [
            step(Place::OpenPull, Op::Preview, false, "cannot be deleted\nbecause it is protected."),
            step(Place::MergedPull, Op::Up, false, "as it is currently marked for protection."),
            step(Place::Submission, Op::Destroy, false, "Rerun using --target-dependents to proceed."),
            step(Place::OpenPull, Op::Up, false, "404"),
            step(Place::OpenPull, Op::Destroy, true, "404"),
            step(Place::MergedPull, Op::Up, true, "404"),
            step(Place::OpenPull, Op::Preview, false, "TypeError"),
        ];
        insta::assert_snapshot!(steps.join("\n"), @r"
        If the protected resource is meant to go, comment `/pulumi preview app/dev --ignore-protect`.
        If the protected resource is meant to go, comment `/pulumi up app/dev --ignore-protect`.
        To include what depends on the targets, submit it again with `--target-dependents`.
        If the resource was changed or deleted by hand, comment `/pulumi preview app/dev --refresh`, and then `/pulumi up app/dev --refresh`.
        To leave the resource out, comment `/pulumi destroy app/dev --refresh --exclude urn:db --confirm`. If it can never be reached again, `stackturn pulumi state delete URN` makes the stack forget it.
        If the resource can never be reached again, `stackturn pulumi state delete URN` makes the stack forget it.
        ");
    }

    #[test]
    fn advice_for_a_terminal_is_not_passed_on() {
        let cases = [
            (
                "is protected. To unprotect the resource, run `pulumi up`, or:\n`pulumi state unprotect`",
                "is protected.",
            ),
            (
                "installing plugin; run `pulumi plugin install resource aws v7` to retry manually: 403",
                "installing plugin: 403",
            ),
            ("Use `pulumi state repair`.", "Use `stackturn pulumi state repair`."),
            ("Set it with `pulumi config set size <value>`.", "Set it with `pulumi config set size <value>`."),
        ];
        for (theirs, ours) in cases {
            assert_eq!(without_local_advice(theirs), ours);
        }
    }
}
