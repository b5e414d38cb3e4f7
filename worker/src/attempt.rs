//! One attempt at one run, from taking it to recording how it ended.

use std::{
    convert::Infallible,
    sync::{
        Mutex, OnceLock, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, Result};
use async_trait::async_trait;
use stackturn_core::{
    Problem, RunId,
    changes::ChangeSet,
    guard::Guard,
    pools::{BuildMemory, Bytes, Placement, out_of_memory},
    report::Report,
    run::{Ending, Outcome, Phase, Run, State, blob_folder, report_path},
};
use stackturn_pipeline::{
    build::OutOfMemory,
    deploy::{self, Conclusion, Deploy, Observer, Review},
};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::{Job, Worker, log::RunLog};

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
    note: Mutex<Option<String>>,
    memory: OnceLock<BuildMemory>,
    lock_key: OnceLock<String>,
    recorded: AtomicBool,
}

impl<'a> Attempt<'a> {
    pub fn new(worker: &'a Worker, run: Run, ticket: String, abort: &CancellationToken) -> Self {
        let (log, cancel) = (RunLog::new(&run), abort.child_token());
        Self {
            worker,
            run,
            ticket,
            log,
            cancel,
            stopped: OnceLock::new(),
            note: Mutex::default(),
            memory: OnceLock::new(),
            lock_key: OnceLock::new(),
            recorded: AtomicBool::new(false),
        }
    }

    pub async fn run(&self) {
        tracing::info!("started");
        let work = async {
            match self.work().await {
                Ok(conclusion) => self.record(&conclusion).await,
                Err(error) => self.failed(&error).await,
            }
        };
        tokio::select! {
            biased;
            never = self.heartbeat() => match never {},
            never = self.accompany() => match never {},
            () = work => {}
        }
        self.worker.link.changed(&self.run.id).await;
    }

    async fn work(&self) -> Result<Conclusion> {
        let (worker, run) = (self.worker, &self.run);
        let token = match run.source.repo.github {
            Some(_) => Some(self.persist(|| worker.link.token(&run.id, &self.ticket)).await?),
            None => None,
        };
        let may_move = self.larger_pool().is_some() && !run.placement.proven;
        let built = worker
            .workshop
            .build(
                Job { run, token, log: self.log.sink(), cancel: self.cancel.clone(), may_move, memory: &self.memory },
                self,
            )
            .await?;
        built.lock.iter().for_each(|lock| _ = self.lock_key.set(lock.id.clone()));
        let guard = Guard::new(&run.settings.guard);
        let Some(lock) = &built.lock else {
            self.phase(Phase::Preview).await;
            return Ok(deploy::preview(&*built.engine, &guard).await);
        };
        let (reviewed, confirmed) =
            (self.change_set(&run.options.reviewed).await?, self.change_set(&run.options.confirmed).await?);
        let deploy = Deploy {
            op: run.op,
            engine: &*built.engine,
            observer: self,
            lock,
            holder: stackturn_pipeline::holder(
                Some(&run.actor),
                format!("{} of {}, run {}", run.op, run.stack.id, run.id),
            ),
            clock: &*worker.clock,
            patience: run.settings.timeout(),
            cancel: &self.cancel,
            review: Some(Review { guard, reviewed, confirmed }),
            options: &run.options,
        };
        deploy.run().await
    }

    async fn change_set(&self, of: &Option<RunId>) -> Result<Option<ChangeSet>> {
        let Some(id) = of else { return Ok(None) };
        let store = &self.worker.store;
        let read = || async {
            let path = store.get::<Run>(id.as_str()).await?.and_then(|run| run.report_path());
            match path {
                Some(path) => store.get_json::<Report>(&path).await,
                None => Ok(None),
            }
        };
        let report =
            self.persist(read).await?.context("the preview that was reviewed is no longer stored; preview again")?;
        Ok(Some(ChangeSet::of(&report.changes)))
    }

    /// Tries for a few leases, which outlasts a restart of the server or a short outage.
    async fn persist<T, F: Future<Output = Result<T>>>(&self, mut call: impl FnMut() -> F) -> Result<T> {
        let (started, mut pause) = (Instant::now(), Duration::from_millis(100));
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
        self.persist(|| self.worker.store.edit(self.run.id.as_str(), &change)).await
    }

    fn stop(&self, ending: Ending) {
        let _ = self.stopped.set(ending);
        self.cancel.cancel();
    }

    async fn heartbeat(&self) -> Infallible {
        let (started, mut beat) = (Instant::now(), Instant::now());
        let timeout = self.run.settings.timeout();
        loop {
            sleep(TICK.min(self.worker.lease / 4)).await;
            if started.elapsed() >= timeout {
                let seconds = timeout.as_secs();
                let waited = self
                    .note
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .clone()
                    .map_or(String::new(), |note| format!(" while {note}"));
                self.stop(Ending::new(Outcome::Failed, format!("It reached its `timeout` of {seconds}s{waited}.")));
            }
            let due = beat.elapsed() >= self.worker.lease / 4;
            let note = self.note.lock().unwrap_or_else(PoisonError::into_inner).clone();
            let renew = |run: &mut Run| {
                let (stop, applying) = (run.stop.clone(), run.reached_applying() && run.attempts == self.run.attempts);
                match run.attempt(&self.ticket) {
                    Some(attempt) => (attempt.beat, attempt.note) = (attempt.beat + u64::from(due), note.clone()),
                    // Given up for lost. An update in flight is better finished, and the lock still guards it.
                    None if !applying => return Some(Ending::new(Outcome::Failed, "")),
                    None => {}
                }
                stop
            };
            match tokio::time::timeout(self.worker.lease / 4, self.worker.store.edit(self.run.id.as_str(), renew)).await
            {
                Ok(Ok(stop)) => {
                    beat = if due { Instant::now() } else { beat };
                    stop.flatten().into_iter().for_each(|ending| self.stop(ending));
                }
                Ok(Err(error)) => tracing::warn!("{error:#}"),
                Err(_) => tracing::warn!("the store does not answer"),
            }
        }
    }

    async fn accompany(&self) -> Infallible {
        self.worker.link.changed(&self.run.id).await;
        loop {
            sleep(TICK).await;
            self.log.flush(&self.worker.store, false).await;
        }
    }

    fn larger_pool(&self) -> Option<&str> {
        let above = self.worker.pools.above(&self.run.placement.pool);
        above.filter(|_| self.run.settings.pool.is_none()).map(|pool| pool.name.as_str())
    }

    async fn failed(&self, error: &anyhow::Error) {
        let Some(lack) = error.downcast_ref::<OutOfMemory>() else {
            return self.record(&Conclusion::from_error(error)).await;
        };
        let (from, pools) = (&self.run.placement.pool, &self.worker.pools);
        let Some(next) = self.larger_pool() else {
            return self
                .record(&Conclusion::from_error(&out_of_memory(lack.package.as_deref(), lack.reached, from).into()))
                .await;
        };
        let what = lack.package.as_ref().map_or("its build".into(), |package| format!("`{package}`"));
        let mut placement = Placement { pool: next.to_owned(), ..self.run.placement.clone() };
        if lack.predicted {
            let fitting = pools.fitting(lack.reached).unwrap_or(pools.largest());
            placement.pool = if fitting.name == *from { next.to_owned() } else { fitting.name.clone() };
            placement.reason = Some(format!("{what} needs about {} to compile", lack.reached));
        } else {
            placement.outgrew = pools.get(from).ok().and_then(|pool| pool.memory).or(Some(Bytes(lack.reached.0)));
            placement.reason = Some(format!("{what} ran out of memory at {} on `{from}`", lack.reached));
        }
        self.log.sink()(&format!(
            "Moving to the pool {}: {}.",
            placement.pool,
            placement.reason.as_deref().unwrap_or_default()
        ));
        self.log.flush(&self.worker.store, true).await;
        let now = self.worker.clock.now();
        let moved = self.edit(|run| {
            if run.attempt(&self.ticket).is_some() {
                run.placement = placement.clone();
                match run.stop.clone() {
                    Some(ending) => run.end(ending, now),
                    None => run.make_ready(now),
                }
            }
        });
        moved.await.err().into_iter().for_each(|error| tracing::error!("{error:#}"));
    }

    fn ending(&self, conclusion: &Conclusion) -> Ending {
        let mut ending = Ending::new(conclusion.outcome, &conclusion.message);
        if conclusion.outcome == Outcome::Failed && self.cancel.is_cancelled() {
            ending =
                self.stopped.get().cloned().unwrap_or(Ending::new(Outcome::Cancelled, "Its worker was told to stop."));
            if conclusion.report.applied {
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
        let now = self.worker.clock.now();
        let entered = self
            .edit(|run| {
                run.lock_key = self.lock_key.get().cloned();
                (run.enter(&self.ticket, phase, now), run.stop.clone())
            })
            .await;
        let (entered, stop) = entered.ok().flatten().unwrap_or_default();
        stop.into_iter().for_each(|ending| self.stop(ending));
        entered
    }

    fn waiting(&self, note: &str) {
        if self.note.lock().unwrap_or_else(PoisonError::into_inner).replace(note.to_owned()).as_deref() != Some(note) {
            self.log.sink()(&format!("Waiting: {note}"));
        }
    }

    async fn objection(&self) -> Result<Option<Ending>> {
        if self.run.source.repo.github.is_none() {
            return Ok(None);
        }
        self.persist(|| self.worker.link.objection(&self.run.id, &self.ticket)).await.context("cannot check the gates")
    }

    async fn save_state(&self, state: Vec<u8>) -> Result<String> {
        let path = format!("{}/state-{}.json", blob_folder(&self.run.id), self.run.attempts);
        self.worker.store.blobs.put(&path, state).await.map(|()| path)
    }

    async fn record(&self, conclusion: &Conclusion) {
        if self.recorded.swap(true, Ordering::Relaxed) {
            return;
        }
        let (store, mut ending) = (&self.worker.store, self.ending(conclusion));
        tracing::info!(outcome = %ending.outcome, "ended");
        self.log.sink()(format!("{} {}. {}", self.run.op, ending.outcome, ending.message).trim_end());
        let path = report_path(&self.run.id, self.run.attempts);
        let (_, stored) =
            tokio::join!(self.log.flush(store, true), self.persist(|| store.put_json(&path, &conclusion.report)));
        match stored {
            Ok(()) => ending.report = Some(self.run.attempts),
            Err(error) if self.run.op.changes_state() => {
                ending.message += &format!(" Its report could not be stored: {error}.")
            }
            Err(error) => ending = Ending::new(Outcome::Failed, format!("Its report could not be stored: {error}.")),
        }
        let now = self.worker.clock.now();
        let ended = self.edit(|run| {
            // The coordinator took us for dead, but we know how it really ended.
            let corrects = run.outcome() == Some(Outcome::Interrupted) && run.attempts == self.run.attempts;
            if run.attempt(&self.ticket).is_some() || corrects {
                (run.state, run.ended, run.announced) = (State::Ended(ending.clone()), Some(now), false);
                (run.memory, run.lock_key) = (self.memory.get().copied(), self.lock_key.get().cloned());
            }
        });
        ended.await.err().into_iter().for_each(|error| tracing::error!("cannot record the outcome: {error:#}"));
    }
}
