//! `init`, `doctor` and `setup github`.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;
use stackturn_tests::{
    github::{APP_ID, KEYS},
    has, lacks,
    process::Run,
    sandbox::{Sandbox, files},
    scene::Scene,
};

#[test]
fn init_writes_files_that_work_and_overwrites_nothing() {
    let sandbox = Sandbox::default();
    sandbox.write(
        &[sandbox.project("app", &["dev", "prod"], json!({})), sandbox.project("bare", &[], json!({}))].concat(),
    );
    has!(sandbox.stackturn(&["init"]).ok().stdout, "wrote stackturn.yaml", "wrote .github/workflows/stackturn.yml");
    has!(
        std::fs::read_to_string(sandbox.path("repo/stackturn.yaml")).unwrap(),
        "# Found app/prod",
        "\"*/prod\"",
        "bare/dev"
    );
    lacks!(sandbox.stackturn(&["stacks"]).ok().stderr, "matches no stack");
    sandbox.command("actionlint", &[]).ok();
    sandbox.write(&files([("stackturn.yaml", "# mine")]));
    has!(sandbox.stackturn(&["init", "-C", "app"]).ok().stdout, "kept  stackturn.yaml");
    assert_eq!(std::fs::read_to_string(sandbox.path("repo/stackturn.yaml")).unwrap(), "# mine");
    has!(sandbox.stackturn(&["completions", "bash"]).ok().stdout, "--lock-timeout");
}

#[test]
fn setup_github_saves_an_app_that_doctor_then_checks() {
    let mut scene = Scene::new(Sandbox::default());
    let arguments = [
        "setup",
        "github",
        "--org",
        "an-organisation-with-a-long-name",
        "--github-api-url",
        &format!("{}/api/v3", scene.github.url),
    ];
    let mut setup = scene.start(&arguments);
    let start = setup.wait_for("in a browser").split(' ').nth(1).unwrap().to_owned();
    let (here, state) = start.rsplit_once('/').unwrap();
    has!(
        scene.http(|client| client.get(&start)).1,
        "/organizations/an-organisation-with-a-long-name/settings/apps/new?state=",
        "Stackturn an-organisation-wit ",
        "&quot;contents&quot;:&quot;read&quot;"
    );
    assert_eq!(scene.http(|client| client.get(format!("{here}/created?code=manifest-code&state=other"))).0, 400);
    scene.http(|client| client.get(format!("{here}/created?code=manifest-code&state={state}")));
    lacks!(setup.wait().exits(0), "client-secret", "PRIVATE KEY");
    assert_eq!(scene.path("data/state/github-app.pem").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    has!(scene.stackturn(&arguments).run().exits(2), "already holds an App's credentials");

    scene.write(&scene.project("app", &["dev"], json!({})));
    scene.pulumi(&["-C", "app", "stack", "init", "dev"]);
    has!(
        scene.stackturn(&["doctor"]).ok().stdout,
        "ok      pulumi: v3.",
        "ok      node: v",
        "ok      config: 1 stack",
        "ok      backend",
        "ok      isolation: Landlock confines programs"
    );
    let _aws = stackturn_tests::aws::Aws::start(&mut scene);
    scene.write(&files([("stackturn.yaml", "stacks: [{match: '*', pool: large}]")]));
    let script = ". ../data/state/github-app.env && exec \"$0\" doctor --repos 'acme/*' --aws-prefix acme";
    let said = scene.command("sh", &["-c", script, stackturn_tests::binary().to_str().unwrap()]).run().exits(1).stdout;
    has!(
        said,
        "There is no pool `large`",
        "queue `acme-standard` does not exist",
        "table `acme-locks` does not exist",
        "checks: write",
        "the event issue_comment",
        "Landlock confines programs"
    );
}

#[test]
fn doctor_checks_each_installation() {
    let scene = Scene::new(Sandbox::default());
    let reads = ["metadata", "contents", "issues", "members", "merge_queues", "statuses"].map(|name| (name, "read"));
    let writes = ["checks", "deployments", "pull_requests"].map(|name| (name, "write"));
    let permissions: std::collections::BTreeMap<_, _> = reads.into_iter().chain(writes).collect();
    let grants = json!({"permissions": permissions, "events": stackturn_github::webhook::EVENTS});
    scene.github.state().app = grants.clone();
    let with = |name: &str, level: &str| {
        let mut grants = grants.clone();
        grants["permissions"][name] = level.into();
        vec![grants]
    };
    let mut complete = with("actions", "read");
    complete[0]["permissions"]["issues"] = "write".into();
    let cases = [
        (vec![], "FAILED  GitHub App: it is installed nowhere"),
        (with("checks", "read"), "FAILED  GitHub App: an installation has not accepted checks: write"),
        (vec![grants.clone()], "warning GitHub App: it lacks actions: read"),
        (with("actions", "read"), "warning GitHub App: it lacks issues: write"),
        (complete, "ok      GitHub App: it has its permissions and events in 1 installation"),
    ];
    for (installations, expected) in cases {
        scene.github.state().installations = installations;
        let mut doctor = scene.stackturn(&["doctor", "--repos", "acme/*", "--webhook-secret", "secret"]);
        doctor.env("STACKTURN_GITHUB_APP_KEY", &KEYS.0).env("STACKTURN_GITHUB_APP_ID", APP_ID.to_string());
        has!(doctor.env("STACKTURN_GITHUB_API_URL", format!("{}/api/v3", scene.github.url)).run().stdout, expected);
    }
}
