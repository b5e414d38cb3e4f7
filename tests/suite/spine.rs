//! The main job, end to end, on both back ends.

use serde_json::json;
use stackturn_tests::{
    RUNTIME,
    aws::PREFIX,
    github::Grant,
    has, lacks,
    process::Run,
    sandbox::{Sandbox, files, files_of},
    scene::{Scene, rules},
};

fn greeting(text: &str) -> Vec<(String, String)> {
    files([("packages/settings/src/index.ts", &format!("export const greeting: string = {text};\n"))])
}

fn preview_deploy_and_merge(scene: &Scene) {
    let page = || std::fs::read_to_string(scene.path("world/dev/index.html")).unwrap_or_default();
    let first = scene.open(&greeting("'Hello, pull request'"));
    has!(
        scene.previewed(first),
        "4 to create",
        "<h1>Hello, pull request</h1>",
        "Comment `/pulumi up` to deploy",
        "packages/settings/src/index.ts"
    );
    assert_eq!(scene.check(&scene.head(first))["conclusion"], "success");

    has!(scene.say(first, "reader", "/pulumi up"), "needs write access", "`reader`");
    assert_eq!(page(), "");
    has!(scene.say(first, "writer", "/pulumi up"), "`site/dev` deployed: 4 created");
    has!(page(), "Hello, pull request");
    scene.merge(first);
    scene.announcement(first, "deployed: no changes");

    let second = scene.open(&greeting("42"));
    has!(scene.previewed(second), "preview failed", "error TS2322");
    let check = scene.check(&scene.head(second));
    assert_eq!(check["conclusion"], "failure");
    has!(check["output"]["annotations"][0], "packages/settings/src/index.ts", "\"start_line\":1");
    scene.push(second, &greeting("'Hello, merge'"));
    has!(scene.previewed(second), "1 to update", "<h1>Hello, merge</h1>");
    scene.merge(second);
    scene.announcement(second, "`site/dev` deployed: 1 updated");
    has!(page(), "Hello, merge");

    assert_eq!(scene.bot_comments(second).len(), 2, "one comment, edited in place, and one reply");
    let state = scene.github.state();
    assert!(!state.fetches.is_empty() && state.fetches.iter().all(|grant| *grant == Grant::ReadCode));
    assert!(state.deployments.iter().any(|made| made["environment"] == "site/dev" && made["state"] == "success"));
}

#[test]
#[ignore = "slow"]
fn the_typescript_example_on_the_embedded_back_end() {
    let mut scene = Scene::new(Sandbox::default());
    scene.begin(&files_of("examples/typescript"));
    scene.serve();
    preview_deploy_and_merge(&scene);
}

#[test]
#[ignore = "slow"]
fn the_typescript_example_on_aws_with_its_state_in_s3() {
    let mut scene = Scene::new(Sandbox::default());
    scene.use_aws();
    let s3 = aws_sdk_s3::Client::new(&scene.aws().config);
    RUNTIME.block_on(stackturn_store::s3::S3Blobs::new(&scene.aws().config, "state").create()).unwrap();
    scene
        .set("PULUMI_BACKEND_URL", "s3://state/pulumi")
        .set("STACKTURN_PASS_ENV", "npm_config_*,SITE_FOLDER,AWS_ACCESS_KEY_ID,AWS_SECRET_ACCESS_KEY");
    scene.begin(&files_of("examples/typescript"));
    scene.serve();
    scene.add_worker(&[]);
    preview_deploy_and_merge(&scene);
    RUNTIME.block_on(s3.head_object().bucket("state").key("pulumi/.pulumi/stacks/site/dev.json").send()).unwrap();
}

fn on_aws(stacks: &[&str]) -> Scene {
    let mut scene = Scene::new(Sandbox::with_packages());
    scene.use_aws();
    scene.begin(&[scene.project("app", stacks, json!({"thing": "first"})), rules("")].concat());
    scene.serve();
    scene
}

#[test]
#[ignore = "slow"]
fn ten_deploys_of_one_stack_on_three_workers_keep_their_order_and_never_overlap() {
    let mut scene = on_aws(&["dev"]);
    for _ in 0..3 {
        scene.add_worker(&["--slots", "2"]);
    }
    let ids: Vec<_> =
        (0..10).map(|number| scene.submit("up", "app/dev", &["--config", &format!("value=v{number}")])).collect();
    has!(scene.run_shows(&ids[9], "behind"), "queued", ids[8]);
    for id in &ids {
        scene.ends(id, "succeeded");
    }

    let journal: Vec<_> = scene.journal().into_iter().map(|line| (line.starts, line.value)).collect();
    let expected: Vec<_> =
        (0..10).flat_map(|number| [(true, format!("v{number}")), (false, format!("v{number}"))]).collect();
    assert_eq!(journal, expected);
    assert!(
        scene.workers.iter().filter(|worker| worker.output().contains("started")).count() > 1,
        "one worker did them all"
    );
}

#[test]
fn a_deploy_waits_for_the_stacks_row_while_another_stack_goes_ahead() {
    let mut scene = on_aws(&["dev", "other"]);
    let table = format!("{PREFIX}-locks");
    let id = format!("{}/organization/app/dev", scene.env["PULUMI_BACKEND_URL"]);
    scene.aws().put_foreign_row(&table, &id);
    let blocked = scene.submit("up", "app/dev", &[]);
    scene.run_shows(&blocked, "no worker of the pool `standard`");
    scene.add_worker(&["--once"]);
    scene.run_shows(&blocked, "the lock is held by `a-script`");
    scene.add_worker(&["--once"]);
    scene.ends(&scene.submit("up", "app/other", &[]), "succeeded");
    assert_eq!(scene.deployed("app/dev/thing"), None);

    scene.aws().delete_row(&table, &id);
    scene.ends(&blocked, "succeeded");
    assert_eq!(scene.deployed("app/dev/thing").unwrap(), "first");
    for worker in &mut scene.workers {
        worker.wait().exits(0);
    }
    assert_eq!(scene.aws().row_ids(&table), Vec::<String>::new());
    lacks!(scene.stackturn(&["setup", "aws"]).ok().stdout, "created");
}

#[test]
fn an_error_that_pulumi_writes_only_to_stderr_reaches_the_comment() {
    let mut scene = Scene::new(Sandbox::with_packages());
    scene.write(&scene.project("app", &["dev"], json!({})));
    scene.pulumi(&["-C", "app", "stack", "init", "dev"]);
    scene.begin(&Vec::new());
    scene.set("PULUMI_CONFIG_PASSPHRASE", "not-the-passphrase");
    scene.serve();
    let pull = scene.open(&scene.resources("app", json!({"thing": 1})));
    let comment = scene.previewed(pull);
    has!(comment, "preview failed", "incorrect passphrase");
    lacks!(comment, "no changes");
}

#[test]
fn submit_and_runs_work_on_any_git_url_with_no_github() {
    let mut sandbox = Sandbox::with_packages();
    sandbox.commit(&[sandbox.project("app", &["dev"], json!({"thing": "one"})), rules("")].concat());
    let address = format!("127.0.0.1:{}", stackturn_tests::free_port());
    sandbox.set("STACKTURN_URL", format!("http://{address}"));
    has!(sandbox.stackturn(&["runs"]).run().exits(2), "there is no API token");
    let mut server = sandbox.start(&["serve", "--listen", &address]);
    server.wait_for("taking runs");

    let submit = |arguments: &[&str]| sandbox.stackturn(&[&["submit", "up", "--repo", "."], arguments].concat()).run();
    let done = submit(&["--stack", "app/dev", "--wait"]).exits(0);
    has!(done.stdout, "The deploy of app/dev succeeded: 1 created", "+ create thing");
    has!(done.stderr, "==> pulumi up");
    has!(
        submit(&["--stack", "app/dev", "--config", "value=fail", "--wait"]).exits(1).stdout,
        "failed",
        "the provider refused"
    );
    has!(submit(&["--stack", "app/prod"]).exits(2), "there is no stack `app/prod`", "It has `app/dev`");
    has!(submit(&["--stack", "app/dev", "--ref", "nope"]).exits(2), "has no `nope`");
    has!(submit(&["--stack", "app/dev", "--token", "wrong"]).exits(2), "the token is missing or wrong");

    let runs = sandbox.stackturn(&["runs", "list", "--json"]).ok().json();
    assert_eq!(
        [&runs[0]["status"], &runs[1]["status"], &runs[2]],
        [&json!("failed"), &json!("succeeded"), &json!(null)]
    );
    has!(sandbox.stackturn(&["runs", "logs", runs[1]["id"].as_str().unwrap()]).ok().stdout, "The deploy succeeded");
    let failed = sandbox.stackturn(&["runs", "list", "--stack", "app/dev", "--status", "failed"]).ok().stdout;
    assert_eq!(failed.lines().count(), 2, "{failed}");
    assert_eq!(sandbox.git(&["status", "--porcelain"]), "");
}
