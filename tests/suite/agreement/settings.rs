//! A setting works as it does with plain Pulumi.

use serde_json::json;
use stackturn_tests::{
    cloud::Cloud,
    has,
    process::Run,
    sandbox::{Files, Sandbox, files},
    scene::{Scene, rules},
};

/// Writes what the program sees of `db` to the resource `seen`.
fn reader(scene: &Scene) -> Files {
    let program = "module.exports = ({declare, config}) => { declare('seen', {value: config.require('db')}); };";
    [scene.project("web", &["dev"], json!({})), files([("web/more.js", program)])].concat()
}

fn seen(scene: &Scene, stack: &str) -> serde_json::Value {
    serde_json::from_str(&scene.deployed(&format!("web/{stack}/seen")).unwrap()).unwrap()
}

#[test]
fn nested_config_reaches_a_stack_whose_file_is_behind_a_link() {
    let mut scene = Scene::new(Sandbox::with_packages());
    let rule = "  - {match: web/dev, preview: never, config: {db: {id: '12', zones: [c]}}, review: {config: {'web:db.name': 'pr{pull}'}}}\n";
    let project = "name: web\nruntime: {name: nodejs, options: {typescript: false}}\nstackConfigDir: config\n";
    let stack = "config:\n  web:db: {name: shared, port: 5432, zones: [a, b]}\n";
    scene.write(&reader(&scene));
    std::os::unix::fs::symlink("../settings/web", scene.path("repo/web/config")).unwrap();
    let moved =
        files([("web/Pulumi.yaml", project), ("web/Pulumi.dev.yaml", ""), ("settings/web/Pulumi.dev.yaml", stack)]);
    scene.begin(&[moved, rules(rule)].concat());
    scene.serve();

    let pull = scene.open(&files([("settings/web/Pulumi.dev.yaml", &stack.replace("5432", "6432"))]));
    scene.main_comment(pull, "deployed, until");
    assert_eq!(seen(&scene, "dev-pr-1"), json!({"name": "pr1", "port": 6432, "id": "12", "zones": ["c"]}));

    let short = scene.git(&["rev-parse", "--short=8", "main"]);
    scene
        .stackturn(&[
            "submit",
            "up",
            "--repo",
            ".",
            "--ref",
            &short,
            "--stack",
            "web/dev",
            "--config",
            "db.port=1",
            "--wait",
        ])
        .ok();
    assert_eq!(seen(&scene, "dev"), json!({"name": "shared", "port": 1, "id": "12", "zones": ["c"]}));
    assert_eq!(scene.stackturn(&["runs", "--limit", "1", "--json"]).ok().json().as_array().unwrap().len(), 1);
}

#[test]
#[ignore = "slow"]
fn on_pulumi_cloud_a_review_stack_gets_its_templates_secrets() {
    let mut scene = Scene::new(Sandbox::with_packages());
    let cloud = Cloud::start(&mut scene);
    scene.write(&reader(&scene));
    scene.pulumi(&["-C", "web", "stack", "init", "acme/dev"]);
    for (key, value) in [("db.password", "the-nested-one"), ("key", "the-plain-one")] {
        scene.pulumi(&["-C", "web", "config", "set", "--secret", "--path", key, value]);
    }
    scene.begin(&rules("  - {match: web/dev, org: acme, preview: never, review: {}}\n"));
    scene.serve();
    let pull = scene.open(&scene.resources("web", json!({"more": 1})));
    has!(scene.previewed(pull), "deployed, until");
    assert_eq!(seen(&scene, "dev-pr-1"), json!({"password": "the-nested-one"}));
    scene.say(pull, "writer", "/pulumi review down");
    scene.main_comment(pull, "torn down");
    assert_eq!(cloud.state().stacks.keys().collect::<Vec<_>>(), ["acme/web/dev"]);
}

#[test]
fn doctor_names_the_stacks_that_the_backend_lacks_and_an_after_that_matches_nothing() {
    let sandbox = Sandbox::with_stack();
    let rules = files([("stackturn.yaml", "stacks: [{match: app/prod, after: [app/stagin]}]")]);
    sandbox.write(&[sandbox.project("app", &["staging", "prod"], json!({})), rules].concat());
    has!(
        sandbox.stackturn(&["doctor"]).run().stdout,
        "it lacks 2 of 3 stacks: `app/prod`, `app/staging`",
        "`after: [app/stagin]` in `stackturn.yaml` matches no stack"
    );
}

#[test]
#[ignore = "slow"]
fn a_host_that_pulumi_downloads_is_downloaded_once() {
    let mut scene = Scene::new(Sandbox::with_packages());
    // Node's host stands in for Java's, which cannot be had here.
    scene.sh(
        "mkdir ../host; cd ../host; printf '#!/bin/sh\\nexec pulumi-language-nodejs \"$@\"\\n' > pulumi-language-java
        chmod +x pulumi-language-java; tar -czf host.tar.gz pulumi-language-java
        for cpu in amd64 arm64; do cp host.tar.gz pulumi-language-java-v1.40.2-linux-$cpu.tar.gz; done",
    );
    let (url, asked, _server) = stackturn_tests::serve_folder(scene.path("host"));
    scene.env.remove("PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION");
    scene.set("PULUMI_PLUGIN_DOWNLOAD_URL_OVERRIDES", format!(".*={url}"));
    let java = files([("app/Pulumi.yaml", "name: app\nruntime: java\n")]);
    scene.begin(
        &[scene.project("app", &["dev"], json!({})), java, rules("  - {match: app/dev, install: false}\n")].concat(),
    );
    scene.serve();
    for _ in 0..2 {
        scene.ends(&scene.submit("preview", "app/dev", &[]), "succeeded");
    }
    assert_eq!(asked.lock().unwrap().len(), 1);
}
