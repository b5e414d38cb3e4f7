//! The example workflows and the one that `init` writes, under `act`.

use serde_json::json;
use stackturn_tests::{
    github::{Grant, Pull},
    has, lacks,
    process::Run,
    sandbox::{Sandbox, files, files_of},
    scene::Scene,
    until,
};

use super::{
    TOKEN,
    act::{act, example, jobs},
    comments, pull_event, scene,
};

const SAYS_ITS_ROLE: &str =
    "  - {match: '*/*', deploy: both, hooks: {setup: 'echo \"$STACKTURN_OP as ${AWS_ROLE_ARN##*/}.\"'}}\n";

fn status(scene: &Scene, pull: u64) -> String {
    let head = scene.head(pull);
    scene.github.state().own_status(&head)
}

pub fn written_by_init(scene: &Scene) -> String {
    scene.stackturn(&["init"]).ok();
    let text = std::fs::read_to_string(scene.path("repo/.github/workflows/stackturn.yml")).unwrap();
    std::fs::remove_dir_all(scene.path("repo/.github")).unwrap();
    text
}

#[test]
fn only_a_job_with_the_deploy_environment_has_the_deploy_role() {
    let mut workflows = ["commands", "deploy", "matrix", "preview", "review"].map(example).to_vec();
    workflows.push(written_by_init(&scene(&[], "")));
    for job in workflows.iter().flat_map(|workflow| jobs(workflow).into_values()) {
        let steps = job["steps"].to_string();
        assert_eq!(steps.contains("DEPLOY_ROLE"), job["environment"] == "deploy", "{job:#}");
        assert_eq!(steps.contains("_ROLE"), job["permissions"]["id-token"] == "write", "{job:#}");
        has!(job["name"], "\"Stackturn ");
    }
}

#[test]
fn the_workflow_that_init_writes_keeps_previews_and_deploys_apart() {
    let scene = scene(&["dev"], SAYS_ITS_ROLE);
    let workflow = written_by_init(&scene);
    let pull = scene.open(&scene.resources("app", json!({"thing": "fail"})));
    let say =
        |author: &str, text: &str| act(&scene, &workflow, "issue_comment", scene.comment_payload(pull, author, text));
    has!(act(&scene, &workflow, "pull_request", pull_event(&scene, pull)).exits(0), "preview as reader.");
    assert_eq!(status(&scene, pull), "success: 1 stack passed");
    lacks!(say("reader", "/pulumi up"), "Stackturn deploy");
    has!(say("writer", "/pulumi up").exits(1), "up as deployer.");
    assert_eq!(status(&scene, pull), "failure: app/dev: deploy failed");

    scene.push(pull, &scene.resources("app", json!({"thing": "mended"})));
    let previewed = say("writer", "/pulumi preview").exits(0);
    has!(previewed, "preview as reader.");
    lacks!(previewed, "Stackturn deploy");
    has!(act(&scene, &workflow, "push", scene.merge(pull)).exits(0), "up as deployer.");
    has!(comments(&scene).pop().unwrap(), "deployed", "1 created");
}

#[test]
fn the_readmes_workflow_posts_a_preview() {
    let scene = scene(&["dev"], "");
    let workflow = include_str!("../../../README.md").split("```yaml\n").nth(1).unwrap().split("```").next().unwrap();
    let pull = scene.open(&scene.resources("app", json!({"thing": 1})));
    act(&scene, workflow, "pull_request", pull_event(&scene, pull)).exits(0);
    has!(comments(&scene)[0], "1 to create");
    assert_eq!(status(&scene, pull), "success: 1 stack passed");
}

#[test]
#[ignore = "slow"]
fn the_preview_example_takes_forks_new_bases_and_merge_groups() {
    let scene = scene(&["dev"], "");
    let workflow = example("preview");
    let pull = scene.open_as(Pull { fork: true, ..Pull::default() }, &scene.resources("app", json!({"thing": 1})));
    let mut edit = pull_event(&scene, pull);
    edit["action"] = "edited".into();
    lacks!(act(&scene, &workflow, "pull_request", edit.clone()), "preview of app/dev");
    edit["changes"] = json!({"base": {"ref": {"from": "older"}}});
    scene.github.state().tokens.insert(TOKEN.into(), Grant::Workflow { writes: false });
    has!(act(&scene, &workflow, "pull_request", edit).exits(0), "The token cannot comment");

    scene.github.state().tokens.insert(TOKEN.into(), Grant::Workflow { writes: true });
    let group = json!({"head_sha": scene.head(pull), "base_sha": scene.git(&["rev-parse", "main"])});
    act(&scene, &workflow, "merge_group", json!({"action": "checks_requested", "merge_group": group})).exits(0);
    assert_eq!(status(&scene, pull), "success: 1 stack passed");
}

#[test]
#[ignore = "slow"]
fn the_example_workflows_preview_deploy_on_a_comment_and_deploy_on_merge() {
    let mut scene = scene(&["dev"], "  - {match: '*/*', deploy: both}\n");
    scene.use_aws();
    scene.env.remove("STACKTURN_AWS_PREFIX");
    let pull = scene.open(&scene.resources("app", json!({"thing": "first"})));
    act(&scene, &example("preview"), "pull_request", pull_event(&scene, pull)).exits(0);
    has!(comments(&scene)[0], "1 to create", "Comment `/pulumi up` to deploy");

    let id = format!("{}/organization/app/dev", scene.env["PULUMI_BACKEND_URL"]);
    scene.aws().put_foreign_row("acme-locks", &id);
    std::thread::scope(|scope| {
        let up = scope.spawn(|| {
            act(&scene, &example("commands"), "issue_comment", scene.comment_payload(pull, "writer", "/pulumi up"))
        });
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
        act(&scene, &example("deploy"), "push", push).exits(0);
        assert_eq!(scene.deployed("app/dev/thing").unwrap(), "second");
    }
    assert_eq!((comments(&scene).len(), scene.github.state().deployments.len()), (3, 2));
}

#[test]
fn the_matrix_gives_each_stack_its_runner_and_its_comment() {
    let scene = scene(&["dev", "big"], "  - {match: app/big, pool: high-memory}\n");
    let empty = scene.open(&files([("README.md", "1")]));
    act(&scene, &example("matrix"), "pull_request", pull_event(&scene, empty)).exits(0);
    let pull = scene.open(&scene.resources("app", json!({"thing": 1})));
    has!(
        act(&scene, &example("matrix"), "pull_request", pull_event(&scene, pull)).exits(0),
        "app/big on \"linux-64gb\"",
        "app/dev on \"ubuntu-latest\""
    );
    let statuses = [empty, pull].map(|number| status(&scene, number));
    assert_eq!(statuses, ["success: no stack needs a preview", "success: 2 stacks passed"]);
    let all = comments(&scene);
    assert_eq!(all.len(), 2);
    has!(all.concat(), "`app/big` | ✅ previewed | 1 to create", "`app/dev` | ✅ previewed | 1 to create");
}

/// The steps of `docs/check.md`.
#[test]
#[ignore = "installs and builds the TypeScript example four times"]
fn the_ten_minute_check_goes_as_its_page_says() {
    let mut scene = Scene::new(Sandbox::default());
    scene.webhooks = false;
    scene.github.state().tokens.insert(TOKEN.into(), Grant::Workflow { writes: true });
    scene.begin(&files_of("examples/typescript"));
    let workflow = written_by_init(&scene);
    let greeting = |value: &str| {
        files([("packages/settings/src/index.ts", &format!("export const greeting: string = {value};\n"))])
    };
    let pull = scene.open(&greeting("1"));
    let say = |text: &str| act(&scene, &workflow, "issue_comment", scene.comment_payload(pull, "writer", text));
    act(&scene, &workflow, "pull_request", pull_event(&scene, pull)).exits(1);
    assert_eq!(status(&scene, pull), "failure: site/dev: preview failed");
    has!(comments(&scene)[0], "TS2322");

    scene.push(pull, &greeting("\"Hello\""));
    act(&scene, &workflow, "pull_request", pull_event(&scene, pull)).exits(0);
    assert_eq!((status(&scene, pull).as_str(), comments(&scene).len()), ("success: 1 stack passed", 1));
    has!(comments(&scene)[0], "4 to create");
    say("/pulumi up").exits(0);
    has!(comments(&scene)[1], "4 created");
    say("/pulumi status").exits(0);
    has!(comments(&scene)[2], "deployed");
    act(&scene, &workflow, "push", scene.merge(pull)).exits(0);
    has!(comments(&scene)[3], "deployed", "no changes");
    assert_eq!(scene.github.state().deployments.len(), 2);
}
