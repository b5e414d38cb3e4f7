//! Secrets that reach the state or the store, with the real Pulumi. `action/secrets.rs` has the Action's side.

use serde_json::json;
use stackturn_tests::{
    has, lacks,
    process::Run,
    sandbox::{Files, Sandbox, files, write_all},
    scene::{Scene, rules},
    until,
};

use crate::drift::tamper;

pub const DEPLOY_SECRET: &str = "only-deploys-know-this";
pub const ONLY_UP: &str = "  - {match: app/dev, deploy: both, secrets: {DB_PASSWORD: {name: db, only: up}}}\n";

/// A program that puts the secret into an input without marking it, and that shows whether it was given one.
pub fn leaking_program(sandbox: &Sandbox) -> Files {
    let original = include_str!("../fixtures/drifting.js");
    let leaking = original
        .replace(r#""hello""#, "`pg://app:${process.env.DB_PASSWORD}@db`")
        .replace(r#""Group", "1""#, r#""Group", process.env.DB_PASSWORD ? "given" : "withheld""#);
    [sandbox.project("app", &["dev"], json!({})), files([("app/more.js", &leaking)])].concat()
}

/// The comments, the issues, and each run with its log and report.
fn all_that_is_shown(scene: &Scene) -> String {
    let mut shown = format!("{:?}", scene.github.state().comments);
    shown += &format!("{:?}", scene.github.state().issues);
    for run in scene.runs("") {
        let id = run["id"].as_str().unwrap();
        shown += &format!("{run}{}{}", scene.log(id), scene.api(&format!("/runs/{id}/report")));
    }
    shown
}

/// The files in the store's folder that hold `text`.
fn stored(scene: &Scene, text: &str) -> String {
    scene.command("grep", &["-rlaF", text, "../data/state"]).run().stdout
}

#[test]
fn a_secret_that_a_deploy_left_in_the_state_is_masked_in_previews_and_drift_even_after_a_rotation() {
    let mut scene = Scene::new(Sandbox::with_packages());
    let folder = scene.path("secrets");
    write_all(&folder, &files([("acme/infra/db", DEPLOY_SECRET)]));
    scene.set("STACKTURN_SECRETS_DIR", folder.display());
    scene.begin(&[leaking_program(&scene), rules(ONLY_UP)].concat());
    scene.serve();
    let url = format!("{}/acme/infra.git", scene.github.url);
    scene.ends(&scene.submit_from(&url, "up", "app/dev"), "succeeded");
    has!(scene.deployed("app/dev/greeting").unwrap(), DEPLOY_SECRET);

    write_all(&folder, &files([("acme/infra/db", "the-next-password")]));
    let pull = scene.open(&files([("app/notes", "1")]));
    has!(scene.previewed(pull), "pg://app:[secret]@db", "withheld");
    tamper(&scene, "greeting", "pg://app:the-next-password@elsewhere");
    has!(scene.say(pull, "writer", "/pulumi drift"), "changed greeting", "pg://app:[secret]@");
    lacks!(all_that_is_shown(&scene), DEPLOY_SECRET, "the-next-password");
    assert_eq!(stored(&scene, DEPLOY_SECRET), "");
}

#[test]
fn a_value_that_becomes_secret_is_hidden_on_its_old_side_too() {
    let program = |password: &str, extra: u32| {
        let text = format!(
            "module.exports = ({{pulumi, declare}}) => {{ declare('db', {{value: 1, password: {password}, extra: {extra}}}); }};"
        );
        files([("app/more.js", &text)])
    };
    let mut scene = Scene::new(Sandbox::with_packages());
    scene.begin(&[scene.project("app", &["dev"], json!({})), program("'once-plain'", 1), rules("")].concat());
    scene.pulumi(&["-C", "app", "stack", "init", "dev"]);
    scene.pulumi(&["-C", "app", "up", "--yes", "--skip-preview"]);
    scene.serve();
    let pull = scene.open(&program("pulumi.secret('once-plain')", 2));
    has!(scene.previewed(pull), "1 to update", "extra");
    lacks!(all_that_is_shown(&scene), "once-plain");
}

#[test]
fn submitted_config_reaches_the_program_and_does_not_stay_in_the_store() {
    let mut scene = Scene::new(Sandbox::with_packages());
    let program = "module.exports = ({config, declare}) => {
        declare('plain', {value: config.require('plain').length});
        declare('hidden', {value: config.requireSecret('hidden')});
        console.log(`it is ${config.require('hidden')}`);
    };";
    scene.begin(&[scene.project("app", &["dev"], json!({})), files([("app/more.js", program)]), rules("")].concat());
    scene.serve();
    scene.hold();
    let submit = "submit up --repo . --ref main --stack app/dev --config plain=for-this-run --secret-config hidden";
    let binary = stackturn_tests::binary();
    let run = scene.sh(&format!("echo from-standard-input | {} {submit}", binary.display()));
    scene.provider_starts("from-standard-input");
    assert_ne!(stored(&scene, "for-this-run"), "");
    assert_eq!(stored(&scene, "from-standard-input"), "");

    scene.release();
    scene.ends(run.trim(), "succeeded");
    assert_eq!(scene.deployed("app/dev/plain").unwrap(), "12");
    has!(scene.log(run.trim()), "it is [secret]");
    until("the plain value to leave the store's files", || stored(&scene, "for-this-run").is_empty());
    assert_eq!(stored(&scene, "from-standard-input"), "");
    lacks!(scene.pulumi(&["-C", "app", "stack", "export", "-s", "dev"]), "from-standard-input");
}
