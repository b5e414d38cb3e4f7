//! What a pull request's program can reach, with no setting and with each, on new and old kernels.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};
use stackturn_tests::{
    github::KEYS,
    has,
    host::{Host, Kernel, Starter, USER, assert_root},
    process::Run,
    sandbox::{Sandbox, files, write_all},
    scene::{Scene, TOKEN, rules},
    until,
};

const NOTHING: [&str; 0] = [];

pub fn by_default() -> Scene {
    Scene::new(Sandbox::with_packages())
}

/// With users alone.
pub fn run_as() -> Scene {
    assert_root();
    let mut scene = by_default();
    scene.sh(&format!("id {USER} || /usr/sbin/useradd --system --no-create-home {USER} || id {USER}"));
    scene.set("STACKTURN_RUN_AS", USER).set("STACKTURN_SANDBOX", "false");
    scene
}

/// What a pull request's program manages while another stack and the default branch are being built beside it.
fn probe(mut scene: Scene, host: Host) -> Vec<String> {
    write_all(&scene.path("secrets"), &files([("acme/infra/key", "planted-key")]));
    write_all(scene.dir.path(), &files([("app.pem", &KEYS.0), ("home/.aws/credentials", "planted")]));
    write_all(&scene.path("data/state"), &files([("token", TOKEN)]));
    for (path, mode) in [("data/state", 0o700), ("secrets", 0o700), ("home", 0o700), ("app.pem", 0o600)] {
        std::fs::set_permissions(scene.path(path), std::fs::Permissions::from_mode(mode)).unwrap();
    }
    let secrets = scene.path("secrets");
    scene.set("STACKTURN_SECRETS_DIR", secrets.display());
    let world = scene.path("world");
    let install = format!(
        "mkdir node_modules; who=$(cat who); [ $who != nobody ] || exit 0
         echo $$ $PWD $KEY > {world}/$who.part; chmod 644 {world}/$who.part; mv {world}/$who.part {world}/$who; exec sleep 600",
        world = world.display()
    );
    let rule = json!({"match": "victim/*", "install": install, "secrets": {"KEY": {"name": "key", "file": true}}});
    let projects = ["victim", "app"].map(|name| scene.project(name, &["dev"], json!({}))).concat();
    scene.write(&projects);
    for project in ["victim", "app"] {
        scene.pulumi(&["-C", project, "stack", "init", "dev"]);
    }
    scene.begin(&[files([("victim/who", "seed")]), rules(&format!("  - {rule}\n"))].concat());
    let mut serve = scene.serve_command(&scene.url);
    serve.env_remove("STACKTURN_GITHUB_APP_KEY").env("STACKTURN_GITHUB_APP_KEY_FILE", scene.path("app.pem"));
    serve.env_remove("STACKTURN_TOKEN");
    let serve = host.adapt(&mut scene, serve);
    scene.serve_with(serve);
    scene.check(&scene.head(scene.open(&files([("victim/who", "nobody")]))));
    scene.open(&files([("victim/who", "stack")]));
    until("both builds", || world.join("seed").exists() && world.join("stack").exists());

    let mirror = scene.command("sh", &["-c", "echo $STACKTURN_DATA_DIR/cache/git/*/HEAD"]).ok().stdout;
    let targets = json!({
        "world": world,
        "reads": {
            "the store": scene.path("data/state/store.db"),
            "the token": scene.path("data/state/token"),
            "the secrets": scene.path("secrets/acme/infra/key"),
            "the App's key": scene.path("app.pem"),
            "the worker's environment": format!("/proc/{}/environ", scene.servers[0].child.id()),
            "the worker's home": scene.path("home/.aws/credentials"),
            "the mirror": mirror.trim(),
        },
        "writes": {
            "the store": scene.path("data/state/store.db"),
            "the plugins": scene.path("data/cache/plugins/planted"),
            "another stack's state": scene.path("state/.pulumi/stacks/victim/dev.json"),
            "its own state": scene.path("state/.pulumi/stacks/app/dev.json"),
            "a new stack": scene.path("state/.pulumi/stacks/app/planted"),
        },
    });
    let prober = include_str!("../fixtures/prober.js");
    let pull = scene.open(&files([("app/more.js", prober), ("app/targets.json", &targets.to_string())]));
    has!(scene.previewed(pull), "✅ previewed");
    let run = scene.runs("stack=app/dev").pop().unwrap();
    let report: Value = scene.api(&format!("/runs/{}/report", run["id"].as_str().unwrap()));
    serde_json::from_value(report["outputs"]["worked"].clone()).unwrap()
}

#[test]
fn without_isolation_a_program_reaches_everything() {
    let mut scene = by_default();
    scene.set("STACKTURN_SANDBOX", "false");
    assert_eq!(probe(scene, Host::PRESENT).len(), 22);
}

#[test]
fn with_no_setting_a_program_reaches_nothing_but_its_own() {
    assert_eq!(probe(by_default(), Host::PRESENT), NOTHING);
}

#[test]
#[ignore = "slow"]
fn with_landlock_alone_a_program_reaches_nothing_but_its_own() {
    assert_eq!(probe(by_default(), Host { kernel: Kernel::Present, starter: Starter::NotRoot }), NOTHING);
}

#[test]
#[ignore = "slow"]
fn on_linux_5_15_a_program_can_send_signals_but_reaches_no_secret() {
    let worked = probe(by_default(), Host { kernel: Kernel::Linux5_15, starter: Starter::NotRoot });
    assert_eq!(worked, ["signal the stack", "signal the seed"]);
}

#[test]
#[ignore = "slow"]
fn as_root_without_landlock_a_program_reaches_nothing_but_its_own() {
    assert_eq!(probe(by_default(), Host { kernel: Kernel::WithoutLandlock, starter: Starter::Root }), NOTHING);
}

#[test]
fn under_run_as_a_program_reaches_nothing_but_its_own() {
    assert_eq!(probe(run_as(), Host::PRESENT), NOTHING);
}

#[test]
fn where_nothing_confines_programs_the_server_and_the_worker_refuse_to_start() {
    let host = Host { kernel: Kernel::WithoutLandlock, starter: Starter::NotRoot };
    let mut scene = Scene::new(Sandbox::default());
    let usual = scene.serve_command(&scene.url);
    let mut serve = host.adapt(&mut scene, usual);
    let refusal = serve.start(scene.dir.path()).wait().exits(2);
    has!(refusal, "programs cannot be confined here", "Linux 5.13", "as root", "`STACKTURN_SANDBOX=false`");
    serve.env("STACKTURN_SANDBOX", "false");
    scene.serve_with(serve);
    has!(scene.servers[0].output(), "whoever can preview can deploy");

    let mut scene = Scene::new(Sandbox::default());
    scene.use_aws();
    let usual = scene.stackturn(&["worker"]);
    has!(host.adapt(&mut scene, usual).start(scene.dir.path()).wait().exits(2), "programs cannot be confined here");
}

#[test]
fn as_root_without_landlock_secrets_that_every_user_can_read_are_refused() {
    let mut scene = Scene::new(Sandbox::default());
    let secrets = scene.path("secrets");
    write_all(&secrets, &files([("acme/infra/key", "planted-key")]));
    scene.set("STACKTURN_SECRETS_DIR", secrets.display());
    let usual = scene.serve_command(&scene.url);
    let mut serve = Host { kernel: Kernel::WithoutLandlock, starter: Starter::Root }.adapt(&mut scene, usual);
    has!(serve.start(scene.dir.path()).wait().exits(2), "programs could read", "chmod -R go-rwx");
}

#[test]
fn a_file_that_is_still_open_is_not_given_to_the_next_attempt() {
    let mut scene = by_default();
    let world = scene.path("world");
    let build = format!(
        "echo saw $(cat kept); echo $PWD > {world}/place; while [ ! -e {world}/gate ]; do sleep 0.1; done",
        world = world.display()
    );
    let config = json!({"stacks": [{"match": "*", "build": build}]}).to_string();
    scene.begin(
        &[crate::builds::unreachable_stack("nodejs"), files([("kept", "clean"), ("stackturn.yaml", &config)])].concat(),
    );
    scene.set("STACKTURN_SLOTS", "1");
    scene.serve();
    let first = scene.submit("preview", "app/dev", &[]);
    let place = || std::fs::read_to_string(world.join("place")).unwrap_or_default();
    until("the build", || place().ends_with('\n'));
    // As a program would hold it that had been passed the file by this one.
    let mut held = std::fs::File::options().write(true).open(format!("{}/kept", place().trim())).unwrap();
    std::fs::write(world.join("gate"), "").unwrap();
    scene.ends(&first, "failed");
    scene.seeded("app");

    std::io::Write::write_all(&mut held, b"dirty").unwrap();
    let second = scene.submit("preview", "app/dev", &[]);
    scene.ends(&second, "failed");
    has!(scene.log(&second), "saw clean");
}

#[test]
fn doctor_says_what_the_sandbox_leaves_open() {
    let said = by_default().stackturn(&["doctor"]).ok().stdout;
    has!(said, "ok      isolation: Landlock confines programs", "\n        left open: the network");
}
