//! Everything outside the processes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use anyhow::{Result, bail};
use stackturn_core::{CommitSha, RunId, Timestamp, history::Update, notice::Message, record, run::Run};
use stackturn_github::webhook::CommandComment;
use stackturn_lock::Row;
use stackturn_store::Item;
use tokio::time::{Instant, sleep};

use super::{
    deletes::Source,
    git::{self, Files, Git},
    github::GitHub,
};

/// A safeguard that the stand-ins undo, to show that the checkers would notice its loss.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Sabotage {
    ApplyingSwap,
    HeadCheck,
    LeaseCheck,
    /// Pulumi calls an import a create.
    Imports,
    /// Each approval passes for one of the present head.
    ApprovedCommit,
    /// Only the newest `stackturn.yaml` can be seen.
    EarlierRules,
    /// What Stackturn does by itself is recorded under the pull request's author.
    Actor,
    /// A failed verification passes for a good one.
    Verification,
    /// The store loses a stack's pause.
    Pause,
}

impl Sabotage {
    /// Each with the promise that it breaks.
    pub const ALL: [(Self, &str); 7] = [
        (Self::ApprovedCommit, "consent"),
        (Self::EarlierRules, "gates"),
        (Self::Actor, "audit"),
        (Self::ApplyingSwap, "promise 4"),
        (Self::HeadCheck, "promise 3"),
        (Self::LeaseCheck, "promise 1"),
        (Self::Imports, "deletes"),
    ];
    /// The same for the world with stages.
    pub const OF_STAGES: [(Self, &str); 2] = [(Self::Verification, "promotion"), (Self::Pause, "pause")];
}

pub struct Command {
    pub number: u64,
    pub comment: CommandComment,
    pub sent: Instant,
}

/// A deploy by the server.
pub struct Applied {
    pub stack: String,
    pub run: RunId,
    pub pull: Option<u64>,
}

#[derive(Default)]
pub struct State {
    pub random: fastrand::Rng,
    pub faulty: bool,
    pub items: BTreeMap<(String, String), Item>,
    pub blobs: BTreeMap<String, Vec<u8>>,
    pub locks: BTreeMap<String, Row>,
    /// By a lease's id: until when its holder's writes to the lock table hang.
    pub stalled_leases: BTreeMap<String, Instant>,
    /// By receipt: the pool, the body, and when it can next be received.
    pub messages: BTreeMap<u64, (String, String, Instant)>,
    pub counter: u64,
    /// Requests to the table, and the items that they have read.
    pub table_requests: usize,
    pub items_listed: usize,

    pub git: Git,
    pub git_is_down: bool,
    pub jobs_lack_lock_table: bool,
    pub github: GitHub,
    /// When a comment first showed each commit.
    pub shown: BTreeMap<CommitSha, Timestamp>,
    pub commands: Vec<Command>,
    pub unacknowledged: usize,
    /// Pull requests whose last webhook was lost.
    pub unheard: BTreeSet<u64>,

    /// Each stack's resources as its state has them, and who is changing them.
    pub deployed: BTreeMap<String, Files>,
    pub writers: BTreeMap<String, String>,
    /// Each stack's updates, oldest first.
    pub histories: BTreeMap<String, Vec<Update>>,
    /// The backend that runs are given. The stacks are all on the one with no name.
    pub backend: String,
    /// By `PROJECT/STACK/NAME`.
    pub sources: BTreeMap<String, Source>,
    /// When a comment or an issue first showed that each would be deleted or replaced.
    pub shown_deletes: BTreeMap<String, Timestamp>,
    /// The stacks that a review run has ever created.
    pub review_stacks: BTreeSet<String>,
    /// Those of them whose teardown has dropped a retained resource from the state.
    pub retained: BTreeSet<String>,
    /// How often each stack's state has been written.
    pub writes: BTreeMap<String, u64>,
    /// By `PROJECT/STACK/NAME`: what someone has made of a resource behind Pulumi's back. Nothing means deleted.
    pub by_hand: Files,
    /// How long a preview takes, besides what the faults add.
    pub preview_time: Duration,
    /// The resources that each run's preview would change.
    pub previews: BTreeMap<RunId, BTreeSet<String>>,
    /// The heads and stacks whose previews have succeeded.
    pub previewed: BTreeSet<(CommitSha, String)>,
    /// The commits whose code has run with a state change's credentials.
    pub credentialed: Vec<CommitSha>,
    /// Every run that has entered a lane, in order.
    pub entered: Vec<RunId>,
    /// All that any drift issue has ever said.
    pub issue_texts: String,
    /// The repository has no server.
    pub has_only_action: bool,
    /// With that: the runs that jobs have begun.
    pub job_runs: Vec<Run>,
    pub applied: Vec<Applied>,
    pub merge_deployed: BTreeMap<String, CommitSha>,
    /// What each receiver has been sent, by the name of its address. `Err` is a try that it refused.
    pub received: BTreeMap<String, Vec<Result<Message, Message>>>,
    /// The receivers that answer 503.
    pub dead_receivers: BTreeSet<String>,
    pub failure_hooks: Vec<String>,
    /// Whether an operator's freeze is known to hold, and how many there have been.
    pub is_frozen: bool,
    pub freezes: u32,
    /// The world is that of [`super::stages`].
    pub has_stages: bool,
    pub stages: super::stages::Seen,
    pub trace: Vec<String>,
    pub violations: Vec<String>,
}

pub struct World {
    state: Mutex<State>,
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

    pub fn check(&mut self, holds: bool, violation: impl FnOnce() -> String) {
        if !holds {
            self.violations.push(violation());
        }
    }

    /// The stack's resources as they really are.
    pub fn real(&self, stack: &str) -> Files {
        let mut real = self.deployed.get(stack).cloned().unwrap_or_default();
        for (name, value) in git::resources(&self.by_hand, stack) {
            real.entry(name).and_modify(|real| *real = value);
        }
        real.retain(|_, value| !value.is_empty());
        real
    }

    /// The server's runs, as the store has them, or else the jobs'.
    pub fn runs(&self) -> Vec<Run> {
        if self.has_only_action {
            return self.job_runs.clone();
        }
        let items = self.items.iter().filter(|((partition, _), _)| partition.starts_with("run#"));
        items.map(|(_, item)| record::decode(item.body.as_bytes()).unwrap()).collect()
    }
}

impl Outside {
    /// `files` are the default branch's, and their resources are live.
    pub fn new(seed: u64, files: &[(&str, &str)], slow: bool, sabotage: Option<Sabotage>) -> Self {
        let mut state = State { random: fastrand::Rng::with_seed(seed), faulty: slow, ..State::default() };
        let files: Files = files.iter().map(|(path, value)| ((*path).to_owned(), (*value).to_owned())).collect();
        for stack in git::stacks(&files) {
            state.deployed.insert(stack.to_owned(), git::resources(&files, stack));
        }
        let root = state.git.commit(None, files);
        state.git.branches = [("main".into(), root.clone()), ("feature".into(), root)].into();
        Self(Arc::new(World {
            state: Mutex::new(state),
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

    /// As GitHub's clock has it.
    pub fn whole_second(&self) -> Timestamp {
        Timestamp(self.now().0 / 1000 * 1000)
    }

    pub fn below(&self, bound: u64) -> u64 {
        self.state().random.u64(..bound)
    }

    /// True one time in `times`, while faults are on.
    pub fn fault(&self, times: u64) -> bool {
        let faulty = self.state().faulty;
        faulty && self.below(times) == 0
    }

    /// In milliseconds, as the trace has it.
    pub fn elapsed(&self) -> u128 {
        self.0.start.elapsed().as_millis()
    }

    pub fn note(&self, event: String) {
        let at = self.elapsed();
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
