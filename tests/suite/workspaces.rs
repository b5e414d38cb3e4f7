//! Each attempt has its own files, at paths that never change, and shares only what it cannot have spoiled.

use serde_json::json;
use stackturn_tests::{
    has, lacks,
    process::Run,
    sandbox::{Files, Sandbox, files, write_all},
    scene::{Scene, rules},
    until,
};

use crate::builds::unreachable_stack;

/// Deploys whatever the build has left in `built.txt`.
pub const DEPLOYS_THE_BUILD: &str = "module.exports = ({declare, fs}) => { declare('built', fs.readFileSync('built.txt', 'utf8').trim()); return {}; };";

/// Like `make`, it leaves alone what is already there.
pub const BUILDS_FOR_ITS_STACK: &str = "  - match: '*/*'
    deploy: both
    env: {STAGE: '{stack}'}
    hooks: {setup: 'echo FROM_SETUP=$PULUMI_STACK >> $STACKTURN_ENV'}
    build: '[ -e built.txt ] || echo $STAGE-$PULUMI_STACK-$FROM_SETUP > built.txt'
";

pub const STORES_ITS_PATHS: &str = "module.exports = ({declare}) => {
  const {HOME, TMPDIR, KUBECONFIG} = process.env;
  declare('paths', {value: 1, extra: [__dirname, HOME, TMPDIR, KUBECONFIG]});
  return {};
};";

pub const FILE_SECRET: &str = "  - {match: '*/*', deploy: both, secrets: {KUBECONFIG: {name: kube, file: true}}}\n";

fn with_secret(mut scene: Scene) -> Scene {
    write_all(&scene.path("secrets"), &files([("acme/infra/kube", "planted-kubeconfig")]));
    let secrets = scene.path("secrets");
    scene.set("STACKTURN_SECRETS_DIR", secrets.display());
    scene
}

fn noted(scene: &Scene, name: &str) -> String {
    std::fs::read_to_string(scene.path("world").join(name)).unwrap_or_default()
}

/// A project with one real package, whose stacks do not exist.
fn with_package(scene: &Scene, stacks: usize, rules: &str) {
    scene.write(&unreachable_stack("nodejs"));
    let stack_files: Files = (1..stacks).map(|number| (format!("Pulumi.s{number}.yaml"), "{}".into())).collect();
    scene.write(&stack_files);
    scene.write(&files([
        ("package.json", r#"{"name": "app", "dependencies": {"is-number": "7.0.0"}}"#),
        ("stackturn.yaml", rules),
    ]));
    scene.command("npm", &["install", "--package-lock-only"]).ok();
}

fn logs(scene: &Scene) -> String {
    scene.runs("").iter().map(|run| scene.log(run["id"].as_str().unwrap())).collect()
}

#[test]
fn each_stack_deploys_its_own_build() {
    let mut scene = Scene::new(Sandbox::with_packages());
    scene.set("STACKTURN_SLOTS", "1");
    scene.begin(&[scene.project("app", &["dev", "prod"], json!({})), rules(BUILDS_FOR_ITS_STACK)].concat());
    scene.serve();
    let pull = scene.open(&files([("app/more.js", DEPLOYS_THE_BUILD)]));
    scene.previewed(pull);
    scene.say(pull, "writer", "/pulumi up");
    let deployed = ["app/dev/built", "app/prod/built"].map(|place| scene.deployed(place).unwrap());
    assert_eq!(deployed, ["dev-dev-dev", "prod-prod-prod"]);
}

#[test]
fn an_install_script_runs_for_each_stack() {
    let mut scene = Scene::new(Sandbox::default());
    let build = format!("echo $PULUMI_STACK has $(cat installed-for) >> {}", scene.path("world/builds").display());
    with_package(&scene, 2, &format!("stacks: [{{match: '*', build: '{build}'}}]"));
    scene.command("npm", &["pkg", "set", "scripts.postinstall=echo $PULUMI_STACK > installed-for"]).ok();
    scene.begin(&Vec::new());
    scene.serve();
    for stack in ["dev", "s1"] {
        scene.ends(&scene.submit("preview", &format!("app/{stack}"), &[]), "failed");
    }
    has!(noted(&scene, "builds"), "dev has dev\n", "s1 has s1\n");
}

#[test]
#[ignore = "slow"]
fn a_stored_path_is_the_same_at_the_next_commit_and_on_another_worker() {
    let mut scene = with_secret(Scene::new(Sandbox::with_packages()));
    let root = scene.path("workspaces");
    scene.use_aws();
    scene.set("STACKTURN_WORKSPACE", root.display());
    let program = [scene.project("app", &["dev"], json!({})), files([("app/more.js", STORES_ITS_PATHS)])].concat();
    scene.begin(&[program, rules(FILE_SECRET)].concat());
    scene.serve();
    scene.add_worker(&[]);
    scene.commit(&files([("app/comment.js", "// one")]));
    scene.push_main();
    until("the deploy", || scene.runs("status=succeeded").len() == 1);

    scene.workers.clear();
    scene.add_worker(&[]);
    let pull = scene.open(&files([("app/comment.js", "// two")]));
    has!(scene.check(&scene.head(pull))["output"], "no changes");
}

#[test]
#[ignore = "slow"]
fn ten_stacks_share_one_install_and_one_build() {
    let mut scene = Scene::new(Sandbox::with_packages());
    with_package(&scene, 10, "stacks: [{match: '*', env: {STAGE: '{stack}'}}]");
    scene.begin(&files([
        ("Pulumi.yaml", "name: app\nruntime: {name: nodejs, options: {typescript: false}}\nmain: dist/index.js\n"),
        ("tsconfig.json", r#"{"compilerOptions": {"outDir": "dist", "types": []}}"#),
        ("index.ts", "export const value = 1;\n"),
    ]));
    scene.serve();
    let pull = scene.open(&files([("index.ts", "export const value = 2;\n")]));
    scene.previewed(pull);
    let counts =
        |logs: String| ["==> npm ci", "==> tsc --build", "==> pulumi preview"].map(|step| logs.matches(step).count());
    assert_eq!(counts(logs(&scene)), [1, 1, 10]);

    // The next commit has the default branch's packages.
    scene.seeded("app");
    scene.push(pull, &files([("index.ts", "export const value = 3;\n")]));
    scene.previewed(pull);
    assert_eq!(counts(logs(&scene)), [1, 2, 20]);
}

#[test]
fn what_an_attempt_writes_reaches_no_other() {
    let mut scene = Scene::new(Sandbox::default());
    scene.set("STACKTURN_SLOTS", "1");
    // Each build notes the names that it finds, and then leaves its own everywhere.
    let build = format!(
        "who=$(cat who); mkdir -p left $GOCACHE; package=node_modules/is-number/index.js
         echo $who found $(ls left $HOME $TMPDIR | grep ^by-) $(ls $GOCACHE) $(grep -h ^by- $package shared) >> {}
         touch left/by-$who $HOME/by-$who $TMPDIR/by-$who $GOCACHE/by-$who
         for file in $package shared; do cp -p $file $TMPDIR/old; echo by-$who >> $file; touch -r $TMPDIR/old $file; done",
        scene.path("world/builds").display()
    );
    with_package(&scene, 1, &json!({"stacks": [{"match": "*", "build": build}]}).to_string());
    scene.begin(&files([("who", "main"), ("shared", "line\n")]));
    scene.serve();
    let first = scene.open(&files([("who", "first")]));
    scene.previewed(first);
    scene.seeded("app");
    scene.previewed(scene.open(&files([("who", "second")])));
    scene.push(first, &files([("who", "again")]));
    scene.previewed(first);
    // Only the default branch's own build fills the tools' caches.
    assert_eq!(noted(&scene, "builds"), "first found\nmain found\nsecond found by-main\nagain found by-main\n");
}

#[test]
fn a_virtual_environment_works_in_another_stacks_workspace() {
    let mut scene = Scene::new(Sandbox::default());
    let build = format!(
        "[ $(.venv/bin/pip -V | cut -d' ' -f4) -ef .venv/lib/*/site-packages/pip ] && echo $PULUMI_STACK >> {}",
        scene.path("world/works").display()
    );
    scene.begin(
        &[
            unreachable_stack("python"),
            files([
                ("Pulumi.prod.yaml", "{}"),
                ("requirements.txt", "six==1.16.0\n"),
                ("stackturn.yaml", &json!({"stacks": [{"match": "*", "build": build}]}).to_string()),
            ]),
        ]
        .concat(),
    );
    scene.serve();
    for stack in ["app/dev", "app/prod"] {
        scene.ends(&scene.submit("preview", stack, &[]), "failed");
    }
    has!(noted(&scene, "works"), "dev\n", "prod\n");
    assert_eq!(logs(&scene).matches("-m pip install").count(), 1);
}

#[test]
fn a_preview_fails_with_the_type_check_that_runs_beside_it() {
    let mut scene = Scene::new(Sandbox::with_packages());
    let program = |value: &str| files([("app/index.ts", &format!("export const value: string = {value};\n"))]);
    let project = files([
        ("app/Pulumi.yaml", "name: app\nruntime: nodejs\n"),
        ("app/Pulumi.dev.yaml", "{}"),
        ("app/tsconfig.json", r#"{"compilerOptions": {"types": [], "strict": true}}"#),
    ]);
    scene.begin(&[project, program("42"), rules("")].concat());
    scene.serve();
    for op in ["preview", "up"] {
        let run = scene.submit(op, "app/dev", &[]);
        has!(scene.ends(&run, "failed")["detail"], "`type check` failed");
        assert_eq!(scene.log(&run).contains("==> pulumi"), op == "preview");
    }
}

#[test]
#[ignore = "slow"]
fn a_preview_gives_its_workspace_to_a_deploy_and_runs_again() {
    let mut scene = Scene::new(Sandbox::with_packages());
    let gate = scene.path("world/gate");
    let waits = format!("[ ! -e waits ] || while [ ! -e {} ]; do sleep 0.1; done", gate.display());
    let config = rules(&format!("  - {{match: app/*, deploy: merge, build: '{waits}'}}\n"));
    scene.begin(
        &[scene.project("app", &["dev"], json!({})), scene.project("other", &["dev"], json!({})), config].concat(),
    );
    scene.serve();
    let first = scene.open(&files([("app/waits", "1")]));
    until("the build", || logs(&scene).contains("==> [ ! -e waits ]"));

    // The second preview of that stack waits without taking the other slot.
    let second = scene.open(&files([("app/waits", "2")]));
    until("the second preview", || scene.runs("").len() == 2);
    scene.ends(&scene.submit("up", "other/dev", &[]), "succeeded");
    assert_eq!(scene.runs("")[1]["attempts"], 0);

    scene.commit(&scene.resources("app", json!({"thing": "hotfix"})));
    scene.push_main();
    until("the deploy", || scene.runs("stack=app/dev&op=up&status=succeeded").len() == 1);
    has!(logs(&scene), "Going back to the queue: a deploy of this stack needs the workspace.");
    std::fs::write(gate, "").unwrap();
    for pull in [first, second] {
        assert_eq!(scene.check(&scene.head(pull))["conclusion"], "success");
    }
}

#[test]
fn a_secret_file_that_a_killed_worker_left_is_removed_at_the_next_start() {
    let mut scene = with_secret(Scene::new(Sandbox::default()));
    let config = "stacks: [{match: '*', secrets: {KEY: {name: kube, file: true}}, build: 'echo waiting; sleep 600'}]";
    scene.begin(&[unreachable_stack("nodejs"), files([("stackturn.yaml", config)])].concat());
    scene.set("STACKTURN_SLOTS", "0").set("STACKTURN_LEASE", "1h");
    scene.serve();
    scene.set("STACKTURN_SLOTS", "1");
    scene.add_worker_with(scene.stackturn(&["worker"]));
    scene.open(&files([("x", "1")]));
    let copies =
        |scene: &Scene| scene.command("grep", &["-rl", "planted-kubeconfig", "../data", "../tmp"]).run().stdout;
    until("the secret file", || !copies(&scene).is_empty());

    scene.workers.clear();
    assert_ne!(copies(&scene), "");
    scene.add_worker_with(scene.stackturn(&["worker"]));
    assert_eq!(copies(&scene), "");
}

#[test]
#[ignore = "slow"]
fn whatever_a_crash_has_damaged_in_the_cache_is_made_again() {
    let mut scene = Scene::new(Sandbox::default());
    let build = "node -p 'require(`is-number`)(5) && `it works`'";
    with_package(&scene, 1, &json!({"stacks": [{"match": "*", "build": build}]}).to_string());
    scene.begin(&Vec::new());
    let damages = [
        "true",
        "for mirror in cache/git/*.git state/git/*.git; do touch $mirror/index.lock $mirror/packed-refs.lock
           for name in $(seq 0 255); do touch $mirror/refs/stackturn/$(printf %02x $name)-0.lock; done; done",
        "find cache/git state/git -path '*/objects/*' -type f -exec sh -c 'rm -f $0; touch $0' {} \\;",
        "rm -r workspaces/private/idle/*; for file in cache/repos/*/objects/*/*; do head -c $(wc -c < $file) /dev/zero > zeros; cp zeros $file; done",
        "truncate -s 40 cache/repos/*/layers/*/* workspaces/private/idle/*/contents",
        "truncate -s 0 workspaces/private/idle/*/work/src/node_modules/is-number/index.js",
    ];
    for damage in damages {
        scene.command("sh", &["-ec", damage]).current_dir(scene.path("data")).ok();
        scene.serve();
        scene.commit(&Vec::new());
        let run = scene.submit("preview", "app/dev", &[]);
        has!(scene.ends(&run, "failed")["detail"], "the stack `dev` does not exist");
        has!(scene.log(&run), "\nit works\n");
        scene.seeded("app");
        scene.servers.clear();
    }
}

#[test]
#[ignore = "slow"]
fn a_closed_pull_requests_files_are_freed() {
    let mut scene = Scene::new(Sandbox::with_packages());
    scene.set("STACKTURN_LEASE", "5s");
    let project = files([
        ("app/Pulumi.yaml", "name: app\nruntime: {name: nodejs, options: {typescript: false}}\nmain: dist/index.js\n"),
        ("app/Pulumi.dev.yaml", "{}"),
        ("app/tsconfig.json", r#"{"compilerOptions": {"outDir": "dist", "types": []}}"#),
        ("app/index.ts", "export {};\n"),
    ]);
    scene.begin(&project);
    scene.serve();
    let change = |text: &str| files([("app/index.ts", &format!("export const text = '{text}';\n"))]);
    let is_stored = |text: &str| scene.command("grep", &["-rq", text, "../data/cache/repos"]).run().code == 0;
    let closed = scene.open(&change("first-commit"));
    let open = scene.open(&change("still-open"));
    scene.previewed(closed);
    scene.previewed(open);
    scene.push(closed, &change("second-commit"));
    scene.previewed(closed);
    until("the replaced commit to be freed", || !is_stored("first-commit"));
    assert!(is_stored("second-commit"));

    scene.edit_pull(closed, |pull| pull.closed = true);
    scene.notify_pull(closed, "closed");
    until("the closed pull request to be freed", || !is_stored("second-commit"));
    assert!(is_stored("still-open"));
}

#[test]
fn the_cache_shrinks_to_its_limit_and_loses_the_old_checkouts() {
    let mut scene = Scene::new(Sandbox::default());
    scene.set("STACKTURN_CACHE_SIZE", "1K").set("STACKTURN_LEASE", "5s");
    write_all(&scene.path("data/cache/trees/0123456789ab"), &files([("seed/src/old", "1")]));
    with_package(&scene, 1, "{}");
    scene.begin(&Vec::new());
    scene.serve();
    let run = scene.submit("preview", "app/dev", &[]);
    scene.ends(&run, "failed");
    lacks!(scene.log(&run), "npm error");
    scene.seeded("app");
    let left = || {
        scene
            .command("sh", &["-c", "ls -d cache/trees cache/git/* cache/repos/*/objects/*/* workspaces/private/idle/*"])
            .current_dir(scene.path("data"))
            .run()
            .stdout
    };
    until("the eviction", || left().is_empty());
}
