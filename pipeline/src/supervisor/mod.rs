//! Every child runs under a small process of its own, which outlives a killed parent and keeps time for a frozen one.
//!
//! The parent sends the lease's deadlines over a socket. When one passes, or the socket closes, the supervisor
//! interrupts the child and then kills everything that it started. Pulumi puts its providers in process groups of
//! their own, so the supervisor finds them as its descendants, adopting orphans where the system allows.

mod client;
mod daemon;
mod processes;

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

pub use client::{Interrupter, Running, Streams, start};
pub use daemon::main;
use nix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
use stackturn_workspace::Account;

use crate::isolation::{Rules, passages::Passage};

/// The first argument with which the binary calls itself to become a supervisor.
pub const ARGUMENT: &str = "__supervise";

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Spec {
    pub command: Vec<String>,
    pub dir: PathBuf,
    /// The child's whole environment.
    pub env: BTreeMap<String, String>,
    #[serde(flatten)]
    pub confinement: Confinement,
    /// Join this process group, to share its terminal. Otherwise the child gets a session of its own.
    pub group: Option<i32>,
    /// From the interrupt to the kill.
    pub grace: Duration,
    /// Measure the memory of the whole tree, and kill it above this many bytes.
    pub memory_limit: Option<u64>,
    /// Pipes that the parent reads. If it dies we empty them, so that the child can still stop in good order: a closed
    /// pipe would kill Pulumi at once, and a full one would stall it.
    pub pipes: Vec<PathBuf>,
}

/// What sets a worker's child apart from the worker and from other attempts.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Confinement {
    pub user: Option<Account>,
    pub sandbox: Option<Rules>,
    pub passages: Vec<Passage>,
    /// A further group of the child's, which may write a `file://` backend and whatever the child creates.
    pub state_group: Option<u32>,
    /// Files that the supervisor keeps locked, so that a worker that starts after a crash can tell that it is still there.
    pub holds: Vec<PathBuf>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Exit {
    /// As a shell reports it: 128 and the number, for a signal.
    pub code: i32,
    pub killed: bool,
    /// The lease ran out while it ran.
    pub lapsed: bool,
    pub out_of_memory: bool,
    pub peak: u64,
    pub largest: u64,
    /// The arguments of the largest process when the memory ran out.
    pub culprit: Vec<String>,
}

/// Times on [`uptime`], so that a message that waited in the socket grants no extra time.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Deadlines {
    stop_at: Duration,
    kill_at: Duration,
}

#[derive(Serialize, Deserialize)]
enum Order {
    Start(Box<Spec>, Option<Deadlines>),
    Renew(Deadlines),
    /// Pass on one SIGINT, and leave the rest to the child.
    Interrupt,
    /// One SIGINT, then the kill after the grace period.
    Stop,
}

#[derive(Serialize, Deserialize)]
enum Update {
    Started(u32),
    /// The system could not run the program.
    CouldNotRun(String),
    CouldNotStart(String),
    Ended(Exit),
}

/// A clock that both processes share, and that keeps counting while a laptop sleeps.
fn uptime() -> Duration {
    #[cfg(target_os = "linux")]
    let clock = ClockId::CLOCK_BOOTTIME;
    #[cfg(not(target_os = "linux"))]
    let clock = ClockId::CLOCK_MONOTONIC;
    clock_gettime(clock).expect("the system has a monotonic clock").into()
}
