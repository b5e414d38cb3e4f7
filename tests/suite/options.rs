//! Changes that call no provider, with the real Pulumi.

use stackturn_tests::{
    has, lacks,
    sandbox::{Files, files},
    scene::Scene,
};

fn program(body: &str) -> Files {
    files([("app/more.js", &format!("module.exports = ({{pulumi, declare}}) => {{ {body} }};"))])
}

#[test]
#[ignore = "slow"]
fn options_renames_and_components_are_shown_and_deployed() {
    let scene = Scene::quick("");
    let pull = scene
        .open(&program("declare('kept', 1); declare('old', 1); new pulumi.ComponentResource('a:b:Group', 'group');"));
    has!(scene.previewed(pull), "3 to create");
    has!(scene.say(pull, "writer", "/pulumi up"), "deployed: 3 created");

    let rest = "declare('new', 1, {aliases: [{name: 'old'}]}); new pulumi.ComponentResource('a:b:Group', 'group');";
    scene.push(pull, &program(&format!("declare('kept', 1, {{retainOnDelete: true}}); {rest}")));
    has!(scene.previewed(pull), "2 to update", "(option) retainOnDelete", "(renamed)");
    has!(scene.say(pull, "writer", "/pulumi up"), "deployed: 2 updated");

    scene.push(pull, &program(rest));
    has!(scene.previewed(pull), "the real resource is kept (`retainOnDelete`)");
    lacks!(scene.say(pull, "writer", "/pulumi up"), "--confirm");
    assert!(scene.deployed("app/dev/kept").is_some());
}
