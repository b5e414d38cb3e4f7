//! A real policy pack, notifications over HTTP and a real `on_failure` hook, in the Action.

use serde_json::{Value, json};
use stackturn_tests::{
    has, lacks,
    process::Run,
    receiver::{PATH, Receiver},
    scene::Scene,
};

use super::{comments, empty_scene, pull_event, step_on_new_runner};
use crate::{
    notify::{NOTIFIED, paged},
    policy::{breaking, commit_pack},
};

fn job(scene: &Scene, name: &str, event: Value) -> std::process::Command {
    step_on_new_runner(scene, name, event, json!({}))
}

#[test]
#[ignore = "slow"]
fn a_job_shows_findings_and_a_later_one_deploys_what_was_accepted() {
    let mut scene = empty_scene();
    commit_pack(&mut scene, "");
    let pull = scene.open(&breaking(&scene));
    job(&scene, "pull_request", pull_event(&scene, pull)).run();
    has!(comments(&scene)[0], "🛑 **mandatory**, `house-rules/nothing-public`", "2 to create");
    let head = scene.head(pull);
    assert!(scene.github.state().own_status(&head).starts_with("pending"));

    let say = |who: &str, line: &str| job(&scene, "issue_comment", scene.comment_payload(pull, who, line)).run();
    say("reviewer", "/pulumi approve").exits(0);
    assert!(scene.github.state().own_status(&head).starts_with("success"));
    say("writer", "/pulumi up").exits(0);
    assert_eq!(scene.deployed("app/dev/door").unwrap(), "open");
}

#[test]
#[ignore = "slow"]
fn a_job_tells_of_its_failure_and_no_program_sees_the_address() {
    let receiver = Receiver::start();
    let scene = super::scene(&["dev"], &format!("{NOTIFIED}    deploy: merge\n"));
    let pull = scene.open(&scene.resources("app", json!({"thing": "fail"})));
    let mut command = job(&scene, "push", scene.merge(pull));
    command.env("STACKTURN_NOTIFY_HOOK_URL", &receiver.url).env("STACKTURN_NOTIFY_HOOK_KEY", receiver.key());
    let output = command.run().exits(1);
    assert_eq!(receiver.event("stack.failed")["stack"], "app/dev");
    assert_eq!(paged(&scene), "up failed writer\n");
    has!(output, "the step's `env` has no `STACKTURN_NOTIFY_DEAD_URL`", "STACKTURN_MESSAGE=");
    lacks!(output, PATH);
}
