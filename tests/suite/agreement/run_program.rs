//! A provider whose token the program fetches on each run.

use serde_json::json;
use stackturn_tests::{has, lacks, process::Run, scene::rules, until};

use super::Cloudy;

const TWO: &str = "thing('web', {value: '1'}); thing('queue', {value: '1'});";

#[test]
fn a_drift_check_outlives_the_token_in_the_state() {
    let cloudy = Cloudy::deployed("", TWO);
    let scene = &cloudy.scene;
    cloudy.renew_token();
    has!(scene.command("pulumi", &["-C", "app", "refresh", "--preview-only"]).run().exits(1), "ExpiredToken");
    let drift = || scene.stackturn(&["drift", "-C", "app", "--no-build"]).run();
    assert_eq!(drift().exits(0).stdout, "organization/app/dev: no drift\n");

    cloudy.put("app.dev.web", "by hand");
    cloudy.remove("app.dev.queue");
    has!(drift().exits(10).stdout, "changed web", "gone queue", "dev: 1 changed, 1 gone\n");

    // In another region, everything would seem to be gone.
    cloudy.put("region", "west.");
    has!(drift().exits(1).stderr, "ExpiredToken", "now gives resources another provider");
    cloudy.remove("region");
    scene.write(&rules("  - {match: app/dev, run_program: false}\n"));
    has!(drift().exits(1).stderr, "ExpiredToken");
}

#[test]
#[ignore = "slow"]
fn so_do_a_repair_a_refresh_and_a_destroy() {
    let mut cloudy = Cloudy::deployed("  - {match: app/dev, drift: {every: 24h}}\n", TWO);
    cloudy.scene.github.state().installations = vec![json!({"id": 5})];
    cloudy.scene.serve();
    let scene = &cloudy.scene;
    let url = format!("{}/acme/infra.git", scene.github.url);
    scene.ends(&scene.submit_from(&url, "up", "app/dev"), "succeeded");
    cloudy.renew_token();
    cloudy.put("app.dev.web", "by hand");
    cloudy.remove("app.dev.queue");
    scene.stackturn(&["submit", "drift", "--repo", &url, "--stack", "app/dev"]).ok();
    lacks!(scene.issue("open", "1 changed, 1 gone"), "pulumi:providers");
    let comment = scene.issue_comment_payload("writer", "/pulumi up");
    scene.notify("issue_comment", comment.clone());
    has!(scene.reply_to(500, comment["comment"]["id"].as_u64().unwrap()), "Repaired");
    assert_eq!([scene.deployed("app/dev/web"), scene.deployed("app/dev/queue")], [Some("1".into()), Some("1".into())]);

    cloudy.renew_token();
    cloudy.remove("app.dev.queue");
    assert_eq!(scene.ends(&scene.submit_from(&url, "refresh", "app/dev"), "succeeded")["counts"], json!({"delete": 1}));
    cloudy.renew_token();
    scene.ends(&scene.submit_from(&url, "destroy", "app/dev"), "succeeded");
    assert_eq!(scene.deployed("app/dev/web"), None);
}

#[test]
#[ignore = "slow"]
fn a_teardown_outlives_the_token_and_a_resource_that_is_gone() {
    let mut cloudy = Cloudy::deployed("  - {match: app/dev, preview: never, review: {}}\n", "");
    cloudy.scene.serve();
    let scene = &cloudy.scene;
    let pull = scene.open(&cloudy.program(TWO));
    scene.main_comment(pull, "deployed, until");
    cloudy.renew_token();
    cloudy.remove("app.dev-pr-1.queue");
    scene.say(pull, "writer", "/pulumi review down");
    has!(scene.announcement(pull, "could not be torn down"), "`queue`", "/pulumi review forget --confirm");
    assert_eq!(scene.deployed("app/dev-pr-1/web"), None);
    cloudy.renew_token();
    scene.say(pull, "writer", "/pulumi review down --refresh");
    scene.announcement(pull, "has now been torn down");
    until("its state to go", || !scene.path("state/.pulumi/stacks/app/dev-pr-1.json").exists());
}

#[test]
#[ignore = "slow"]
fn the_program_cannot_take_away_what_a_destroy_was_to_retain() {
    let body = "thing('web', {value: thing('db', {value: '1'}, {retainOnDelete: true}).id});";
    let mut cloudy = Cloudy::deployed("", body);
    cloudy.scene.serve();
    let scene = &cloudy.scene;
    let pull = scene.open(&cloudy.program(&body.replace("true", "false")));
    scene.previewed(pull);
    cloudy.renew_token();
    has!(
        scene.say(pull, "writer", "/pulumi destroy app/dev --confirm"),
        "ExpiredToken",
        "app/dev --run-program --confirm"
    );
    assert!(scene.deployed("app/dev/db").is_some());
}
