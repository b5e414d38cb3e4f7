//! `up` of a program that runs through ts-node, which plain Pulumi type-checks for the preview and again for the update.

use std::time::Duration;

use stackturn_tests::{
    binary, has,
    process::Run,
    sandbox::{Files, Sandbox, files, files_of, write_all},
    scene::{Scene, rules},
};

use crate::{previews::settle, report, timed};

fn program(version: &str) -> Files {
    let text = format!(
        "import * as pulumi from '@pulumi/pulumi';\nexport const value: string = pulumi.getStack() + '{version}';\n"
    );
    files([("tsnode/index.ts", &text)])
}

pub fn up() {
    let mut scene = Scene::new(Sandbox::default());
    let project = files([
        ("tsnode/Pulumi.yaml", "name: tsnode\nruntime: nodejs\n"),
        ("tsnode/Pulumi.dev.yaml", "{}"),
        (
            "tsnode/tsconfig.json",
            r#"{"compilerOptions": {"module": "node16", "moduleResolution": "node16", "strict": true, "skipLibCheck": true}}"#,
        ),
    ]);
    scene.begin(&[files_of("examples/typescript"), project, program("first"), rules("")].concat());
    scene.serve();
    let shell = |script: &str| timed(|| scene.command("sh", &["-ec", script]).ok());
    shell("git clone -q . ../laptop && cd ../laptop && npm ci && pulumi -C tsnode stack init mine");
    let pull = scene.open(&program("cold"));
    scene.previewed(pull);

    let mut times: [Vec<Duration>; 3] = Default::default();
    for round in 0..5 {
        settle(&scene);
        for (index, tool) in ["pulumi".into(), binary().display().to_string()].iter().enumerate() {
            write_all(&scene.path("laptop"), &program(&format!("{round} {index}")));
            times[index].push(shell(&format!("STACKTURN_URL= {tool} up -C ../laptop/tsnode --yes")));
        }
        scene.push(pull, &program(&format!("round {round}")));
        scene.previewed(pull);
        settle(&scene);
        times[2].push(timed(|| has!(scene.say(pull, "writer", "/pulumi up tsnode/dev"), "deployed")));
    }
    let names = ["laptop: pulumi up --yes", "laptop: stackturn up --yes", "server: /pulumi up to its reply"];
    for (name, times) in names.into_iter().zip(times) {
        report(name, times);
    }
}
