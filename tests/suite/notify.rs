//! Notifications over HTTP, and a real `on_failure` hook, on the server.

use serde_json::json;
use stackturn_tests::{
    eventually, free_port, has, lacks,
    receiver::{PATH, Receiver},
    sandbox::{Sandbox, files, write_all},
    scene::{Scene, TOKEN, rules},
    until,
};

pub const NOTIFIED: &str = r#"  - match: app/dev
    notify: [{to: hook-url, format: json, sign: hook-key}, {to: dead-url, format: teams}]
    hooks: {on_failure: 'echo "$STACKTURN_OP $STACKTURN_OUTCOME $STACKTURN_ACTOR" >> "$SITE_FOLDER/paged"; env'}
"#;

pub fn paged(scene: &Scene) -> String {
    std::fs::read_to_string(scene.path("world/paged")).unwrap_or_default()
}

fn serve(receiver: &Receiver) -> Scene {
    let mut scene = Scene::new(Sandbox::with_packages());
    let secrets = files([
        ("acme/infra/hook-url", &format!("{}\r\n", receiver.url)),
        ("acme/infra/hook-key", &receiver.key()),
        ("acme/infra/dead-url", &format!("http://127.0.0.1:{}/{PATH}", free_port())),
    ]);
    let folder = scene.path("secrets");
    write_all(&folder, &secrets);
    scene.set("STACKTURN_SECRETS_DIR", folder.display());
    scene.begin(&[scene.project("app", &["dev"], json!({})), rules(NOTIFIED)].concat());
    scene.serve();
    scene
}

#[test]
#[ignore = "slow"]
fn a_failure_is_posted_signed_and_runs_the_hook_and_no_log_has_the_address() {
    let receiver = Receiver::start();
    let scene = serve(&receiver);
    let pull = scene.open(&scene.resources("app", json!({"thing": "fail"})));
    scene.previewed(pull);
    scene.say(pull, "writer", "/pulumi up");
    let failed = receiver.event("stack.failed");
    assert_eq!([&failed["stack"], &failed["actor"]], ["app/dev", "writer"]);
    let run = &scene.runs("op=up")[0]["id"];
    assert_eq!(failed["link"], format!("{}/runs/{}", scene.url, run.as_str().unwrap()));

    let hook = eventually("the hook's run", || scene.runs("op=hook").pop().ok_or(String::new()));
    let hook = hook["id"].as_str().unwrap();
    scene.ends(hook, "succeeded");
    assert_eq!(paged(&scene), "up failed writer\n");
    until("the dead receiver to show", || scene.api("/receivers").to_string().contains("cannot be reached"));
    let (_, metrics) = scene.http(|client| client.get(format!("{}/metrics", scene.url)).bearer_auth(TOKEN));
    has!(metrics, r#"stackturn_notifications_waiting{repo="acme/infra",to="dead-url"} 1"#);
    lacks!(format!("{} {} {}", scene.servers[0].output(), scene.log(hook), scene.api("/receivers")), PATH);
}

#[test]
#[ignore = "slow"]
fn the_hook_also_follows_a_deploy_whose_worker_was_killed() {
    let receiver = Receiver::start();
    let mut scene = serve(&receiver);
    let pull = scene.open(&scene.resources("app", json!({"thing": "begun"})));
    scene.previewed(pull);
    scene.hold();
    scene.tell(pull, "writer", "/pulumi up");
    scene.provider_starts("begun");
    scene.servers.clear();
    scene.release();
    scene.serve();
    assert_eq!(receiver.event("stack.failed")["outcome"], "interrupted");
    until("the hook", || paged(&scene) == "up interrupted writer\n");
}
