//! The dashboard over HTTP and in Chromium. The rules of its actions are in `conversations/operations.rs`.

mod access;
mod actions;
mod browser;
mod lists;
mod signing_in;
mod truth;

use serde_json::json;
use stackturn_tests::{
    process::Run,
    project_root,
    sandbox::{Sandbox, node_modules},
    scene::{Scene, TOKEN, rules},
};

const APP_DEV: &str = "acme/infra app/dev@app";

/// With sign-in through GitHub, and `app/dev` on the default branch. Nothing is running yet.
fn scene(more_rules: &str) -> Scene {
    let mut scene = Scene::new(Sandbox::with_packages());
    scene.set("STACKTURN_GITHUB_CLIENT_ID", "client-id").set("STACKTURN_GITHUB_CLIENT_SECRET", "client-secret");
    scene.begin(&[scene.project("app", &["dev"], json!({})), rules(more_rules)].concat());
    scene
}

/// Runs a script of `tests/fixtures/browser`, which leaves its pictures in `target/screenshots`.
#[track_caller]
pub fn in_chromium(scene: &Scene, script: &str, given: serde_json::Value) {
    let folder = project_root().join("target/screenshots");
    std::fs::create_dir_all(&folder).unwrap();
    let chromium = scene.sh("command -v chromium");
    let setup = json!({"url": scene.url, "token": TOKEN, "folder": folder, "chromium": chromium.trim(), "given": given, "patience": stackturn_tests::patience().as_secs()});
    let script = project_root().join("tests/fixtures/browser").join(script);
    scene.command("node", &[script.to_str().unwrap(), &setup.to_string()]).env("NODE_PATH", node_modules()).ok();
}
