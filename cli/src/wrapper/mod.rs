//! `stackturn up` and its like: Pulumi itself, with the build before it and the lock around it.

mod arguments;
mod foreground;
mod reported;

use std::time::SystemTime;

use anyhow::Result;
use arguments::Invocation;
pub use arguments::separate;
use foreground::Foreground;
use reported::Reported;
use stackturn_core::{Problem, report::PendingOperation};
use stackturn_lock::{Lock, Permit, Waiting};
use stackturn_pipeline::deploy::{NativeWait, PulumiStack, Settled, settled};
use tokio::time::Instant;

use crate::{args::Wrapped, laptop::Reporter, local::Local, terminal::note};

pub async fn run(verb: Option<&str>, wrapped: Wrapped) -> Result<u8> {
    let mut arguments: Vec<String> = verb.map(str::to_owned).into_iter().chain(wrapped.arguments.clone()).collect();
    let invocation = Invocation::read(&arguments);
    let foreground = Foreground::new()?;
    if !invocation.runs_program() && !invocation.needs_lock() {
        return Ok(foreground.run(&arguments, stackturn_pipeline::environment::own(), None).await?.code);
    }
    let mut local = Local::open(&invocation.place, Local::to_stderr(), foreground.stop.clone())?;
    let build = async |stack: &str| {
        if invocation.runs_program() && !wrapped.no_build {
            local.build(&local.plan(stack)?.1).await
        } else {
            Ok(local.pulumi.runner.clone())
        }
    };
    // Looking the stack up changes nothing, so it shares the build's time unless the rules depend on its name.
    let (identity, runner) = match invocation.place.stack.as_deref().or((!local.has_rules()).then_some("")) {
        Some(stack) => tokio::try_join!(local.identify(), build(stack))?,
        None => {
            let identity = local.identify().await?;
            let runner = build(&identity.qualified).await?;
            (identity, runner)
        }
    };
    local.pulumi.runner = runner;
    local.pulumi.stack.clone_from(&identity.qualified);
    // Someone may select another stack while we wait. What runs must be what was locked.
    if invocation.place.stack.is_none() {
        local.pulumi.runner.env.insert("PULUMI_STACK".into(), identity.qualified.clone());
        if invocation.runs_program() {
            arguments.insert(
                arguments.iter().position(|word| word == "--").unwrap_or(arguments.len()),
                format!("--stack={}", identity.qualified),
            );
        }
    }
    if !invocation.needs_lock() {
        let (ran, state) =
            tokio::join!(foreground.run(&arguments, local.pulumi.runner.env.clone(), None), local.pulumi.inspect());
        if let Some(state) = state.ok().filter(|state| !state.pending.is_empty()) {
            note(format_args!("warning: unless an update is running now, {}", unsettled(&state.pending)));
        }
        return Ok(ran?.code);
    }
    let mut reported = None;
    if let Some(reporter) = Reporter::new(&wrapped.reporting, &wrapped.locking, &local, &identity, Local::to_stderr()) {
        let mut reporters =
            Vec::from_iter(invocation.destination.as_ref().map(|name| reporter.for_destination(name)).transpose()?);
        reporters.insert(0, reporter);
        reported = Some(Reported::ask(reporters, wrapped.reporting.overrule, &foreground.stop).await?);
    }
    let lock = local.lock(&identity, &wrapped.locking).await?;
    let holder = stackturn_pipeline::holder(None, format!("{} of {}", invocation.command(), identity.qualified));
    let deadline = Instant::now() + wrapped.lock_timeout;
    let on_wait = |waiting: &Waiting| note(format_args!("Waiting: {waiting}"));
    let lease = lock.acquire(holder, &SystemTime::now, wrapped.lock_timeout, &foreground.stop, &on_wait).await?;
    let locked = Locked { local: &local, foreground: &foreground, lock: &lock, arguments: &arguments, deadline };
    let command = invocation.command();
    let run = async |permit| {
        let change = locked.run(permit, matches!(command, "up" | "watch"));
        match &reported {
            Some(reported) => reported.around(&local.pulumi, command, change).await,
            None => change.await,
        }
    };
    lease.hold(run).await
}

struct Locked<'a> {
    local: &'a Local,
    foreground: &'a Foreground,
    lock: &'a Lock,
    arguments: &'a [String],
    deadline: Instant,
}

impl Locked<'_> {
    async fn run(&self, permit: Permit, creates: bool) -> Result<u8> {
        let pulumi = &self.local.pulumi;
        let comment = std::sync::Once::new();
        loop {
            let state = if creates { Some(settled(pulumi, self.lock, &permit).await?) } else { None };
            let locks = match state {
                Some(Settled::No(pending)) => return Err(unsettled(&pending).into()),
                Some(Settled::Busy(locks)) => locks,
                Some(Settled::Yes(_)) | None => {
                    let ran = self.foreground.run(self.arguments, pulumi.runner.env.clone(), Some(&permit)).await?;
                    match ran.locked_by {
                        Some(locks) => locks,
                        None if ran.code != 0 && !permit.is_valid() => {
                            note(
                                "error: the lock was lost or revoked, so Pulumi was stopped\nhint: Run `stackturn recover`, then try again.",
                            );
                            return Ok(ran.code);
                        }
                        None => return Ok(ran.code),
                    }
                }
            };
            let on_wait = |text: &str| comment.call_once(|| note(format_args!("Waiting: {text}")));
            let cancel = &self.foreground.stop;
            let wait = NativeWait { pulumi, lock: self.lock, permit: &permit, deadline: self.deadline, cancel };
            wait.until_free(locks, &on_wait).await?;
        }
    }
}

pub fn unsettled(pending: &[PendingOperation]) -> Problem {
    let list: String = pending.iter().map(|pending| format!("\n  {pending}")).collect();
    Problem::new(
        format!("an earlier update was interrupted, and these operations are still pending:{list}"),
        "Run `stackturn recover`. Until then `up` could create a resource twice.",
    )
}
