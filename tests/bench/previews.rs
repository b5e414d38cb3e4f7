//! From a change to its comment.

use std::time::Duration;

use serde_json::json;
use stackturn_tests::{
    process::Run,
    sandbox::{Sandbox, files, files_of},
    scene::{Scene, rules},
    until,
};

use crate::{repeat, report, timed};

pub fn discovery() {
    for projects in [100, 1000] {
        let sandbox = Sandbox::default();
        let project = |number: usize| {
            let manifest = format!(r#"{{"name": "p{number}", "dependencies": {{"lib": "1"}}}}"#);
            let named = [
                ("Pulumi.yaml", format!("name: p{number}\nruntime: nodejs\n")),
                ("Pulumi.dev.yaml", "{}".into()),
                ("package.json", manifest),
                ("tsconfig.json", "{}".into()),
            ];
            let sources =
                (0..46).map(move |file| (format!("src/f{file}.ts"), format!("export const value = {number}{file};\n")));
            named
                .map(|(name, text)| (name.to_owned(), text))
                .into_iter()
                .chain(sources)
                .map(move |(name, text)| (format!("projects/p{number}/{name}"), text))
        };
        sandbox.git(&["config", "gc.auto", "0"]);
        sandbox.commit(
            &(0..projects)
                .flat_map(project)
                .chain(files([("lib/package.json", r#"{"name": "lib"}"#), ("yarn.lock", "#")]))
                .collect(),
        );
        sandbox.commit(&files([("lib/index.ts", "export {};")]));
        let run = || {
            assert_eq!(sandbox.stackturn(&["stacks", "--since", "HEAD~1"]).ok().stdout.lines().count(), projects + 1)
        };
        repeat(&format!("stacks --since, {projects} projects in {} files", projects * 50), 5, |_| timed(run));
    }
}

/// One package with the projects inside it. Each project reaches about 50 modules, and a fifth of them the changed one.
pub fn python_discovery() {
    for projects in [86, 1000] {
        let sandbox = Sandbox::default();
        let body =
            "def size(name: str) -> int:\n    \"\"\"How large it is.\"\"\"\n    return len(name) + 1\n\n".repeat(50);
        let mut all = files([("pyproject.toml", "[project]\nname = 'estate'\n"), ("uv.lock", "#")]);
        for number in 0..200 {
            let next = if number % 40 == 39 { String::new() } else { format!("from . import m{}", number + 1) };
            all.push((format!("src/estate/lib/m{number}.py"), format!("import json, pulumi\n{next}\n{body}")));
        }
        for number in 0..projects {
            let dir = format!("src/estate/apps/p{number}");
            let own: String = (0..10).map(|file| format!("import f{file}\n")).collect();
            let program = format!("from estate.lib import m{}\n{own}{body}", number % 5 * 40);
            all.push((format!("{dir}/Pulumi.yaml"), format!("name: p{number}\nruntime: python\n")));
            all.push((format!("{dir}/Pulumi.dev.yaml"), "{}".into()));
            all.push((format!("{dir}/__main__.py"), program));
            all.extend((0..47).map(|file| (format!("{dir}/f{file}.py"), format!("VALUE = {number}{file}\n"))));
        }
        sandbox.git(&["config", "gc.auto", "0"]);
        sandbox.commit(&all);
        sandbox.commit(&files([("src/estate/lib/m39.py", "VALUE = 1\n")]));
        let run = || {
            let lines = sandbox.stackturn(&["stacks", "--since", "HEAD~1"]).ok().stdout.lines().count();
            assert_eq!(lines, usize::div_ceil(projects, 5) + 1);
        };
        repeat(&format!("stacks --since, {projects} Python projects in {} files", all.len()), 5, |_| timed(run));
    }
}

pub fn render() {
    let sandbox = Sandbox::default();
    let state = |number: usize, size: &str| json!({"inputs": {"name": format!("queue-{number}"), "tags": {"size": size}, "policy": size.repeat(40)}});
    let step = |number| json!({"resourcePreEvent": {"planning": true, "metadata": {"op": "update", "urn": format!("urn:pulumi:s::p::aws:sqs/queue:Queue::q{number}"), "old": state(number, "small"), "new": state(number, "large")}}});
    let log: String =
        (0..10_000).map(step).chain([json!({"summaryEvent": {}})]).map(|event| format!("{event}\n")).collect();
    sandbox.write(&files([("events.jsonl", &log)]));
    repeat("render, 10,000 changes", 5, |_| timed(|| sandbox.stackturn(&["render", "events.jsonl"]).ok()));
}

/// Waits until the worker has done its upkeep, as it has between a person's pushes.
pub fn settle(scene: &Scene) {
    until("the upkeep", || scene.servers[0].output().contains("prepared the cache"));
    std::thread::sleep(Duration::from_millis(1500));
}

pub fn warm() {
    let mut scene = Scene::new(Sandbox::default());
    scene.begin(&files_of("examples/typescript"));
    scene.serve();
    let change = |text: &str| {
        files([("packages/settings/src/index.ts", &format!("export const greeting: string = '{text}';\n"))])
    };
    let first = scene.open(&change("cold"));
    scene.previewed(first);
    let shell = |scene: &Scene, script: &str| timed(|| scene.command("sh", &["-ec", script]).ok());
    let laptop = "node_modules/.bin/tsc --build infra && pulumi -C infra preview -s dev";
    let mut times: [Vec<Duration>; 4] = Default::default();
    for round in 0..3 {
        settle(&scene);
        times[0].push(shell(
            &scene,
            &format!("git clone -q . ../clean{round} && cd ../clean{round} && npm ci && {laptop}"),
        ));
        stackturn_tests::sandbox::write_all(&scene.path(&format!("clean{round}")), &change("laptop"));
        times[1].push(shell(&scene, &format!("cd ../clean{round} && {laptop}")));
        for index in [2, 3] {
            settle(&scene);
            scene.webhooks = false;
            let text = format!("round {round} {index}");
            let pull = if index == 2 {
                scene.push(first, &change(&text));
                first
            } else {
                scene.open(&change(&text))
            };
            scene.webhooks = true;
            times[index].push(timed(|| (scene.notify_pull(pull, "synchronize"), scene.main_comment(pull, &text))));
        }
    }
    let names = [
        "clean runner: clone, npm ci, tsc, preview",
        "warm laptop: tsc, preview",
        "webhook to comment, another push",
        "webhook to comment, a new pull request",
    ];
    for (name, times) in names.into_iter().zip(times) {
        report(name, times);
    }
}

pub fn writes() {
    let mut scene = Scene::new(Sandbox::with_packages());
    let names: Vec<_> = (0..50).map(|number| format!("s{number}")).collect();
    scene.begin(
        &[scene.project("app", &names.iter().map(String::as_str).collect::<Vec<_>>(), json!({})), rules("")].concat(),
    );
    scene.serve();
    let pull = scene.open(&files([("app/index.js", "exports.value = 1;")]));
    for count in 1..=50 {
        until("the next preview", || scene.runs("status=succeeded").len() >= count);
    }
    scene.previewed(pull);
    let is_write = |route: &String| !route.starts_with("GET") && !route.ends_with("access_tokens");
    println!(
        "GitHub writes for a preview of 50 stacks: {}",
        scene.github.state().requests.iter().filter(|(route, _)| is_write(route)).count()
    );
}
