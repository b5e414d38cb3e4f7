//! Runtime logs: commands that run for as long as the watch does, and are started again when they end.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde_json::Value;
use stackturn_core::changes::kind_and_name;
use stackturn_pipeline::runner::{Call, Runner, words};
use tokio::time::Instant;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::stream::Stream;
use crate::args::Watch;

/// What `pulumi logs` can read.
const LOGGED_TYPES: [&str; 3] =
    ["aws:lambda/function:Function", "aws:cloudwatch/logGroup:LogGroup", "gcp:cloudfunctions/function:Function"];
const WORKLOADS: [&str; 5] = ["Deployment", "StatefulSet", "DaemonSet", "Job", "Pod"];

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Source {
    label: String,
    command: Vec<String>,
    takes_since: bool,
    /// Changes when the resource does, so that the source starts over and finds the new pods.
    revision: String,
}

pub struct Sources {
    running: BTreeMap<Source, CancellationToken>,
    started: Option<Instant>,
    pub tasks: TaskTracker,
}

fn workload(resource: &Value, name: &str) -> Option<Source> {
    let kind = resource["type"]
        .as_str()?
        .strip_prefix("kubernetes:")?
        .rsplit(':')
        .next()
        .filter(|kind| WORKLOADS.contains(kind))?;
    let outputs = &resource["outputs"];
    let pods = match outputs["spec"]["selector"]["matchLabels"].as_object() {
        Some(labels) => format!(
            "--selector={}",
            labels
                .iter()
                .filter_map(|(key, value)| Some(format!("{key}={}", value.as_str()?)))
                .collect::<Vec<_>>()
                .join(",")
        ),
        None => format!("{}/{}", kind.to_lowercase(), outputs["metadata"]["name"].as_str()?),
    };
    let mut command = words([
        "kubectl",
        "logs",
        "--follow",
        "--prefix",
        "--all-containers",
        "--tail=-1",
        "--max-log-requests=50",
        &pods,
    ]);
    command.extend(outputs["metadata"]["namespace"].as_str().map(|namespace| format!("--namespace={namespace}")));
    Some(Source { label: name.to_owned(), command, takes_since: true, revision: resource["modified"].to_string() })
}

fn wanted(arguments: &Watch, stack: &str, state: &Value) -> Vec<Source> {
    let source = |label: &str, command, takes_since| Source {
        label: label.to_owned(),
        command,
        takes_since,
        revision: String::new(),
    };
    let mut all: Vec<_> =
        arguments.tail.iter().map(|(name, script)| source(name, words(["sh", "-c", script]), false)).collect();
    let logs = words(["pulumi", "logs", "--follow", "--non-interactive", &format!("--stack={stack}")]);
    for resource in state["deployment"]["resources"].as_array().into_iter().flatten() {
        let urn = resource["urn"].as_str().unwrap_or_default();
        let (kind, name) = kind_and_name(urn);
        match &arguments.resource {
            Some(glob) if !glob.is_match(name) && !glob.is_match(urn) => {}
            Some(_) if LOGGED_TYPES.contains(&kind) => {
                all.push(source(name, [logs.clone(), vec![format!("--resource={urn}")]].concat(), true))
            }
            None if LOGGED_TYPES.contains(&kind) => all.push(source("logs", logs.clone(), true)),
            _ => all.extend(workload(resource, name)),
        }
    }
    all
}

impl Sources {
    pub fn new() -> Self {
        Self { running: BTreeMap::new(), started: None, tasks: TaskTracker::new() }
    }

    /// Starts the sources that `state` calls for, and stops the others.
    pub fn follow(
        &mut self,
        arguments: &Watch,
        runner: &Runner,
        dir: &str,
        stack: &str,
        state: &Value,
        stream: &Arc<Stream>,
    ) {
        let wanted = wanted(arguments, stack, state);
        for (_, stop) in self.running.extract_if(.., |source, _| !wanted.contains(source)) {
            stop.cancel();
        }
        // A source that starts later goes back only to the last look, so that nothing is shown twice.
        let since = self
            .started
            .replace(Instant::now())
            .map_or(arguments.since, |last| last.elapsed().min(Duration::from_secs(60)));
        for source in wanted {
            self.running.entry(source.clone()).or_insert_with(|| {
                let mut runner = runner.clone();
                runner.log = stream.limited_sink(source.label.clone());
                runner.cancel = runner.cancel.child_token();
                let stop = runner.cancel.clone();
                self.tasks.spawn(keep_running(source, runner, dir.to_owned(), since, stream.clone()));
                stop
            });
        }
    }
}

async fn keep_running(source: Source, runner: Runner, dir: String, mut since: Duration, stream: Arc<Stream>) {
    let mut pause = Duration::from_secs(1);
    loop {
        let mut command = source.command.clone();
        let started = Instant::now();
        if source.takes_since {
            command.push(format!("--since={}s", since.as_secs().max(1)));
        }
        let ended = runner.run(Call { command, dir: &dir, ..Call::default() }).await;
        if runner.cancel.is_cancelled() {
            return;
        }
        pause = if started.elapsed().as_secs() > 30 { Duration::from_secs(1) } else { pause };
        let how = ended
            .map_or_else(|error| format!("{error:#}"), |finished| format!("it ended with code {}", finished.exit.code));
        stream.say(&source.label, &format!("{how}; starting it again in {}s", pause.as_secs()));
        runner.cancel.run_until_cancelled(tokio::time::sleep(pause)).await;
        since = pause;
        pause = (pause * 2).min(Duration::from_secs(60));
    }
}
