//! The actions that only real Pulumi and a real lock can show, on the AWS back end.

use serde_json::json;
use stackturn_tests::{
    has, lacks,
    process::is_alive,
    sandbox::{Sandbox, files},
    scene::{Scene, rules},
    until,
    visitor::{Visitor, path},
};

use super::{APP_DEV, in_chromium, scene};
use crate::lifecycle::wants;

fn on_aws(grace: &str) -> Scene {
    let mut scene = scene("");
    scene.use_aws();
    scene.set("STACKTURN_GRACE", grace);
    scene.serve();
    scene.add_worker(&[]);
    scene
}

fn run_id(location: &str) -> &str {
    location.trim_start_matches("/runs/")
}

#[test]
#[ignore = "slow"]
fn unlock_names_the_holder_and_refuses_once_another_has_the_stack() {
    let scene = on_aws("1m");
    let admin = Visitor::with_github(&scene, "admin");
    let unlock = path("/actions/unlock", APP_DEV);
    let first = scene.open(&scene.resources("app", json!({"thing": "first"})));
    scene.previewed(first);
    scene.say(first, "writer", "/pulumi up");
    admin.sees(&unlock, "Pull request #1 has claimed");
    let stale = admin.get(&unlock);

    scene.say(first, "writer", "/pulumi unlock");
    let second = scene.open(&scene.resources("app", json!({"thing": "second"})));
    scene.previewed(second);
    scene.hold();
    let up = scene.tell(second, "reviewer", "/pulumi up");
    scene.provider_starts("second");
    let refused = admin.send_form(&unlock, &stale, &[]);
    assert_eq!(refused.status, 409);
    has!(refused.text(), "has changed since that page was opened");
    assert_eq!(scene.api("/stacks")["stacks"][0]["claim"], 2);

    has!(
        admin.get(&unlock).text(),
        "#2 has claimed",
        "will be stopped: the deploy that reviewer started",
        "longer than 60 s"
    );
    in_chromium(&scene, "look.js", json!({"unlock": unlock}));
    admin.act("unlock", APP_DEV, &[]);
    has!(scene.announcement(second, "has unlocked"), "`admin`", "It stops the deploy that `reviewer` started");
    std::thread::sleep(std::time::Duration::from_secs(3));
    scene.release();
    has!(scene.reply_to(second, up), "`admin` stopped it, to unlock the stack");
}

#[test]
#[ignore = "slow"]
fn a_stack_that_only_a_pull_request_has_is_recovered_create_by_create() {
    let scene = on_aws("1s");
    let writer = Visitor::with_github(&scene, "writer");
    let id = "acme/infra new/dev@new";
    let stack = path("/stacks", id);
    let pull = scene.open(&scene.project("new", &["dev"], json!({"made": "one", "lost": "two"})));
    scene.previewed(pull);
    scene.hold();
    let up = scene.tell(pull, "writer", "/pulumi up");
    scene.provider_starts("one");
    let provider = scene.provider_starts("two");
    writer.act("cancel", scene.runs("op=up")[0]["id"].as_str().unwrap(), &[]);
    has!(scene.reply_to(pull, up), "`writer` cancelled it", "was killed");
    until("the provider's end", || !is_alive(provider));
    scene.release();
    writer.sees("/", "needs recoverynew/dev");

    let first_look = writer.act("recover", id, &[]);
    lacks!(scene.ends(run_id(&first_look), "failed")["detail"], "--adopt", "--confirm");
    has!(writer.get(&first_look).text(), "new/dev needs your answer");
    let recover = path("/actions/recover", id);
    writer.sees(&recover, "These creates were begun");
    in_chromium(&scene, "look.js", json!({"recover": recover, "run-pending": first_look}));
    let form = writer.get(&recover);
    let undecided = writer.send_form(&recover, &form, &[("pending-0", "forget"), ("pending-1", "adopt")]);
    has!(undecided.text(), "A pending create has no decision");

    let is_made_first = form.html.find("::made") < form.html.find("::lost");
    let decisions = match is_made_first {
        true => [("pending-0", "adopt"), ("id-0", "its-id"), ("pending-1", "forget")],
        false => [("pending-1", "adopt"), ("id-1", "its-id"), ("pending-0", "forget")],
    };
    let settled = scene.ends(run_id(&writer.act("recover", id, &decisions)), "succeeded");
    has!(settled["detail"], "`its-id` was adopted", "has forgotten 1 pending create");
    has!(scene.announcement(pull, "was adopted"), "The recovery that `writer` started in the dashboard");
    writer.sees(&stack, "new/dev failed");
    for page in ["/", &stack] {
        lacks!(writer.sees(page, "has been recovered since"), "Run recover");
    }

    scene.say(pull, "writer", "/pulumi preview");
    has!(scene.say(pull, "writer", "/pulumi up"), "deployed: 1 created");
    writer.sees(&stack, "new/dev deployed");
    scene.say(pull, "writer", "/pulumi destroy new/dev --confirm");
    writer.sees(&stack, "new/dev destroyed");
}

#[test]
#[ignore = "slow"]
fn a_review_stack_that_is_forgotten_after_a_failed_teardown_is_gone() {
    let mut scene = Scene::new(Sandbox::with_packages());
    let program = files([("app/more.js", include_str!("../../fixtures/reviewed.js"))]);
    let template = rules("  - {match: app/dev, preview: never, review: {}}\n");
    scene.begin(&[scene.project("app", &["dev"], json!({})), program, wants("app", &[]), template].concat());
    scene.serve();
    let pull = scene.open(&wants("app", &["protected"]));
    scene.main_comment(pull, "deployed");
    let visitor = Visitor::with_token(&scene);
    let review = format!("{APP_DEV}&pull={pull}");
    let template_page = visitor.act("teardown", &review, &[]);
    visitor.sees(&template_page, "being torn down");
    visitor.sees("/", "teardown failedapp/dev-pr-1");
    visitor.sees(&path("/stacks", "acme/infra app/dev-pr-1@app"), "its template's page");
    visitor.act("forget", &review, &[("confirm", "on")]);
    let home = visitor.sees("/", "1stacks");
    has!(home, "Nothing needs a person");
    lacks!(home, "dev-pr-1");
}

#[test]
#[ignore = "slow"]
fn a_failed_teardown_is_shown_and_finished_and_what_it_retained_is_forgotten() {
    let mut scene = Scene::new(Sandbox::with_packages());
    let program = files([("app/more.js", include_str!("../../fixtures/reviewed.js"))]);
    let template = rules("  - {match: app/dev, preview: never, review: {}}\n");
    scene.begin(&[scene.project("app", &["dev"], json!({})), program, wants("app", &[]), template].concat());
    scene.serve();
    let pull = scene.open(&wants("app", &["protected", "retained"]));
    scene.main_comment(pull, "deployed");
    scene.say(pull, "writer", "/pulumi review down");

    let visitor = Visitor::with_token(&scene);
    has!(visitor.sees("/", "teardown failedapp/dev-pr-1"), "1need a person");
    let review = format!("{APP_DEV}&pull={pull}");
    let teardown = path("/actions/teardown", &review);
    has!(visitor.get(&teardown).text(), "vault, protected", "Also delete protected resources");
    let pages = json!({"home-leftovers": "/", "stack-leftovers": path("/stacks", APP_DEV), "teardown": teardown});
    in_chromium(&scene, "look.js", pages);

    visitor.act("teardown", &review, &[("confirm", "on")]);
    visitor.sees("/", "left resourcesapp/dev-pr-1");
    assert_eq!(scene.deployed("app/dev-pr-1/vault"), None);
    visitor.act("forget", &review, &[]);
    visitor.sees("/", "Nothing needs a person");
    assert_eq!(scene.deployed("app/dev-pr-1/archive").as_deref(), Some("1"));
}
