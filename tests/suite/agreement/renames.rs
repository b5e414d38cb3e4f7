//! A project or a stack gets another name.

use serde_json::json;
use stackturn_tests::{
    cloud::Cloud,
    has, lacks,
    process::Run,
    sandbox::{Sandbox, files},
    scene::{Scene, rules},
};

fn shop(more_rules: &str) -> Scene {
    let mut scene = Scene::new(Sandbox::with_packages());
    scene.begin(&[scene.project("shop", &["dev"], json!({"db": 1})), rules(more_rules)].concat());
    scene.serve();
    scene.ends(&scene.submit("up", "shop/dev", &[]), "succeeded");
    scene
}

fn stacks(scene: &Scene) -> Vec<String> {
    let listed = scene.command("pulumi", &["stack", "ls", "--all", "--json"]).ok().json();
    listed.as_array().unwrap().iter().map(|stack| stack["name"].as_str().unwrap().to_owned()).collect()
}

const RENAME: &str = "stackturn pulumi stack rename organization/store/dev --stack organization/shop/dev";

#[test]
fn a_renamed_project_is_led_to_a_rename_that_keeps_its_resources() {
    let scene = shop("");
    let project = std::fs::read_to_string(scene.path("repo/shop/Pulumi.yaml")).unwrap();
    let pull = scene.open(&files([("shop/Pulumi.yaml", &project.replace("shop", "store"))]));
    let comment = scene.previewed(pull);
    has!(comment, "renames it to `store/dev`", RENAME);
    lacks!(comment, "/pulumi destroy");
    assert_eq!(scene.check(&scene.head(pull))["conclusion"], "failure");
    assert_eq!(stacks(&scene), ["organization/shop/dev"]);

    scene.git(&["checkout", "--quiet", "pull-1"]);
    scene.stackturn(&RENAME.split(' ').skip(1).collect::<Vec<_>>()).current_dir(scene.path("repo/shop")).ok();
    lacks!(scene.say(pull, "writer", "/pulumi preview"), "to create", "to delete", "❌");
    assert_eq!(stacks(&scene), ["organization/store/dev"]);
}

#[test]
#[ignore = "slow"]
fn no_later_merge_creates_a_twin_of_a_renamed_stack() {
    let scene = shop("  - {match: '*/*', deploy: merge}\n");
    scene.git(&["mv", "shop/Pulumi.dev.yaml", "shop/Pulumi.qa.yaml"]);
    scene.commit(&files([]));
    scene.git(&["push", "--quiet", "origin", "main"]);
    let pull = scene.open(&scene.resources("shop", json!({"db": 2})));
    scene.merge(pull);
    has!(
        scene.announcement(pull, "The deploy of"),
        "`shop/qa` is `shop/dev` renamed",
        "stack rename organization/shop/qa"
    );
    assert_eq!(stacks(&scene), ["organization/shop/dev"]);
}

#[test]
#[ignore = "slow"]
fn a_preview_creates_no_stack_on_pulumi_cloud() {
    let mut scene = Scene::new(Sandbox::with_packages());
    let cloud = Cloud::start(&mut scene);
    let exports = files([("net/more.js", "module.exports = () => ({id: 'vpc-1'});")]);
    scene.begin(
        &[scene.project("net", &["dev"], json!({})), exports, rules("  - {match: '*/*', org: acme}\n")].concat(),
    );
    scene.serve();
    scene.ends(&scene.submit("up", "net/dev", &[]), "succeeded");
    let reader = |org: &str| {
        let read = format!("new pulumi.StackReference(`{org}/net/dev`).requireOutput('id')");
        files([("web/more.js", &format!("module.exports = ({{pulumi}}) => ({{vpc: {read}}});"))])
    };
    let pull = scene.open(&[scene.project("web", &["dev"], json!({})), reader("${pulumi.getOrganization()}")].concat());
    has!(scene.previewed(pull), "vpc-1");
    scene.push(pull, &reader("acme"));
    has!(scene.previewed(pull), "Run `pulumi stack init acme/web/dev`");
    assert_eq!(cloud.state().stacks.keys().collect::<Vec<_>>(), ["acme/net/dev"]);
}
