//! The supervisor's own process.

use std::{
    collections::HashSet,
    fs::{File, OpenOptions},
    io::{BufRead, BufReader, Read, Write},
    os::{
        fd::AsFd,
        unix::{
            fs::{FileTypeExt, OpenOptionsExt, fchown},
            net::UnixStream,
            process::CommandExt,
        },
    },
    path::Path,
    process::Command,
    sync::mpsc::{self, Receiver, RecvTimeoutError},
    time::Duration,
};

use anyhow::{Result, bail};
use nix::{
    errno::Errno,
    fcntl::OFlag,
    sys::{
        resource::{UsageWho, getrusage},
        signal::{SigSet, Signal, kill},
        stat::{Mode, umask},
        wait::{WaitPidFlag, WaitStatus, waitpid},
    },
    unistd::{Pid, setgid, setpgid, setsid, setuid},
};
use stackturn_workspace::{Account, FileLock};

use super::{Deadlines, Exit, Order, Spec, Update, processes, uptime};
use crate::isolation::{confine, open_passages};

const TICK: Duration = Duration::from_millis(10);
const SAMPLE: Duration = Duration::from_millis(100);
/// Without a subreaper, descendants must be noted before their parents die.
const ADOPTS_ORPHANS: bool = cfg!(target_os = "linux");

/// Runs one child as the parent at `socket` orders.
pub fn main(socket: &Path) -> Result<()> {
    let mut parent = UnixStream::connect(socket)?;
    // The socket is in a folder that a sandboxed program may be able to write.
    #[cfg(target_os = "linux")]
    {
        let peer = nix::sys::socket::getsockopt(&parent, nix::sys::socket::sockopt::PeerCredentials)?;
        anyhow::ensure!(peer.pid() == nix::unistd::getppid().as_raw(), "the socket is not the parent's");
    }
    let mut lines =
        BufReader::new(parent.try_clone()?).lines().map_while(|line| serde_json::from_str(&line.ok()?).ok());
    let Some(Order::Start(spec, deadlines)) = lines.next() else { bail!("the parent sent no command") };
    let mut tell = |updates: Update| drop(writeln!(parent, "{}", serde_json::json!(updates)));
    let open = |path| OpenOptions::new().read(true).custom_flags(OFlag::O_NONBLOCK.bits()).open(path).ok();
    let pipes: Vec<File> = spec.pipes.iter().filter_map(open).collect();
    let held = spec.confinement.holds.iter().map(|path| FileLock::shared(path)).collect::<Result<Vec<_>>>()?;
    let child = match launch(&spec, deadlines) {
        Ok(child) => child,
        Err(error) => {
            let why = error.to_string();
            let is_from_system =
                error.downcast_ref::<std::io::Error>().is_some_and(|error| error.raw_os_error().is_some());
            tell(if is_from_system { Update::CouldNotRun(why) } else { Update::CouldNotStart(why) });
            return Ok(());
        }
    };
    // A service manager signals every process of a unit. Only the parent decides what that means for the child.
    SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGTSTP]).thread_block()?;
    tell(Update::Started(child));
    let (sender, orders) = mpsc::channel();
    std::thread::spawn(move || lines.all(|order| sender.send(order).is_ok()));
    let mut watch = Watch {
        child: Pid::from_raw(child as i32),
        spec: *spec,
        deadlines,
        stopping: None,
        known: HashSet::new(),
        exit: Exit::default(),
    };
    watch.until_exit(&orders, &pipes);
    watch.sweep();
    drop(held);
    tell(Update::Ended(watch.exit));
    Ok(())
}

fn launch(spec: &Spec, deadlines: Option<Deadlines>) -> Result<u32> {
    // Out of the parent's group, so that what freezes or kills that group spares us.
    match spec.group {
        Some(_) => setpgid(Pid::from_raw(0), Pid::from_raw(0))?,
        None => {
            setsid()?;
        }
    }
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_child_subreaper(true)?;
    let Some((program, arguments)) = spec.command.split_first() else { bail!("the command is empty") };
    let mut command = Command::new(program);
    command.args(arguments).env_clear().envs(&spec.env).process_group(spec.group.unwrap_or(0));
    match spec.confinement.user {
        Some(user) => run_as(&mut command, spec, user)?,
        None => _ = command.current_dir(&spec.dir),
    }
    if let Some(rules) = &spec.confinement.sandbox {
        confine(&mut command, rules)?;
    }
    if deadlines.is_some_and(|deadlines| uptime() >= deadlines.stop_at) {
        bail!("the lock was lost");
    }
    Ok(command.spawn()?.id())
}

#[allow(unsafe_code, reason = "the standard library cannot give a child a second group")]
fn run_as(command: &mut Command, spec: &Spec, user: Account) -> Result<()> {
    open_passages(&spec.confinement.passages, user)?;
    // Scripts write to `/dev/stderr`, which opens the pipe anew.
    for stream in [std::io::stdin().as_fd(), std::io::stdout().as_fd(), std::io::stderr().as_fd()] {
        if File::from(stream.try_clone_to_owned()?).metadata()?.file_type().is_fifo() {
            fchown(stream, Some(user.uid), Some(user.gid))?;
        }
    }
    let groups = Vec::from_iter(spec.confinement.state_group);
    if !groups.is_empty() {
        umask(Mode::S_IWOTH);
    }
    let dir = spec.dir.clone();
    let switch = move || {
        // SAFETY: the pointer is to that many group ids. `nix` has this call only on some systems.
        Errno::result(unsafe { nix::libc::setgroups(groups.len() as _, groups.as_ptr()) })?;
        setgid(user.gid.into())?;
        setuid(user.uid.into())?;
        std::env::set_current_dir(&dir)
    };
    // SAFETY: the process has one thread, so the child finds no lock held.
    unsafe { command.pre_exec(switch) };
    Ok(())
}

struct Watch {
    child: Pid,
    spec: Spec,
    deadlines: Option<Deadlines>,
    /// When the one SIGINT of a stop was sent.
    stopping: Option<Duration>,
    known: HashSet<i32>,
    exit: Exit,
}

impl Watch {
    fn until_exit(&mut self, orders: &Receiver<Order>, pipes: &[File]) {
        let mut sampled = Duration::ZERO;
        while !self.reap() {
            match orders.recv_timeout(TICK) {
                Ok(Order::Renew(deadlines)) => self.deadlines = Some(deadlines),
                Ok(Order::Interrupt) => {
                    let _ = kill(self.child, Signal::SIGINT);
                }
                Ok(Order::Stop) => self.stop(),
                Ok(Order::Start(..)) | Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    self.stop();
                    for pipe in pipes {
                        _ = std::io::copy(&mut pipe.take(1 << 20), &mut std::io::sink());
                    }
                    std::thread::sleep(TICK);
                }
            }
            let now = uptime();
            if self.deadlines.is_some_and(|deadlines| now >= deadlines.stop_at) {
                self.exit.lapsed = true;
                self.stop();
            }
            if now >= sampled + SAMPLE && (self.spec.memory_limit.is_some() || !ADOPTS_ORPHANS) {
                sampled = now;
                self.sample();
            }
            let overdue = self.deadlines.is_some_and(|deadlines| now >= deadlines.kill_at)
                || self.stopping.is_some_and(|since| now >= since + self.spec.grace);
            if overdue || self.exit.out_of_memory {
                self.kill_all();
            }
        }
    }

    /// Pulumi takes a second SIGINT as an order to abandon what is in flight, so there is only ever one.
    fn stop(&mut self) {
        if self.stopping.is_none() {
            self.stopping = Some(uptime());
            // A shell does not pass the signal on, so its whole group gets it, as from a terminal.
            let target = if self.spec.group.is_none() { Pid::from_raw(-self.child.as_raw()) } else { self.child };
            let _ = kill(target, Signal::SIGINT);
        }
    }

    /// Collects every child that has ended, adopted ones too. True if the one that we started is among them.
    fn reap(&mut self) -> bool {
        let mut ended = false;
        loop {
            let (pid, code, killed) = match waitpid(None, Some(WaitPidFlag::WNOHANG)) {
                Ok(WaitStatus::Exited(pid, code)) => (pid, code, false),
                Ok(WaitStatus::Signaled(pid, signal, _)) => (pid, 128 + signal as i32, true),
                _ => return ended,
            };
            if pid == self.child {
                self.exit.code = code;
                self.exit.killed = killed;
                ended = true;
            }
        }
    }

    fn sample(&mut self) {
        let family = processes::family(Pid::this().as_raw(), &self.known);
        if !ADOPTS_ORPHANS {
            self.known = family.iter().map(|process| process.pid).collect();
        }
        let total = family.iter().map(|process| process.resident).sum();
        self.exit.peak = self.exit.peak.max(total);
        if !self.exit.out_of_memory && self.spec.memory_limit.is_some_and(|limit| total > limit) {
            self.exit.out_of_memory = true;
            let largest = family.iter().max_by_key(|process| process.resident);
            self.exit.culprit = largest.map(|process| processes::arguments(process.pid)).unwrap_or_default();
        }
    }

    fn kill_all(&self) -> bool {
        processes::kill_family(Pid::this().as_raw(), &self.known)
    }

    /// Providers can outlive even a Pulumi that ended well.
    fn sweep(&mut self) {
        while !self.kill_all() {
            std::thread::sleep(Duration::from_millis(2));
            self.reap();
        }
        self.reap();
        let unit = if cfg!(target_os = "macos") { 1 } else { 1024 };
        self.exit.largest = getrusage(UsageWho::RUSAGE_CHILDREN).map_or(0, |usage| usage.max_rss() as u64 * unit);
        self.exit.peak = self.exit.peak.max(self.exit.largest);
    }
}
