//! `init`, `doctor` and `setup github`.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;
use stackturn_tests::{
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
    let arguments = ["setup", "github", "--org", "acme", "--github-api-url", &format!("{}/api/v3", scene.github.url)];
    let mut setup = scene.start(&arguments);
    let start = setup.wait_for("in a browser").split(' ').nth(1).unwrap().to_owned();
    let (here, state) = start.rsplit_once('/').unwrap();
    has!(
        scene.http(|client| client.get(&start)).1,
        "/organizations/acme/settings/apps/new?state=",
        "&quot;contents&quot;:&quot;read&quot;"
    );
    assert_eq!(scene.http(|client| client.get(format!("{here}/created?code=manifest-code&state=other"))).0, 400);
    scene.http(|client| client.get(format!("{here}/created?code=manifest-code&state={state}")));
    lacks!(setup.wait().exits(0), "client-secret", "PRIVATE KEY");
    assert_eq!(scene.path("data/state/github-app.pem").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    has!(scene.stackturn(&arguments).run().exits(2), "already holds an App's credentials");

    scene.write(&scene.project("app", &["dev"], json!({})));
    has!(
        scene.stackturn(&["doctor"]).ok().stdout,
        "ok      pulumi: v3.",
        "ok      node: v",
        "ok      config: 1 stack",
        "ok      backend",
        "whoever can preview can deploy"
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
