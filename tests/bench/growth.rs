//! The server's CPU time for one pull request, as it gets more stacks.

use std::{fs, time::Duration};

use crate::rig::{Rig, SERVER_THREAD};

/// Of the server's threads and its store's, so far.
fn cpu_time() -> Duration {
    let mut nanoseconds = 0;
    for thread in fs::read_dir("/proc/self/task").unwrap().flatten() {
        let read = |name: &str| fs::read_to_string(thread.path().join(name)).unwrap_or_default();
        if [SERVER_THREAD, "store"].contains(&read("comm").trim()) {
            nanoseconds += read("schedstat").split(' ').next().unwrap().parse::<u64>().unwrap();
        }
    }
    Duration::from_nanos(nanoseconds)
}

fn previews(stacks: usize) -> f64 {
    let rig = Rig::start(stacks, "", Duration::ZERO, false);
    // Runs that end at the same moment would share the server's rounds.
    *rig.pulumi.preview_time.lock().unwrap() = Duration::from_millis(200);
    let before = cpu_time();
    rig.open("app/change");
    std::thread::sleep(Duration::from_secs(1));
    (cpu_time() - before).as_secs_f64()
}

pub fn stacks() {
    for few in [20, 40] {
        let small = previews(few);
        let large = previews(few * 10);
        println!("{few} stacks: {small:.2} s of CPU; ten times as many: {large:.2} s, or {:.1} times", large / small);
    }
}
