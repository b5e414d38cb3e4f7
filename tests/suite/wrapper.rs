//! `stackturn up` and its like, and the table that they share with teams' old scripts.

use serde_json::json;
use stackturn_tests::{
    RUNTIME,
    aws::{Aws, REGION},
    has, lacks,
    process::{Run, Signal, is_alive},
    pty::Terminal,
    sandbox::{Sandbox, files},
    until,
};

const UP: [&str; 5] = ["up", "-C", "app", "--yes", "--skip-preview"];

fn with_lock_block(sandbox: &Sandbox, block: &str) {
    sandbox.write(&files([("app/Pulumi.yaml", &format!("name: app\nruntime: nodejs\nlock: {block}\n"))]));
}

fn shared_table() -> (Sandbox, Aws) {
    let mut sandbox = Sandbox::with_stack();
    let aws = Aws::start(&mut sandbox);
    with_lock_block(&sandbox, &format!("{{region: {REGION}, table: my-locks}}"));
    has!(
        sandbox.stackturn(&["setup", "aws", "--lock-only"]).current_dir(sandbox.path("repo/app")).ok().stdout,
        "created table my-locks"
    );
    (sandbox, aws)
}

#[test]
fn it_takes_pulumis_arguments_and_gives_its_exit_code() {
    let sandbox = Sandbox::with_stack();
    sandbox.pulumi(&["-C", "app", "stack", "init", "other", "--no-select"]);
    has!(
        sandbox
            .stackturn(&["-C", "app", "up", "-yfs", "other", "--lock-timeout", "1m", "-m", "--no-build"])
            .ok()
            .stdout,
        "Updating (other)"
    );
    has!(
        sandbox.stackturn(&["pulumi", "-C", "app", "stack", "history", "-s", "other"]).ok().stdout,
        "Message: --no-build"
    );
    has!(
        sandbox.stackturn(&["preview", "--cwd=app", "--expect-no-changes"]).run().exits(7).stdout,
        "Previewing update (dev)"
    );
    sandbox.stackturn(&["destroy", "-C", "app", "--stack=other", "-yf"]).ok();
    assert_eq!(
        sandbox.journal().iter().map(|line| format!("{} {}", line.action, line.place)).collect::<Vec<_>>()[1..3],
        ["create app/other/thing", "delete app/other/thing"]
    );
}

#[test]
fn what_is_wrong_is_said_with_its_fix() {
    let mut sandbox = Sandbox::with_stack();
    let refusal = |sandbox: &Sandbox| sandbox.stackturn(&UP).run().exits(2).stderr;
    has!(sandbox.stackturn(&["up"]).run().exits(2), "there is no `Pulumi.yaml`", "-C DIR");
    with_lock_block(&sandbox, "{table: my-locks}");
    has!(refusal(&sandbox), "the `lock` block has no `region`", "hint:");
    with_lock_block(&sandbox, &format!("{{region: {REGION}, table: my-locks}}"));
    let _aws = Aws::start(&mut sandbox);
    has!(refusal(&sandbox), "the lock table `my-locks` does not exist", "stackturn setup aws --lock-only");
    sandbox.env.retain(|name, _| !name.contains("ACCESS_KEY"));
    has!(refusal(&sandbox), "found no AWS credentials", "AWS_PROFILE");
    sandbox.pulumi(&["-C", "app", "stack", "unselect"]);
    has!(refusal(&sandbox), "no stack is selected", "-s STACK");
    assert!(sandbox.journal().is_empty());
}

#[test]
fn it_and_the_old_script_exclude_each_other() {
    let (sandbox, aws) = shared_table();
    let mut script = sandbox.old_lock("closed", "my-locks", "dev", 0).start(sandbox.dir.path());
    script.wait_for("acquired");
    has!(
        sandbox.stackturn(&UP).args(["--lock-timeout", "1s"]).run().exits(75),
        "held by `dynamodb-lock-client@0.7.3",
        "locks release dev --force"
    );
    has!(
        sandbox
            .stackturn(&["pulumi", "-C", "app", "stack", "tag", "set", "a", "b", "--lock-timeout=0s"])
            .run()
            .exits(75),
        "gave up"
    );
    sandbox.stackturn(&["pulumi", "-C", "app", "stack", "output"]).ok();

    sandbox.hold();
    let mut ours = sandbox.start(&UP);
    ours.wait_for("place 1 in line");
    script.send_line("");
    script.wait().exits(0);
    sandbox.provider_starts("first");
    has!(sandbox.old_lock("closed", "my-locks", "dev", 2).run().exits(1), "refused: FailedToAcquireLock");
    has!(sandbox.stackturn(&["locks", "-C", "app"]).ok().stdout, "dev", "up of organization/app/dev");
    sandbox.release();
    ours.wait().exits(0);
    assert_eq!(aws.row_ids("my-locks"), Vec::<String>::new());

    // The script is killed, and its row stays.
    sandbox.old_lock("closed", "my-locks", "dev", 0).start(sandbox.dir.path()).wait_for("acquired");
    assert_eq!(
        sandbox.stackturn(&["locks", "list", "-C", "app", "--json"]).ok().json()[0]["occupant"]["kind"],
        "foreign"
    );
    has!(sandbox.stackturn(&["locks", "release", "-C", "app"]).run().exits(1), "dynamodb-lock-client", "--force");
    has!(
        sandbox.stackturn(&["locks", "release", "-C", "app", "--force"]).ok(),
        "Deleting the row of `dynamodb-lock-client",
        "dev is released"
    );
    sandbox.old_lock("open", "my-locks", "dev", 0).start(sandbox.dir.path()).wait_for("acquired");
    has!(sandbox.stackturn(&UP).run().exits(2), "FailOpen mode");
}

#[test]
fn a_qualified_key_is_the_normalised_backend_and_the_full_name() {
    let (mut sandbox, aws) = shared_table();
    with_lock_block(&sandbox, &format!("{{region: {REGION}, table: my-locks, key: qualified}}"));
    let backend = sandbox.env["PULUMI_BACKEND_URL"].clone();
    sandbox.set("PULUMI_BACKEND_URL", format!("{backend}/?no_tmp_dir=true"));
    let id = format!("{backend}/organization/app/dev");
    aws.put_foreign_row("my-locks", &id);
    has!(
        sandbox.stackturn(&UP).args(["-s", "dev", "--lock-timeout", "0s"]).run().exits(75),
        format!("the lock `{id}`")
    );
}

#[test]
fn a_yarn_workspace_with_its_state_in_s3_deploys_an_edit_to_a_referenced_package() {
    let mut sandbox = Sandbox::with_packages();
    let aws = Aws::start(&mut sandbox);
    RUNTIME.block_on(stackturn_store::s3::S3Blobs::new(&aws.config, "state").create()).unwrap();
    sandbox.env.remove("PULUMI_BACKEND_URL");
    let tsconfig = |references: &str| {
        format!(
            r#"{{"compilerOptions": {{"composite": true, "outDir": "bin", "types": [], "lib": ["es5"]}}, "references": [{references}]}}"#
        )
    };
    let project =
        "name: my-project\nruntime: {name: nodejs, options: {typescript: false}}\nbackend: {url: 's3://state'}\n";
    sandbox.write(&files([
        ("Pulumi.yaml", project),
        (".gitignore", "node_modules\nbin\n*.tsbuildinfo\n"),
        (
            "package.json",
            r#"{"private": true, "main": "infrastructure/bin/index.js", "workspaces": ["infrastructure", "shared"]}"#,
        ),
        (
            "infrastructure/package.json",
            r#"{"name": "infrastructure", "version": "1.0.0", "dependencies": {"shared": "1.0.0"}}"#,
        ),
        ("infrastructure/tsconfig.json", &tsconfig(r#"{"path": "../shared"}"#)),
        ("infrastructure/index.ts", "import { size } from 'shared';\nexport const deployed = size;\n"),
        ("shared/package.json", r#"{"name": "shared", "version": "1.0.0", "main": "bin/index.js"}"#),
        ("shared/tsconfig.json", &tsconfig("")),
        ("shared/index.ts", "export const size: string = 'small';\n"),
    ]));
    sandbox.command("yarn", &["install", "--offline"]).ok();
    sandbox.pulumi(&["stack", "init", "my-project.my-stack"]);
    let up = |more: &[&str]| sandbox.stackturn(&["up", "-yf"]).args(more).run();
    has!(up(&[]).exits(0), "deployed: \"small\"", "The lock covers only this machine");

    sandbox.write(&files([
        ("Pulumi.yaml", &format!("{project}lock:\n  region: {REGION}\n  table: my-locks\n")),
        ("shared/index.ts", "export const size: string = 5;\n"),
    ]));
    has!(up(&[]).exits(1), "error TS2322", "`tsc --build ./infrastructure/tsconfig.json` failed");
    sandbox.stackturn(&["setup", "aws", "--lock-only"]).ok();
    sandbox.write(&files([("shared/index.ts", "export const size: string = 'large';\n")]));
    aws.put_foreign_row("my-locks", "my-project.my-stack");
    up(&["--no-build", "--lock-timeout", "0s"]).exits(75);
    lacks!(std::fs::read_to_string(sandbox.path("repo/shared/bin/index.js")).unwrap(), "large");
    aws.delete_row("my-locks", "my-project.my-stack");
    lacks!(up(&[]).exits(0), "only this machine");
    assert_eq!(sandbox.pulumi(&["stack", "output", "deployed"]), "large\n");
}

#[test]
fn waiters_are_served_in_order_and_one_that_dies_is_passed() {
    let (mut sandbox, aws) = shared_table();
    sandbox.set("STACKTURN_LEASE", "5s");
    aws.put_foreign_row("my-locks", "dev");
    let mut waiters: Vec<_> = (1..=4)
        .map(|place| {
            let mut waiter = sandbox.stackturn(&UP).args(["-c", &format!("value=v{place}")]).start(sandbox.dir.path());
            waiter.wait_for(&format!("place {place} in line"));
            waiter
        })
        .collect();
    drop(waiters.remove(0));
    aws.delete_row("my-locks", "dev");
    has!(waiters[1].wait_for("up of organization/app/dev, since"), "in line");
    for waiter in &mut waiters {
        waiter.wait().exits(0);
    }
    assert_eq!(sandbox.journal().iter().map(|line| line.value.as_str()).collect::<String>(), "v2v2v3v3v4v4");
}

#[test]
fn it_waits_for_a_pulumi_that_runs_without_it() {
    let sandbox = Sandbox::with_stack();
    sandbox.hold();
    let mut outsider = sandbox.command("pulumi", &UP).start(sandbox.dir.path());
    sandbox.provider_starts("first");
    has!(
        sandbox.stackturn(&["refresh", "-C", "app", "-y", "--lock-timeout", "1s"]).run().exits(75),
        "Pulumi's own lock is held by"
    );
    sandbox.write(&sandbox.resources("app", json!({"thing": "second"})));
    let mut ours = sandbox.start(&UP);
    ours.wait_for("Waiting: Pulumi's own lock is held by");
    sandbox.release();
    outsider.wait().exits(0);
    lacks!(ours.wait().exits(0), "error");
    assert_eq!(sandbox.deployed("app/dev/thing").unwrap(), "second");
}

#[test]
fn releasing_a_live_lock_stops_its_holder_first() {
    let mut sandbox = Sandbox::with_stack();
    sandbox.set("STACKTURN_LEASE", "5s").hold();
    let mut holder = sandbox.start(&UP);
    let provider = sandbox.provider_starts("first");
    has!(sandbox.stackturn(&["locks", "release", "-C", "app"]).ok(), "Revoking the lease", "is released");
    assert!(!is_alive(provider));
    has!(holder.wait(), "the lock was lost or revoked");
    has!(sandbox.stackturn(&["locks"]).ok().stderr, "No lock is held");
}

#[test]
fn the_terminal_stays_pulumis_with_its_prompt_colours_and_ctrl_c() {
    let sandbox = Sandbox::with_stack();
    sandbox.hold();
    let mut terminal = Terminal::stackturn(&sandbox, &["up", "-C", "app"]);
    terminal.expect("Do you want to perform this update?");
    terminal.expect("details");
    terminal.press("yes\r");
    sandbox.provider_starts("first");
    has!(terminal.screen(), "\x1b[38;5;");
    terminal.press("\x03");
    terminal.expect("^C received");
    assert!(terminal.is_running(), "one Ctrl-C lets the create finish");
    sandbox.release();
    assert_ne!(terminal.wait(), 0);
    has!(sandbox.pulumi(&["-C", "app", "stack", "export"]), "app/dev/thing");

    sandbox.hold();
    let mut terminal = Terminal::stackturn(&sandbox, &[&UP[..], &["-c", "value=second"]].concat());
    let provider = sandbox.provider_starts("second");
    terminal.press("\x03");
    terminal.expect("^C received");
    terminal.press("\x03");
    assert_ne!(terminal.wait(), 0);
    assert!(!is_alive(provider));
    has!(sandbox.stackturn(&["locks"]).ok().stderr, "No lock is held");
}

#[test]
fn without_a_terminal_a_signal_is_passed_on_once() {
    let sandbox = Sandbox::with_stack();
    sandbox.hold();
    let mut ours = sandbox.start(&UP);
    sandbox.provider_starts("first");
    ours.signal(Signal::SIGINT);
    let before = std::fs::read(sandbox.path("world/pulse")).unwrap_or_default();
    std::thread::sleep(std::time::Duration::from_secs(1));
    until("the create to go on", || std::fs::read(sandbox.path("world/pulse")).unwrap() != before);
    sandbox.release();
    has!(ours.wait().exits(1), "update canceled");
    lacks!(sandbox.pulumi(&["-C", "app", "stack", "export"]), "pending_operations");
}
