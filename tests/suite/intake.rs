//! What the server does with good and bad requests.

use serde_json::{Value, json};
use stackturn_core::record::{VERSION, VERSION_HEADER};
use stackturn_github::webhook::{self, Event};
use stackturn_tests::{
    github::sign,
    has,
    process::Run,
    proxy::{Fate, Proxy},
    sandbox::{Sandbox, node_modules},
    scene::{Scene, TOKEN, WORKER_TOKEN},
};

fn post(scene: &Scene, event: &str, body: Vec<u8>, signature: Option<String>) -> (u16, String) {
    scene.http(|client| {
        let request = client.post(format!("{}/webhook", scene.url)).header("x-github-event", event).body(body);
        signature.into_iter().fold(request, |request, signature| request.header("x-hub-signature-256", signature))
    })
}

fn signed(scene: &Scene, event: &str, body: &str) -> (u16, String) {
    post(scene, event, body.into(), Some(sign(body.as_bytes())))
}

fn opened(repo: &str) -> String {
    json!({"action": "opened", "pull_request": {"number": 1}, "repository": {"full_name": repo}}).to_string()
}

#[test]
fn bad_webhooks_are_refused_and_useless_ones_ignored() {
    let scene = Scene::quick("");
    let good = opened("acme/infra");
    assert_eq!(post(&scene, "pull_request", good.clone().into(), None).0, 401);
    assert_eq!(post(&scene, "pull_request", good.clone().into(), Some(sign(b"something else"))).0, 401);
    assert_eq!(post(&scene, "pull_request", good.clone().into(), Some("sha256=zz".into())).0, 401);
    assert_eq!(signed(&scene, "pull_request", &" ".repeat(webhook::MAX_BODY + 1)).0, 413);
    assert_eq!(signed(&scene, "pull_request", "{broken").0, 400);
    assert_eq!(signed(&scene, "something_new", "{broken").0, 400);
    assert_eq!(signed(&scene, "something_new", &format!("{}{{}}", " ".repeat(3 << 20))), (202, "ignored\n".into()));
    assert_eq!(signed(&scene, "pull_request", &good.replace("opened", "something_new")), (202, "ignored\n".into()));
    has!(signed(&scene, "pull_request", &opened("stranger/infra")).1, "not in STACKTURN_REPOS");
    // The chores look for lost deliveries, and for repositories with drift schedules.
    let chores = ["/app/hook", "/app/installations", "/installation/repositories", "/git/trees/"];
    let requests = scene.github.state().requests.clone();
    assert!(requests.iter().all(|(route, _)| chores.iter().any(|part| route.contains(part))), "{requests:?}");
    has!(
        scene
            .stackturn(&["submit", "up", "--repo", &format!("{}/stranger/infra", scene.github.url), "--stack", "a/b"])
            .run()
            .exits(2),
        "allow-list"
    );
}

#[test]
fn a_delivery_that_cannot_be_stored_is_not_acknowledged() {
    let mut scene = Scene::new(Sandbox::default());
    scene.use_aws();
    let proxy = Proxy::start(&scene.aws().url);
    scene.set("AWS_ENDPOINT_URL", &proxy.url);
    scene.serve();
    assert_eq!(scene.http(|client| client.get(format!("{}/readyz", scene.url))).0, 200);
    proxy.set(|_| Fate::Drop);
    assert_eq!(signed(&scene, "pull_request", &opened("acme/infra")).0, 503);
    assert_eq!(scene.http(|client| client.get(format!("{}/readyz", scene.url))).0, 503);
}

#[test]
fn serve_needs_all_of_an_apps_settings() {
    let mut scene = Scene::new(Sandbox::default());
    for missing in ["STACKTURN_WEBHOOK_SECRET", "STACKTURN_REPOS", "STACKTURN_GITHUB_APP_ID"] {
        has!(scene.serve_command(&scene.url).env_remove(missing).run().exits(2), format!("`{missing}` is not set"));
    }
    scene.serve_with(scene.stackturn(&["serve", "--listen", scene.url.trim_start_matches("http://")]));
    has!(signed(&scene, "pull_request", &opened("acme/infra")).1, "takes no webhooks");
}

#[test]
fn each_token_opens_only_its_own_routes() {
    let scene = Scene::quick("");
    let status = |method: &str, path: &str, token: &str| {
        scene
            .http(|client| client.request(method.parse().unwrap(), format!("{}{path}", scene.url)).bearer_auth(token))
            .0
    };
    let run = "/runs/00000000000000000000";
    for (method, path) in [
        ("GET", "/metrics"),
        ("GET", "/api/v1/runs"),
        ("POST", "/api/v1/runs"),
        ("GET", &format!("/api/v1{run}/log")),
        ("POST", &format!("/api/v1{run}/cancel")),
    ] {
        assert_eq!([status(method, path, "wrong"), status(method, path, WORKER_TOKEN)], [401, 401], "{path}");
        assert_ne!(status(method, path, TOKEN), 401, "{path}");
    }
    assert_eq!(status("POST", &format!("/api/v1/worker{run}/token"), TOKEN), 401);
    let as_worker = |version: &str| {
        let url = format!("{}/api/v1/worker{run}/token", scene.url);
        scene.http(|client| client.post(url).bearer_auth(WORKER_TOKEN).header(VERSION_HEADER, version))
    };
    assert_eq!(as_worker(VERSION).0, 503, "there is no such attempt");
    has!(as_worker("0.0.1").1, "this worker is of another version than the server");
    assert_eq!(status("POST", &format!("/api/v1/worker{run}/token"), WORKER_TOKEN), 412, "0.2.0 names no version");
    assert_eq!(status("GET", "/healthz", ""), 200);
}

#[test]
fn every_example_payload_of_github_parses() {
    let examples = std::fs::read(node_modules().join("@octokit/webhooks-examples/api.github.com/index.json")).unwrap();
    let mut kinds = std::collections::HashSet::<std::mem::Discriminant<Event>>::new();
    for event in serde_json::from_slice::<Vec<Value>>(&examples).unwrap() {
        for mut example in event["examples"].as_array().unwrap().clone() {
            if event["name"] == "issue_comment" {
                example["comment"]["body"] = "/pulumi up".into();
                example["issue"]["pull_request"] = json!({});
            }
            let parsed = webhook::parse(event["name"].as_str().unwrap(), example.to_string().as_bytes());
            kinds.extend(
                parsed
                    .unwrap_or_else(|error| panic!("{}: {error:#}", event["name"]))
                    .map(|(_, event)| std::mem::discriminant(&event)),
            );
        }
    }
    assert_eq!(kinds.len(), 7, "each kind of event has an example");
}
