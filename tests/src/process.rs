//! Child processes that end with the test.

use std::{
    fmt,
    fs::File,
    io::Write,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

pub use nix::sys::signal::Signal;
use nix::{sys::signal::kill, unistd::Pid};

use crate::eventually;

pub struct Output {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "exit code {}\n--- stdout\n{}--- stderr\n{}", self.code, self.stdout, self.stderr)
    }
}

impl Output {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{self}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self}"))
    }
}

pub trait Run {
    fn run(&mut self) -> Output;

    /// Runs it, and asserts that it succeeds.
    #[track_caller]
    fn ok(&mut self) -> Output {
        self.run().exits(0)
    }

    /// Starts it in the background, with its output in a new file in `logs`.
    fn start(&mut self, logs: &Path) -> Process;
}

impl Run for Command {
    fn run(&mut self) -> Output {
        let output = self
            .output()
            .unwrap_or_else(|error| panic!("cannot run {:?}: {error}; run scripts/test", self.get_program()));
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Output { code: output.status.code().unwrap_or(-1), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    fn start(&mut self, logs: &Path) -> Process {
        let log = logs.join(format!("process-{}.log", stackturn_lock::random_id()));
        let file = File::create(&log).unwrap();
        let spawned = self.stdin(Stdio::piped()).stdout(file.try_clone().unwrap()).stderr(file).spawn();
        Process {
            child: spawned
                .unwrap_or_else(|error| panic!("cannot run {:?}: {error}; run scripts/test", self.get_program())),
            log,
        }
    }
}

pub struct Process {
    pub child: Child,
    log: PathBuf,
}

impl Process {
    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id() as i32), signal).unwrap();
    }

    pub fn output(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    #[track_caller]
    pub fn wait_for(&mut self, text: &str) -> String {
        eventually(text, || {
            let ended = !self.is_running();
            let output = self.output();
            assert!(!ended || output.contains(text), "it ended without printing {text:?}:\n{output}");
            if output.contains(text) { Ok(output) } else { Err(output) }
        })
    }

    pub fn send_line(&mut self, line: &str) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    #[track_caller]
    pub fn wait(&mut self) -> Output {
        let status = eventually("the process to end", || self.child.try_wait().unwrap().ok_or_else(|| self.output()));
        Output { code: status.code().unwrap_or(-1), stdout: self.output(), stderr: String::new() }
    }

    /// A figure in kilobytes from `/proc`, such as `VmRSS`.
    pub fn memory(&self, name: &str) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        status.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().nth(1)?.parse().ok()).unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let output = self.output();
            let lines: Vec<_> = output.lines().collect();
            eprintln!(
                "--- the last output of process {}\n{}",
                self.child.id(),
                lines[lines.len().saturating_sub(25)..].join("\n")
            );
        }
    }
}

/// Looks without sending any signal, since the id may have passed to a stranger.
pub fn is_alive(pid: u32) -> bool {
    let state = Command::new("ps").args(["-o", "state=", "-p", &pid.to_string()]).run().stdout;
    !state.trim().is_empty() && !state.trim().starts_with('Z')
}
