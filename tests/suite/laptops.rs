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
    scene.main_comment(pull, "1 to update");
    let entries = scene.stackturn(&["audit", "--stack", "dev", "--since", "1h", "--json"]).ok().json();
    assert_eq!([&entries[0]["via"], &entries[1]["via"]], ["laptop", "comment"]);
    assert_eq!(entries[0]["counts"], json!({"update": 1}));
    has!(entries[0]["detail"].to_string(), "It went ahead despite this: Pull request #1");
}

#[test]
#[ignore = "slow"]
fn a_freeze_is_set_asked_about_at_a_terminal_and_audited() {
    let scene = serve();
    has!(scene.stackturn(&["freeze", "app/*", "--reason", "early"]).run().exits(2), "matches no stack");
    scene.stackturn(&["submit", "preview", "--repo", ".", "--ref", "main", "--stack", "app/dev", "--wait"]).ok();
    has!(scene.stackturn(&["freeze", "app/*", "--reason", "=1+1 is down", "--until", "4h"]).ok(), "app/*");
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

#[test]
fn a_move_of_state_obeys_a_freeze_on_its_destination_and_is_recorded_on_both_stacks() {
    let scene = serve();
    scene.pulumi(&["-C", "app", "stack", "init", "prod"]);
    scene.stackturn(&UP).ok();
    scene.stackturn(&["up", "-C", "app", "-s", "prod", "--yes", "--skip-preview", "--target", "**Stack**"]).ok();
    scene.stackturn(&["freeze", "app/prod", "--reason", "audit"]).ok();
    let state = scene.stackturn(&["pulumi", "-C", "app", "stack", "export", "-s", "dev"]).ok().json();
    let urn = state["deployment"]["resources"].as_array().unwrap().last().unwrap()["urn"].as_str().unwrap();
    let line = ["pulumi", "-C", "app", "state", "move", "--source", "dev", "--dest", "prod", "--yes", urn];
    has!(scene.stackturn(&line).run().exits(1), "`app/prod` is frozen");
    scene.stackturn(&line).arg("--overrule").ok();
    let entries = scene.stackturn(&["audit", "--json"]).ok().json();
    let mut edited: Vec<_> = entries.as_array().unwrap().iter().filter(|entry| entry["op"] == "state").collect();
    edited.sort_by_key(|entry| entry["stack"].to_string());
    assert_eq!(edited.iter().map(|entry| &entry["stack"]).collect::<Vec<_>>(), ["app/dev", "app/prod"]);
}

#[test]
fn the_release_of_a_lock_is_recorded() {
    let scene = serve();
    let mut holder = Terminal::stackturn(&scene, &UP[..5]);
    holder.expect("Do you want to perform this update?");
    has!(scene.stackturn(&["locks", "-C", "app", "-s", "dev", "release"]).ok(), "is released");
    let entries = scene.stackturn(&["audit", "--json"]).ok().json();
    let entry = entries.as_array().unwrap().iter().find(|entry| entry["action"] == "unlock").unwrap();
    has!(entry["detail"].to_string(), "It took the lock", "up of organization/app/dev");
}
