//! `scripts/bench [NAME…]`: each figure beside its baseline, in one run. Nothing here passes or fails on a time.

mod dashboard;
mod drift;
mod go;
mod growth;
mod locks;
mod previews;
mod quota;
mod rehearsal;
mod resources;
mod rig;
mod seeds;
mod server;
mod ts_node;
mod workspaces;

use std::{
    process::ExitCode,
    time::{Duration, Instant},
};

const ALL: [(&str, fn()); 29] = [
    ("lock", locks::handover),
    ("wrapper", locks::wrapper),
    ("discovery", previews::discovery),
    ("discovery-python", previews::python_discovery),
    ("render", previews::render),
    ("preview", previews::warm),
    ("ts-node", ts_node::up),
    ("rehearsal", rehearsal::large_stack),
    ("aws-node", workspaces::node),
    ("sdk-go", workspaces::go_with_pulumi),
    ("aws-go", workspaces::go_with_aws),
    ("writes", previews::writes),
    ("webhooks", server::webhooks),
    ("latency", server::latency),
    ("scale", server::scale),
    ("lists", server::lists),
    ("audit", server::audit),
    ("resources", resources::search),
    ("resource-writes", resources::writes),
    ("pages", dashboard::pages),
    ("log", dashboard::log),
    ("requests", server::requests),
    ("quota-gated", quota::gated),
    ("quota-stacks", quota::stacks),
    ("growth", growth::stacks),
    ("hotfix", quota::hotfix),
    ("drift", drift::schedules),
    ("go", go::sdk),
    ("go-memory", go::memory),
];

fn timed<T>(work: impl FnOnce() -> T) -> Duration {
    let started = Instant::now();
    work();
    started.elapsed()
}

/// Prints the median of `times`, and their range.
fn report(what: &str, mut times: Vec<Duration>) {
    times.sort();
    let seconds = |index: usize| times[index].as_secs_f64();
    println!(
        "{what}: {:.3} s (median of {}, {:.3} to {:.3})",
        seconds(times.len() / 2),
        times.len(),
        seconds(0),
        seconds(times.len() - 1)
    );
}

fn repeat(what: &str, times: usize, mut work: impl FnMut(usize) -> Duration) {
    report(what, (0..times).map(&mut work).collect());
}

fn main() -> ExitCode {
    let wanted: Vec<String> = std::env::args().skip(1).collect();
    if wanted == ["simulate", "sabotage"] {
        return seeds::sabotage();
    }
    if wanted.first().is_some_and(|name| name == "simulate") {
        let number = |index: usize, default| wanted.get(index).map_or(default, |text| text.parse().expect("a number"));
        return seeds::run(number(1, 100_000), number(2, 0));
    }
    assert!(
        wanted.iter().all(|name| ALL.iter().any(|(known, _)| known == name)),
        "choose from {:?}",
        ALL.map(|(name, _)| name)
    );
    for (name, measure) in
        ALL.into_iter().filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|wanted| wanted == name))
    {
        println!("## {name}");
        measure();
    }
    ExitCode::SUCCESS
}
