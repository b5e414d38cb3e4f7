//! The Concourse resource: on real self-managed state, and on a stand-in for Pulumi Cloud's API.

use std::collections::HashMap;

use axum::{
    Json,
    extract::Query,
    http::{HeaderMap, StatusCode},
    routing::get,
};
use serde_json::{Value, json};
use stackturn_tests::{
    binary, has, lacks,
    process::{Output, Run},
    sandbox::{Sandbox, files, write_all},
};

/// Calls it as Concourse does: through a link that has the step's name.
fn call(sandbox: &Sandbox, step: &str, arguments: &[&str], request: Value) -> Output {
    let _ = std::os::unix::fs::symlink(binary(), sandbox.path(step));
    std::fs::write(sandbox.path("request.json"), request.to_string()).unwrap();
    let mut command = sandbox.command(sandbox.path(step), arguments);
    command
        .env_remove("PULUMI_BACKEND_URL")
        .env_remove("PULUMI_CONFIG_PASSPHRASE")
        .stdin(std::fs::File::open(sandbox.path("request.json")).unwrap())
        .run()
}

#[test]
fn put_check_and_get_on_self_managed_state() {
    let sandbox = Sandbox::with_packages();
    let program = "module.exports = ({config}) => ({from: process.env.FROM_RUNTIME + process.env.GIVEN, key: config.requireSecret('key'), '../escape': 1});";
    // Only the rule's build brings the program up to date.
    let built = files([
        ("stackturn.yaml", "stacks: [{match: app/dev, build: cp source.js more.js}]"),
        ("app/source.js", program),
        ("app/more.js", "module.exports = () => ({from: 'stale'});"),
    ]);
    sandbox.write(&[sandbox.project("app", &[], json!({"thing": 1})), built].concat());
    let node = format!(
        "#!/bin/sh\nFROM_RUNTIME=image exec {} \"$@\"\n",
        sandbox.command("sh", &["-c", "command -v node"]).ok().stdout.trim()
    );
    write_all(&sandbox.repo(), &files([("image/rootfs/usr/local/bin/node", &node)]));
    sandbox.command("chmod", &["+x", "image/rootfs/usr/local/bin/node"]).ok();
    let source = json!({"project": "app", "stack": "dev", "backend": sandbox.env["PULUMI_BACKEND_URL"], "env": {"PULUMI_CONFIG_PASSPHRASE": "passphrase"}});
    let check =
        |version: &Value| call(&sandbox, "check", &[], json!({"source": source, "version": version})).exits(0).json();
    let put = |value: Value| {
        let params = json!({"sources": "app", "runtime": "image", "config": {"value": value}, "secret_config": {"key": "hidden-value"}, "env": {"GIVEN": 7}});
        call(&sandbox, "out", &["."], json!({"source": source, "params": params}))
    };
    assert_eq!(check(&Value::Null), json!([]));
    let first = put(json!(1)).exits(0).json()["version"].clone();
    let failed = put(json!("fail")).exits(1);
    has!(failed.stderr, "the provider refused");
    lacks!(failed, "hidden-value");
    let second = put(json!(2)).exits(0).json()["version"].clone();
    assert_eq!((check(&Value::Null), check(&first)), (json!([second]), json!([first, second])));

    let fetched = call(&sandbox, "in", &["got"], json!({"source": source, "version": second})).exits(0).json();
    has!(fetched, second, "\\\"update\\\":1");
    let read = |name: &str| std::fs::read_to_string(sandbox.repo().join("got").join(name)).unwrap();
    assert_eq!(
        [read("outputs/from"), read("outputs/key"), read("version")],
        ["image7", "[secret]", second["update"].as_str().unwrap()]
    );
    assert!(read("outputs.json").contains("../escape") && !sandbox.repo().join("got/escape").exists());
}

#[test]
fn check_pages_through_pulumi_cloud_and_reports_its_errors() {
    let updates = async |headers: HeaderMap, Query(query): Query<HashMap<String, usize>>| {
        let entry = |version: usize| json!({"version": version, "kind": if version == 120 { "refresh" } else { "update" }, "result": if version.is_multiple_of(40) { "succeeded" } else { "failed" }, "startTime": 1});
        let page: Vec<_> =
            (1..=140).rev().skip((query["page"] - 1) * query["pageSize"]).take(query["pageSize"]).map(entry).collect();
        if headers["authorization"] == "token right" {
            Ok(Json(json!({"updates": page})))
        } else {
            Err(StatusCode::UNAUTHORIZED)
        }
    };
    let state = json!({"deployment": {"resources": [{"type": "pulumi:pulumi:Stack", "outputs": {"url": "old"}}]}});
    let routes = axum::Router::new().route("/updates", get(updates)).route("/export/40", get(Json(state)));
    let (url, _server) = stackturn_tests::serve(axum::Router::new().nest("/api/stacks/acme/app/dev", routes));
    let sandbox = Sandbox::default();
    let request = |token: &str, version: Value| json!({"source": {"organization": "acme", "project": "app", "stack": "dev", "token": token, "backend": url}, "version": version});
    assert_eq!(call(&sandbox, "check", &[], request("right", Value::Null)).json(), json!([{"update": "80"}]));
    assert_eq!(
        call(&sandbox, "check", &[], request("right", json!({"update": "40"}))).json(),
        json!([{"update": "40"}, {"update": "80"}])
    );
    call(&sandbox, "in", &["got"], request("right", json!({"update": "40"}))).exits(0);
    assert_eq!(std::fs::read_to_string(sandbox.path("repo/got/outputs/url")).unwrap(), "old");
    has!(call(&sandbox, "check", &[], request("wrong", Value::Null)).exits(1).stderr, "401 Unauthorized");
    has!(call(&sandbox, "check", &[], json!({"source": {"stack": "dev"}})).exits(2).stderr, "missing field `project`");
}
