//! The simulation of a repository that has only the Action: the same people, and jobs that start late, stall and are killed.

use std::time::Duration;

use stackturn_action::context::Trigger;
use stackturn_core::gates::PullState;
use stackturn_github::{Deployment, DeploymentPayload, DeploymentState};
use tokio::time::sleep;

use super::{
    STEPS, aftermath,
    cluster::{Cluster, Process},
    job,
    job::Job,
    judge::GATED,
    workload,
    world::Outside,
};

/// As `init` writes them, with the job for review stacks. Only the second has the key.
fn jobs() -> [Job; 3] {
    [
        Job { commands: "preview drift status help", record_key: None, ..Job::ALL },
        Job { commands: "up refresh destroy recover approve", ..Job::ALL },
        Job { commands: "review", record_key: None, ..Job::ALL },
    ]
}

/// Each job waits for a runner of its own, so events overtake each other.
pub fn start_jobs(cluster: &Cluster, trigger: &Trigger) {
    for job in jobs() {
        let outside = cluster.outside.clone();
        let trigger = trigger.clone();
        let is_started = match (&trigger, job.commands.split(' ').next()) {
            (_, Some("review")) => true,
            (Trigger::Push { .. }, first) => first == Some("up"),
            (Trigger::Pull { .. }, first) => first == Some("preview"),
            _ => true,
        };
        if is_started {
            cluster.jobs.lock().unwrap().push(Process::start(async move {
                outside.wait_up_to(if outside.fault(6) { 90_000 } else { 5000 }).await;
                job::run(&outside, &job, &trigger).await;
            }));
        }
    }
}

/// A writer makes the gated stack look deployed, and its branch cleared.
fn forge_deployment(outside: &Outside) {
    let at = outside.whole_second();
    let state = &mut *outside.state();
    let commit = state.git.main().clone();
    let cleared = Some(commit.clone());
    let payload = DeploymentPayload { from_merge: true, succeeded: true, cleared, ..DeploymentPayload::default() };
    state.github.deployments.push(Deployment {
        commit,
        environment: GATED.into(),
        state: DeploymentState::Success,
        payload,
        link: None,
        transient: None,
    });
    state.github.deployment_times.push(at);
}

/// Returns what the checkers have found.
pub async fn run(cluster: &Cluster) -> Vec<String> {
    let outside = &cluster.outside;
    let mut laptops = Vec::new();
    let steps = outside.state().random.usize(STEPS);
    for _ in 0..steps {
        workload::act(cluster).await;
        outside.wait_up_to(120_000).await;
        let mut jobs = cluster.jobs.lock().unwrap();
        jobs.retain(Process::is_running);
        let victim = outside.below(jobs.len().max(1) as u64) as usize;
        match outside.below(12) {
            0 | 1 if !jobs.is_empty() => drop(jobs.remove(victim)),
            2 if !jobs.is_empty() => jobs[victim].freeze(Duration::from_millis(outside.below(70_000))),
            3 => laptops.push(workload::laptop(cluster)),
            4 => forge_deployment(outside),
            5 | 6 => {
                drop(jobs);
                start_jobs(cluster, &Trigger::Schedule);
            }
            _ => {}
        }
    }

    outside.state().faulty = false;
    // GitHub's refusals last this long at most.
    sleep(Duration::from_secs(900)).await;
    for number in workload::pulls(outside, PullState::Open) {
        workload::deliver(cluster, outside.edit_pull(number, |pull| pull.state = PullState::Closed));
    }
    // What a killed job has left is for the schedule, and a failed teardown is tried again later.
    for _ in 0..3 {
        sleep(Duration::from_secs(2 * 3600)).await;
        start_jobs(cluster, &Trigger::Schedule);
    }
    sleep(Duration::from_secs(2 * 3600)).await;

    let state = outside.state();
    let mut violations = state.violations.clone();
    violations.extend(aftermath::leaked(&state));
    if cluster.jobs.lock().unwrap().iter().any(Process::is_running) {
        violations.push("progress: a job never ends".into());
    }
    violations
}
