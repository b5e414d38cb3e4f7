//! Pulumi Cloud, S3 with KMS, and what others leave in a stack's way.

use serde_json::json;
use stackturn_store::s3::S3Blobs;
use stackturn_tests::{
    RUNTIME,
    aws::Aws,
    cloud::Cloud,
    has, lacks,
    process::{Run, Signal},
    sandbox::{Sandbox, files},
    scene::{Scene, rules},
    until,
};

const THING: &str = "urn:pulumi:dev::app::pulumi-nodejs:dynamic/test:Thing::thing";

fn on_cloud(more_rules: &str) -> (Scene, Cloud) {
    let mut scene = Scene::new(Sandbox::with_packages());
    let cloud = Cloud::start(&mut scene);
    scene.begin(&[scene.project("app", &["dev", "qa"], json!({"thing": "first"})), rules(more_rules)].concat());
    (scene, cloud)
}

#[test]
fn on_cloud_a_stack_is_created_in_its_organisation_and_nowhere_else() {
    let (mut scene, cloud) = on_cloud("  - {match: app/dev, org: acme}\n");
    let calls = scene.spy_on("pulumi");
    scene.serve();
    scene.ends(&scene.submit("up", "app/dev", &[]), "succeeded");
    assert_eq!(scene.deployed("app/dev/thing").unwrap(), "first");
    // It would hide config that the service holds.
    lacks!(std::fs::read_to_string(calls).unwrap(), "--config-file");

    let refused = scene.ends(&scene.submit("preview", "app/qa", &[]), "failed");
    has!(refused["detail"], "the stack `qa` does not exist on this backend. Set `org`");
    assert_eq!(cloud.state().stacks.keys().collect::<Vec<_>>(), ["acme/app/dev"]);
}

#[test]
#[ignore = "slow"]
fn on_cloud_a_colleagues_update_is_waited_for_and_not_taken_for_a_crash() {
    let (mut scene, cloud) = on_cloud("  - {match: '*', org: acme}\n");
    scene.pulumi(&["-C", "app", "stack", "init", "acme/dev"]);
    scene.hold();
    let mut colleague = scene.command("pulumi", &["-C", "app", "up", "-yf"]).start(scene.dir.path());
    scene.provider_starts("first");
    scene.serve();
    let run = scene.submit("up", "app/dev", &[]);
    scene.run_shows(&run, "held by another update");
    scene.stackturn(&["runs", "cancel", &run]).ok();
    scene.ends(&run, "cancelled");
    has!(scene.stackturn(&["recover", "-C", "app"]).run().exits(1), "may still be running");

    let run = scene.submit("up", "app/dev", &[]);
    scene.run_shows(&run, "held by another update");
    scene.release();
    colleague.wait().exits(0);
    scene.ends(&run, "succeeded");
    assert_eq!(cloud.state().stacks["acme/app/dev"].previews, 1);
}

#[test]
fn on_cloud_recover_cancels_the_update_of_a_dead_cli() {
    let (scene, cloud) = on_cloud("");
    scene.pulumi(&["-C", "app", "stack", "init", "acme/dev"]);
    scene.hold();
    let mut crashed = scene.command("pulumi", &["-C", "app", "up", "-yf"]).start(scene.dir.path());
    scene.provider_starts("first");
    crashed.signal(Signal::SIGKILL);
    scene.release();
    crashed.wait();
    let recovered = scene.stackturn(&["recover", "-C", "app", "--confirm", "--adopt", &format!("{THING}=id")]).ok();
    has!(recovered.stdout, "Pulumi's lock was cleared", "`id` was adopted");
    assert_eq!(cloud.state().stacks["acme/app/dev"].active, None);
    has!(scene.stackturn(&["up", "-C", "app", "-yf"]).ok().stdout, "2 unchanged");
}

#[test]
fn a_new_stack_on_s3_keeps_its_kms_key() {
    let mut scene = Scene::new(Sandbox::with_packages());
    let aws = Aws::start(&mut scene);
    RUNTIME.block_on(S3Blobs::new(&aws.config, "state").create()).unwrap();
    let (_, created) =
        scene.http(|client| client.post(&aws.url).header("x-amz-target", "TrentService.CreateKey").body("{}"));
    let created: serde_json::Value = serde_json::from_str(&created).unwrap();
    let provider = format!("awskms://{}", created["KeyMetadata"]["KeyId"].as_str().unwrap());

    // The stack file was made against another backend, so `dev` has a secret and no state.
    scene.write(&scene.project("app", &["dev"], json!({"thing": "plain"})));
    scene.pulumi(&["-C", "app", "stack", "init", "dev", "--secrets-provider", &provider]);
    scene.pulumi(&["-C", "app", "config", "set", "--secret", "value", "only-kms-opens-this"]);
    scene.set("PULUMI_BACKEND_URL", "s3://state");
    let role = "{up: 'arn:aws:iam::000000000000:role/deploy'}";
    scene.begin(&rules(&format!(
        "  - {{match: '*', role: {role}, hooks: {{after_up: 'test -z \"$(git status --porcelain)\"'}}}}\n  - {{stack: app/new, secrets_provider: '{provider}'}}\n"
    )));
    scene.serve();
    for (stack, value) in [("dev", "only-kms-opens-this"), ("new", "plain")] {
        scene.ends(&scene.submit("up", &format!("app/{stack}"), &[]), "succeeded");
        assert_eq!(scene.deployed(&format!("app/{stack}/thing")).unwrap(), value);
        let state = scene.command("pulumi", &["-C", "app", "stack", "export", "-s", stack]).ok().json();
        assert_eq!(state["deployment"]["secrets_providers"]["state"]["url"], provider);
    }

    let preview = scene.submit("preview", "app/dev", &[]);
    has!(scene.ends(&preview, "failed")["detail"], "this run has no AWS credentials and no `role.preview`");
}

#[test]
#[ignore = "slow"]
fn waiting_for_pulumis_own_lock_repeats_no_preview() {
    let mut scene = Scene::new(Sandbox::with_stack());
    scene.begin(&rules(""));
    let stale = json!({"pid": 1, "username": "colleague", "hostname": "laptop", "timestamp": "2026-01-01T00:00:00Z"});
    let lock = scene.path("state/.pulumi/locks/organization/app/dev/stale.json");
    std::fs::create_dir_all(lock.parent().unwrap()).unwrap();
    std::fs::write(&lock, stale.to_string()).unwrap();
    let calls = scene.spy_on("pulumi");
    let count = |text: &str| std::fs::read_to_string(&calls).unwrap().matches(text).count();
    scene.serve();
    let run = scene.submit("up", "app/dev", &[]);
    until("three looks at the lock", || count("LockProbe") >= 3);
    assert_eq!(count(" preview "), 1);
    std::fs::remove_file(lock).unwrap();
    scene.ends(&run, "succeeded");
    assert_eq!(
        scene.command("pulumi", &["-C", "app", "stack", "history", "--json"]).ok().json().as_array().unwrap().len(),
        1
    );
}

/// Like Terraform's newer providers, it reads by the id only when it is given no state.
const PICKY_PROVIDER: &str = r#"
const pulumi = require("@pulumi/pulumi");
const read = async (id, _urn, state) => {
  if (id === "broken") throw new Error("access denied");
  return id === "real" && Object.keys(state).length === 0 ? { id, props: { size: 1 } } : {};
};
const create = () => { process.kill(process.ppid, "SIGKILL"); process.exit(); };
pulumi.provider.main({ version: "1.0.0", read, create }, process.argv.slice(2));
"#;

#[test]
#[ignore = "slow"]
fn a_failed_adoption_leaves_the_create_pending() {
    let mut sandbox = Sandbox::with_stack();
    sandbox.write(&files([
        ("../plugins/pulumi-resource-picky", &format!("#!/usr/bin/env node{PICKY_PROVIDER}")),
        ("app/index.js", "new (require('@pulumi/pulumi').CustomResource)('picky:index:Disk', 'disk', {size: 1});"),
    ]));
    sandbox.sh("chmod +x ../plugins/*");
    sandbox.put_first_on_path(&sandbox.path("plugins"));
    sandbox.command("pulumi", &["-C", "app", "up", "-yf"]).start(sandbox.dir.path()).wait();
    let before = sandbox.pulumi(&["-C", "app", "stack", "export"]);
    has!(before, "pending_operations");
    let adopt = |id: &str| {
        let pair = format!("urn:pulumi:dev::app::picky:index:Disk::disk={id}");
        sandbox.stackturn(&["recover", "-C", "app", "--confirm", "--adopt", &pair]).run()
    };
    for (id, cause) in [("typo", "the provider does not find `typo`"), ("broken", "access denied")] {
        has!(adopt(id).exits(1), cause, "the create is still pending");
        assert_eq!(sandbox.pulumi(&["-C", "app", "stack", "export"]), before);
    }
    has!(adopt("real").exits(0), "`real` was adopted");
}
