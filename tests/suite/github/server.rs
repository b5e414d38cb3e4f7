//! The real server against the stand-in.

use std::time::Duration;

use serde_json::json;
use stackturn_tests::{
    github::{Fault, Pull, user},
    has,
    sandbox::{Sandbox, files},
    scene::Scene,
    until,
};

#[test]
fn a_queues_batch_is_told_of_its_deploy_while_githubs_index_lags() {
    let scene = Scene::quick("  - {match: '*/*', deploy: merge, preview: never}\n");
    scene.github.state().index_lag = Duration::from_secs(3600);
    let pulls =
        [scene.open(&scene.resources("app", json!({"thing": "fail"}))), scene.open(&files([("app/note", "1")]))];
    scene.merge_together(&pulls);
    for pull in pulls {
        has!(scene.announcement(pull, "The deploy of"), "` failed.");
    }
    until("its Deployment", || scene.github.state().deployments.iter().any(|made| made["state"] == "failure"));
    assert_eq!(scene.github.state().deployments[0]["task"], "deploy:stackturn");
}

#[test]
#[ignore = "slow"]
fn a_renamed_repository_keeps_its_claims_and_its_runs() {
    let scene = Scene::quick("");
    let first = scene.open(&scene.resources("app", json!({"thing": 1})));
    scene.previewed(first);
    has!(scene.say(first, "writer", "/pulumi up"), "deployed");
    scene.github.state().rename("acme/platform");
    scene.github.state().old_name_is_taken = true;
    let second = scene.open(&scene.resources("app", json!({"thing": 2})));
    has!(scene.previewed(second), "#1 has claimed it", "repo=acme/platform");
    has!(scene.say(second, "writer", "/pulumi up"), "#1 has claimed `app/dev`");
    assert_eq!(scene.runs("repo=acme/platform").len(), 3);
}

#[test]
fn a_rename_is_followed_before_any_webhook_tells_of_it() {
    let scene = Scene::quick("");
    scene.say(scene.open(&files([("README.md", "1")])), "writer", "/pulumi status");
    scene.github.state().rename("acme/platform");
    let url = format!("{}/acme/infra", scene.github.url);
    let run = scene.ends(&scene.submit_from(&url, "preview", "app/dev"), "succeeded");
    assert_eq!(scene.runs("repo=acme/platform")[0]["id"], run["id"]);
}

#[test]
fn a_forks_pull_request_follows_commit_statuses_and_can_be_rerun() {
    let scene = Scene::quick("  - {match: '*/*', require: [checks]}\n");
    let pull = scene.open_as(Pull { fork: true, ..Pull::default() }, &scene.resources("app", json!({"thing": 1})));
    let head = scene.head(pull);
    let set_status = |state: &str| {
        scene.github.state().statuses.push((head.clone(), json!({"context": "coverage", "state": state})));
        scene.notify("status", json!({"sha": head, "context": "coverage", "state": state}));
    };
    set_status("pending");
    scene.say(pull, "writer", &format!("/pulumi preview --sha {head}"));
    scene.main_comment(pull, "Checks are still running: `coverage`");
    // By then the server has had its second look at the pull request, and only the webhook can wake it.
    std::thread::sleep(Duration::from_secs(5));
    set_status("success");
    scene.main_comment(pull, "Comment `/pulumi up` to deploy");

    let suite = json!({"head_sha": head, "pull_requests": []});
    scene.notify("check_suite", json!({"action": "rerequested", "check_suite": suite, "sender": user("writer")}));
    until("a second preview", || scene.runs("").len() == 2);
}

#[test]
fn a_redelivery_that_is_refused_does_not_stop_the_others() {
    let mut scene = Scene::new(Sandbox::default());
    scene.begin(&files([("README.md", "1")]));
    let pull = scene.open(&files([("README.md", "2")]));
    let command = scene.tell(pull, "writer", "/pulumi help");
    let fault = Fault { route: "/attempts", status: 400, times: 1, takes_effect: false, retry_after: None };
    scene.github.state().faults.push(fault);
    scene.serve();
    has!(scene.reply_to(pull, command), "`/pulumi up [STACK…]`");
    let repeated = scene.github.state().deliveries.iter().find(|delivery| delivery.is_repeat).cloned();
    assert_eq!(repeated.unwrap().event, "issue_comment", "it was asked for in the same round as the refused one");
}
