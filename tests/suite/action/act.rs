//! Runs a workflow as it is under `act`, with stand-ins for other people's actions.

use std::{collections::BTreeMap, path::Path};

use serde_json::Value;
use stackturn_tests::{
    binary,
    github::REPO,
    process::{Output, Run},
    project_root,
    scene::Scene,
    sim::job::KEY,
};

use super::{TOKEN, event_file};

pub fn example(name: &str) -> String {
    std::fs::read_to_string(project_root().join(format!("examples/workflows/{name}.yml"))).unwrap()
}

/// The Action as a runner gets it, less what neither a job nor a build needs.
pub fn copy_action(scene: &Scene, to: &Path) {
    let script = "mkdir -p \"$1\"; tar -C \"$0\" -c action.yml scripts Cargo.toml Cargo.lock action cli core engine github lock pipeline project \
                  queue server store tasks worker workspace | tar -C \"$1\" -x";
    scene.command("sh", &["-ec", script, project_root().to_str().unwrap(), to.to_str().unwrap()]).ok();
}

pub fn jobs(workflow: &str) -> BTreeMap<String, Value> {
    serde_json::from_value(stackturn_core::yaml::parse::<Value>("workflow", workflow).unwrap()["jobs"].take()).unwrap()
}

/// `act` has one token for a whole run, so that gets what any of the jobs asks for.
fn permissions(workflow: &str) -> BTreeMap<String, String> {
    let mut all = BTreeMap::<String, String>::new();
    for job in jobs(workflow).values() {
        for (name, level) in job["permissions"].as_object().unwrap() {
            if level == "write" || !all.contains_key(name) {
                all.insert(name.clone(), level.as_str().unwrap().to_owned());
            }
        }
    }
    all
}

/// Unless the test has put an Action in place, it is this one with the binary under test.
pub fn act(scene: &Scene, workflow: &str, name: &str, event: Value) -> Output {
    let action = scene.path("action");
    if !action.exists() {
        copy_action(scene, &action);
        let text = std::fs::read_to_string(action.join("action.yml")).unwrap();
        let default = format!("  binary:\n    default: {}\n", binary().display());
        std::fs::write(action.join("action.yml"), text.replace("  binary:\n", &default)).unwrap();
    }
    scene.github.state().workflow_permissions = Some(permissions(workflow));
    std::fs::write(scene.path("workflow.yml"), workflow).unwrap();

    let is_from_fork = event["pull_request"]["head"]["repo"]["full_name"].as_str().is_some_and(|name| name != REPO);
    let mut act = scene.command("act", &[name, "-W", "../workflow.yml", "-e", &event_file(scene, event)]);
    act.args(["--action-offline-mode", "--no-cache-server", "--no-skip-checkout", "--container-daemon-socket", "-"]);
    act.args(["--cache-server-addr", "127.0.0.1", "--artifact-server-addr", "127.0.0.1"]);
    act.args(["-P", "ubuntu-latest=-self-hosted", "-P", "linux-64gb=-self-hosted"]);
    let stand_in = |name: &str| project_root().join("tests/fixtures/actions").join(name);
    let ours = std::fs::read_to_string(action.join("action.yml")).unwrap();
    let cache_commit = &ours.split_once("actions/cache/restore@").unwrap().1[..40];
    let actions = [
        (concat!("OWNER/stackturn@v", env!("CARGO_PKG_VERSION")).to_owned(), action),
        ("actions/checkout@v5".into(), stand_in("checkout")),
        (format!("actions/cache@{cache_commit}"), stand_in("cache")),
    ];
    for (name, folder) in actions {
        act.args(["--local-repository", &format!("{name}={}", folder.display())]);
    }
    let url = &scene.github.url;
    let variables = [
        format!("GITHUB_API_URL={url}/api/v3"),
        format!("GITHUB_SERVER_URL={url}"),
        format!("GITHUB_REPOSITORY={REPO}"),
        format!("ORIGIN={}", scene.path("github/acme/infra.git").display()),
        format!("CACHE_STORE={}", scene.path("caches").display()),
    ];
    for variable in variables {
        act.args(["--env", &variable]);
    }
    act.args(["-s", &format!("GITHUB_TOKEN={TOKEN}"), "-s", "PULUMI_CONFIG_PASSPHRASE"]);
    act.args(["-s", &format!("STACKTURN_RECORD_KEY={KEY}")]);
    for (variable, role) in [("PREVIEW_ROLE", "reader"), ("DEPLOY_ROLE", "deployer"), ("REVIEW_ROLE", "reviewer")] {
        act.args(["--var", &format!("{variable}=arn:aws:iam::000000000000:role/{role}")]);
    }
    let (oidc, _server) = stackturn_tests::oidc::start();
    for (name, value) in oidc.iter().filter(|_| !is_from_fork) {
        act.args(["--env", &format!("{name}={value}")]);
    }
    act.args(["--var", &format!("PULUMI_BACKEND_URL={}", scene.env["PULUMI_BACKEND_URL"])]);
    if scene.aws.is_some() {
        act.args(["--var", "LOCK_TABLE=acme-locks"]);
    }
    act.env("ACT_DISABLE_VERSION_CHECK", "1");
    act.env("DOCKER_HOST", format!("unix://{}", scene.path("no-docker").display())).run()
}
