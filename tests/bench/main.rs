//! `scripts/bench [NAME…]`: each figure beside its baseline, in one run. Nothing here passes or fails on a time.

mod go;
mod locks;
mod previews;
mod server;

use std::time::{Duration, Instant};

use stackturn_tests::sim::simulate;

const ALL: [(&str, fn()); 12] = [
    ("lock", locks::handover),
    ("wrapper", locks::wrapper),
    ("discovery", previews::discovery),
    ("render", previews::render),
    ("preview", previews::warm),
    ("writes", previews::writes),
    ("webhooks", server::webhooks),
    ("latency", server::latency),
    ("scale", server::scale),
    ("lists", server::lists),
    ("requests", server::requests),
    ("go", go::sdk),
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

/// `simulate [COUNT [FIRST]]`. With a count of 1 it prints the seed's trace.
fn seeds(count: u64, first: u64) {
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let run = |thread: usize| {
        let verdicts = (first..first + count).skip(thread).step_by(threads).map(|seed| (seed, simulate(seed, None)));
        verdicts.fold((0, 0), |(failed, deploys), (seed, verdict)| {
            verdict.trace.iter().filter(|_| count == 1).for_each(|line| println!("{line}"));
            verdict.violations.iter().for_each(|violation| println!("seed {seed}: {violation}"));
            (failed + usize::from(!verdict.violations.is_empty()), deploys + verdict.deploys)
        })
    };
    let totals: Vec<_> = std::thread::scope(|scope| {
        (0..threads)
            .map(|thread| scope.spawn(move || run(thread)))
            .collect::<Vec<_>>()
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .collect()
    });
    let failed: usize = totals.iter().map(|total| total.0).sum();
    println!("{count} seeds, {} deploys, {failed} seeds failed", totals.iter().map(|total| total.1).sum::<usize>());
    std::process::exit(i32::from(failed > 0));
}

fn main() {
    let wanted: Vec<String> = std::env::args().skip(1).collect();
    if wanted.first().is_some_and(|name| name == "simulate") {
        let number = |index: usize, default| wanted.get(index).map_or(default, |text| text.parse().expect("a number"));
        return seeds(number(1, 100_000), number(2, 0));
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
}
