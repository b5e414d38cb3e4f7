//! A workflow's job that runs the real Action on a simulated machine.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use async_trait::async_trait;
use stackturn_action::{
    StepResult,
    commands::Verbs,
    context::{Context, Machine, Trigger},
    host,
    seal::Trust,
};
use stackturn_core::{render::Comment, rules::select::Filter, run::Run};
use stackturn_github::webhook::Event;
use stackturn_lock::Lock;
use tokio_util::sync::CancellationToken;

use super::{cluster::Cluster, world::Outside};

pub const KEY: &str = "a key that only the deploy environment has";

/// How one job is started.
#[derive(Clone)]
pub struct Job {
    /// The Action's inputs of these names.
    pub stacks: &'static str,
    pub commands: &'static str,
    pub record_key: Option<&'static str>,
    pub records_sealed_since: Option<&'static str>,
    pub rerun_by: Option<&'static str>,
}

impl Job {
    /// A workflow's only job.
    pub const ALL: Self =
        Self { stacks: "", commands: "", record_key: Some(KEY), records_sealed_since: None, rerun_by: None };
}

impl Default for Job {
    fn default() -> Self {
        Self::ALL
    }
}

/// `None` for an event that starts no workflow.
pub fn trigger(outside: &Outside, event: Event) -> Option<Trigger> {
    match event {
        Event::Pull { number } => Some(Trigger::Pull { number, head: Some(outside.head(number)) }),
        Event::Command { number, comment } => Some(Trigger::Command { number, comment }),
        Event::IssueCommand { number, comment } => {
            let issues = &outside.state().github.issues;
            let body = issues.iter().find(|(issue, _)| issue.number == number).unwrap().0.body.clone();
            Some(Trigger::IssueCommand { number, comment, body })
        }
        Event::Push { branch, before, after, by } => Some(Trigger::Push { branch, before, after, by }),
        tag @ Event::Tag { .. } => Some(Trigger::Tag(tag)),
        _ => None,
    }
}

pub async fn run(outside: &Outside, job: &Job, trigger: &Trigger) -> StepResult {
    let patterns: Vec<_> = job.stacks.split_whitespace().map(str::to_owned).collect();
    let id = outside.state().id().to_string();
    let shared = Arc::new(outside.clone());
    let context = Context {
        forge: shared.clone(),
        repos: shared.clone(),
        machine: shared,
        clock: Cluster::new(outside).clock(),
        repo: "acme/infra".parse().unwrap(),
        filter: Filter::new(&patterns).unwrap(),
        filter_text: job.stacks.to_owned(),
        verbs: Verbs::new(&[job.commands.to_owned()]).unwrap(),
        trust: Trust::new(job.record_key, job.records_sealed_since, outside.now()).unwrap(),
        pools: "standard=7G".parse().unwrap(),
        lock_timeout: Duration::from_secs(3600),
        is_plan: false,
        rerun_by: job.rerun_by.map(str::to_owned),
        id,
        link: "https://github.test/run".into(),
        cancel: CancellationToken::new(),
    };
    match host::run(&Arc::new(context), trigger).await {
        Ok(finish) => finish.result,
        Err(error) => {
            outside.note(format!("the job has failed: {error:#}"));
            StepResult::FAILED
        }
    }
}

#[async_trait]
impl Machine for Outside {
    fn expect_more_runs(&self, _: bool) {}

    async fn lock(&self, name: &str) -> Result<Lock> {
        Ok(Outside::lock(self, name))
    }

    fn shares_locks(&self) -> bool {
        !self.state().jobs_lack_lock_table
    }

    fn save_state(&self, _: &Run, _: &[u8]) -> Result<String> {
        Ok("a file".into())
    }

    fn print(&self, line: &str) {
        self.note(line.to_owned());
    }

    fn annotate(&self, level: &str, text: &str) {
        self.note(format!("{level}: {text}"));
    }

    fn show(&self, comment: &Comment) -> Result<()> {
        self.print(&comment.title());
        Ok(())
    }
}
