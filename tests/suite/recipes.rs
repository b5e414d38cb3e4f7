//! The steps of `docs/recipes.md` on the TypeScript example, with the rules and options that the page itself gives.
//! A dynamic provider cannot import, so that recipe is in `real_provider.rs`.

use stackturn_tests::{
    eventually, has, lacks,
    process::{Run, Signal},
    sandbox::{Files, Sandbox, files, files_of},
    scene::Scene,
    until,
    visitor::{Visitor, path},
};

/// The first code block under a heading, without the indentation of its list.
pub fn snippet(heading: &str) -> String {
    let section = include_str!("../../docs/recipes.md").split(&format!("## {heading}\n")).nth(1).unwrap();
    let block = section.split("```").nth(1).unwrap().split_once('\n').unwrap().1;
    block.lines().map(|line| format!("{}\n", line.strip_prefix("   ").unwrap_or(line))).collect()
}

fn with_more(scene: &Scene, path: &str, more: &str) -> Files {
    files([(path, &(std::fs::read_to_string(scene.repo().join(path)).unwrap() + more))])
}

fn merge_rules(scene: &Scene, heading: &str) {
    scene.commit(&with_more(scene, "stackturn.yaml", &snippet(heading)));
    scene.push_main();
}

/// The program with one more file.
fn with_file(scene: &Scene, name: &str, path: &str, options: &str) -> Files {
    let line = format!("new File('{name}', {{path: join(folder, '{path}'), content: 'notes'}}, {options});\n");
    with_more(scene, "infra/src/index.ts", &line)
}

fn example() -> Scene {
    let mut scene = Scene::new(Sandbox::default());
    scene.begin(&files_of("examples/typescript"));
    scene.serve();
    scene
}

fn add_a_stack(scene: &Scene) {
    let stack_file = files([("infra/Pulumi.prod.yaml", "config:\n  site:title: Prod\n")]);
    let pull = scene.open(&[stack_file, with_more(scene, "stackturn.yaml", &snippet("Add a stack"))].concat());
    has!(scene.previewed(pull), "`site/prod`", "4 to create", "backend");
    scene.merge(pull);
    scene.announcement(pull, "`site/prod` deployed: 4 created");
}

#[test]
#[ignore = "deploys the TypeScript example many times"]
fn the_recipes_for_a_stack_from_its_first_deploy_to_its_removal() {
    let scene = example();
    let page = |stack: &str| std::fs::read_to_string(scene.path(&format!("world/{stack}/index.html"))).unwrap();
    add_a_stack(&scene);

    merge_rules(&scene, "Promote to prod");
    let pull = scene.open(&files([("packages/settings/src/index.ts", "export const greeting: string = 'New';\n")]));
    has!(scene.previewed(pull), "`site/dev`", "`site/prod`");
    scene.edit_pull(pull, |pull| pull.review("reviewer", "APPROVED"));
    scene.merge(pull);
    scene.announcement(pull, "`site/dev` deployed");
    eventually("the promotion to be offered", || {
        let history = scene.stackturn(&["history", "site"]).ok().stdout;
        let has_merge =
            history.contains(&format!("{}: It is ready to promote", &scene.git(&["rev-parse", "main"])[..7]));
        if has_merge { Ok(()) } else { Err(history) }
    });
    has!(scene.say(pull, "writer", "/pulumi promote"), "1 to update");
    lacks!(page("prod"), "New");
    has!(scene.say(pull, "writer", "/pulumi promote"), "`site/prod` deployed: 1 updated");

    has!(scene.say(pull, "writer", "/pulumi rollback site/prod"), "1 to update");
    has!(scene.say(pull, "writer", "/pulumi rollback site/prod"), "is paused");
    lacks!(page("prod"), "New");
    has!(scene.say(pull, "writer", "/pulumi resume site/prod"), "no longer paused");

    std::fs::write(scene.path("world/prod/robots.txt"), "by hand").unwrap();
    merge_rules(&scene, "Handle drift");
    let visitor = Visitor::with_token(&scene);
    visitor.sees(&path("/stacks", "acme/infra site/prod@infra"), "checked every 6 h");
    visitor.act("check", "acme/infra site/prod@infra", &[]);
    scene.issue("open", "by hand");
    scene.stackturn(&["freeze", "*/prod", "--reason", "incident 42"]).ok();
    let repair = || scene.notify("issue_comment", scene.issue_comment_payload("writer", "/pulumi up"));
    repair();
    let issue = scene.github.state().issues[0]["number"].as_u64().unwrap();
    scene.announcement(issue, "incident 42");
    scene.stackturn(&["unfreeze", "*/prod"]).ok();
    repair();
    scene.issue("closed", "");

    let trail = scene.stackturn(&["audit", "--since", "2020-10-01", "--stack", "*/prod", "--csv"]).ok().stdout;
    has!(trail, r#""change","writer","merge""#, r#""resume","writer""#, r#""rollback","writer""#);

    let rules = include_str!("../../examples/typescript/stackturn.yaml");
    let removal = scene.open(&files([("infra/Pulumi.prod.yaml", ""), ("stackturn.yaml", rules)]));
    has!(scene.previewed(removal), "removed, leaving");
    scene.edit_pull(removal, |pull| pull.review("reviewer", "APPROVED"));
    scene.merge(removal);
    has!(scene.say(removal, "writer", "/pulumi destroy site/prod --confirm"), "deleted");
    lacks!(scene.pulumi(&["-C", "infra", "stack", "ls"]), "prod");
}

#[test]
#[ignore = "deploys the TypeScript example many times"]
fn the_recipes_for_a_rename_and_for_review_stacks() {
    let scene = example();
    let pull = scene.open(&with_file(&scene, "old-name", "notes.txt", "{}"));
    scene.previewed(pull);
    scene.say(pull, "writer", "/pulumi up");
    scene.push(pull, &with_file(&scene, "new-name", "notes.txt", "{}"));
    has!(scene.previewed(pull), "1 to create, 1 to delete");
    scene.push(pull, &with_file(&scene, "new-name", "notes.txt", &snippet("Rename a resource")));
    has!(scene.previewed(pull), "Pulumi: 1 to update\n");
    has!(scene.say(pull, "writer", "/pulumi up"), "deployed");
    scene.merge(pull);
    scene.announcement(pull, "The deploy of");

    merge_rules(&scene, "Give each pull request a stack");
    let output = "export const host: string = `${pulumi.getStack()}.example.com`;\n";
    let pull = scene.open(&with_more(&scene, "infra/src/index.ts", output));
    has!(scene.main_comment(pull, "dev-pr-2.example.com"), "site/dev-pr-2");
    scene.merge(pull);
    scene.main_comment(pull, "torn down");
}

#[test]
#[ignore = "deploys the TypeScript example many times"]
fn the_recipes_for_unprotecting_and_for_rotating_a_secret() {
    let scene = example();
    let program = std::fs::read_to_string(scene.repo().join("infra/src/index.ts")).unwrap();
    let pull = scene.open(&with_file(&scene, "notes", "notes.txt", "{protect: true}"));
    scene.previewed(pull);
    scene.say(pull, "writer", "/pulumi up");
    scene.merge(pull);
    scene.announcement(pull, "The deploy of");

    let pull = scene.open(&files([("infra/src/index.ts", &program)]));
    has!(scene.previewed(pull), "failed", "protected");
    has!(scene.say(pull, "writer", "/pulumi state unprotect site/dev notes"), "no longer protected", "1 to delete");
    has!(scene.say(pull, "writer", "/pulumi state unprotect site/dev notes --confirm"), "state edited");
    scene.main_comment(pull, "1 to delete");
    has!(scene.say(pull, "writer", "/pulumi up"), "1 deleted");
    scene.merge(pull);
    scene.announcement(pull, "The deploy of");

    std::fs::write(scene.path("value.txt"), "A rotated title\n").unwrap();
    scene.sh(&format!("{} secret set site/dev title < ../value.txt", stackturn_tests::binary().display()));
    let stack_file = with_more(&scene, "infra/Pulumi.dev.yaml", "");
    lacks!(stack_file[0].1, "rotated");
    let pull = scene.open(&stack_file);
    has!(scene.previewed(pull), "to update");
    has!(scene.say(pull, "writer", "/pulumi up"), "deployed");
    has!(std::fs::read_to_string(scene.path("world/dev/index.html")).unwrap(), "A rotated title");
}

/// The example, with `site/dev` deployed from the default branch.
fn deployed_example() -> Scene {
    let scene = example();
    let pull = scene.open(&files([("infra/notes.md", "notes")]));
    scene.previewed(pull);
    scene.merge(pull);
    scene.announcement(pull, "`site/dev` deployed: 4 created");
    scene
}

#[test]
#[ignore = "deploys the TypeScript example many times"]
fn the_recipe_for_recovering_a_deploy() {
    let mut scene = deployed_example();
    // Writing to a pipe lasts until someone reads it, so the create is still in flight when the server dies.
    let notes = scene.path("world/dev/notes.txt");
    scene.sh("mkfifo -m 666 ../world/dev/notes.txt");
    let pull = scene.open(&with_file(&scene, "notes", "notes.txt", "{}"));
    scene.previewed(pull);
    let up = scene.tell(pull, "writer", "/pulumi up");
    until("the pending create", || {
        let state = std::fs::read_to_string(scene.path("state/.pulumi/stacks/site/dev.json"));
        state.is_ok_and(|state| state.contains("pending_operations") && state.contains("::notes"))
    });
    scene.servers[0].signal(Signal::SIGKILL);
    scene.servers[0].wait();
    scene.serve();
    has!(scene.reply_to(pull, up), "Comment `/pulumi recover site/dev`, then deploy again");
    lacks!(scene.main_comment(pull, "`/pulumi recover site/dev`"), "Push a fix");
    scene.sh("rm ../world/dev/notes.txt; printf notes > ../world/dev/notes.txt; chmod 666 ../world/dev/notes.txt");

    let urn = "urn:pulumi:dev::site::pulumi-nodejs:dynamic/example:File::notes";
    let question = scene.say(pull, "writer", "/pulumi recover site/dev");
    lacks!(scene.main_comment(pull, "✋ recovery needs your answer"), "failed", "Push a fix");
    has!(question, "needs your answer", urn, "--adopt URN=ID");
    lacks!(question, "failed");
    let adopt = format!("/pulumi recover site/dev --adopt {urn}={}", notes.display());
    let recovered = scene.say(pull, "writer", &adopt);
    has!(recovered, "`site/dev` recovered", "was adopted");
    let snapshot = recovered.split("the snapshot `").nth(1).unwrap().split('`').next().unwrap();
    has!(scene.stackturn(&["state", "export", "site/dev", snapshot]).ok().stdout, "pending_operations");
    has!(scene.say(pull, "writer", "/pulumi preview"), "no changes");
    has!(scene.say(pull, "writer", "/pulumi up"), "`site/dev` deployed");
}

#[test]
#[ignore = "deploys the TypeScript example many times"]
fn the_recipes_for_keeping_drift_and_for_a_freeze() {
    let scene = deployed_example();
    add_a_stack(&scene);
    for stack in ["dev", "prod"] {
        std::fs::write(scene.path(&format!("world/{stack}/robots.txt")), "by hand").unwrap();
    }
    merge_rules(&scene, "Handle drift");
    let visitor = Visitor::with_token(&scene);
    visitor.sees(&path("/stacks", "acme/infra site/prod@infra"), "checked every 6 h");
    visitor.act("check", "acme/infra site/prod@infra", &[]);
    has!(scene.issue("open", "by hand"), "`/pulumi preview --refresh`");

    let program = std::fs::read_to_string(scene.repo().join("infra/src/index.ts")).unwrap();
    let pull = scene.open(&files([("infra/src/index.ts", &program.replace(r"User-agent: *\n", "by hand"))]));
    has!(scene.previewed(pull), "2 to update");
    let refreshed = scene.say(pull, "writer", "/pulumi preview --refresh");
    has!(refreshed, "`site/dev` previewed: no changes", "`site/prod` previewed: no changes");
    has!(scene.say(pull, "writer", "/pulumi up site/dev --refresh"), "`site/dev` deployed");

    has!(scene.stackturn(&["freeze", "*/prod", "--reason", "incident 42"]).ok(), "has begun");
    scene.merge(pull);
    scene.main_comment(pull, "waiting for a freeze that lasts until further notice (incident 42)");
    has!(scene.stackturn(&["unfreeze", "*/prod"]).ok(), "is lifted");
    scene.announcement(pull, "`site/prod` deployed: 1 updated");
    scene.issue("closed", "");
    assert_eq!(std::fs::read_to_string(scene.path("world/prod/robots.txt")).unwrap(), "by hand");
}

#[test]
#[ignore = "deploys the TypeScript example many times"]
fn the_recipe_for_moving_a_resource() {
    let scene = deployed_example();
    let program = std::fs::read_to_string(scene.repo().join("infra/src/index.ts")).unwrap();
    let (empty, _) = program.split_once("class Site").unwrap();
    let notes = "new File('notes', {path: join(folder, 'notes.txt'), content: 'notes'});\n";
    scene.sh(r#"cp -r infra data; echo {} > data/Pulumi.dev.yaml; sed -i 's/name: site/name: data/' data/Pulumi.yaml
        sed -i s,example/infra,example/data, data/package.json; sed -i 's/"infra"/"infra", "data"/' package.json
        echo '  - {stack: data/dev, create: true, deploy: both}' >> stackturn.yaml; npm install --package-lock-only"#);
    let second =
        scene.open(&files([("data/src/index.ts", empty), ("infra/src/index.ts", &format!("{program}{notes}"))]));
    scene.previewed(second);
    scene.merge(second);
    has!(scene.announcement(second, "`data/dev` deployed"), "`site/dev` deployed: 1 created");

    let pull =
        scene.open(&files([("data/src/index.ts", &format!("{empty}{notes}")), ("infra/src/index.ts", &program)]));
    let offered = "/pulumi state move site/dev data/dev notes";
    has!(scene.previewed(pull), offered);
    lacks!(scene.say(pull, "writer", offered), "to delete", "to create");
    has!(scene.say(pull, "writer", &format!("{offered} --confirm")), "state edited");
    scene.merge(pull);
    has!(scene.announcement(pull, "`data/dev` deployed"), "`site/dev` deployed");
    assert!(scene.path("world/dev/notes.txt").exists());
}
