//! `stackturn worker`, and the worker inside `serve`.

use std::{
    path::PathBuf,
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::Result;
use stackturn_core::{Problem, Secret};
use stackturn_pipeline::build::Memory;
use stackturn_queue::link::Link;
use stackturn_store::Sealer;
use stackturn_worker::{HttpLink, Machine, MachineSettings, Protection, Worker};
use stackturn_workspace::{Cache, Workspaces};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{args, args::Service, backend, backend::Backend, isolation::Plan, terminal};

/// ECS kills a task at most two minutes after its one SIGTERM, and the run's end must be recorded by then.
const ECS_GRACE: Duration = Duration::from_secs(100);

pub async fn run(arguments: args::Worker) -> Result<u8> {
    let service = &arguments.service;
    terminal::start_logging(service.log_json);
    let (draining, abort) = terminal::on_signals()?;
    if service.slots == 0 {
        return Err(Problem::usage("a worker with no slots would do nothing", "Give `--slots` 1 or more.").into());
    }
    let serves = vec![service.pools.pools.get(&arguments.pool)?.name.clone()];
    let backend = Backend::open(&service.locking).await?;
    backend.check(&serves).await?;
    let token =
        backend::known_token(service.worker_token.as_ref(), service.locking.data_dir.as_deref(), "worker-token");
    if token.is_none() {
        tracing::warn!(
            "without STACKTURN_WORKER_TOKEN this worker cannot run GitHub repositories, and queues move slowly"
        );
    }
    let link = HttpLink::new(service.url.as_deref().unwrap_or("http://127.0.0.1:8484"), token.clone())?;
    WorkerSlots::new(service, None, token.as_ref(), &backend, serves, Arc::new(link), &draining)?
        .work(arguments.once, &abort)
        .await;
    Ok(0)
}

/// A worker with its slots.
pub struct WorkerSlots {
    worker: Arc<Worker>,
    machine: Machine,
    slots: usize,
    draining: CancellationToken,
    upkeep: TaskTracker,
}

impl WorkerSlots {
    pub fn new(
        service: &Service,
        key_file: Option<&PathBuf>,
        token: Option<&Secret>,
        backend: &Backend,
        serves: Vec<String>,
        link: Arc<dyn Link>,
        draining: &CancellationToken,
    ) -> Result<Self> {
        let pools = service.pools.pools.clone();
        let draining = draining.child_token();
        let upkeep = TaskTracker::new();
        let secrets = backend.secrets(service);

        let cache =
            Cache::open(&backend::data_dir(service.locking.data_dir.as_deref())?.join("cache"), service.cache_size)?;
        let workspaces = Workspaces::open(&service.workspace_root()?)?;
        let size = |name: &String| Some((name.clone(), Arc::new(Memory::new(pools.get(name).ok()?.memory))));
        let protection = std::env::var("ECS_AGENT_URI").ok().map(Protection::new);
        let machine = Machine::new(MachineSettings {
            binary: std::env::current_exe()?,
            cache,
            workspaces,
            isolation: Plan::new(service, key_file)?.carry_out()?,
            sealer: token.map(Sealer::new),
            memory: serves.iter().filter_map(size).collect(),
            tables: backend.tables.clone(),
            secrets,
            pass_env: service.passed_names(),
            grace: if protection.is_some() { service.grace.min(ECS_GRACE) } else { service.grace },
            lease: service.locking.lease,
            shared: backend.aws.is_some().then(|| backend.store.clone()),
            draining: draining.clone(),
            upkeep: upkeep.clone(),
            protection,
        })?;
        let worker = Worker {
            name: format!("{}-{}", stackturn_pipeline::hostname(), std::process::id()),
            serves,
            pools,
            lease: service.locking.lease,
            store: backend.store.clone(),
            queue: backend.queue.clone(),
            link,
            preparer: Arc::new(machine.clone()),
            clock: Arc::new(SystemTime::now),
            put_off: Default::default(),
            job: None,
        };
        Ok(Self { worker: Arc::new(worker), machine, slots: service.slots, draining, upkeep })
    }

    /// Until it is told to drain, and the runs that it has are over.
    pub async fn work(self, once: bool, abort: &CancellationToken) {
        let slots = if once { 1 } else { self.slots };
        let running = TaskTracker::new();
        self.worker.announce(slots).await;
        tracing::info!("taking runs from {} in {slots} slots", self.worker.serves.join(", "));
        for _ in 0..slots {
            let worker = self.worker.clone();
            let draining = self.draining.clone();
            let abort = abort.clone();
            running.spawn(async move { worker.slot(once, &draining, &abort).await });
        }
        running.close();
        let finish = async {
            running.wait().await;
            // After `--once` the upkeep still runs, since it is what shares the build cache with later workers.
            self.upkeep.close();
            self.upkeep.wait().await;
            self.draining.cancel();
        };
        let announce = async {
            self.worker.stay_announced(slots, &self.draining).await;
            if !running.is_empty() {
                tracing::info!("taking no new runs; a second signal stops those in progress");
            }
        };
        tokio::join!(finish, announce, self.machine.keep_tidy(&*self.worker.link));
    }
}
