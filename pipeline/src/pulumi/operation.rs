//! One engine operation, with its events read from a pipe so that the raw log never touches a disk.

use stackturn_core::{changes::kind_and_name, text::quoted};
use std::sync::atomic::Ordering;

use anyhow::{Context, Result};
use nix::sys::stat::Mode;
use stackturn_core::{
    events::{EventReader, MAX_EVENT},
    plugin::Plugin,
    redact::Lines,
    stored_secrets::hide_stored_values,
};
use stackturn_lock::{Permit, random_id};
use tokio::{io::AsyncReadExt, net::unix::pipe, sync::MutexGuard};

use super::{NativeLock, Pulumi, error_text, stored_secrets::Knowledge};
use crate::{
    build::TRANSPILE_ONLY,
    deploy::Pass,
    runner::{Call, Finished},
};

/// Pulumi's exit code when a provider is still waiting, and nothing has failed.
const STILL_WAITING: i32 = 10;
const INCOMPLETE: &str = "Pulumi succeeded, but its event log was incomplete, so its changes are not known.";

/// Provider errors arrive as events, but a wrong passphrase or a locked stack only on stderr.
fn into_pass(finished: &Finished, events: EventReader) -> Pass {
    let code = finished.exit.code;
    let stderr = error_text(finished);
    if code != 0
        && !events.started()
        && let Some(locks) = NativeLock::in_error(&stderr)
    {
        return Pass::Locked(locks);
    }
    let complete = events.complete();
    let mut report = events.finish(code != 0);
    if code == 0 && complete {
        report.errors.clear();
        return Pass::Done(report);
    }
    if code == STILL_WAITING {
        report.is_awaited = true;
        let names: Vec<_> = report.failed_resources.iter().map(|urn| kind_and_name(urn).1).collect();
        report.errors.insert(0, format!("A provider is still waiting for {}", quoted(&names)));
    }
    if !stderr.is_empty() {
        report.errors.push(stderr);
    }
    if code == 0 {
        report.errors.push(INCOMPLETE.into());
    } else if report.errors.is_empty() {
        report.errors.push(format!("Pulumi exited with code {code}.\n{}", finished.output.text()));
    }
    Pass::Failed(report)
}

impl Pulumi {
    pub(super) async fn operate(&self, verb: &[&str], extra: &[String], permit: Option<&Permit>) -> Result<Pass> {
        self.runner.say(&format!("==> pulumi {}", verb.join(" ")));
        let mut opening = Some(self.opening.lock().await);
        let (mut finished, mut events) = self.with_events(verb, extra, permit, &mut opening).await?;
        if self.created_missing_stack(&finished).await? {
            (finished, events) = self.with_events(verb, extra, permit, &mut opening).await?;
        }
        // Who may overrule our own packs is for Stackturn to say.
        if verb == ["preview"] && !self.packs.is_empty() && events.has_only_broken_policy() {
            finished.exit.code = 0;
        }
        // With only protected resources left, Pulumi succeeds without starting its engine.
        let spares_protected = extra.iter().any(|flag| flag == "--exclude-protected=true");
        if spares_protected && finished.exit.code == 0 && !events.started() {
            return Ok(Pass::Done(Default::default()));
        }
        let mut pass = into_pass(&finished, events);
        if let Pass::Done(report) | Pass::Failed(report) = &mut pass {
            report.warnings.splice(..0, self.runner.warnings.iter().cloned());
            drop(opening);
            if !self.has_masked_stored_secrets().await {
                hide_stored_values(report, verb[0] == "refresh");
            }
        }
        Ok(pass)
    }

    /// A call that may take Pulumi's own lock, and so may leave it behind if it is killed.
    pub(super) async fn run_locking(&self, call: Call<'_>, permit: Option<&Permit>) -> Result<Finished> {
        let started = |pid| {
            if let Some(permit) = permit {
                permit.pulumi_started(pid);
            }
        };
        let finished = self.runner.run(Call { permit, started: Some(&started), ..call }).await?;
        if let Some(permit) = permit
            && finished.exit.killed
        {
            permit.pulumi_killed();
        }
        Ok(finished)
    }

    fn note_plugin(&self, event: &[u8]) {
        // Every step names its provider, so this looks for the step's own type before it parses anything.
        if !String::from_utf8_lossy(event).contains(r#""type":"pulumi:providers:"#) {
            return;
        }
        let event: serde_json::Value = serde_json::from_slice(event).unwrap_or_default();
        if let Some(plugin) = Plugin::of_provider(&event["resourcePreEvent"]["metadata"]["new"]) {
            self.plugins.send_modify(|plugins| _ = plugins.insert(plugin));
        }
    }

    async fn with_events(
        &self,
        verb: &[&str],
        extra: &[String],
        permit: Option<&Permit>,
        opening: &mut Option<MutexGuard<'_, ()>>,
    ) -> Result<(Finished, EventReader)> {
        let fifo = self.runner.scratch(&format!("events-{}", random_id()));
        nix::unistd::mkfifo(&fifo, Mode::S_IRUSR | Mode::S_IWUSR).context("cannot make a pipe for Pulumi's events")?;
        self.runner.hand_over(&fifo)?;
        let mut receiver = pipe::OpenOptions::new().open_receiver(&fifo)?;
        // Our own write end keeps the pipe open until Pulumi has ended, whether or not it ever opens the log.
        let held_open = pipe::OpenOptions::new().open_sender(&fifo)?;

        let mut call = Call { capture: false, pipe: Some(fifo.clone()), ..self.call(verb) };
        call.env.push(("PULUMI_DEBUG_COMMANDS", "true".into()));
        if self.skips_type_check.load(Ordering::Relaxed) {
            call.env.push((TRANSPILE_ONLY, "true".into()));
        }
        call.command.push(format!("--event-log={}", fifo.display()));
        call.command.extend(self.config_file_flag());
        call.command.extend(self.targets.iter().map(|urn| format!("--target={urn}")).chain(extra.iter().cloned()));
        if self.stored_secrets.knowledge == Knowledge::Some {
            call.command.push("--suppress-outputs".into());
        }
        let run = async {
            let finished = self.run_locking(call, permit).await;
            drop(held_open);
            finished
        };
        let read = async {
            let mut redactor = self.runner.redactor.subscribe();
            let mut events = EventReader::new(redactor.borrow_and_update().clone());
            let mut lines = Lines::new(MAX_EVENT);
            let mut buffer = vec![0; 64 * 1024];
            while let Ok(length @ 1..) = receiver.read(&mut buffer).await {
                *opening = None;
                if redactor.has_changed().unwrap_or(false) {
                    events.set_redactor(redactor.borrow_and_update().clone());
                }
                lines.push(&buffer[..length], |line| {
                    self.note_plugin(line);
                    events.push(line);
                });
                tokio::task::yield_now().await;
            }
            lines.finish(|line| events.push(line));
            events
        };
        let (finished, events) = tokio::join!(run, read);
        let _ = std::fs::remove_file(fifo);
        Ok((finished?, events))
    }
}
