//! The main job on a real AWS provider, against the emulator. Only `scripts/test --full` runs it.

use std::time::Duration;

use serde_json::json;
use stackturn_tests::{
    RUNTIME,
    aws::Aws,
    has, lacks,
    plugins::PluginServer,
    process::Run,
    proxy::{Fate, Proxy},
    sandbox::{Files, Sandbox, files, node_modules, tools_dir},
    scene::{Scene, rules},
    until,
};

use crate::{
    action::drift::Workflow,
    drift::state,
    plugins::{INSTALLS_THE_SDK, sdk},
};

const TERRAFORM_PROVIDER: &str =
    "terraform-aws/plugins/registry.terraform.io/hashicorp/aws/6.46.0/linux_amd64/terraform-provider-aws_v6.46.0";
/// The bridge names its types in another way than pulumi-aws, whose tables are guarded by default.
const GUARD: &str = "  - {match: '*/*', guard: ['aws:index/dynamodbTable:DynamodbTable']}\n";

fn program(url: &str, key: &str, greeting: &str) -> Files {
    let options = json!({"version": "0.0.0", "pluginDownloadURL": url, "deleteBeforeReplace": true});
    let table = json!({"name": "orders", "billingMode": "PAY_PER_REQUEST", "hashKey": key, "attributes": [{"name": key, "type": "S"}]});
    let text = format!(
        "module.exports = ({{pulumi}}) => {{
           const make = (type, name, inputs) => new pulumi.CustomResource(`aws:index/${{type}}`, name, inputs, {options});
           const table = make('dynamodbTable:DynamodbTable', 'orders', {{...{table}, arn: undefined}});
           const parameter = (name, value) => make('ssmParameter:SsmParameter', name, {{name: `/shop/${{name}}`, type: 'String', value}});
           parameter('table', table.arn);
           parameter('greeting', '{greeting}');
           parameter('folder', __dirname);
           return {{}};
         }};"
    );
    files([("app/more.js", &text)])
}

fn table_key(aws: &Aws) -> String {
    let described = RUNTIME.block_on(aws.dynamo().describe_table().table_name("orders").send()).unwrap();
    described.table.unwrap().key_schema()[0].attribute_name().to_owned()
}

/// Through the SDK for JavaScript, which the tests have anyway.
pub fn ssm(scene: &Scene, call: &str, then: &str) -> String {
    let script = format!(
        "new (require('aws-sdk').SSM)({{endpoint: process.env.AWS_ENDPOINT_URL}}).{call}.promise().then({then})"
    );
    scene.command("node", &["-e", &script]).env("NODE_PATH", node_modules()).ok().stdout.trim().to_owned()
}

/// The value and the version.
pub fn parameter(scene: &Scene, name: &str) -> String {
    let print = "({Parameter}) => console.log(Parameter.Value, `v${Parameter.Version}`)";
    ssm(scene, &format!("getParameter({{Name: '/shop/{name}'}})"), print)
}

pub fn with_provider(on_aws: bool, more_rules: &str) -> (Scene, PluginServer, Proxy) {
    let mut scene = Scene::new(Sandbox::with_packages());
    scene.aws = Some(if on_aws { Aws::with_tables(&mut scene) } else { Aws::start(&mut scene) });
    // Straight at the emulator, the provider's SDK sometimes repeats a write. So it gets the delay of a real network.
    let proxy = Proxy::start(&scene.aws().url);
    proxy.set(|call| if call.body.contains("acme-") { Fate::Pass } else { Fate::Delay(Duration::from_millis(50)) });
    scene.set("AWS_ENDPOINT_URL", &proxy.url);
    let bridge = tools_dir().join("terraform-bridge-v3.120.0");
    let provider = tools_dir().join(TERRAFORM_PROVIDER);
    let parts = [("bridge", bridge.as_path()), ("terraform-provider-aws", provider.as_path())];
    let plugin = PluginServer::start(&mut scene, "aws", include_str!("../fixtures/aws-provider.js"), &parts);
    scene.set("STACKTURN_PASS_ENV", "AWS_ACCESS_KEY_ID,AWS_SECRET_ACCESS_KEY").set("STACKTURN_LEASE", "30s");
    let rules = rules(&format!("{INSTALLS_THE_SDK}{GUARD}{more_rules}"));
    scene.begin(&[scene.project("app", &["dev"], json!({})), rules].concat());
    (scene, plugin, proxy)
}

fn main_job(on_aws: bool) {
    let (mut scene, plugin, _proxy) = with_provider(on_aws, "");
    scene.serve();
    if on_aws {
        scene.add_worker(&[]);
    }

    let pull = scene.open(&[program(&plugin.url, "id", "hello"), sdk("aws", "0.0.0", &plugin.url)].concat());
    has!(scene.previewed(pull), "4 to create", "create orders (aws:index/dynamodbTable:DynamodbTable)");
    has!(scene.say(pull, "writer", "/pulumi up"), "deployed: 4 created");
    assert_eq!(table_key(scene.aws()), "id");
    has!(parameter(&scene, "table"), ":table/orders v1");

    scene.push(pull, &program(&plugin.url, "customer", "hello"));
    has!(scene.previewed(pull), "replace** `orders`", "holds data");
    has!(scene.say(pull, "writer", "/pulumi up"), "add `--confirm`");
    assert_eq!(table_key(scene.aws()), "id");
    has!(scene.say(pull, "writer", "/pulumi up --confirm"), "deployed: ", "1 replaced");
    assert_eq!(table_key(scene.aws()), "customer");

    scene.push(pull, &program(&plugin.url, "customer", "merged"));
    has!(scene.previewed(pull), "1 to update");
    scene.merge(pull);
    scene.announcement(pull, "deployed: 1 updated");
    assert_eq!(parameter(&scene, "greeting"), "merged v2");
    // Four commits, and the folder that the program stored has never changed.
    assert!(parameter(&scene, "folder").ends_with("/work/src/app v1"));
    assert_eq!(plugin.downloads(), 1);
}

#[test]
#[ignore = "needs Terraform's AWS provider and Pulumi's bridge"]
fn the_main_job_on_a_real_provider_with_the_embedded_back_end() {
    main_job(false);
}

#[test]
#[ignore = "needs Terraform's AWS provider and Pulumi's bridge"]
fn the_main_job_on_a_real_provider_with_the_aws_back_end() {
    main_job(true);
}

const REPAIRS: &str = "  - {match: app/dev, deploy: merge, drift: {every: 1m, repair: true}}\n";

fn has_table(scene: &Scene) -> bool {
    RUNTIME.block_on(scene.aws().dynamo().describe_table().table_name("orders").send()).is_ok()
}

/// `deploy` deploys the default branch, `check` lets a scheduled check come, and `say` comments on the issue.
fn drift_scenario(scene: &Scene, plugin: &PluginServer, deploy: impl Fn(), check: impl Fn(), say: impl Fn(&str)) {
    scene.commit(&[program(&plugin.url, "id", "hello"), sdk("aws", "0.0.0", &plugin.url)].concat());
    deploy();
    let before = state(scene);
    RUNTIME.block_on(scene.aws().dynamo().delete_table().table_name("orders").send()).unwrap();
    check();
    has!(scene.issue("open", ": 1 gone."), "gone orders", "Repairing `orders` is held");
    assert_eq!(state(scene), before);

    ssm(scene, "putParameter({Name: '/shop/greeting', Type: 'String', Value: 'by hand', Overwrite: true})", "() => {}");
    check();
    until("the parameter's repair", || parameter(scene, "greeting") == "hello v3");
    scene.issue("open", ": 1 gone.");
    say("/pulumi up");
    assert!(!has_table(scene));
    say("/pulumi up --confirm");
    scene.issue("closed", "matches its state again");
    assert_eq!(table_key(scene.aws()), "id");
}

#[test]
#[ignore = "needs Terraform's AWS provider and Pulumi's bridge"]
fn the_server_repairs_a_real_parameter_and_holds_a_real_table() {
    let (mut scene, plugin, _proxy) = with_provider(true, REPAIRS);
    scene.serve();
    scene.add_worker(&[]);
    let deploy = || {
        scene.push_main();
        until("the deploy", || !scene.runs("op=up&status=succeeded").is_empty());
    };
    let say = |text: &str| {
        let comment = scene.issue_comment_payload("writer", text);
        scene.notify("issue_comment", comment.clone());
        scene.reply_to(500, comment["comment"]["id"].as_u64().unwrap());
    };
    drift_scenario(&scene, &plugin, deploy, || (), say);
}

#[test]
#[ignore = "needs Terraform's AWS provider and Pulumi's bridge"]
fn the_action_repairs_a_real_parameter_and_holds_a_real_table() {
    let (mut scene, plugin, _proxy) = with_provider(true, REPAIRS);
    scene.webhooks = false;
    let workflow = Workflow::new(&scene);
    let deploy = || _ = workflow.push().exits(0);
    let check = || _ = workflow.schedule().exits(0);
    drift_scenario(&scene, &plugin, deploy, check, |text| _ = workflow.say_on_issue(text));
}

/// The one parameter, under the resource name `name`.
fn one_parameter(project: &str, name: &str, url: &str) -> Files {
    let options = json!({"version": "0.0.0", "pluginDownloadURL": url});
    let inputs = json!({"name": "/shop/greeting", "type": "String", "value": "hello"});
    let text = format!(
        "module.exports = ({{pulumi}}) => {{
           new pulumi.CustomResource('aws:index/ssmParameter:SsmParameter', '{name}', {inputs}, {options});
           return {{}};
         }};"
    );
    let manifest = sdk("aws", "0.0.0", url).remove(0).1;
    files([(&format!("{project}/more.js"), &text), (&format!("{project}/sdk/package.json"), &manifest)])
}

/// The second half follows the recipe "Move a resource to another stack".
#[test]
#[ignore = "needs Terraform's AWS provider and Pulumi's bridge"]
fn a_real_parameter_is_renamed_and_moved_and_never_written_again() {
    let (mut scene, plugin, _proxy) = with_provider(false, "  - {match: '*/*', deploy: both}\n");
    let data = [scene.project("data", &["dev"], json!({})), one_parameter("data", "", &plugin.url)[1..].to_vec()];
    scene.begin(&[data.concat(), one_parameter("app", "greeting", &plugin.url)].concat());
    scene.serve();
    for stack in ["app/dev", "data/dev"] {
        scene.ends(&scene.submit_from(&format!("{}/acme/infra.git", scene.github.url), "up", stack), "succeeded");
    }

    let pull = scene.open(&one_parameter("app", "welcome", &plugin.url));
    has!(scene.previewed(pull), "looks like a rename", r#"aliases: [{ name: "greeting" }]"#);
    let rename = "/pulumi state rename app/dev greeting welcome";
    lacks!(scene.say(pull, "writer", rename), "to delete");
    has!(scene.say(pull, "writer", &format!("{rename} --confirm")), "state edited");
    scene.merge(pull);
    scene.announcement(pull, "`app/dev` deployed");

    let pull = scene.open(&[files([("app/more.js", "")]), one_parameter("data", "welcome", &plugin.url)].concat());
    let offered = "/pulumi state move app/dev data/dev welcome";
    has!(scene.previewed(pull), offered);
    let rehearsal = scene.say(pull, "writer", offered);
    lacks!(rehearsal, "to delete", "to create");
    has!(scene.say(pull, "writer", &format!("{offered} --confirm")), "state edited");
    scene.merge(pull);
    has!(scene.announcement(pull, "`data/dev` deployed"), "`app/dev` deployed");
    has!(scene.pulumi(&["-C", "data", "stack", "export", "-s", "dev"]), "SsmParameter::welcome");
    lacks!(state(&scene).to_string(), "SsmParameter");
    assert_eq!(parameter(&scene, "greeting"), "hello v1");
}
