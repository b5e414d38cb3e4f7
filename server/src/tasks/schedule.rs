//! Chooses which tasks this server works on, and when. It spawns nothing, so dropping it is as good as a crash.

use std::{
    collections::{BTreeSet, HashMap, HashSet, VecDeque},
    time::Duration,
};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use super::{Next, Subject, Task};
use crate::Coordinator;

/// For each kind of subject, so that slow fetches for pull requests never delay a reaction or a lane.
const AT_ONCE: usize = 16;

enum Finished {
    Round(String, Next),
    /// Tasks that nobody is seeing to, each with its lapsed holder if it has one.
    Sweep(Vec<(String, Option<(String, u64)>)>),
}

#[derive(Default)]
struct Kind {
    waiting: VecDeque<String>,
    running: usize,
}

#[derive(Default)]
struct Agenda {
    kinds: [Kind; 3],
    waiting: HashSet<String>,
    /// Running tasks, and whether they were called for again meanwhile.
    running: HashMap<String, bool>,
    lapsed: HashMap<String, (String, u64)>,
    timers: BTreeSet<(Instant, String)>,
    due: HashMap<String, Instant>,
}

fn kind(key: &str) -> usize {
    ["delivery ", "run "].iter().position(|prefix| key.starts_with(prefix)).unwrap_or(2)
}

impl Agenda {
    fn call(&mut self, key: String) {
        if let Some(due) = self.due.remove(&key) {
            self.timers.remove(&(due, key.clone()));
        }
        if let Some(again) = self.running.get_mut(&key) {
            *again = true;
        } else if self.waiting.insert(key.clone()) {
            self.kinds[kind(&key)].waiting.push_back(key);
        }
    }

    fn next(&mut self) -> Option<String> {
        let kind = self.kinds.iter_mut().find(|kind| kind.running < AT_ONCE && !kind.waiting.is_empty())?;
        let key = kind.waiting.pop_front()?;
        kind.running += 1;
        self.waiting.remove(&key);
        self.running.insert(key.clone(), false);
        Some(key)
    }

    fn finish(&mut self, key: String, next: Next) {
        self.kinds[kind(&key)].running -= 1;
        match (self.running.remove(&key), next) {
            (Some(true), _) => self.call(key),
            (_, Next::After(pause)) => {
                let due = Instant::now() + pause;
                self.due.insert(key.clone(), due);
                self.timers.insert((due, key));
            }
            (_, Next::Done) => {}
        }
    }
}

impl Coordinator {
    /// Works until `stop`, then finishes the rounds in progress.
    pub async fn work(&self, stop: &CancellationToken) {
        let mut calls = self.mailroom.calls.lock().await;
        let (mut agenda, mut running) = (Agenda::default(), FuturesUnordered::<BoxFuture<Finished>>::new());
        running.push(self.sweep(Duration::ZERO, true, stop).boxed());
        while !running.is_empty() {
            while !stop.is_cancelled()
                && let Some(key) = agenda.next()
            {
                running.push(self.round(agenda.lapsed.remove(&key), key).boxed());
            }
            let timer = agenda.timers.first().cloned();
            tokio::select! {
                biased;
                Some(finished) = running.next() => match finished {
                    Finished::Round(key, next) => agenda.finish(key, next),
                    Finished::Sweep(_) if stop.is_cancelled() => {}
                    Finished::Sweep(found) => {
                        for (key, holder) in found {
                            agenda.lapsed.extend(holder.map(|holder| (key.clone(), holder)));
                            agenda.call(key);
                        }
                        running.push(self.sweep(self.settings.lease / 6, false, stop).boxed());
                    }
                },
                Some(key) = calls.recv() => agenda.call(key),
                Some(key) = async { sleep_until(timer.as_ref()?.0).await; timer.map(|(_, key)| key) } => agenda.call(key),
            }
        }
    }

    async fn round(&self, lapsed: Option<(String, u64)>, key: String) -> Finished {
        let next = self.attend(&key, lapsed).await.unwrap_or_else(|error| {
            tracing::warn!(task = key, "{error:#}");
            Next::After(self.settings.lease / 6)
        });
        if next == Next::Done {
            self.mailroom.forget(&key);
        }
        Finished::Round(key, next)
    }

    /// The sweeper. It reads only the open tasks, never the runs.
    async fn sweep(&self, pause: Duration, starting: bool, stop: &CancellationToken) -> Finished {
        if stop.run_until_cancelled(sleep(pause)).await.is_none() {
            return Finished::Sweep(Vec::new());
        }
        self.mailroom.forget_old();
        let tasks =
            self.store.list::<Task>("").await.inspect_err(|error| tracing::warn!("{error:#}")).unwrap_or_default();
        if tasks.iter().all(|(_, task)| task.subject != Subject::Chores)
            && let Err(error) = self.post(&Subject::Chores, None).await
        {
            tracing::warn!("{error:#}");
        }
        let neglected = |(key, task): (String, Task)| {
            let idle = self.mailroom.unchanged_for(key.clone(), format!("{:?} {}", task.holder, task.round));
            let patience = match task.holder {
                Some(_) => self.settings.lease,
                None if starting => return Some((key, None)),
                None if task.woken && task.failures == 0 => Duration::ZERO,
                // Whoever ran the last round has a timer for the next.
                None => task.pause + self.settings.lease / 6,
            };
            (idle? >= patience).then_some((key, task.holder))
        };
        Finished::Sweep(tasks.into_iter().filter_map(neglected).collect())
    }
}
