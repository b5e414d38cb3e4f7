//! The tokens that runs get, checked against the keys that the server publishes.

use jsonwebtoken::{Algorithm, DecodingKey, Validation, jwk::JwkSet};
use serde_json::{Value, json};
use stackturn_tests::{
    eventually, free_port, has, lacks,
    process::Run,
    sandbox::Sandbox,
    scene::{Scene, rules},
};

/// It shows the run's token, and leaves it and its path in `world`.
pub const KEEP_TOKEN: &str = r#"hooks: {setup: 'tee "$SITE_FOLDER/token" < "$STACKTURN_OIDC_TOKEN_FILE"; echo; printf %s "$STACKTURN_OIDC_TOKEN_FILE" > "$SITE_FOLDER/path"; env > "$SITE_FOLDER/env"'}"#;

/// Nothing is running yet.
pub fn scene(settings: &str) -> Scene {
    let scene = Scene::new(Sandbox::with_packages());
    let rule = format!("  - {{match: app/dev, {KEEP_TOKEN}, {settings}}}\n");
    scene.begin(&[scene.project("app", &["dev"], json!({})), rules(&rule)].concat());
    scene
}

pub fn kept(scene: &Scene, name: &str) -> String {
    std::fs::read_to_string(scene.path("world").join(name)).unwrap()
}

fn verify(scene: &Scene, server: &str, token: &str) -> Option<Value> {
    let keys = scene.http(|client| client.get(format!("{server}/.well-known/jwks.json"))).1;
    let keys: JwkSet = serde_json::from_str(&keys).unwrap();
    let key = keys.find(&jsonwebtoken::decode_header(token).unwrap().kid.unwrap())?;
    let mut validation = Validation::new(Algorithm::RS256);
    validation.set_audience(&["my-service"]);
    validation.set_issuer(&[&scene.url]);
    Some(jsonwebtoken::decode(token, &DecodingKey::from_jwk(key).unwrap(), &validation).unwrap().claims)
}

#[test]
fn a_token_says_what_its_run_may_do_and_is_in_no_log_or_store() {
    let mut scene = scene("identity: {audience: my-service}, allow: [admin]");
    scene.serve();
    let pull = scene.open(&scene.resources("app", json!({"thing": 1})));
    scene.previewed(pull);
    let [preview, path] = ["token", "path"].map(|name| kept(&scene, name));
    let claims = verify(&scene, &scene.url, &preview).unwrap();
    let id = scene.github.state().repository()["id"].clone();
    assert_eq!(claims["sub"], format!("repo:{id}:stack:app/dev:run:preview"));
    assert_eq!([&claims["commit"], &claims["pull_request"]], [&scene.head(pull), "1"]);

    scene.say(pull, "writer", "/pulumi up");
    assert_eq!(kept(&scene, "token"), preview);
    has!(scene.say(pull, "admin", "/pulumi up"), "1 created");
    let change = kept(&scene, "token");
    let claims = verify(&scene, &scene.url, &change).unwrap();
    assert_eq!(claims["sub"], format!("repo:{id}:stack:app/dev:run:change"));
    assert_eq!(claims["actor"], "admin");
    assert_eq!(kept(&scene, "path"), path);

    has!(scene.log(claims["run"].as_str().unwrap()), "[secret]");
    for token in [preview, change] {
        let signature = token.rsplit('.').next().unwrap();
        scene.command("grep", &["-r", "-e", signature, "../data", "../state", "../tmp"]).run().exits(1);
        lacks!(scene.servers[0].output(), signature);
    }
    scene.command("grep", &["-r", "BEGIN PRIVATE KEY", "../data"]).run().exits(1);
}

#[test]
#[ignore = "slow"]
fn two_servers_share_the_key_and_a_long_deploy_outlasts_its_rotation() {
    let mut scene = scene("identity: {audience: my-service}");
    scene.use_aws();
    scene.set("STACKTURN_LEASE", "5s");
    scene.serve();
    let other = format!("http://127.0.0.1:{}", free_port());
    scene.serve_with(scene.serve_command(&other));
    scene.add_worker(&[]);
    let pull = scene.open(&scene.resources("app", json!({"thing": 1})));
    scene.previewed(pull);
    scene.hold();
    let comment = scene.tell(pull, "writer", "/pulumi up");
    scene.provider_starts("1");
    let first = kept(&scene, "token");

    scene.stackturn(&["issuer", "rotate", "--after", "1s"]).ok();
    let key_of = |token: &str| jsonwebtoken::decode_header(token).unwrap().kid;
    let renewed = eventually("a token from the new key", || {
        let token = std::fs::read_to_string(kept(&scene, "path")).unwrap();
        if key_of(&token) == key_of(&first) { Err(token) } else { Ok(token) }
    });
    for token in [&first, &renewed] {
        has!(verify(&scene, &other, token).unwrap()["sub"], "run:change");
    }
    scene.release();
    has!(scene.reply_to(pull, comment), "1 created");

    scene.stackturn(&["issuer", "rotate", "--revoke"]).ok();
    assert_eq!(verify(&scene, &other, &renewed), None);
}

const CLOUDS: &str = "identity: {
      aws: {preview: {role: 'arn:aws:iam::123456789012:role/read'}, up: {role: 'arn:aws:iam::123456789012:role/{stack}'}},
      gcp: {provider: projects/1/locations/global/workloadIdentityPools/pool/providers/stackturn, service_account: deploy@example.com},
      azure: {up: {client_id: the-client, tenant_id: the-tenant}},
      audience: my-service}";

#[test]
fn doctor_prints_what_each_cloud_must_trust() {
    let mut scene = scene(CLOUDS);
    scene.git(&["remote", "set-url", "origin", "git@github.example:acme/infra.git"]);
    scene.set("STACKTURN_ISSUER", "https://stackturn.example.com");
    let said = scene.stackturn(&["doctor"]).run().stdout;
    let from = said.find("warning identity:").unwrap();
    insta::assert_snapshot!(said[from..said.find("ok      store").unwrap()]);
}

#[test]
fn a_preview_is_pointed_only_at_the_clouds_that_are_given_to_previews() {
    let mut scene = scene(CLOUDS);
    scene.serve();
    let pull = scene.open(&scene.resources("app", json!({"thing": 1})));
    has!(scene.previewed(pull), "1 to create");
    let env = kept(&scene, "env");
    has!(
        env,
        "AWS_ROLE_ARN=arn:aws:iam::123456789012:role/read",
        "AWS_WEB_IDENTITY_TOKEN_FILE=",
        "GOOGLE_APPLICATION_CREDENTIALS="
    );
    lacks!(env, "ARM_CLIENT_ID", "role/dev");
}
