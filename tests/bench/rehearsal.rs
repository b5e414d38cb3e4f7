//! The rehearsal of an edit on a large stack, against its plain preview.

use std::time::Instant;

use serde_json::json;
use stackturn_tests::{
    has,
    process::Run,
    sandbox::{Sandbox, files},
    scene::{Scene, rules},
};

const RESOURCES: usize = 10_000;

pub fn large_stack() {
    let mut scene = Scene::new(Sandbox::with_packages());
    let program = format!(
        "module.exports = ({{pulumi}}) => {{
           for (let i = 0; i < {RESOURCES}; i++) new pulumi.ComponentResource('test:index:Part', `part-${{i}}`);
           return {{}};
         }};"
    );
    scene.begin(&[scene.project("app", &["dev"], json!({})), files([("app/more.js", &program)]), rules("")].concat());
    // A deploy would write the whole state after each resource.
    scene.pulumi(&["-C", "app", "stack", "init", "dev"]);
    let mut state: serde_json::Value = serde_json::from_str(&scene.pulumi(&["-C", "app", "stack", "export"])).unwrap();
    let root = "urn:pulumi:dev::app::pulumi:pulumi:Stack::app-dev";
    let mut resources = vec![json!({"urn": root, "type": "pulumi:pulumi:Stack"})];
    for number in 0..RESOURCES {
        let urn = format!("urn:pulumi:dev::app::test:index:Part::part-{number}");
        resources.push(json!({"urn": urn, "type": "test:index:Part", "parent": root}));
    }
    state["deployment"]["resources"] = resources.into();
    let file = scene.path("state.json");
    std::fs::write(&file, state.to_string()).unwrap();
    scene.pulumi(&["-C", "app", "stack", "import", "--file", file.to_str().unwrap()]);
    scene.serve();

    let started = Instant::now();
    scene.submit("preview", "app/dev", &["--wait"]);
    let preview = started.elapsed();
    let started = Instant::now();
    let rehearsed = scene.stackturn(&["state", "protect", "app/dev", "part-7", "--repo", "."]).run();
    let rehearsal = started.elapsed();
    has!(rehearsed.stderr, "becomes protected", "The next preview");
    let ratio = rehearsal.as_secs_f64() / preview.as_secs_f64();
    println!("{RESOURCES} resources: preview {preview:.1?}, rehearsal {rehearsal:.1?}, or {ratio:.2} times");
}
