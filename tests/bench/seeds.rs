//! `simulate [COUNT [FIRST]]`, on every core. Odd seeds have jobs, and even ones servers. With a count of 1 it prints the seed's trace and its runs.

use stackturn_core::run::Run;
use stackturn_tests::sim::simulate_stages;
use std::{
    process::ExitCode,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Instant,
};

use stackturn_tests::sim::{conversation::Door, simulate, world::Sabotage};

fn describe(run: &Run) -> String {
    let Run { id, stack, cause, actor, timeline, state, .. } = run;
    format!(
        "{id}: {} of {} at {}, {cause:?} by {actor}, {timeline:?}, {state:?}",
        run.op(),
        stack.key(),
        run.source.head.short()
    )
}

pub fn run(count: u64, first: u64) -> ExitCode {
    let started = Instant::now();
    let [taken, failed, deploys, holds] = <[AtomicU64; 4]>::default();
    let work = || {
        while let Some(number) = Some(taken.fetch_add(1, Relaxed)).filter(|number| *number < count) {
            let seed = first + number;
            let door = if seed % 2 == 1 { Door::Action } else { Door::Server };
            let verdict = if seed % 10 < 6 { simulate(door, seed, None) } else { simulate_stages(door, seed, None) };
            if count == 1 {
                println!("{}", verdict.trace.join("\n"));
                for run in verdict.runs.iter().filter(|run| run.op().changes_state()) {
                    println!("{}", describe(run));
                }
            }
            for violation in &verdict.violations {
                println!("seed {seed}: {violation}");
            }
            failed.fetch_add(u64::from(!verdict.violations.is_empty()), Relaxed);
            deploys.fetch_add(verdict.deploys as u64, Relaxed);
            holds.fetch_add(verdict.holds as u64, Relaxed);
            if (number + 1).is_multiple_of(5000) {
                eprintln!("{} of {count}", number + 1);
            }
        }
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(work);
        }
    });
    println!(
        "{count} seeds in {:.0?}, {deploys:?} deploys, {holds:?} holds, {failed:?} seeds failed",
        started.elapsed()
    );
    ExitCode::from(u8::from(failed.into_inner() > 0))
}

/// The suite starts its search for each missing safeguard at the seed that this prints.
pub fn sabotage() -> ExitCode {
    let worlds: [(&[_], fn(_, _, _) -> _); 2] = [(&Sabotage::ALL, simulate), (&Sabotage::OF_STAGES, simulate_stages)];
    for (sabotages, simulate) in worlds {
        for (sabotage, promise) in sabotages {
            let shows_it = |seed: &u64| {
                simulate(Door::Server, *seed, Some(*sabotage)).violations.iter().any(|found| found.starts_with(promise))
            };
            println!("{sabotage:?}: {:?}", (0..2000).find(shows_it));
        }
    }
    ExitCode::SUCCESS
}
