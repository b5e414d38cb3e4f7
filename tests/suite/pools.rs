//! Go builds and the pools that they belong on. The programs import no SDK and their stack does not exist, so a run
//! that gets as far as that complaint has built.

use serde_json::{Value, json};
use stackturn_tests::{
    binary, has, lacks,
    sandbox::{Files, Sandbox, files},
    scene::Scene,
    until,
};

const BUILT: &str = "the stack `dev` does not exist";

fn program(heavy: &str) -> Files {
    files([
        ("Pulumi.yaml", "name: app\nruntime: go\n"),
        ("Pulumi.dev.yaml", "{}"),
        ("go.mod", "module example.com/app\ngo 1.22\n"),
        ("main.go", "package main\nimport _ \"example.com/app/wafv2\"\nfunc main() {}\n"),
        ("wafv2/heavy.go", &format!("package wafv2\n{heavy}")),
    ])
}

/// Little source, but generics make the compiler's work large, so no estimate sees it coming.
fn expensive() -> String {
    let levels = (1..=30).map(|level| {
        format!(
            "func F{level}[T any](v T) []T {{ m := map[int]T{{{level}: v}}; return append(F{}(v), m[{level}]) }}\n",
            level - 1
        )
    });
    let uses = (1..=220).map(|size| format!("var V{size} = F30([{size}]int{{}})\n"));
    std::iter::once("func F0[T any](v T) []T { return nil }\n".to_owned()).chain(levels).chain(uses).collect()
}

fn two_pools(small: &str, heavy: &str) -> Scene {
    let mut scene = Scene::new(Sandbox::default());
    scene.set("STACKTURN_POOLS", format!("standard={small},high-memory=12G"));
    scene.use_aws();
    scene.begin(&program(heavy));
    scene.serve();
    scene
}

fn built(scene: &Scene, id: &str) -> Value {
    let run = scene.ends(id, "failed");
    has!(run["detail"], BUILT);
    run
}

fn escalates_and_learns(mut scene: Scene) {
    let first = scene.submit("up", "app/dev", &[]);
    let second = scene.submit("up", "app/dev", &[]);
    scene.run_shows(&first, "no worker of the pool `high-memory` is running");
    has!(scene.api(&format!("/runs/{second}"))["detail"], "behind", first);
    assert!(scene.aws().row_ids("acme-locks").is_empty());
    scene.add_worker(&["--pool", "high-memory"]);
    let run = built(&scene, &first);
    has!(run["pool_reason"], "`example.com/app/wafv2` ran out of memory", "on `standard`");
    assert_eq!((&run["pool"], &run["attempts"]), (&json!("high-memory"), &json!(2)));

    // The second was queued before anything was known, and a warm build after it must not unlearn the lesson.
    for next in [second, scene.submit("up", "app/dev", &[])] {
        let run = built(&scene, &next);
        assert_eq!((&run["pool"], &run["attempts"]), (&json!("high-memory"), &json!(1)));
        has!(run["pool_reason"], "its last cold build needed");
    }
}

#[test]
#[ignore = "slow"]
fn a_build_that_the_watchdog_stops_moves_up_and_goes_straight_there_next_time() {
    let mut scene = two_pools("350M", &expensive());
    scene.add_worker(&[]);
    escalates_and_learns(scene);
}

#[test]
#[ignore = "slow"]
fn a_build_that_hits_an_rlimit_moves_up_too() {
    let mut scene = two_pools("6G", &expensive());
    let mut worker = scene.command("sh", &["-c", "ulimit -d 400000 && exec \"$0\" worker", binary().to_str().unwrap()]);
    worker.env("STACKTURN_DATA_DIR", scene.path("small"));
    scene.add_worker_with(worker);
    escalates_and_learns(scene);
}

#[test]
fn a_large_package_moves_before_compiling_and_its_real_peak_brings_it_back() {
    // An empty function costs the compiler little, but counts as much as an SDK's.
    let functions: String = (0..4000).map(|number| format!("func F{number}() {{}}\n")).collect();
    let mut scene = two_pools("1G", &functions);
    scene.add_worker(&[]);
    scene.add_worker(&["--pool", "high-memory"]);
    let first = scene.submit("preview", "app/dev", &[]);
    has!(built(&scene, &first)["pool_reason"], "`example.com/app/wafv2` needs about");
    lacks!(scene.log(&first).split("Moving to the pool").next().unwrap(), "go build");

    let s3 = aws_sdk_s3::Client::new(&scene.aws().config);
    until("the shared cache", || {
        let listed = stackturn_tests::RUNTIME
            .block_on(s3.list_objects_v2().bucket("acme-data").prefix("go-cache/").send())
            .unwrap();
        listed.contents().iter().any(|object| object.key().unwrap().ends_with(".json"))
    });
    scene.workers.clear();
    scene.add_worker(&[]);
    let second = scene.submit("preview", "app/dev", &[]);
    assert_eq!(built(&scene, &second)["pool"], "standard");
    has!(scene.log(&second), "Fetched the default branch's Go build cache");
    lacks!(scene.log(&second), "wafv2 should need");
}

#[test]
#[ignore = "slow"]
fn a_compile_error_stays_put_and_a_build_too_big_for_any_pool_is_explained() {
    let mut scene = Scene::new(Sandbox::default());
    scene
        .set("STACKTURN_POOLS", "standard=300M,high-memory=350M")
        .set("STACKTURN_QUEUE_TIMEOUT", "1s")
        .set("STACKTURN_LEASE", "5s");
    scene.begin(&program("var text int = \"fatal error: runtime: out of memory\"\n"));
    scene.serve();
    let run = scene.ends(&scene.submit("preview", "app/dev", &[]), "failed");
    assert_eq!((&run["pool"], &run["attempts"]), (&json!("standard"), &json!(1)));
    has!(scene.api(&format!("/runs/{}/report", run["id"].as_str().unwrap()))["annotations"], "wafv2/heavy.go");
    scene.commit(&program(&expensive()));
    let run = scene.ends(&scene.submit("preview", "app/dev", &[]), "failed");
    has!(scene.log(run["id"].as_str().unwrap()), "Compiling `example.com/app/wafv2` ran out of memory at");
    has!(scene.api(&format!("/runs/{}/report", run["id"].as_str().unwrap())), "pulumi-aws v6", "aws-native");

    scene.servers.clear();
    scene.set("STACKTURN_SLOTS", "0");
    scene.set("STACKTURN_POOLS", "other");
    scene.serve();
    has!(
        scene.ends(&scene.submit("preview", "app/dev", &[]), "failed")["detail"],
        "No worker of the pool `other` took it"
    );
}
