//! The dashboard, the API's description and the metrics.

use serde_json::json;
use stackturn_tests::{
    RUNTIME,
    github::client,
    has, lacks,
    process::Run,
    project_root,
    sandbox::{Sandbox, files, node_modules},
    scene::{Scene, TOKEN, rules},
};

#[test]
fn in_a_browser_one_signs_in_cancels_and_follows_a_log() {
    let mut scene = Scene::new(Sandbox::with_packages());
    scene.set("STACKTURN_LOG_JSON", "true");
    let more = files([("app/more.js", "module.exports = () => { console.log('<img src=x>'); return {}; };")]);
    scene.begin(&[scene.project("app", &["dev"], json!({"thing": "first"})), rules(""), more].concat());
    scene.serve();
    scene.hold();
    let (run, queued) = (scene.submit("up", "app/dev", &[]), scene.submit("up", "app/dev", &[]));
    scene.provider_starts("first");
    stackturn_tests::until("the lock to show", || !scene.api("/stacks")["stacks"][0]["lock"].is_null());
    let shots = project_root().join("target/screenshots");
    std::fs::create_dir_all(&shots).unwrap();
    let mut browser = scene.command(
        "node",
        &[project_root().join("tests/fixtures/browser.js").to_str().unwrap(), &scene.url, TOKEN, &run, &queued],
    );
    let chromium = scene.command("sh", &["-c", "command -v chromium"]).ok().stdout;
    browser
        .arg(scene.path("world/hold"))
        .arg(shots)
        .env("NODE_PATH", node_modules())
        .env("CHROMIUM", chromium.trim())
        .ok();

    let document = scene.api("/openapi.json");
    for (path, item) in document["paths"].as_object().unwrap().iter().filter(|(_, item)| item["get"].is_object()) {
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

/// The status, the cookie that was set, and the redirect or the page.
fn visit(url: &str, cookie: &str, form: Option<&[(&str, &str)]>) -> (u16, String, String) {
    RUNTIME.block_on(async {
        let request = form.map_or(client().get(url), |form| client().post(url).form(form));
        let reply = request.header("cookie", cookie.split(';').next().unwrap()).send().await.unwrap();
        let header =
            |name: &str| reply.headers().get(name).map_or(String::new(), |value| value.to_str().unwrap().to_owned());
        (
            reply.status().as_u16(),
            header("set-cookie"),
            header(if reply.status() == 200 { "content-security-policy" } else { "location" })
                + &reply.text().await.unwrap(),
        )
    })
}

#[test]
fn with_github_people_see_what_they_can_read_and_act_where_the_gates_allow() {
    let mut scene = Scene::new(Sandbox::with_packages());
    scene.set("STACKTURN_GITHUB_CLIENT_ID", "client-id").set("STACKTURN_GITHUB_CLIENT_SECRET", "client-secret");
    scene.begin(&[scene.project("app", &["dev"], json!({})), rules("  - {match: '*', allow: [admin]}\n")].concat());
    scene.serve();
    let pull = scene.open(&scene.resources("app", json!({"thing": 1})));
    scene.previewed(pull);
    scene.say(pull, "admin", "/pulumi up");
    let at = |path: &str| format!("{}{path}", scene.url);
    let sign_in = |login: &str| {
        let (_, begun, github) = visit(&at("/signin/github?next=//elsewhere"), "", None);
        let back = visit(&format!("{github}&login={login}"), "", None).2;
        assert_eq!(visit(&back, "", None).0, 401, "the state must be this browser's own");
        let (_, session, next) = visit(&back, &begun, None);
        has!(session, "HttpOnly", "SameSite=Lax");
        assert_eq!(next, "/");
        session
    };
    let [stranger, reader, writer, admin] = ["stranger", "reader", "writer", "admin"].map(sign_in);
    let run = at(&format!("/runs/{}", scene.runs("")[0]["id"].as_str().unwrap()));
    lacks!(visit(&at("/"), &stranger, None).2 + &visit(&at("/runs"), &stranger, None).2, "app/dev");
    assert_eq!(
        [&stranger, &reader, &reader.replace('.', "A.")].map(|session| visit(&run, session, None).0),
        [404, 200, 303]
    );
    has!(visit(&at("/"), &reader, None).2, "claimed by #1", "default-src 'none'");

    let act = |action: &str, session: &str, forged: bool| {
        let page = visit(&at("/"), session, None).2;
        let csrf = if forged { "" } else { &page.split("name=\"csrf\" value=\"").nth(1).unwrap()[..32] };
        visit(&at(&format!("/actions/{action}")), session, Some(&[("id", "acme/infra app/dev@app"), ("csrf", csrf)]))
    };
    assert_eq!(
        [
            act("unlock", &reader, false).0,
            act("unlock", &writer, false).0,
            act("unlock", &admin, true).0,
            act("unlock", &admin, false).0
        ],
        [403, 403, 403, 303]
    );
    let page = visit(&at("/"), &reader, None).2;
    has!(page, "<code>admin</code> asked to unlock");
    lacks!(page, "claimed by");
    assert_eq!(scene.ends(act("recover", &admin, false).2.trim_start_matches("/runs/"), "succeeded")["actor"], "admin");
}
