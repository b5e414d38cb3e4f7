//! The real coordinator and worker, as processes that can crash, freeze and have a wrong clock.

use std::{
    future::poll_fn,
    pin::pin,
    sync::{Arc, Mutex},
    task::Poll,
    time::{Duration, UNIX_EPOCH},
};

use anyhow::{Context, Result};
use async_trait::async_trait;
use stackturn_core::{
    Clock, RunId, Secret,
    oidc::Grant,
    pattern::Pattern,
    rules::recheck::Moment,
    run::{Ending, PullId, Repo, SubmoduleGrant},
};
use stackturn_engine::{
    Host,
    context::{Engine, settings::Settings, sources::Sources},
};
use stackturn_queue::{Queue, link::Link};
use stackturn_store::Store;
use stackturn_worker::Worker;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{
    pulumi::LEASE,
    world::{Outside, Sabotage},
};

const POOLS: &str = "standard=7G,large=48G";

/// Dropping it is a crash.
pub struct Process {
    frozen_until: Arc<Mutex<Instant>>,
    task: AbortOnDropHandle<()>,
}

impl Process {
    pub fn start(work: impl Future<Output = ()> + Send + 'static) -> Self {
        let frozen_until = Arc::new(Mutex::new(Instant::now()));
        let until = frozen_until.clone();
        let task = tokio::spawn(async move {
            let mut work = pin!(work);
            let mut thaw = pin!(sleep_until(Instant::now()));
            poll_fn(|context| {
                let until = *until.lock().unwrap();
                if until > Instant::now() {
                    thaw.as_mut().reset(until);
                    std::task::ready!(thaw.as_mut().poll(context));
                }
                work.as_mut().poll(context) as Poll<()>
            })
            .await;
        });
        Self { frozen_until, task: AbortOnDropHandle::new(task) }
    }

    pub fn is_running(&self) -> bool {
        !self.task.is_finished()
    }

    pub fn freeze(&self, time: Duration) {
        *self.frozen_until.lock().unwrap() = Instant::now() + time;
    }
}

#[derive(Clone)]
pub struct Cluster {
    pub outside: Outside,
    pub store: Store,
    pub queue: Arc<dyn Queue>,
    /// What the load balancer has behind it.
    pub servers: Arc<Mutex<Vec<Arc<Engine>>>>,
    /// A repository that has only the Action has these in the place of all that.
    pub jobs: Arc<Mutex<Vec<Process>>>,
}

impl Cluster {
    pub fn new(outside: &Outside) -> Self {
        let shared = Arc::new(outside.clone());
        Self {
            outside: outside.clone(),
            store: Store { table: shared.clone(), blobs: shared.clone() },
            queue: shared,
            servers: Arc::default(),
            jobs: Arc::default(),
        }
    }

    /// Up to ten minutes off, either way.
    pub fn clock(&self) -> Arc<dyn Clock> {
        let outside = self.outside.clone();
        let skew = if self.outside.fault(2) { self.outside.below(1_200_000) } else { 600_000 };
        Arc::new(move || UNIX_EPOCH + Duration::from_millis(outside.now().0 + skew - 600_000))
    }

    pub fn engine(&self) -> Arc<Engine> {
        let hour = Duration::from_secs(3600);
        let settings = Settings {
            url: None,
            repos: vec![Pattern::path("**").unwrap()],
            github_url: "https://github.test".into(),
            pools: POOLS.parse().unwrap(),
            lease: LEASE,
            job_link: None,
            queue_timeout: hour,
            retention: hour * 1000,
        };
        let outside = Arc::new(self.outside.clone());
        let sources = Sources { forge: Some(outside.clone()), notifier: outside.clone(), repos: outside };
        Arc::new(Engine::new(
            Host::Server(Box::new(|_| ())),
            settings,
            self.store.clone(),
            self.queue.clone(),
            sources,
            self.clock(),
        ))
    }

    /// Takes the place `number` behind the load balancer.
    pub fn start_server(&self, number: usize) -> Process {
        let server = self.engine();
        let mut all = self.servers.lock().unwrap();
        let end = (number + 1).min(all.len());
        all.splice(number..end, [server.clone()]);
        Process::start(async move { server.work(&CancellationToken::new()).await })
    }

    pub fn start_worker(&self, name: String, serves: &[&str]) -> Process {
        let worker = Worker {
            name,
            serves: serves.iter().map(|pool| (*pool).to_owned()).collect(),
            pools: POOLS.parse().unwrap(),
            lease: LEASE,
            store: self.store.clone(),
            queue: self.queue.clone(),
            link: Arc::new(self.clone()),
            preparer: Arc::new(self.outside.clone()),
            clock: self.clock(),
            put_off: Default::default(),
            job: None,
        };
        Process::start(async move {
            let never = CancellationToken::new();
            worker.announce(1).await;
            tokio::join!(worker.stay_announced(1, &never), worker.slot(false, &never, &never));
        })
    }

    /// A request to any server, which may be cut off at any point.
    pub async fn request<T, F: Future<Output = Result<T>>>(&self, handle: impl FnOnce(Arc<Engine>) -> F) -> Result<T> {
        let servers = self.servers.lock().unwrap().clone();
        let patience = Duration::from_millis(if self.outside.fault(20) { self.outside.below(200) } else { 120_000 });
        timeout(patience, handle(servers[self.outside.below(servers.len() as u64) as usize].clone()))
            .await
            .context("the connection broke")?
    }
}

#[async_trait]
impl Link for Cluster {
    async fn changed(&self, run: &RunId) {
        let _ = self
            .request(|server| async move {
                server.changed(run).await;
                Ok(())
            })
            .await;
    }

    async fn token(&self, run: &RunId, ticket: &str) -> Result<Secret> {
        self.request(|server| async move { server.token(run, ticket).await }).await
    }

    async fn submodule(&self, run: &RunId, ticket: &str, repo: &Repo) -> Result<SubmoduleGrant> {
        self.request(|server| async move { server.submodule(run, ticket, repo).await }).await
    }

    async fn identity(&self, run: &RunId, ticket: &str) -> Result<Grant> {
        self.request(|server| async move { server.identity(run, ticket).await }).await
    }

    async fn closed(&self, pulls: &[PullId]) -> Result<Vec<PullId>> {
        self.request(|server| async move { server.closed(pulls).await }).await
    }

    async fn recheck(&self, run: &RunId, ticket: &str, moment: Moment) -> Result<Option<Ending>> {
        let objection = self.request(|server| async move { server.recheck(run, ticket, moment).await }).await?;
        Ok(objection.filter(|ending| {
            self.outside.0.sabotage != Some(Sabotage::HeadCheck) || !ending.message.contains("has moved")
        }))
    }
}
