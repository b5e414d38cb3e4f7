//! Drift with the real Pulumi. `conversations/drift.rs` has the rules, and `real_provider.rs` a real provider.

use serde_json::json;
use stackturn_tests::{
    eventually, has, lacks,
    process::Run,
    sandbox::{Files, Sandbox, files},
    scene::{Scene, TOKEN, rules},
};

pub const RULE: &str =
    "  - {match: app/dev, deploy: both, guard: ['*:Table'], drift: {every: 1m, repair: true, ignore: ['*:Group']}}\n";

pub fn program(sandbox: &Sandbox) -> Files {
    [sandbox.project("app", &["dev"], json!({})), files([("app/more.js", include_str!("../fixtures/drifting.js"))])]
        .concat()
}

pub fn tamper(sandbox: &Sandbox, name: &str, value: &str) {
    std::fs::write(sandbox.path(&format!("world/app.dev.{name}")), value).unwrap();
}

pub fn delete(sandbox: &Sandbox, name: &str) {
    std::fs::remove_file(sandbox.path(&format!("world/app.dev.{name}"))).unwrap();
}

pub fn state(sandbox: &Sandbox) -> String {
    sandbox.pulumi(&["-C", "app", "stack", "export", "-s", "dev"])
}

#[test]
fn on_a_laptop_drift_has_its_own_exit_code_and_writes_no_state() {
    let sandbox = Sandbox::with_stack();
    sandbox.write(&[program(&sandbox), rules(RULE)].concat());
    sandbox.pulumi(&["-C", "app", "up", "--yes", "--skip-preview"]);
    let before = state(&sandbox);
    let drift = |more: &[&str]| sandbox.stackturn(&[&["drift", "-C", "app"], more].concat()).run();
    tamper(&sandbox, "scaled", "5");
    tamper(&sandbox, "tuned", "5");
    assert_eq!(drift(&[]).exits(0).stdout, "organization/app/dev: no drift\n");

    tamper(&sandbox, "greeting", "goodbye");
    tamper(&sandbox, "password", "the-second-password");
    delete(&sandbox, "orders");
    insta::assert_snapshot!(drift(&[]).exits(10).stdout, @r#"
    # - expected, + real
    ! changed greeting (pulumi-nodejs:dynamic/test:Parameter)
    -     value: "hello"
    +     value: "goodbye"
    ! changed password (pulumi-nodejs:dynamic/test:Parameter)
    !     value: [secret] (changed)
    - gone orders (pulumi-nodejs:dynamic/test:Table)
    organization/app/dev: 2 changed, 1 gone
    "#);
    let printed = drift(&["--json"]).exits(10);
    lacks!(printed, "first-password", "second-password");
    assert_eq!(printed.json()["changes"].as_array().unwrap().len(), 3);

    tamper(&sandbox, "greeting", "denied");
    has!(drift(&[]).exits(1).stderr, "the drift is not known", "the cloud denied a read");
    assert_eq!(state(&sandbox), before);
}

#[test]
#[ignore = "slow"]
fn the_server_finds_a_schedule_repairs_what_it_may_and_holds_the_rest() {
    let mut scene = Scene::new(Sandbox::with_packages());
    scene.github.state().installations = vec![json!({"id": 5})];
    scene.begin(&[program(&scene), rules(RULE)].concat());
    scene.serve();
    let url = format!("{}/acme/infra.git", scene.github.url);
    scene.ends(&scene.submit_from(&url, "up", "app/dev"), "succeeded");
    tamper(&scene, "scaled", "5");
    tamper(&scene, "greeting", "goodbye");
    delete(&scene, "orders");

    has!(scene.issue("open", ": 1 gone."), "Repairing `orders` is held");
    let real = |name: &str| scene.deployed(&format!("app/dev/{name}"));
    assert_eq!([real("greeting"), real("scaled"), real("orders")], [Some("hello".into()), Some("5".into()), None]);
    let drift = eventually("the issue's number", || {
        let drift = scene.api("/stacks")["stacks"][0]["drift"].take();
        if drift["issue"] == 500 { Ok(drift) } else { Err(drift.to_string()) }
    });
    assert_eq!([&drift["status"], &drift["summary"]], ["drifted", "1 gone"]);
    let (_, metrics) = scene.http(|client| client.get(format!("{}/metrics", scene.url)).bearer_auth(TOKEN));
    has!(metrics, r#"stackturn_drifted{repo="acme/infra",stack="app/dev"} 1"#);
    let submitted = scene.stackturn(&["submit", "drift", "--repo", &url, "--stack", "app/dev", "--wait"]).run();
    has!(submitted.exits(10).stdout, "gone orders");

    let comment = scene.issue_comment_payload("writer", "/pulumi up --confirm");
    scene.notify("issue_comment", comment.clone());
    has!(scene.reply_to(500, comment["comment"]["id"].as_u64().unwrap()), "Repaired: 1 created");
    scene.issue("closed", "matches its state again");
    assert_eq!([real("orders"), real("scaled")], [Some("empty".into()), Some("5".into())]);
}

#[test]
#[ignore = "slow"]
fn a_pull_request_deploys_a_replacement_that_it_has_previewed() {
    let mut scene = Scene::new(Sandbox::with_packages());
    let with_base = rules("  - {match: app/dev, preview_base: true}\n");
    scene.begin(&[scene.project("app", &["dev"], json!({"older": 1})), with_base].concat());
    scene.serve();
    let pull = scene.open(&scene.resources("app", json!({"older": 1, "newer": 1})));
    has!(scene.main_comment(pull, "Already pending"), "2 to create (from this pull request: 1 to create)");
    has!(scene.say(pull, "writer", "/pulumi up"), "2 created");

    let replace = "--replace urn:pulumi:dev::app::pulumi-nodejs:dynamic/test:Thing::older";
    has!(scene.say(pull, "writer", &format!("/pulumi up {replace}")), "Its preview was made with other options");
    has!(scene.say(pull, "writer", &format!("/pulumi preview {replace}")), "1 to replace");
    has!(scene.say(pull, "writer", &format!("/pulumi up {replace}")), "1 replaced");
}

#[test]
#[ignore = "slow"]
fn a_repair_stops_at_a_value_that_no_check_has_shown() {
    let mut scene = Scene::new(Sandbox::with_packages());
    scene.github.state().installations = vec![json!({"id": 5})];
    scene.begin(&[program(&scene), rules("  - {match: app/dev, drift: {every: 24h}}\n")].concat());
    scene.serve();
    let url = format!("{}/acme/infra.git", scene.github.url);
    scene.ends(&scene.submit_from(&url, "up", "app/dev"), "succeeded");
    tamper(&scene, "greeting", "goodbye");
    scene.stackturn(&["submit", "drift", "--repo", &url, "--stack", "app/dev"]).ok();
    scene.issue("open", "goodbye");
    tamper(&scene, "greeting", "hotfix");
    scene.notify("issue_comment", scene.issue_comment_payload("writer", "/pulumi up"));
    scene.issue("open", "Now `value` of `greeting` is `\"hotfix\"`");
    assert_eq!(std::fs::read_to_string(scene.path("world/app.dev.greeting")).unwrap(), "hotfix");
}
