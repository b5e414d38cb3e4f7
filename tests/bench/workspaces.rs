//! New pull requests, one after another, on projects with the real AWS SDKs: their time, and the disk that they take.

use std::time::Duration;

use stackturn_tests::{
    eventually, has,
    process::Run,
    project_root,
    sandbox::{Files, Sandbox, files, write_all},
    scene::{Scene, rules},
};

use crate::{go::patiently, report, timed};

const ROUNDS: usize = 5;
const DEPLOYS_ON_MERGE: &str = "  - {match: '*/*', deploy: both}\n";

fn megabytes(scene: &Scene) -> f64 {
    let usage = scene.command("du", &["-skc", "../data/cache", "../data/workspaces"]).run().stdout;
    let total: f64 = usage.lines().last().unwrap().split_whitespace().next().unwrap().parse().unwrap();
    total / 1024.0
}

fn compare(what: &str, mut on_server: Vec<Duration>, command: &str, mut on_laptop: Vec<Duration>) {
    on_server.sort();
    on_laptop.sort();
    let ratio = on_server[on_server.len() / 2].div_duration_f64(on_laptop[on_laptop.len() / 2]);
    report(&format!("warm laptop: {command}"), on_laptop);
    report(what, on_server);
    println!("the server against the laptop: {ratio:.2}");
}

fn deploys(scene: &Scene, program: impl Fn(&str) -> Files) {
    let mut on_laptop = Vec::new();
    let mut on_server = Vec::new();
    let pull = scene.open(&program("to deploy"));
    scene.previewed(pull);
    for round in 0..3 {
        let text = format!("deploy {round}");
        write_all(&scene.path("laptop"), &program(&text));
        on_laptop.push(timed(|| scene.command("pulumi", &["-C", "../laptop", "up", "--yes"]).ok()));
        scene.push(pull, &program(&text));
        scene.previewed(pull);
        std::thread::sleep(Duration::from_secs(2));
        on_server.push(timed(|| has!(scene.say(pull, "writer", "/pulumi up"), "deployed")));
        std::thread::sleep(Duration::from_secs(2));
    }
    compare("`/pulumi up` after its preview, to its reply", on_server, "pulumi up", on_laptop);
}

/// The scene's repository holds the project, with no commit yet. `laptop` prepares a clone of it.
fn measure(mut scene: Scene, laptop: &str, program: impl Fn(&str) -> Files) {
    scene.begin(&rules(DEPLOYS_ON_MERGE));
    scene.serve();
    scene.commit(&program("first"));
    scene.push_main();
    patiently(|| scene.servers[0].output().contains("prepared the cache").then_some(()));
    assert_eq!(scene.runs("")[0]["outcome"], "succeeded");
    let shell = |scene: &Scene, script: &str| timed(|| scene.command("sh", &["-ec", script]).ok());
    shell(&scene, &format!("git clone -q . ../laptop; cd ../laptop; {laptop}; pulumi stack init mine; pulumi preview"));

    let before = megabytes(&scene);
    let mut on_laptop = Vec::new();
    let mut on_server = Vec::new();
    let mut pulls = Vec::new();
    for round in 0..ROUNDS {
        let text = format!("round {round}");
        write_all(&scene.path("laptop"), &program(&text));
        on_laptop.push(shell(&scene, "cd ../laptop; pulumi preview"));
        scene.webhooks = false;
        let pull = scene.open(&program(&text));
        scene.webhooks = true;
        let head = scene.head(pull);
        on_server.push(timed(|| (scene.notify_pull(pull, "opened"), scene.check(&head))));
        has!(scene.main_comment(pull, &text), "✅ previewed");
        pulls.push(pull);
        std::thread::sleep(Duration::from_secs(2));
    }
    compare("a new pull request, from its webhook to its check", on_server, "pulumi preview", on_laptop);
    let with_pulls = megabytes(&scene);
    println!("disk: {before:.0} MB at first, and {:.2} MB more for each commit", (with_pulls - before) / ROUNDS as f64);

    for pull in pulls {
        scene.edit_pull(pull, |pull| pull.closed = true);
        scene.notify_pull(pull, "closed");
    }
    // The default branch's own layers stay: the shared ones, and its commit's.
    eventually("the layers to be freed", || {
        let layers = scene.command("sh", &["-c", "ls ../data/cache/repos/*/layers"]).ok().stdout;
        if layers.lines().count() == 2 { Ok(()) } else { Err(layers) }
    });
    std::thread::sleep(Duration::from_secs(3));
    println!("disk after closing all {ROUNDS}: {:.2} MB more than at first", megabytes(&scene) - before);

    deploys(&scene, &program);

    let stacks: Files = (1..10).map(|number| (format!("Pulumi.s{number}.yaml"), "{}".to_owned())).collect();
    let pull = scene.open(&[stacks, program("ten stacks")].concat());
    let time = timed(|| {
        patiently(|| (scene.runs(&format!("repo=acme/infra&pull={pull}&status=succeeded")).len() == 10).then_some(()))
    });
    let runs = scene.runs(&format!("repo=acme/infra&pull={pull}"));
    let logs: String = runs.iter().map(|run| scene.log(run["id"].as_str().unwrap())).collect();
    println!(
        "ten stacks of one commit: {} installs and {} builds, in {:.0} s; disk {:.0} MB",
        logs.matches("==> npm ci").count(),
        logs.matches("==> tsc").count() + logs.matches("==> go build").count(),
        time.as_secs_f64(),
        megabytes(&scene)
    );
}

/// The packages are those of `infra/`: `@pulumi/aws`, Pulumi's SDK and TypeScript.
pub fn node() {
    let scene = Scene::new(Sandbox::default());
    for name in ["package.json", "package-lock.json"] {
        std::fs::copy(project_root().join("infra").join(name), scene.repo().join(name)).unwrap();
    }
    // With it, the program would be compiled first and not run through ts-node.
    scene.command("npm", &["pkg", "delete", "main"]).ok();
    let options = r#"{"compilerOptions": {"module": "node16", "moduleResolution": "node16", "strict": true, "skipLibCheck": true}}"#;
    scene.write(&files([
        ("Pulumi.yaml", "name: app\nruntime: nodejs\n"),
        ("Pulumi.dev.yaml", "{}"),
        ("tsconfig.json", options),
    ]));
    measure(scene, "npm ci", |text| {
        let program = format!(
            "import * as aws from '@pulumi/aws';\nexport const value: string = aws.Region.EUWest1 + ' {text}';\n"
        );
        files([("index.ts", &program)])
    });
}

pub fn go_with_pulumi() {
    go("github.com/pulumi/pulumi/sdk/v3@v3.277.0", &[]);
}

pub fn go_with_aws() {
    let sdk = "github.com/pulumi/pulumi-aws/sdk/v7";
    go(&format!("{sdk}@v7.51.1"), &[format!("{sdk}/go/aws/s3"), format!("{sdk}/go/aws/ec2")]);
}

fn go(module: &str, packages: &[String]) {
    let mut scene = Scene::new(Sandbox::default());
    scene.set("STACKTURN_LEASE", "30s");
    let imports: String = packages.iter().map(|package| format!("import _ \"{package}\"\n")).collect();
    let program = |text: &str| {
        let main = format!(
            "package main\n{imports}import \"github.com/pulumi/pulumi/sdk/v3/go/pulumi\"
             func main() {{ pulumi.Run(func(ctx *pulumi.Context) error {{ ctx.Export(\"value\", pulumi.String(\"{text}\")); return nil }}) }}\n"
        );
        files([("main.go", &main)])
    };
    scene.write(
        &[files([("Pulumi.yaml", "name: app\nruntime: go\n"), ("Pulumi.dev.yaml", "{}")]), program("")].concat(),
    );
    // Only the laptop gets this: a worker does not pass it on.
    let modules = std::process::Command::new("go").args(["env", "GOMODCACHE"]).ok().stdout;
    scene.set("GOMODCACHE", modules.trim());
    // The last step completes `go.sum`, as the author's first `pulumi preview` does.
    let script = format!("go mod init app; go get {module}; go list -mod=mod -deps .; go list -mod=mod -m all");
    scene.command("sh", &["-ec", &script]).ok();
    measure(scene, "go build -o /dev/null .", program);
}
