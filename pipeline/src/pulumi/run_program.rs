//! Operations that Pulumi does from the state alone, unless it is told to run the program.

use std::sync::atomic::Ordering;

use anyhow::Result;
use stackturn_core::tools::Version;
use stackturn_core::{config::RunProgram, report::Report, rules::run_program as rule, run::Op, tools::Tool};
use stackturn_lock::Permit;

use super::Pulumi;
use crate::{
    deploy::{Pass, PulumiStack},
    tools,
};

/// Before it, a refresh with the program could leave the state corrupt.
const FIRST_SOUND: Version = Version::new(3, 231, 0);

/// What Pulumi is to do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Operation {
    /// `Op::Preview` is that of `up`.
    Preview(Op),
    Apply(Op),
}

impl Operation {
    fn op(self) -> Op {
        match self {
            Self::Preview(op) | Self::Apply(op) => op,
        }
    }

    fn verb(self) -> Vec<&'static str> {
        match self {
            Self::Preview(Op::Preview) => vec!["preview"],
            Self::Preview(op) => vec![op.name(), "--preview-only"],
            Self::Apply(op) => vec![op.name(), "--yes", "--skip-preview"],
        }
    }
}

fn with_error(mut report: Report, error: String) -> Pass {
    report.errors.push(error);
    Pass::Failed(report)
}

impl Pulumi {
    pub(super) async fn perform(
        &self,
        operation: Operation,
        flags: &[String],
        permit: Option<&Permit>,
    ) -> Result<Pass> {
        let op = operation.op();
        let uses_state = matches!(op, Op::Refresh | Op::Destroy) || self.refreshes_first(flags);
        if uses_state && (self.run_program == RunProgram::Always || self.needs_program.load(Ordering::Relaxed)) {
            return self.with_program(operation, flags, permit).await;
        }
        // An `up` is never repeated. Its preview has shown whether it needs the program.
        let may_try_again = uses_state && self.run_program == RunProgram::Auto && op != Op::Up;
        match self.operate(&operation.verb(), flags, permit).await? {
            Pass::Failed(failed) if may_try_again => Box::pin(self.try_program(operation, flags, permit, failed)).await,
            pass => Ok(pass),
        }
    }

    fn refreshes_first(&self, flags: &[String]) -> bool {
        match flags.iter().rfind(|flag| flag.starts_with("--refresh")) {
            Some(flag) => flag != "--refresh=false",
            None => self.always_refreshes,
        }
    }

    async fn with_program(&self, operation: Operation, flags: &[String], permit: Option<&Permit>) -> Result<Pass> {
        let mut flags = [flags, &["--run-program".to_owned()]].concat();
        // Pulumi's `destroy` does its refresh before the program has run, so that must be an operation of its own.
        if operation.op() == Op::Destroy && self.refreshes_first(&flags) {
            flags.push("--refresh=false".into());
            if operation == Operation::Apply(Op::Destroy) {
                let flags = self.flags.arguments(Op::Refresh);
                match Box::pin(self.with_program(Operation::Apply(Op::Refresh), &flags, permit)).await? {
                    Pass::Done(_) => {}
                    other => return Ok(other),
                }
            }
        }
        let mut pass = self.operate(&operation.verb(), &flags, permit).await?;
        if let Pass::Done(report) | Pass::Failed(report) = &mut pass {
            rule::drop_own_steps(operation.op(), report);
        }
        Ok(pass)
    }

    pub(super) async fn is_at_least(&self, version: Version) -> bool {
        tools::present(&self.runner, &self.dir, Tool::Pulumi).await.is_some_and(|present| present >= version)
    }

    /// `failed` is what came of the state alone.
    async fn try_program(
        &self,
        operation: Operation,
        flags: &[String],
        permit: Option<&Permit>,
        failed: Report,
    ) -> Result<Pass> {
        let op = operation.op();
        let was_stopped = self.runner.cancel.is_cancelled() || permit.is_some_and(|permit| !permit.is_valid());
        if was_stopped || failed.is_awaited {
            return Ok(Pass::Failed(failed));
        }
        let Ok(state) = self.inspect().await else { return Ok(Pass::Failed(failed)) };
        let has_hooks = op == Op::Destroy && state.resources.values().any(|resource| resource.has_hooks);
        if !rule::could_help(op, &state.resources) || !(has_hooks || self.is_at_least(FIRST_SOUND).await) {
            return Ok(Pass::Failed(failed));
        }

        self.runner.say("That has failed with what the state has, so it is tried with the program.");
        let rehearsal = match self.with_program(Operation::Preview(op), flags, permit).await? {
            Pass::Done(rehearsal) => rehearsal,
            Pass::Failed(second) if second.headline() != failed.headline() => {
                return Ok(with_error(
                    failed,
                    format!("With the program, it failed too:\n{}", second.errors.join("\n")),
                ));
            }
            Pass::Failed(_) | Pass::Locked(_) => return Ok(Pass::Failed(failed)),
        };
        if let Some(why) = rule::objection(op, &rehearsal, &state.resources) {
            return Ok(with_error(failed, why));
        }
        self.needs_program.store(true, Ordering::Relaxed);
        if operation == Operation::Preview(op) {
            return Ok(Pass::Done(rehearsal));
        }
        let mut pass = self.with_program(operation, flags, permit).await?;
        let (Pass::Done(report) | Pass::Failed(report)) = &mut pass else { return Ok(Pass::Failed(failed)) };
        // What the first try has done stays done.
        for change in failed.changes {
            if report.changes.iter().all(|later| later.urn != change.urn) {
                report.changes.push(change);
            }
        }
        report.changes.sort_by(|a, b| a.urn.cmp(&b.urn));
        Ok(pass)
    }
}
