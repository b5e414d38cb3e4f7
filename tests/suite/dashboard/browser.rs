//! An estate with every kind of trouble, in Chromium.

use serde_json::json;
use stackturn_tests::{
    has, lacks,
    sandbox::{Sandbox, files},
    scene::{Scene, rules},
    visitor::{Visitor, path},
};

use super::in_chromium;

const RULES: &str = "  - {match: '*/prod', deploy: merge, guard: ['*:Database']}
  - {match: app/dev, deploy: merge}
  - {match: orders/prod, after: [network/prod], timeout: 45m}
  - {match: network/staging, freeze: [{until: 2999-01-04, reason: moving to the new account, except: ['@acme/oncall']}]}
  - {match: storefront/staging, preview: never, review: {ttl: 3d}}
";
const NETWORK: &str = "module.exports = ({pulumi}) =>
    ({vpcId: 'vpc-0a1b2c3d', subnets: ['10.0.1.0/24', '10.0.2.0/24'], key: pulumi.secret('the-secret-key')});";
const ORDERS: &str = "module.exports = ({pulumi, declare}) => {
    new pulumi.StackReference('organization/network/prod');
    const parent = new pulumi.ComponentResource('acme:index:Service', 'service');
    declare('task', {type: 'Task', value: 'orders:1.8.2', extra: {cpu: 512}}, {parent});
    return {url: 'https://orders.example.com'};
};";
const NOISY: &str = "module.exports = () => {
    for (let line = 0; line < 80; line++) console.log(`line ${line} <img src=x>`);
    return {};
};";

fn last_run(scene: &Scene, query: &str) -> String {
    scene.runs(query).last().unwrap()["id"].as_str().unwrap().to_owned()
}

fn inventory() -> Scene {
    let mut scene = Scene::new(Sandbox::with_packages());
    scene.set("STACKTURN_SLOTS", "3");
    scene.begin(&rules(RULES));
    scene.serve();
    let database = |key: u32| json!({"db": {"type": "Database", "value": "postgres-17", "key": key}, "queue": key});
    let projects = [
        scene.project("network", &["prod", "staging"], json!({"vpc": "10.0.0.0/16"})),
        scene.project("orders", &["prod", "staging"], database(1)),
        scene.project("billing", &["prod"], json!({"invoices": "fail"})),
        scene.project("storefront", &["staging"], json!({"bucket": 1})),
        scene.project("app", &["dev"], json!({})),
        files([("network/more.js", NETWORK), ("orders/more.js", ORDERS), ("storefront/more.js", NOISY)]),
        files([("app/more.js", include_str!("../../fixtures/drifting.js"))]),
    ];
    scene.commit(&projects.concat());
    scene.push_main();
    let visitor = Visitor::with_token(&scene);
    for stack in ["orders/prod@orders", "app/dev@app"] {
        visitor.sees(&path("/stacks", &format!("acme/infra {stack}")), "deployed by writer");
    }
    std::fs::write(scene.path("world/app.dev.greeting"), "changed by hand").unwrap();
    visitor.act("check", "acme/infra app/dev@app", &[]);
    let change = files([("orders/more.js", &ORDERS.replace("1.8.2", "1.9.0").replace("512", "1024"))]);
    scene.commit(&[scene.resources("orders", database(2)), change].concat());
    scene.push_main();
    scene.main_comment(scene.open(&scene.resources("storefront", json!({"bucket": 2}))), "deployed");
    visitor.sees("/", "3need a person");
    scene
}

#[test]
#[ignore = "slow"]
fn in_a_browser_stacks_show_their_troubles_and_a_deploy_is_followed_and_cancelled() {
    let scene = inventory();
    let visitor = Visitor::with_token(&scene);
    let stack = |name: &str| path("/stacks", &format!("acme/infra {name}@{}", name.split('/').next().unwrap()));
    let home = visitor.get("/").text();
    has!(
        home,
        "failedbilling/prod",
        "heldorders/prod",
        "driftedapp/dev",
        "network/staging is frozen",
        "greeting",
        "no deploy yet"
    );
    let network = visitor.get(&(stack("network/prod") + "&full=1")).text();
    has!(network, "vpcIdvpc-0a1b2c3d", "up to date", "It is read byorders/prodheld");
    lacks!(network, "the-secret-key");
    has!(
        visitor.get(&(stack("orders/prod") + "&full=1")).text(),
        "branch is ahead",
        "It readsnetwork/prod",
        "timeout45m"
    );

    let check = format!("/runs/{}", last_run(&scene, "op=drift"));
    has!(visitor.get("/runs?status=found_drift").html, check);
    has!(visitor.get(&check).html, "/actions/repair");
    has!(visitor.get(&path("/actions/repair", "acme/infra app/dev@app")).text(), "They were checked");
    scene.hold();
    let url = format!("{}/acme/infra.git", scene.github.url);
    let running = scene.submit_from(&url, "up", "storefront/staging");
    let queued = scene.submit_from(&url, "up", "storefront/staging");
    visitor.sees(&format!("/runs/{running}"), "storefront/staging applying");
    let held = format!("/runs/{}", last_run(&scene, "stack=orders/prod"));
    let pages = json!({
        "home": "/", "runs": "/runs", "audit": "/audit", "freezes": "/freezes", "pools": "/pools", "missing": "/nowhere",
        "stack-held": stack("orders/prod"), "stack-drifted": stack("app/dev"), "stack-locked": stack("storefront/staging"),
        "stack-read": stack("network/prod"), "stack-new": stack("network/staging"),
        "run-held": held, "run-failed": format!("/runs/{}", last_run(&scene, "stack=billing/prod&status=failed")),
        "cancel": path("/actions/cancel", &running),
        "release": path("/actions/release", "acme/infra orders/prod@orders"),
        "repair": path("/actions/repair", "acme/infra app/dev@app"),
    });
    in_chromium(&scene, "look.js", pages);
    in_chromium(
        &scene,
        "tour.js",
        json!({"running": running, "queued": queued, "held": held, "hold": scene.path("world/hold")}),
    );
    assert_eq!(scene.deployed("app/dev/greeting").as_deref(), Some("hello"));
    assert_eq!(scene.runs("stack=app/dev&op=up").len(), 2, "the first deploy, and one repair");
    let repair = visitor.get(&format!("/runs/{}", last_run(&scene, "stack=app/dev&op=up")));
    has!(repair.text(), "The drift that it has overwritten", "changed by hand");
}
