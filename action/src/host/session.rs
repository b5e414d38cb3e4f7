//! The engine and its one worker, which take turns.

use stackturn_core::stack_record::Pause;
use stackturn_engine::services::delivery::pause;
use stackturn_github::StackNotice;
use std::{sync::Arc, time::Duration};

use anyhow::Result;
use async_trait::async_trait;
use stackturn_core::{
    pattern::Pattern,
    record,
    render::Comment,
    rules::review_stacks,
    run::{Cause, Ending, Op, Outcome, Run},
};
use stackturn_engine::{
    Engine, Host, Message, Settings, Sources, Subject,
    db::pull_request::{PullRecord, Reply},
    services::{replies, runs},
};
use stackturn_github::ApiError;
use stackturn_lock::Permit;
use stackturn_queue::{Ready, memory::MemoryQueue};
use stackturn_worker::{Worker, WorkflowJob};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    context::{Context, Trigger},
    post::{CANNOT_COMMENT, patiently},
    records::{memory::Memory, reviews},
};

/// Nothing in a job lapses, so this only sets how often the engine looks again.
const LEASE: Duration = Duration::from_secs(30);

pub struct Session {
    pub context: Arc<Context>,
    pub memory: Arc<Memory>,
    pub engine: Arc<Engine>,
    queue: Arc<MemoryQueue>,
    /// In the job for review stacks: its hold on their record.
    pub permit: Option<Permit>,
}

impl Session {
    pub fn new(context: &Arc<Context>, trigger: &Trigger, permit: Option<Permit>) -> Arc<Self> {
        let memory = Arc::new(Memory::new(context.clone(), trigger.clone()));
        let queue = Arc::new(MemoryQueue::default());
        let settings = Settings {
            url: None,
            job_link: Some(context.link.clone()),
            // The job's token decides what it can reach.
            repos: vec![Pattern::path("**").expect("it is a glob")],
            github_url: String::new(),
            pools: context.pools.clone(),
            lease: LEASE,
            queue_timeout: Duration::MAX,
            retention: Duration::MAX,
        };
        let sources = Sources {
            forge: Some(context.forge.clone()),
            repos: context.repos.clone(),
            notifier: context.machine.clone(),
        };
        let host = Host::Job(memory.clone());
        let engine = Engine::new(host, settings, memory.store.clone(), queue.clone(), sources, context.clock.clone());
        Arc::new(Self { context: context.clone(), memory, engine: Arc::new(engine), queue, permit })
    }

    pub async fn post(&self, subject: Subject, message: Message) -> Result<()> {
        self.engine.tasks.post(&subject, Some(message)).await
    }

    pub async fn tell_pull(&self, number: u64, message: Message) -> Result<()> {
        self.post(Subject::Pull(self.context.repo.clone(), number), message).await
    }

    /// Lets the engine work until a run is ready. `None` once nothing is left to do.
    pub async fn next_run(&self) -> Result<Option<Run>> {
        loop {
            let due = self.engine.work_until_idle().await?;
            if let Some(delivery) = self.queue.pop() {
                let Ready { run: id } = record::decode(delivery.body.as_bytes())?;
                match self.engine.records.run(&id).await? {
                    Some(run) if run.is_ready_for(&delivery.pool) => return Ok(Some(run)),
                    _ => continue,
                }
            }
            let Some(due) = due else { return Ok(None) };
            if self.context.cancel.run_until_cancelled(tokio::time::sleep_until(due)).await.is_none() {
                return Ok(None);
            }
        }
    }

    pub async fn attempt(self: &Arc<Self>, run: &Run) -> Result<()> {
        let context = &self.context;
        if context.cancel.is_cancelled() {
            return runs::stop(&self.engine, &run.id, Ending::new(Outcome::Cancelled, "The job was cancelled.")).await;
        }
        let unfinished = self.own_runs().await?.iter().filter(|run| run.ending().is_none()).count();
        context.machine.expect_more_runs(unfinished > 1 || run.op() != Op::Preview);
        context.machine.print(&format!("{} of {}: {}", run.op(), run.stack.id, run.reason));
        let worker = Worker {
            name: context.id.clone(),
            serves: Vec::new(),
            pools: context.pools.clone(),
            lease: LEASE,
            store: self.memory.store.clone(),
            queue: self.queue.clone(),
            link: self.engine.clone(),
            preparer: context.machine.clone(),
            clock: context.clock.clone(),
            put_off: Default::default(),
            job: Some(self.clone()),
        };
        Box::pin(worker.attempt(run, &context.cancel)).await
    }

    /// The runs that this job has started, by stack and then by time.
    pub async fn own_runs(&self) -> Result<Vec<Run>> {
        let (mut runs, mut after) = self.engine.records.oldest_runs(None).await?;
        while let Some(cursor) = after {
            let (more, next) = self.engine.records.oldest_runs(Some(&cursor)).await?;
            runs.extend(more);
            after = next;
        }
        runs.retain(|run| !self.memory.has_recalled(&run.id));
        runs.sort_by_key(|run| (run.stack.clone(), run.created, run.ended.is_none(), run.op() == Op::Preview));
        Ok(runs)
    }
}

#[async_trait]
impl WorkflowJob for Session {
    fn print(&self, line: &str) {
        self.context.machine.print(line);
    }

    fn link(&self) -> &str {
        &self.context.link
    }

    fn lock_timeout(&self) -> Duration {
        self.context.lock_timeout
    }

    fn save_state(&self, run: &Run, state: &[u8]) -> Result<String> {
        self.context.machine.save_state(run, state)
    }

    /// A review stack is on record before it exists, and so is a pause before its rollback.
    async fn before_applying(&self, run: &Run) -> Result<()> {
        if let Some(pause) = Pause::of(run) {
            let notice = StackNotice::Paused(pause);
            return pause::tell_later_jobs(&self.engine, &run.source.repo, &run.stack, &run.source.head, notice).await;
        }
        let (Cause::Review { number }, Some(permit)) = (&run.cause, &self.permit) else { return Ok(()) };
        let mut record = self.engine.records.pull_record(&self.context.repo, *number).await?.reviews;
        if let Some((_, step)) = &record.running {
            review_stacks::note_applying(&mut record.all, step, self.context.clock.now());
        }
        let comment = self.review_comment(*number).await?;
        reviews::write(&self.context, permit, *number, &record.all, &comment).await
    }

    /// So a stack's Deployments are in the order of its deploys.
    async fn after_end(&self) {
        // In a task of its own, so that the engine's calls do not pile up on the worker's.
        let engine = self.engine.clone();
        let work = AbortOnDropHandle::new(tokio::spawn(async move { engine.work_until_idle().await }));
        if let Err(error) = work.await.unwrap_or_else(|panic| Err(panic.into())) {
            self.context.warn(&format!("{error:#}"));
        }
    }
}

impl Session {
    pub async fn review_comment(&self, number: u64) -> Result<Comment> {
        let repo = &self.context.repo;
        let summary = self.engine.summary(repo, PullRecord::id(repo, number), number, &[], false).await?;
        Ok(Comment { commit: None, ..summary.comment })
    }

    /// Posts what the engine has had to say on the pull request, and returns it.
    pub async fn send_replies(&self, number: u64) -> Result<Vec<Reply>> {
        let Context { forge, repo, machine, id, .. } = &*self.context;
        let take = |pull_record: &mut PullRecord| std::mem::take(&mut pull_record.replies);
        let replies = self.memory.store.edit(&PullRecord::id(repo, number), take).await?.unwrap_or_default();
        let mut texts = Vec::new();
        for reply in &replies {
            machine.print(&reply.markdown);
            // A job that is run again answers again.
            texts.push((format!("{}-{id}", reply.key), reply.markdown.clone()));
        }
        if !texts.is_empty() {
            match patiently(|| replies::send_once(&**forge, repo, number, texts.clone())).await {
                Err(error) if ApiError::is_forbidden(&error) => machine.annotate("notice", CANNOT_COMMENT),
                other => other?,
            }
        }
        Ok(replies)
    }
}
