//! Chooses which tasks this server works on, and when. It spawns nothing, so dropping it is as good as a crash.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque},
    time::Duration,
};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::{
    Handler, Key, Next, Subject, Tasks,
    task::{Holder, Task},
};

/// For each group of subjects.
const AT_ONCE: usize = 16;

enum Finished {
    Round(Key, Next),
    /// Tasks that nobody is seeing to, each with its lapsed holder if it has one.
    Sweep(Vec<(Key, Option<Holder>)>),
}

#[derive(Default)]
struct Group {
    waiting: VecDeque<Key>,
    running: usize,
}

#[derive(Default)]
struct Agenda {
    groups: BTreeMap<String, Group>,
    waiting: HashSet<Key>,
    /// Running tasks, and whether they were called for again meanwhile.
    running: HashMap<Key, bool>,
    lapsed: HashMap<Key, Holder>,
    timers: BTreeSet<(Instant, Key)>,
    due: HashMap<Key, Instant>,
}

impl Agenda {
    fn call(&mut self, key: Key) {
        if let Some(due) = self.due.remove(&key) {
            self.timers.remove(&(due, key.clone()));
        }
        if let Some(again) = self.running.get_mut(&key) {
            *again = true;
        } else if self.waiting.insert(key.clone()) {
            self.groups.entry(key.group.clone()).or_default().waiting.push_back(key);
        }
    }

    fn next(&mut self) -> Option<Key> {
        let group = self.groups.values_mut().find(|group| group.running < AT_ONCE && !group.waiting.is_empty())?;
        let key = group.waiting.pop_front()?;
        group.running += 1;
        self.waiting.remove(&key);
        self.running.insert(key.clone(), false);
        Some(key)
    }

    fn finish(&mut self, key: Key, next: Next) {
        if let Some(group) = self.groups.get_mut(&key.group) {
            group.running -= 1;
            if group.running == 0 && group.waiting.is_empty() {
                self.groups.remove(&key.group);
            }
        }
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

impl Tasks {
    /// Works until `stop`, then finishes the rounds in progress. `standing` is a subject that always has a task.
    pub async fn work<S: Subject>(&self, handler: &dyn Handler<S>, permanent: &S, stop: &CancellationToken) {
        let mut calls = self.calls.lock().await;
        let mut agenda = Agenda::default();
        let mut running = FuturesUnordered::<BoxFuture<Finished>>::new();
        running.push(self.sweep(permanent, true, stop).boxed());
        while !running.is_empty() {
            while !stop.is_cancelled()
                && let Some(key) = agenda.next()
            {
                let span = tracing::info_span!("task", id = key.id);
                running.push(self.round(handler, agenda.lapsed.remove(&key), key).instrument(span).boxed());
            }
            let timer = agenda.timers.first().cloned();
            tokio::select! {
                biased;
                Some(finished) = running.next() => match finished {
                    Finished::Round(key, next) => agenda.finish(key, next),
                    Finished::Sweep(_) if stop.is_cancelled() => {}
                    Finished::Sweep(found) => {
                        for (key, holder) in found {
                            if let Some(holder) = holder {
                                agenda.lapsed.insert(key.clone(), holder);
                            }
                            agenda.call(key);
                        }
                        running.push(self.sweep(permanent, false, stop).boxed());
                    }
                },
                Some(key) = calls.recv() => agenda.call(key),
                Some(key) = async { sleep_until(timer.as_ref()?.0).await; timer.map(|(_, key)| key) } => agenda.call(key),
            }
        }
    }

    async fn round<S: Subject>(&self, handler: &dyn Handler<S>, lapsed: Option<Holder>, key: Key) -> Finished {
        let next = self.run_round(handler, &key.id, lapsed).await.unwrap_or_else(|error| {
            tracing::warn!("{error:#}");
            Next::After(self.lease / 6)
        });
        if next == Next::Done {
            self.staleness.forget(&key.id);
        }
        Finished::Round(key, next)
    }

    /// The sweeper. It reads only the open tasks.
    async fn sweep<S: Subject>(&self, permanent: &S, starting: bool, stop: &CancellationToken) -> Finished {
        let pause = if starting { Duration::ZERO } else { self.lease / 6 };
        if stop.run_until_cancelled(sleep(pause)).await.is_none() {
            return Finished::Sweep(Vec::new());
        }
        self.staleness.forget_old();
        let tasks =
            self.store.list::<Task<S>>("").await.inspect_err(|error| tracing::warn!("{error:#}")).unwrap_or_default();
        if tasks.iter().all(|(_, task)| task.subject != *permanent)
            && let Err(error) = self.post(permanent, None).await
        {
            tracing::warn!("{error:#}");
        }
        let neglected = |(id, task): (String, Task<S>)| {
            let key = Key::of(&task.subject);
            let idle = self.staleness.unchanged_for(id, format!("{:?} {}", task.holder, task.round));
            let longest = match task.holder {
                Some(_) => self.lease,
                None if starting => return Some((key, None)),
                None if task.woken && task.failures == 0 => Duration::ZERO,
                // Whoever ran the last round has a timer for the next.
                None => task.pause + self.lease / 6,
            };
            (idle? >= longest).then_some((key, task.holder))
        };
        Finished::Sweep(tasks.into_iter().filter_map(neglected).collect())
    }
}
