//! Signing in and out, and who sees what.

use serde_json::json;
use stackturn_tests::{
    free_port, has, lacks,
    scene::Scene,
    visitor::{Visitor, path},
};

use super::{APP_DEV, scene};

#[test]
fn a_session_that_is_signed_out_is_refused_by_every_server_on_aws() {
    let mut scene = scene("");
    scene.use_aws();
    scene.serve();
    let other_url = format!("http://127.0.0.1:{}", free_port());
    scene.serve_with(scene.serve_command(&other_url));
    let staying = Visitor::with_github(&scene, "writer");
    for leaving in [Visitor::with_token(&scene), Visitor::with_github(&scene, "writer")] {
        let elsewhere = Visitor { url: other_url.clone(), ..leaving.clone() };
        let page = elsewhere.get("/");
        assert_eq!(page.status, 200);
        assert_eq!(leaving.send_form("/signout", &page, &[]).location, "/signin");

        for visitor in [&leaving, &elsewhere] {
            has!(visitor.get("/runs").location, "/signin?next=%2Fruns");
            has!(visitor.send_form("/freezes", &page, &[("stacks", "*/*"), ("reason", "x")]).location, "/signin");
        }
        // The second tab's button.
        assert_eq!(elsewhere.send_form("/signout", &page, &[]).location, "/signin?next=%2F");
    }
    assert_eq!(scene.api("/freezes"), json!([]));
    assert_eq!(staying.get("/").status, 200);
}

#[test]
fn an_error_or_an_unknown_page_keeps_the_navigation() {
    let scene = Scene::quick("");
    let visitor = Visitor::with_token(&scene);
    for (path, status, text) in [
        ("/nowhere", 404, "There is no such page"),
        ("/runs/0", 404, "There is no run 0"),
        ("/stacks", 404, "There is no such stack"),
        ("/actions/explode", 404, "There is no such action"),
        ("/runs?since=monday", 400, "monday is not a time"),
    ] {
        let page = visitor.get(path);
        assert_eq!(page.status, status, "{path}");
        has!(page.text(), text, "Runs", "Sign out");
        has!(page.policy, "default-src 'none'");
    }
    assert_eq!(visitor.get("/signout").location, "/");
    has!(scene.api("/nowhere")["hint"], "openapi.json");
}

#[test]
fn people_see_what_they_can_read_and_are_offered_what_they_may_do() {
    let mut scene = scene("  - {match: '*', allow: [admin]}\n");
    scene.serve();
    let pull = scene.open(&scene.resources("app", json!({"thing": 1})));
    scene.previewed(pull);
    scene.say(pull, "admin", "/pulumi up");
    let [stranger, reader, writer, admin] =
        ["stranger", "reader", "writer", "admin"].map(|login| Visitor::with_github(&scene, login));
    let run = format!("/runs/{}", scene.runs("")[1]["id"].as_str().unwrap());
    let stack = path("/stacks", APP_DEV) + "&full=1";

    for list in ["/", "/runs", "/audit"] {
        reader.sees(list, "acme/infra");
        lacks!(stranger.get(list).html, "acme/infra", "app/dev");
    }
    let forged = Visitor { cookie: reader.cookie.replace('.', "A."), ..reader.clone() };
    for page in [&run, &format!("{run}/log"), &format!("{run}/log.txt"), &stack] {
        assert_eq!([&stranger, &reader, &forged].map(|visitor| visitor.get(page).status), [404, 200, 303], "{page}");
    }
    let github = format!("href=\"{}", scene.github.url);
    let commit = format!("{github}/acme/infra/commit/{}", scene.head(pull));
    has!(reader.get(&run).html, commit, format!("{github}/acme/infra/pull/1"), format!("{github}/admin"));
    has!(reader.get(&stack).text(), "It is claimed by #1", "branch differs", "allow[admin]");

    let offered = |visitor: &Visitor| {
        let html = visitor.get(&stack).html;
        html.split("href=\"/actions/").skip(1).map(|rest| rest.split('?').next().unwrap()).collect::<Vec<_>>().join(" ")
    };
    assert_eq!([&reader, &writer, &admin].map(offered), ["", "encrypt check", "unlock redeploy encrypt check freeze"]);
    let unlock = path("/actions/unlock", APP_DEV);
    let page = admin.get(&unlock);
    assert_eq!(admin.send_form(&unlock, &page, &[("csrf", "forged")]).status, 403);
    assert_eq!(writer.send_form(&unlock, &writer.get("/"), &[("id", APP_DEV)]).status, 403);
    assert_eq!(writer.send_form("/freezes", &writer.get("/"), &[("stacks", "*/*"), ("reason", "x")]).status, 403);
    assert_eq!(scene.api("/stacks")["stacks"][0]["claim"], 1);
    has!(reader.get("/audit?action=refusal").text(), "request refused", "unlock: writer is not in its allow list");
}
