//! The binary, as the runner starts and stops it.

use serde_json::json;
use stackturn_tests::{
    github::{Fault, Grant, Pull},
    has, lacks,
    process::{Run, Signal, is_alive},
};

use super::{TOKEN, comments, obeyed, outputs, pull_event, scene, step};

#[test]
fn a_comment_command_keeps_the_gates_the_guard_and_the_reviewed_changes() {
    let scene = scene(&["dev"], "  - {match: '*/*', guard: ['*:Thing']}\n");
    let pull = scene.open(&scene.resources("app", json!({"thing": 1})));
    let say = |author: &str, text: &str| {
        step(&scene, "job", "issue_comment", scene.comment_payload(pull, author, text), json!({})).run();
        format!("{} {}", outputs(&scene)["result"], comments(&scene).pop().unwrap())
    };
    has!(say("reader", "/pulumi up"), "refused", "needs write access");
    assert!(scene.github.state().fetches.is_empty() && !scene.path("job/.git").exists());
    has!(say("reader", "/pulumi help"), "succeeded", "`/pulumi up [STACK…]`");
    has!(say("writer", "/pulumi up"), "failed", "It has no preview of");
    has!(say("writer", "/pulumi preview"), "succeeded", "1 to create");

    scene.write(&scene.resources("app", json!({"laptop": 1})));
    scene.pulumi(&["-C", "app", "stack", "init", "dev"]);
    scene.pulumi(&["-C", "app", "up", "-s", "dev", "-yf"]);
    scene.git(&["checkout", "--quiet", "."]);
    has!(say("writer", "/pulumi up --confirm"), "changed ", "more than was reviewed: delete `laptop`");
    has!(say("writer", "/pulumi up"), "failed", "add `--confirm`");
    has!(say("writer", "/pulumi up --confirm"), "succeeded", "1 created, 1 deleted");
    scene.push(pull, &scene.resources("app", json!({"thing": 2})));
    has!(say("writer", "/pulumi up"), "It has no preview of");
    assert_eq!(scene.deployed("app/dev/thing").unwrap(), "1");
}

#[test]
fn a_forks_read_only_token_gives_a_summary_and_a_program_can_issue_no_command() {
    let scene = scene(
        &["dev"],
        "  - {match: '*/*', hooks: {setup: 'echo ::set-output name=a::b; echo \"x ##[add-mask]y\"; env'}}\n",
    );
    scene.github.state().tokens.insert(TOKEN.into(), Grant::Workflow { writes: false });
    let pull = scene.open_as(Pull { fork: true, ..Pull::default() }, &scene.resources("app", json!({"thing": 1})));
    let log = step(&scene, "job", "pull_request", pull_event(&scene, pull), json!({})).ok().stdout;
    has!(log, "::set-output name=a::b", "GITHUB_REPOSITORY=");
    lacks!(log, "STACKTURN_INPUTS", "GITHUB_OUTPUT");
    assert!(matches!(obeyed(&log)[..], [notice] if notice.starts_with("::notice::The token cannot comment")), "{log}");
    has!(std::fs::read_to_string(scene.path("summary")).unwrap(), "1 to create");
    assert_eq!(
        (outputs(&scene)["changes"].as_str(), outputs(&scene)["has-changes"].as_str()),
        (r#"{"create":1}"#, "true")
    );
}

#[test]
#[ignore = "slow"]
fn the_runners_cancel_sequence_gives_pulumi_one_sigint_and_frees_the_lock() {
    let mut scene = scene(&["dev"], "");
    scene.set("STACKTURN_LEASE", "5s");
    scene.write(&scene.resources("app", json!({"thing": "first"})));
    scene.hold();
    let inputs = json!({"command": "up", "stack-name": "dev", "work-dir": "app", "upsert": "true"});
    let job = step(&scene, "repo", "push", json!({}), inputs).start(scene.dir.path());
    let provider = scene.provider_starts("first");
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        job.signal(signal);
        std::thread::sleep(std::time::Duration::from_secs(2));
        assert!(is_alive(provider), "a second SIGINT would have abandoned the create");
    }
    job.signal(Signal::SIGKILL);
    let pull = scene.open(&scene.resources("app", json!({"thing": "second"})));
    step(&scene, "job", "issue_comment", scene.comment_payload(pull, "writer", "/pulumi recover --confirm"), json!({}))
        .ok();
    assert!(!is_alive(provider));
    has!(comments(&scene)[0], "recovered", "A copy of the state is saved", "has forgotten 1 pending create");
}

#[test]
fn a_deploy_whose_comment_is_refused_has_still_succeeded() {
    let scene = scene(&["dev"], "  - {match: '*/*', deploy: merge}\n");
    let push = scene.merge(scene.open(&scene.resources("app", json!({"thing": 1}))));
    // As for an App's token that has passed its hour.
    let fault = Fault { route: "/comments", status: 401, times: usize::MAX, takes_effect: false, retry_after: None };
    scene.github.state().faults.push(fault);
    has!(step(&scene, "job", "push", push, json!({})).ok().stdout, "::warning::The result is in the step summary");
}

#[test]
fn an_approval_shows_in_a_job_that_may_not_read_checks() {
    let scene = scene(&["dev"], "  - {match: '*/*', require: [approved, checks]}\n");
    let pull = scene.open(&scene.resources("app", json!({"thing": 1})));
    scene.edit_pull(pull, |pull| pull.review("reviewer", "APPROVED"));
    scene.github.state().workflow_permissions = Some([("pull-requests".into(), "write".into())].into());
    step(&scene, "job", "pull_request", pull_event(&scene, pull), json!({})).ok();
    lacks!(comments(&scene)[0], "needs an approval");
}

#[test]
fn a_plan_gives_one_job_the_stacks_that_deploy_in_order() {
    let rules = "  - {match: '*/*', deploy: merge}\n  - {match: app/a, after: [app/c], pool: high-memory}\n";
    let scene = scene(&["a", "b", "c"], rules);
    scene.commit(&scene.resources("app", json!({"thing": 1})));
    step(&scene, "job", "push", scene.push_main(), json!({"command": "plan", "runners": "high-memory: large"})).ok();
    let matrix: serde_json::Value = serde_json::from_str(&outputs(&scene)["matrix"]).unwrap();
    let alone = json!({"stack": "app/b", "dir": "app", "pool": "standard", "runs-on": "ubuntu-latest"});
    let together = json!({"stack": "app/c,app/a", "dir": "app", "pool": "high-memory", "runs-on": "large"});
    assert_eq!(matrix["include"], json!([alone, together]));
}
