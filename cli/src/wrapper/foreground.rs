//! Runs Pulumi on the user's terminal.
//!
//! In the foreground of a terminal Pulumi shares our process group, so prompts, Ctrl-C and Ctrl-Z reach it directly
//! and we only stay out of the way. Anywhere else it has a session of its own, and we pass each SIGINT on.

use std::{
    collections::BTreeMap,
    io::Write,
    process::Stdio,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use anyhow::{Context, Result};
use nix::unistd::{getpgrp, tcgetpgrp};
use stackturn_lock::Permit;
use stackturn_pipeline::{
    pulumi::NativeLock,
    supervisor::{self, Interrupter, Spec, Streams},
};
use tokio::{
    io::AsyncReadExt,
    process::ChildStderr,
    signal::unix::{SignalKind, signal},
};
use tokio_util::sync::CancellationToken;

pub struct Foreground {
    /// Cancelled by a signal that Pulumi does not get itself.
    pub stop: CancellationToken,
    /// Our process group, while it has the terminal.
    group: Option<i32>,
    running: Arc<Mutex<Option<Interrupter>>>,
}

pub struct Ran {
    pub code: u8,
    /// It did nothing, because of Pulumi's own lock.
    pub locked_by: Option<Vec<NativeLock>>,
}

impl Foreground {
    pub fn new() -> Result<Self> {
        let terminal = std::fs::File::open("/dev/tty").ok();
        let group = terminal
            .and_then(|terminal| tcgetpgrp(terminal).ok())
            .filter(|group| *group == getpgrp())
            .map(|group| group.as_raw());
        let this = Self { stop: CancellationToken::new(), group, running: Arc::default() };
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let mut hangup = signal(SignalKind::hangup())?;
        let stop = this.stop.clone();
        let running = this.running.clone();
        tokio::spawn(async move {
            loop {
                let interrupted = tokio::select! { _ = interrupt.recv() => true, _ = terminate.recv() => false, _ = hangup.recv() => false };
                match &*running.lock().unwrap_or_else(PoisonError::into_inner) {
                    Some(_) if interrupted && group.is_some() => {}
                    Some(pulumi) if interrupted => {
                        let _ = pulumi.send(());
                    }
                    _ => stop.cancel(),
                }
            }
        });
        Ok(this)
    }

    pub async fn run(
        &self,
        arguments: &[String],
        env: BTreeMap<String, String>,
        permit: Option<&Permit>,
    ) -> Result<Ran> {
        anyhow::ensure!(!self.stop.is_cancelled(), "stopped");
        let command = [&["pulumi".to_owned()], arguments].concat();
        let spec = Spec {
            command,
            dir: ".".into(),
            env,
            group: self.group,
            grace: Duration::from_secs(120),
            ..Spec::default()
        };
        // Pulumi decides on prompts and colours by stdin and stdout alone.
        let stderr = if permit.is_some() { Stdio::piped() } else { Stdio::inherit() };
        let streams = Streams { stdin: Stdio::inherit(), stdout: Stdio::inherit(), stderr };
        let mut running = supervisor::start(&std::env::current_exe()?, spec, streams, permit).await?;
        *self.running.lock().unwrap_or_else(PoisonError::into_inner) = Some(running.interrupter());
        if let Some(permit) = permit {
            permit.pulumi_started(running.pid);
        }
        let stderr = running.process.stderr.take();
        let (exit, conflict) = tokio::join!(running.wait(&self.stop), pass_on(stderr));
        *self.running.lock().unwrap_or_else(PoisonError::into_inner) = None;
        let exit = exit.context("lost track of Pulumi")?;
        if exit.killed
            && let Some(permit) = permit
        {
            permit.pulumi_killed();
        }
        Ok(Ran { code: exit.code as u8, locked_by: NativeLock::in_error(&conflict).filter(|_| exit.code != 0) })
    }
}

/// Copies Pulumi's stderr to ours, but keeps back its complaint about a lock, which we are going to wait for.
async fn pass_on(stderr: Option<ChildStderr>) -> String {
    let Some(mut stderr) = stderr else { return String::new() };
    let mut buffer = vec![0; 16 * 1024];
    let mut conflict = String::new();
    while let Ok(length @ 1..) = stderr.read(&mut buffer).await {
        let text = String::from_utf8_lossy(&buffer[..length]);
        if conflict.len() < buffer.len() && (!conflict.is_empty() || NativeLock::in_error(&text).is_some()) {
            conflict += &text;
        } else {
            let _ = std::io::stderr().write_all(&buffer[..length]);
        }
    }
    conflict
}
