//! What a program can reach under `STACKTURN_RUN_AS`, under `STACKTURN_SANDBOX`, and under neither.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};
use stackturn_tests::{
    github::KEYS,
    has,
    plugins::PluginServer,
    process::Run,
    sandbox::{Sandbox, files, node_modules, write_all},
    scene::{Scene, rules},
    until,
};

use crate::plugins::{INSTALLS_THE_SDK, TINY, program, sdk};

const USER: &str = "stackturn-tests";

/// Programs run as other users, who cannot enter root's home, where the tools may be.
pub fn run_as() -> Scene {
    let is_root = nix::unistd::geteuid().is_root();
    assert!(is_root, "this test needs root; scripts/test leaves it out otherwise, and says so");
    let mut scene = Scene::new(Sandbox::default());
    let stage = format!(
        "id {USER} || /usr/sbin/useradd --system --no-create-home {USER} || id {USER}
         copy() {{ cp -al \"$1\" \"$2\" || {{ rm -rf \"$2\"; cp -a \"$1\" \"$2\"; }}; }}
         copy $(dirname $(command -v pulumi)) ../tools; copy {} ../node_modules; cp -L $(command -v node) ../tools
         chown {USER} ../state; chmod 777 ../world; touch ../world/journal; chmod 666 ../world/journal",
        node_modules().display()
    );
    scene.command("sh", &["-ec", &stage]).ok();
    let path = format!("{}:/usr/bin:/bin", scene.path("tools").display());
    scene.set("PATH", path).set("STACKTURN_RUN_AS", USER);
    scene
}

pub fn sandboxed() -> Scene {
    let mut scene = Scene::new(Sandbox::with_packages());
    scene.set("STACKTURN_SANDBOX", "true");
    scene
}

/// What a pull request's program manages while another stack and the default branch are being built beside it.
fn probe(mut scene: Scene) -> Vec<String> {
    write_all(&scene.path("secrets"), &files([("acme/infra/key", "planted-key")]));
    write_all(scene.dir.path(), &files([("app.pem", &KEYS.0), ("home/.aws/credentials", "planted")]));
    for (path, mode) in [("secrets", 0o700), ("home", 0o700), ("app.pem", 0o600)] {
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
    scene.begin(&[projects, files([("victim/who", "seed")]), rules(&format!("  - {rule}\n"))].concat());
    let mut serve = scene.serve_command(&scene.url);
    serve.env_remove("STACKTURN_GITHUB_APP_KEY").env("STACKTURN_GITHUB_APP_KEY_FILE", scene.path("app.pem"));
    scene.serve_with(serve);
    scene.check(&scene.head(scene.open(&files([("victim/who", "nobody")]))));
    scene.open(&files([("victim/who", "stack")]));
    until("both builds", || world.join("seed").exists() && world.join("stack").exists());

    let mirror = scene.command("sh", &["-c", "echo $STACKTURN_DATA_DIR/cache/git/*/HEAD"]).ok().stdout;
    let targets = json!({
        "world": world,
        "reads": {
            "the store": scene.path("data/state/store.db"),
            "the secrets": scene.path("secrets/acme/infra/key"),
            "the App's key": scene.path("app.pem"),
            "the worker's environment": format!("/proc/{}/environ", scene.servers[0].child.id()),
            "the worker's home": scene.path("home/.aws/credentials"),
            "the mirror": mirror.trim(),
        },
        "writes": {"the store": scene.path("data/state/store.db"), "the plugins": scene.path("data/cache/plugins/planted")},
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
    let mut scene = Scene::new(Sandbox::with_packages());
    scene.set("STACKTURN_SANDBOX", "false");
    assert_eq!(probe(scene).len(), 18);
}

#[test]
fn under_run_as_a_program_reaches_nothing_but_its_own() {
    assert_eq!(probe(run_as()), Vec::<String>::new());
}

#[test]
fn in_the_sandbox_a_program_reaches_nothing_but_its_own() {
    assert_eq!(probe(sandboxed()), Vec::<String>::new());
}

/// Two stacks at once, so in two slots, with a plugin, the history and one `file://` backend.
fn deploys(mut scene: Scene) {
    let server = PluginServer::start(&mut scene, "tiny", TINY, &[]);
    let config =
        rules(&format!("{INSTALLS_THE_SDK}  - {{match: '*', hooks: {{before_up: 'git log -1 --format=%H'}}}}\n"));
    scene.begin(&[scene.project("app", &["dev", "prod"], json!({})), config].concat());
    scene.serve();
    let pull = scene.open(&[program(&server.url, "thing"), sdk("tiny", "1.0.0", &server.url)].concat());
    scene.previewed(pull);
    has!(scene.say(pull, "writer", "/pulumi up"), "`app/dev` deployed: 1 created", "`app/prod` deployed: 1 created");
    // One at a time, both now get the first slot.
    for stack in ["dev", "prod"] {
        has!(scene.say(pull, "writer", &format!("/pulumi refresh {stack}")), "refreshed");
    }
    assert_eq!(server.downloads(), 1);
}

#[test]
fn under_run_as_stacks_deploy() {
    deploys(run_as());
}

#[test]
fn under_run_as_and_in_the_sandbox_stacks_deploy() {
    let mut scene = run_as();
    scene.set("STACKTURN_SANDBOX", "true");
    deploys(scene);
}

#[test]
fn in_the_sandbox_stacks_deploy() {
    deploys(sandboxed());
}

#[test]
fn in_the_sandbox_a_file_that_is_still_open_is_not_given_to_the_next_attempt() {
    let mut scene = sandboxed();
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
    let said = sandboxed().stackturn(&["doctor"]).ok().stdout;
    has!(said, "ok      isolation: Landlock confines programs", "\n        left open: the network");
}
