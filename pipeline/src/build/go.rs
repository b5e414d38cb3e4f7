//! Builds a Go program within the worker's memory.

use std::{cmp::Reverse, path::Path};

use anyhow::Result;
use stackturn_core::pools::Bytes;
use stackturn_project::{
    memory::{count_functions, for_functions},
    plan::Step,
};

use super::{Builder, OutOfMemory, go_program};
use crate::runner::{Call, words};

/// The estimate fits generated SDK code. The standard library needs far less for its size, so it counts as empty.
const LISTING: &str =
    "{{.ImportPath}}\t{{.Stale}}\t{{.Dir}}{{if not .Standard}}{{range .GoFiles}}\t{{.}}{{end}}{{end}}";

struct Package {
    name: String,
    cached: bool,
    source_bytes: u64,
    /// Estimated only if it is not cached.
    need: u64,
}

/// Heaviest first. Empty if Go cannot list them, in which case the build says why.
async fn packages(builder: &Builder<'_>, dir: &str) -> Result<Vec<Package>> {
    let command = words(["go", "list", "-deps", "-f", LISTING, "."]);
    let listing = builder.runner.run(Call { command, dir, capture: true, ..Call::default() }).await?.stdout;
    let package = |line: &str| {
        let mut fields = line.split('\t');
        let name = fields.next()?;
        let stale = fields.next()?;
        let dir = Path::new(fields.next()?);
        let cached = stale == "false";
        let mut source_bytes = 0;
        let mut functions = 0;
        for file in fields.map(|file| dir.join(file)) {
            let Some(found) = file.metadata().ok().filter(|found| found.is_file()) else { continue };
            source_bytes += found.len();
            if !cached {
                functions += count_functions(&std::fs::read(file).unwrap_or_default());
            }
        }
        Some(Package { name: name.to_owned(), cached, source_bytes, need: for_functions(functions).0 })
    };
    let read = move || String::from_utf8_lossy(&listing).lines().filter_map(package).collect();
    let mut packages: Vec<Package> = tokio::task::spawn_blocking(read).await?;
    packages.sort_by_key(|package| Reverse(package.need));
    Ok(packages)
}

pub async fn build(builder: &mut Builder<'_>, dir: &str) -> Result<()> {
    let output = go_program::path(builder.runner)?.display().to_string();
    let step = |jobs: Option<usize>| {
        let mut command = words(["go", "build"]);
        command.extend(jobs.map(|jobs| format!("-p={jobs}")));
        command.extend(words(["-ldflags=-s -w", "-o", &output, "."]));
        Step { dir: dir.to_owned(), command }
    };
    let Some(memory) = builder.memory else { return builder.step(&step(None), Vec::new()).await };

    let mut packages = packages(builder, dir).await?;
    let cold = packages.iter().max_by_key(|package| package.source_bytes).is_some_and(|largest| !largest.cached);
    packages.retain(|package| !package.cached);
    if let Some(heaviest) = packages.first() {
        builder.runner.say(&format!(
            "{} packages to compile; {} should need {}",
            packages.len(),
            heaviest.name,
            Bytes(heaviest.need)
        ));
        if builder.may_move && heaviest.need > memory.kill_above() {
            return Err(OutOfMemory {
                package: Some(heaviest.name.clone()),
                reached: Bytes(heaviest.need),
                predicted: true,
            }
            .into());
        }
    }
    // At worst the heaviest packages all compile at the same moment.
    let together = |jobs: usize| packages.iter().take(jobs).map(|package| package.need).sum::<u64>();
    let budget = memory.limit.0 / 100 * 80;
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let mut jobs = (1..=cores).rev().find(|jobs| together(*jobs) <= budget).unwrap_or(1);
    loop {
        let wanted = if jobs == 1 && cores > 1 { memory.limit.0 } else { together(jobs) };
        let _room = builder.runner.cancel.run_until_cancelled(memory.reserve(wanted)).await;
        // Past this the compiler collects garbage harder, trading time for staying alive.
        let soft_limit = budget.saturating_sub(together(jobs) - together(1));
        let result = builder.step(&step(Some(jobs)), vec![("GOMEMLIMIT", soft_limit.to_string())]).await;
        builder.used.get_or_insert_default().cold = cold;
        match result {
            Err(error) if error.is::<OutOfMemory>() && jobs > 1 => {
                builder.runner.say("That ran out of memory. Compiling one package at a time.");
                jobs = 1;
            }
            other => return other,
        }
    }
}
