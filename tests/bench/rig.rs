//! A server and a worker in this process. The coordinator, the workers, the API client, git and the back ends are real, and
//! Pulumi only takes the time that it is told to.

use std::{
    sync::{Arc, LazyLock, Mutex},
    time::{Duration, SystemTime},
};

use anyhow::Result;
use async_trait::async_trait;
use serde_json::{Value, json};
use stackturn_core::{
    Secret, StackId,
    changes::{Change, ChangeOp},
    history::{Note, Refreshed},
    outline::Outline,
    pattern::Pattern,
    planned::OutputChange,
    policy::Finding,
    report::Report,
    run::{FailedRun, Op, RecoveryPlan, Run},
};
use stackturn_engine::{
    Host,
    context::{Engine, settings::Settings, sources::Sources},
};
use stackturn_github::{Auth, GitHub, webhook};
use stackturn_lock::{Holder, Permit};
use stackturn_pipeline::{
    deploy::{Hook, Lifecycle, Observer, Pass, PulumiStack, References, SecretOutputs, StateSummary},
    pulumi::NativeLock,
};
use stackturn_project::GitRepos;
use stackturn_queue::{sqlite::SqliteQueue, sqs::SqsQueue};
use stackturn_server::intake;
use stackturn_store::{dynamo::DynamoTable, sqlite::SqliteTable};
use stackturn_tests::{
    RUNTIME,
    github::{APP_ID, KEYS},
    sandbox::{Sandbox, files},
    scene::{Scene, rules},
    sim::{
        cluster::{Cluster, Process},
        world::Outside,
    },
};
use stackturn_worker::{Built, Job, RunPreparer, Worker};
use tokio::runtime::Runtime;
use tokio_util::sync::CancellationToken;

const SLOTS: usize = 4;
pub const SERVER_THREAD: &str = "server";

/// The server has threads of its own, which stay, so that its CPU time can be told from the stand-ins'.
static SERVER_RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.enable_all().thread_name(SERVER_THREAD).thread_keep_alive(Duration::from_secs(3600)).build().unwrap()
});

#[derive(Clone)]
pub struct Timed {
    locks: Outside,
    pub preview_time: Arc<Mutex<Duration>>,
    deploy_time: Duration,
    /// In the order in which workers took them.
    pub taken: Arc<Mutex<Vec<Run>>>,
}

async fn one_create(time: Duration) -> Result<Pass> {
    tokio::time::sleep(time).await;
    let change = Change::new("urn:pulumi:s::app::test:Thing::thing".into(), ChangeOp::Create);
    Ok(Pass::Done(Report { changes: vec![change], ..Report::default() }))
}

#[async_trait]
impl RunPreparer for Timed {
    async fn build(&self, job: Job<'_>, _: &dyn Observer) -> Result<Built> {
        self.taken.lock().unwrap().push(job.run.clone());
        let lock = job.run.op().changes_state().then(|| self.locks.lock(job.run.stack.id.as_str()));
        Ok(Built { pulumi: Box::new(self.clone()), lock, other_lock: None, check: None, keep: Box::new(()) })
    }
}

#[async_trait]
impl References for Timed {
    async fn outline(&self, _: &StackId) -> Result<Outline> {
        Ok(Outline::default())
    }

    async fn preview_reading(&self, _: &StackId, _: &[OutputChange], _: bool) -> Result<Option<Pass>> {
        unreachable!("these stacks have no outputs")
    }

    async fn secret_outputs(&self) -> Result<SecretOutputs> {
        unreachable!("these stacks have no outputs")
    }
}

#[async_trait]
impl PulumiStack for Timed {
    fn references(&self) -> &dyn References {
        self
    }

    fn lifecycle(&self) -> &dyn Lifecycle {
        unreachable!("these benchmarks create and remove no stack")
    }

    async fn inspect(&self) -> Result<StateSummary> {
        Ok(StateSummary::default())
    }

    async fn native_locks(&self, _: &Permit) -> Result<Vec<NativeLock>> {
        Ok(Vec::new())
    }

    async fn preview(&self, _: Op, _: Option<&Permit>) -> Result<Pass> {
        let time = *self.preview_time.lock().unwrap();
        one_create(time).await
    }

    async fn preview_code(&self, permit: Option<&Permit>) -> Result<Pass> {
        self.preview(Op::Up, permit).await
    }

    async fn apply(&self, _: Op, _: &[Finding], _: Option<&Note>, _: &Permit) -> Result<Pass> {
        one_create(self.deploy_time).await
    }

    async fn add_afterword(&self, _: Option<Refreshed>, _: &Permit) {}

    async fn on_failure(&self, _: &FailedRun) -> Result<()> {
        Ok(())
    }

    fn has_verify_hook(&self) -> bool {
        false
    }

    async fn hook(&self, _: Hook, _: &Permit) -> Result<()> {
        Ok(())
    }

    async fn recover(&self, _: &RecoveryPlan, _: &[Holder], _: &Permit, _: &dyn Observer) -> Result<(Pass, String)> {
        anyhow::bail!("no benchmark recovers a stack")
    }
}

pub struct Rig {
    _processes: [Process; 2],
    server: Arc<Engine>,
    pub pulumi: Timed,
    pub scene: Scene,
}

impl Rig {
    /// GitHub's limits are off, so that nothing is paced and the count is complete in minutes.
    pub fn start(stacks: usize, more_rules: &str, deploy_time: Duration, on_aws: bool) -> Self {
        let mut scene = Scene::new(Sandbox::default());
        scene.webhooks = false;
        scene.github.state().limits.are_off = true;
        let names: Vec<_> = (0..stacks).map(|number| format!("s{number}")).collect();
        let names: Vec<_> = names.iter().map(String::as_str).collect();
        scene.begin(
            &[scene.project("app", &names, json!({})), rules(&format!("{more_rules}max_previews: 400\n"))].concat(),
        );
        let locks = Outside::new(0, &[], false, None);
        let mut cluster = Cluster::new(&locks);
        if on_aws {
            scene.use_aws();
            cluster.store.table = Arc::new(DynamoTable::new(&scene.aws().config, "acme-records"));
            cluster.queue = Arc::new(SqsQueue::new(&scene.aws().config, "acme"));
        } else {
            cluster.store.table = Arc::new(SqliteTable::open(&scene.path("store.db")).unwrap());
            cluster.queue = Arc::new(SqliteQueue::open(&scene.path("queue.db")).unwrap());
        }
        let settings = Settings {
            url: None,
            repos: vec![Pattern::path("acme/*").unwrap()],
            github_url: scene.github.url.clone(),
            pools: "standard=7G".parse().unwrap(),
            lease: Duration::from_secs(30),
            job_link: None,
            queue_timeout: Duration::from_secs(3600),
            retention: Duration::from_secs(86_400),
        };
        let pulumi = Timed { locks, preview_time: Arc::default(), deploy_time, taken: Arc::default() };
        let worker = Worker {
            name: "worker".into(),
            serves: vec!["standard".into()],
            pools: settings.pools.clone(),
            lease: settings.lease,
            store: cluster.store.clone(),
            queue: cluster.queue.clone(),
            link: Arc::new(cluster.clone()),
            preparer: Arc::new(pulumi.clone()),
            clock: Arc::new(SystemTime::now),
            put_off: Default::default(),
            job: None,
        };
        let auth = Auth::App { id: APP_ID, key: Secret::new(&KEYS.0) };
        let forge = GitHub::new(&format!("{}/api/v3", scene.github.url), auth).unwrap();
        let sources = Sources {
            forge: Some(Arc::new(forge)),
            notifier: Arc::new(cluster.outside.clone()),
            repos: Arc::new(GitRepos::Mirrors(scene.path("mirrors"))),
        };
        let clock = Arc::new(SystemTime::now);
        let server = Arc::new(Engine::new(
            Host::Server(Box::new(|_| ())),
            settings,
            cluster.store.clone(),
            cluster.queue.clone(),
            sources,
            clock,
        ));
        cluster.servers.lock().unwrap().push(server.clone());
        let coordinator = server.clone();
        let serving = {
            let _inside = SERVER_RUNTIME.enter();
            Process::start(async move { coordinator.work(&CancellationToken::new()).await })
        };
        let _inside = RUNTIME.enter();
        let working = Process::start(async move {
            let never = CancellationToken::new();
            worker.announce(SLOTS).await;
            let slots = futures::future::join_all((0..SLOTS).map(|_| worker.slot(false, &never, &never)));
            tokio::join!(worker.stay_announced(SLOTS, &never), slots);
        });
        Self { _processes: [serving, working], server, pulumi, scene }
    }

    fn send(&self, name: &str, mut payload: Value) {
        payload["repository"] = self.scene.github.state().repository();
        let (from, event) = webhook::parse(name, payload.to_string().as_bytes()).unwrap().unwrap();
        RUNTIME.block_on(intake::accept(&self.server, &stackturn_lock::random_id(), from, event)).unwrap();
    }

    /// An approved pull request with a check that has passed, once it is previewed.
    pub fn open(&self, file: &str) -> u64 {
        let pull = self.scene.open(&files([(file, "1")]));
        self.scene.edit_pull(pull, |pull| pull.review("reviewer", "APPROVED"));
        let head = self.scene.head(pull);
        self.scene.github.state().add_job(&head, 1, "test", "success");
        self.send("pull_request", json!({"action": "opened", "pull_request": {"number": pull}}));
        self.scene.previewed(pull);
        pull
    }

    pub fn say(&self, pull: u64, text: &str) -> u64 {
        let payload = self.scene.comment_payload(pull, "writer", text);
        self.send("issue_comment", payload.clone());
        payload["comment"]["id"].as_u64().unwrap()
    }

    pub fn merge(&self, pull: u64) {
        self.send("push", self.scene.merge(pull));
        self.send("pull_request", json!({"action": "closed", "pull_request": {"number": pull}}));
    }

    /// The requests since this was last asked, and how many of them counted against the quota.
    pub fn count(&self) -> (usize, u64) {
        let mut state = self.scene.github.state();
        let mut requests = std::mem::take(&mut state.requests);
        requests.retain(|(route, _)| !route.contains(" /app"));
        (requests.len(), std::mem::take(&mut state.limits.used))
    }
}
