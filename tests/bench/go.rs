//! The real pulumi-aws SDK. It takes about a quarter of an hour.

use std::time::Duration;

use stackturn_core::{pools::Bytes, run::Phase};
use stackturn_pipeline::runner::{Call, Runner, words};
use stackturn_project::memory::{count_functions, for_functions};
use stackturn_tests::{
    RUNTIME, binary,
    process::Run,
    sandbox::{Sandbox, files},
    scene::{Scene, rules},
};

use crate::timed;

const SDK: &str = "github.com/pulumi/pulumi-aws/sdk/v7";

/// The peak memory of a command's whole tree, and of its largest process.
fn measure(scene: &Scene, script: &str) -> (Bytes, Bytes) {
    let runner =
        Runner::new(binary(), scene.repo(), scene.env.clone(), std::sync::Arc::new(|_| ()), Default::default())
            .unwrap();
    let finished = RUNTIME
        .block_on(runner.run(Call {
            command: words(["sh", "-ec", script]),
            memory_limit: Some(u64::MAX),
            ..Call::default()
        }))
        .unwrap();
    assert_eq!(finished.exit.code, 0, "{}", finished.output.text());
    (Bytes(finished.exit.peak), Bytes(finished.exit.largest))
}

pub fn patiently<T>(mut probe: impl FnMut() -> Option<T>) -> T {
    (0..3600)
        .find_map(|_| {
            probe().or_else(|| {
                std::thread::sleep(Duration::from_secs(1));
                None
            })
        })
        .expect("it did not end within an hour")
}

/// Returns the time from taking the run to the end of its build.
fn run(scene: &Scene, op: &str) -> f64 {
    let id = scene.submit(op, "app/dev", &[]);
    let run = patiently(|| Some(scene.api(&format!("/runs/{id}"))).filter(|run| !run["outcome"].is_null()));
    assert_eq!(run["outcome"], "succeeded", "{}", scene.log(&id));
    let marks: Vec<(Phase, u64)> = serde_json::from_value(run["timeline"].clone()).unwrap();
    let ends = marks.iter().skip(1).map(|(_, at)| *at).chain(run["ended"].as_u64());
    let phases: Vec<_> =
        marks.iter().zip(ends).map(|((phase, start), end)| (*phase, (end - start) as f64 / 1000.0)).collect();
    println!("  {phases:.1?}; peak {}", Bytes(run["peak_memory"].as_u64().unwrap()));
    phases
        .iter()
        .filter(|(phase, _)| (Phase::Checkout..=Phase::Build).contains(phase))
        .map(|(_, seconds)| seconds)
        .sum()
}

pub fn sdk() {
    let mut scene = Scene::new(Sandbox::default());
    scene.set("STACKTURN_POOLS", "standard=7G").set("STACKTURN_LEASE", "30s");
    scene.use_aws();
    let imports: String =
        ["ec2", "wafv2", "lex"].iter().map(|name| format!("import _ \"{SDK}/go/aws/{name}\"\n")).collect();
    let main = format!(
        "package main\n{imports}import \"github.com/pulumi/pulumi/sdk/v3/go/pulumi\"\nfunc main() {{ pulumi.Run(func(*pulumi.Context) error {{ return nil }}) }}\n"
    );
    // Notes every compile that happens while Pulumi is running.
    let spy = format!(
        "#!/bin/sh\ncase \"$1 $2\" in *-V*) ;; *compile*) [ -z \"$PULUMI_DEBUG_COMMANDS\" ] || echo \"$TOOLEXEC_IMPORTPATH\" >> {} ;; esac\nexec \"$@\"\n",
        scene.path("compiled").display()
    );
    stackturn_tests::sandbox::write_all(scene.dir.path(), &files([("spy", &spy), ("compiled", "\n")]));
    scene.write(
        &[
            rules(""),
            files([("Pulumi.yaml", "name: app\nruntime: go\n"), ("Pulumi.dev.yaml", "{}"), ("main.go", &main)]),
        ]
        .concat(),
    );
    let modules = std::process::Command::new("go").args(["env", "GOMODCACHE"]).ok().stdout;
    let flags = format!("-toolexec={}", scene.path("spy").display());
    scene.set("GOMODCACHE", modules.trim()).set("GOFLAGS", flags).set("STACKTURN_PASS_ENV", "GOMODCACHE");
    measure(
        &scene,
        &format!("chmod +x ../spy; go mod init app; go get {SDK}@v7.51.1; go list -mod=mod -deps . >/dev/null"),
    );
    scene.begin(&Vec::new());

    scene.serve();
    scene.add_worker(&[]);
    println!("a cold worker of 7 GB, deploying:");
    let cold = run(&scene, "up");
    println!(
        "packages compiled by Pulumi: {:?}",
        std::fs::read_to_string(scene.path("compiled")).unwrap().split_whitespace().collect::<Vec<_>>()
    );
    let s3 = aws_sdk_s3::Client::new(&scene.aws().config);
    let listed = || RUNTIME.block_on(s3.list_objects_v2().bucket("acme-data").prefix("go-cache/").send()).unwrap();
    patiently(|| listed().contents().iter().any(|object| object.key().unwrap().ends_with(".json")).then_some(()));
    scene.workers.clear();
    scene.add_worker(&[]);
    println!(
        "a new worker with the shared cache ({}), previewing:",
        Bytes(listed().contents().iter().filter_map(|object| object.size).sum::<i64>() as u64)
    );
    let warm = run(&scene, "preview");
    println!("checkout to the end of the build: {cold:.1} s cold, {warm:.1} s shared, {:.1} times faster", cold / warm);
    scene.workers.clear();

    let mut peak = Bytes(0);
    let time = timed(|| peak = measure(&scene, "go build -o /dev/null .").0);
    println!("plain go build, cold: {:.1} s; peak {peak}", time.as_secs_f64());
}

/// The estimate against packages that it was not fitted on.
pub fn memory() {
    let mut scene = Scene::new(Sandbox::default());
    let modules = std::process::Command::new("go").args(["env", "GOMODCACHE"]).ok().stdout;
    scene.set("GOMODCACHE", modules.trim());
    let gcp = "github.com/pulumi/pulumi-gcp/sdk/v9";
    let kubernetes = "github.com/pulumi/pulumi-kubernetes/sdk/v4";
    measure(&scene, &format!("go mod init app; go get {SDK}@v7.51.1 {gcp}@v9.35.1 {kubernetes}@v4.32.0"));
    let packages = [
        format!("{SDK}/go/aws/glue"),
        format!("{SDK}/go/aws/medialive"),
        format!("{gcp}/go/gcp/dataproc"),
        format!("{gcp}/go/gcp/bigquery"),
        format!("{kubernetes}/go/kubernetes/apps/v1"),
    ];
    for package in packages {
        let imports = format!("go list -mod=mod -f '{{{{join .Imports \" \"}}}}' {package}");
        measure(&scene, &format!("go build -mod=mod $({imports})"));
        let sources = format!("cat $(go list -f '{{{{.Dir}}}}' {package})/*.go");
        let functions = count_functions(scene.command("sh", &["-ec", &sources]).ok().stdout.as_bytes());
        let predicted = for_functions(functions);
        let (_, measured) = measure(&scene, &format!("go build {package}"));
        println!(
            "{package}: predicted {predicted}, measured {measured}, {:.2} times",
            predicted.0 as f64 / measured.0 as f64
        );
    }
}
