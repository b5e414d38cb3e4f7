//! What released versions wrote, in `tests/stored`. Every later version must open it, so those files never change.
//!
//! For a new format, `STORE_SAMPLE=tests/stored/N scripts/test stored` writes its sample first.

use std::path::{Path, PathBuf};

use aws_sdk_dynamodb::types::AttributeValue;
use serde_json::{Value, json};
use stackturn_core::record;
use stackturn_queue::{Queue, Ready, sqlite::SqliteQueue};
use stackturn_tests::{
    RUNTIME, eventually, has,
    process::Run,
    project_root,
    sandbox::{Sandbox, files},
    scene::{Scene, rules},
    visitor::Visitor,
};

const TABLES: [&str; 2] = ["acme-records", "acme-locks"];

fn scene(on_aws: bool) -> Scene {
    let mut scene = Scene::new(Sandbox::with_packages());
    on_aws.then(|| scene.use_aws());
    scene.set("STACKTURN_RETENTION", "100years");
    scene.begin(&[scene.project("app", &["dev"], json!({})), rules("")].concat());
    scene
}

/// A preview, a deploy with its claim, and a run that is still queued. On AWS, a held lock too.
fn write_sample(on_aws: bool, to: &Path) {
    let mut scene = scene(on_aws);
    scene.set("STACKTURN_SLOTS", "0");
    scene.serve();
    scene.add_worker_with(scene.stackturn(&["worker", "--slots", "1"]));
    let pull = scene.open(&scene.resources("app", json!({"thing": 1})));
    scene.previewed(pull);
    scene.say(pull, "writer", "/pulumi up");
    scene.workers[0].signal(stackturn_tests::process::Signal::SIGTERM);
    scene.workers[0].wait();
    scene.tell(pull, "writer", "/pulumi refresh");
    scene.main_comment(pull, "No worker");
    scene.servers.clear();
    std::fs::create_dir_all(to).unwrap();
    let Some(aws) = &scene.aws else {
        let compact = |name: &str| {
            rusqlite::Connection::open(scene.path("data/state").join(name))
                .unwrap()
                .execute("VACUUM INTO ?1", [to.join(name).to_str()])
                .unwrap()
        };
        for name in ["store.db", "queue.db"] {
            _ = compact(name);
        }
        return drop(scene.command("cp", &["-r", "../data/state/blobs", to.to_str().unwrap()]).ok());
    };
    scene.hold();
    let _holder = scene.start(&["up", "-C", "app", "-s", "dev", "-yf"]);
    stackturn_tests::until("the lock", || scene.journal().len() == 3);
    let plain = |value: &AttributeValue| {
        value.as_s().cloned().unwrap_or_else(|_| String::from_utf8(value.as_b().unwrap().as_ref().into()).unwrap())
    };
    let dump = |table| {
        aws.items(table)
            .iter()
            .map(|item| item.iter().map(|(name, value)| (name.clone(), plain(value))).collect::<Value>())
            .collect::<Value>()
    };
    let message = RUNTIME
        .block_on(aws.sqs().receive_message().queue_url(aws.queue_url("acme-standard")).wait_time_seconds(20).send())
        .unwrap();
    let text = format!(
        "{:#}\n",
        json!({TABLES[0]: dump(TABLES[0]), TABLES[1]: dump(TABLES[1]), "message": message.messages()[0].body})
    );
    std::fs::write(to.join("aws.json"), text.replace(&stackturn_pipeline::hostname(), "host")).unwrap();
}

/// Oldest first. Both are in format 1, of version 0.1.0 and of version 0.2.0.
fn samples(on_aws: bool) -> [PathBuf; 2] {
    if let Some(to) = std::env::var_os("STORE_SAMPLE") {
        write_sample(on_aws, &project_root().join(to));
    }
    ["1", "1-8d95936"].map(|name| project_root().join("tests/stored").join(name))
}

fn assert_opens(scene: &mut Scene, sample: &Path, queued: &str) {
    scene.webhooks = false;
    let pull = scene.open(&files([("README.md", "1")]));
    scene.set("STACKTURN_SLOTS", "0");
    scene.serve();
    scene.webhooks = true;
    let runs = scene.runs("");
    assert_eq!(runs.iter().map(|run| run["op"].as_str().unwrap()).collect::<Vec<_>>(), ["preview", "up", "refresh"]);
    assert_eq!(
        (&runs[1]["counts"], &runs[2]["id"]),
        (&json!({"create": 1}), &json!(record::decode::<Ready>(queued.as_bytes()).unwrap().run))
    );
    let stack = &scene.api("/stacks")["stacks"][0];
    assert_eq!((&stack["last_deploy"]["run"], &stack["claim"]), (&runs[1]["id"], &json!(1)));
    let entry = eventually("the deploy's audit entry", || {
        let page = scene.api("/audit");
        page["entries"].as_array().unwrap().iter().find(|entry| entry["op"] == "up").cloned().ok_or(page.to_string())
    });
    assert_eq!([&entry["run"], &entry["counts"]], [&runs[1]["id"], &runs[1]["counts"]]);
    assert_eq!(entry["actor"], "writer");
    assert_eq!(entry["gates"].is_null(), sample.ends_with("1"), "only version 0.1.0 kept no gates");
    Visitor::with_token(scene).sees("/", "devdeployed");
    scene.github.state().next_id += 500;
    has!(scene.say(pull, "writer", "/pulumi unlock"), "Released `app/dev`");
}

#[test]
fn an_embedded_data_folder_opens_and_a_newer_one_is_refused() {
    for sample in samples(false) {
        open_data_folder(&sample);
    }
}

fn open_data_folder(sample: &Path) {
    let mut scene = scene(false);
    scene.command("cp", &["-r", sample.to_str().unwrap(), "../data/state"]).ok();
    let queue = SqliteQueue::open(&scene.path("data/state/queue.db")).unwrap();
    let queued =
        RUNTIME.block_on(queue.receive(&["standard".into()], Default::default(), Default::default())).unwrap().unwrap();
    assert_opens(&mut scene, sample, &queued.body);
    let deploy = scene.runs("op=up")[0]["id"].as_str().unwrap().to_owned();
    has!(
        scene.stackturn(&["runs", "show", &deploy]).ok().stdout + &scene.log(&deploy),
        "+ create thing",
        "up succeeded."
    );

    scene.servers.clear();
    rusqlite::Connection::open(scene.path("data/state/store.db"))
        .unwrap()
        .pragma_update(None, "user_version", record::FORMAT + 1)
        .unwrap();
    has!(scene.serve_command(&scene.url).run().exits(1), "A newer Stackturn wrote it");
    has!(record::decode::<Ready>(br#"{"v": 99, "data": null}"#).unwrap_err(), "format 99");
}

/// The sample has none, so this adds one to a copy, in the form that format 1 gave it.
#[test]
fn a_dashboard_action_reaches_the_audit_trail() {
    let mut scene = scene(false);
    scene.command("cp", &["-r", samples(false)[0].to_str().unwrap(), "../data/state"]).ok();
    let store = rusqlite::Connection::open(scene.path("data/state/store.db")).unwrap();
    let repo = json!({"url": "http://127.0.0.1/acme/infra.git", "github": "acme/infra"});
    let action = json!({"repo": repo, "what": "`admin` asked to unlock `app/dev`.", "at": 1_798_194_230_000_u64});
    let body = json!({"v": 1, "data": action}).to_string();
    store.execute("INSERT INTO items VALUES ('action', '1798194230000-a', 'stamp', ?1)", [body]).unwrap();
    drop(store);

    scene.set("STACKTURN_SLOTS", "0");
    scene.webhooks = false;
    scene.open(&files([("README.md", "1")]));
    scene.serve();
    let entry = eventually("the unlock's audit entry", || {
        let page = scene.api("/audit");
        let entries = page["entries"].as_array().unwrap();
        entries.iter().find(|entry| entry["action"] == "unlock").cloned().ok_or(page.to_string())
    });
    assert_eq!([&entry["actor"], &entry["repo"], &entry["stack"]], ["admin", "acme/infra", "app/dev"]);
}

#[test]
fn dynamodb_items_and_a_queue_message_open() {
    for sample in samples(true) {
        open_items(&sample);
    }
}

fn open_items(sample: &Path) {
    let dump: Value = serde_json::from_slice(&std::fs::read(sample.join("aws.json")).unwrap()).unwrap();
    let mut scene = scene(true);
    for (table, item) in
        TABLES.iter().flat_map(|table| dump[table].as_array().unwrap().iter().map(move |item| (table, item)))
    {
        let typed = |name: &str, text: &str| {
            if name == "guid" {
                AttributeValue::B(text.as_bytes().to_vec().into())
            } else {
                AttributeValue::S(text.into())
            }
        };
        let item = item
            .as_object()
            .unwrap()
            .iter()
            .map(|(name, value)| (name.clone(), typed(name, value.as_str().unwrap())))
            .collect();
        RUNTIME.block_on(scene.aws().dynamo().put_item().table_name(*table).set_item(Some(item)).send()).unwrap();
    }
    has!(scene.stackturn(&["locks"]).ok().stdout, "@host", "up of organization/app/dev");
    assert_opens(&mut scene, sample, dump["message"].as_str().unwrap());
}
