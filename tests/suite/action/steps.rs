//! The binary, as the runner starts and stops it.

use serde_json::{Value, json};
use stackturn_tests::{
    github::{Grant, Pull},
    has, lacks,
    process::{Run, Signal, is_alive},
    sandbox::files,
    scene::Scene,
};
use std::collections::HashMap;

use super::{TOKEN, comments, pull_event, scene, step};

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
    let thing = urn.replace("a,b", "thing");
    has!(run("destroy", json!({"remove": "true", "target": thing})).exits(1), "the stack was not removed");
    run("destroy", json!({"remove": "true"})).exits(0);
    lacks!(scene.pulumi(&["-C", "app", "stack", "ls"]), "dev");
    has!(run("preview", json!({"diff": "yes please"})).exits(1), "::error::the input `diff` is `yes please`");
    has!(run("up", json!({"comment-on-pr-number": "#1", "upsert": "true"})).exits(1), "Write a pull request's number");
    lacks!(scene.pulumi(&["-C", "app", "stack", "ls"]), "dev");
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
