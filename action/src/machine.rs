//! The runner's machine, as the engine and its worker need it.

use std::{
    collections::BTreeSet,
    io::Write,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use anyhow::Result;
use async_trait::async_trait;
use stackturn_core::{
    Problem, RunId,
    config::{PreviewMode, receiver::Receiver},
    notice::{Message, Undelivered},
    render::Comment,
    run::{Cause, Repo, Run, RunKind, Source},
};
use stackturn_engine::Notifier;
use stackturn_lock::Lock;
use stackturn_pipeline::{
    build::OutOfMemory,
    deploy::Observer,
    pulumi::succeeded,
    runner::{Call, words},
};
use stackturn_project::survey::Survey;
use stackturn_worker::{Built, RunPreparer};
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use crate::{
    Job,
    checkout::{Checkout, Ready},
    context::Machine,
};

pub struct JobMachine {
    job: Arc<Job>,
    checkout: Checkout,
    /// For the runs of other code than the job's, so that later steps find the checkout as they expect.
    copy: Mutex<Option<Checkout>>,
    expects_more_runs: AtomicBool,
    /// The projects that it has built.
    built: Mutex<BTreeSet<String>>,
}

struct Unobserved;

impl Observer for Unobserved {
    fn waiting(&self, _: &str) {}
}

impl JobMachine {
    pub fn new(job: Arc<Job>) -> Self {
        Self {
            checkout: Checkout::of_job(job.clone()),
            job,
            copy: Mutex::default(),
            expects_more_runs: AtomicBool::new(true),
            built: Mutex::default(),
        }
    }

    async fn prepare_in_copy(&self, run: &Run, cancel: CancellationToken, observer: &dyn Observer) -> Result<Ready> {
        let mut copy = self.copy.lock().await;
        let copy = match &mut *copy {
            Some(copy) => copy,
            None => copy.insert(self.checkout.copy()?),
        };
        copy.prepare(run, true, cancel, observer).await
    }

    /// Builds one stack of each project that the job has not built, and fetches its plugins. `survey` is the default
    /// branch's.
    pub async fn fill_cache(&self, source: &Source, survey: &Survey) {
        let mut room = survey.max_previews;
        for stack in &survey.stacks {
            if stack.settings.preview == PreviewMode::Never
                || room == 0
                || !self.built.lock().await.insert(stack.stack.dir.clone())
            {
                continue;
            }
            room -= 1;
            self.print(&format!("Building {} for the cache.", stack.stack.id));
            let id = RunId::derive(&["cache", &stack.stack.key()]);
            let mut run =
                Run::new(id, RunKind::Preview, stack.stack.clone(), source.clone(), Cause::Base, Default::default());
            run.settings = stack.settings.clone();
            if let Err(error) = self.build_for_cache(&run).await {
                self.annotate("warning", &format!("The cache lacks a part of {}: {error:#}", stack.stack.id));
            }
        }
    }

    async fn build_for_cache(&self, run: &Run) -> Result<()> {
        let ready = self.prepare_in_copy(run, self.job.host.cancel.clone(), &Unobserved).await?;
        let pulumi = &ready.prepared.pulumi;
        let command = words(["pulumi", "install", "--non-interactive", "--no-dependencies"]);
        succeeded(pulumi.runner.run(Call { command, ..pulumi.call(&[]) }).await?).map(drop)
    }
}

/// A worker would move to a larger pool. Here the workflow must.
fn explain_memory(error: anyhow::Error) -> anyhow::Error {
    let Some(lack) = error.downcast_ref::<OutOfMemory>() else { return error };
    let cause = format!("`{}` ran out of memory at {}", lack.package.as_deref().unwrap_or("The build"), lack.reached);
    Problem::new(cause, "Set `pool: high-memory` for the stack, and use `command: plan` with `runners`.").into()
}

#[async_trait]
impl RunPreparer for JobMachine {
    async fn build(&self, attempt: stackturn_worker::Job<'_>, observer: &dyn Observer) -> Result<Built> {
        let run = attempt.run;
        let ready = if matches!(run.cause, Cause::Base | Cause::Reading { .. } | Cause::Follow { .. })
            || run.kind == RunKind::CountResources
        {
            self.prepare_in_copy(run, attempt.cancel, observer).await
        } else {
            self.checkout.prepare(run, self.expects_more_runs.load(Ordering::Relaxed), attempt.cancel, observer).await
        };
        let Ready { prepared, backend, turn } = ready.map_err(explain_memory)?;
        if run.kind.needs_program() {
            self.built.lock().await.insert(run.stack.dir.clone());
        }
        let mut lock = None;
        if run.op().changes_state() {
            let identity = prepared.pulumi.identify(backend.as_deref()).await?;
            lock = Some(self.job.lock(&identity, run.lock.as_ref()).await?);
        }
        Ok(Built {
            other_lock: None,
            pulumi: Box::new(prepared.pulumi),
            lock,
            check: None,
            keep: Box::new((prepared.renewals, prepared.tools, turn)),
        })
    }
}

#[async_trait]
impl Notifier for JobMachine {
    async fn deliver(&self, _: &Repo, receiver: &Receiver, message: &Message) -> Result<(), Undelivered> {
        self.job.deliver(receiver, message).await
    }
}

#[async_trait]
impl Machine for JobMachine {
    fn expect_more_runs(&self, is_expected: bool) {
        self.expects_more_runs.store(is_expected, Ordering::Relaxed);
    }

    async fn lock(&self, name: &str) -> Result<Lock> {
        self.job.tables.lock(None, name.to_owned()).await
    }

    fn shares_locks(&self) -> bool {
        self.job.tables.address(None).table.is_some()
    }

    fn save_state(&self, run: &Run, state: &[u8]) -> Result<String> {
        let dir = self.job.temp().join("stackturn-state");
        std::fs::create_dir_all(&dir)?;
        let prefix = run.stack.id.as_str().replace('/', "-") + "-";
        let mut file = tempfile::Builder::new().prefix(&prefix).suffix(".json").tempfile_in(dir)?;
        file.write_all(state)?;
        Ok(file.keep()?.1.display().to_string())
    }

    fn print(&self, line: &str) {
        self.job.workflow.print(line);
    }

    fn annotate(&self, level: &str, text: &str) {
        self.job.workflow.command(level, text);
    }

    fn show(&self, comment: &Comment) -> Result<()> {
        self.job.show(comment, true)
    }
}
