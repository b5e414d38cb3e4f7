//! The Action: the example workflows under `act`, and the binary as the runner starts and stops it.

use std::{collections::HashMap, process::Command};

use serde_json::{Value, json};
use stackturn_tests::{
    binary,
    github::{Grant, Pull, REPO, WORKFLOW_BOT},
    has, lacks,
    process::{Output, Run, Signal, is_alive},
    project_root,
    sandbox::{Sandbox, files, write_all},
    scene::{Scene, rules},
    until,
};

const TOKEN: &str = "ghs_the-workflows-token";

/// What `actions/checkout` does by default: one commit, and no history.
const CHECKOUT: &str = "run: git init -q . && git fetch -q --depth=1 \"file://$ORIGIN\" main && git checkout -q FETCH_HEAD && test -e .git/shallow";

fn scene(stacks: &[&str], more_rules: &str) -> Scene {
    let mut scene = Scene::new(Sandbox::with_packages());
    scene.webhooks = false;
    scene.github.state().tokens.insert(TOKEN.into(), Grant::Workflow { writes: true });
    scene.begin(&[scene.project("app", stacks, json!({})), rules(more_rules)].concat());
    scene
}

fn comments(scene: &Scene) -> Vec<String> {
    scene
        .github
        .state()
        .comments
        .iter()
        .filter(|comment| comment.author == WORKFLOW_BOT)
        .map(|comment| comment.body.clone())
        .collect()
}

fn event_file(scene: &Scene, mut event: Value) -> String {
    event["repository"] = scene.github.state().repository();
    let path = scene.path(&format!("event-{}.json", stackturn_lock::random_id()));
    std::fs::write(&path, event.to_string()).unwrap();
    path.display().to_string()
}

fn pull_event(scene: &Scene, number: u64) -> Value {
    json!({"action": "synchronize", "pull_request": {"number": number, "head": {"sha": scene.head(number)}}})
}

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

/// The Action's second step, in `workspace`.
fn step(scene: &Scene, workspace: &str, name: &str, event: Value, mut inputs: Value) -> Command {
    inputs["github-token"] = TOKEN.into();
    std::fs::create_dir_all(scene.path(workspace)).unwrap();
    let mut command = scene.stackturn(&["action"]);
    for (variable, file) in [("GITHUB_OUTPUT", "output"), ("GITHUB_STEP_SUMMARY", "summary"), ("GITHUB_PATH", "path")] {
        std::fs::write(scene.path(file), "").unwrap();
        command.env(variable, scene.path(file));
    }
    command.envs([
        ("GITHUB_EVENT_NAME", name),
        ("GITHUB_REPOSITORY", REPO),
        ("GITHUB_RUN_ID", "1"),
        ("GITHUB_ACTOR", "writer"),
        ("GITHUB_SERVER_URL", &scene.github.url),
    ]);
    command
        .env("GITHUB_API_URL", format!("{}/api/v3", scene.github.url))
        .env("GITHUB_EVENT_PATH", event_file(scene, event));
    command.env("GITHUB_WORKSPACE", scene.path(workspace)).env("STACKTURN_INPUTS", inputs.to_string());
    command
}

fn outputs(scene: &Scene) -> HashMap<String, String> {
    let (text, mut found) = (std::fs::read_to_string(scene.path("output")).unwrap(), HashMap::new());
    let mut lines = text.lines();
    while let Some((name, end)) = lines.next().and_then(|line| line.split_once("<<")) {
        found.insert(name.to_owned(), lines.by_ref().take_while(|line| *line != end).collect::<Vec<_>>().join("\n"));
    }
    found
}

/// The workflow commands that the runner would obey.
fn obeyed(log: &str) -> Vec<&str> {
    let (mut resume, mut commands) = (None::<String>, Vec::new());
    for line in log.lines() {
        match line.strip_prefix("::stop-commands::") {
            _ if resume.is_some() => resume = resume.filter(|token| token != line),
            Some(token) => resume = Some(format!("::{token}::")),
            None => commands.extend((line.trim_start().starts_with("::") || line.contains("##[")).then_some(line)),
        }
    }
    commands
}

#[test]
fn a_comment_command_keeps_the_gates_the_guard_and_the_reviewed_changes() {
    let scene = scene(&["dev"], "  - {match: '*/*', guard: ['*:Thing']}\n");
    let pull = scene.open(&scene.resources("app", json!({"thing": 1})));
    let say = |author: &str, text: &str| {
        step(&scene, "job", "issue_comment", scene.comment_payload(pull, author, text), json!({})).run();
        format!("{} {}", outputs(&scene)["result"], comments(&scene).pop().unwrap())
    };
    has!(say("reader", "/pulumi up"), "refused", "needs write access");
    assert!(scene.github.state().fetches.is_empty() && !scene.path("job/.git").exists());
    has!(say("reader", "/pulumi help"), "succeeded", "`/pulumi up [STACK…]`");
    has!(say("writer", "/pulumi up"), "failed", "It has no preview of");
    has!(say("writer", "/pulumi preview"), "succeeded", "1 to create");

    scene.write(&scene.resources("app", json!({"laptop": 1})));
    scene.pulumi(&["-C", "app", "up", "-s", "dev", "-yf"]);
    scene.git(&["checkout", "--quiet", "."]);
    has!(say("writer", "/pulumi up --confirm"), "changed ", "more than was reviewed: delete `laptop`");
    has!(say("writer", "/pulumi up"), "failed", "add `--confirm`");
    has!(say("writer", "/pulumi up --confirm"), "succeeded", "1 created, 1 deleted");
    scene.push(pull, &scene.resources("app", json!({"thing": 2})));
    has!(say("writer", "/pulumi up"), "It has no preview of");
    assert_eq!(scene.deployed("app/dev/thing").unwrap(), "1");
}

#[test]
fn a_forks_read_only_token_gives_a_summary_and_a_program_can_issue_no_command() {
    let scene = scene(
        &["dev"],
        "  - {match: '*/*', hooks: {setup: 'echo ::set-output name=a::b; echo \"x ##[add-mask]y\"; env'}}\n",
    );
    scene.github.state().tokens.insert(TOKEN.into(), Grant::Workflow { writes: false });
    let pull = scene.open_as(Pull { fork: true, ..Pull::default() }, &scene.resources("app", json!({"thing": 1})));
    let log = step(&scene, "job", "pull_request", pull_event(&scene, pull), json!({})).ok().stdout;
    has!(log, "::set-output name=a::b", "GITHUB_REPOSITORY=");
    lacks!(log, "STACKTURN_INPUTS", "GITHUB_OUTPUT");
    assert!(matches!(obeyed(&log)[..], [notice] if notice.starts_with("::notice::The token cannot comment")), "{log}");
    has!(std::fs::read_to_string(scene.path("summary")).unwrap(), "1 to create");
    assert_eq!(
        (outputs(&scene)["changes"].as_str(), outputs(&scene)["has-changes"].as_str()),
        (r#"{"create":1}"#, "true")
    );
}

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
    run("destroy", json!({"remove": "true"})).exits(0);
    lacks!(scene.pulumi(&["-C", "app", "stack", "ls"]), "dev");
    has!(run("preview", json!({"diff": "yes please"})).exits(1), "::error::the input `diff` is `yes please`");
}

#[test]
fn the_runners_cancel_sequence_gives_pulumi_one_sigint_and_frees_the_lock() {
    let mut scene = scene(&["dev"], "");
    scene.set("STACKTURN_LEASE", "5s");
    scene.write(&scene.resources("app", json!({"thing": "first"})));
    scene.hold();
    let inputs = json!({"command": "up", "stack-name": "dev", "work-dir": "app", "upsert": "true"});
    let job = step(&scene, "repo", "push", json!({}), inputs).start(scene.dir.path());
    let provider = scene.provider_starts("first");
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        job.signal(signal);
        std::thread::sleep(std::time::Duration::from_secs(2));
        assert!(is_alive(provider), "a second SIGINT would have abandoned the create");
    }
    job.signal(Signal::SIGKILL);
    scene.stackturn(&["recover", "-C", "app", "-s", "dev", "--confirm"]).ok();
    assert!(!is_alive(provider));
}

#[test]
fn downloads_are_checked_against_their_checksums() {
    let mut scene = scene(&[], "");
    let root = scene.path("served");
    let (url, _server) = stackturn_tests::serve(axum::Router::new().fallback(move |uri: axum::http::Uri| {
        std::future::ready(std::fs::read(root.join(&uri.path()[1..])).map_err(|_| axum::http::StatusCode::NOT_FOUND))
    }));
    let script = format!(
        ". {root}/scripts/lib/common.sh; mkdir -p ../build/pulumi; cd ../build; printf '#!/bin/sh\\necho v3.277.0\\n' | tee stackturn > pulumi/pulumi; chmod +x stackturn pulumi/pulumi
         publish() {{ mkdir -p $1; tar -czf $1/$2 $4; echo \"$(sha256_of $1/$2)  $2\" > $1/$3; }}
         for owner in good bad; do
           publish ../served/$owner/releases/download/v$(version_in {root}) stackturn-$(version_in {root})-$(platform).tar.gz SHA256SUMS stackturn
           for v in 3.1.0 3.277.0; do publish ../served/$owner/releases/download/v$v pulumi-v$v-$(platform).tar.gz pulumi-$v-checksums.txt pulumi; done
         done
         for archive in ../served/bad/*/*/*/*.gz; do echo >> $archive; done",
        root = project_root().display()
    );
    scene.command("bash", &["-ec", &script]).ok();
    let temp = scene.path("tmp");
    scene.set("RUNNER_TEMP", temp.display());
    for (owner, code) in [("bad", 1), ("good", 0)] {
        let mut ours = scene.command(project_root().join("scripts/action-install"), &[]);
        let ours = ours
            .env("GITHUB_SERVER_URL", &url)
            .env("ACTION_REPOSITORY", owner)
            .env("GITHUB_OUTPUT", scene.path("installed"))
            .run();
        let repository = format!("{url}/{owner}");
        let mut pulumi =
            step(&scene, "repo", "push", json!({}), json!({"command": "install", "pulumi-version": "3.1.0"}));
        let mut for_tests = scene
            .command("bash", &["-ec", &format!(". {}/scripts/lib/tools.sh; need_pulumi", project_root().display())]);
        for_tests.env("STACKTURN_TOOLS", scene.path("tools"));
        for output in [
            ours,
            pulumi.env("STACKTURN_PULUMI_REPOSITORY", &repository).run(),
            for_tests.env("STACKTURN_PULUMI_REPOSITORY", &repository).run(),
        ] {
            assert_eq!(
                output.exits(code).to_string().contains("does not match its published checksum"),
                owner == "bad"
            );
        }
    }
    let named =
        |file: &str| std::fs::read_to_string(scene.path(file)).unwrap().trim().trim_start_matches("binary=").to_owned();
    for program in
        [named("installed"), named("path") + "/pulumi", scene.path("tools/pulumi-3.277.0/pulumi").display().to_string()]
    {
        assert_eq!(scene.command(program, &[]).ok().stdout, "v3.277.0\n");
    }
    step(&scene, "repo", "push", json!({}), json!({"command": "install", "pulumi-version": ">=3.100 <4"}))
        .env("STACKTURN_PULUMI_REPOSITORY", &url)
        .ok();
    assert_eq!(named("path"), "", "the one on PATH will do");
}
