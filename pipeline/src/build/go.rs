//! Builds a Go program within the worker's memory.

use super::Memory;
use crate::runner::Runner;
use std::time::Duration;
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

/// A build whose packages are all cached is linking by now, which leaves a core free for the listing.
const HEAD_START: Duration = Duration::from_secs(1);
/// Packages that need fewer bytes than this are compiled without a plan.
const LIGHT: u64 = 600_000_000;
const FEW_PACKAGES: usize = 20;

struct Package {
    name: String,
    cached: bool,
    source_bytes: u64,
    /// Estimated only if it is not cached.
    need: u64,
}

/// Heaviest first. Empty if Go cannot list them, in which case the build says why.
async fn packages(runner: &Runner, dir: &str) -> Result<Vec<Package>> {
    let command = words(["go", "list", "-deps", "-f", LISTING, "."]);
    let listing = runner.run(Call { command, dir, capture: true, ..Call::default() }).await?.stdout;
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
    let runner = builder.runner.clone();
    let has_cache = runner.env.get("GOCACHE").is_some_and(|cache| Path::new(cache).exists());
    let built = async {
        match builder.memory {
            None => builder.step(&step(dir, &go_program::path(&runner)?, None), Vec::new()).await,
            Some(memory) if has_cache => compile_at_once(builder, dir, memory).await,
            Some(memory) => compile_by_plan(builder, dir, memory, packages(&runner, dir).await?).await,
        }
    };
    let (built, _) = tokio::join!(built, fetch_module_facts(&runner, dir));
    built
}

/// Pulumi's host asks Go about modules that the program does not import. Go would look those up on the network for
/// every preview and update. A module that cannot be looked up is left to the host.
async fn fetch_module_facts(runner: &Runner, dir: &str) -> Result<()> {
    let command = words(["go", "list", "-m", "-e", "all"]);
    runner.run(Call { command, dir, capture: true, ..Call::default() }).await.map(drop)
}

fn step(dir: &str, output: &Path, jobs: Option<usize>) -> Step {
    let mut command = words(["go", "build"]);
    command.extend(jobs.map(|jobs| format!("-p={jobs}")));
    command.extend(words(["-ldflags=-s -w", "-o", &output.display().to_string(), "."]));
    Step { dir: dir.to_owned(), command }
}

/// Most builds compile a few small packages, and listing them first would add a fifth to their time. So the build
/// starts at once, and is stopped if the listing shows that it needs a plan.
async fn compile_at_once(builder: &mut Builder<'_>, dir: &str, memory: &Memory) -> Result<()> {
    let output = go_program::path(builder.runner)?;
    let runner = builder.runner.clone();
    let stop = runner.cancel.child_token();
    let mut hasty_runner = runner.clone();
    hasty_runner.cancel = stop.clone();
    let mut hasty = Builder { runner: &mut hasty_runner, ..*builder };
    let mut listed = Vec::new();
    let watch = async {
        tokio::time::sleep(HEAD_START).await;
        listed = packages(&runner, dir).await.unwrap_or_default();
        if needs_plan(&listed) {
            stop.cancel();
        }
        std::future::pending().await
    };
    let unplanned = step(dir, &output, None);
    let result = tokio::select! {
        result = hasty.step(&unplanned, Vec::new()) => result,
        () = watch => Ok(()),
    };
    let has_run_out = result.as_ref().is_err_and(|error| error.is::<OutOfMemory>());
    if result.is_ok() || !(has_run_out || stop.is_cancelled()) {
        builder.used = hasty.used;
        return result;
    }
    runner.say("That build was stopped, to fit it to the memory.");
    if listed.is_empty() {
        listed = packages(&runner, dir).await?;
    }
    compile_by_plan(builder, dir, memory, listed).await
}

/// Whether a heavy package is still to be compiled, or many packages are.
fn needs_plan(packages: &[Package]) -> bool {
    let is_heavy = |package: &Package| !package.cached && package.need > LIGHT;
    let uncached = packages.iter().filter(|package| !package.cached).count();
    packages.iter().any(is_heavy) || uncached > FEW_PACKAGES
}

async fn compile_by_plan(
    builder: &mut Builder<'_>,
    dir: &str,
    memory: &Memory,
    mut packages: Vec<Package>,
) -> Result<()> {
    let output = go_program::path(builder.runner)?;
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
        let result = builder.step(&step(dir, &output, Some(jobs)), vec![("GOMEMLIMIT", soft_limit.to_string())]).await;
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
