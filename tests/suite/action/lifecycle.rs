//! Review stacks, and adding and removing stacks, with the real Pulumi.

use serde_json::{Value, json};
use stackturn_tests::{
    has, lacks,
    process::{Output, Run},
    scene::Scene,
};

use super::{
    act::{act, example},
    comments, empty_scene, pull_event, step_on_new_runner,
};
use crate::lifecycle::{PASSWORD, adding_and_removing, commit_deployed, commit_templates, stacks, wants};

fn job(scene: &Scene, name: &str, event: Value, inputs: Value) -> Output {
    let mut command = step_on_new_runner(scene, name, event, inputs);
    command.env("DEPLOY_TOKEN", "for-deploys").env("REVIEW_TOKEN", "for-reviews").run()
}

#[test]
#[ignore = "slow"]
fn a_review_job_deploys_in_order_and_the_schedule_tears_down() {
    let scene = empty_scene();
    commit_templates(&scene);
    let review = |name: &str, event: Value| job(&scene, name, event, json!({"commands": "review"}));
    let pull = scene.open(&wants("app", &["network", "protected"]));
    lacks!(review("pull_request", pull_event(&scene, pull)).exits(0), PASSWORD);
    has!(comments(&scene)[0], "<https://app-1.example.com>", "`net/dev-pr-1` | ✅ deployed");
    let value = |name: &str| scene.deployed(&format!("app/dev-pr-1/{name}")).unwrap();
    assert_eq!([value("subnet"), value("tokens")], ["https://net-1.example.com", "none+review"]);
    let head = scene.head(pull);
    assert_eq!(scene.github.state().own_status(&head), "success: 2 stacks passed");
    assert_eq!(scene.github.state().deployments.last().unwrap()["environment_url"], "https://app-1.example.com");

    scene.edit_pull(pull, |pull| pull.closed = true);
    review("schedule", json!({})).exits(1);
    has!(comments(&scene)[1], "could not be torn down", "`vault`");
    assert_eq!(stacks(&scene), ["app/dev", "app/dev-pr-1", "net/dev-pr-1"]);
    review("issue_comment", scene.comment_payload(pull, "writer", "/pulumi review down --confirm")).exits(0);
    assert_eq!(stacks(&scene), ["app/dev"]);
    assert_eq!(scene.github.state().pulls[&pull].labels, Vec::<String>::new());
}

#[test]
#[ignore = "slow"]
fn the_example_workflow_deploys_a_review_stack_and_tears_it_down_on_close() {
    let scene = super::scene(&["dev"], "  - {match: app/dev, review: {}}\n");
    let workflow = example("review");
    let pull = scene.open(&scene.resources("app", json!({"thing": "mine"})));
    act(&scene, &workflow, "pull_request", pull_event(&scene, pull)).exits(0);
    assert_eq!(scene.deployed("app/dev-pr-1/thing").unwrap(), "mine");
    scene.edit_pull(pull, |pull| pull.closed = true);
    let mut closed = pull_event(&scene, pull);
    closed["action"] = "closed".into();
    act(&scene, &workflow, "pull_request", closed).exits(0);
    assert_eq!(stacks(&scene), Vec::<String>::new());
}

#[test]
#[ignore = "slow"]
fn jobs_add_a_stack_and_remove_another() {
    let scene = empty_scene();
    commit_deployed(&scene);
    let pull = scene.open(&adding_and_removing(&scene));
    job(&scene, "pull_request", pull_event(&scene, pull), json!({})).exits(0);
    has!(comments(&scene)[0], "previewed against empty state", "would leave 2 resources live and unmanaged");
    let destroy = scene.comment_payload(pull, "writer", "/pulumi destroy old/dev --confirm");
    job(&scene, "issue_comment", destroy, json!({})).exits(0);
    assert_eq!(scene.deployed("old/dev/one"), None);
    assert_eq!(stacks(&scene), ["net/dev", "old/dev"]);
    job(&scene, "push", scene.merge(pull), json!({"stacks": "old/*"})).exits(0);
    assert_eq!(stacks(&scene), ["net/dev"]);
}

#[test]
#[ignore = "slow"]
fn a_job_undoes_what_a_closed_pull_request_has_deployed() {
    let scene = super::scene(&["dev"], "  - {match: app/dev, deploy: both}\n");
    let pull = scene.open(&scene.resources("app", json!({"extra": 1})));
    job(&scene, "pull_request", pull_event(&scene, pull), json!({})).exits(0);
    job(&scene, "issue_comment", scene.comment_payload(pull, "writer", "/pulumi up"), json!({})).exits(0);
    assert_eq!(scene.deployed("app/dev/extra").unwrap(), "1");
    scene.edit_pull(pull, |pull| pull.closed = true);
    job(&scene, "pull_request", pull_event(&scene, pull), json!({})).exits(0);
    has!(comments(&scene).concat(), "is still live");
    assert_eq!(scene.deployed("app/dev/extra"), None);
}
