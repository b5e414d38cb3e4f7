//! Drift in the workflow that `init` writes, under `act`.

use serde_json::json;
use stackturn_tests::{
    github::Grant,
    has, lacks,
    process::{Output, Run},
    scene::Scene,
};

use super::{TOKEN, act::act, comments, pull_event, scene, step, workflows::written_by_init};
use crate::drift::{RULE, delete, program, state, tamper};

/// A repository that uses the workflow.
pub struct Workflow<'a> {
    scene: &'a Scene,
    text: String,
}

impl<'a> Workflow<'a> {
    pub fn new(scene: &'a Scene) -> Self {
        scene.github.state().tokens.insert(TOKEN.into(), Grant::Workflow { writes: true });
        Self { scene, text: written_by_init(scene) }
    }

    pub fn push(&self) -> Output {
        act(self.scene, &self.text, "push", self.scene.push_main())
    }

    pub fn schedule(&self) -> Output {
        act(self.scene, &self.text, "schedule", json!({"schedule": "23 5 * * *"}))
    }

    pub fn say_on_issue(&self, text: &str) -> Output {
        act(self.scene, &self.text, "issue_comment", self.scene.issue_comment_payload("writer", text))
    }
}

#[test]
#[ignore = "slow"]
fn a_schedule_checks_with_the_preview_role_and_repairs_with_the_deploy_role() {
    let says_role = "  - {match: '*/*', hooks: {setup: 'echo \"$STACKTURN_OP as ${AWS_ROLE_ARN##*/}.\"'}}\n";
    let scene = scene(&["dev"], &format!("{RULE}{says_role}"));
    let workflow = Workflow::new(&scene);
    scene.commit(&program(&scene));
    workflow.push().exits(0);
    let before = state(&scene);
    delete(&scene, "orders");
    let checked = workflow.schedule().exits(0);
    has!(checked, "drift as reader.");
    lacks!(checked, "Stackturn deploy");
    has!(scene.issue("open", "1 gone"), "Repairing `orders` is held");
    assert_eq!(state(&scene), before);

    tamper(&scene, "greeting", "goodbye");
    has!(workflow.schedule().exits(0), "up as deployer.");
    assert_eq!([scene.deployed("app/dev/greeting"), scene.deployed("app/dev/orders")], [Some("hello".into()), None]);
    workflow.say_on_issue("/pulumi up --confirm").exits(0);
    scene.issue("closed", "matches its state again");
    assert_eq!(scene.deployed("app/dev/orders").unwrap(), "empty");
}

#[test]
fn a_job_previews_the_base_in_a_copy_of_its_checkout() {
    let scene = scene(&["dev"], "  - {match: app/dev, preview_base: true}\n");
    scene.begin(&scene.resources("app", json!({"older": 1})));
    let pull = scene.open(&scene.resources("app", json!({"older": 1, "newer": 1})));
    step(&scene, "workspace", "pull_request", pull_event(&scene, pull), json!({})).ok();
    has!(comments(&scene)[0], "2 to create (from this pull request: 1 to create)");
    has!(std::fs::read_to_string(scene.path("workspace/app/resources.json")).unwrap(), "newer");
}
