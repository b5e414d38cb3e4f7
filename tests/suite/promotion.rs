//! Promotions, rollbacks and tags with real git and Pulumi, from the command line and the dashboard.

use serde_json::json;
use stackturn_tests::{
    eventually, has, lacks,
    process::Run,
    sandbox::{Sandbox, files},
    scene::{Scene, rules},
    visitor::{Visitor, path},
};

const RULES: &str = r#"  - {match: app/dev, deploy: merge, hooks: {verify: 'cat "$STACKTURN_OUTPUTS"; grep -q well "$STACKTURN_OUTPUTS"'}}
  - {match: app/prod, deploy: promote, promote: {from: [dev]}}
  - {match: app/tagged, deploy: tag, tags: ['v*']}
"#;
const PROD: &str = "acme/infra app/prod@app";

fn scene() -> Scene {
    let mut scene = Scene::new(Sandbox::with_packages());
    scene.set("STACKTURN_GITHUB_CLIENT_ID", "client-id").set("STACKTURN_GITHUB_CLIENT_SECRET", "client-secret");
    scene.begin(&[scene.project("app", &["dev", "prod", "tagged"], json!({"thing": "none"})), rules(RULES)].concat());
    scene.serve();
    scene
}

/// Returns the commit's short id, once `app/prod` says this of it.
fn push(scene: &Scene, value: &str, health: &str, says: &str) -> String {
    let outputs = format!("module.exports = ({{pulumi}}) => ({{health: '{health}', key: pulumi.secret('the-key')}});");
    scene.commit(&[scene.resources("app", json!({"thing": value})), files([("app/more.js", &outputs)])].concat());
    scene.push_main();
    let commit = scene.git(&["rev-parse", "main"])[..7].to_owned();
    history_with(scene, &format!("{commit}: {says}"));
    commit
}

fn history_with(scene: &Scene, text: &str) -> String {
    eventually(text, || {
        let history = scene.stackturn(&["history", "app"]).run().stdout;
        if history.contains(text) { Ok(history) } else { Err(history) }
    })
}

#[test]
fn the_command_line_promotes_what_is_verified_and_rolls_it_back() {
    let scene = scene();
    let live = || scene.deployed("app/prod/thing");
    let first = push(&scene, "first", "well", "It is ready to promote");
    let log = scene.log(scene.runs("stack=app/dev")[0]["id"].as_str().unwrap());
    has!(log, r#""health": "well""#, "[secret]");
    lacks!(log, "the-key");
    has!(scene.stackturn(&["promote", "app/prod"]).run().exits(2).stderr, "1 to create", "Add `--yes`");
    assert_eq!(live(), None);
    scene.stackturn(&["promote", "prod", "--yes", "--wait"]).ok();

    let second = push(&scene, "second", "well", "It is ready to promote");
    scene.stackturn(&["promote", "app/prod", "--commit", &second, "--yes", "--wait"]).ok();
    assert_eq!(live().as_deref(), Some("second"));
    scene.stackturn(&["rollback", "app/pro*", "--to", &first, "--reason", "an outage", "--yes", "--wait"]).ok();
    assert_eq!(live().as_deref(), Some("first"));
    history_with(&scene, "It is paused");
    has!(scene.stackturn(&["resume", "app/prod"]).ok().stderr, "no longer paused");

    let deploys = &scene.stackturn(&["history", "app/prod", "--json"]).ok().json()[0]["deploys"];
    let causes: Vec<_> = deploys.as_array().unwrap().iter().map(|deploy| deploy["cause"].as_str().unwrap()).collect();
    assert_eq!(causes, ["rollback", "promotion", "promotion"]);
}

#[test]
#[ignore = "slow"]
fn the_dashboard_promotes_and_a_failed_verification_is_a_state_of_its_own() {
    let scene = scene();
    let visitor = Visitor::with_github(&scene, "writer");
    let deploy = |action: &str, fields: &[(&str, &str)]| {
        let preview = visitor.act(action, PROD, fields);
        visitor.sees(&preview, "Deploy this");
        let deploy = visitor.act("accept", preview.trim_start_matches("/runs/"), &[]);
        scene.ends(deploy.trim_start_matches("/runs/"), "succeeded");
    };
    for value in ["first", "second"] {
        push(&scene, value, "well", "It is ready to promote");
        deploy("promote", &[]);
    }
    deploy("rollback", &[("reason", "<b>down</b>")]);
    assert_eq!(scene.deployed("app/prod/thing").as_deref(), Some("first"));
    visitor.sees(&path("/stacks", PROD), "It is paused, because writer has rolled it back");

    scene.commit(&files([("app/more.js", "module.exports = () => ({health: 'sick'});")]));
    scene.push_main();
    visitor.sees("/", "verification failedapp/dev");
    has!(scene.stackturn(&["verify", "app/dev", "--wait"]).run().exits(1).stdout, "The verification of app/dev failed");
    let project = "/project?repo=acme/infra&name=app";
    has!(visitor.get(project).text(), "prod paused", "verification failed", "rollback");
    assert_eq!(Visitor::with_github(&scene, "stranger").get(project).status, 404);
    crate::dashboard::in_chromium(&scene, "look.js", json!({"project": project}));
}

#[test]
#[ignore = "slow"]
fn an_annotated_tag_deploys_its_commit() {
    let scene = scene();
    push(&scene, "first", "well", "It is ready to promote");
    let commit = scene.git(&["rev-parse", "main"]);
    scene.git(&["tag", "--annotate", "--message", "A release", "v1"]);
    push(&scene, "second", "well", "It is ready to promote");
    scene.git(&["push", "--quiet", "origin", "v1"]);
    let after = scene.git(&["rev-parse", "v1"]);
    let before = "0".repeat(40);
    let sender = json!({"login": "writer"});
    scene.notify("push", json!({"ref": "refs/tags/v1", "before": before, "after": after, "head_commit": {"id": commit}, "sender": sender}));
    history_with(&scene, "tag v1");
    assert_eq!(scene.deployed("app/tagged/thing").as_deref(), Some("first"));
}

#[test]
fn a_cycle_is_an_error_in_the_pull_request_that_brings_it() {
    let scene = scene();
    let cycle = format!("{RULES}  - {{match: app/dev, deploy: promote, promote: {{from: [prod]}}}}\n");
    let pull = scene.open(&rules(&cycle));
    scene.main_comment(pull, "is promoted from stacks that lead back to it");
    assert_eq!(scene.check(&scene.head(pull))["conclusion"], "failure");
}
