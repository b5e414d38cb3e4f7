//! Importing a resource that someone made by hand, on a real AWS provider. Only `scripts/test --full` runs it.

use stackturn_tests::{
    has,
    plugins::PluginServer,
    proxy::Proxy,
    sandbox::{Files, files},
    scene::Scene,
};

use crate::{
    lifecycle::{close, stacks},
    plugins::sdk,
    real_provider::{parameter, ssm, with_provider},
    recipes::snippet,
};

/// A program with one parameter, which has these options too.
fn one_parameter(url: &str, value: &str, options: &str) -> Files {
    let text = format!(
        "module.exports = ({{pulumi}}) => {{
           const inputs = {{name: '/shop/old', type: 'String', value: '{value}'}};
           const options = {{version: '0.0.0', pluginDownloadURL: '{url}', ...{options}}};
           new pulumi.CustomResource('aws:index/ssmParameter:SsmParameter', 'old', inputs, options);
           return {{}};
         }};"
    );
    [files([("app/more.js", &text)]), sdk("aws", "0.0.0", url)].concat()
}

fn recipe() -> String {
    snippet("Import a resource").replace("its-id-in-the-cloud", "/shop/old")
}

fn with_parameter_made_by_hand(more_rules: &str) -> (Scene, PluginServer, Proxy) {
    let (mut scene, plugin, proxy) = with_provider(false, more_rules);
    scene.serve();
    ssm(&scene, "putParameter({Name: '/shop/old', Type: 'String', Value: 'by hand'})", "() => {}");
    (scene, plugin, proxy)
}

#[test]
#[ignore = "needs Terraform's AWS provider and Pulumi's bridge"]
fn the_recipe_adopts_a_real_parameter_and_the_undo_does_not_delete_it() {
    let (scene, plugin, _proxy) = with_parameter_made_by_hand("");
    let pull = scene.open(&one_parameter(&plugin.url, "by hand", &recipe()));
    has!(scene.previewed(pull), "1 to import");
    has!(scene.say(pull, "writer", "/pulumi up"), "1 imported");

    scene.push(pull, &one_parameter(&plugin.url, "by hand", "{}"));
    has!(scene.previewed(pull), "no changes");
    has!(scene.say(pull, "writer", "/pulumi up"), "deployed");
    close(&scene, pull);
    has!(scene.announcement(pull, "it existed before it was imported"), "delete `old`");
    assert_eq!(parameter(&scene, "old"), "by hand v1");
}

#[test]
#[ignore = "needs Terraform's AWS provider and Pulumi's bridge"]
fn an_import_with_a_differing_value_says_that_it_imports() {
    let (scene, plugin, _proxy) = with_parameter_made_by_hand("");
    let pull = scene.open(&one_parameter(&plugin.url, "from the code", &recipe()));
    has!(scene.previewed(pull), "1 to update", "1 to import", "import and update");
}

#[test]
#[ignore = "needs Terraform's AWS provider and Pulumi's bridge"]
fn a_review_stack_does_not_adopt_a_real_parameter() {
    let (scene, plugin, _proxy) = with_parameter_made_by_hand("  - {match: app/dev, preview: never, review: {}}\n");
    let pull = scene.open(&one_parameter(&plugin.url, "by hand", &recipe()));
    scene.main_comment(pull, "A review stack imports nothing");
    close(&scene, pull);
    scene.main_comment(pull, "✅ torn down");
    assert_eq!(parameter(&scene, "old"), "by hand v1");
    assert_eq!(stacks(&scene), Vec::<String>::new());
}

#[test]
#[ignore = "needs Terraform's AWS provider and Pulumi's bridge"]
fn a_real_parameter_that_a_review_stack_imported_unseen_survives_its_teardown() {
    let (scene, plugin, _proxy) = with_parameter_made_by_hand("  - {match: app/dev, preview: never, review: {}}\n");
    let hidden = format!("(pulumi.runtime.isDryRun() ? {{}} : {})", recipe());
    let pull = scene.open(&one_parameter(&plugin.url, "by hand", &hidden));
    scene.main_comment(pull, "✅ deployed");
    close(&scene, pull);
    has!(scene.announcement(pull, "could not be torn down"), "`old` (`aws:index/ssmParameter:SsmParameter`, imported)");
    scene.say(pull, "writer", "/pulumi review down --confirm");
    scene.main_comment(pull, "✅ torn down");
    assert_eq!(parameter(&scene, "old"), "by hand v1");
}
