//! The API client against the stand-in.

use std::time::Duration;

use serde_json::json;
use stackturn_core::{
    CommitSha, RepoName, Secret,
    config::Settings,
    gates::{CheckState, actor_refusal},
    run::Repo,
};
use stackturn_github::{ApiError, Auth, Forge, GitHub, reading_since, using_reserve};
use stackturn_project::git::{Git, Remote};
use stackturn_tests::{
    RUNTIME, free_port,
    github::{APP_ID, Fault, Grant, KEYS, REPO, WORKFLOW_BOT},
    has,
    process::Run,
    sandbox::{Sandbox, files},
    scene::Scene,
};
use tokio::time::Instant;

fn scene() -> Scene {
    let mut scene = Scene::new(Sandbox::default());
    scene.webhooks = false;
    scene.begin(&files([("README.md", "1")]));
    scene.open(&files([("README.md", "2")]));
    scene
}

fn as_app(scene: &Scene) -> GitHub {
    GitHub::new(&format!("{}/api/v3", scene.github.url), Auth::App { id: APP_ID, key: Secret::new(&KEYS.0) }).unwrap()
}

fn with_token(scene: &Scene, grant: Grant) -> GitHub {
    let token = stackturn_lock::random_id();
    scene.github.state().tokens.insert(token.clone(), grant);
    GitHub::new(&format!("{}/api/v3", scene.github.url), Auth::Token(Secret::new(token))).unwrap()
}

fn repo() -> RepoName {
    REPO.parse().unwrap()
}

fn refuse(scene: &Scene, route: &'static str, status: u16, retry_after: Option<u64>) {
    scene.github.state().faults.push(Fault { route, status, times: 1, takes_effect: false, retry_after });
}

fn failed_checks(github: &GitHub, scene: &Scene) -> Vec<String> {
    let head: CommitSha = scene.head(1).parse().unwrap();
    let checks = RUNTIME.block_on(github.other_checks(&repo(), &head)).unwrap();
    checks.into_iter().filter(|(_, state)| *state != CheckState::Passed).map(|(name, _)| name).collect()
}

#[test]
fn a_job_whose_workflow_has_run_again_closes_no_gate() {
    let scene = scene();
    let head = scene.head(1);
    for (workflow, name, conclusion) in
        [(1, "title", "failure"), (2, "test", "failure"), (1, "title", "success"), (3, "test", "success")]
    {
        scene.github.state().add_job(&head, workflow, name, conclusion);
    }
    assert_eq!(failed_checks(&as_app(&scene), &scene), ["test"]);
    refuse(&scene, "/actions/runs", 403, None);
    has!(failed_checks(&as_app(&scene), &scene)[0], "actions: read");
}

#[test]
fn the_actions_own_jobs_and_status_close_no_gate() {
    let scene = scene();
    let head = scene.head(1);
    for name in ["Stackturn preview app/dev", "lint"] {
        scene.github.state().add_job(&head, name.len() as u64, name, "failure");
    }
    for context in ["stackturn", "coverage"] {
        scene.github.state().statuses.push((head.clone(), json!({"context": context, "state": "pending"})));
    }
    assert_eq!(failed_checks(&with_token(&scene, Grant::Workflow { writes: true }), &scene), ["lint", "coverage"]);
}

#[test]
fn a_token_that_cannot_read_a_team_says_so() {
    let scene = scene();
    scene.github.state().teams.push(("acme/platform".into(), "writer".into()));
    let settings = Settings { allow: Some(vec!["@acme/platform".into()]), ..Settings::default() };
    let refusal = |grant: Grant, login: &str| {
        let actor = RUNTIME.block_on(stackturn_github::actor(&with_token(&scene, grant), &repo(), login, &[&settings]));
        actor_refusal(&settings, &actor.unwrap()).unwrap_or("allowed".into())
    };
    assert_eq!(refusal(Grant::OtherApp, "writer"), "allowed");
    assert_eq!(refusal(Grant::OtherApp, "admin"), "`admin` is not in its `allow` list (`@acme/platform`).");
    has!(
        refusal(Grant::Workflow { writes: true }, "writer"),
        "The token cannot read `@acme/platform`",
        "members: read"
    );
}

#[test]
fn an_apps_token_finds_its_own_comments_and_the_workflows() {
    let scene = scene();
    let github = with_token(&scene, Grant::OtherApp);
    for author in [WORKFLOW_BOT, "acme-deploys", "another[bot]"] {
        scene.github.state().add_comment(1, author, author);
    }
    RUNTIME.block_on(github.add_comment(&repo(), 1, "mine")).unwrap();
    let own = RUNTIME.block_on(github.own_comments(&repo(), 1)).unwrap();
    assert_eq!(own.into_iter().map(|comment| comment.body).collect::<Vec<_>>(), [WORKFLOW_BOT, "mine"]);
}

#[test]
fn reading_what_has_not_changed_costs_no_quota() {
    let scene = scene();
    let github = as_app(&scene);
    let read = || RUNTIME.block_on(github.pull(&repo(), 1)).unwrap().draft;
    assert_eq!([read(), read(), read()], [false; 3]);
    assert_eq!(scene.github.state().limits.used, 1);
    scene.edit_pull(1, |pull| pull.draft = true);
    assert!(read());
}

#[test]
fn deploys_share_a_read_only_if_it_went_out_after_they_asked() {
    let scene = scene();
    let github = as_app(&scene);
    let reviews = async |since| reading_since(since, github.reviews(&repo(), 1)).await.unwrap().len();
    let requests = || scene.github.state().requests.iter().filter(|(route, _)| route.ends_with("/reviews")).count();
    let since = Instant::now();
    assert_eq!(RUNTIME.block_on(futures::future::join_all([reviews(since), reviews(since), reviews(since)])), [0; 3]);
    assert_eq!(requests(), 1);
    scene.edit_pull(1, |pull| pull.review("reviewer", "CHANGES_REQUESTED"));
    assert_eq!(RUNTIME.block_on(reviews(Instant::now())), 1);
    assert_eq!(requests(), 2);
}

#[test]
fn one_token_serves_every_call_until_github_revokes_it() {
    let scene = scene();
    let github = as_app(&scene);
    let comment = || RUNTIME.block_on(github.add_comment(&repo(), 1, "text")).unwrap();
    let read_token = || RUNTIME.block_on(github.read_token(&repo())).unwrap().expose().to_owned();
    comment();
    comment();
    assert_eq!(scene.github.state().tokens.len(), 1);
    let before = read_token();
    assert_eq!(read_token(), before);

    scene.github.state().tokens.clear();
    comment();
    assert_eq!(scene.github.state().comments.len(), 3);
    assert_ne!(read_token(), before);
}

#[test]
fn a_post_whose_reply_is_lost_is_not_repeated_and_a_read_is() {
    let scene = scene();
    let github = as_app(&scene);
    for route in ["POST /repos/{owner}/{repo}/issues", "GET /repos/{owner}/{repo}/issues"] {
        scene.github.state().faults.push(Fault { route, status: 502, times: 1, takes_effect: true, retry_after: None });
    }
    has!(RUNTIME.block_on(github.add_comment(&repo(), 1, "text")).unwrap_err(), "GitHub answered 502 to POST");
    assert_eq!(RUNTIME.block_on(github.own_comments(&repo(), 1)).unwrap().len(), 1);
}

#[test]
fn a_list_that_grows_past_a_full_page_is_read_whole() {
    let scene = scene();
    let github = with_token(&scene, Grant::Workflow { writes: true });
    for count in 1..=101 {
        scene.github.state().add_comment(1, WORKFLOW_BOT, "text");
        if count >= 100 {
            assert_eq!(RUNTIME.block_on(github.own_comments(&repo(), 1)).unwrap().len(), count);
        }
    }
}

#[test]
fn only_a_gate_check_can_use_the_last_of_the_quota() {
    let scene = scene();
    let github = as_app(&scene);
    scene.github.state().limits.used = 4600;
    RUNTIME.block_on(github.repository(&repo())).unwrap();
    let error = RUNTIME.block_on(github.pull(&repo(), 1)).unwrap_err();
    assert!(error.downcast_ref::<ApiError>().unwrap().retry_after.unwrap() > Duration::from_secs(1800), "{error}");
    RUNTIME.block_on(using_reserve(github.pull(&repo(), 1))).unwrap();
}

#[test]
fn a_burst_of_comments_stops_short_of_githubs_limit() {
    let scene = scene();
    let github = as_app(&scene);
    // The limit is that of a minute, so a machine that takes longer may send more.
    let refused = (0..500).find_map(|_| RUNTIME.block_on(github.add_comment(&repo(), 1, "text")).err()).unwrap();
    has!(refused, "it was not sent");
    assert!(!github.pause_before_bulk_write(&repo()).is_zero());
}

#[test]
fn a_comment_that_is_submitted_too_quickly_waits_and_reads_go_on() {
    let scene = scene();
    let github = as_app(&scene);
    refuse(&scene, "POST /repos/{owner}/{repo}/issues", 422, None);
    let error = RUNTIME.block_on(github.add_comment(&repo(), 1, "text")).unwrap_err();
    has!(error, "Validation Failed: was submitted too quickly");
    assert_eq!((ApiError::refusal(&error), ApiError::is_too_long(&error)), (None, false));
    RUNTIME.block_on(github.pull(&repo(), 1)).unwrap();
}

#[test]
fn api_calls_go_through_the_proxy() {
    let scene = scene();
    let (sender, tunnels) = std::sync::mpsc::channel();
    let (proxy, _server) = stackturn_tests::serve(axum::Router::new().fallback(
        move |method: axum::http::Method, uri: axum::http::Uri| {
            sender.send(format!("{method} {uri}")).unwrap();
            std::future::ready(axum::http::StatusCode::FORBIDDEN)
        },
    ));
    let api = format!("127.0.0.1:{}", free_port());
    let mut doctor =
        scene.stackturn(&["doctor", "--repos", "acme/*", "--webhook-secret", "secret", "--github-app-id", "1"]);
    doctor.env("STACKTURN_GITHUB_APP_KEY", &KEYS.0).env("STACKTURN_GITHUB_API_URL", format!("https://{api}/api/v3"));
    has!(doctor.env("HTTPS_PROXY", proxy).env_remove("NO_PROXY").run().stdout, "cannot reach GitHub for GET /app");
    assert_eq!(tunnels.try_recv(), Ok(format!("CONNECT {api}")));
}

#[test]
fn looking_up_a_branch_does_not_download_every_pull_requests_ref() {
    let scene = scene();
    let head = scene.head(1);
    let refs: String = (2..2000).map(|number| format!("{head} refs/pull/{number}/head\n")).collect();
    std::fs::write(scene.path("github/acme/infra.git/packed-refs"), refs).unwrap();
    scene.github.state().public.insert(REPO.into());
    let remote = Remote::new(Repo { url: format!("{}/{REPO}.git", scene.github.url), github: None }, None);
    for name in ["refs/heads/main", "main"] {
        assert!(Git { dir: scene.repo() }.resolve(&remote, name).unwrap().is_some());
    }
    assert!(scene.github.state().git_bytes < 10_000);
}
