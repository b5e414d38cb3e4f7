//! `hooks.verify`. It runs under the lock, so what it checks is the deploy that it is credited to.

use stackturn_core::report::VerifyFailure;
use stackturn_core::run::{Outcome, Phase};
use stackturn_lock::Permit;

use super::{Conclusion, Deploy, Hook};
use crate::build::StepFailed;

impl Deploy<'_> {
    /// `done` is how the run ends if the hook passes, or if there is none.
    pub(super) async fn verify(&self, mut done: Conclusion, permit: &Permit) -> Conclusion {
        if !self.kind.is_verified() || !self.pulumi.has_verify_hook() {
            return done;
        }
        self.observer.phase(Phase::Verifying).await;
        let Err(error) = self.pulumi.hook(Hook::Verify, permit).await else { return done };
        let failure = Conclusion::from_error(&error);
        let was_stopped = self.cancel.is_cancelled() || !permit.is_valid();
        done.outcome = Outcome::Unverified;
        done.report.errors = failure.report.errors;
        let has_ended = error.is::<StepFailed>() && !was_stopped;
        done.report.verify_failure = Some(if has_ended { VerifyFailure::Failed } else { VerifyFailure::Unfinished });
        let cause = if was_stopped { "it was stopped" } else { failure.message.trim_end_matches('.') };
        let message =
            format!("{} The `verify` hook has not passed: {cause}. The command `verify` runs it again.", done.message);
        done.message = message.trim_start().to_owned();
        done
    }
}
