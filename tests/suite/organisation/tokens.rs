//! Tokens that act as a person, and those that the operator has limited.

use std::process::Command;

use serde_json::json;
use stackturn_tests::{
    eventually, has, lacks,
    process::Run,
    sandbox::Sandbox,
    scene::{Scene, rules},
    until,
    visitor::Visitor,
};

fn scene(more_rules: &str) -> Scene {
    let mut scene = Scene::new(Sandbox::with_packages());
    scene.set("STACKTURN_GITHUB_CLIENT_ID", "client-id").set("STACKTURN_GITHUB_CLIENT_SECRET", "client-secret");
    scene.begin(&[scene.project("app", &["dev", "prod"], json!({})), rules(more_rules)].concat());
    scene.serve();
    scene.commit(&scene.resources("app", json!({"thing": "first"})));
    scene.push_main();
    until("the stacks", || scene.stackturn(&["history", "app/prod"]).run().code == 0);
    scene
}

fn with(scene: &Scene, token: &str, line: &str) -> Command {
    let mut command = scene.stackturn(&line.split(' ').collect::<Vec<_>>());
    command.env("STACKTURN_TOKEN", token);
    command
}

fn named(scene: &Scene, line: &str) -> String {
    let line = format!("tokens create {line} --repo acme/*");
    scene.stackturn(&line.split(' ').collect::<Vec<_>>()).ok().stdout.trim().to_owned()
}

fn personal(scene: &Scene, login: &str) -> String {
    let visitor = Visitor::with_github(scene, login);
    let page = visitor.send_form("/tokens", &visitor.get("/tokens"), &[("name", "laptop"), ("days", "1")]);
    let secret = page.html.split("STACKTURN_TOKEN=").nth(1).unwrap_or_else(|| panic!("{}", page.text()));
    secret.split('<').next().unwrap().to_owned()
}

#[test]
fn a_named_token_does_only_what_it_is_given_until_it_expires_or_is_revoked() {
    let scene = scene("");
    let brief = named(&scene, "brief --stack dev --op read --expires 1s");
    let token = named(&scene, "bot --stack dev --op freeze");
    has!(with(&scene, &token, "freeze app/prod --reason x").run().exits(2).stderr, "app/prod");
    let submit = format!("submit up --repo {}/acme/infra.git --ref main --stack app/dev", scene.github.url);
    has!(with(&scene, &token, &submit).run().stderr, "only may freeze on dev");
    for line in ["audit", "tokens list", "tokens create more --repo ** --stack * --op up", "issuer rotate"] {
        assert_ne!(with(&scene, &token, line).run().code, 0, "{line}");
    }
    for stack in ["app/dev", "app/prod"] {
        scene.ends(&scene.submit_from(&format!("{}/acme/infra.git", scene.github.url), "preview", stack), "succeeded");
    }
    let stacks = scene.http(|client| client.get(format!("{}/api/v1/stacks", scene.url)).bearer_auth(&token)).1;
    has!(stacks, "app/dev");
    lacks!(stacks, "app/prod");

    with(&scene, &token, "freeze */* --reason x").ok();
    let freezes = scene.api("/freezes");
    assert_eq!(freezes.as_array().unwrap().len(), 1);
    has!(freezes, "app/dev", "token:bot");
    has!(scene.api("/audit?action=freeze"), "token:bot");
    has!(scene.api("/audit?action=refusal"), "token:bot");

    let secret_part = token.rsplit('_').next().unwrap();
    scene.command("grep", &["-r", secret_part, "../data"]).run().exits(1);
    lacks!(scene.servers[0].output(), secret_part);
    until("the expiry", || with(&scene, &brief, "runs").run().stderr.contains("token is missing or wrong"));
    let listed = scene.stackturn(&["tokens", "list", "--json"]).ok().json();
    assert_eq!(listed.as_array().unwrap().len(), 1);
    scene.stackturn(&["tokens", "revoke", listed[0]["id"].as_str().unwrap()]).ok();
    has!(with(&scene, &token, "runs").run().stderr, "token is missing or wrong");
}

#[test]
fn a_persons_token_has_the_rights_that_they_have_at_each_use() {
    let scene = scene("  - {match: app/prod, allow: [admin]}\n");
    let token = personal(&scene, "writer");
    has!(with(&scene, &token, "freeze app/prod --reason x").run().stderr, "`allow`");
    with(&scene, &token, "freeze app/dev --reason x").ok();
    let entry = &scene.api("/audit?action=freeze")["entries"][0];
    assert_eq!(entry["actor"], "writer");
    has!(entry["token"], "laptop");

    let others = personal(&scene, "admin");
    let own = with(&scene, &others, "tokens list --json").ok().json();
    assert_eq!(own.as_array().unwrap().len(), 1);
    has!(with(&scene, &token, &format!("tokens revoke {}", own[0]["id"].as_str().unwrap())).run().stderr, "no token");
    let stranger = Visitor::with_github(&scene, "stranger");
    let refused = stranger.send_form("/tokens", &stranger.get("/tokens"), &[("name", "x"), ("days", "1")]);
    has!(refused.text(), "can read none");

    scene.github.state().permissions.insert("writer".into(), "read".into());
    has!(with(&scene, &token, "unfreeze app/dev").run().stderr, "write access");
    scene.github.state().permissions.insert("writer".into(), "none".into());
    has!(with(&scene, &token, "history app/dev").run().stderr, "app/dev");
    assert_eq!(with(&scene, &token, "freeze --json").ok().json(), json!([]));
}

#[test]
#[ignore = "slow"]
fn both_kinds_promote_roll_back_edit_state_and_set_secrets_under_their_own_name() {
    let scene =
        scene("  - {match: app/dev, deploy: merge}\n  - {match: app/prod, deploy: promote, promote: {from: [dev]}}\n");
    let person = personal(&scene, "writer");
    let bot = named(&scene, "bot --stack prod --op promote,rollback,resume,state,secret");
    let live = || scene.deployed("app/prod/thing").unwrap();
    let promote = |token: &str| {
        let eligible = format!("{}: It is ready to promote", &scene.git(&["rev-parse", "main"])[..7]);
        eventually(&eligible, || {
            let history = with(&scene, token, "history app/prod").run().to_string();
            if history.contains(&eligible) { Ok(()) } else { Err(history) }
        });
        with(&scene, token, "promote app/prod --yes --wait").ok();
    };
    promote(&bot);
    scene.commit(&scene.resources("app", json!({"thing": "second"})));
    scene.push_main();
    promote(&person);
    assert_eq!(live(), "second");
    with(&scene, &bot, "rollback app/prod --reason x --yes --wait").ok();
    assert_eq!(live(), "first");
    with(&scene, &person, "resume app/prod").ok();
    with(&scene, &bot, "state protect app/prod thing --yes --wait").ok();
    with(&scene, &person, "state unprotect app/prod thing --yes --wait").ok();
    std::fs::write(scene.path("value"), "a-planted-value").unwrap();
    for token in [&bot, &person] {
        with(&scene, token, "secret set app/prod key").stdin(std::fs::File::open(scene.path("value")).unwrap()).ok();
    }
    has!(scene.sh("cat app/Pulumi.prod.yaml"), "secure:");

    let entries = scene.api("/audit?action=change&stack=app/prod");
    let actors: Vec<_> = entries["entries"].as_array().unwrap().iter().rev().map(|entry| &entry["actor"]).collect();
    assert_eq!(actors, ["token:bot", "writer", "token:bot", "token:bot", "writer"]);
}
