//! One attempt at one run, from taking it to recording how it ended.

mod edit;
mod escalate;
mod hand_back;
mod heartbeat;
mod outline;

use stackturn_core::rules::recheck::Moment;
use stackturn_core::rules::stuck;
use stackturn_pipeline::deploy::PulumiStack;
use std::{
    panic::AssertUnwindSafe,
    sync::{
        Mutex, OnceLock, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, Result};
use async_trait::async_trait;
use futures::FutureExt;
use stackturn_core::{
    Problem, RunId, StackId,
    guard::Guard,
    policy::Accepted,
    pools::BuildMemory,
    report::Report,
    rules::{
        lifecycle,
        review::{Review, Reviewed},
        values::Values,
    },
    run::{Ending, Op, Outcome, Phase, Run, RunKind, State, report_path, snapshot_path},
};
use stackturn_pipeline::{
    build::OutOfMemory,
    deploy,
    deploy::{Conclusion, Deploy, Observer},
};
use stackturn_workspace::Turn;
use tokio::time::{Instant, sleep};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{Job, Worker, log::RunLog};

pub use hand_back::HandBack;

/// How often the log is stored and a request to stop is looked for.
const TICK: Duration = Duration::from_secs(1);

pub struct Attempt<'a> {
    worker: &'a Worker,
    run: Run,
    ticket: String,
    log: RunLog,
    cancel: CancellationToken,
    /// Why `cancel` was pulled.
    stopped: OnceLock<Ending>,
    hand_back: HandBack,
    /// Set just before the swap to `applying`, which may go through even if we hear nothing.
    applying: OnceLock<()>,
    cleanup: TaskTracker,
    note: Mutex<Option<String>>,
    memory: OnceLock<BuildMemory>,
    lock_key: OnceLock<String>,
    recorded: AtomicBool,
}

impl<'a> Attempt<'a> {
    pub fn new(worker: &'a Worker, run: Run, ticket: String, abort: &CancellationToken) -> Self {
        // A worker needs the folder that the commit has, and never the name of the queue.
        let run = Run { stack: run.located(), ..run };
        let log = RunLog::new(&run, worker.job.clone());
        let cancel = abort.child_token();
        Self {
            worker,
            run,
            ticket,
            log,
            hand_back: HandBack::new(cancel.clone()),
            applying: OnceLock::new(),
            cleanup: TaskTracker::new(),
            cancel,
            stopped: OnceLock::new(),
            note: Mutex::default(),
            memory: OnceLock::new(),
            lock_key: OnceLock::new(),
            recorded: AtomicBool::new(false),
        }
    }

    pub async fn run(&self, turn: Option<Turn>) {
        tracing::info!("started");
        let work = async {
            match AssertUnwindSafe(self.work(turn)).catch_unwind().await {
                Ok(Ok(conclusion)) => self.record(&conclusion).await,
                Ok(Err(error)) => match error.downcast_ref::<OutOfMemory>() {
                    Some(lack) => self.move_up(lack).await,
                    None => self.record(&Conclusion::from_error(&error)).await,
                },
                Err(_) => {
                    let outcome = if self.applying.get().is_some() { Outcome::Interrupted } else { Outcome::Failed };
                    let message = "Stackturn ran into a bug of its own. The worker's log has the details to report.";
                    self.record(&Conclusion::new(outcome, message, Report::default())).await;
                }
            }
        };
        tokio::select! {
            biased;
            never = self.heartbeat() => match never {},
            never = self.flush_logs() => match never {},
            () = work => {}
        }
        self.worker.link.changed(&self.run.id).await;
        self.cleanup.close();
        self.cleanup.wait().await;
    }

    async fn work(&self, turn: Option<Turn>) -> Result<Conclusion> {
        let worker = self.worker;
        let run = &self.run;
        let token = match run.source.repo.github {
            Some(_) => Some(self.retry(|| worker.link.token(&run.id, &self.ticket)).await?),
            None => None,
        };
        let may_move = self.larger_pool().is_some() && !run.placement.proven;
        let job = Job {
            run,
            ticket: &self.ticket,
            link: worker.link.clone(),
            token,
            turn,
            log: self.log.sink(),
            cancel: self.cancel.clone(),
            hand_back: self.hand_back.clone(),
            cleanup: self.cleanup.clone(),
            may_move,
            memory: &self.memory,
        };
        let mut built = worker.preparer.build(job, self).await?;
        if let Some(lock) = &built.lock {
            _ = self.lock_key.set(lock.id.clone());
        }
        let guard = Guard::of(run);
        if let RunKind::FailureHook(failed) = &run.kind {
            built.pulumi.on_failure(failed).await?;
            return Ok(Conclusion::new(Outcome::Succeeded, "", Report::default()));
        }
        let Some(lock) = &built.lock else {
            self.phase(Phase::Preview).await;
            if run.op() == Op::Drift {
                return deploy::check_drift(&*built.pulumi, &run.settings).await;
            }
            if run.kind == RunKind::FindReads {
                return self.find_reads(&*built.pulumi).await;
            }
            if let RunKind::ReaderPreview(plan) = &run.kind {
                return deploy::preview_reader(&*built.pulumi, &run.stack.id, plan, &guard).await;
            }
            if run.kind == RunKind::CountResources {
                return deploy::count_unmanaged(&*built.pulumi).await;
            }
            if run.kind == RunKind::Encrypt {
                let encrypted = deploy::editor(&*built.pulumi)?.encrypted();
                return Ok(Conclusion::new(Outcome::Succeeded, "", Report { encrypted, ..Report::default() }));
            }
            if let RunKind::Rehearsal(wanted) = &run.kind {
                return self.rehearse(&*built.pulumi, wanted, &guard).await;
            }
            let mut conclusion = deploy::checked_preview(&*built.pulumi, &guard, built.check.take()).await?;
            self.suggest_renames(&*built.pulumi, &mut conclusion).await;
            return Ok(conclusion);
        };
        let review = self.review(guard).await?;
        let place = worker.job.as_ref().map_or(format!("run {}", run.id), |job| job.link().to_owned());
        let deploy = Deploy {
            kind: &run.kind,
            pulumi: &*built.pulumi,
            observer: self,
            lock,
            holder: stackturn_pipeline::holder(
                Some(run.actor.name()),
                format!("{} of {}, {place}", run.op(), run.stack.id),
            ),
            clock: &*worker.clock,
            patience: worker.job.as_ref().map_or(run.settings.timeout(), |job| job.lock_timeout()),
            cancel: &self.cancel,
            review: Some(review),
            options: &run.options,
        };
        match &run.kind {
            RunKind::Edit(edit) => self.make_edit(&deploy, edit, built.other_lock.as_ref()).await,
            _ => deploy.run().await,
        }
    }

    async fn review(&self, guard: Guard) -> Result<Review> {
        let mut review = Review::new(guard);
        if let Some(repair) = self.run.kind.repair() {
            review.confirmed_urns.clone_from(&repair.confirmed);
            review.drift_settings = Some(Box::new(self.run.settings.clone()));
        }
        review.only_shows = self.run.kind.consent().is_some_and(|consent| consent.only_shows);
        if let Some(id) = self.run.kind.reviewed() {
            let (preview, report) = self.shown(id).await?;
            review.reviewed = Some(Reviewed {
                changes: report.change_set(),
                values: Values::of(&report.changes),
                same_code: preview.source == self.run.source,
            });
        }
        if let Some(id) = self.run.kind.confirmed() {
            review.confirmed = Some(self.shown(id).await?.1.change_set());
        }
        Ok(review)
    }

    /// An earlier run whose changes someone has read.
    async fn shown(&self, id: &RunId) -> Result<(Run, Report)> {
        let store = &self.worker.store;
        let read = || async {
            let Some(run) = store.get::<Run>(id.as_str()).await? else { return Ok(None) };
            let Some(path) = run.report_path() else { return Ok(None) };
            Ok(store.get_json::<Report>(&path).await?.map(|report| (run, report)))
        };
        self.retry(read).await?.context("the preview that was reviewed is no longer stored; preview again")
    }

    /// Tries for a few leases, which outlasts a restart of the server or a short outage.
    async fn retry<T, F: Future<Output = Result<T>>>(&self, mut call: impl FnMut() -> F) -> Result<T> {
        let started = Instant::now();
        let mut pause = Duration::from_millis(100);
        loop {
            match call().await {
                Err(error) if !error.is::<Problem>() && started.elapsed() < self.worker.lease * 4 => {
                    tracing::debug!("{error:#}")
                }
                result => return result,
            }
            sleep(pause).await;
            pause = (pause * 2).min(TICK * 2);
        }
    }

    async fn edit<T: Send>(&self, change: impl Fn(&mut Run) -> T + Send + Sync) -> Result<Option<T>> {
        self.retry(|| self.worker.store.edit(self.run.id.as_str(), &change)).await
    }

    fn stop(&self, ending: Ending) {
        let _ = self.stopped.set(ending);
        self.cancel.cancel();
    }

    fn ending(&self, conclusion: &Conclusion) -> Ending {
        let ended = lifecycle::Ended {
            kind: &self.run.kind,
            stack: &self.run.stack.id,
            settings: &self.run.settings,
            options: &self.run.options,
            has_pull_code: self.run.source.base.is_some(),
            outcome: conclusion.outcome,
            report: &conclusion.report,
        };
        let mut ending = Ending::new(conclusion.outcome, ended.message(&conclusion.message));
        if conclusion.outcome == Outcome::Failed
            && let Some(step) = stuck::next_step(&self.run, &conclusion.report)
        {
            ending.message = format!("{}. {step}", ending.message.trim_end_matches('.'));
        }
        if conclusion.outcome == Outcome::Held && self.run.settings.enforced.guards_any(conclusion.report.guarded()) {
            ending.message += " The operator's rules guard that type.";
        }
        if conclusion.outcome == Outcome::Failed && self.cancel.is_cancelled() {
            ending =
                self.stopped.get().cloned().unwrap_or(Ending::new(Outcome::Cancelled, "Its worker was told to stop."));
            if conclusion.report.was_killed {
                ending.message += " Pulumi did not stop in time and was killed. Run `recover` on the stack.";
            } else if conclusion.report.applied {
                ending.message += " Pulumi was stopped part-way.";
            }
        }
        Ending { counts: conclusion.report.counts(), ..ending }
    }
}

#[async_trait]
impl Observer for Attempt<'_> {
    async fn phase(&self, phase: Phase) -> bool {
        self.note.lock().unwrap_or_else(PoisonError::into_inner).take();
        if phase == Phase::Applying {
            if let Some(job) = &self.worker.job
                && let Err(error) = job.before_applying(&self.run).await
            {
                self.stop(Ending::new(
                    Outcome::Failed,
                    format!("Nothing was changed, because it could not be recorded: {error:#}."),
                ));
                return false;
            }
            let _ = self.applying.set(());
        }
        let now = self.worker.clock.now();
        let entered = self
            .edit(|run| {
                run.lock_key = self.lock_key.get().cloned();
                (run.enter(&self.ticket, phase, now), run.stop.clone())
            })
            .await;
        let (entered, stop) = entered.ok().flatten().unwrap_or_default();
        if let Some(ending) = stop {
            self.stop(ending);
        }
        entered
    }

    fn waiting(&self, note: &str) {
        if self.note.lock().unwrap_or_else(PoisonError::into_inner).replace(note.to_owned()).as_deref() != Some(note) {
            self.log.sink()(&format!("Waiting: {note}"));
        }
    }

    async fn recheck(&self, moment: Moment) -> Result<Option<Ending>> {
        self.retry(|| self.worker.link.recheck(&self.run.id, &self.ticket, moment))
            .await
            .context("cannot check the gates")
    }

    /// A worker may read only runs, so the server puts them there with each recheck.
    async fn accepted(&self) -> Result<Accepted> {
        let run = self.retry(|| self.worker.store.get::<Run>(self.run.id.as_str())).await?;
        Ok(run.and_then(|run| run.passed).unwrap_or_default().accepted)
    }

    async fn save_state(&self, other: Option<&StackId>, state: Vec<u8>) -> Result<String> {
        if let Some(job) = &self.worker.job {
            return job.save_state(&self.run, &state).map(|path| format!("`{path}`"));
        }
        let path = snapshot_path(&self.run.id, other.unwrap_or(&self.run.stack.id));
        self.worker.store.blobs.put(&path, state).await?;
        Ok(format!("the snapshot `{}`", self.run.id))
    }

    /// Without an outline, the server has the state read again.
    async fn state_changed(&self, pulumi: &dyn PulumiStack) {
        if let Err(error) = self.store_outline(pulumi).await {
            tracing::warn!("no outline of the state was stored: {error:#}");
        }
    }

    async fn record(&self, conclusion: &Conclusion) {
        if self.recorded.swap(true, Ordering::Relaxed) {
            return;
        }
        if conclusion.outcome == Outcome::Failed && self.handed_back().await {
            return;
        }
        let store = &self.worker.store;
        let mut ending = self.ending(conclusion);
        tracing::info!(outcome = %ending.outcome, "ended");
        self.log.sink()(
            format!("The {} {}. {}", self.run.op().noun(), ending.outcome.words(), ending.message).trim_end(),
        );
        let path = report_path(&self.run.id, self.run.attempts);
        let (_, stored) =
            tokio::join!(self.log.flush(store, true), self.retry(|| store.put_json(&path, &conclusion.report)));
        match stored {
            Ok(()) => ending.report = Some(self.run.attempts),
            Err(error) if self.run.op().changes_state() => {
                ending.message += &format!(" Its report could not be stored: {error}.")
            }
            Err(error) => ending = Ending::new(Outcome::Failed, format!("Its report could not be stored: {error}.")),
        }
        let now = self.worker.clock.now();
        let ended = self.edit(|run| {
            // The coordinator took us for dead, but we know how it really ended.
            let corrects = run.outcome() == Some(Outcome::Interrupted) && run.attempts == self.run.attempts;
            if run.attempt(&self.ticket).is_some() || corrects {
                run.state = State::Ended(ending.clone());
                run.ended = Some(now);
                run.announced = false;
                run.log_parts = self.log.parts();
                run.memory = self.memory.get().copied();
                run.lock_key = self.lock_key.get().cloned();
            }
        });
        if let Err(error) = ended.await {
            tracing::error!("cannot record the outcome: {error:#}");
        }
        if let Some(job) = &self.worker.job {
            self.worker.link.changed(&self.run.id).await;
            job.after_end().await;
        }
    }
}
