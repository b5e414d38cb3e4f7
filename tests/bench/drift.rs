//! What schedules cost, by counting. The coordinator and the workers are real, and run in the simulation's world.

use std::time::Duration;

use stackturn_core::run::Outcome;
use stackturn_tests::sim::{cluster::Cluster, in_paused_time, world::Outside};
use tokio::time::sleep;

const CONFIG: &str = "stacks: [{match: '*/*', drift: {every: 365d}}]";
const MINUTE: Duration = Duration::from_secs(60);

pub fn schedules() {
    for count in [10, 1000, 10_000] {
        in_paused_time(measure(count));
    }
}

async fn measure(count: usize) {
    let names: Vec<_> = (0..count).map(|number| format!("app/s{number}")).collect();
    let mut files: Vec<_> = names.iter().map(|name| (name.as_str(), "app")).collect();
    files.push(("stackturn.yaml", CONFIG));
    let outside = Outside::new(0, &files, false, None);
    let cluster = Cluster::new(&outside);
    let _server = cluster.start_server(0);
    let _workers = ["one", "two", "three"].map(|name| cluster.start_worker(name.into(), &["standard"]));
    // Every new schedule has its first check within ten minutes.
    sleep(MINUTE * 15).await;
    let runs = outside.state().runs();
    let checks = runs.iter().filter(|run| run.outcome() == Some(Outcome::Succeeded)).count();
    let first_requests = outside.state().table_requests;

    // The median minute is one in which no check is due.
    let mut minutes = Vec::new();
    for _ in 0..31 {
        let count_now = || {
            let state = outside.state();
            (state.table_requests, state.items_listed, state.github.calls)
        };
        let before = count_now();
        sleep(MINUTE).await;
        let after = count_now();
        minutes.push((after.0 - before.0, after.1 - before.1, after.2 - before.2));
    }
    minutes.sort();
    let (requests, items, calls) = minutes[minutes.len() / 2];
    let github = &outside.state().github;
    let writes = github.issue_writes + github.comments.len() + github.checks.len() + github.deployments.len();
    println!(
        "{count} stacks: {checks} checks, {} table requests each, {writes} GitHub writes; \
         an idle minute: {requests} table requests, {items} items listed, {calls} GitHub calls",
        first_requests / checks
    );
}
