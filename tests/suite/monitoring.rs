//! The API's description, the metrics and the JSON log.

use serde_json::json;
use stackturn_tests::{
    has,
    sandbox::Sandbox,
    scene::{Scene, TOKEN, rules},
};

#[test]
fn the_api_the_metrics_and_the_log_describe_a_deploy() {
    let mut scene = Scene::new(Sandbox::with_packages());
    scene.set("STACKTURN_LOG_JSON", "true");
    scene.begin(&[scene.project("app", &["dev"], json!({"thing": "first"})), rules("")].concat());
    scene.serve();
    scene.hold();
    let run = scene.submit("up", "app/dev", &[]);
    let queued = scene.submit("up", "app/dev", &[]);
    scene.http(|client| client.post(format!("{}/api/v1/runs/{queued}/cancel", scene.url)).bearer_auth(TOKEN));
    scene.release();
    scene.ends(&run, "succeeded");

    let document = scene.api("/openapi.json");
    for (path, item) in document["paths"].as_object().unwrap().iter().filter(|(_, item)| item["get"].is_object()) {
        // A snapshot is Pulumi's own JSON, and has no schema here.
        if path == "/state/snapshots/{id}" {
            continue;
        }
        let mut parameters = item["get"]["parameters"].as_array().unwrap().iter();
        let needs_stack = parameters.any(|one| one["name"] == "stack" && one["required"] == true);
        let query = format!("?stack=app/dev&repo={}", scene.repo().display());
        let path = if needs_stack && !path.starts_with("/laptop") { format!("{path}{query}") } else { path.clone() };
        let mut schema = item["get"]["responses"]["200"]["content"]["application/json"]["schema"].clone();
        schema["components"] = document["components"].clone();
        jsonschema::validate(&schema, &scene.api(&path.replace("{id}", &run)))
            .unwrap_or_else(|error| panic!("{path}: {error}"));
    }
    let newest = scene.api("/runs?limit=1");
    let older = scene.api(&format!("/runs?limit=1&after={}", newest["next"].as_str().unwrap()));
    assert_eq!(
        [&newest["runs"][0]["id"], &older["runs"][0]["id"], &older["next"]],
        [&json!(queued), &json!(run), &json!(null)]
    );
    // The quota is known from GitHub's first answer.
    scene.check(&scene.head(scene.open(&stackturn_tests::sandbox::files([("README.md", "1")]))));
    let metrics = scene.http(|client| client.get(format!("{}/metrics", scene.url)).bearer_auth(TOKEN)).1;
    has!(
        metrics,
        r#"stackturn_runs_total{op="up",outcome="succeeded"} 1"#,
        r#"stackturn_phase_seconds_count{phase="lock_wait"} 1"#
    );
    has!(
        metrics,
        r#"stackturn_queue_depth{pool="standard"} 0"#,
        "stackturn_queue_age_seconds",
        "stackturn_github_quota_remaining 49"
    );
    let lines: Vec<serde_json::Value> =
        scene.servers[0].output().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().any(|line| line["span"]["run"] == *run));
}
