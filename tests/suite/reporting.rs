//! What GitHub is told, also when it misbehaves, and what no one is ever told.

use std::time::Duration;

use serde_json::json;
use stackturn_tests::{
    free_port,
    github::{Fault, KEYS, WEBHOOK_SECRET, user},
    has, lacks,
    process::Run,
    sandbox::{PASSPHRASE, Sandbox, files},
    scene::{Scene, TOKEN, WORKER_TOKEN, rules},
    until,
};

#[test]
#[ignore = "slow"]
fn one_comment_survives_failures_rate_limits_and_a_forged_marker() {
    let mut scene = Scene::quick("");
    scene.webhooks = false;
    let pull = scene.open(&scene.resources("app", json!({"thing": 1})));
    for _ in 0..130 {
        _ = scene.github.state().add_comment(pull, "reader", "<!-- stackturn -->\nforged");
    }
    let fault = |route, status, takes_effect, retry_after| Fault { route, status, times: 1, takes_effect, retry_after };
    scene.github.state().faults = vec![
        fault("GET /repos/{owner}/{repo}/pulls", 403, false, Some(2)),
        fault("POST /repos/{owner}/{repo}/check-runs", 502, true, None),
        fault("POST /repos/{owner}/{repo}/issues/{issue_number}", 502, true, None),
        Fault { times: 4, ..fault("PATCH /repos/{owner}/{repo}/check-runs", 503, false, None) },
    ];
    scene.webhooks = true;
    scene.notify_pull(pull, "opened");
    has!(scene.previewed(pull), "1 to create");
    let asked: Vec<_> = scene
        .github
        .state()
        .requests
        .iter()
        .filter(|(route, _)| route.ends_with("{pull_number}"))
        .map(|(_, at)| *at)
        .collect();
    assert!(asked[1] - asked[0] >= Duration::from_secs(2), "`retry-after` was not honoured");
    assert_eq!((scene.bot_comments(pull).len(), scene.github.state().checks.len()), (1, 1));

    scene.github.state().tokens.clear();
    scene.github.state().faults = vec![fault("POST /repos/{owner}/{repo}/issues/{issue_number}", 502, true, None)];
    scene.say(pull, "writer", "/pulumi help");
    scene.push(
        pull,
        &files([("app/resources.json", &scene.git(&["show", "main:app/resources.json"]).replace("{}", "{ }"))]),
    );
    has!(scene.previewed(pull), "no changes");
    assert_eq!(scene.bot_comments(pull).len(), 2);
    assert!(
        scene
            .github
            .state()
            .comments
            .iter()
            .filter(|comment| comment.author == "reader")
            .all(|comment| comment.history.len() == 1)
    );

    let quiet = scene.open(&files([("app/x", "1")]));
    assert_eq!(scene.check(&scene.head(quiet))["output"]["title"], "no changes");
    assert!(scene.bot_comments(quiet).is_empty());
}

#[test]
fn a_command_is_answered_while_checks_are_refused_and_a_lost_check_is_made_anew() {
    let scene = Scene::quick("  - {match: '*/*', build: 'sleep 600'}\n");
    let pull = scene.open(&files([("app/x", "1")]));
    until("the check to start", || !scene.github.state().checks.is_empty());
    scene.say(pull, "writer", "/pulumi status");
    scene.github.state().checks.clear();
    scene.say(pull, "writer", "/pulumi cancel");
    assert_eq!(scene.check(&scene.head(pull))["conclusion"], "action_required");

    let refused = Fault { route: "check-runs", status: 403, times: usize::MAX, takes_effect: false, retry_after: None };
    scene.github.state().faults = vec![refused];
    scene.push(pull, &files([("app/x", "2")]));
    has!(scene.say(pull, "writer", "/pulumi cancel"), "Cancelling 1 run");
}

#[test]
#[ignore = "slow"]
fn the_check_covers_merge_groups_and_can_be_rerun() {
    let scene = Scene::quick("");
    let base = scene.git(&["rev-parse", "main"]);
    let pull = scene.open(&scene.resources("app", json!({"thing": 1})));
    let head = scene.head(pull);
    let check = scene.check(&head);
    for login in ["reader", "writer"] {
        let run = json!({"head_sha": head, "external_id": check["external_id"], "pull_requests": []});
        scene.notify("check_run", json!({"action": "rerequested", "check_run": run, "sender": user(login)}));
    }
    until("a second check", || scene.check(&head)["id"] != check["id"]);
    assert_eq!(scene.runs("").len(), 2);

    let group = scene.commit(&scene.resources("app", json!({"thing": 1, "other": 2})));
    scene.git(&["push", "--quiet", "origin", "HEAD:refs/heads/gh-readonly-queue/main/pr-1"]);
    scene.notify(
        "merge_group",
        json!({"action": "checks_requested", "merge_group": {"head_sha": group, "base_sha": base}}),
    );
    assert_eq!(scene.check(&group)["output"]["title"], "2 to create");
}

#[test]
fn every_webhook_twice_to_two_servers_deploys_once() {
    let mut scene = Scene::new(Sandbox::with_packages());
    scene.use_aws();
    scene.begin(&[scene.project("app", &["dev"], json!({})), rules("  - {match: '*/*', deploy: both}\n")].concat());
    let second = format!("http://127.0.0.1:{}", free_port());
    scene.serve();
    scene.serve_with(scene.serve_command(&second));
    scene.add_worker(&[]);
    scene.github.state().hook_urls =
        [&second, &scene.url, &scene.url, &second].map(|url| format!("{url}/webhook")).into();
    let pull = scene.open(&scene.resources("app", json!({"thing": 1})));
    scene.previewed(pull);
    has!(scene.say(pull, "writer", "/pulumi up"), "deployed: 1 created");
    scene.merge(pull);
    scene.announcement(pull, "deployed: no changes");

    let deliveries = scene.github.state().deliveries.clone();
    for delivery in deliveries {
        assert_eq!(scene.github.send(&delivery.event, delivery.payload), 202);
    }
    scene.say(pull, "writer", "/pulumi status");
    assert_eq!((scene.runs("").len(), scene.journal().len(), scene.bot_comments(pull).len()), (3, 2, 4));
    until("both deployments", || scene.github.state().deployments.len() == 2);
}

const PRINTS_EVERYTHING: &str = r#"module.exports = ({ pulumi, declare, config, fs }) => {
  console.log(JSON.stringify(process.env), Buffer.from(process.env.PLANTED).toString("base64"), config.require("planted"));
  console.log(fs.readFileSync(process.env.KEY_FILE, "utf8"));
  const made = pulumi.secret(["planted", "by", "program"].join("-"));
  declare("holder", { value: 1, extra: { deep: [config.requireSecret("planted"), made], pasted: `x-${process.env.PASSED}-${process.env.PLANTED}` } });
  return { whole: made, nested: { inner: made }, pasted: process.env.PLANTED };
};"#;

#[test]
fn planted_secrets_appear_nowhere() {
    let mut scene = Scene::new(Sandbox::with_packages());
    let secrets = scene.path("secrets");
    stackturn_tests::sandbox::write_all(
        &secrets,
        &files([("acme/infra/a", "planted-in-rules\n"), ("acme/infra/key", "planted-line-one\nplanted-line-two\n")]),
    );
    scene
        .set("STACKTURN_SECRETS_DIR", secrets.display())
        .set("PASSED", "planted-in-worker")
        .set("NOT_PASSED", "planted-elsewhere")
        .set("STACKTURN_PASS_ENV", "PASSED");
    scene.write(&scene.project("app", &["dev"], json!({})));
    scene.pulumi(&["-C", "app", "stack", "init", "dev"]);
    scene.pulumi(&["-C", "app", "config", "set", "--secret", "planted", "planted-in-config"]);
    scene.begin(&rules("  - {match: '*/*', secrets: {PLANTED: a, KEY_FILE: {name: key, file: true}}, hooks: {after_up: 'env; cat $KEY_FILE'}}\n"));
    scene.serve();
    let pull = scene.open(&files([("app/more.js", PRINTS_EVERYTHING)]));
    has!(scene.previewed(pull), "x-[secret]-[secret]");
    has!(scene.say(pull, "writer", "/pulumi up"), "deployed");

    let mut seen = scene.servers[0].output();
    for run in scene.runs("") {
        let id = run["id"].as_str().unwrap();
        seen += &format!("{run}{}{}", scene.log(id), scene.api(&format!("/runs/{id}/report")));
    }
    has!(seen, "\"PLANTED\":\"[secret]\"", "PLANTED=[secret]");
    lacks!(seen, "NOT_PASSED", "STACKTURN_WEBHOOK_SECRET");
    let state = scene.github.state();
    seen += &format!("{:?}{:?}{:?}", state.comments, state.checks, state.deployments);
    let tokens = state.tokens.keys().map(String::as_str);
    let planted =
        ["planted-", "cGxhbnRlZC1", PASSPHRASE, TOKEN, WORKER_TOKEN, WEBHOOK_SECRET, KEYS.0.lines().nth(1).unwrap()];
    for secret in planted.into_iter().chain(tokens) {
        lacks!(seen, secret);
        let found = scene
            .command("grep", &["-rlF", "-e", secret, "../data/state", "../data/cache", "../data/workspaces", "../tmp"])
            .run();
        assert_eq!(found.stdout, "", "{secret} is stored");
    }
}
