//! A sign-in with GitHub that goes wrong, a loss of access, and a restart while someone is at work.

use serde_json::json;
use stackturn_tests::{
    has, lacks,
    process::Signal,
    visitor::{Visitor, path},
};

use super::{APP_DEV, in_chromium, scene};

#[test]
fn a_failed_sign_in_says_its_real_cause_and_offers_another_try() {
    let mut scene = scene("");
    scene.serve();
    let stranger = Visitor::stranger(&scene);
    let come_back_with = |answer: &str| {
        let begun = stranger.get("/signin/github?next=/runs");
        let state = begun.location.rsplit("state=").next().unwrap();
        let browser = Visitor { cookie: begun.set_cookie.clone(), ..stranger.clone() };
        let page = browser.get(&format!("/signin/callback?state={state}&{answer}"));
        has!(page.html, "href=\"/signin/github?next=%2Fruns\"");
        lacks!(page.text(), "STACKTURN_URL");
        page.text()
    };
    has!(come_back_with("error=access_denied"), "You cancelled the sign-in");
    scene.github.state().is_sign_in_down = true;
    has!(come_back_with("code=writer"), "GitHub answered with the error 500");
}

#[test]
fn someone_with_no_repository_is_told_so_and_an_old_tab_signs_out() {
    let mut scene = scene("");
    scene.serve();
    scene.push_main();
    let writer = Visitor::with_github(&scene, "writer");
    writer.sees("/", "no deploy yet");
    has!(Visitor::with_github(&scene, "stranger").get("/").text(), "You have no access to any repository");

    let old_tab = writer.get("/");
    let again = Visitor::with_github(&scene, "writer");
    assert_eq!(again.send_form("/signout", &old_tab, &[]).location, "/signin");
    has!(again.get("/").location, "/signin");
}

#[test]
fn a_form_acts_once_however_often_it_is_sent_and_across_a_crash() {
    let mut scene = scene("");
    scene.serve();
    scene.push_main();
    let writer = Visitor::with_github(&scene, "writer");
    writer.sees("/", "no deploy yet");
    let [freeze, check] = ["freeze", "check"].map(|action| path(&format!("/actions/{action}"), APP_DEV));
    let [freeze_page, check_page] = [&freeze, &check].map(|path| writer.get(path));
    let click = || writer.send_form(&freeze, &freeze_page, &[("reason", "an incident")]).status;
    std::thread::scope(|scope| {
        let clicks = [scope.spawn(click), scope.spawn(click)];
        assert_eq!(clicks.map(|click| click.join().unwrap()), [303, 303]);
    });
    assert_eq!(scene.api("/audit")["entries"].as_array().unwrap().len(), 1);

    let run = writer.send_form(&check, &check_page, &[]).location;
    scene.servers[0].signal(Signal::SIGKILL);
    scene.servers.clear();
    scene.serve();
    assert_eq!(writer.send_form(&check, &check_page, &[]).location, run);
    assert_eq!(scene.runs("op=drift").len(), 1);
    scene.run_shows(run.trim_start_matches("/runs/"), "\"outcome\":\"");
}

#[test]
#[ignore = "slow"]
fn an_open_page_closes_when_access_is_lost_and_its_actions_stop_at_once() {
    let mut scene = scene("");
    scene.serve();
    scene.push_main();
    let writer = Visitor::with_github(&scene, "writer");
    writer.sees("/", "no deploy yet");
    let freeze = path("/actions/freeze", APP_DEV);
    let form = writer.get(&freeze);
    let opened = scene.path("world/opened");
    std::thread::scope(|scope| {
        let given = json!({"cookie": writer.cookie, "page": path("/stacks", APP_DEV), "opened": opened});
        scope.spawn(|| in_chromium(&scene, "lose-access.js", given));
        stackturn_tests::until("the page", || opened.exists());
        scene.github.state().permissions.insert("writer".into(), "none".into());
        assert_ne!(writer.send_form(&freeze, &form, &[("reason", "x")]).status, 303);
    });
    assert_eq!(scene.api("/freezes"), json!([]));
}
