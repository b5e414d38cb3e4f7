//! A worker's memory: how much there is, sharing it between builds, and telling when one ran out.

use std::path::Path;

use stackturn_core::pools::Bytes;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::runner::Finished;

#[derive(Debug, thiserror::Error)]
#[error("the build needs more memory than {reached}")]
pub struct OutOfMemory {
    pub package: Option<String>,
    pub reached: Bytes,
    /// It was not tried: `reached` is an estimate.
    pub predicted: bool,
}

pub struct Memory {
    pub limit: Bytes,
    /// One permit a megabyte.
    free: Semaphore,
}

impl Memory {
    /// The least of the pool's size, the machine's memory and this process's cgroup limit.
    pub fn new(pool: Option<Bytes>) -> Self {
        let limit = pool.into_iter().chain(machine_limits().map(Bytes)).min().unwrap_or(Bytes(1 << 40));
        Self { limit, free: Semaphore::new((limit.0 >> 20) as usize) }
    }

    /// Just under the limit, so that we notice before the kernel picks a victim.
    pub fn kill_above(&self) -> u64 {
        self.limit.0 / 100 * 95
    }

    /// Waits until the other builds leave room for `need`.
    pub async fn reserve(&self, need: u64) -> Option<SemaphorePermit<'_>> {
        self.free.acquire_many((need.min(self.limit.0) >> 20) as u32).await.ok()
    }
}

fn machine_limits() -> impl Iterator<Item = u64> {
    let read = |path: &Path| std::fs::read_to_string(path).unwrap_or_default();
    let total =
        read("/proc/meminfo".as_ref()).split_whitespace().nth(1).and_then(|kilobytes| kilobytes.parse::<u64>().ok());
    let mut limits: Vec<u64> = total.map(|kilobytes| kilobytes * 1024).into_iter().collect();
    for line in read("/proc/self/cgroup".as_ref()).lines() {
        let (mount, file, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => ("/sys/fs/cgroup", "memory.max", group),
            [_, "memory", group] => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", group),
            _ => continue,
        };
        let groups = Path::new(group.trim_start_matches('/')).ancestors();
        limits.extend(
            groups.filter_map(|group| read(&Path::new(mount).join(group).join(file)).trim().parse::<u64>().ok()),
        );
    }
    limits.into_iter()
}

/// Reads a failed step. The patterns are anchored, so that a compile error that quotes them does not count.
pub fn ran_out(finished: &Finished) -> Option<OutOfMemory> {
    let exit = &finished.exit;
    let out_of_memory = |package: Option<&str>| {
        Some(OutOfMemory { package: package.map(str::to_owned), reached: Bytes(exit.peak), predicted: false })
    };
    if exit.out_of_memory {
        let compiles = exit.culprit.first().is_some_and(|program| program.ends_with("/compile"));
        return out_of_memory(
            exit.culprit.iter().skip_while(|word| *word != "-p").nth(1).map(String::as_str).filter(|_| compiles),
        );
    }
    let mut package = None;
    for line in finished.output.lines() {
        package = line.strip_prefix("# ").or(package);
        if line.ends_with("/compile: signal: killed") || line.ends_with("/link: signal: killed") {
            return out_of_memory(line.trim_start_matches("go build ").split(": ").next());
        }
        let go = line.starts_with("fatal error: ")
            && (line.contains("out of memory") || line.ends_with("cannot allocate memory"));
        if go || (line.starts_with("FATAL ERROR: ") && line.ends_with("out of memory")) {
            return out_of_memory(package);
        }
    }
    // SIGKILL that we did not send, to the command or to a shell's child.
    if exit.code == 137 { out_of_memory(None) } else { None }
}
