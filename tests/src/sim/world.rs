//! Everything outside the processes, and the checkers that watch it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use anyhow::{Result, bail};
use stackturn_core::{CommitSha, RunId, Timestamp, gates::PullRequest};
use stackturn_github::Comment;
use stackturn_lock::Row;
use stackturn_store::Item;
use tokio::time::{Instant, sleep};

/// A safeguard that the stand-ins undo, to show that the checkers would notice its loss.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Sabotage {
    ApplyingSwap,
    HeadCheck,
    LeaseCheck,
}

pub type Resources = BTreeSet<String>;

#[derive(Default)]
pub struct State {
    pub random: fastrand::Rng,
    pub faulty: bool,
    pub items: BTreeMap<(String, String), Item>,
    pub blobs: BTreeMap<String, Vec<u8>>,
    pub locks: BTreeMap<String, Row>,
    /// By receipt: the pool, the body, and when it can next be received.
    pub messages: BTreeMap<u64, (String, String, Instant)>,
    pub counter: u64,

    /// The default branch, oldest first, and the stacks in which each commit adds a resource.
    pub main: Vec<CommitSha>,
    pub touches: BTreeMap<CommitSha, BTreeSet<usize>>,
    pub pulls: BTreeMap<u64, PullRequest>,
    pub merged_as: BTreeMap<CommitSha, u64>,
    pub comments: Vec<(u64, Comment)>,
    /// When a comment first showed each commit.
    pub shown: BTreeMap<CommitSha, Timestamp>,
    /// By author, who is new each time: the pull request, the comment and its time.
    pub commands: BTreeMap<String, (u64, u64, Timestamp)>,
    pub unacknowledged: usize,

    pub deployed: BTreeMap<usize, Resources>,
    pub writers: BTreeMap<usize, String>,
    pub previews: BTreeMap<RunId, Resources>,
    /// Every run that has entered a lane, in order.
    pub entered: Vec<RunId>,
    pub applied: Vec<(usize, RunId)>,
    pub merge_deployed: BTreeMap<usize, usize>,
    pub trace: Vec<String>,
    pub violations: Vec<String>,
}

pub struct World {
    state: Mutex<State>,
    pub stacks: usize,
    pub sabotage: Option<Sabotage>,
    pub sent: tokio::sync::Notify,
    /// Whether calls take time. A benchmark's take none.
    slow: bool,
    start: Instant,
}

/// The stand-ins' one type, which implements every trait that reaches outside.
#[derive(Clone)]
pub struct Outside(pub Arc<World>);

impl State {
    pub fn id(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }

    pub fn commit(&mut self, touches: BTreeSet<usize>) -> CommitSha {
        let sha: CommitSha = format!("{:07x}{}", self.id(), "a".repeat(33)).parse().unwrap();
        self.touches.insert(sha.clone(), touches);
        sha
    }

    pub fn check(&mut self, holds: bool, violation: impl FnOnce() -> String) {
        self.violations.extend((!holds).then(violation));
    }
}

impl Outside {
    pub fn new(seed: u64, stacks: usize, slow: bool, sabotage: Option<Sabotage>) -> Self {
        let mut state = State { random: fastrand::Rng::with_seed(seed), faulty: slow, ..State::default() };
        state.main = vec![state.commit(BTreeSet::new())];
        Self(Arc::new(World {
            state: Mutex::new(state),
            stacks,
            sabotage,
            sent: Default::default(),
            slow,
            start: Instant::now(),
        }))
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap()
    }

    pub fn now(&self) -> Timestamp {
        Timestamp(1_800_000_000_000 + self.0.start.elapsed().as_millis() as u64)
    }

    pub fn below(&self, bound: u64) -> u64 {
        self.state().random.u64(..bound)
    }

    /// True one time in `times`, while faults are on.
    pub fn fault(&self, times: u64) -> bool {
        let faulty = self.state().faulty;
        faulty && self.below(times) == 0
    }

    pub fn note(&self, event: String) {
        let at = self.0.start.elapsed().as_millis();
        self.state().trace.push(format!("{at} {event}"));
    }

    pub async fn wait_up_to(&self, milliseconds: u64) {
        if self.0.slow {
            sleep(Duration::from_millis(1 + self.below(milliseconds))).await;
        }
    }

    /// One call across the network. It can be slow, be throttled, or take effect and lose its reply. Its caller can
    /// crash or freeze at either wait.
    pub async fn call<T>(&self, effect: impl FnOnce(&mut State) -> T) -> Result<T> {
        self.wait_up_to(if self.fault(200) { 12_000 } else { 30 }).await;
        if self.fault(40) {
            bail!("throttled");
        }
        let result = effect(&mut self.state());
        self.wait_up_to(30).await;
        if self.fault(40) {
            bail!("the reply was lost");
        }
        Ok(result)
    }
}
