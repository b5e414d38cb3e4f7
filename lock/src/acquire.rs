//! Waiting for the lock and taking it.

use std::{fmt, time::Duration};

use anyhow::{Result, anyhow};
use stackturn_core::{Clock, Problem};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::{
    Holder, Lease, Lock, Occupant, Row,
    line::{self, Line},
    random_id,
    row::LeaseBody,
};

/// The first in line looks often, because its delay is added to every hand-over.
const FIRST_POLL: Duration = Duration::from_millis(100);
const LATER_POLL: Duration = Duration::from_millis(400);
/// How long a table that has never answered is tried.
const FIRST_CONTACT: Duration = Duration::from_secs(15);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Waiting {
    pub occupant: Option<Occupant>,
    /// 1 is next.
    pub place: usize,
}

impl fmt::Display for Waiting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.occupant {
            Some(occupant) => write!(f, "the lock is held by {occupant}; place {} in line", self.place),
            None => write!(f, "the lock is changing hands; place {} in line", self.place),
        }
    }
}

enum Turn {
    Won(Box<Lease>),
    Wait(Waiting),
    /// Someone else wrote first.
    Again,
}

struct Contender<'a> {
    lock: &'a Lock,
    body: LeaseBody,
    line: Line<'a>,
    in_line: bool,
    first: bool,
    /// The row's guid, and when we first saw it.
    seen: Option<(Vec<u8>, Instant)>,
}

impl Lock {
    /// Waits its turn for up to `patience`, telling `on_wait` whenever the holder or the place changes.
    pub async fn acquire(
        &self,
        holder: Holder,
        clock: &dyn Clock,
        patience: Duration,
        cancel: &CancellationToken,
        on_wait: &(dyn Fn(&Waiting) + Sync),
    ) -> Result<Lease> {
        let id = random_id();
        let started = Instant::now();
        let body = LeaseBody { id: id.clone(), holder, lease: self.lease, revoked: false };
        let mut contender =
            Contender { lock: self, body, line: Line::new(self, &id), in_line: false, first: false, seen: None };
        let mut last = None::<Waiting>;
        let mut reached = false;
        let result = loop {
            contender.body.holder.since = clock.now();
            let turn = timeout(self.lease / 2, contender.turn()).await;
            let out_of_time = started.elapsed() >= patience;
            match turn.unwrap_or_else(|_| Err(anyhow!("the lock table does not answer"))) {
                Ok(Turn::Won(lease)) => break Ok(*lease),
                Ok(Turn::Again) if last.is_none() || !out_of_time => reached = true,
                Ok(Turn::Again) => break Err(self.timed_out(patience, last.as_ref())),
                Ok(Turn::Wait(waiting)) if out_of_time => break Err(self.timed_out(patience, Some(&waiting))),
                Ok(Turn::Wait(waiting)) => {
                    if last.as_ref() != Some(&waiting) {
                        on_wait(&waiting);
                    }
                    last = Some(waiting);
                    reached = true;
                }
                Err(error)
                    if error.is::<Problem>() || out_of_time || (!reached && started.elapsed() > FIRST_CONTACT) =>
                {
                    break Err(error);
                }
                Err(error) => tracing::debug!("{error:#}"),
            }
            let pause = if last.as_ref().is_some_and(|waiting| waiting.place > 2) { LATER_POLL } else { FIRST_POLL };
            if cancel.run_until_cancelled(sleep(pause)).await.is_none() {
                break Err(anyhow!("stopped while waiting for the lock"));
            }
        };
        if contender.in_line {
            let _ = timeout(self.lease / 8, contender.line.leave()).await;
        }
        result
    }

    fn timed_out(&self, patience: Duration, waiting: Option<&Waiting>) -> anyhow::Error {
        let id = &self.id;
        let hint = match waiting.and_then(|waiting| waiting.occupant.as_ref()) {
            Some(Occupant::Foreign { .. }) => {
                format!("If its owner is gone, run `stackturn locks release {id} --force`.")
            }
            _ => format!("Try again later or wait longer. `stackturn locks release {id}` stops the holder."),
        };
        let state = waiting.map_or(String::new(), |waiting| format!(": {waiting}"));
        Problem::lock_timeout(format!("gave up on the lock `{id}` after {}s{state}", patience.as_secs()), hint).into()
    }
}

impl Contender<'_> {
    async fn turn(&mut self) -> Result<Turn> {
        let row = self.lock.table.get(&self.lock.id).await?;
        if row.as_ref().is_some_and(|row| row.fail_open) {
            return Err(fail_open(&self.lock.id).into());
        }
        let lease = row.as_ref().and_then(Row::read::<LeaseBody>);
        if self.seen.as_ref().map(|seen| &seen.0) != row.as_ref().map(|row| &row.guid) {
            self.seen = row.as_ref().map(|row| (row.guid.clone(), Instant::now()));
        }
        let expired =
            lease.as_ref().zip(self.seen.as_ref()).is_some_and(|(lease, seen)| seen.1.elapsed() >= lease.lease);
        // Ours already: the reply to our write was lost. Writing again tells us from when the lease runs.
        let ours = lease.as_ref().is_some_and(|lease| lease.id == self.body.id && !lease.revoked);
        let free = row.is_none() || expired;
        let unopposed = ours || (free && !self.in_line && line::read(self.lock).await?.1.is_empty());
        if !unopposed {
            self.in_line = true;
            let ahead = if self.first && !self.line.renewal_due() { Some(0) } else { self.line.stand().await? };
            let Some(ahead) = ahead else { return Ok(Turn::Again) };
            self.first = ahead == 0;
            if !free || !self.first {
                return Ok(Turn::Wait(Waiting { occupant: row.as_ref().map(Row::occupant), place: ahead + 1 }));
            }
        }
        if let Some(dead) = lease
            && !ours
        {
            self.lock.record_dead_holder(&dead.holder).await?;
        }
        let mine = Row::of(&self.body);
        let sent = Instant::now();
        let won = self.lock.table.swap(&self.lock.id, row.as_ref().map(|row| &row.guid[..]), Some(&mine)).await?;
        Ok(if won {
            Turn::Won(Box::new(Lease::new(self.lock.clone(), self.body.clone(), mine.guid, sent)))
        } else {
            Turn::Again
        })
    }
}

fn fail_open(id: &str) -> Problem {
    Problem::usage(
        format!(
            "the lock row `{id}` was written by dynamodb-lock-client in FailOpen mode, which cannot share a table with Stackturn"
        ),
        format!(
            "Switch that script to FailClosed or to `stackturn up`, then run `stackturn locks release {id} --force`."
        ),
    )
}
