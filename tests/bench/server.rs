//! The server under load, and the requests that it makes.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::StreamExt;
use serde_json::json;
use stackturn_core::{
    RunId, Timestamp,
    audit::{Action, Entry, Via},
    run::{Ending, Op, Outcome, Run as StoredRun},
};
use stackturn_server::Submission;
use stackturn_store::{Sealer, sqlite::SqliteTable};
use stackturn_tests::{
    RUNTIME,
    github::sign,
    proxy::Proxy,
    sandbox::{Sandbox, files},
    scene::{Scene, rules},
    sim::{api, cluster::Cluster, world::Outside},
    until,
};

use crate::{repeat, report, timed};

fn percentiles(what: &str, mut times: Vec<Duration>) {
    times.sort();
    println!(
        "{what}: p50 {:.2?}, p99 {:.2?}, of {}",
        times[times.len() / 2],
        times[times.len() * 99 / 100],
        times.len()
    );
}

pub fn webhooks() {
    let scene = Scene::quick("");
    std::thread::sleep(Duration::from_secs(2));
    println!("idle serve: {} MB resident", scene.servers[0].memory("VmRSS") / 1024);
    let database = rusqlite::Connection::open(scene.path("bare.db")).unwrap();
    database.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE t (body)").unwrap();
    let padding = "x".repeat(25_000);
    percentiles(
        "a bare durable SQLite insert",
        (0..2000).map(|_| timed(|| database.execute("INSERT INTO t VALUES (?1)", [&padding]).unwrap())).collect(),
    );

    let body = json!({"action": "submitted", "pull_request": {"number": 1, "body": padding}, "repository": {"full_name": "acme/infra"}}).to_string();
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let signature = sign(body.as_bytes());
    let url = format!("{}/webhook", scene.url);
    let started = tokio::time::Instant::now();
    // Each is timed from when it was due, so a server that falls behind cannot hide it.
    let send = |number: u64| {
        let request = client
            .post(&url)
            .header("x-github-event", "pull_request_review")
            .header("x-github-delivery", number)
            .header("x-hub-signature-256", &signature)
            .body(body.clone());
        let due = started + Duration::from_millis(number);
        std::thread::sleep(due.saturating_duration_since(tokio::time::Instant::now()));
        RUNTIME.spawn(
            async move { request.send().await.ok().filter(|reply| reply.status() == 202).map(|_| due.elapsed()) },
        )
    };
    let sent: Vec<_> = (0..30_000).map(send).collect();
    percentiles(
        "25 kB webhooks at 1,000 a second, acknowledged",
        RUNTIME.block_on(futures::future::join_all(sent)).into_iter().filter_map(Result::unwrap).collect(),
    );
}

pub fn latency() {
    let scene = Scene::quick(
        "  - {stack: app/b, build: sleep 600}\n  - {stack: app/c, build: sleep 600}\n  - {stack: app/loud, build: 'yes $(seq 30 | xargs) | head -c 1000000000; false'}\n",
    );
    let ids: Vec<_> = (0..4).map(|_| scene.submit("up", "app/dev", &[])).collect();
    let runs: Vec<_> = ids.iter().map(|id| scene.ends(id, "succeeded")).collect();
    let entered = |run: &serde_json::Value, phase: &str| {
        run["timeline"].as_array().unwrap().iter().find(|mark| mark[0] == phase).unwrap()[1].as_u64().unwrap()
    };
    report(
        "one deploy's end to the next one's first Pulumi operation",
        runs.windows(2)
            .map(|pair| Duration::from_millis(entered(&pair[1], "preview") - pair[0]["ended"].as_u64().unwrap()))
            .collect(),
    );
    scene.ends(&scene.submit("preview", "app/loud", &[]), "failed");
    println!(
        "serve with its worker, after a build that logs 1 GB: {} MB at its peak",
        scene.servers[0].memory("VmHWM") / 1024
    );

    let pull = scene.open(&files([("README.md", "1")]));
    for stack in ["app/b", "app/c"] {
        scene.run_shows(&scene.submit("preview", stack, &[]), "building");
    }
    repeat("command to reaction, all slots busy", 9, |_| {
        timed(|| {
            let id = scene.tell(pull, "writer", "/pulumi status");
            until("the reaction", || {
                scene.github.state().comments.iter().any(|comment| comment.id == id && comment.reactions > 0)
            });
        })
    });
}

/// The real coordinator on the real embedded store and queue, with git and Pulumi taking no time.
pub fn cluster(sandbox: &Sandbox) -> Cluster {
    std::fs::create_dir_all(sandbox.path("data/state")).unwrap();
    let mut cluster = Cluster::new(&Outside::new(0, &[("app/0", "app")], false, None));
    cluster.store.table = Arc::new(SqliteTable::open(&sandbox.path("data/state/store.db")).unwrap());
    cluster.queue = Arc::new(stackturn_queue::sqlite::SqliteQueue::open(&sandbox.path("data/state/queue.db")).unwrap());
    cluster
}

pub fn sealer() -> Sealer {
    Sealer::new(&stackturn_core::Secret::new("no value is sealed"))
}

pub fn submission(repo: usize) -> Submission {
    serde_json::from_value(json!({"op": Op::Up, "repo": format!("/repo/{repo}"), "ref": "main", "stack": "app/0"}))
        .unwrap()
}

pub fn scale() {
    for queued in [1000, 10_000] {
        let sandbox = Sandbox::default();
        RUNTIME.block_on(async {
            let cluster = cluster(&sandbox);
            let _server = cluster.start_server(0);
            let server = cluster.servers.lock().unwrap()[0].clone();
            futures::stream::iter(0..queued)
                .for_each_concurrent(32, async |number| {
                    drop(stackturn_server::submit(&server, &submission(number % 1000), api(), &sealer()).await.unwrap())
                })
                .await;
            tokio::time::sleep(Duration::from_secs(5)).await;
            let started = Instant::now();
            let _worker = cluster.start_worker("worker".into(), &["standard"]);
            while cluster.outside.state().applied.len() < 500 {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            println!("own cost a run, {queued} queued over 1,000 stacks: {:.2?}", started.elapsed() / 500);
        });
    }
}

pub fn lists() {
    let mut scene = Scene::new(Sandbox::default());
    RUNTIME.block_on(async {
        let server = cluster(&scene).engine();
        let model = stackturn_server::submit(&server, &submission(0), api(), &sealer()).await.unwrap();
        let store = async |number: u64| {
            let mut run = StoredRun {
                id: RunId::derive(&[&number.to_string()]),
                timeline: Vec::new(),
                announced: true,
                ..model.clone()
            };
            run.created.0 -= number;
            run.stack.id = format!("app/{}", number % 1000).parse().unwrap();
            run.end(
                Ending::new(if number.is_multiple_of(100) { Outcome::Failed } else { Outcome::Succeeded }, ""),
                run.created,
            );
            tokio::try_join!(server.records.store.create(run.id.as_str(), &run), server.records.index_ending(&run))
                .unwrap();
        };
        futures::stream::iter(0..100_000).for_each_concurrent(200, store).await;
    });
    scene.set("STACKTURN_SLOTS", "0");
    scene.serve();
    for query in ["", "stack=app/7", "status=failed", "op=destroy"] {
        repeat(&format!("GET /api/v1/runs?{query} of 100,000"), 5, |_| timed(|| scene.runs(query)));
    }
}

pub fn audit() {
    let mut scene = Scene::new(Sandbox::default());
    RUNTIME.block_on(async {
        let server = cluster(&scene).engine();
        let start = Timestamp::read("2025-01-01").unwrap();
        let store = async |number: u64| {
            let at = Timestamp(start.0 + number * 60_000);
            let mut entry = Entry::new(Action::Change, &number.to_string(), at, &format!("p{}", number % 97), Via::Api);
            entry.repo = Some(format!("acme/r{}", number % 13));
            entry.stack = Some(format!("a{}/s{}", number % 250, number / 250 % 4));
            server.records.audit(&entry).await.unwrap();
        };
        futures::stream::iter(0..1_000_000).for_each_concurrent(500, store).await;
    });
    println!("the store has {} MB", scene.path("data/state/store.db").metadata().unwrap().len() >> 20);
    scene.set("STACKTURN_SLOTS", "0");
    scene.serve();
    let queries = [
        "",
        "limit=1000",
        "since=2025-03-01&until=2025-03-02",
        "stack=a7/s1",
        "stack=s1",
        "person=p5",
        "repo=acme/r3",
        "stack=a7/s1&person=p5&repo=acme/r3",
        "stack=none*/none*",
    ];
    for query in queries {
        let path = format!("/audit?{query}");
        let found = scene.api(&path)["entries"].as_array().unwrap().len();
        repeat(&format!("GET {path} finds {found} of 1,000,000"), 5, |_| timed(|| scene.api(&path)));
    }
}

pub fn requests() {
    let mut scene = Scene::new(Sandbox::with_packages());
    scene.use_aws();
    let proxy = Proxy::start(&scene.aws().url);
    scene.set("AWS_ENDPOINT_URL", &proxy.url).set("STACKTURN_LEASE", "30s").set("STACKTURN_SLOTS", "1");
    scene.begin(&[scene.project("app", &["dev"], json!({})), rules("")].concat());
    scene.serve();
    scene.add_worker(&[]);
    let count = |what: &str, seconds: u64| {
        std::thread::sleep(Duration::from_secs(seconds));
        let kind = |action: String| if action.starts_with("sqs") { "sqs".into() } else { action };
        let counted = std::mem::take(&mut scene.github.state().limits.used);
        let github = std::mem::take(&mut scene.github.state().requests)
            .into_iter()
            .map(|(route, _)| if route.starts_with("GET") { "github:read" } else { "github:write" }.to_owned());
        let mut counts = BTreeMap::<String, usize>::new();
        for name in proxy.take_calls().into_iter().map(|call| kind(call.action)).chain(github) {
            *counts.entry(name).or_default() += 1;
        }
        println!("{what}: {counts:?}; {counted} counted against GitHub's quota");
    };
    count("starting", 1);
    let pull = scene.open(&scene.resources("app", json!({"thing": 1})));
    scene.previewed(pull);
    // The pull request is read once more ten seconds after its webhook.
    count("one preview", 12);
    scene.say(pull, "writer", "/pulumi up");
    count("one deploy", 1);
    count("two idle minutes, one server and one slot", 120);
}
