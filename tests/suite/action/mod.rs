//! The Action, and the part of the runner that its tests share.

mod act;
mod cache;
mod checkout;
mod downloads;
pub mod drift;
mod explicit;
mod identity;
mod lifecycle;
mod oversight;
mod secrets;
mod steps;
mod stored;
mod workflows;

use std::{collections::HashMap, process::Command};

use serde_json::{Value, json};
use stackturn_tests::{
    github::{Grant, REPO, WORKFLOW_BOT},
    sandbox::Sandbox,
    scene::{Scene, rules},
};

const TOKEN: &str = "ghs_the-workflows-token";

/// Nothing is committed yet.
fn empty_scene() -> Scene {
    let mut scene = Scene::new(Sandbox::with_packages());
    scene.webhooks = false;
    scene.github.state().tokens.insert(TOKEN.into(), Grant::Workflow { writes: true });
    scene
}

fn scene(stacks: &[&str], more_rules: &str) -> Scene {
    let scene = empty_scene();
    scene.begin(&[scene.project("app", stacks, json!({})), rules(more_rules)].concat());
    scene
}

fn comments(scene: &Scene) -> Vec<String> {
    scene
        .github
        .state()
        .comments
        .iter()
        .filter(|comment| comment.author == WORKFLOW_BOT)
        .map(|comment| comment.body.clone())
        .collect()
}

fn event_file(scene: &Scene, mut event: Value) -> String {
    event["repository"] = scene.github.state().repository();
    let path = scene.path(&format!("event-{}.json", stackturn_lock::random_id()));
    std::fs::write(&path, event.to_string()).unwrap();
    path.display().to_string()
}

fn pull_event(scene: &Scene, number: u64) -> Value {
    let from = if scene.github.state().pulls[&number].fork { "stranger/infra" } else { REPO };
    let head = json!({"sha": scene.head(number), "repo": {"full_name": from}});
    json!({"action": "synchronize", "pull_request": {"number": number, "head": head}})
}

/// The Action's second step, in `workspace`.
fn step(scene: &Scene, workspace: &str, name: &str, event: Value, mut inputs: Value) -> Command {
    inputs["github-token"] = TOKEN.into();
    inputs["record-key"] = stackturn_tests::sim::job::KEY.into();
    std::fs::create_dir_all(scene.path(workspace)).unwrap();
    let mut command = scene.stackturn(&["action"]);
    for (variable, file) in [("GITHUB_OUTPUT", "output"), ("GITHUB_STEP_SUMMARY", "summary"), ("GITHUB_PATH", "path")] {
        std::fs::write(scene.path(file), "").unwrap();
        command.env(variable, scene.path(file));
    }
    command.envs([
        ("GITHUB_EVENT_NAME", name),
        ("GITHUB_REPOSITORY", REPO),
        ("GITHUB_RUN_ID", "1"),
        ("GITHUB_ACTOR", "writer"),
        ("GITHUB_SERVER_URL", &scene.github.url),
    ]);
    command
        .env("GITHUB_API_URL", format!("{}/api/v3", scene.github.url))
        .env("GITHUB_EVENT_PATH", event_file(scene, event));
    command.env("GITHUB_WORKSPACE", scene.path(workspace)).env("STACKTURN_INPUTS", inputs.to_string());
    command
}

fn step_on_new_runner(scene: &Scene, name: &str, event: Value, inputs: Value) -> Command {
    step(scene, &format!("workspace-{}", stackturn_lock::random_id()), name, event, inputs)
}

fn outputs(scene: &Scene) -> HashMap<String, String> {
    let text = std::fs::read_to_string(scene.path("output")).unwrap();
    let mut found = HashMap::new();
    let mut lines = text.lines();
    while let Some((name, end)) = lines.next().and_then(|line| line.split_once("<<")) {
        found.insert(name.to_owned(), lines.by_ref().take_while(|line| *line != end).collect::<Vec<_>>().join("\n"));
    }
    found
}

/// The workflow commands that the runner would obey.
fn obeyed(log: &str) -> Vec<&str> {
    let mut resume = None::<String>;
    let mut commands = Vec::new();
    for line in log.lines() {
        match line.strip_prefix("::stop-commands::") {
            _ if resume.is_some() => resume = resume.filter(|token| token != line),
            Some(token) => resume = Some(format!("::{token}::")),
            None => commands.extend((line.trim_start().starts_with("::") || line.contains("##[")).then_some(line)),
        }
    }
    commands
}
