//! Ordinary projects work under each kind of confinement. Every other test of a worker has the machine's strongest.

use serde_json::json;
use stackturn_tests::{
    has,
    host::{Host, Kernel, Starter},
    plugins::PluginServer,
    sandbox::{Sandbox, files},
    scene::{Scene, rules},
};

use crate::{
    builds::unreachable_stack,
    isolation::{by_default, run_as},
    plugins::{INSTALLS_THE_SDK, TINY, program, sdk},
};

/// Two stacks at once, so in two slots, with a plugin, the history and one `file://` backend.
fn deploys(mut scene: Scene, host: Host) {
    let server = PluginServer::start(&mut scene, "tiny", TINY, &[]);
    let hook = "  - {match: '*', hooks: {before_up: 'git log -1 --format=%H > /dev/stderr'}}\n";
    scene.begin(
        &[scene.project("app", &["dev", "prod"], json!({})), rules(&[INSTALLS_THE_SDK, hook].concat())].concat(),
    );
    host.serve(&mut scene);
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
fn with_no_setting_stacks_deploy() {
    deploys(by_default(), Host::PRESENT);
}

#[test]
#[ignore = "slow"]
fn under_run_as_stacks_deploy() {
    deploys(run_as(), Host::PRESENT);
}

#[test]
#[ignore = "slow"]
fn on_linux_5_15_stacks_deploy() {
    deploys(by_default(), Host { kernel: Kernel::Linux5_15, starter: Starter::NotRoot });
}

/// Pulumi looks for a policy pack in every folder above the project.
fn pulumi_installs(host: Host) {
    let mut scene = Scene::new(Sandbox::default());
    let manifest = json!({"name": "app", "dependencies": {"is-number": "7.0.0"}}).to_string();
    let config = "stacks: [{match: '*', build: 'ls node_modules/is-number && echo FOUND$((6*7))'}]";
    scene.begin(
        &[unreachable_stack("nodejs"), files([("package.json", &manifest), ("stackturn.yaml", config)])].concat(),
    );
    host.serve(&mut scene);
    let run = scene.submit_from(&format!("{}/acme/infra.git", scene.github.url), "preview", "app/dev");
    scene.ends(&run, "failed");
    has!(scene.log(&run), "pulumi install", "FOUND42");
}

#[test]
fn with_no_setting_a_project_with_no_lock_file_is_installed() {
    pulumi_installs(Host::PRESENT);
}

#[test]
fn on_old_kernels_a_project_with_no_lock_file_is_installed() {
    for kernel in [Kernel::Linux5_15, Kernel::Linux6_1] {
        pulumi_installs(Host { kernel, starter: Starter::NotRoot });
    }
}

#[test]
#[ignore = "slow"]
fn the_data_folder_can_be_in_a_home_that_is_closed_to_other_users() {
    let mut scene = by_default();
    scene.sandbox.env.remove("STACKTURN_DATA_DIR");
    scene.sh("chmod 700 $HOME");
    scene.begin(&[scene.project("app", &["dev"], json!({"thing": 1})), rules("")].concat());
    scene.serve();
    scene.ends(&scene.submit("up", "app/dev", &[]), "succeeded");
    assert_eq!(scene.deployed("app/dev/thing").unwrap(), "1");
    assert!(scene.path("home/.local/share/stackturn/state/store.db").exists());
}
