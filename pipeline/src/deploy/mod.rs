//! The order of steps that keeps the promises. It reaches Pulumi and the run's record only through traits, so the
//! simulation runs this very code.

mod conclusion;
mod drift;
mod edit;
mod history;
mod lifecycle;
mod readers;
mod unsettled;
mod verify;

use stackturn_core::policy::Finding;
use stackturn_core::rules::recheck::Moment;
use stackturn_core::rules::replacements;
use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::Result;
use async_trait::async_trait;
use stackturn_core::{
    Clock, StackId,
    changes::{Change, ChangeOp},
    guard::Guard,
    history::{Note, Refreshed},
    policy::Accepted,
    report::{PendingOperation, Report, Tracked},
    rules::{
        deletes::Mandate,
        policy, repair,
        review::{Review, Verdict},
    },
    run::{Ending, FailedRun, Op, Options, Outcome, Phase, RecoveryPlan, RunKind},
};
use stackturn_lock::{Holder, Lease, Lock, Permit};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::{TypeCheck, build::Coverage, pulumi::NativeLock};

pub use conclusion::Conclusion;
pub use drift::check_drift;
pub use edit::{Edited, Editor, Rehearsed, StateFile, editor, rehearse};
pub use lifecycle::{Lifecycle, count_unmanaged};
pub use readers::{References, SecretOutputs, add_changed_secrets, preview_reader};
pub use unsettled::{NativeWait, Settled, settled};

#[derive(Debug, Clone, Default)]
pub struct StateSummary {
    pub pending: Vec<PendingOperation>,
    pub references: BTreeSet<String>,
    /// By URN.
    pub resources: BTreeMap<String, Tracked>,
    /// It differs after anything has changed the state.
    pub digest: Option<String>,
    pub has_secret_outputs: bool,
}

impl StateSummary {
    pub fn is_empty(&self) -> bool {
        self.resources.is_empty() && self.pending.is_empty()
    }
}

pub enum Pass {
    Done(Report),
    Failed(Report),
    /// Pulumi's own lock is taken, so nothing happened.
    Locked(Vec<NativeLock>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hook {
    BeforeUp,
    AfterUp,
    Verify,
}

/// Pulumi, for one built program and stack. What is given a permit must be dead before the permit's term ends.
#[async_trait]
pub trait PulumiStack: Send + Sync {
    fn lifecycle(&self) -> &dyn Lifecycle;

    fn references(&self) -> &dyn References;
    fn editor(&self) -> Option<&dyn Editor> {
        None
    }
    async fn inspect(&self) -> Result<StateSummary>;
    async fn native_locks(&self, permit: &Permit) -> Result<Vec<NativeLock>>;
    async fn preview(&self, op: Op, permit: Option<&Permit>) -> Result<Pass>;
    /// A preview of `up` without its refresh, which shows only how the code differs from the state.
    async fn preview_code(&self, permit: Option<&Permit>) -> Result<Pass>;
    /// `accepted` are the mandatory policy findings that it must let through.
    async fn apply(&self, op: Op, accepted: &[Finding], note: Option<&Note>, permit: &Permit) -> Result<Pass>;
    /// Adds to the history what later runs must know of the update that has just ended. Without it they assume the worst.
    async fn add_afterword(&self, refreshed: Option<Refreshed>, permit: &Permit);
    async fn on_failure(&self, failed: &FailedRun) -> Result<()>;
    fn has_verify_hook(&self) -> bool;
    async fn hook(&self, hook: Hook, permit: &Permit) -> Result<()>;
    /// Also says what it did.
    async fn recover(
        &self,
        plan: &RecoveryPlan,
        dead: &[Holder],
        permit: &Permit,
        observer: &dyn Observer,
    ) -> Result<(Pass, String)>;
}

/// The front door's side of a run.
#[async_trait]
pub trait Observer: Send + Sync {
    /// Records the phase. For [`Phase::Applying`], true must mean that it is stored and the run is still ours.
    async fn phase(&self, _phase: Phase) -> bool {
        true
    }

    /// What the run is waiting for.
    fn waiting(&self, note: &str);

    /// Asked under the lock: the ending that the run gets if it may no longer go ahead.
    async fn recheck(&self, _moment: Moment) -> Result<Option<Ending>> {
        Ok(None)
    }

    /// The stack's accepted policy findings, as of the last recheck or later.
    async fn accepted(&self) -> Result<Accepted> {
        Ok(Accepted::default())
    }

    /// Keeps a copy of the state before it is edited, and says where. `other` is a move's destination.
    async fn save_state(&self, _other: Option<&StackId>, _state: Vec<u8>) -> Result<String> {
        anyhow::bail!("stacks are not recovered here")
    }

    /// Called under the lock, after the run may have changed the state.
    async fn state_changed(&self, _pulumi: &dyn PulumiStack) {}

    /// Called before the lock is released.
    async fn record(&self, _conclusion: &Conclusion) {}
}

/// A preview takes no lock.
pub async fn preview(pulumi: &dyn PulumiStack, guard: &Guard) -> Conclusion {
    // The preview goes first, since it is the one that creates a missing stack.
    let (pass, state) = tokio::join!(biased; pulumi.preview(Op::Preview, None), pulumi.inspect());
    let mut conclusion = match pass {
        Ok(Pass::Done(report)) => Conclusion::new(Outcome::Succeeded, "", report),
        Ok(Pass::Failed(report)) => Conclusion::failed(report),
        Ok(Pass::Locked(_)) => {
            Conclusion::failed(Report::failure("Pulumi refused the preview because the stack is locked."))
        }
        Err(error) => Conclusion::from_error(&error),
    };
    if conclusion.outcome == Outcome::Succeeded
        && let Err(error) = history::mark_lost(pulumi, &mut conclusion.report.changes, guard).await
    {
        conclusion = Conclusion::from_error(&error);
    }
    guard.mark(&mut conclusion.report.changes);
    let state = state.unwrap_or_default();
    replacements::explain(&mut conclusion.report.changes, &state.resources);
    conclusion.report.pending = state.pending;
    conclusion.report.state = state.digest;
    conclusion.report.references.extend(state.references);
    conclusion
}

/// A preview that runs while its program's types are being checked, and fails as soon as the check does.
pub async fn checked_preview(pulumi: &dyn PulumiStack, guard: &Guard, check: Option<TypeCheck>) -> Result<Conclusion> {
    let Some(check) = check else { return Ok(preview(pulumi, guard).await) };
    let previewed = async { Ok(preview(pulumi, guard).await) };
    let (coverage, conclusion) = tokio::try_join!(check.run(), previewed)?;
    match coverage {
        Coverage::Whole => Ok(conclusion),
        // That preview ran without Pulumi's own check, which is needed after all.
        Coverage::Partial => Ok(preview(pulumi, guard).await),
    }
}

/// One state-changing operation.
pub struct Deploy<'a> {
    pub kind: &'a RunKind,
    pub pulumi: &'a dyn PulumiStack,
    pub observer: &'a dyn Observer,
    pub lock: &'a Lock,
    pub holder: Holder,
    pub clock: &'a dyn Clock,
    /// How long to wait for our lock and Pulumi's together.
    pub patience: Duration,
    pub cancel: &'a CancellationToken,
    /// With none there is no preview first, as with plain `pulumi up --skip-preview`.
    pub review: Option<Review>,
    pub options: &'a Options,
}

#[allow(clippy::large_enum_variant, reason = "it is matched as soon as it is made")]
enum Attempt {
    Ended(Conclusion),
    /// Pulumi's own lock is taken, so it is tried again once that is free.
    Locked(Vec<NativeLock>),
}

impl Deploy<'_> {
    async fn acquire(&self, lock: &Lock) -> Result<Lease> {
        self.observer.phase(Phase::LockWait).await;
        let on_wait = |waiting: &stackturn_lock::Waiting| self.observer.waiting(&waiting.to_string());
        lock.acquire(self.holder.clone(), self.clock, self.patience, self.cancel, &on_wait).await
    }

    pub async fn run(&self) -> Result<Conclusion> {
        let deadline = Instant::now() + self.patience;
        let lease = self.acquire(self.lock).await?;
        let held = lease.hold(|permit| async move {
            let mut applying = false;
            let mut conclusion = self
                .locked(&permit, deadline, &mut applying)
                .await
                .unwrap_or_else(|error| Conclusion::from_error(&error));
            conclusion.report.was_killed = permit.was_pulumi_killed();
            if conclusion.outcome == Outcome::Failed && !permit.is_valid() {
                if applying {
                    conclusion.outcome = Outcome::Interrupted;
                    conclusion.message =
                        "The lock was lost, so Pulumi was stopped part-way. Run `recover` on the stack, \
                                          then deploy again."
                            .into();
                } else {
                    conclusion.message = "The lock was lost before anything was changed. Try again.".into();
                }
            }
            if applying {
                self.observer.state_changed(self.pulumi).await;
            }
            self.observer.record(&conclusion).await;
            conclusion
        });
        Ok(held.await)
    }

    async fn locked(&self, permit: &Permit, deadline: Instant, applying: &mut bool) -> Result<Conclusion> {
        loop {
            if let Some(Ending { outcome, message, .. }) = self.observer.recheck(Moment::AtLock).await? {
                return Ok(Conclusion::new(outcome, message, Report::default()));
            }
            if let RunKind::Recover(plan) = self.kind {
                return self.recover(plan, permit).await;
            }
            if self.kind.op() == Op::Verify {
                return Ok(self.verify(Conclusion::without_report(Outcome::Succeeded, ""), permit).await);
            }
            if let Some(review) = self.kind.review() {
                return self.review_stack(review, permit, applying).await;
            }
            if *self.kind == RunKind::RemoveIfEmpty {
                return self.remove_if_empty(Report::default(), permit, applying).await;
            }
            // Whoever held Pulumi's lock may have changed the state, so every check starts over after a wait.
            match self.attempt(permit, applying).await? {
                Attempt::Ended(conclusion) if conclusion.outcome == Outcome::Succeeded && self.kind.is_removal() => {
                    return self.remove_if_empty(conclusion.report, permit, applying).await;
                }
                Attempt::Ended(conclusion) if conclusion.outcome == Outcome::Succeeded => {
                    return Ok(self.verify(conclusion, permit).await);
                }
                Attempt::Ended(conclusion) => return Ok(conclusion),
                Attempt::Locked(locks) => {
                    let wait =
                        NativeWait { pulumi: self.pulumi, lock: self.lock, permit, deadline, cancel: self.cancel };
                    wait.until_free(locks, &|note| self.observer.waiting(note)).await?;
                }
            }
        }
    }

    async fn attempt(&self, permit: &Permit, applying: &mut bool) -> Result<Attempt> {
        let state = match settled(self.pulumi, self.lock, permit).await? {
            Settled::Yes(state) => state,
            Settled::Busy(locks) => return Ok(Attempt::Locked(locks)),
            Settled::No(pending) => {
                let message =
                    "An earlier update was interrupted and left pending operations. Run `recover` on the stack first.";
                return Ok(Attempt::Ended(Conclusion::new(
                    Outcome::Failed,
                    message,
                    Report { pending, ..Report::default() },
                )));
            }
        };
        let guard = self.review.as_ref().map(|review| &review.guard);
        let marked = |mut report: Report| {
            if let Some(guard) = guard {
                guard.mark(&mut report.changes);
            }
            replacements::explain(&mut report.changes, &state.resources);
            report.references.extend(state.references.iter().cloned());
            report
        };
        if self.kind.repair().is_some_and(|repair| !repair.follows_failure) {
            self.observer.phase(Phase::Preview).await;
            let report = match self.pulumi.preview_code(Some(permit)).await? {
                Pass::Done(report) => report,
                Pass::Failed(report) => return Ok(Attempt::Ended(Conclusion::failed(report))),
                Pass::Locked(locks) => return Ok(Attempt::Locked(locks)),
            };
            if let Some(ending) = repair::undeployed(&report.changes) {
                return Ok(Attempt::Ended(Conclusion::new(ending.outcome, ending.message, report)));
            }
        }
        let mut remark = String::new();
        let mut accepted = Accepted::default();
        let mut let_through = Vec::new();
        let mut previewed = Vec::new();
        let mut overwritten = String::new();
        if let Some(review) = self.review.as_ref()
            && self.kind.op() != Op::Refresh
        {
            self.observer.phase(Phase::Preview).await;
            let mut fresh = match self.pulumi.preview(self.kind.op(), Some(permit)).await? {
                Pass::Done(report) => report,
                Pass::Failed(report) => return Ok(Attempt::Ended(Conclusion::failed(report))),
                Pass::Locked(locks) => return Ok(Attempt::Locked(locks)),
            };
            let mandate = Mandate::of(self.kind, review.reviewed.is_some());
            history::mark_lost(self.pulumi, &mut fresh.changes, &review.guard).await?;
            history::mark_deletes(self.pulumi, &mut fresh.changes, mandate, &state).await?;
            let mut fresh = marked(fresh);
            // The preview may have taken minutes.
            let verdict = match self.observer.recheck(Moment::AfterPreview).await? {
                Some(ending) => Verdict::Stop(ending),
                None => review.judge(&fresh.changes),
            };
            if !fresh.findings.is_empty() {
                accepted = self.observer.accepted().await?;
                accepted.mark(&mut fresh.findings);
            }
            if matches!(verdict, Verdict::Go(_))
                && let Some(check) = self.check_before_repair(review, &fresh.changes).await?
            {
                if check.outcome != Outcome::Succeeded {
                    return Ok(Attempt::Ended(check));
                }
                overwritten = repair::overwritten(check.report, &fresh.changes);
            }
            match (verdict, policy::to_let_through(&fresh.findings, "up")) {
                (Verdict::Go(text), Ok(rules)) => {
                    remark = text;
                    let_through = rules;
                    previewed = fresh.changes;
                }
                (Verdict::Stop(ending), _) | (_, Err(ending)) => {
                    return Ok(Attempt::Ended(Conclusion::new(ending.outcome, ending.message, fresh)));
                }
            }
        }
        let compares_secrets = self.review.is_some() && self.kind.op() == Op::Up && state.has_secret_outputs;
        let secrets =
            if compares_secrets { self.pulumi.references().secret_outputs().await? } else { SecretOutputs::new() };
        let repeated = *applying;
        self.begin_applying(permit, applying).await?;
        if self.kind.op() == Op::Up && !repeated {
            self.pulumi.hook(Hook::BeforeUp, permit).await?;
        }
        let mut pass =
            self.pulumi.apply(self.kind.op(), &let_through, self.note(&previewed, &state).as_ref(), permit).await?;
        if let Pass::Done(report) | Pass::Failed(report) = &mut pass {
            report.overwritten = overwritten;
            accepted.mark(&mut report.findings);
            self.add_afterword(report, permit).await;
            if !secrets.is_empty() {
                // If they cannot be read, they count as changed.
                let unread = secrets.keys().map(|name| (name.clone(), String::new())).collect();
                add_changed_secrets(
                    report,
                    &secrets,
                    &self.pulumi.references().secret_outputs().await.unwrap_or(unread),
                );
            }
        }
        let report = match pass {
            Pass::Done(report) => Report { applied: true, ..marked(report) },
            Pass::Failed(report) => {
                return Ok(Attempt::Ended(Conclusion::failed_part_way(
                    self.kind.op(),
                    Report { applied: true, ..marked(report) },
                )));
            }
            Pass::Locked(locks) => return Ok(Attempt::Locked(locks)),
        };
        if self.kind.op() == Op::Up
            && let Err(error) = self.pulumi.hook(Hook::AfterUp, permit).await
        {
            let failure = Conclusion::from_error(&error);
            let message =
                format!("The stack was deployed, but its `after_up` hook was not completed: {}", failure.message);
            return Ok(Attempt::Ended(Conclusion::new(
                Outcome::Failed,
                message,
                Report { errors: failure.report.errors, has_failed_after_up: true, ..report },
            )));
        }
        if let Some(sentence) = policy::let_through(&report.findings, &let_through) {
            remark = format!("{remark} {sentence}").trim_start().to_owned();
        }
        Ok(Attempt::Ended(Conclusion::new(Outcome::Succeeded, remark, report)))
    }

    /// A repair overwrites only the values that a check has shown. If it finds others, this check does not succeed.
    async fn check_before_repair(&self, review: &Review, planned: &[Change]) -> Result<Option<Conclusion>> {
        let (Some(repair), Some(settings)) = (self.kind.repair(), &review.drift_settings) else { return Ok(None) };
        let check = check_drift(self.pulumi, settings).await?;
        if check.outcome != Outcome::Succeeded {
            return Ok(Some(Conclusion { outcome: Outcome::Failed, ..check }));
        }
        let ending = repair::changed_since_check(repair, &check.report.changes, planned);
        Ok(Some(match ending {
            Some(ending) => Conclusion::new(ending.outcome, ending.message, check.report),
            None => check,
        }))
    }

    /// What the history is to say of this run.
    fn note(&self, previewed: &[Change], state: &StateSummary) -> Option<Note> {
        let review = self.review.as_ref().filter(|_| self.kind.op() == Op::Up)?;
        let is_partial = self.options.is_partial();
        match review.reviewed {
            Some(_) => {
                // This deploy drops the mark of what an edit has brought, which the branch's code may still lack.
                let mut changes = previewed.to_vec();
                for (urn, _) in state.resources.iter().filter(|(_, resource)| resource.is_imported) {
                    changes.push(Change::new(urn.clone(), ChangeOp::Import));
                }
                Some(Note::pull_deploy(&changes, is_partial))
            }
            None => Some(Note::Deploy { is_partial }),
        }
    }

    async fn add_afterword(&self, report: &Report, permit: &Permit) {
        let is_refresh = matches!(self.kind.op(), Op::Refresh | Op::Recover);
        // A pipeline's own step may be watched for new entries, and has no guard that would need these.
        if self.review.is_some() {
            let refreshed = Refreshed::of(&report.changes).filter(|_| is_refresh);
            self.pulumi.add_afterword(refreshed, permit).await;
        }
    }

    async fn begin_applying(&self, permit: &Permit, applying: &mut bool) -> Result<()> {
        anyhow::ensure!(
            permit.is_valid() && !self.cancel.is_cancelled() && self.observer.phase(Phase::Applying).await,
            "it was stopped before anything was changed"
        );
        *applying = true;
        Ok(())
    }

    async fn recover(&self, plan: &RecoveryPlan, permit: &Permit) -> Result<Conclusion> {
        let dead = self.lock.dead_holders().await?;
        let mut open_move = None;
        if let Some(open) = &plan.open_move {
            open_move = Some((&open.wanted, editor(self.pulumi)?.state(None).await?));
        }
        Ok(match self.pulumi.recover(plan, &dead, permit, self.observer).await? {
            (Pass::Done(report), mut message) => {
                if let Some((wanted, original)) = open_move {
                    message = format!("{} {message}", self.finish_move(wanted, &original, permit).await?);
                }
                let _ = self.lock.forget_dead_holders().await;
                self.add_afterword(&report, permit).await;
                Conclusion::new(Outcome::Succeeded, message, report)
            }
            (Pass::Failed(report), message) => Conclusion::new(Outcome::Failed, message, report),
            (Pass::Locked(_), done) => Conclusion::new(
                Outcome::Failed,
                format!("{done} Then someone else took Pulumi's lock."),
                Report::default(),
            ),
        })
    }
}
