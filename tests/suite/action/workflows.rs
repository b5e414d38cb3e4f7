//! The example workflows, under `act`.

use serde_json::{Value, json};
use stackturn_tests::{
    binary,
    github::REPO,
    has,
    process::{Output, Run},
    project_root,
    sandbox::{files, write_all},
    scene::Scene,
    until,
};

use super::{TOKEN, comments, event_file, pull_event, scene};

/// What `actions/checkout` does by default: one commit, and no history.
const CHECKOUT: &str = "run: git init -q . && git fetch -q --depth=1 \"file://$ORIGIN\" main && git checkout -q FETCH_HEAD && test -e .git/shallow";

/// Runs an example workflow, with local steps in place of other people's actions.
fn act(scene: &Scene, workflow: &str, name: &str, event: Value) -> Output {
    let copy = |path: &str| std::fs::read_to_string(project_root().join(path)).unwrap();
    let action =
        copy("action.yml").replace("  binary:\n", &format!("  binary:\n    default: {}\n", binary().display()));
    write_all(
        &scene.path("action"),
        &["Cargo.toml", "scripts/action-install", "scripts/lib/common.sh"].map(|path| (path.into(), copy(path))).into(),
    );
    write_all(&scene.path("action"), &files([("action.yml", &action)]));
    let text = copy(&format!("examples/workflows/{workflow}.yml"))
        .replace("uses: actions/checkout@v5", CHECKOUT)
        .replace("uses: aws-actions/configure-aws-credentials@v5", "run: 'true'");
    let lines: Vec<_> = text.lines().collect();
    let is_their_input =
        |line: &str| ["persist-credentials", "role-to-assume", "aws-region"].iter().any(|input| line.contains(input));
    let kept = lines.iter().enumerate().filter(|(index, line)| {
        !is_their_input(line) && !lines.get(index + 1).is_some_and(|next| is_their_input(next))
    });
    write_all(
        &scene.path("act"),
        &files([("workflow.yml", &kept.map(|(_, line)| format!("{line}\n")).collect::<String>())]),
    );

    let mut act = scene.command(
        "act",
        &[
            name,
            "-W",
            "../act/workflow.yml",
            "-e",
            &event_file(scene, event),
            "--action-offline-mode",
            "--no-cache-server",
            "--no-skip-checkout",
        ],
    );
    act.args([
        "--cache-server-addr",
        "127.0.0.1",
        "--artifact-server-addr",
        "127.0.0.1",
        "--container-daemon-socket",
        "-",
    ])
    .env("ACT_DISABLE_VERSION_CHECK", "1");
    act.args([
        "-P",
        "ubuntu-latest=-self-hosted",
        "-P",
        "linux-64gb=-self-hosted",
        "--local-repository",
        &format!("OWNER/stackturn@v0.1.0={}", scene.path("action").display()),
    ]);
    let url = &scene.github.url;
    for variable in [
        format!("GITHUB_API_URL={url}/api/v3"),
        format!("GITHUB_SERVER_URL={url}"),
        format!("GITHUB_REPOSITORY={REPO}"),
        format!("ORIGIN={}", scene.path("github/acme/infra.git").display()),
    ] {
        act.args(["--env", &variable]);
    }
    act.args([
        "-s",
        &format!("GITHUB_TOKEN={TOKEN}"),
        "-s",
        "PULUMI_CONFIG_PASSPHRASE",
        "--var",
        "LOCK_TABLE=acme-locks",
    ]);
    act.args(["--var", &format!("PULUMI_BACKEND_URL={}", scene.env["PULUMI_BACKEND_URL"])])
        .env("DOCKER_HOST", format!("unix://{}", scene.path("no-docker").display()))
        .run()
}

#[test]
fn the_example_workflows_preview_deploy_on_a_comment_and_deploy_on_merge() {
    let mut scene = scene(&["dev"], "  - {match: '*/*', deploy: both}\n");
    scene.use_aws();
    scene.env.remove("STACKTURN_AWS_PREFIX");
    let pull = scene.open(&scene.resources("app", json!({"thing": "first"})));
    act(&scene, "preview", "pull_request", pull_event(&scene, pull)).exits(0);
    has!(comments(&scene)[0], "1 to create", "Comment `/pulumi up` to deploy");

    let id = format!("{}/organization/app/dev", scene.env["PULUMI_BACKEND_URL"]);
    scene.aws().put_foreign_row("acme-locks", &id);
    std::thread::scope(|scope| {
        let up = scope
            .spawn(|| act(&scene, "commands", "issue_comment", scene.comment_payload(pull, "writer", "/pulumi up")));
        until("it to wait its turn", || up.is_finished() || scene.aws().row_ids("acme-locks").len() == 2);
        assert_eq!(scene.deployed("app/dev/thing"), None);
        scene.aws().delete_row("acme-locks", &id);
        has!(up.join().unwrap().exits(0), "Waiting: the lock is held by `a-script`");
    });
    has!(comments(&scene)[1], "deployed", "1 created");

    let older = scene.merge(pull);
    let second = scene.open(&scene.resources("app", json!({"thing": "second"})));
    let newer = scene.merge(second);
    for push in [newer, older] {
        act(&scene, "deploy", "push", push).exits(0);
        assert_eq!(scene.deployed("app/dev/thing").unwrap(), "second");
    }
    assert_eq!((comments(&scene).len(), scene.github.state().deployments.len()), (3, 2));
}

#[test]
fn the_matrix_gives_each_stack_its_runner_and_its_comment() {
    let scene = scene(&["dev", "big"], "  - {match: app/big, pool: high-memory}\n");
    let empty = scene.open(&files([("README.md", "1")]));
    act(&scene, "matrix", "pull_request", pull_event(&scene, empty)).exits(0);
    let pull = scene.open(&scene.resources("app", json!({"thing": 1})));
    has!(
        act(&scene, "matrix", "pull_request", pull_event(&scene, pull)).exits(0),
        "app/big on \"linux-64gb\"",
        "app/dev on \"ubuntu-latest\""
    );
    let all = comments(&scene);
    assert_eq!(all.len(), 2);
    has!(all.concat(), "`app/big` | ✅ previewed | 1 to create", "`app/dev` | ✅ previewed | 1 to create");
}
