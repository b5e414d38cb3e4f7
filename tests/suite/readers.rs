//! Readers and the inventory, with the real Pulumi. `conversations/readers.rs` has the rules.

use serde_json::{Value, json};
use stackturn_tests::{
    eventually, has, lacks,
    process::Run,
    sandbox::{Files, Sandbox, files, write_all},
    scene::{Scene, rules},
    until,
    visitor::{Visitor, path},
};

const OUTPUTS: &str = "zone: 'a', name: 'net', password: pulumi.secret('first-password'), more: {id: vpc.id, size: 1}";

/// A new `key` replaces the resource, whose id is then not known.
fn network(key: u32, outputs: &str) -> Files {
    let text = format!(
        "module.exports = ({{pulumi, declare}}) => {{
           const vpc = declare('vpc', {{value: 'vpc', key: {key}}});
           return {{id: vpc.id, {outputs}}};
         }};"
    );
    files([("net/more.js", &text)])
}

/// `db` holds data, and a change to `name` or to `more.size` would replace it.
fn node_reader(scene: &Scene, project: &str) -> Files {
    let text = "module.exports = ({pulumi, declare}) => {
        const net = new pulumi.StackReference('organization/net/dev');
        const size = net.getOutput('more').apply((more) => more.size);
        declare('db', {value: 'private-value', type: 'Database', key: pulumi.interpolate`${net.requireOutput('name')}${size}`});
        declare('web', {value: net.requireOutput('zone')});
        declare('login', {value: net.getOutput('password')});
        declare('link', {value: net.getOutput('id')});
        net.getOutput('id').apply((id) => void declare('route', {value: id.match(/vpc/)[0]}));
        return {};
    };";
    [scene.project(project, &["dev"], json!({})), files([(&format!("{project}/more.js"), text)])].concat()
}

fn deploy_by_hand(scene: &Scene, folder: &str) {
    scene.pulumi(&["-C", folder, "stack", "init", "dev"]);
    scene.pulumi(&["-C", folder, "up", "--yes", "--skip-preview"]);
}

/// `net/dev` was deployed before Stackturn came. Nothing is serving yet.
fn with_network(more_rules: &str) -> Scene {
    let scene = Scene::new(Sandbox::with_packages());
    let rules = rules(&format!("  - {{match: '*/*', deploy: both, guard: ['*Database']}}\n{more_rules}"));
    scene.write(&[scene.project("net", &["dev"], json!({})), network(1, OUTPUTS), rules].concat());
    deploy_by_hand(&scene, "net");
    scene
}

fn with_node_reader(more_rules: &str) -> Scene {
    let mut scene = with_network(more_rules);
    scene.write(&node_reader(&scene, "app"));
    deploy_by_hand(&scene, "app");
    scene.begin(&Files::new());
    scene.serve();
    scene
}

fn stale(scene: &Scene, stack: &str) -> Value {
    let stacks = scene.api("/stacks");
    stacks["stacks"]
        .as_array()
        .unwrap()
        .iter()
        .find(|one| one["stack"] == stack)
        .map_or(Value::Null, |one| one["stale"].clone())
}

fn conclusion(scene: &Scene, pull: u64) -> Value {
    scene.check(&scene.head(pull))["conclusion"].clone()
}

#[test]
fn a_reader_from_before_stackturn_is_previewed_and_becomes_stale() {
    let scene = with_node_reader("");
    let states = || scene.sh("cat ../state/.pulumi/stacks/*/*.json");
    let before = states();
    let pull = scene.open(&network(1, &OUTPUTS.replace("zone: 'a'", "zone: 'b'")));
    has!(scene.previewed(pull), "reads `net/dev`. Its preview: 1 to update.", r#"value: "b""#);
    assert_eq!(states(), before);
    has!(scene.say(pull, "writer", "/pulumi up"), "deployed");
    until("the check of the stale reader", || stale(&scene, "app/dev")["progress"]["left"].is_string());
    let visitor = Visitor::with_token(&scene);
    visitor.sees(&path("/stacks", "acme/infra app/dev@app"), "It is stale, because net/dev has changed zone.");

    let found = scene.stackturn(&["resources", "--type", "*Database", "--json"]).ok().json();
    assert_eq!((&found[0]["stack"], &found[0]["id"], found.get(1)), (&json!("app/dev"), &json!("app/dev/db"), None));
    assert!(found[0]["changed"].is_u64());
    has!(
        scene.stackturn(&["resources", "--id", "net/dev/vpc", "--csv"]).ok().stdout,
        r#""net/dev","pulumi-nodejs:dynamic/test:Thing","vpc""#
    );
    lacks!(
        scene.stackturn(&["resources", "--name", "*"]).ok().stdout,
        "password",
        "pulumi:providers",
        "StackReference"
    );
    lacks!(visitor.sees("/resources?name=w*", "app/dev/web"), "app/dev/db");
}

#[test]
#[ignore = "slow"]
fn a_node_reader_shows_no_false_change_for_an_unknown_output_and_fails_for_a_removed_one() {
    let scene = with_node_reader("");
    let pull = scene.open(&network(2, OUTPUTS));
    let comment = scene.previewed(pull);
    has!(comment, "Its preview: 1 to update.", "link");
    lacks!(comment, "route", "not known yet");
    assert_eq!(conclusion(&scene, pull), "success");

    scene.push(pull, &network(1, &OUTPUTS.replace("zone: 'a',", "")));
    has!(scene.previewed(pull), "It would fail.", "Required output 'zone' does not exist");
    assert_eq!(conclusion(&scene, pull), "action_required");

    scene.push(pull, &network(1, &OUTPUTS.replace("first-", "second-")));
    let comment = scene.previewed(pull);
    has!(comment, "password", "Its preview: 1 to update.", "login");
    lacks!(comment, "first-password", "second-password");
    has!(scene.say(pull, "writer", "/pulumi up"), "deployed");
    until("the stale mark", || stale(&scene, "app/dev")["outputs"] == json!({"net/dev": ["password"]}));
    assert_eq!(scene.sh("grep -rla second-password ../data/state || true"), "");
}

#[test]
#[ignore = "slow"]
fn a_reader_in_another_repository_gets_no_value_shows_only_counts_and_follows() {
    let mut scene = with_network("");
    scene.begin(&Files::new());
    let other = scene.path("other");
    write_all(&other, &[node_reader(&scene, "shop"), rules("  - {match: '*/*', follow: true}\n")].concat());
    scene.sh("cd ../other; git init -q -b main; git add -A; git commit -qm First");
    scene.set("STACKTURN_GITHUB_CLIENT_ID", "client-id").set("STACKTURN_GITHUB_CLIENT_SECRET", "client-secret");
    let mut serve = scene.serve_command(&scene.url);
    serve.env("STACKTURN_REPOS", format!("acme/*,{}", other.display()));
    scene.serve_with(serve);
    scene.ends(&scene.submit_from(other.to_str().unwrap(), "up", "shop/dev"), "succeeded");

    let pull = scene.open(&network(1, &OUTPUTS.replace("zone: 'a'", "zone: 'chosen-by-the-author'")));
    let comment = scene.previewed(pull);
    has!(comment, "shop/dev (", "Its preview: 1 to update.");
    lacks!(comment, "shop/dev/web", "private-value");
    let preview = scene.runs("stack=shop/dev&op=preview").pop().unwrap();
    let page = format!("/runs/{}", preview["id"].as_str().unwrap());
    has!(comment, &page);
    lacks!(scene.api(&format!("{page}/report")).to_string(), "chosen-by-the-author");
    let author = Visitor::with_github(&scene, "writer");
    assert_eq!(author.get(&page).status, 404);
    lacks!(author.sees("/resources", "net/dev/vpc"), "shop");

    scene.merge(pull);
    until("the reader's deploy", || scene.deployed("shop/dev/web").unwrap() == "chosen-by-the-author");
    eventually("its history", || {
        let history = scene.stackturn(&["history", "shop/dev"]).ok().stdout;
        if history.contains("follow") && stale(&scene, "shop/dev").is_null() { Ok(()) } else { Err(history) }
    });
    let url = format!("{}/acme/infra.git", scene.github.url);
    has!(
        scene.ends(&scene.submit_from(&url, "destroy", "net/dev"), "held").to_string(),
        "is still read by `shop/dev ("
    );
}

/// The reader makes a component from each of `zone` and `id`, and fails for an `id` that is none.
fn previews_a_reader(mut scene: Scene, error: &str) {
    scene.begin(&Files::new());
    scene.serve();
    scene.ends(&scene.submit_from(&format!("{}/acme/infra.git", scene.github.url), "up", "app/dev"), "succeeded");
    let pull = scene.open(&network(2, &OUTPUTS.replace("zone: 'a'", "zone: 'b'")));
    let comment = scene.previewed(pull);
    has!(comment, "Its preview: 1 to create, 1 to delete.", "zone-b");
    lacks!(comment, "not known yet");
    scene.push(pull, &network(1, &OUTPUTS.replace("zone: 'a',", "")));
    has!(scene.previewed(pull), "It would fail.", error);
}

#[test]
#[ignore = "installs Pulumi's SDK for Python"]
fn a_python_reader_is_previewed() {
    let scene = with_network("");
    let program = "import pulumi
net = pulumi.StackReference('organization/net/dev')
net.require_output('zone').apply(lambda zone: pulumi.ComponentResource('test:index:Part', f'zone-{zone}').urn)
net.get_output('id').apply(lambda id: pulumi.ComponentResource('test:index:Part', id.split('/')[2]).urn)
";
    scene.write(&files([
        ("app/Pulumi.yaml", "name: app\nruntime: {name: python, options: {virtualenv: venv}}\n"),
        ("app/Pulumi.dev.yaml", "{}"),
        ("app/requirements.txt", "pulumi==3.272.0\n"),
        ("app/__main__.py", program),
    ]));
    previews_a_reader(scene, "KeyError: 'zone'");
}

#[test]
#[ignore = "compiles Pulumi's SDK for Go"]
fn a_go_reader_is_previewed() {
    let mut scene = with_network("");
    let program = r#"package main
import ("strings"; "github.com/pulumi/pulumi/sdk/v3/go/pulumi")
func main() { pulumi.Run(func(ctx *pulumi.Context) error {
    net, err := pulumi.NewStackReference(ctx, "organization/net/dev", nil)
    part := func(name string) (string, error) { return "", ctx.RegisterComponentResource("test:index:Part", name, &struct{ pulumi.ResourceState }{}) }
    ctx.Export("zone", net.GetStringOutput(pulumi.String("zone")).ApplyT(func(zone string) (string, error) { return part("zone-" + zone) }))
    ctx.Export("id", net.GetStringOutput(pulumi.String("id")).ApplyT(func(id string) (string, error) { return part(strings.Split(id, "/")[2]) }))
    return err
}) }
"#;
    scene.write(&files([
        ("app/Pulumi.yaml", "name: app\nruntime: go\n"),
        ("app/Pulumi.dev.yaml", "{}"),
        ("app/main.go", program),
    ]));
    let modules = std::process::Command::new("go").args(["env", "GOMODCACHE"]).ok().stdout;
    let get = "cd app; go mod init app; go get github.com/pulumi/pulumi/sdk/v3/go/pulumi@v3.277.0";
    scene.set("GOMODCACHE", modules.trim()).sh(get);
    previews_a_reader(scene, "does not exist on stack");
}
