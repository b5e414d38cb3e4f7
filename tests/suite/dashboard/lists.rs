//! The lists of runs and of audit entries, and a long log. No worker runs, so every run stays as it was submitted.

use serde_json::json;
use stackturn_core::run::{Run, log_folder, log_part};
use stackturn_store::{Store, files::FileBlobs, sqlite::SqliteTable};
use stackturn_tests::{RUNTIME, has, lacks, scene::Scene, visitor::Visitor};

use super::scene;

fn without_workers() -> Scene {
    let mut scene = scene("");
    scene.set("STACKTURN_SLOTS", "0");
    scene.begin(&scene.project("api", &["dev", "dev2", "prod"], json!({})));
    scene.serve();
    scene
}

fn runs_shown(visitor: &Visitor, query: &str) -> usize {
    visitor.get(&format!("/runs?{query}")).html.matches("href=\"/runs/").count()
}

#[test]
fn a_reader_finds_their_runs_behind_many_that_they_cannot_see() {
    let scene = without_workers();
    let pull = scene.open(&scene.resources("app", json!({"thing": 1})));
    scene.main_comment(pull, "app/dev");
    for _ in 0..35 {
        scene.submit("preview", "api/dev", &[]);
    }
    let reader = Visitor::with_github(&scene, "reader");
    reader.sees("/runs", "preview of app/dev");
    lacks!(reader.get("/runs").text(), "api/dev", "Older runs");

    let operator = Visitor::with_token(&scene);
    assert_eq!(runs_shown(&operator, ""), 30);
    let page = operator.get("/runs?op=preview&stack=DEV&since=2020-01-01T08:00").html;
    has!(page, "value=\"2020-01-01T08:00\"");
    let older = page.split("\">Older runs").next().unwrap().rsplit('"').next().unwrap().replace("&amp;", "&");
    has!(older, "op=preview", "stack=DEV", "since=");
    assert_eq!(runs_shown(&operator, older.trim_start_matches("/runs?")), 6);
}

#[test]
fn filters_take_parts_of_names_dates_and_pull_requests() {
    let scene = without_workers();
    let pull = scene.open(&scene.resources("app", json!({"thing": 1})));
    scene.main_comment(pull, "app/dev");
    let visitor = Visitor::with_token(&scene);
    for stack in ["api/dev", "api/dev2", "api/prod"] {
        visitor.act("cancel", &scene.submit("up", stack, &[]), &[]);
    }
    visitor.sees("/?q=api+dev2", "dev2no deploy yet");
    stackturn_tests::until("the runs to be listed", || runs_shown(&visitor, "status=cancelled") == 3);
    let today = &stackturn_core::Timestamp(scene.runs("")[0]["created"].as_u64().unwrap()).to_string()[..10];
    let cases = [
        ("stack=DEV", 3),
        ("stack=api/dev", 1),
        ("stack=pi/de", 2),
        ("stack=nothing", 0),
        ("repo=INFRA", 1),
        ("repo=acme/infra&stack=dev", 1),
        ("pull=%231", 1),
        ("pull=2", 0),
        ("person=writ", 0),
        ("person=@Writer", 1),
        ("stack=*/prod", 1),
        ("status=found_drift", 0),
        ("pull=https://github.example/acme/infra/pull/1%23issuecomment-7", 1),
        (&format!("since={today}"), 4),
        (&format!("until={today}&pull=1"), 1),
        ("until=2020-01-01", 0),
        ("since=2999-01-01", 0),
    ];
    for (query, expected) in cases {
        assert_eq!(runs_shown(&visitor, query), expected, "{query}");
    }
    visitor.sees("/?q=not+deployed", "dev2no deploy yet");
    for query in ["pull=twelve", "status=green", "result=failed"] {
        for list in ["runs", "audit"] {
            let page = visitor.get(&format!("/{list}?stack=kept&{query}"));
            assert_eq!(page.status, 400, "{list}?{query}");
            has!(page.html, "value=\"kept\"", "role=\"alert\"");
        }
    }
    for (query, expected) in [
        ("stack=pi/de", 2),
        ("stack=api/dev", 1),
        ("status=failed", 0),
        ("stack=*/prod", 1),
        ("person=the+token's+holder", 3),
        ("pull=1", 0),
    ] {
        let page = visitor.get(&format!("/audit?action=cancel&{query}"));
        assert_eq!(page.html.matches("href=\"/runs/").count(), expected, "{query}");
    }
}

#[test]
fn a_long_log_opens_at_its_end_and_can_be_read_whole() {
    let scene = without_workers();
    let id = scene.submit("up", "app/dev", &[]);
    let state = scene.path("data/state");
    let store = Store {
        table: std::sync::Arc::new(SqliteTable::open(&state.join("store.db")).unwrap()),
        blobs: std::sync::Arc::new(FileBlobs(state.join("blobs"))),
    };
    let visitor = Visitor::with_token(&scene);
    for number in 0..300 {
        let path = format!("{}/{}", log_folder(&id.parse().unwrap()), log_part(0, number));
        RUNTIME.block_on(store.blobs.put(&path, format!("second {number}.\n").into_bytes())).unwrap();
    }
    // The first is a run that an older worker has, and the second count is one heartbeat behind.
    for known in [0, 295] {
        RUNTIME.block_on(store.edit(&id, |run: &mut Run| run.log_parts = known)).unwrap();
        let page = visitor.get(&format!("/runs/{id}")).text();
        has!(page, "its last part", "second 204.", "second 299.");
        lacks!(page, "second 100.");
    }
    assert_eq!(visitor.get(&format!("/runs/{id}/log.txt")).html.lines().count(), 300);
}
