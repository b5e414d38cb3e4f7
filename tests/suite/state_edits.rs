//! Edits of the state, renames and secrets, with real Pulumi.

use nix::sys::signal::Signal;
use serde_json::json;
use stackturn_tests::{
    aws::Aws,
    has, lacks,
    process::Run,
    sandbox::{Files, Sandbox, files, write_all},
    scene::{Scene, rules},
    until,
    visitor::Visitor,
};

/// Its inputs depend on neither its name nor its stack.
fn program(project: &str, body: &str) -> Files {
    let text = format!(
        "module.exports = ({{pulumi, declare}}) => {{
           const provider = {{create: async (outs) => ({{id: 'real', outs}})}};
           const make = (name, options) => new pulumi.dynamic.Resource(provider, name, {{key: pulumi.secret('the-key')}}, options, 'test', 'Thing');
           {body};
           return {{}};
         }};"
    );
    files([(&format!("{project}/more.js"), &text)])
}

/// `app/dev` is deployed with `body`.
fn deployed(mut scene: Scene, more_rules: &str, body: &str) -> Scene {
    let rules = rules(&format!("  - {{match: '*/*', deploy: both}}\n{more_rules}"));
    scene.begin(
        &[
            scene.project("app", &["dev"], json!({})),
            scene.project("data", &["dev"], json!({})),
            program("app", body),
            rules,
        ]
        .concat(),
    );
    scene.serve();
    scene.ends(&submit_up(&scene, "app/dev"), "succeeded");
    scene
}

fn submit_up(scene: &Scene, stack: &str) -> String {
    let url = format!("{}/acme/infra.git", scene.github.url);
    scene.submit_from(&url, "up", stack)
}

fn new_scene() -> Scene {
    Scene::new(Sandbox::with_packages())
}

fn state(scene: &Scene, project: &str) -> String {
    scene.pulumi(&["-C", project, "stack", "export", "-s", "dev"])
}

#[test]
fn an_edit_is_rehearsed_gated_and_can_be_taken_back() {
    let scene = deployed(new_scene(), "  - {match: app/dev, allow: [writer]}\n", "make('db', {protect: true})");
    let pull = scene.open(&program("app", ""));
    let command = "/pulumi state unprotect app/dev db --confirm";
    let rehearsal = scene.say(pull, "writer", command);
    has!(rehearsal, "is no longer protected", "1 to delete", command);
    insta::assert_snapshot!(
        "rehearsal",
        rehearsal.lines().filter(|line| !line.contains("http")).collect::<Vec<_>>().join("\n")
    );
    has!(scene.say(pull, "reviewer", command), "not in its `allow` list");
    has!(state(&scene, "app"), r#""protect": true"#);
    has!(scene.say(pull, "writer", command), "state edited");
    lacks!(state(&scene, "app"), r#""protect": true"#);

    let history = scene.stackturn(&["state", "history", "app/dev", "--json"]).ok().json();
    let id = history[0]["id"].as_str().unwrap();
    let snapshot = scene.stackturn(&["state", "export", "app/dev", id]).ok().stdout;
    has!(snapshot, r#""protect": true"#, "ciphertext");
    lacks!(snapshot, "the-key");
    scene.say(pull, "writer", "/pulumi unlock");
    has!(scene.stackturn(&["state", "restore", "app/dev", id, "--yes", "--wait"]).ok().stderr, "becomes protected");
    has!(state(&scene, "app"), r#""protect": true"#);
}

#[test]
#[ignore = "slow"]
fn an_edit_stops_for_another_state_and_a_renamed_resource_is_guarded() {
    let scene = deployed(new_scene(), "", "make('db')");
    let pull = scene.open(&files([("notes.md", "Nothing")]));
    has!(scene.say(pull, "writer", "/pulumi state delete app/dev db bd"), "has no resource `bd`");
    let command = "/pulumi state rename app/dev db orders --confirm";
    has!(scene.say(pull, "writer", command), "1 to create, 1 to delete");
    scene.stackturn(&["state", "taint", "app/dev", "db", "--yes", "--wait"]).ok();
    has!(scene.say(pull, "writer", command), "the state has changed since the rehearsal");
    scene.say(pull, "writer", command);
    has!(scene.say(pull, "writer", command), "state edited");
    scene.say(pull, "writer", "/pulumi unlock");
    has!(scene.ends(&submit_up(&scene, "app/dev"), "held").to_string(), "orders");
}

#[test]
#[ignore = "slow"]
fn a_rename_gets_an_alias_that_works() {
    let scene = deployed(new_scene(), "", "make('db')");
    let pull = scene.open(&program("app", "make('orders')"));
    has!(scene.previewed(pull), "looks like a rename", r#"aliases: [{ name: "db" }]"#);
    let parent = "parent: new pulumi.ComponentResource('my:index:Site', 'site')";
    let alias = r#"aliases: [{ name: "db", parent: pulumi.rootStackResource }]"#;
    scene.push(pull, &program("app", &format!("make('db', {{{parent}}})")));
    has!(scene.previewed(pull), "has another parent", alias);
    scene.push(pull, &program("app", &format!("make('db', {{{parent}, {alias}}})")));
    lacks!(scene.previewed(pull), "to delete", "looks like a rename");
}

#[test]
#[ignore = "slow"]
fn an_edit_needs_an_approval_of_its_rehearsal_and_waits_for_a_freeze() {
    let scene = deployed(new_scene(), "  - {match: app/dev, require: [approved]}\n", "make('db')");
    let pull = scene.open(&files([("notes.md", "Nothing")]));
    scene.edit_pull(pull, |pull| pull.review("reviewer", "APPROVED"));
    let command = "/pulumi state protect app/dev db --confirm";
    has!(scene.say(pull, "writer", command), "becomes protected");
    has!(scene.say(pull, "writer", command), "approved it before this run was shown");
    scene.edit_pull(pull, |pull| pull.review("reviewer", "APPROVED"));
    scene.stackturn(&["freeze", "app/dev", "--reason", "an incident"]).ok();
    has!(scene.say(pull, "writer", command), "frozen");
    lacks!(state(&scene, "app"), r#""protect": true"#);
    scene.stackturn(&["unfreeze", "app/dev"]).ok();
    let reply = scene.say(pull, "writer", command);
    has!(reply, "state edited");
    has!(scene.stackturn(&["audit", "--csv"]).ok().stdout, "state protect app/dev db", "reviewer");
}

const MOVE: &str = "/pulumi state move app/dev data/dev db";

/// A pull request that takes `db` from one project to the other, and has a rehearsal of the move.
fn rehearsed_move(scene: &Scene) -> u64 {
    scene.ends(&submit_up(scene, "data/dev"), "succeeded");
    let pull = scene.open(&[program("app", ""), program("data", "make('db')")].concat());
    has!(scene.previewed(pull), MOVE);
    let rehearsal = scene.say(pull, "writer", MOVE);
    has!(rehearsal, "enters the state", "--confirm");
    lacks!(rehearsal, "to delete", "to create");
    pull
}

#[test]
#[ignore = "slow"]
fn a_move_on_s3_passes_the_gates_of_both_stacks() {
    let mut scene = new_scene();
    let aws = Aws::start(&mut scene);
    stackturn_tests::RUNTIME.block_on(stackturn_store::s3::S3Blobs::new(&aws.config, "state").create()).unwrap();
    scene.set("PULUMI_BACKEND_URL", "s3://state/pulumi");
    scene.set("STACKTURN_PASS_ENV", "AWS_ACCESS_KEY_ID,AWS_SECRET_ACCESS_KEY");
    scene.aws = Some(aws);
    let scene = deployed(scene, "  - {match: data/dev, allow: [reviewer]}\n", "make('db')");
    let pull = rehearsed_move(&scene);
    has!(scene.say(pull, "writer", &format!("{MOVE} --confirm")), "`data/dev`", "not in its `allow` list");
    has!(scene.say(pull, "reviewer", &format!("{MOVE} --confirm")), "state edited");
    lacks!(state(&scene, "app"), "Thing::db");
    has!(state(&scene, "data"), "Thing::db", "importID");
    has!(scene.say(pull, "reviewer", "/pulumi preview data/dev"), "no changes");
    has!(scene.say(pull, "reviewer", "/pulumi up data/dev"), "deployed");
    lacks!(state(&scene, "data"), "importID");
}

#[test]
#[ignore = "slow"]
fn recover_finishes_a_move_that_was_killed_between_its_writes() {
    let mut scene = new_scene();
    let calls = scene.spy_on("pulumi");
    let stall = scene.path("world/stall");
    let spy = scene.path("spies/pulumi");
    let wait = format!(
        "case \"$*\" in *'stack import --stack=dev') while [ -e {} ]; do sleep 0.1; done;; esac\nexec",
        stall.display()
    );
    std::fs::write(&spy, std::fs::read_to_string(&spy).unwrap().replace("exec", &wait)).unwrap();
    let mut scene = deployed(scene, "", "make('db')");
    let pull = rehearsed_move(&scene);
    std::fs::write(&stall, "").unwrap();
    let comment = scene.tell(pull, "writer", &format!("{MOVE} --confirm"));
    until("the source's import", || std::fs::read_to_string(&calls).unwrap().contains("stack import --stack=dev\n"));
    scene.servers.remove(0).signal(Signal::SIGKILL);
    scene.serve();
    has!(scene.reply_to(pull, comment), "interrupted");
    std::fs::remove_file(&stall).unwrap();
    has!(state(&scene, "app"), "Thing::db");
    has!(state(&scene, "data"), "Thing::db");

    has!(scene.say(pull, "writer", "/pulumi refresh data/dev"), "has not finished");
    has!(scene.say(pull, "writer", "/pulumi recover app/dev"), "is finished");
    lacks!(state(&scene, "app"), "Thing::db");
    has!(scene.say(pull, "writer", "/pulumi refresh data/dev"), "refreshed");
}

#[test]
#[ignore = "slow"]
fn a_secret_is_set_without_the_key() {
    let mut scene = new_scene();
    let calls = scene.spy_on("pulumi");
    let scene = deployed(scene, "", "make('db')");
    scene.write(&files([
        ("app/Pulumi.dev.yaml", "# Ours\nconfig:\n  app:size: 1 # small\n"),
        ("input", "the-password\n"),
    ]));
    let script = format!("{} secret set app/dev db.password --path < input", stackturn_tests::binary().display());
    scene.command("sh", &["-c", &script]).env_remove("PULUMI_CONFIG_PASSPHRASE").ok();
    std::fs::remove_file(scene.repo().join("input")).unwrap();
    has!(std::fs::read_to_string(scene.repo().join("app/Pulumi.dev.yaml")).unwrap(), "# Ours\n", "1 # small\n");
    has!(scene.pulumi(&["-C", "app", "config", "get", "--path", "db.password", "-s", "dev"]), "the-password");
    lacks!(std::fs::read_to_string(calls).unwrap(), "the-password");
    let search = format!("grep -rlaD skip the-password {} || true", scene.path("").display());
    assert_eq!(scene.sh(&search), "");

    let visitor = Visitor::with_token(&scene);
    visitor.sees(&visitor.act("encrypt", "acme/infra app/dev@app", &[("value", "another")]), "secure: v1:");
}

#[test]
#[ignore = "slow"]
fn a_redeploy_brings_the_new_value_of_a_secret() {
    let mut scene = new_scene();
    let folder = scene.path("secrets");
    write_all(&folder, &files([("acme/infra/db", "the-old-password")]));
    scene.set("STACKTURN_SECRETS_DIR", folder.display());
    let body = "declare('db', process.env.DB_PASSWORD)";
    let scene = deployed(scene, "  - {match: app/dev, secrets: {DB_PASSWORD: db}}\n", body);
    write_all(&folder, &files([("acme/infra/db", "the-new-password")]));

    let pull = scene.open(&files([("notes.md", "Nothing")]));
    has!(scene.say(pull, "writer", "/pulumi redeploy app/dev"), "To deploy this");
    has!(scene.say(pull, "writer", "/pulumi redeploy app/dev"), "`app/dev` deployed");
    assert_eq!(scene.deployed("app/dev/db").unwrap(), "the-new-password");
    lacks!(scene.bot_comments(pull).concat(), "the-old-password", "the-new-password");
}
