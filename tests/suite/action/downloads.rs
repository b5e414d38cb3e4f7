//! What the Action and the scripts download.

use serde_json::json;
use stackturn_tests::{process::Run, project_root};

use super::{scene, step};

#[test]
fn downloads_are_checked_against_their_checksums() {
    let mut scene = scene(&[], "");
    let root = scene.path("served");
    let (url, _server) = stackturn_tests::serve(axum::Router::new().fallback(move |uri: axum::http::Uri| {
        std::future::ready(std::fs::read(root.join(&uri.path()[1..])).map_err(|_| axum::http::StatusCode::NOT_FOUND))
    }));
    let script = format!(
        ". {root}/scripts/lib/common.sh; mkdir -p ../build/pulumi; cd ../build; printf '#!/bin/sh\\necho v3.277.0\\n' | tee stackturn > pulumi/pulumi; chmod +x stackturn pulumi/pulumi
         publish() {{ mkdir -p $1; tar -czf $1/$2 $4; echo \"$(sha256_of $1/$2)  $2\" > $1/$3; }}
         for owner in good bad; do
           publish ../served/$owner/releases/download/v$(version_in {root}) stackturn-$(version_in {root})-$(platform).tar.gz SHA256SUMS stackturn
           for v in 3.1.0 3.277.0; do publish ../served/$owner/releases/download/v$v pulumi-v$v-$(platform).tar.gz pulumi-$v-checksums.txt pulumi; done
         done
         for archive in ../served/bad/*/*/*/*.gz; do echo >> $archive; done",
        root = project_root().display()
    );
    scene.command("bash", &["-ec", &script]).ok();
    let temp = scene.path("tmp");
    scene.set("RUNNER_TEMP", temp.display());
    for (owner, code) in [("bad", 1), ("good", 0)] {
        let mut ours = scene.command(project_root().join("scripts/action-install"), &[]);
        let ours = ours
            .env("GITHUB_SERVER_URL", &url)
            .env("ACTION_REPOSITORY", owner)
            .env("GITHUB_OUTPUT", scene.path("installed"))
            .run();
        let repository = format!("{url}/{owner}");
        let mut pulumi =
            step(&scene, "repo", "push", json!({}), json!({"command": "install", "pulumi-version": "3.1.0"}));
        let mut for_tests = scene
            .command("bash", &["-ec", &format!(". {}/scripts/lib/tools.sh; need_pulumi", project_root().display())]);
        for_tests.env("STACKTURN_TOOLS", scene.path("tools"));
        for output in [
            ours,
            pulumi.env("STACKTURN_PULUMI_REPOSITORY", &repository).run(),
            for_tests.env("STACKTURN_PULUMI_REPOSITORY", &repository).run(),
        ] {
            assert_eq!(
                output.exits(code).to_string().contains("does not match its published checksum"),
                owner == "bad"
            );
        }
    }
    let named =
        |file: &str| std::fs::read_to_string(scene.path(file)).unwrap().trim().trim_start_matches("binary=").to_owned();
    for program in
        [named("installed"), named("path") + "/pulumi", scene.path("tools/pulumi-3.277.0/pulumi").display().to_string()]
    {
        assert_eq!(scene.command(program, &[]).ok().stdout, "v3.277.0\n");
    }
    step(&scene, "repo", "push", json!({}), json!({"command": "install", "pulumi-version": ">=3.100 <4"}))
        .env("STACKTURN_PULUMI_REPOSITORY", &url)
        .ok();
    assert_eq!(named("path"), "", "the one on PATH will do");
}
