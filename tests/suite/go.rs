//! Pulumi runs the Go program that was built for it. The program imports nothing, so it builds in seconds.

use stackturn_tests::{
    has,
    sandbox::{Sandbox, files},
    scene::{Scene, rules},
};

#[test]
fn a_commit_is_linked_once_unless_a_hook_edits_it() {
    let mut scene = Scene::new(Sandbox::default());
    let calls = scene.spy_on("go");
    // The first build has the flags of Pulumi's current host, and the second is one of the user's own.
    let hooks = r#"
  - {match: app/edited, hooks: {before_up: sed -i s/first/edited/ main.go}}
  - match: app/dev
    hooks:
      after_up: |
        touch "$TMPDIR/pulumi-go.1"
        go build -buildvcs=false -o "$TMPDIR/pulumi-go.1" -trimpath -ldflags "-w -s"
        "$TMPDIR/pulumi-go.1" 2>&1 | tr a-z A-Z
        go build -o "$TMPDIR/tool"
"#;
    let project = files([
        ("Pulumi.yaml", "name: app\nruntime: go\n"),
        ("Pulumi.dev.yaml", "{}"),
        ("Pulumi.edited.yaml", "{}"),
        ("main.go", "package main\nfunc main() { println(\"it says first\") }\n"),
        ("go.mod", "module example.com/app\ngo 1.22\n"),
    ]);
    scene.begin(&[project, rules(&hooks[1..])].concat());
    scene.serve();
    let run = |op: &str, stack: &str| {
        let id = scene.submit(op, stack, &[]);
        scene.ends(&id, "succeeded");
        scene.log(&id)
    };
    let builds = || {
        let all = std::fs::read_to_string(&calls).unwrap();
        std::fs::write(&calls, "").unwrap();
        all.lines().filter(|call| call.starts_with("build")).map(str::to_owned).collect::<Vec<_>>()
    };

    has!(run("preview", "app/dev"), "it says first");
    assert!(matches!(&builds()[..], [only] if only.contains("go-program")));
    has!(run("up", "app/dev"), "it says first", "IT SAYS FIRST");
    assert!(matches!(&builds()[..], [only] if only.ends_with("/tool")));
    has!(run("up", "app/edited"), "it says edited");
}
