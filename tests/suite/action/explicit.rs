//! `command: up` and its like, which behave as pulumi/actions does.

use serde_json::{Value, json};
use stackturn_tests::{has, lacks, process::Run, sandbox::files};

use super::{comments, obeyed, outputs, pull_event, scene, step};

#[test]
fn explicit_commands_take_the_inputs_of_pulumi_actions() {
    let scene = scene(&[], "");
    let pull = scene.open(&files([("README.md", "1")]));
    let program = "module.exports = ({pulumi, config}) => ({plain: 'open', nested: {inner: pulumi.secret('made-by-the-program'), given: config.requireSecret('key')}});";
    scene.write(&[scene.resources("app", json!({"thing": 1, "a,b": 1})), files([("app/more.js", program)])].concat());
    let run = |command: &str, mut inputs: Value| {
        inputs.as_object_mut().unwrap().extend(
            json!({"command": command, "stack-name": "dev", "work-dir": "app", "comment-on-pr": "true"})
                .as_object()
                .unwrap()
                .clone(),
        );
        step(&scene, "repo", "pull_request", pull_event(&scene, pull), inputs).run()
    };
    let config = |value: &str| format!("value: {{value: {value}}}\nkey: {{value: from-the-workflow, secret: true}}");
    let urn = "urn:pulumi:dev::app::pulumi-nodejs:dynamic/test:Thing::a,b";
    let log = run("update", json!({"upsert": "true", "config-map": config("1.10"), "message": "$(touch pwned)", "parallel": "1", "exclude": urn, "color": "always"})).exits(0).stdout;
    assert_eq!((scene.deployed("app/dev/thing").unwrap().as_str(), scene.deployed("app/dev/a,b")), ("1.10", None));
    has!(obeyed(&log).join("\n"), "::add-mask::made-by-the-program", "::add-mask::from-the-workflow");
    assert_eq!(
        serde_json::from_str::<Value>(&outputs(&scene)["outputs"]).unwrap()["nested"]["inner"],
        "made-by-the-program"
    );
    has!(outputs(&scene)["output"], "Resources:", "\x1b[");
    has!(scene.pulumi(&["-C", "app", "stack", "history", "-s", "dev"]), "Message: $(touch pwned)");

    run("up", json!({"config-map": config("fail")})).exits(1);
    assert_eq!((outputs(&scene)["result"].as_str(), comments(&scene).len()), ("failed", 1));
    has!(
        format!("{}{}", comments(&scene)[0], outputs(&scene)["outputs"]),
        "the provider refused",
        "\"plain\":\"open\""
    );
    lacks!(comments(&scene)[0], "made-by-the-program", "from-the-workflow");
    run("output", json!({})).exits(0);
    has!(outputs(&scene)["outputs"], "open");
    let thing = urn.replace("a,b", "thing");
    has!(run("destroy", json!({"remove": "true", "target": thing})).exits(1), "the stack was not removed");
    run("destroy", json!({"remove": "true"})).exits(0);
    lacks!(scene.pulumi(&["-C", "app", "stack", "ls"]), "dev");
    has!(run("preview", json!({"diff": "yes please"})).exits(1), "::error::the input `diff` is `yes please`");
    has!(run("up", json!({"comment-on-pr-number": "#1", "upsert": "true"})).exits(1), "Write a pull request's number");
    lacks!(scene.pulumi(&["-C", "app", "stack", "ls"]), "dev");
}

#[test]
fn later_steps_find_the_stack_selected_and_its_config_exact() {
    let scene = scene(&[], "");
    let config = "empty: {value: ''}\nreturn: {value: \"a\\r\"}\nkey:\n  secret: true\n  value: |\n    -----BEGIN KEY-----\n    body\n    -----END KEY-----\n";
    let inputs = json!({"command": "preview", "stack-name": "dev", "work-dir": "app", "upsert": "true", "config-map": config, "parallel": "0"});
    let log = step(&scene, "repo", "push", json!({}), inputs).ok().stdout;
    let stored: Value =
        serde_json::from_str(&scene.pulumi(&["-C", "app", "config", "--json", "--show-secrets"])).unwrap();
    let values = ["app:empty", "app:return", "app:key"].map(|key| stored[key]["value"].as_str().unwrap());
    assert_eq!(values, ["", "a\r", "-----BEGIN KEY-----\nbody\n-----END KEY-----\n"]);
    assert_eq!(log.matches("::stop-commands::").count(), 2, "the masks share one switch:\n{log}");
}

#[test]
fn the_project_files_backend_comes_before_cloud_url() {
    let mut scene = scene(&[], "");
    scene.env.remove("PULUMI_BACKEND_URL");
    let project = std::fs::read_to_string(scene.path("repo/app/Pulumi.yaml")).unwrap();
    scene.write(&files([(
        "app/Pulumi.yaml",
        &format!("{project}backend:\n  url: file://{}\n", scene.path("state").display()),
    )]));
    let url = format!("file://{}", scene.path("world").display());
    let inputs =
        json!({"command": "preview", "stack-name": "dev", "work-dir": "app", "upsert": "true", "cloud-url": url});
    has!(
        step(&scene, "repo", "push", json!({}), inputs).ok().stdout,
        "::warning::The project file's `backend` is used"
    );
    has!(scene.pulumi(&["-C", "app", "stack", "ls"]), "dev*");
}

#[test]
fn upsert_creates_a_stack_on_pulumi_cloud() {
    let mut scene = scene(&[], "");
    let cloud = stackturn_tests::cloud::Cloud::start(&mut scene);
    let inputs = json!({"command": "preview", "stack-name": "acme/dev", "work-dir": "app", "upsert": "true"});
    step(&scene, "repo", "push", json!({}), inputs).ok();
    assert_eq!(cloud.state().stacks.keys().collect::<Vec<_>>(), ["acme/app/dev"]);
}

#[test]
fn an_explicit_command_builds_as_the_rule_says_and_keeps_its_aws_role_fresh() {
    let build = "cp $AWS_WEB_IDENTITY_TOKEN_FILE first; while cmp -s first $AWS_WEB_IDENTITY_TOKEN_FILE; do sleep 0.2; done; \
                 cp fresh.json resources.json; test -z $AWS_ACCESS_KEY_ID";
    let mut scene = scene(&["dev"], &format!("  - {{match: app/dev, build: '{build}'}}\n"));
    scene.use_aws();
    scene.env.remove("STACKTURN_AWS_PREFIX");
    let pull = scene.open(&files([("README.md", "1")]));
    scene.write(&files([("app/fresh.json", &scene.resources("app", json!({"thing": "built"}))[0].1)]));
    let inputs = json!({
        "command": "up", "stack-name": "dev", "work-dir": "app", "upsert": "true", "lock-table": "acme-locks",
        "comment-on-pr": "true", "comment-on-pr-number": 0, "aws-role": "arn:aws:iam::000000000000:role/deployer",
        "cache": "true",
    });
    let up = || step(&scene, "repo", "pull_request", pull_event(&scene, pull), inputs.clone());
    has!(up().run().exits(1), "`id-token: write`");
    let (oidc, _server) = stackturn_tests::oidc::start();
    let folders = format!("{}\n{}", scene.path("cache").display(), scene.path("plugins").display());
    let mut first = up();
    first.env("STACKTURN_ACTION_CACHE", folders).env("STACKTURN_ACTION_CACHE_MAY_SAVE", "true");
    let log = first.env("GITHUB_SHA", scene.git(&["rev-parse", "HEAD"])).envs(oidc).ok().stdout;
    assert_eq!(outputs(&scene).get("save-cache").map(String::as_str), Some("true"), "a first cache is always saved");
    has!(obeyed(&log).join("\n"), "::add-mask::e30.");
    assert_eq!(scene.deployed("app/dev/thing").unwrap(), "built");
    assert_eq!(scene.github.state().comments.iter().map(|comment| comment.pull).collect::<Vec<_>>(), [pull]);
}
