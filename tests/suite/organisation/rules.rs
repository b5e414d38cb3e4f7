//! The file of the operator's rules. `conversations/operator.rs` has what the rules do to runs.

use serde_json::json;
use stackturn_tests::{
    RUNTIME,
    aws::PREFIX,
    has, lacks,
    process::Run,
    receiver::Receiver,
    sandbox::{Sandbox, files, write_all},
    scene::{Scene, rules},
    visitor::{Visitor, path},
};

const ONLY_ADMIN: &str = "\u{feff}repos:\r\n  - match: acme/*\r\n    defaults: [{match: '*', timeout: 7m}]\r\n    enforce: [{match: '*', allow: [admin]}]\r\n";

fn scene() -> Scene {
    let scene = Scene::new(Sandbox::with_packages());
    scene.begin(&[scene.project("app", &["dev"], json!({})), rules("")].concat());
    scene
}

#[test]
fn a_broken_file_stops_the_start_and_later_leaves_the_last_good_rules() {
    let mut scene = scene();
    let file = scene.path("rules.yaml");
    scene.set("STACKTURN_RULES", file.display());
    has!(scene.serve_command(&scene.url).run().exits(2).stderr, "cannot read", "STACKTURN_RULES");
    std::fs::write(&file, "repos: [{match: '*/*', enforce: [{match: '*', deploy: both}]}]").unwrap();
    has!(scene.serve_command(&scene.url).run().exits(2).stderr, "rules.yaml", "deploy");

    std::fs::write(&file, ONLY_ADMIN).unwrap();
    scene.serve();
    let pull = scene.open(&scene.resources("app", json!({"thing": 1})));
    scene.previewed(pull);
    let visitor = Visitor::with_token(&scene);
    let page = path("/stacks", "acme/infra app/dev@app") + "&full=1";
    has!(visitor.sees(&page, "the operator's enforce"), "the operator's defaults", "rule 1 of stackturn.yaml");

    std::fs::write(&file, "repos: [").unwrap();
    scene.servers[0].wait_for("last good rules stay in force");
    has!(visitor.get("/").text(), "rules.yaml");
    has!(scene.say(pull, "writer", "/pulumi up"), "the operator's rule");

    std::fs::write(&file, "repos: []").unwrap();
    scene.servers[0].wait_for("new rules are in force");
    has!(scene.say(pull, "writer", "/pulumi up"), "1 created");
    lacks!(visitor.get("/").text(), "rules.yaml");
}

#[test]
fn the_command_line_shows_where_each_setting_comes_from() {
    let scene = scene();
    scene.git(&["remote", "set-url", "origin", "git@github.example:Acme/infra.git"]);
    std::fs::write(scene.path("rules.yaml"), ONLY_ADMIN).unwrap();
    insta::assert_snapshot!(scene.stackturn(&["stacks", "--settings", "--rules", "../rules.yaml"]).ok().stdout);
}

#[test]
#[ignore = "slow"]
fn on_aws_the_rules_are_an_object_in_the_bucket() {
    let mut scene = scene();
    scene.use_aws();
    let bucket = format!("{PREFIX}-data");
    let s3 = aws_sdk_s3::Client::from_conf(
        aws_sdk_s3::config::Builder::from(&scene.aws().config).force_path_style(true).build(),
    );
    let put = s3.put_object().bucket(&bucket).key("rules.yaml").body(ONLY_ADMIN.as_bytes().to_vec().into());
    RUNTIME.block_on(put.send()).unwrap();
    scene.set("STACKTURN_RULES", format!("s3://{bucket}/rules.yaml"));
    scene.serve();
    let pull = scene.open(&scene.resources("app", json!({"thing": 1})));
    has!(scene.say(pull, "writer", "/pulumi up"), "the operator's rule");
}

#[test]
#[ignore = "slow"]
fn a_pack_in_another_repository_judges_at_the_ref_that_is_named() {
    let mut scene = Scene::new(Sandbox::with_packages());
    crate::policy::commit_pack(&mut scene, "");
    scene.sh("git tag v1; git clone --quiet --bare . ../github/acme/policies.git; git rm --quiet -r policies");
    scene.begin(&rules(""));
    scene.git(&["push", "--quiet", "../github/acme/policies.git", "main"]);
    let pack = "{repo: acme/policies, ref: v1, path: policies/base, config: policies/base.json}";
    let enforced = format!("repos: [{{match: 'acme/*', enforce: [{{match: '*', policy: {{packs: [{pack}]}}}}]}}]");
    let file = scene.path("rules.yaml");
    std::fs::write(&file, enforced).unwrap();
    scene.set("STACKTURN_RULES", file.display());
    scene.serve();

    let weakened = files([("policies/base.json", r#"{"nothing-public": "disabled"}"#)]);
    let pull = scene.open(&[scene.resources("app", json!({"door": "open"})), weakened].concat());
    has!(scene.previewed(pull), "**mandatory**, `house-rules/nothing-public`");
    has!(scene.say(pull, "writer", "/pulumi up"), "mandatory policy", "operator");
    assert_eq!(scene.deployed("app/dev/door"), None);
}

#[test]
#[ignore = "slow"]
fn the_operators_receiver_has_a_secret_that_a_repository_cannot_replace() {
    let mut scene = scene();
    let receiver = Receiver::start();
    let secrets = scene.path("secrets");
    let own = [("_operator/notify/audit", receiver.url.as_str()), ("_operator/notify/key", &receiver.key())];
    write_all(&secrets, &[files(own), files([("acme/infra/audit", "no address")])].concat());
    let file = scene.path("rules.yaml");
    std::fs::write(
        &file,
        "repos: [{match: 'acme/*', enforce: [{match: '*', notify: [{to: audit, format: json, sign: key}]}]}]",
    )
    .unwrap();
    scene.set("STACKTURN_RULES", file.display()).set("STACKTURN_SECRETS_DIR", secrets.display());
    scene.serve();
    let pull = scene.open(&scene.resources("app", json!({"thing": 1})));
    scene.previewed(pull);
    scene.say(pull, "writer", "/pulumi up");
    assert_eq!(receiver.event("stack.deployed")["stack"], "app/dev");
}
