//! The deterministic simulation. The real engine, lock and worker run, in a server or in jobs, on one thread in paused time, and
//! one seed picks what people do and what goes wrong. [`conversation`] runs scripts in the same world.

mod aftermath;
pub mod cluster;
pub mod conversation;
mod deletes;
mod git;
mod github;
pub mod job;
mod judge;
mod lifecycle;
mod people;
mod pulumi;
mod receivers;
mod references;
mod stages;
mod storage;
mod workflow;
mod workload;
pub mod world;

use std::{ops::RangeInclusive, time::Duration};
pub use workload::api;

use cluster::Cluster;
use conversation::Door;
use stackturn_core::{
    StackRef,
    gates::PullState,
    run::{Outcome, Repo, Run},
    stack_record::StackRecord,
};
use tokio::time::sleep;
use world::{Outside, Sabotage, State};

/// How many things people do in one seed.
const STEPS: RangeInclusive<usize> = 5..=25;

pub struct Verdict {
    pub violations: Vec<String>,
    pub trace: Vec<String>,
    pub runs: Vec<Run>,
    pub deploys: usize,
    pub holds: usize,
    pub repairs: usize,
    pub review_stacks: usize,
    /// The runs that were held at a delete which no one had asked for.
    pub held_deletes: usize,
    pub promotions: usize,
    pub rollbacks: usize,
}

pub fn in_paused_time<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap().block_on(work)
}

pub fn simulate(door: Door, seed: u64, sabotage: Option<Sabotage>) -> Verdict {
    simulate_world(door, seed, sabotage, false)
}

/// In the world with promotions, rollbacks and tags.
pub fn simulate_stages(door: Door, seed: u64, sabotage: Option<Sabotage>) -> Verdict {
    simulate_world(door, seed, sabotage, true)
}

fn simulate_world(door: Door, seed: u64, sabotage: Option<Sabotage>, has_stages: bool) -> Verdict {
    in_paused_time(async {
        let files: &[_] = if has_stages { &stages::FILES } else { &workload::FILES };
        let outside = Outside::new(seed, files, true, sabotage);
        outside.state().has_stages = has_stages;
        let cluster = Cluster::new(&outside);
        if outside.below(4) == 0 {
            outside.state().deployed.insert(workload::NAMESAKE.into(), [("theirs".into(), "1".into())].into());
        }
        outside.state().has_only_action = door == Door::Action;
        let violations = match door {
            Door::Server => run_servers(&cluster).await,
            Door::Action => workflow::run(&cluster).await,
        };
        let state = outside.state();
        let holds = state.runs().iter().filter(|run| run.outcome() == Some(Outcome::Held)).count();
        let repairs = state.runs().iter().filter(|run| run.kind.repair().is_some() && run.reached_applying()).count();
        Verdict {
            violations,
            trace: state.trace.clone(),
            runs: state.runs(),
            deploys: state.applied.len(),
            holds,
            repairs,
            review_stacks: state.review_stacks.len(),
            promotions: state.stages.promotions,
            rollbacks: state.stages.rollbacks,
            held_deletes: state
                .runs()
                .iter()
                .filter(|run| run.detail().is_some_and(|why| why.contains(", though ")))
                .count(),
        }
    })
}

/// Returns what the checkers have found.
async fn run_servers(cluster: &Cluster) -> Vec<String> {
    let outside = &cluster.outside;
    start_gates(cluster).await;
    let start = |number: usize| match number {
        0 | 1 => cluster.start_server(number),
        2 => cluster.start_worker("worker-2".into(), &["standard"]),
        _ => cluster.start_worker(format!("worker-{number}"), &["standard", "large"]),
    };
    let mut processes: Vec<_> = (0..5).map(start).collect();
    let mut laptops = Vec::new();
    let steps = outside.state().random.usize(STEPS);
    for _ in 0..steps {
        workload::act(cluster).await;
        outside.wait_up_to(30_000).await;
        let victim = outside.below(5) as usize;
        match outside.below(16) {
            0..=3 => processes[victim] = start(victim),
            4 | 5 => processes[victim].freeze(Duration::from_millis(outside.below(70_000))),
            6 => laptops.push(workload::laptop(cluster)),
            7 | 8 => {
                laptops.pop();
            }
            9 => {
                // The hardest case for the lock: its holder stalls, and someone else wants the stack.
                let time = Duration::from_millis(outside.below(70_000));
                for worker in &mut processes[2..] {
                    worker.freeze(time);
                }
                outside.stall_leases(time);
                laptops.push(workload::laptop(cluster));
            }
            _ => {}
        }
    }
    wind_down(cluster).await
}

/// The server has known the gated stack since the first commit. Before its first preview or push, nothing is judged.
async fn start_gates(cluster: &Cluster) {
    let repo = Repo { url: "/simulated".into(), github: Some("acme/infra".parse().unwrap()) };
    let stack = StackRef { id: judge::GATED.parse().unwrap(), dir: "infra".into() };
    let mut stack_record = StackRecord::new(&repo, &stack);
    stack_record.start_gates_after(cluster.outside.state().git.main());
    while cluster.store.create(&StackRecord::id(&repo, &stack), &stack_record).await.is_err() {}
}

/// Ends the faults, lets everything settle, and returns what the checkers have found.
async fn wind_down(cluster: &Cluster) -> Vec<String> {
    let outside = &cluster.outside;
    outside.state().faulty = false;
    if outside.state().is_frozen {
        workload::toggle_freeze(cluster).await;
    }
    let mut violations = Vec::new();
    wait_until(outside, |state| aftermath::is_calm(state) && aftermath::unpreviewed(state).is_empty()).await;
    violations.extend(aftermath::unpreviewed(&outside.state()));
    // Claims would rightly hold merge deploys for a week.
    for number in workload::pulls(outside, PullState::Open) {
        workload::deliver(cluster, outside.edit_pull(number, |pull| pull.state = PullState::Closed));
    }
    let watched: &[&str] = if outside.state().has_stages { &[] } else { &workload::WATCHED };
    let misreported_drift = |state: &State| aftermath::misreported_drift(state, watched);
    wait_until(outside, |state| {
        aftermath::unfinished(state).is_empty()
            && misreported_drift(state).is_empty()
            && aftermath::leaked(state).is_empty()
    })
    .await;
    let state = outside.state();
    let is_disabled = state.git.files(state.git.main())[git::CONFIG_FILE].contains("never");
    violations.extend(state.violations.iter().cloned());
    violations.extend(aftermath::unfinished(&state));
    violations.extend(aftermath::misreported(&state));
    violations.extend(misreported_drift(&state));
    violations.extend(aftermath::leaked(&state));
    violations.extend(aftermath::miscredited(&state));
    if state.has_stages {
        violations.extend(stages::not_followed(&state));
    } else {
        violations.extend(aftermath::untold(&state));
        violations.extend(aftermath::undeployed(&state, if is_disabled { workload::DISABLED_AT_TIMES } else { "" }));
    }
    violations
}

/// For at most an hour.
async fn wait_until(outside: &Outside, holds: impl Fn(&State) -> bool) {
    for _ in 0..120 {
        if holds(&outside.state()) {
            return;
        }
        sleep(Duration::from_secs(30)).await;
    }
}
