//! Comment commands, and the promise that what was reviewed is what deploys.

use serde_json::json;
use stackturn_tests::{
    github::{BOT, Pull},
    has, lacks,
    process::Run,
    sandbox::files,
    scene::{Scene, rules},
    until,
};

#[test]
fn talk_that_runs_nothing_still_gets_an_answer() {
    let scene = Scene::quick("");
    let pull = scene.open(&files([("README.md", "hello")]));
    let check = scene.check(&scene.head(pull));
    assert_eq!((&check["conclusion"], &check["output"]["title"]), (&json!("success"), &json!("no stack is affected")));
    let ignored = [
        ("writer", "> /pulumi up"),
        ("writer", "```\n/pulumi up\n```"),
        ("writer", "try `/pulumi up`"),
        ("other[bot]", "/pulumi up"),
    ];
    for (author, body) in &ignored {
        _ = scene.tell(pull, author, body);
    }
    let mut edit = scene.comment_payload(pull, "writer", "/pulumi up");
    edit["action"] = "edited".into();
    scene.notify("issue_comment", edit);

    has!(scene.say(pull, "reader", "Thanks!\r\n /Pulumi\u{a0}HELP"), "`/pulumi up [STACK…]`");
    has!(scene.say(pull, "reader", "/pulumi status"), "no stack is affected");
    insta::assert_snapshot!(scene.say(pull, "writer", "/pulumi previw"), @"🚫 `previw` is not a command. Did you mean `/pulumi preview`?");
    insta::assert_snapshot!(scene.say(pull, "writer", "/pulumi up —confrim"), @"🚫 `--confrim` is not an option. Did you mean `--confirm`?");
    insta::assert_snapshot!(scene.say(pull, "writer", "/pulumi up app/dve"), @"🚫 No stack here matches `app/dve`. Did you mean `app/dev`?");
    has!(scene.say(pull, "writer", "/pulumi up"), "affects no stack, so nothing was run");
    has!(scene.say(pull, "writer", "/pulumi up dev"), "ran nothing", "It has no preview of");
    has!(scene.say(pull, "writer", "/pulumi destroy dev"), "needs a stack and `--confirm`");
    has!(scene.say(pull, "writer", "/pulumi cancel"), "Nothing is queued");
    has!(scene.say(pull, "writer", "/pulumi unlock"), "has claimed no stack");
    has!(scene.say(pull, "stranger", "/pulumi preview"), "needs write access");
    assert_eq!(scene.bot_comments(pull).len(), 11);
    until("a reaction to each command", || {
        scene.github.state().comments.iter().map(|comment| comment.reactions).sum::<usize>() == 11
    });
    assert!(scene.runs("").is_empty());
}

#[test]
#[ignore = "slow"]
fn a_push_between_preview_and_up_is_never_deployed() {
    let mut scene = Scene::quick("");
    let pull = scene.open(&scene.resources("app", json!({"thing": "reviewed"})));
    scene.previewed(pull);
    // The comment is written first, but its webhook arrives after the next preview.
    let late = scene.comment_payload(pull, "writer", "/pulumi up");
    scene.push(pull, &scene.resources("app", json!({"thing": "with-webhook"})));
    scene.previewed(pull);
    scene.notify("issue_comment", late.clone());
    has!(scene.reply_to(pull, late["comment"]["id"].as_u64().unwrap()), "appeared after your comment");

    scene.webhooks = false;
    scene.push(pull, &scene.resources("app", json!({"thing": "without-webhook"})));
    scene.webhooks = true;
    has!(scene.say(pull, "writer", "/pulumi up"), "Nothing was deployed", "is still running");
    has!(scene.previewed(pull), "without-webhook");
    assert!(scene.journal().is_empty());
}

#[test]
#[ignore = "slow"]
fn the_head_and_the_gates_are_checked_again_under_the_lock() {
    let mut scene = Scene::quick("  - {match: '*/*', require: [approved]}\n");
    let pull = scene.open(&scene.resources("app", json!({"thing": "reviewed"})));
    scene.edit_pull(pull, |pull| pull.review("reviewer", "APPROVED"));
    scene.previewed(pull);
    scene.pulumi(&["-C", "app", "stack", "init", "dev"]);
    scene.write(&scene.resources("app", json!({"laptop": "laptop"})));
    scene.hold();
    let mut laptop = scene.start(&["up", "-C", "app", "-s", "dev", "-yf"]);
    scene.provider_starts("laptop");
    scene.git(&["checkout", "--quiet", "."]);
    let withdrawn = scene.tell(pull, "writer", "/pulumi up");
    let moved = scene.tell(pull, "writer", "/pulumi up");
    scene.main_comment(pull, "deploy queued: behind the deploy that `writer` started for pull request #1");
    scene.edit_pull(pull, |pull| pull.review("reviewer", "DISMISSED"));
    scene.release();
    laptop.wait().exits(0);
    has!(scene.reply_to(pull, withdrawn), "was refused", "The pull request needs an approval");
    scene.reply_to(pull, moved);

    // The laptop has added a resource, which this pull request's code would delete.
    scene.edit_pull(pull, |pull| pull.review("reviewer", "APPROVED"));
    has!(scene.say(pull, "writer", "/pulumi up"), "no one had reviewed", "more than was reviewed: delete `laptop`");
    has!(scene.main_comment(pull, "Deletes and replacements"), "**delete** `laptop`");

    let mut holder = scene.stackturn(&["pulumi", "-C", "app", "state", "delete", "-s", "dev", "--yes", "urn:none"]);
    holder.env("PATH", format!("{}:{}", slow_pulumi(&scene), scene.env["PATH"]));
    let mut holder = holder.start(scene.dir.path());
    holder.wait_for("holding");
    let up = scene.tell(pull, "writer", "/pulumi up");
    scene.main_comment(pull, "the lock is held by");
    scene.webhooks = false;
    scene.push(pull, &scene.resources("app", json!({"thing": "unreviewed"})));
    holder.send_line("");
    has!(scene.reply_to(pull, up), "was refused", "The pull request has moved");
    assert_eq!(scene.journal().len(), 2, "only the laptop has deployed");
}

/// A folder whose `pulumi state` waits for a line, so that the wrapper holds the lock for as long as a test likes.
fn slow_pulumi(scene: &Scene) -> String {
    let script =
        "#!/bin/sh\ncase \"$*\" in *state*) echo holding; read -r _ ;; *) PATH=${PATH#*:} exec pulumi \"$@\" ;; esac\n";
    stackturn_tests::sandbox::write_all(&scene.path("slow"), &files([("pulumi", script)]));
    scene.command("chmod", &["+x", "../slow/pulumi"]).ok();
    scene.path("slow").display().to_string()
}

#[test]
#[ignore = "slow"]
fn each_gate_says_why_it_is_closed_and_a_pull_request_cannot_loosen_them() {
    let scene = Scene::quick("  - {match: '*/*', require: [approved, checks], allow: [admin, '@acme/platform']}\n");
    scene.github.state().teams.push(("acme/platform".into(), "admin".into()));
    let pull = scene.open_as(
        Pull { draft: true, ..Pull::default() },
        &[scene.resources("app", json!({"thing": 1})), rules("")].concat(),
    );
    has!(
        scene.previewed(pull),
        "`app/dev` cannot deploy yet",
        "is a draft",
        "needs an approval",
        "The change to it takes effect once it is on the default branch"
    );
    has!(
        scene.say(pull, "writer", "/pulumi up"),
        "`writer` is not in its `allow` list",
        "is a draft",
        "needs an approval"
    );

    let review = |login: &str, state: &str| scene.edit_pull(pull, |pull| pull.review(login, state));
    scene.edit_pull(pull, |pull| pull.draft = false);
    for _ in 0..120 {
        review("reader", "APPROVED");
    }
    has!(scene.say(pull, "admin", "/pulumi up"), "needs an approval");
    for (login, state) in [("admin", "APPROVED"), ("reviewer", "CHANGES_REQUESTED"), ("reviewer", "COMMENTED")] {
        review(login, state);
    }
    let head = scene.head(pull);
    scene
        .github
        .state()
        .checks
        .push(json!({"id": 1, "name": "lint", "head_sha": head, "status": "in_progress", "app": {"id": 1}}));
    has!(
        scene.say(pull, "admin", "/pulumi up"),
        "Changes were requested by `reviewer`",
        "Checks are still running: `lint`"
    );

    review("reviewer", "APPROVED");
    for check in scene.github.state().checks.iter_mut().filter(|check| check["name"] == "lint") {
        check["conclusion"] = "success".into();
    }
    scene.github.state().teams.push(("acme/platform".into(), "writer".into()));
    scene.notify("pull_request_review", json!({"action": "submitted", "pull_request": {"number": pull}}));
    scene.main_comment(pull, "can comment `/pulumi up`");
    has!(scene.say(pull, "writer", "/pulumi up"), "deployed: 1 created");

    scene.push(pull, &files([("stackturn.yaml", "stack: []")]));
    has!(scene.main_comment(pull, "unknown key `stack`"), "Did you mean `stacks`?");
    scene.commit(&scene.resources("app", json!({"other": 1})));
    scene.push_main();
    has!(scene.say(pull, "admin", "/pulumi up"), "conflicts with its base in `app/resources.json`");
}

#[test]
#[ignore = "slow"]
fn a_fork_runs_nothing_until_a_writer_names_its_commit() {
    let scene = Scene::quick("");
    let pull = scene.open_as(Pull { fork: true, ..Pull::default() }, &scene.resources("app", json!({"thing": 1})));
    let command = format!("/pulumi preview --sha {}", scene.head(pull));
    has!(scene.previewed(pull), "waits for someone with write access", command);
    for attempt in ["/pulumi preview", "/pulumi refresh", &command[..29]] {
        has!(scene.say(pull, "writer", attempt), "is from a fork");
    }
    has!(scene.say(pull, "reader", &command), "needs write access");
    assert!(scene.runs("").is_empty());
    has!(scene.say(pull, "writer", &command), "previewed: 1 to create");
    scene.push(pull, &scene.resources("app", json!({"thing": 2})));
    has!(scene.previewed(pull), "waits for someone with write access");
    has!(scene.say(pull, "writer", &command), "The pull request is at");
    assert_eq!(scene.runs("").len(), 1);
}

#[test]
fn cancel_and_a_new_push_stop_work_while_every_worker_is_busy() {
    let scene = Scene::quick("  - {match: '*/*', build: 'sleep 600'}\n  - {stack: app/b}\n  - {stack: app/c}\n");
    let pull = scene.open(&files([("app/x", "1")]));
    let building = || scene.runs("status=active").iter().filter(|run| run["status"] == "building").count() == 2;
    until("both slots to be busy", building);
    scene.push(pull, &files([("app/x", "2")]));
    until("the old previews' end", || scene.runs("status=superseded").len() == 3);
    until("both slots to be busy again", building);
    has!(scene.say(pull, "writer", "/pulumi cancel"), "Cancelling 3 runs");
    has!(scene.previewed(pull), "preview cancelled", "`writer` cancelled it");
    assert_eq!(scene.check(&scene.head(pull))["conclusion"], "action_required");
    assert!(scene.github.state().checks.iter().all(|check| check["status"] == "completed"));
}

#[test]
fn the_guard_needs_confirm_and_target_narrows_a_run() {
    let scene = Scene::quick("  - {match: '*/*', guard: ['*:Database']}\n");
    let database = |key: u32| json!({"type": "Database", "key": key, "value": key});
    let pull = scene.open(&scene.resources("app", json!({"db": database(1), "other": 1})));
    scene.previewed(pull);
    has!(
        scene.say(
            pull,
            "writer",
            "/pulumi up --target \"urn:pulumi:dev::app::pulumi-nodejs:dynamic/test:Database::db\""
        ),
        "deployed: 1 created"
    );
    assert_eq!(scene.deployed("app/dev/other"), None);

    scene.push(pull, &scene.resources("app", json!({"db": database(2)})));
    has!(
        scene.previewed(pull),
        "**1 to replace**",
        "**delete first, then replace** `db`",
        "forced by `key`",
        "🛑 **holds data**",
        "comment `/pulumi up --confirm`"
    );
    has!(scene.say(pull, "writer", "/pulumi up"), "a guarded resource", "add `--confirm`");
    has!(scene.say(pull, "writer", "/pulumi up –confirm"), "deployed: 1 replaced");
    has!(scene.say(pull, "writer", "/pulumi refresh"), "refreshed: no changes");

    // No comment has shown this delete yet, so the first `--confirm` does not cover it.
    has!(scene.say(pull, "writer", "/pulumi destroy app/* --confirm"), "was held", "would lose data: delete `db`");
    assert_eq!(scene.deployed("app/dev/db").unwrap(), "2");
    has!(scene.say(pull, "writer", "/pulumi destroy app/* --confirm"), "destroyed: 1 deleted");
    assert_eq!(scene.deployed("app/dev/db"), None);
}

#[test]
#[ignore = "slow"]
fn two_pull_requests_want_one_stack() {
    let scene = Scene::quick("");
    let [first, second] = ["first", "second"].map(|value| scene.open(&scene.resources("app", json!({"thing": value}))));
    for pull in [first, second] {
        scene.previewed(pull);
    }
    has!(scene.say(first, "writer", "/pulumi up"), "deployed");
    has!(scene.main_comment(second, "1 to update"), "#1 has claimed it");
    has!(scene.say(second, "writer", "/pulumi up"), "Nothing was run, because pull request #1 has claimed `app/dev`");
    let submitted = scene
        .stackturn(&["submit", "up", "--repo", &format!("{}/Acme/infra.git", scene.github.url), "--stack", "app/dev"])
        .run();
    has!(submitted.exits(1), "pull request #1 has claimed `app/dev`");
    has!(scene.say(first, "reader", "/pulumi status"), "This pull request has claimed `app/dev`");

    has!(scene.say(first, "writer", "/pulumi unlock"), "Released `app/dev`");
    has!(scene.announcement(second, "is free again"), "@writer");
    scene.main_comment(second, "Comment `/pulumi up` to deploy");
    has!(scene.say(second, "writer", "/pulumi up"), "deployed: 1 updated");
    let history = scene
        .github
        .state()
        .comments
        .iter()
        .filter(|comment| comment.author == BOT)
        .flat_map(|comment| comment.history.clone())
        .collect::<String>();
    has!(history, "outdated by a deploy");
    lacks!(history, "failed");
}

#[test]
fn a_forks_huge_glob_gets_a_refusal_and_no_panic() {
    let scene = Scene::quick("");
    let config = format!("stacks: [{{match: '{}'}}]", "{a,b}*".repeat(120_000));
    let fork = Pull { fork: true, ..Pull::default() };
    let pull = scene.open_as(fork, &files([("stackturn.yaml", &config), ("app/notes", "1")]));
    has!(scene.main_comment(pull, "stackturn.yaml"), "250 kB of globs");
    lacks!(scene.servers[0].output(), "panicked");
}
