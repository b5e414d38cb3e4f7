//! The dashboard's pages with many stacks, and a long log on S3.

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use serde_json::json;
use stackturn_core::{
    RunId, StackRef,
    audit::{Action, Via},
    run::{Ending, Outcome, Phase, Run, log_folder, log_part},
    stack_record::StackRecord,
};
use stackturn_engine::db::stack_index::Listed;
use stackturn_store::{Store, dynamo::DynamoTable, s3::S3Blobs};
use stackturn_tests::{
    RUNTIME,
    proxy::{Fate, Proxy},
    sandbox::Sandbox,
    scene::{Scene, rules},
    sim::api,
    visitor::{Visitor, path},
};

use crate::{
    repeat, report,
    server::{cluster, submission},
    timed,
};

const STACKS: u64 = 10_000;

/// Each stack has had one deploy, of which one in a hundred has failed.
async fn store_stacks(scene: &Scene) {
    let server = cluster(scene).engine();
    let model = stackturn_server::submit(&server, &submission(0), api(), &crate::server::sealer()).await.unwrap();
    let records = &server.records;
    let stack = |number: u64| StackRef {
        id: format!("p{}/s{}", number / 4, number % 4).parse().unwrap(),
        dir: format!("p{}", number / 4),
    };
    let store = async |number: u64| {
        let mut run =
            Run { id: RunId::derive(&[&number.to_string()]), stack: stack(number), announced: true, ..model.clone() };
        run.timeline.push((Phase::Applying, run.created));
        run.end(
            Ending::new(if number.is_multiple_of(100) { Outcome::Failed } else { Outcome::Succeeded }, ""),
            run.created,
        );
        let mut stack_record = StackRecord::new(&run.source.repo, &run.stack);
        stack_record.reads.insert(stack(number / 10).id);
        stack_record.enter(&run.id);
        stack_record.note_troubles(&run, None);
        stack_record.leave(&run, None);
        records.store.create(run.id.as_str(), &run).await.unwrap();
        records.store.create(&StackRecord::id(&stack_record.repo, &stack_record.stack), &stack_record).await.unwrap();
        records.index(&run).await.unwrap();
        records.index_ending(&run).await.unwrap();
        let entry = stackturn_core::audit::Entry::new(Action::Change, run.id.as_str(), run.created, "bench", Via::Api);
        records.audit(&entry.about(&run)).await.unwrap();
    };
    futures::stream::iter(0..STACKS).for_each_concurrent(200, store).await;
    let listed: Vec<_> =
        (0..STACKS).map(|number| Listed { behind: None, stack: stack(number), freeze: Vec::new() }).collect();
    records.store_index(&model.source.repo, &listed).await.unwrap();
}

pub fn pages() {
    let mut scene = Scene::new(Sandbox::default());
    RUNTIME.block_on(store_stacks(&scene));
    scene.set("STACKTURN_SLOTS", "0");
    scene.serve();
    let visitor = Visitor::with_token(&scene);
    let open = |page: &str| timed(|| assert_eq!(visitor.get(page).status, 200));
    repeat("the home page of 10,000 stacks, read afresh from the store", 5, |_| {
        std::thread::sleep(Duration::from_secs(4));
        open("/")
    });
    let stack = path("/stacks", "/repo/0 p7/s1@p7");
    let run = format!("/runs/{}", RunId::derive(&["7"]));
    for page in [
        "/",
        "/?q=p12+failed",
        &stack,
        &run,
        "/runs",
        "/runs?stack=p123",
        "/runs?stack=s1",
        "/audit",
        "/audit?stack=none",
        "/freezes",
    ] {
        repeat(&format!("GET {page}"), 5, |_| open(page));
    }
    println!("serve: {} MB resident", scene.servers[0].memory("VmRSS") / 1024);
}

/// An hour's deploy that has written to its log every second.
pub fn log() {
    const PARTS: usize = 3600;
    let mut scene = Scene::new(Sandbox::with_packages());
    scene.use_aws();
    let proxy = Proxy::start(&scene.aws().url);
    scene.set("AWS_ENDPOINT_URL", &proxy.url);
    scene.begin(&[scene.project("app", &["dev"], json!({})), rules("")].concat());
    scene.serve();
    let id = scene.submit("up", "app/dev", &[]);
    let store = Store {
        table: Arc::new(DynamoTable::new(&scene.aws().config, "acme-records")),
        blobs: Arc::new(S3Blobs::new(&scene.aws().config, "acme-data")),
    };
    RUNTIME.block_on(async {
        let put = async |number: usize| {
            let path = format!("{}/{}", log_folder(&id.parse().unwrap()), log_part(0, number));
            store.blobs.put(&path, format!("{number} {}\n", "x".repeat(300)).into_bytes()).await.unwrap();
        };
        futures::stream::iter(0..PARTS).for_each_concurrent(8, put).await;
        store.edit(&id, |run: &mut Run| run.log_parts = PARTS).await.unwrap();
    });
    proxy.set(|call| Fate::Delay(Duration::from_millis(if call.action.starts_with("s3") { 30 } else { 5 })));
    let visitor = Visitor::with_token(&scene);
    repeat("a run's page with the end of 3,600 parts, at 30 ms a call to S3", 5, |_| {
        timed(|| assert!(visitor.get(&format!("/runs/{id}")).html.contains("3599 x")))
    });
    report(
        "the whole log",
        vec![timed(|| assert_eq!(visitor.get(&format!("/runs/{id}/log.txt")).html.lines().count(), PARTS))],
    );
}
