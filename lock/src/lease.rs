//! Holding the lock: the heartbeat, and the deadlines that the work under it must keep.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use anyhow::Result;
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{Lock, Row, row::LeaseBody};

/// Until when a holder may work, unless its lease is renewed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Term {
    /// Start nothing after this, and ask what runs to stop.
    pub stop_at: Instant,
    /// Everything must be dead by this. The lease ends a little later.
    pub kill_at: Instant,
}

/// The working side of a lease.
#[derive(Clone)]
pub struct Permit {
    pub term: watch::Receiver<Term>,
    pulumi_pid: watch::Sender<Option<u32>>,
    killed: Arc<AtomicBool>,
}

impl Permit {
    pub fn is_valid(&self) -> bool {
        Instant::now() < self.term.borrow().stop_at
    }

    /// Resolves once the lease is lost, revoked, or too near its end.
    pub async fn lapsed(&self) {
        let mut term = self.term.clone();
        while self.is_valid() {
            let stop_at = term.borrow_and_update().stop_at;
            tokio::select! {
                biased;
                Ok(()) = term.changed() => {}
                () = sleep_until(stop_at) => {}
            }
        }
    }

    /// Notes Pulumi's process in the row, so that a Pulumi lock that it leaves can be traced to this holder.
    pub fn pulumi_started(&self, pid: u32) {
        self.pulumi_pid.send_replace(Some(pid));
    }

    /// Pulumi did not get to clean up.
    pub fn pulumi_killed(&self) {
        self.killed.store(true, Ordering::Relaxed);
    }

    pub fn was_pulumi_killed(&self) -> bool {
        self.killed.load(Ordering::Relaxed)
    }
}

pub struct Lease {
    lock: Lock,
    body: LeaseBody,
    guid: Vec<u8>,
    term: watch::Sender<Term>,
}

enum Renewal {
    Done,
    /// The row is still ours, under a guid that we had not heard of.
    Again,
    Lost,
}

impl Lease {
    pub(crate) fn new(lock: Lock, body: LeaseBody, guid: Vec<u8>, sent: Instant) -> Self {
        Self { term: watch::Sender::new(Self::term_from(&lock, sent)), lock, body, guid }
    }

    fn term_from(lock: &Lock, sent: Instant) -> Term {
        Term { stop_at: sent + lock.lease.mul_f64(0.7), kill_at: sent + lock.lease.mul_f64(0.9) }
    }

    /// Runs `work` with the heartbeat beside it, then releases the lock. The heartbeat is a task of its own, so it
    /// goes on while the work is blocked, as it is on a terminal that someone has paused.
    pub async fn hold<T, F: Future<Output = T>>(mut self, work: impl FnOnce(Permit) -> F) -> T {
        let (pulumi_pid, pid_changes) = watch::channel(None);
        let permit = Permit { term: self.term.subscribe(), pulumi_pid, killed: Arc::default() };
        let done = CancellationToken::new();
        let heartbeat = AbortOnDropHandle::new(tokio::spawn({
            let done = done.clone();
            async move {
                done.run_until_cancelled(self.heartbeat(pid_changes)).await;
                self
            }
        }));
        let result = work(permit.clone()).await;
        done.cancel();
        let Ok(mut lease) = heartbeat.await else { return result };
        lease.body.holder.pulumi_pid = *permit.pulumi_pid.borrow();
        let killed = permit.was_pulumi_killed();
        if timeout(lease.lock.lease / 2, lease.release(killed)).await.is_err() {
            tracing::warn!("could not release the lock `{}`; it lapses by itself", lease.lock.id);
        }
        result
    }

    async fn heartbeat(&mut self, mut pulumi_pid: watch::Receiver<Option<u32>>) -> Infallible {
        let lease = self.lock.lease;
        let mut pause = lease / 6;
        loop {
            let _ = timeout(pause, pulumi_pid.changed()).await;
            self.body.holder.pulumi_pid = *pulumi_pid.borrow_and_update();
            pause = match timeout(lease / 6, self.renew()).await {
                Ok(Ok(Renewal::Done)) => lease / 6,
                Ok(Ok(Renewal::Again)) => lease / 100,
                Ok(Err(error)) => {
                    tracing::warn!("could not renew the lock `{}`: {error:#}", self.lock.id);
                    lease / 30
                }
                Err(_) => lease / 30,
                Ok(Ok(Renewal::Lost)) => return std::future::pending().await,
            };
        }
    }

    async fn renew(&mut self) -> Result<Renewal> {
        let row = Row::of(&self.body);
        let sent = Instant::now();
        if self.lock.table.swap(&self.lock.id, Some(&self.guid), Some(&row)).await? {
            self.guid = row.guid;
            self.term.send_replace(Self::term_from(&self.lock, sent));
            return Ok(Renewal::Done);
        }
        match self.reread().await? {
            Some(lease) if !lease.revoked => return Ok(Renewal::Again),
            // Whoever revoked it waits the lease out, so there is time to stop in good order.
            Some(_) => self.term.send_modify(|term| term.stop_at = sent),
            None => self.term.send_modify(|term| *term = Term { stop_at: sent, kill_at: sent }),
        }
        Ok(Renewal::Lost)
    }

    /// Our lease as the table has it, if it still does.
    async fn reread(&mut self) -> Result<Option<LeaseBody>> {
        let Some(row) = self.lock.table.get(&self.lock.id).await? else { return Ok(None) };
        let lease = row.read::<LeaseBody>().filter(|lease| lease.id == self.body.id);
        if lease.is_some() {
            self.guid = row.guid;
        }
        Ok(lease)
    }

    async fn release(&mut self, killed: bool) {
        while killed && self.lock.record_dead_holder(&self.body.holder).await.is_err() {
            sleep(self.lock.lease / 30).await;
        }
        loop {
            let deleted =
                timeout(self.lock.lease / 6, self.lock.table.swap(&self.lock.id, Some(&self.guid), None)).await;
            if matches!(deleted, Ok(Ok(true))) || matches!(self.reread().await, Ok(None)) {
                return;
            }
            sleep(self.lock.lease / 100).await;
        }
    }
}
