//! Review stacks, and adding and removing stacks, with the real Pulumi on the server. `action/lifecycle.rs` has the
//! same in the Action, and `conversations/` the rules.

use serde_json::json;
use stackturn_tests::{
    eventually, has, lacks,
    sandbox::{Files, Sandbox, files, write_all},
    scene::{Scene, TOKEN},
    until,
};

pub const PASSWORD: &str = "the-templates-password";
pub const REVIEW_RULES: &str = "stacks:
  - match: '*/dev'
    preview: never
    secrets: {DEPLOY_TOKEN: {name: deploy-token, only: up}}
    review: {config: {host: '{project}-{pull}.example.com'}, secrets: {REVIEW_TOKEN: review-token}}
";

pub fn wants(project: &str, wants: &[&str]) -> Files {
    vec![(format!("{project}/wants.json"), json!({"wants": wants}).to_string())]
}

pub fn reviewed_program(sandbox: &Sandbox, project: &str) -> Files {
    let more = vec![(format!("{project}/more.js"), include_str!("../fixtures/reviewed.js").to_owned())];
    [sandbox.project(project, &["dev"], json!({})), more, wants(project, &[])].concat()
}

/// The templates `app/dev`, which has a secret in its config, and `net/dev`.
pub fn commit_templates(scene: &Scene) {
    scene.write(&[reviewed_program(scene, "app"), reviewed_program(scene, "net")].concat());
    scene.pulumi(&["-C", "app", "stack", "init", "dev"]);
    scene.pulumi(&["-C", "app", "config", "set", "--secret", "password", PASSWORD]);
    scene.begin(&files([("stackturn.yaml", REVIEW_RULES)]));
}

/// `net/dev` and `old/dev` are deployed, and no rule creates a stack.
pub fn commit_deployed(scene: &Scene) {
    scene
        .write(&[reviewed_program(scene, "net"), scene.project("old", &["dev"], json!({"one": 1, "two": 2}))].concat());
    for project in ["net", "old"] {
        scene.pulumi(&["-C", project, "stack", "init", "dev"]);
        scene.pulumi(&["-C", project, "up", "--yes", "--skip-preview"]);
    }
    scene.begin(&files([("stackturn.yaml", "stacks: [{match: '*/*', deploy: both, preview_base: false}]")]));
}

/// Adds `app/dev`, which reads `net/dev`, and removes `old/dev`.
pub fn adding_and_removing(scene: &Scene) -> Files {
    let mut removed = scene.project("old", &["dev"], json!({}));
    for (_, content) in &mut removed {
        content.clear();
    }
    [reviewed_program(scene, "app"), wants("app", &["network"]), removed].concat()
}

/// Every stack on the backend.
pub fn stacks(sandbox: &Sandbox) -> Vec<String> {
    let listed: Vec<serde_json::Value> =
        serde_json::from_str(&sandbox.pulumi(&["stack", "ls", "--all", "--json"])).unwrap();
    listed.iter().map(|stack| stack["name"].as_str().unwrap().replace("organization/", "")).collect()
}

fn serve_templates() -> Scene {
    let mut scene = Scene::new(Sandbox::with_packages());
    let secrets = files([("acme/infra/deploy-token", "for-deploys"), ("acme/infra/review-token", "for-reviews")]);
    let folder = scene.path("secrets");
    write_all(&folder, &secrets);
    scene.set("STACKTURN_SECRETS_DIR", folder.to_str().unwrap());
    commit_templates(&scene);
    scene.serve();
    scene
}

pub fn close(scene: &Scene, pull: u64) {
    scene.edit_pull(pull, |pull| pull.closed = true);
    scene.notify_pull(pull, "closed");
}

#[test]
fn review_stacks_get_the_templates_config_deploy_in_order_and_are_torn_down() {
    let scene = serve_templates();
    let pull = scene.open(&wants("app", &["network"]));
    let comment = scene.main_comment(pull, "<https://app-1.example.com>");
    has!(comment, "`net/dev-pr-1` | ✅ deployed");
    lacks!(comment, PASSWORD);
    assert_eq!(scene.check(&scene.head(pull))["conclusion"], "neutral");
    let value = |name: &str| scene.deployed(&format!("app/dev-pr-1/{name}")).unwrap();
    assert_eq!([value("subnet"), value("tokens")], ["https://net-1.example.com", "none+review"]);
    assert_eq!(value("login"), PASSWORD.len().to_string());
    assert_eq!(scene.api("/review-stacks")[0]["status"], "live");

    close(&scene, pull);
    until("the teardown", || scene.api("/review-stacks") == json!([]));
    assert_eq!(stacks(&scene), ["app/dev"]);
    assert_eq!([scene.deployed("app/dev-pr-1/subnet"), scene.deployed("net/dev-pr-1/tokens")], [None, None]);
    lacks!(scene.sh("find ../state -type f"), "-pr-1");
    eventually("the Deployments to end", || {
        let made = scene.github.state().deployments.clone();
        let has_ended = made.iter().all(|one| one["state"] == "inactive" && one["transient_environment"] == true);
        if made.len() == 5 && has_ended { Ok(()) } else { Err(format!("{made:#?}")) }
    });
}

#[test]
#[ignore = "slow"]
fn a_teardown_names_what_it_leaves_and_spares_a_stack_that_it_did_not_create() {
    let scene = serve_templates();
    scene.pulumi(&["-C", "net", "stack", "init", "dev-pr-1"]);
    scene.sh("rm net/Pulumi.dev-pr-1.yaml");
    let pull = scene.open(&[wants("app", &["protected", "retained"]), wants("net", &["retained"])].concat());
    assert_eq!(scene.check(&scene.head(pull))["conclusion"], "failure");
    scene.main_comment(pull, "Stackturn did not create");

    close(&scene, pull);
    has!(scene.announcement(pull, "could not be torn down"), "`vault` (`pulumi-nodejs:dynamic/test:Thing`, protected)");
    assert_eq!([scene.deployed("app/dev-pr-1/tokens"), scene.deployed("app/dev-pr-1/vault")], [None, Some("1".into())]);
    assert_eq!(scene.api("/review-stacks")[0]["status"], "teardown_failed");
    let (_, metrics) = scene.http(|client| client.get(format!("{}/metrics", scene.url)).bearer_auth(TOKEN));
    has!(metrics, r#"stackturn_review_leftovers{repo="acme/infra"} 1"#);

    scene.say(pull, "writer", "/pulumi review down --confirm");
    has!(scene.announcement(pull, "`retainOnDelete`"), "`archive`");
    assert_eq!(
        [scene.deployed("app/dev-pr-1/vault"), scene.deployed("app/dev-pr-1/archive")],
        [None, Some("1".into())]
    );
    assert_eq!(stacks(&scene), ["app/dev", "net/dev-pr-1"]);
}

#[test]
#[ignore = "slow"]
fn a_teardown_settles_what_a_killed_deploy_has_left() {
    let mut scene = serve_templates();
    std::fs::write(scene.path("world/app.dev-pr-1.slow.hold"), "").unwrap();
    let pull = scene.open(&scene.resources("app", json!({"slow": "begun"})));
    scene.provider_starts("begun");
    scene.servers.clear();
    std::fs::remove_file(scene.path("world/app.dev-pr-1.slow.hold")).unwrap();
    scene.webhooks = false;
    close(&scene, pull);
    scene.webhooks = true;
    scene.serve();
    eventually("the teardown to end", || {
        let comments = scene.bot_comments(pull).concat();
        let has_ended = comments.contains("✅ torn down") || comments.contains("perhaps created");
        if has_ended { Ok(()) } else { Err(comments) }
    });
    scene.say(pull, "writer", "/pulumi review down --confirm");
    scene.main_comment(pull, "✅ torn down");
    assert_eq!(stacks(&scene), ["app/dev"]);
}

#[test]
#[ignore = "slow"]
fn one_pull_request_adds_a_stack_and_removes_another() {
    let mut scene = Scene::new(Sandbox::with_packages());
    commit_deployed(&scene);
    scene.serve();
    let pull = scene.open(&adding_and_removing(&scene));
    let comment = scene.previewed(pull);
    has!(comment, "previewed against empty state", "https://nowhere", "would leave 2 resources live and unmanaged");
    assert_eq!(stacks(&scene), ["net/dev", "old/dev"]);
    has!(
        scene.say(pull, "writer", "/pulumi destroy old/dev --confirm"),
        "deleted",
        "The merge will remove the empty stack"
    );
    assert_eq!(scene.deployed("old/dev/one"), None);

    scene.push(pull, &files([("stackturn.yaml", "stacks: [{match: '*/*', deploy: both, create: true}]")]));
    has!(scene.previewed(pull), "Merging this pull request creates and deploys it");
    scene.merge(pull);
    scene.announcement(pull, "The empty stack was removed");
    scene.announcement(pull, "`app/dev` deployed");
    assert_eq!(stacks(&scene), ["app/dev", "net/dev"]);
}

#[test]
#[ignore = "slow"]
fn an_abandoned_change_is_marked_until_the_branch_is_deployed_again() {
    let scene = Scene::quick("  - {match: app/dev, deploy: both, guard: ['*:Thing']}\n");
    let pull = scene.open(&scene.resources("app", json!({"extra": 1})));
    scene.previewed(pull);
    scene.say(pull, "writer", "/pulumi up");
    close(&scene, pull);
    scene.announcement(pull, "is still live");
    scene.announcement(pull, "would lose data");
    assert_eq!(scene.api("/stacks")["stacks"][0]["abandoned_by"], pull);
    has!(scene.say(pull, "writer", "/pulumi up --confirm"), "1 deleted");
    until("the mark to go", || scene.api("/stacks")["stacks"][0]["abandoned_by"].is_null());
}
