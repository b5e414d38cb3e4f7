//! A real policy pack, on the server. `action/oversight.rs` has it in the Action, and `conversations/` the rules.

use serde_json::json;
use stackturn_tests::{
    has, lacks,
    sandbox::{Files, Sandbox, files},
    scene::{Scene, rules},
};

const PACK: &str = include_str!("../fixtures/policy-pack.js");

pub const JUDGED: &str = "  - match: app/dev
    deploy: both
    policy: {packs: [{path: policies/base, config: policies/base.json}], approvers: [reviewer]}
";

/// The pack forbids values that start with `open`. Each install adds a line to `world/installs`.
pub fn commit_pack(scene: &mut Scene, more_rules: &str) {
    scene.allow_policy_packs();
    let install = format!(
        "ln -sfn {} node_modules && echo once >> {}",
        scene.path("node_modules").display(),
        scene.path("world/installs").display()
    );
    let pack = files([
        ("policies/base/index.js", PACK),
        ("policies/base/PulumiPolicy.yaml", "runtime: nodejs\n"),
        ("policies/base/package.json", &json!({"version": "1.0.0", "scripts": {"install": install}}).to_string()),
        ("policies/base/package-lock.json", r#"{"lockfileVersion": 3, "packages": {"": {}}}"#),
        ("policies/base.json", "\u{feff}{\"nothing-public\": {\"word\": \"open\"}}\r\n"),
    ]);
    scene.begin(&[scene.project("app", &["dev"], json!({})), pack, rules(&format!("{JUDGED}{more_rules}"))].concat());
}

/// It breaks the mandatory rule and the advisory one, and tries to switch the first off.
pub fn breaking(scene: &Scene) -> Files {
    let weakened = files([("policies/base.json", r#"{"nothing-public": "disabled"}"#)]);
    [scene.resources("app", json!({"door": "open", "a-very-long-name": "shut"})), weakened].concat()
}

fn serve() -> Scene {
    let mut scene = Scene::new(Sandbox::with_packages());
    commit_pack(&mut scene, "");
    scene.serve();
    scene
}

#[test]
#[ignore = "slow"]
fn the_default_branchs_pack_judges_and_an_approval_covers_one_resource() {
    let scene = serve();
    let pull = scene.open(&breaking(&scene));
    let comment = scene.previewed(pull);
    has!(
        comment,
        "🛑 **mandatory**, `house-rules/nothing-public`: Nothing may be public. Its value is open.",
        "⚠️ advisory",
        "2 to create"
    );
    assert_eq!(scene.check(&scene.head(pull))["conclusion"], "action_required");
    has!(scene.say(pull, "writer", "/pulumi up"), "breaks a mandatory policy");
    has!(scene.say(pull, "reviewer", "/pulumi approve"), "1 finding accepted");
    has!(scene.say(pull, "writer", "/pulumi up"), "2 created");
    assert_eq!(scene.deployed("app/dev/door").unwrap(), "open");
    assert_eq!(scene.api("/audit?person=reviewer")["entries"][0]["accepted_by"], json!(["reviewer"]));

    let unweakened = files([("policies/base.json", r#"{"nothing-public": {"word": "open"}}"#)]);
    scene.push(pull, &[scene.resources("app", json!({"door": "open", "window": "open"})), unweakened].concat());
    has!(scene.previewed(pull), "accepted by `reviewer`", "🛑 **mandatory**");
    scene.merge(pull);
    has!(scene.announcement(pull, "The deploy of"), "`nothing-public` on `window`.");
    assert_eq!(scene.deployed("app/dev/window"), None);
}

#[test]
#[ignore = "slow"]
fn a_change_to_a_pack_previews_its_stacks_and_one_that_cannot_load_fails() {
    let scene = serve();
    let pull = scene.open(&files([("policies/base/index.js", "throw new Error('the pack is broken');")]));
    has!(scene.previewed(pull), "`app/dev`", "fails with the policy packs as this commit has them");
    assert_eq!(scene.check(&scene.head(pull))["conclusion"], "failure");

    scene.merge(pull);
    let later = scene.open(&scene.resources("app", json!({"door": "shut"})));
    assert_eq!(scene.check(&scene.head(later))["conclusion"], "failure");
    assert_eq!(scene.runs("op=up"), Vec::<serde_json::Value>::new());
}

#[test]
fn a_rule_that_needs_an_unknown_value_is_not_checked_until_the_deploy() {
    let scene = serve();
    let more = "module.exports = ({declare}) => {
      declare('second', {value: declare('first', 'shut').id.apply(() => 'open')});
    };";
    let pull = scene.open(&files([("app/more.js", more)]));
    let comment = scene.previewed(pull);
    has!(comment, "❔ not checked");
    lacks!(comment, "🛑");
    has!(scene.say(pull, "writer", "/pulumi up"), "❌");
    assert_eq!(scene.deployed("app/dev/second"), None);
    scene.main_comment(pull, "🛑 **mandatory**");
    assert_eq!(scene.sh("cat ../world/installs"), "once\n");
}

#[test]
#[ignore = "slow"]
fn a_review_stack_is_judged_by_its_templates_pack() {
    let mut scene = Scene::new(Sandbox::with_packages());
    commit_pack(&mut scene, "  - {match: app/dev, review: {}}\n");
    scene.serve();
    let pull = scene.open(&breaking(&scene));
    scene.main_comment(pull, "comment `/pulumi review up`");
    scene.main_comment(pull, "🛑 **mandatory**");
    assert_eq!(scene.deployed("app/dev-pr-1/door"), None);
    has!(scene.say(pull, "reviewer", "/pulumi approve"), "1 finding accepted");
    scene.say(pull, "writer", "/pulumi review up");
    stackturn_tests::eventually("the deploy", || scene.deployed("app/dev-pr-1/door").ok_or(String::new()));
}

#[test]
#[ignore = "slow"]
fn pulumis_own_exception_holds_nothing_and_an_accepted_finding_deploys_beside_it() {
    let mut scene = Scene::new(Sandbox::with_packages());
    commit_pack(&mut scene, "");
    let targets = ["urn:pulumi:dev::app::pulumi-nodejs:dynamic/test:Thing::door"];
    let exception =
        json!({"reason": "It is the front door", "match": [{"policies": ["nothing-public"], "targets": targets}]});
    let config =
        json!({"version": 2, "policies": {"nothing-public": {"word": "open"}}, "exceptions": {"EXC-1": exception}});
    scene.begin(&files([("policies/base.json", &config.to_string())]));
    scene.serve();
    let pull = scene.open(&scene.resources("app", json!({"door": "open"})));
    has!(scene.previewed(pull), "✅ excepted (It is the front door)");
    assert_eq!(scene.check(&scene.head(pull))["conclusion"], "success");

    scene.push(pull, &scene.resources("app", json!({"door": "open", "window": "open"})));
    scene.previewed(pull);
    has!(scene.say(pull, "reviewer", "/pulumi approve"), "1 finding accepted");
    let reply = scene.say(pull, "writer", "/pulumi up");
    has!(reply, "✅", "2 created");
    lacks!(reply, "no one has accepted");
}
