//! Workers that ECS scales in or replaces.

use axum::{Json, routing::put};
use serde_json::{Value, json};
use stackturn_tests::{
    has, lacks,
    process::Signal,
    sandbox::Sandbox,
    scene::{Scene, rules},
    until,
};
use tokio_util::task::AbortOnDropHandle;

fn serving(more_rules: &str) -> Scene {
    let mut scene = Scene::new(Sandbox::with_packages());
    scene.use_aws();
    scene.set("STACKTURN_LEASE", "5s");
    scene.begin(&[scene.project("app", &["dev"], json!({"thing": "first"})), rules(more_rules)].concat());
    scene.serve();
    scene
}

/// A worker whose ECS agent grants protection, or refuses it as it does during a scale-in.
fn add_task(scene: &mut Scene, protects: bool) -> AbortOnDropHandle<()> {
    let answer = move |Json(state): Json<Value>| {
        let refusal = json!({"failure": {"Reason": "DEPLOYMENT_BLOCKED"}});
        std::future::ready(Json(if protects { json!({"protection": state}) } else { refusal }))
    };
    let (url, agent) = stackturn_tests::serve(axum::Router::new().route("/task-protection/v1/state", put(answer)));
    let mut worker = scene.worker_command(&[]);
    worker.env("ECS_AGENT_URI", url).env("STACKTURN_LOG_JSON", "true");
    scene.add_worker_with(worker);
    agent
}

#[test]
fn the_one_sigterm_of_ecs_stops_pulumi_in_good_order() {
    let mut scene = serving("");
    let _agent = add_task(&mut scene, true);
    scene.workers[0].wait_for(r#""message":"load","busy":0"#);
    scene.hold();
    let run = scene.submit("up", "app/dev", &[]);
    scene.provider_starts("first");
    scene.workers[0].wait_for(r#""message":"load","busy":1"#);
    scene.workers[0].signal(Signal::SIGTERM);
    scene.workers[0].wait_for("taking no new runs");
    // Pulumi acknowledges no signal, so this is the time that the signal has to reach it.
    std::thread::sleep(std::time::Duration::from_secs(3));
    scene.release();
    has!(scene.ends(&run, "cancelled")["detail"], "Its worker was told to stop", "stopped part-way");
    scene.workers[0].wait().exits(0);
    lacks!(scene.pulumi(&["-C", "app", "stack", "export", "-s", "dev"]), "pending_operations");
}

#[test]
#[ignore = "slow"]
fn a_deploy_that_has_changed_nothing_goes_back_to_the_queue_when_ecs_stops_its_worker() {
    let mut scene = serving("  - {match: '*', build: 'while [ ! -e $SITE_FOLDER/gate ]; do sleep 0.1; done'}\n");
    let _agent = add_task(&mut scene, true);
    let run = scene.submit("up", "app/dev", &[]);
    until("the build", || scene.log(&run).contains("==> while"));
    scene.workers[0].signal(Signal::SIGTERM);
    scene.workers[0].wait().exits(0);
    std::fs::write(scene.path("world/gate"), "").unwrap();
    scene.add_worker(&[]);
    scene.ends(&run, "succeeded");
    has!(scene.log(&run), "Going back to the queue: ECS is stopping this worker.");
}

#[test]
#[ignore = "slow"]
fn a_deploy_that_cannot_be_protected_waits_for_a_worker_that_can() {
    let mut scene = serving("");
    let _refusing = add_task(&mut scene, false);
    let run = scene.submit("up", "app/dev", &[]);
    until("the refusal", || scene.log(&run).contains("DEPLOYMENT_BLOCKED"));
    scene.ends(&scene.submit("preview", "app/dev", &[]), "succeeded");
    assert_eq!(scene.deployed("app/dev/thing"), None);
    scene.workers[0].signal(Signal::SIGTERM);
    let _granting = add_task(&mut scene, true);
    scene.ends(&run, "succeeded");
}
