//! `stackturn watch`.

use serde_json::json;
use stackturn_tests::{
    has, lacks,
    process::{Run, Signal, is_alive},
    pty::Terminal,
    sandbox::{Sandbox, files, write_all},
};

/// As editors do it: a new file, renamed over the old one.
fn save(sandbox: &Sandbox, path: &str, content: &str) {
    sandbox.write(&files([(&format!("{path}.tmp"), content)]));
    std::fs::rename(sandbox.repo().join(format!("{path}.tmp")), sandbox.repo().join(path)).unwrap();
}

#[test]
fn saves_rebuild_and_update_and_failures_show_their_cause() {
    let sandbox = Sandbox::with_stack();
    let value = |text: &str| format!("export const value: string = {text};\n");
    sandbox.write(&sandbox.resources("app", json!({})));
    sandbox.write(&files([
        (".gitignore", "*.log\n"),
        ("stackturn.yaml", "stacks: [{match: '*', guard: ['*:Thing']}]"),
        ("app/tsconfig.json", r#"{"files": [], "references": [{"path": "../lib"}]}"#),
        ("app/more.js", "module.exports = ({declare}) => { const {value} = require('../lib/out'); if (value) declare('thing', value); return {value}; };"),
        ("lib/tsconfig.json", r#"{"compilerOptions": {"composite": true, "outDir": "out", "types": [], "lib": ["es5"]}}"#),
        ("lib/index.ts", &value("'one'")),
    ]));
    sandbox.hold();
    let mut terminal = Terminal::stackturn(&sandbox, &["watch", "-C", "app"]);
    sandbox.provider_starts("one");
    for text in ["'two'", "'three'"] {
        save(&sandbox, "lib/index.ts", &value(text));
        terminal.expect("lib/index.ts changed");
    }
    sandbox.release();
    terminal.expect("Updated: 1 created.");
    terminal.expect("Updated: 1 updated.");
    sandbox.write(&files([("app/debug.log", "ignored"), ("elsewhere/file", "not an input")]));
    for (typed, answer) in [
        ("outputs", "\"value\": \"three\""),
        ("tree", "  thing (pulumi-nodejs:dynamic/test:Thing)"),
        ("nonsense", "Type help"),
        ("help", "logs FILTER"),
        ("pause", "Paused"),
    ] {
        terminal.press(&format!("{typed}\r"));
        terminal.expect(answer);
    }
    save(&sandbox, "lib/index.ts", &value("5"));
    terminal.expect("changed");
    assert_eq!(terminal.screen().matches("Building.").count(), 2, "{}", terminal.screen());
    terminal.press("resume\r");
    terminal.expect("Update failed");
    terminal.expect("error TS2322");

    save(&sandbox, "lib/index.ts", &value("''"));
    terminal.expect("would lose data: delete `thing`");
    assert_eq!(sandbox.deployed("app/dev/thing").unwrap(), "three");
    sandbox.hold();
    terminal.press("yes\r");
    stackturn_tests::until("the delete", || sandbox.journal().len() == 5);
    terminal.press("\x03");
    sandbox.release();
    assert_eq!(terminal.wait(), 0);
    assert!(!is_alive(sandbox.journal()[4].pid));
    has!(sandbox.stackturn(&["locks"]).ok().stderr, "No lock is held");
    has!(terminal.screen(), "\x1b[36mwatch", "\x1b[35mbuild");
}

#[test]
fn runtime_logs_are_woven_in_limited_and_restarted_without_a_terminal() {
    let mut sandbox = Sandbox::with_stack();
    let program = "module.exports = ({pulumi}) => { for (const name of ['web', 'other']) {
        new pulumi.ComponentResource('kubernetes:apps/v1:Deployment', name).registerOutputs({metadata: {namespace: 'shop'}, spec: {selector: {matchLabels: {app: name}}}}); }
        new pulumi.ComponentResource('aws:lambda/function:Function', 'worker'); return {}; };";
    sandbox.write(&[sandbox.resources("app", json!({})), files([("app/more.js", program)])].concat());
    // No pod and no Lambda function can run here, so these two only say how they were called.
    let pulumi =
        "#!/bin/sh\nif [ \"$1\" = logs ]; then echo \"$*\"; exec sleep 600; fi\nPATH=${PATH#*:} exec pulumi \"$@\"\n";
    write_all(
        &sandbox.path("bin"),
        &files([("kubectl", "#!/bin/sh\necho \"pid $$ $*\"; exec sleep 600\n"), ("pulumi", pulumi)]),
    );
    sandbox.command("chmod", &["+x", "../bin/kubectl", "../bin/pulumi"]).ok();
    let path = format!("{}:{}", sandbox.path("bin").display(), sandbox.env["PATH"]);
    sandbox.set("PATH", path);
    let mut watch = sandbox.start(&[
        "watch",
        "-C",
        "app",
        "--resource",
        "w*",
        "--max-lines",
        "5",
        "--tail",
        "flood=seq 1000; exit 3",
    ]);
    watch.wait_for("starting it again in 2s");
    watch.wait_for("worker    logs --follow");
    let output = watch.wait_for("web       pid");
    has!(
        output,
        "--selector=app=web --namespace=shop --since=",
        "flood     5\n",
        "lines dropped",
        "it ended with code 3"
    );
    lacks!(output, "app=other", "flood     999\n", "\x1b");
    watch.send_line("logs 777");
    watch.send_line("up");
    watch.wait_for("flood     777\n");
    watch.wait_for("Updated: no changes");
    watch.signal(Signal::SIGINT);
    watch.wait().exits(0);
    assert!(!is_alive(output.split("pid ").nth(1).unwrap().split(' ').next().unwrap().parse().unwrap()));
}
