//! Deploys on merge.

use serde_json::json;
use stackturn_tests::{
    has, lacks,
    process::Run,
    sandbox::{Files, Sandbox, files},
    scene::{Scene, rules},
    until,
};

const ON_MERGE: &str = "  - {match: '*/*', deploy: merge, preview: never}\n";

fn values(scene: &Scene) -> String {
    scene.journal().iter().filter(|line| line.starts).map(|line| line.value.as_str()).collect::<Vec<_>>().join(" ")
}

fn merge(scene: &Scene, files: &Vec<(String, String)>) -> u64 {
    let pull = scene.open(files);
    scene.merge(pull);
    pull
}

fn set(scene: &Scene, value: &str) -> Vec<(String, String)> {
    scene.resources("app", json!({"thing": value}))
}

#[test]
#[ignore = "slow"]
fn waiting_deploys_collapse_and_an_older_push_never_wins() {
    let mut scene = Scene::quick(ON_MERGE);
    scene.hold();
    merge(&scene, &set(&scene, "one"));
    scene.provider_starts("one");
    let second = merge(&scene, &set(&scene, "two"));
    until("the second to queue", || scene.runs("").len() == 2);
    merge(&scene, &set(&scene, "three"));
    scene.announcement(second, "gave way to a newer run");
    scene.release();
    scene.announcement(second, "deployed: 1 updated");

    scene.webhooks = false;
    let [older, newer] = ["four", "five"].map(|value| {
        let pull = scene.open(&set(&scene, value));
        (pull, scene.merge(pull))
    });
    scene.webhooks = true;
    for (pull, push) in [newer, older] {
        scene.notify("push", push);
        scene.announcement(pull, "deployed: 1 updated");
    }
    assert_eq!(values(&scene), "one three five");
    has!(scene.say(second, "writer", "/pulumi up"), "has no held or failed deploy to repeat");
}

#[test]
#[ignore = "slow"]
fn what_deploys_is_the_difference_since_the_last_success() {
    let mut scene = Scene::quick(ON_MERGE);
    scene.announcement(merge(&scene, &set(&scene, "good")), "deployed");
    has!(scene.announcement(merge(&scene, &set(&scene, "fail")), "` failed."), "he provider refused");
    // The revert leaves no difference from the last success, but the failed run has touched the stack.
    scene.announcement(merge(&scene, &set(&scene, "good")), "deployed");
    scene.webhooks = false;
    merge(&scene, &set(&scene, "missed"));
    scene.webhooks = true;
    scene.announcement(merge(&scene, &files([("README.md", "1")])), "deployed: 1 updated");

    scene.commit(&files([("README.md", "2")]));
    scene.push_main();
    let last = scene.open(&files([("README.md", "3")]));
    scene.check(&scene.head(last));
    assert_eq!((values(&scene).as_str(), scene.runs("op=up").len()), ("good fail missed", 4));
    has!(scene.say(last, "writer", "/pulumi up app/dev"), "It deploys on merge");
}

#[test]
#[ignore = "slow"]
fn stacks_deploy_after_those_they_read_and_a_failure_skips_the_rest() {
    let mut scene = Scene::new(Sandbox::with_packages());
    let reads = "module.exports = ({pulumi}) => { new pulumi.StackReference('organization/net/dev'); return {}; };";
    let config = rules(
        "  - {match: '*/*', deploy: both}\n  - {match: 'last/*', after: ['app/{stack}'], preview: never, dispatch: [acme/other]}\n",
    );
    let projects = ["app", "net", "last"].map(|name| scene.project(name, &["dev"], json!({}))).concat();
    scene.begin(
        &[
            projects,
            config,
            files([
                ("app/more.js", reads),
                ("last/more.js", "module.exports = ({pulumi}) => ({open: 1, hidden: pulumi.secret('s3cret')});"),
            ]),
        ]
        .concat(),
    );
    scene.pulumi(&["-C", "net", "stack", "init", "dev"]);
    scene.git(&["checkout", "--quiet", "."]);
    scene.serve();
    let change = |net: &str| {
        [("net", net), ("app", "app"), ("last", "last")]
            .map(|(name, value)| scene.resources(name, json!({"thing": value})))
            .concat()
    };
    let pull = scene.open(&change("fail"));
    has!(scene.previewed(pull), "`app/dev` reads `net/dev`, whose changes here are not deployed yet");
    scene.merge(pull);
    has!(
        scene.announcement(pull, "The deploy of"),
        "`net/dev` failed.",
        "`app/dev` was skipped. It had to wait for the deploy of `net/dev`, which failed.",
        "`last/dev` was skipped"
    );

    scene.commit(&[change("net"), files([("app/notes", "1"), ("last/notes", "1")])].concat());
    scene.hold();
    scene.push_main();
    scene.provider_starts("net");
    let app = scene.runs("stack=app/dev&op=up").pop().unwrap();
    assert_eq!(app["detail"], "for `net/dev`");
    scene.release();
    until("the dispatch", || !scene.github.state().dispatches.is_empty());
    assert_eq!(values(&scene), "fail net app last");
    let (target, sent) = scene.github.state().dispatches[0].clone();
    assert_eq!(
        (target.as_str(), &sent["client_payload"]["stack"], &sent["client_payload"]["outputs"]),
        ("acme/other", &json!("last/dev"), &json!({"open": 1}))
    );

    let cycle = merge(&scene, &[rules("  - {match: '*/*', deploy: merge, after: ['*/*'], env: {A: b}}\n")].concat());
    has!(scene.announcement(cycle, "wait for each other"), "`app/dev` after `last/dev` after `app/dev`");
}

#[test]
#[ignore = "slow"]
fn a_held_deploy_is_confirmed_by_comment_or_by_submit() {
    let scene = Scene::quick(&format!("{ON_MERGE}  - {{match: '*/*', guard: ['*:Thing'], allow: [admin, writer]}}\n"));
    scene.announcement(merge(&scene, &scene.resources("app", json!({"one": 1, "two": 2}))), "deployed");
    let pull = merge(&scene, &scene.resources("app", json!({"two": 2})));
    has!(scene.announcement(pull, "was held"), "delete `one`", "`/pulumi up app/dev --confirm`");
    has!(scene.say(pull, "admin", "/pulumi up"), "add `--confirm`");
    has!(scene.say(pull, "reviewer", "/pulumi up --confirm"), "not in its `allow` list");
    assert!(scene.deployed("app/dev/one").is_some());
    has!(scene.say(pull, "admin", "/pulumi up --confirm"), "deployed: 1 deleted");

    scene.commit(&scene.resources("app", json!({})));
    scene.ends(&scene.submit("up", "app/dev", &["--confirm"]), "held");
    scene.ends(&scene.submit("up", "app/dev", &["--confirm"]), "succeeded");
}

#[test]
fn a_merge_past_the_gates_is_released_from_the_command_line() {
    let scene = Scene::quick(&format!("{ON_MERGE}  - {{match: '*/*', allow: [admin]}}\n"));
    let pull = merge(&scene, &set(&scene, "unapproved"));
    has!(scene.announcement(pull, "was held"), "no one from `allow` as its merger or approver");
    assert_eq!(values(&scene), "");
    let held = scene.runs("status=held")[0]["id"].as_str().unwrap().to_owned();
    has!(scene.stackturn(&["runs", "show", &held]).run().exits(0).stderr, "stackturn runs release");
    let released = scene.stackturn(&["runs", "release", &held]).ok();
    assert_eq!(scene.ends(released.stdout.trim(), "succeeded")["released_by"], "api");
    has!(scene.announcement(pull, "deployed"), "Released by `api`");
    assert_eq!(values(&scene), "unapproved");
}

#[test]
#[ignore = "slow"]
fn a_merge_deploy_waits_in_sight_for_a_claim() {
    let mut scene = Scene::quick("  - {match: '*/*', deploy: both}\n");
    let holder = scene.open(&set(&scene, "claimed"));
    scene.previewed(holder);
    scene.say(holder, "writer", "/pulumi up");
    scene.webhooks = false;
    let merged = scene.open(&files([("app/x", "1")]));
    scene.webhooks = true;
    scene.merge(merged);
    scene.main_comment(merged, "waiting for pull request #1, which has claimed the stack");
    scene.edit_pull(holder, |pull| pull.closed = true);
    scene.announcement(merged, "deployed: 1 deleted");
}

#[test]
#[ignore = "slow"]
fn branch_and_never_limit_every_way_to_deploy() {
    let scene = Scene::quick(
        "  - {match: '*/*', deploy: both, branch: release, preview: never}\n  - {stack: app/frozen, deploy: never}\n",
    );
    scene.git(&["branch", "release"]);
    let pull = scene.open(&set(&scene, "released"));
    has!(
        scene.say(pull, "writer", "/pulumi refresh"),
        "only from pull requests into `release`",
        "`app/frozen`: It has `deploy: never`"
    );
    let mut push = scene.merge(pull);
    let submit = |stack: &str| {
        scene.stackturn(&["submit", "up", "--repo", ".", "--ref", "main", "--stack", stack]).run().exits(2)
    };
    has!(submit("app/dev"), "only from the tip of `release`");
    has!(submit("app/frozen"), "`deploy: never`");

    scene.git(&["push", "--quiet", "origin", "main:release"]);
    push["ref"] = "refs/heads/release".into();
    scene.notify("push", push);
    until("the deploy", || scene.runs("status=succeeded").len() == 1);
    assert_eq!((values(&scene).as_str(), scene.runs("").len()), ("released", 1));
    lacks!(scene.bot_comments(pull).join(""), "deployed");
}

#[test]
fn an_approval_follows_the_change_through_real_git_and_covers_no_later_change_to_the_gates() {
    let gated = "  - {match: '*/*', deploy: merge, preview: never, require: [approved]}\n";
    let scene = Scene::quick(gated);
    let approved = |value: &str, later: &Files| {
        let pull = scene.open(&set(&scene, value));
        scene.edit_pull(pull, |pull| pull.review("reviewer", "APPROVED"));
        scene.push(pull, later);
        scene.merge(pull);
        pull
    };
    has!(scene.announcement(approved("seen", &files([("README.md", "1")])), "deployed"), "Approved by `reviewer`");
    let changed = approved("also seen", &set(&scene, "unseen"));
    has!(scene.announcement(changed, "was held"), "the change to this stack is no longer the same");
    let loosened = approved("third", &rules(&gated.replace(", require: [approved]", "")));
    has!(scene.announcement(loosened, "was held"), "`require` loses `approved`", "is no longer the same");
    assert_eq!(values(&scene), "seen");
    has!(scene.say(loosened, "writer", "/pulumi up"), "deployed");
    scene.announcement(merge(&scene, &set(&scene, "free")), "deployed");
}
