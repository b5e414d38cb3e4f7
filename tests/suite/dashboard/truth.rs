//! What the pages say of a stack and its runs, and what they show before an action deploys.

use serde_json::json;
use stackturn_tests::{
    has, lacks,
    sandbox::files,
    scene::Scene,
    visitor::{Visitor, path},
};

use super::{APP_DEV, in_chromium, scene};

fn started(rules: &str) -> (Scene, Visitor) {
    let mut scene = scene(rules);
    scene.serve();
    let visitor = Visitor::with_github(&scene, "admin");
    (scene, visitor)
}

fn page_of_last(scene: &Scene, query: &str) -> String {
    format!("/runs/{}", scene.runs(query).last().unwrap()["id"].as_str().unwrap())
}

const OUTPUTS: &str = r#"module.exports = () => ({list: ["a, b", "c"], map: {tags: [], n: null, z: "1"}, lines: "one\ntwo",
    url: "https://shop.example.com/?a=1", script: "javascript:alert(1)", theNameOfThisOutputHasFortyOneCharacters_: "a short value"});"#;

#[test]
fn a_stack_says_that_it_is_partly_deployed_shows_its_outputs_as_they_are_and_falls_behind() {
    let (scene, visitor) = started("");
    let stack = path("/stacks", APP_DEV);
    let pull = scene.open(&scene.resources("app", json!({"good": 1, "bad": "fail"})));
    scene.previewed(pull);
    has!(visitor.get(&page_of_last(&scene, "")).text(), "Tested on top of");
    scene.say(pull, "writer", "/pulumi up");
    let page = visitor.sees(&stack, &format!("It is partly deployed from {}", &scene.head(pull)[..7]));
    lacks!(page, "has not deployed it yet");

    scene.push(
        pull,
        &[scene.resources("app", json!({"good": 1})), files([("app/more.js", OUTPUTS), ("app/Pulumi.qa.yaml", "{}")])]
            .concat(),
    );
    scene.previewed(pull);
    scene.say(pull, "writer", "/pulumi up dev");
    let page = visitor.sees(&stack, "one\ntwo").replace("&quot;", "\"");
    has!(page, r#"["a, b","c"]"#, r#""tags":[]"#, r#""z":"1""#);
    let html = visitor.get(&format!("{stack}&full=1")).html;
    has!(html, "href=\"https://shop.example.com/?a=1\"", "Create the stack when the backend lacks it");
    lacks!(html, "href=\"javascript", "/actions/recover");

    // Only the second of these brings something that the stack lacks.
    scene.merge(pull);
    has!(visitor.sees("/", "qano deploy yet"), "0behind their branch", "1deployed");
    scene.commit(&scene.resources("app", json!({"good": 2})));
    scene.push_main();
    has!(visitor.sees("/?q=behind+*/dev", "devbehind its branch"), "1behind their branch", "0deployed");
}

/// Presses "Preview the changes", and returns the path of the page that follows.
fn preview(visitor: &Visitor, action: &str) -> String {
    let page = visitor.get(&path(&format!("/actions/{action}"), APP_DEV));
    has!(page.text(), "Preview the changes");
    lacks!(page.text(), "Yes,");
    visitor.act(action, APP_DEV, &[])
}

#[test]
fn unlock_shows_what_it_will_delete_before_it_does() {
    let (scene, visitor) = started("  - {match: '*', deploy: both}\n");
    let pull = scene.open(&scene.resources("app", json!({"queue": 1})));
    scene.previewed(pull);
    scene.say(pull, "writer", "/pulumi up");
    let question = preview(&visitor, "unlock");
    has!(visitor.sees(&question, "Yes, unlock"), "What will be deployed: 1 to delete", "queue");
    assert_eq!(scene.api("/stacks")["stacks"][0]["claim"], pull);
    visitor.send_form(&question, &visitor.get(&question), &[]);
    stackturn_tests::until("the undo", || scene.deployed("app/dev/queue").is_none());
}

#[test]
fn a_held_merge_is_previewed_and_then_deployed_and_its_page_leads_to_that_deploy() {
    let (scene, visitor) = started("  - {match: '*', deploy: merge, require: [approved]}\n");
    let pull = scene.open(&scene.resources("app", json!({"queue": 1})));
    let comment = scene.previewed(pull);
    has!(comment, "Do not merge yet");
    lacks!(comment, "Merge to deploy");
    scene.merge(pull);
    scene.announcement(pull, "was held");
    let held = page_of_last(&scene, "op=up");
    has!(visitor.get(&held).html, "Pull request <a href=", "/actions/release");

    let question = preview(&visitor, "release");
    has!(visitor.sees(&question, "Yes, deploy anyway"), "What will be deployed: 1 to create");
    let deploy = visitor.send_form(&question, &visitor.get(&question), &[]).location;
    scene.ends(deploy.trim_start_matches("/runs/"), "succeeded");
    let page = visitor.get(&held).html;
    has!(page, format!("href=\"{deploy}\">A later deploy"));
    lacks!(page, "/actions/release");

    visitor.sees("/audit?status=succeeded", "1 created");
    let held_entries = visitor.get("/audit?status=held");
    has!(held_entries.html, "without an approval", "href=\"/stacks?id=");
    lacks!(held_entries.text(), "1 created");
    has!(visitor.get("/audit?status=failed").text(), "No entry matches");
}

#[test]
#[ignore = "slow"]
fn long_names_and_an_action_that_previews_fit_a_phone() {
    let (scene, visitor) = started("  - {match: '*', deploy: both}\n");
    let long = "aprojectwhosenamehasfiftycharactersandnoseparators";
    let reader = "module.exports = ({pulumi}) => { new pulumi.StackReference('organization/app/dev'); return {}; };";
    scene.commit(&files([("app/more.js", OUTPUTS)]));
    scene.push_main();
    visitor.sees(&path("/stacks", APP_DEV), "one\ntwo");
    scene.commit(&[scene.project(long, &["dev"], json!({})), files([(&format!("{long}/more.js"), reader)])].concat());
    scene.push_main();
    visitor.sees(&path("/stacks", APP_DEV), "It is read by");
    let pull = scene.open(&scene.resources("app", json!({"queue": 1})));
    scene.previewed(pull);
    scene.say(pull, "writer", "/pulumi up");
    let question = preview(&visitor, "unlock");
    visitor.sees(&question, "Yes, unlock");
    let pages = json!({
        "long-home": "/", "long-outputs": path("/stacks", APP_DEV), "long-stack": path("/stacks", &format!("acme/infra {long}/dev@{long}")),
        "long-runs": "/runs", "long-audit": "/audit", "resources": "/resources?type=*", "tokens": "/tokens", "unlock-preview": question,
        "filter-mistake": "/runs?pull=twelve",
    });
    in_chromium(&scene, "look.js", pages);
}
