//! Scripts of what people do, played to the server and to the Action in paused time. Each gives a transcript with
//! every comment whole.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Write,
    sync::{Arc, Mutex},
    time::Duration,
};

use stackturn_action::context::Trigger;
use stackturn_core::CommitSha;
use stackturn_core::{
    config::Config,
    gates::{PullRequest, PullState, Stance},
    run::Cause,
};
use stackturn_engine::context::Engine;
use stackturn_github::{StatusState, webhook::Event};
use tokio::time::sleep;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{
    cluster::{Cluster, Process},
    git::CONFIG_FILE,
    in_paused_time, job,
    job::Job,
    judge,
    people::Edits,
    workload,
    world::Outside,
};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Door {
    Server,
    Action,
}

pub const BOTH: &[Door] = &[Door::Server, Door::Action];

/// Every conversation starts with these, and with their resources live.
const FILES: [(&str, &str); 7] = [
    ("app/dev", "app"),
    ("app/dev/web", "1"),
    ("app/prod", "app"),
    ("app/prod/web", "1"),
    ("app/prod/db", "1"),
    ("net/dev", "net"),
    ("net/dev/vpc", "1"),
];

pub struct Talk {
    pub door: Door,
    pub outside: Outside,
    /// The jobs that each event starts, side by side.
    pub workflow: Vec<Job>,
    cluster: Cluster,
    servers: Vec<Process>,
    _workers: Vec<Process>,
    /// The results of the jobs that have ended since the last step.
    jobs: Arc<Mutex<Vec<String>>>,
    transcript: String,
    /// What the transcript has of each comment and check.
    seen: BTreeMap<String, String>,
}

/// `rules` are the items of `stacks:` in `stackturn.yaml`, one a line.
pub fn config(rules: &str) -> String {
    format!("stacks: [{}]", rules.lines().collect::<Vec<_>>().join(","))
}

/// Plays the script at each door, and returns the transcripts.
pub fn play(doors: &[Door], rules: &str, script: impl AsyncFn(&mut Talk)) -> String {
    let mut transcripts = String::new();
    for door in doors {
        in_paused_time(async {
            let mut talk = Talk::new(*door, rules);
            script(&mut talk).await;
            writeln!(transcripts, "======== {door:?} ========\n{}", talk.transcript).unwrap();
        });
    }
    transcripts
}

impl Drop for Talk {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("======== {:?} ========\n{}", self.door, self.transcript);
        }
    }
}

impl Talk {
    fn new(door: Door, rules: &str) -> Self {
        let config = config(rules);
        Config::parse(CONFIG_FILE, &config).unwrap();
        let outside = Outside::new(0, &[&FILES[..], &[(CONFIG_FILE, &config)]].concat(), false, None);
        let cluster = Cluster::new(&outside);
        let mut servers = Vec::new();
        let mut workers = Vec::new();
        if door == Door::Server {
            servers.push(cluster.start_server(0));
            workers.extend(["one", "two"].map(|name| cluster.start_worker(name.into(), &["standard"])));
        }
        let (jobs, transcript, seen) = Default::default();
        Self {
            door,
            outside,
            workflow: vec![Job::default()],
            cluster,
            servers,
            _workers: workers,
            jobs,
            transcript,
            seen,
        }
    }

    pub fn stop_servers(&mut self) {
        self.servers.clear();
    }

    pub fn start_servers(&mut self, count: usize) {
        self.servers = (0..count).map(|number| self.cluster.start_server(number)).collect();
    }

    pub fn server(&self) -> Arc<Engine> {
        self.cluster.servers.lock().unwrap()[0].clone()
    }

    /// Notes a deed, sends its webhooks, and lets two minutes pass.
    pub async fn step(&mut self, deed: &str, events: Vec<Event>) {
        writeln!(self.transcript, "\n>>> {deed}").unwrap();
        for event in events {
            self.send(event);
        }
        self.pass_quietly().await;
        self.transcribe();
    }

    pub fn send(&self, event: Event) {
        match self.door {
            Door::Server => workload::deliver(&self.cluster, event),
            Door::Action => {
                if let Some(trigger) = job::trigger(&self.outside, event) {
                    self.start_jobs(&trigger);
                }
            }
        }
    }

    /// Two minutes, which the transcript leaves out.
    pub async fn pass_quietly(&self) {
        sleep(Duration::from_secs(120)).await;
    }

    fn start_jobs(&self, trigger: &Trigger) {
        let is_merged = |number| self.outside.state().github.pulls[number].merged_by.is_some();
        for job in self.workflow.clone() {
            // Of the example workflows, only that for review stacks needs to hear of a merge.
            if matches!(trigger, Trigger::Pull { number, .. } if is_merged(number)) && job.commands != "review" {
                continue;
            }
            let outside = self.outside.clone();
            let trigger = trigger.clone();
            let jobs = self.jobs.clone();
            tokio::spawn(async move {
                let result = job::run(&outside, &job, &trigger).await;
                jobs.lock().unwrap().push(format!("job: {result}"));
            });
        }
    }

    fn transcribe(&mut self) {
        let state = self.outside.state();
        let mut shown = Vec::new();
        for (number, comment) in &state.github.comments {
            let lines = comment.body.lines().filter(|line| !line.is_empty() && !line.starts_with("<!-- stackturn"));
            let text: Vec<_> = lines.map(|line| format!("    {line}")).collect();
            shown.push((format!("comment {} on #{number}:", comment.id + 1), format!("\n{}", text.join("\n"))));
        }
        for (issue, text) in &state.github.issues {
            let lines = text.body.lines().skip(1).filter(|line| !line.is_empty());
            let body: Vec<_> = lines.map(|line| format!("    {line}")).collect();
            let open = if text.is_open { "open" } else { "closed" };
            shown.push((format!("issue #{}:", issue.number), format!(" {}, {open}\n{}", text.title, body.join("\n"))));
        }
        for (commit, check) in &state.github.checks {
            let conclusion = check.conclusion.map_or("InProgress".into(), |conclusion| format!("{conclusion:?}"));
            shown.push((format!("check on {}:", commit.short()), format!(" {conclusion}, {}", check.title)));
        }
        for (commit, statuses) in &state.github.statuses {
            let last = statuses.last().unwrap();
            shown.push((format!("status on {}:", commit.short()), format!(" {:?}, {}", last.state, last.description)));
        }
        for (name, text) in shown {
            if self.seen.insert(name.clone(), text.clone()).as_ref() != Some(&text) {
                writeln!(self.transcript, "{name}{text}").unwrap();
            }
        }
        for line in self.jobs.lock().unwrap().drain(..) {
            writeln!(self.transcript, "{line}").unwrap();
        }
    }

    pub async fn open(&mut self, edits: Edits<'_>) -> u64 {
        self.open_as(edits, |_| ()).await
    }

    pub async fn open_as(&mut self, edits: Edits<'_>, adjust: impl FnOnce(&mut PullRequest)) -> u64 {
        let number = self.outside.open("main", edits);
        let event = self.outside.edit_pull(number, adjust);
        self.step(&format!("#{number} is opened with {edits:?}"), vec![event]).await;
        number
    }

    pub async fn push(&mut self, number: u64, edits: Edits<'_>) {
        self.step(&format!("#{number} gets {edits:?}"), vec![self.outside.push(number, edits)]).await;
    }

    pub async fn push_main(&mut self, edits: Edits<'_>) {
        self.step(&format!("main gets {edits:?}"), vec![self.outside.push_main(edits)]).await;
    }

    pub async fn say(&mut self, number: u64, who: &str, line: &str) {
        self.step(&format!("{who} on #{number}: {line}"), vec![self.outside.comment(number, who, line)]).await;
    }

    pub async fn review(&mut self, number: u64, who: &str, stance: Stance) {
        self.step(&format!("{who} on #{number}: {stance:?}"), vec![self.outside.review(number, who, stance)]).await;
    }

    pub async fn merge(&mut self, number: u64, who: &str) {
        self.step(&format!("{who} merges #{number}"), self.outside.merge(number, who)).await;
    }

    pub async fn edit(&mut self, number: u64, deed: &str, edit: impl FnOnce(&mut PullRequest)) {
        self.step(&format!("#{number} {deed}"), vec![self.outside.edit_pull(number, edit)]).await;
    }

    pub async fn close(&mut self, number: u64) {
        self.edit(number, "is closed", |pull| pull.state = PullState::Closed).await;
    }

    /// Lets time pass with no webhook. The workflow's schedule comes at its end.
    pub async fn wait(&mut self, minutes: u64) {
        sleep(Duration::from_secs(minutes * 60)).await;
        if self.door == Door::Action {
            self.start_jobs(&Trigger::Schedule);
        }
        self.step(&format!("{minutes} minutes pass"), Vec::new()).await;
    }

    /// The holder of the API's token deploys this commit.
    pub async fn submit_up(&mut self, stack: &str, commit: &CommitSha) {
        workload::submit_up(&self.cluster, stack, commit).await;
        self.step(&format!("{} is submitted for {stack}", commit.short()), Vec::new()).await;
    }

    /// Whether the backend has the stack.
    pub fn exists(&self, stack: &str) -> bool {
        self.outside.state().deployed.contains_key(stack)
    }

    /// In one push, as a merge queue does.
    pub async fn merge_together(&mut self, numbers: &[u64]) {
        let before = Some(self.outside.state().git.main().clone());
        let mut events: Vec<_> = numbers.iter().flat_map(|number| self.outside.merge(*number, "queue")).collect();
        events.retain(|event| matches!(event, Event::Pull { .. }));
        let after = self.outside.state().git.main().clone();
        events.push(Event::Push { branch: "main".into(), before, after, by: "queue".into() });
        self.step(&format!("the queue merges {numbers:?}"), events).await;
    }

    /// Changes the real resource at `PROJECT/STACK/NAME`. An empty value deletes it.
    pub fn tamper(&mut self, path: &str, value: &str) {
        writeln!(self.transcript, "\n>>> by hand, {path} becomes {value:?}").unwrap();
        self.outside.state().by_hand.insert(path.into(), value.into());
    }

    /// Lets time pass until each stack with `drift` has had a scheduled check.
    pub async fn next_checks(&mut self) {
        if self.door == Door::Action {
            self.start_jobs(&Trigger::Schedule);
        } else {
            let start = self.outside.now();
            let schedules = self.outside.state().items.keys().filter(|(kind, _)| kind == "drift-schedule").count();
            for minute in 0.. {
                assert!(minute < 2000, "the checks never come");
                let mut runs = self.outside.state().runs();
                runs.retain(|run| run.created >= start && matches!(run.cause, Cause::Drift { is_scheduled: true, .. }));
                if runs.iter().map(|run| &run.stack).collect::<BTreeSet<_>>().len() >= schedules {
                    break;
                }
                sleep(Duration::from_secs(60)).await;
            }
        }
        self.step("the scheduled checks come", Vec::new()).await;
    }

    /// The bodies of the open issues.
    pub fn open_issues(&self) -> Vec<String> {
        let state = self.outside.state();
        state.github.issues.iter().filter(|(_, text)| text.is_open).map(|(_, text)| text.body.clone()).collect()
    }

    /// Someone else has the stack's lock until the guard is dropped.
    pub fn hold_lock(&self, stack: &str) -> DropGuard {
        let lock = self.outside.lock(stack);
        let clock = self.cluster.clock();
        let done = CancellationToken::new();
        let guard = done.clone().drop_guard();
        tokio::spawn(async move {
            let holder = stackturn_pipeline::holder(Some("laptop"), String::new());
            let lease = lock.acquire(holder, &*clock, Duration::from_secs(60), &done, &|_| ()).await.unwrap();
            lease.hold(|_| done.cancelled()).await;
        });
        guard
    }

    /// The value of the resource at `PROJECT/STACK/NAME`, or nothing if it does not exist.
    pub fn live(&self, path: &str) -> String {
        let (stack, name) = path.rsplit_once('/').unwrap();
        self.outside.state().real(stack).get(name).cloned().unwrap_or_default()
    }

    pub fn is_green(&self, number: u64) -> bool {
        let head = self.outside.head(number);
        match self.door {
            Door::Server => judge::is_green(&self.outside.state().github.checks[&head]),
            Door::Action => self.outside.state().github.statuses[&head].last().unwrap().state == StatusState::Success,
        }
    }

    pub fn last_comment(&self, number: u64) -> String {
        self.outside.state().github.comments_on(number).last().unwrap().body.clone()
    }
}
