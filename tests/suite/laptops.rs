//! The wrapper and watch mode with a server, and the commands `freeze`, `unfreeze` and `audit`.

use serde_json::json;
use stackturn_tests::{
    free_port, has, lacks,
    process::Run,
    pty::Terminal,
    sandbox::Sandbox,
    scene::{Scene, rules},
};

const UP: [&str; 7] = ["up", "-C", "app", "-s", "dev", "--yes", "--skip-preview"];
const LAPTOP_TOKEN: &str = "the-laptop-token-for-tests";

/// The working copy is a clone of the server's repository, with `thing` at 1.
fn serve() -> Scene {
    let mut scene = Scene::new(Sandbox::with_packages());
    scene.set("STACKTURN_LAPTOP_TOKEN", LAPTOP_TOKEN);
    scene.begin(&[scene.project("app", &["dev"], json!({"thing": 1})), rules("")].concat());
    scene.pulumi(&["-C", "app", "stack", "init", "dev"]);
    scene.git(&["remote", "add", "upstream", &format!("{}/acme/infra.git", scene.github.url)]);
    scene.serve();
    scene
}

#[test]
fn the_wrapper_asks_before_it_undoes_a_claimed_stack_and_the_pull_request_hears_of_it() {
    let scene = serve();
    let pull = scene.open(&scene.resources("app", json!({"thing": 2})));
    scene.previewed(pull);
    scene.say(pull, "writer", "/pulumi up");
    let refused = scene.stackturn(&UP).env("STACKTURN_TOKEN", LAPTOP_TOKEN).run().exits(1);
    has!(refused, "Pull request #1 has deployed `app/dev` and claims it", "add `--overrule`");
    assert_eq!(scene.deployed("app/dev/thing").unwrap(), "2");
    has!(scene.stackturn(&["audit"]).env("STACKTURN_TOKEN", LAPTOP_TOKEN).run(), "token");

    scene.stackturn(&UP).arg("--overrule").env("STACKTURN_TOKEN", LAPTOP_TOKEN).ok();
    scene.announcement(pull, "from a laptop");
    scene.pull_record(pull, "1 to update");
    let entries = scene.stackturn(&["audit", "--stack", "dev", "--since", "1h", "--json"]).ok().json();
    assert_eq!([&entries[0]["via"], &entries[1]["via"]], ["laptop", "comment"]);
    assert_eq!(entries[0]["counts"], json!({"update": 1}));
    has!(entries[0]["detail"].to_string(), "It went ahead despite this: Pull request #1");
}

#[test]
#[ignore = "slow"]
fn a_freeze_is_set_asked_about_at_a_terminal_and_audited() {
    let scene = serve();
    let set = scene.stackturn(&["freeze", "app/*", "--reason", "=1+1 is down", "--until", "4h"]).ok();
    has!(set, "app/*", "matches no stack that has had a run");
    let submitted = scene.stackturn(&["submit", "up", "--repo", ".", "--ref", "main", "--stack", "app/dev"]).run();
    has!(submitted.exits(1), "`app/dev` is frozen until");
    scene.stackturn(&["preview", "-C", "app", "-s", "dev"]).ok();

    let mut terminal = Terminal::stackturn(&scene, &UP);
    terminal.expect("(=1+1 is down).");
    terminal.expect("Type yes");
    terminal.press("yes\r");
    assert_eq!(terminal.wait(), 0);

    scene.write(&scene.resources("app", json!({"thing": 2})));
    let mut terminal = Terminal::stackturn(&scene, &["watch", "-C", "app", "-s", "dev"]);
    terminal.expect("Type yes");
    assert_eq!(scene.deployed("app/dev/thing").unwrap(), "1");
    terminal.press("yes\r");
    terminal.expect("Updated: 1 updated.");

    has!(scene.stackturn(&["unfreeze"]).ok(), "The server has no freeze");
    let table = scene.stackturn(&["audit"]).ok().stdout;
    println!("{table}");
    let actions: Vec<_> = table.lines().skip(1).map(|line| line.split_whitespace().nth(1).unwrap()).collect();
    assert_eq!(actions, ["unfreeze", "change", "change", "refusal", "freeze"]);
    let csv = scene.stackturn(&["audit", "--csv"]).ok().stdout;
    assert!(csv.starts_with(r#""time","action","actor""#) && csv.lines().count() == 6, "{csv}");
    has!(csv, "`stackturn watch`", "with uncommitted changes");
}

#[test]
#[ignore = "slow"]
fn a_server_that_cannot_be_reached_is_a_warning() {
    let mut sandbox = Sandbox::with_stack();
    sandbox.commit(&rules(""));
    lacks!(sandbox.stackturn(&UP).ok(), "server");
    sandbox.set("STACKTURN_URL", format!("http://127.0.0.1:{}", free_port())).set("STACKTURN_TOKEN", LAPTOP_TOKEN);
    sandbox.write(&sandbox.resources("app", json!({"other": 1})));
    has!(sandbox.stackturn(&UP).ok(), "warning: it is not known whether", "warning: the server has no record");
    assert_eq!(sandbox.deployed("app/dev/other").unwrap(), "1");
}
