//! Installing, building and caching on a worker, and the settings that shape a run.

use serde_json::json;
use stackturn_tests::{
    RUNTIME, has, lacks,
    process::Run,
    sandbox::{Files, Sandbox, files},
    scene::{Scene, rules},
};

/// A project whose stack does not exist, so that only the install and build take time.
pub fn unreachable_stack(runtime: &str) -> Files {
    files([
        ("Pulumi.yaml", &format!("name: app\nruntime: {runtime}\n")),
        ("Pulumi.dev.yaml", "{}"),
        (".gitignore", "node_modules\n.venv\ndist\n"),
    ])
}

#[test]
#[ignore = "slow"]
fn each_package_manager_installs_from_its_lock_file_and_refuses_a_stale_one() {
    let node = |version: &str| {
        files([("package.json", &format!(r#"{{"name": "app", "dependencies": {{"is-number": "{version}"}}}}"#))])
    };
    let python = |version: &str| {
        files([(
            "pyproject.toml",
            &format!(
                "[project]\nname = 'app'\nversion = '1'\nrequires-python = '>=3.9'\ndependencies = ['six=={version}']\n"
            ),
        )])
    };
    let cases = [
        ("nodejs", vec!["npm", "install"], "npm ci", "node_modules/is-number", node("7.0.0"), node("6.0.0")),
        (
            "nodejs",
            vec!["yarn", "install"],
            "yarn install --frozen-lockfile",
            "node_modules/is-number",
            node("7.0.0"),
            node("6.0.0"),
        ),
        (
            "nodejs",
            vec!["pnpm", "install"],
            "pnpm install --frozen-lockfile",
            "node_modules/is-number",
            node("7.0.0"),
            node("6.0.0"),
        ),
        (
            "python",
            vec!["uv", "lock"],
            "uv sync --locked",
            ".venv/lib/*/site-packages/six.py",
            python("1.16.0"),
            python("1.17.0"),
        ),
        (
            "python",
            vec!["poetry", "lock"],
            "poetry install",
            ".venv/lib/*/site-packages/six.py",
            python("1.16.0"),
            python("1.17.0"),
        ),
        (
            "python",
            vec!["true"],
            "-m pip install",
            ".venv/lib/*/site-packages/six.py",
            files([("requirements.txt", "six==1.16.0")]),
            files([("requirements.txt", "./missing")]),
        ),
    ];
    for (runtime, make_lock, command, installed, good, stale) in cases {
        let mut scene = Scene::new(Sandbox::default());
        scene
            .set("UV_PYTHON_DOWNLOADS", "never")
            .set("POETRY_KEYRING_ENABLED", "false")
            .set("STACKTURN_PASS_ENV", "npm_config_*,YARN_*,UV_*,POETRY_*");
        scene.write(
            &[
                unreachable_stack(runtime),
                good,
                files([(
                    "stackturn.yaml",
                    &format!("stacks: [{{match: '*', build: 'ls -d {installed} && echo FOUND$((6*7))'}}]"),
                )]),
            ]
            .concat(),
        );
        scene.command(make_lock[0], &make_lock[1..]).ok();
        scene.begin(&Vec::new());
        scene.serve();
        let run = scene.submit("preview", "app/dev", &[]);
        has!(scene.ends(&run, "failed")["detail"], "the stack `dev` does not exist");
        has!(scene.log(&run), command, "FOUND42");
        scene.commit(&stale);
        has!(scene.ends(&scene.submit("preview", "app/dev", &[]), "failed")["detail"], command, "failed (exit code");
    }
}

#[test]
fn a_ts_node_project_is_checked_once_and_the_output_of_a_deleted_source_never_runs() {
    let mut scene = Scene::new(Sandbox::with_packages());
    let options = |more: &str| {
        format!(
            r#"{{"compilerOptions": {{"types": ["node"], "skipLibCheck": true, "module": "commonjs", "moduleResolution": "node", {more}}}"#
        )
    };
    let program = "import { name } from '../lib/dist/extra';\nconst stray = require('fs').readdirSync('.');\nconsole.log(name, process.env.PULUMI_NODEJS_TRANSPILE_ONLY, stray.join());\n";
    scene.begin(
        &[
            rules(""),
            files([
                (".gitignore", "dist\n*.tsbuildinfo\n"),
                ("app/Pulumi.yaml", "name: app\nruntime: nodejs\n"),
                ("app/Pulumi.dev.yaml", "{}"),
                ("app/tsconfig.json", &options(r#""outDir": "bin"}, "references": [{"path": "../lib"}]"#)),
                ("app/index.ts", program),
                ("lib/tsconfig.json", &options(r#""composite": true, "outDir": "dist"}"#)),
                ("lib/index.ts", "export {};\n"),
                ("lib/extra.ts", "export const name = 'extra';\n"),
            ]),
        ]
        .concat(),
    );
    scene.serve();
    let run = scene.submit("preview", "app/dev", &[]);
    scene.ends(&run, "succeeded");
    has!(
        scene.log(&run),
        "tsc --build ./lib/tsconfig.json",
        "==> type check",
        "extra true Pulumi.dev.yaml,Pulumi.yaml,index.ts,tsconfig.json"
    );
    scene.pulumi(&["-C", "app", "stack", "init", "dev"]);
    scene.sh("git checkout --quiet .");
    scene.stackturn(&["preview", "-C", "app", "-s", "dev"]).ok();

    scene.seeded("app");
    scene.commit(&files([("lib/extra.ts", "")]));
    let run = scene.submit("preview", "app/dev", &[]);
    scene.ends(&run, "failed");
    has!(scene.log(&run), "Cannot find module '../lib/dist/extra'");
    has!(
        scene.stackturn(&["preview", "-C", "app", "-s", "dev"]).run().exits(1),
        "Cannot find module '../lib/dist/extra'"
    );
}

#[test]
#[ignore = "slow"]
fn secrets_roles_hooks_config_and_env_reach_the_run() {
    let mut scene = Scene::new(Sandbox::with_packages());
    scene.use_aws();
    let manager = aws_sdk_secretsmanager::Client::new(&scene.aws().config);
    RUNTIME
        .block_on(manager.create_secret().name("acme/acme/infra/kube-dev").secret_string("from-the-manager").send())
        .unwrap();
    stackturn_tests::sandbox::write_all(&scene.path("secrets"), &files([("acme/infra/plain", "from-a-file\n")]));
    let secrets = scene.path("secrets");
    let other_backend = scene.path("tmp");
    let world = scene.path("world");
    scene.set("STACKTURN_SECRETS_DIR", secrets.display());
    let note = |name: &str, text: &str| format!("echo \"{name} {text}\" >> {}/notes", world.display());
    let rule = json!({
        "stack": "app/dev", "org": "organization", "backend": format!("file://{}", other_backend.display()),
        "secrets": {"PLAIN": "plain", "KUBE": {"name": "kube-{stack}", "file": true, "only": "up"}},
        "role": {"up": "arn:aws:iam::000000000000:role/deploy"},
        "env": {"WHERE": "{project}-{stack}"}, "config": {"value": "1.10"}, "preview_base": false,
        "hooks": {
            "setup": format!("echo EXPORTED=yes >> $STACKTURN_ENV; {}", note("setup", "$STACKTURN_OP $PLAIN $WHERE ${KUBE:+$(cat $KUBE)} ${AWS_CONFIG_FILE:+role}")),
            "before_up": note("before", &format!("$EXPORTED $(ls {} | grep -c thing) $(sed -n 's/.*= //p' $AWS_CONFIG_FILE | sh | grep -c SessionToken)", world.display())),
            "after_up": note("after", "$(pulumi stack --show-name -Q) $(git status --porcelain | wc -l)"),
        },
    });
    scene.write(&scene.project("app", &["dev"], json!({})));
    scene
        .command("pulumi", &["-C", "app", "stack", "init", "dev"])
        .env("PULUMI_BACKEND_URL", rule["backend"].as_str().unwrap())
        .ok();
    scene.begin(&files([("stackturn.yaml", &json!({"stacks": [rule]}).to_string())]));
    scene.serve();
    scene.add_worker(&[]);
    let pull = scene.open(&scene.resources("app", json!({"thing": "overridden"})));
    scene.previewed(pull);
    has!(scene.say(pull, "writer", "/pulumi up"), "deployed");
    assert_eq!(scene.deployed("app/dev/thing").unwrap(), "1.10");
    let expected = "setup preview from-a-file app-dev  \nsetup up from-a-file app-dev from-the-manager role\nbefore yes 0 1\nafter organization/app/dev 0\n";
    assert_eq!(std::fs::read_to_string(world.join("notes")).unwrap(), expected);

    std::fs::remove_file(secrets.join("acme/infra/plain")).unwrap();
    has!(scene.say(pull, "writer", "/pulumi preview"), "secret `plain` does not exist");
}

#[test]
fn previews_wait_where_the_rules_say_and_nothing_runs_with_empty_config() {
    let mut scene = Scene::new(Sandbox::default());
    let config = "max_previews: 1\nstacks:\n  - {stack: app/declared}\n  - {match: app/asked, preview: comment}\n  - {match: app/hidden, preview: never}\n";
    scene.begin(
        &[
            scene.project("app", &["dev", "asked", "hidden"], json!({})),
            scene.project("bare", &[], json!({})),
            files([("stackturn.yaml", config)]),
        ]
        .concat(),
    );
    scene.serve();
    let pull = scene.open(&files([("app/x", "1"), ("bare/x", "1")]));
    has!(
        scene.previewed(pull),
        "waits for `/pulumi preview` (over 1 stack)",
        "not previewed (`preview: never`)",
        "The project `bare` in `bare` has no known stack"
    );
    assert_eq!(
        (scene.check(&scene.head(pull))["conclusion"].as_str(), scene.runs("").len()),
        (Some("action_required"), 0)
    );
    let reply = scene.say(pull, "writer", "/pulumi preview");
    has!(
        reply,
        "`app/hidden`: It has `preview: never`",
        "`app/Pulumi.declared.yaml` does not exist, so Pulumi would run with empty config",
        "The stack `dev` does not exist"
    );
    lacks!(scene.pulumi(&["-C", "app", "stack", "ls"]), "dev");
}
