//! The input `cache`, under `act`.

use std::os::unix::fs::PermissionsExt;

use serde_json::Value;
use stackturn_tests::{
    binary, has, lacks,
    plugins::PluginServer,
    process::{Output, Run},
    sandbox::{files, write_all},
    scene::Scene,
};

use super::{
    act::{act, copy_action, example},
    pull_event, scene,
};
use crate::plugins::{INSTALLS_THE_SDK, TINY, program, sdk};

/// Runs an example on what is left of a hosted runner after its last job, which is nothing.
fn on_new_runner(scene: &Scene, workflow: &str, name: &str, event: Value) -> Output {
    for folder in ["runner-temp", "home", "data"] {
        let _ = std::fs::remove_dir_all(scene.path(folder));
        std::fs::create_dir_all(scene.path(folder)).unwrap();
    }
    // `act` has a new temporary folder for each job, where a hosted runner always has the same.
    let script = scene.path("runner.sh");
    std::fs::write(&script, format!("export RUNNER_TEMP={}", scene.path("runner-temp").display())).unwrap();
    let fixed = format!("env:\n  BASH_ENV: {}\njobs:\n", script.display());
    act(scene, &example(workflow).replace("jobs:\n", &fixed), name, event).exits(0)
}

fn push_to_main(scene: &Scene) -> Value {
    scene.commit(&files([("README.md", &stackturn_lock::random_id())]));
    scene.push_main()
}

#[test]
#[ignore = "slow"]
fn only_the_default_branch_saves_what_later_jobs_restore() {
    let mut scene = scene(&["dev"], &INSTALLS_THE_SDK.replace("deploy: both", "deploy: comment"));
    let plugins = PluginServer::start(&mut scene, "tiny", TINY, &[]);
    let manifest = files([("app/package.json", r#"{"dependencies": {"tiny": "1.0.0"}}"#)]);
    scene.begin(&[program(&plugins.url, "first"), sdk("tiny", "1.0.0", &plugins.url), manifest].concat());
    let pull = scene.open(&program(&plugins.url, "second"));
    let asked = scene.comment_payload(pull, "writer", "/pulumi preview");
    lacks!(on_new_runner(&scene, "commands", "issue_comment", asked), "cache saved");
    assert_eq!(plugins.downloads(), 1);

    has!(
        on_new_runner(&scene, "deploy", "push", push_to_main(&scene)),
        "Building app/dev for the cache",
        "cache saved"
    );
    assert_eq!(plugins.downloads(), 2);
    let preview = on_new_runner(&scene, "preview", "pull_request", pull_event(&scene, pull));
    has!(preview, "cache restored");
    lacks!(preview, "cache saved");
    assert_eq!(plugins.downloads(), 2);
    lacks!(on_new_runner(&scene, "deploy", "push", push_to_main(&scene)), "for the cache", "cache saved");
}

#[test]
fn a_binary_that_was_built_from_source_is_built_once() {
    let mut scene = scene(&[], "");
    copy_action(&scene, &scene.path("action"));
    // The real build takes twenty minutes, and `scripts/test --full` runs it.
    let cargo = format!(
        "#!/bin/sh\nfor target; do :; done\nmkdir -p $target/release; ln -s {} $target/release/stackturn; echo cargo ran\n",
        binary().display()
    );
    write_all(&scene.path("bin"), &files([("cargo", &cargo)]));
    std::fs::set_permissions(scene.path("bin/cargo"), std::fs::Permissions::from_mode(0o755)).unwrap();
    let path = format!("{}:{}", scene.path("bin").display(), scene.env["PATH"]);
    scene.set("PATH", path);
    has!(on_new_runner(&scene, "deploy", "push", push_to_main(&scene)), "cargo ran");
    lacks!(on_new_runner(&scene, "deploy", "push", push_to_main(&scene)), "cargo ran");
}

#[test]
#[ignore = "compiles a part of the AWS SDK for Go"]
fn a_second_job_does_not_compile_the_aws_sdk_again() {
    const SDK: &str = "github.com/pulumi/pulumi-aws/sdk/v7";
    let mut scene = scene(&[], "");
    let main = |text: &str| {
        let imports = format!("import _ \"{SDK}/go/aws/sqs\"\nimport \"github.com/pulumi/pulumi/sdk/v3/go/pulumi\"");
        let body = format!(
            "pulumi.Run(func(c *pulumi.Context) error {{ c.Export(\"text\", pulumi.String(\"{text}\")); return nil }})"
        );
        files([("go/main.go", &format!("package main\n{imports}\nfunc main() {{ {body} }}\n"))])
    };
    scene.write(
        &[main("first"), files([("go/Pulumi.yaml", "name: go\nruntime: go\n"), ("go/Pulumi.dev.yaml", "{}")])].concat(),
    );
    let modules = std::process::Command::new("go").args(["env", "GOMODCACHE"]).ok().stdout;
    let script = format!("cd go; go mod init app; go get {SDK}@v7.51.1; go list -mod=mod -deps . >/dev/null");
    scene.command("sh", &["-ec", &script]).env("GOMODCACHE", modules.trim()).ok();
    scene.begin(&Vec::new());
    // It notes every package that is compiled. The program declares no resource, so its plugin need only exist.
    let spy = format!(
        "#!/bin/sh\ncase \"$1 $2\" in *-V*) ;; *compile*) echo \"$TOOLEXEC_IMPORTPATH\" >> {} ;; esac\nexec \"$@\"\n",
        scene.path("compiled").display()
    );
    write_all(&scene.path("bin"), &files([("spy", &spy), ("pulumi-resource-aws", "#!/bin/sh\n")]));
    scene.command("chmod", &["-R", "+x", "../bin"]).ok();
    let path = format!("{}:{}", scene.path("bin").display(), scene.env["PATH"]);
    let flags = format!("-toolexec={}", scene.path("bin/spy").display());
    // Pulumi would fetch the AWS plugin from outside, so it is sent to an empty mirror.
    let mirror = format!(".*={}/no-plugins", scene.github.url);
    scene.set("PATH", path).set("GOFLAGS", flags).set("PULUMI_PLUGIN_DOWNLOAD_URL_OVERRIDES", mirror);
    let compiled = || {
        let names = std::fs::read_to_string(scene.path("compiled")).unwrap();
        std::fs::remove_file(scene.path("compiled")).unwrap();
        names
    };

    has!(on_new_runner(&scene, "deploy", "push", push_to_main(&scene)), "cache saved");
    has!(compiled(), format!("{SDK}/go/aws/sqs"));
    let pull = scene.open(&main("second"));
    lacks!(on_new_runner(&scene, "preview", "pull_request", pull_event(&scene, pull)), "go: downloading");
    assert_eq!(compiled(), "app\n");
}
