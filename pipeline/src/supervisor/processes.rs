//! The process table: `/proc` where there is one, and `ps` elsewhere.

use std::collections::HashSet;

use nix::{
    sys::signal::{Signal, kill},
    unistd::{Pid, SysconfVar, getsid, sysconf},
};

pub struct Process {
    pub pid: i32,
    parent: i32,
    pub resident: u64,
}

/// The live processes below `root` or in its session, and any of `known` with what is below those.
pub fn family(root: i32, known: &HashSet<i32>) -> Vec<Process> {
    let mut rest = from_proc().unwrap_or_else(from_ps);
    rest.retain(|process| process.pid != root);
    let mut pids: HashSet<i32> = known.iter().copied().chain([root]).collect();
    let mut family = Vec::new();
    loop {
        let before = family.len();
        family.extend(rest.extract_if(.., |process| {
            let in_session = || getsid(Some(Pid::from_raw(process.pid))) == Ok(Pid::from_raw(root));
            pids.contains(&process.parent) || pids.contains(&process.pid) || in_session()
        }));
        pids.extend(family[before..].iter().map(|process| process.pid));
        if family.len() == before {
            return family;
        }
    }
}

/// Kills the family once. True if there was none left.
pub fn kill_family(root: i32, known: &HashSet<i32>) -> bool {
    // One that we may not signal, such as `sudo`, cannot be waited for either.
    family(root, known).iter().filter(|process| kill(Pid::from_raw(process.pid), Signal::SIGKILL).is_ok()).count() == 0
}

pub fn arguments(pid: i32) -> Vec<String> {
    let bytes = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    String::from_utf8_lossy(&bytes).split('\0').take(64).map(str::to_owned).collect()
}

fn from_proc() -> Option<Vec<Process>> {
    let page = sysconf(SysconfVar::PAGE_SIZE).ok()?? as u64;
    let read = |entry: std::fs::DirEntry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let stat = std::fs::read(entry.path().join("stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        // The name comes in brackets and may hold anything.
        let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
        // A zombie that still has other threads is not dead yet.
        let dead = *fields.first()? == "Z" && *fields.get(17)? == "1";
        (!dead).then_some(Process {
            pid,
            parent: fields.get(1)?.parse().ok()?,
            resident: fields.get(21)?.parse::<u64>().ok()? * page,
        })
    };
    Some(std::fs::read_dir("/proc").ok()?.flatten().filter_map(read).collect())
}

fn from_ps() -> Vec<Process> {
    let listing = std::process::Command::new("/bin/ps").args(["-A", "-o", "pid=,ppid=,rss=,state="]).output();
    let read = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [pid, parent, kilobytes, state] if !state.starts_with('Z') => Some(Process {
            pid: pid.parse().ok()?,
            parent: parent.parse().ok()?,
            resident: kilobytes.parse::<u64>().ok()? * 1024,
        }),
        _ => None,
    };
    String::from_utf8_lossy(&listing.map(|output| output.stdout).unwrap_or_default()).lines().filter_map(read).collect()
}
