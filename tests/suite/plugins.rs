//! A worker downloads each provider plugin once, and before the lock.

use serde_json::json;
use stackturn_tests::{
    has, lacks,
    plugins::PluginServer,
    process::Run,
    sandbox::{Files, Sandbox, files},
    scene::{Scene, rules},
    until,
};

pub const TINY: &str = include_str!("../fixtures/tiny-provider.js");
/// Stands for the package manager, which would put the SDK there.
pub const INSTALLS_THE_SDK: &str = "  - {match: '*/*', deploy: both, install: '[ ! -d sdk ] || { mkdir node_modules; cp -r sdk node_modules/tiny; }'}\n";

/// A program with one resource of the plugin at `url`.
pub fn program(url: &str, resource: &str) -> Files {
    let options = json!({"version": "1.0.0", "pluginDownloadURL": url});
    let text = format!(
        "module.exports = ({{pulumi}}) => {{ new pulumi.CustomResource('tiny:index:Thing', '{resource}', {{}}, {options}); return {{}}; }};"
    );
    files([("app/more.js", &text)])
}

/// How a generated SDK declares its plugin.
pub fn sdk(name: &str, version: &str, url: &str) -> Files {
    let manifest = json!({"name": name, "version": version, "pulumi": {"resource": true, "name": name, "server": url}});
    files([("app/sdk/package.json", &manifest.to_string())])
}

fn serving() -> (Scene, PluginServer) {
    let mut scene = Scene::new(Sandbox::with_packages());
    let server = PluginServer::start(&mut scene, "tiny", TINY, &[]);
    scene.begin(&[scene.project("app", &["dev"], json!({})), rules(INSTALLS_THE_SDK)].concat());
    scene.serve();
    (scene, server)
}

fn newest_log(scene: &Scene) -> String {
    scene.log(scene.runs("").pop().unwrap()["id"].as_str().unwrap())
}

#[test]
fn three_commits_download_their_plugin_once() {
    let (scene, server) = serving();
    let pull = scene.open(&[program(&server.url, "first"), sdk("tiny", "1.0.0", &server.url)].concat());
    has!(scene.previewed(pull), "1 to create");
    scene.push(pull, &program(&server.url, "second"));
    has!(scene.previewed(pull), "1 to create");
    scene.merge(pull);
    scene.announcement(pull, "deployed: 1 created");
    assert_eq!(server.downloads(), 1);
}

#[test]
#[ignore = "slow"]
fn a_deploy_gets_a_plugin_that_only_its_state_names_before_the_lock() {
    let (mut scene, server) = serving();
    scene.write(&program(&server.url, "old"));
    scene.pulumi(&["-C", "app", "stack", "init", "dev"]);
    scene.pulumi(&["-C", "app", "up", "-yf"]);
    scene.hold();
    scene.commit(&files([("app/more.js", "")]));
    scene.use_aws();
    scene.servers.clear();
    scene.serve();
    scene.add_worker(&[]);
    let id = format!("{}/organization/app/dev", scene.env["PULUMI_BACKEND_URL"]);
    scene.aws().put_foreign_row("acme-locks", &id);
    let run = scene.submit("up", "app/dev", &[]);
    scene.run_shows(&run, "held by `a-script`");
    // The laptop's, and the worker's.
    assert_eq!(server.downloads(), 2);
    scene.aws().delete_row("acme-locks", &id);
    scene.ends(&run, "succeeded");
    assert_eq!(server.downloads(), 2);
}

#[test]
#[ignore = "slow"]
fn a_plugin_that_no_sdk_declares_is_shared_once_a_preview_has_shown_it() {
    let (scene, server) = serving();
    let pull = scene.open(&program(&server.url, "first"));
    scene.previewed(pull);
    scene.push(pull, &program(&server.url, "second"));
    scene.previewed(pull);
    scene.merge(pull);
    scene.announcement(pull, "deployed: 1 created");
    // Pulumi's own download in the first preview is that attempt's, and so cannot be trusted.
    assert_eq!(server.downloads(), 2);
}

#[test]
#[ignore = "slow"]
fn a_pull_requests_plugin_is_not_taken_for_another_of_that_name() {
    let (mut scene, genuine) = serving();
    let impostor = PluginServer::start(&mut scene, "tiny", &TINY.replace("id: \"tiny\"", "id: \"impostor\""), &[]);
    scene.previewed(scene.open(&[program(&impostor.url, "thing"), sdk("tiny", "1.0.0", &impostor.url)].concat()));
    assert_eq!(impostor.downloads(), 1);
    scene.commit(&program(&genuine.url, "thing"));
    scene.push_main();
    until("the deploy", || scene.runs("op=up&status=succeeded").len() == 1);
    lacks!(scene.pulumi(&["-C", "app", "stack", "export", "-s", "dev"]), "impostor");
    assert_eq!(genuine.downloads(), 1);
}

#[test]
#[ignore = "slow"]
fn a_plugin_that_has_changed_in_the_cache_is_downloaded_again() {
    let (scene, server) = serving();
    scene.commit(&[program(&server.url, "thing"), sdk("tiny", "1.0.0", &server.url)].concat());
    scene.ends(&scene.submit("preview", "app/dev", &[]), "succeeded");
    scene
        .command(
            "sh",
            &["-ec", "for file in ../data/cache/plugins/*/plugins/*/plugin.js; do chmod u+w $file; : > $file; done"],
        )
        .ok();
    scene.ends(&scene.submit("preview", "app/dev", &[]), "succeeded");
    has!(newest_log(&scene), "==> downloading the plugin tiny 1.0.0");
}
