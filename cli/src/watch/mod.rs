//! `stackturn watch`: on every save, build, lock, update and release.

mod files;
pub(crate) mod sources;
mod stream;

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::Result;
use futures::{FutureExt, future::OptionFuture};
use serde_json::Value;
use stackturn_core::{
    changes::{ChangeSet, kind_and_name},
    events::values::stack_outputs,
    guard::Guard,
    rules::review::Review,
    run::{Consent, Op, Options, Outcome, RunKind},
    short_stack_name,
};
use stackturn_lock::Lock;
use stackturn_pipeline::{
    deploy::{Conclusion, Deploy},
    pulumi::Pulumi,
};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::{
    args::Watch,
    laptop::{Change, Reporter},
    local::Local,
    recover::AtTerminal,
    terminal,
    wrapper::unsettled,
};
use sources::Sources;
use stream::Stream;

const HELP: &str = "\
up           update now
pause        stop updating on saves; resume starts again
outputs      the stack's outputs
tree         the stack's resources
logs FILTER  show only runtime logs that hold FILTER; logs alone shows all
quit         stop, as Ctrl-C does";

struct Session {
    arguments: Watch,
    local: Local,
    lock: Lock,
    stream: Arc<Stream>,
    reporter: Option<Reporter>,
}

/// What an update has stopped at, until the user types `yes`.
enum Question {
    Guarded(ChangeSet),
    Objections(Vec<String>),
}

/// What is waiting to happen.
#[derive(Default)]
struct Agenda {
    update: bool,
    saved: bool,
    paused: bool,
    asked: Option<Question>,
    /// The guarded changes that the user has allowed for the next update.
    confirmed: Option<ChangeSet>,
    /// The server's objections that the user has overruled for this session.
    overruled: Vec<String>,
}

pub async fn run(arguments: Watch) -> Result<u8> {
    let (stop, abort) = terminal::on_signals()?;
    let stream = Stream::new(arguments.max_lines);
    let mut local = Local::open(&arguments.place, stream.sink("build"), stop.clone())?;
    let identity = local.identify().await?;
    local.pulumi.stack.clone_from(&identity.qualified);
    let lock = local.lock(&identity, &arguments.locking).await?;
    let mut saves =
        files::watch(local.pulumi.runner.root.clone(), local.project.clone(), local.plan(&identity.qualified)?.0)?;
    let reporter = Reporter::new(&arguments.reporting, &arguments.locking, &local, &identity, stream.sink("watch"));
    let session = Session { arguments, local, lock, stream: stream.clone(), reporter };
    stream.say("watch", &format!("Watching {}. Type help for the commands.", identity.qualified));

    let mut agenda = Agenda { update: true, ..Agenda::default() };
    let mut sources = Sources::new();
    let mut state = session.local.pulumi.export().await?;
    let mut typed = BufReader::new(tokio::io::stdin()).lines();
    let mut second = tokio::time::interval(Duration::from_secs(1));
    let mut update = None;
    let mut has_input = true;
    let follow = |sources: &mut Sources, state: &Value| {
        sources.follow(
            &session.arguments,
            &session.local.pulumi.runner,
            &session.local.project.dir,
            &identity.qualified,
            state,
            &stream,
        );
    };
    follow(&mut sources, &state);
    while !stop.is_cancelled() || update.is_some() {
        if update.is_none() && (agenda.update || (agenda.saved && !agenda.paused)) {
            agenda.update = false;
            agenda.saved = false;
            agenda.asked = None;
            update = Some(session.update(agenda.confirmed.take(), agenda.overruled.clone()).boxed_local());
        }
        tokio::select! {
            Some((asked, new_state)) = OptionFuture::from(update.as_mut()) => {
                update = None;
                agenda.asked = asked;
                state = new_state.unwrap_or(state);
                follow(&mut sources, &state);
            }
            Ok(()) = saves.changed() => {
                agenda.saved = true;
                stream.say("watch", &format!("{} changed", *saves.borrow_and_update()));
            }
            line = typed.next_line(), if has_input => match line {
                Ok(Some(line)) if matches!(line.trim(), "quit" | "exit") => stop.cancel(),
                Ok(Some(line)) => stream.say("watch", &agenda.obey(line.trim(), &state, &stream)),
                _ => has_input = false,
            },
            _ = second.tick() => stream.count_dropped(),
            () = stop.cancelled(), if update.is_none() => {}
            // The supervisor sweeps up after us, and the lock lapses.
            () = abort.cancelled() => return Ok(130),
        }
    }
    sources.tasks.close();
    sources.tasks.wait().await;
    Ok(0)
}

impl Agenda {
    fn obey(&mut self, line: &str, state: &Value, stream: &Stream) -> String {
        match line.split_once(' ').unwrap_or((line, "")) {
            ("", _) => String::new(),
            ("help", _) => HELP.into(),
            ("up", _) => {
                self.update = true;
                String::new()
            }
            ("yes", _) if self.asked.is_some() => {
                match self.asked.take() {
                    Some(Question::Guarded(changes)) => self.confirmed = Some(changes),
                    Some(Question::Objections(objections)) => self.overruled.extend(objections),
                    None => {}
                }
                self.update = true;
                String::new()
            }
            (word @ ("pause" | "resume"), _) => {
                self.paused = word == "pause";
                if self.paused { "Paused. Saves wait for resume." } else { "Resumed." }.into()
            }
            ("outputs", _) => format!("{:#}", stack_outputs(state)),
            ("tree", _) => tree(state),
            ("logs", filter) => {
                stream.set_filter(filter.trim());
                if filter.is_empty() { "Showing all logs.".into() } else { format!("Showing only logs with {filter}.") }
            }
            (other, _) => format!("{other} is not a command here. Type help."),
        }
    }
}

fn tree(state: &Value) -> String {
    let resources = state["deployment"]["resources"].as_array().map_or(&[][..], Vec::as_slice);
    let below = |parent: &Value, depth: usize| {
        resources
            .iter()
            .rev()
            .filter(|resource| resource["parent"] == *parent)
            .map(|resource| (resource, depth))
            .collect::<Vec<_>>()
    };
    let mut text = String::new();
    let mut stack = below(&Value::Null, 0);
    while let Some((resource, depth)) = stack.pop().filter(|(_, depth)| *depth < 100) {
        let (kind, name) = kind_and_name(resource["urn"].as_str().unwrap_or_default());
        text += &format!("{}{name} ({kind})\n", "  ".repeat(depth));
        stack.extend(below(&resource["urn"], depth + 1));
    }
    if text.is_empty() { "The stack has no resources.".into() } else { text }
}

impl Session {
    /// Returns what it stopped at, and the new state.
    async fn update(&self, confirmed: Option<ChangeSet>, overruled: Vec<String>) -> (Option<Question>, Option<Value>) {
        let objections = OptionFuture::from(self.reporter.as_ref().map(Reporter::objections)).await.unwrap_or_default();
        if objections.iter().any(|objection| !overruled.contains(objection)) {
            self.stream.say("watch", &objections.join("\n"));
            if !self.arguments.reporting.overrule {
                self.stream.say("watch", "Type yes to go ahead anyway.");
                return (Some(Question::Objections(objections)), None);
            }
        }
        self.stream.say("watch", "Building.");
        let checkout = self.reporter.as_ref().map(Reporter::checkout);
        let Conclusion { outcome, message, report } =
            self.deploy(confirmed).await.unwrap_or_else(|error| Conclusion::from_error(&error));
        if let Some((reporter, checkout)) = self.reporter.as_ref().zip(checkout)
            && (outcome == Outcome::Interrupted || (report.applied && report.has_changes()))
        {
            let counts = report.counts();
            let change = Change { command: "stackturn watch", op: Op::Up, outcome, counts, overruled: &objections };
            reporter.report(checkout, change).await;
        }
        let state = if report.applied { self.local.pulumi.export().await.ok() } else { None };
        let text = match outcome {
            Outcome::Succeeded => format!("Updated: {}.", report.describe()),
            Outcome::Held => format!("{message}\nType yes to go ahead, or save another change."),
            _ if !report.pending.is_empty() => format!("Update failed: {}", unsettled(&report.pending)),
            _ if report.errors.is_empty() => format!("Update failed: {message}"),
            _ => format!("Update failed: {}", report.errors.join("\n")),
        };
        self.stream.say("watch", &text);
        ((outcome == Outcome::Held).then(|| Question::Guarded(ChangeSet::of(&report.changes))), state)
    }

    async fn deploy(&self, confirmed: Option<ChangeSet>) -> Result<Conclusion> {
        let local = &self.local;
        let stack = &self.local.pulumi.stack;
        let (settings, plan) = local.plan(stack)?;
        let mut pulumi = Pulumi::new(local.build(&plan).await?, &local.project.dir, stack);
        pulumi.runner.log = self.stream.sink("pulumi");
        // Pulumi may rewrite the stack file, which would look like a save.
        pulumi.copy_config(&local.project.stack_file(short_stack_name(stack))).await?;
        let deploy = Deploy {
            kind: &RunKind::Deploy(Consent::default()),
            pulumi: &pulumi,
            observer: &AtTerminal { state_copies: None, log: self.stream.sink("watch") },
            lock: &self.lock,
            holder: stackturn_pipeline::holder(None, format!("watch of {stack}")),
            clock: &SystemTime::now,
            patience: self.arguments.lock_timeout,
            cancel: &pulumi.runner.cancel,
            review: Some(Review { confirmed, ..Review::new(Guard::new(&settings.guard)) }),
            options: &Options::default(),
        };
        deploy.run().await
    }
}
