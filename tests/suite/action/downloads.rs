//! What the Action and the scripts download.

use axum::{
    http::{HeaderMap, StatusCode, Uri},
    response::{IntoResponse, Redirect, Response},
};
use serde_json::json;
use stackturn_tests::{
    has, lacks,
    process::{Output, Run},
    project_root,
    scene::Scene,
};

use super::{act::copy_action, scene, step};

#[test]
fn downloads_are_checked_against_their_checksums() {
    let mut scene = scene(&[], "");
    let (url, _, _server) = stackturn_tests::serve_folder(scene.path("served"));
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
            .env("ACTION_REF", concat!("v", env!("CARGO_PKG_VERSION")))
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

/// An Enterprise Server that wants a sign-in. Only the token `reader` gets the release of `tools/stackturn`.
fn private_release(folder: &std::path::Path, uri: &Uri, headers: &HeaderMap) -> Response {
    let names: Vec<_> =
        std::fs::read_dir(folder).unwrap().map(|file| file.unwrap().file_name().into_string().unwrap()).collect();
    let header = |name: &str| headers.get(name).map_or("", |value| value.to_str().unwrap());
    let Some(path) = uri.path().strip_prefix("/api/v3/repos/tools/stackturn/releases/") else {
        return if uri.path() == "/login" {
            "<html>Sign in</html>".into_response()
        } else {
            Redirect::to("/login").into_response()
        };
    };
    if header("authorization") != "Bearer reader" {
        return StatusCode::NOT_FOUND.into_response();
    }
    if let Some(id) = path.strip_prefix("assets/") {
        assert_eq!(header("accept"), "application/octet-stream");
        return std::fs::read(folder.join(&names[id.parse::<usize>().unwrap()])).unwrap().into_response();
    }
    let asset = |(id, name)| json!({"url": format!("/releases/assets/{id}"), "uploader": {"url": "/users/x"}, "name": name, "browser_download_url": format!("/releases/download/v/{name}")});
    axum::Json(json!({"url": "/releases/1", "assets": names.iter().enumerate().map(asset).collect::<Vec<_>>()}))
        .into_response()
}

/// Runs the install step from where the runner would put the Action at `reference`. There is no cargo to fall back on.
fn install(scene: &Scene, reference: &str, variables: &[(&str, &str)]) -> Output {
    let action = scene.path(&format!("_actions/tools/stackturn/{reference}"));
    if !action.exists() {
        copy_action(scene, &action);
    }
    let temp = tempfile::tempdir_in(scene.path("tmp")).unwrap();
    let mut command = scene.command(action.join("scripts/action-install"), &[]);
    command.env("PATH", "/usr/bin:/bin").env("RUNNER_TEMP", temp.path()).env("GITHUB_OUTPUT", scene.path("installed"));
    // As inside another composite action.
    command.env("ACTION_REPOSITORY", "acme/outer").env("ACTION_REF", "v9").envs(variables.iter().copied()).run()
}

#[test]
fn a_private_release_is_fetched_with_a_token_if_it_has_the_actions_code() {
    let mut scene = scene(&[], "");
    let script = format!(
        ". {root}/scripts/lib/common.sh; mkdir ../release; cd ../release; echo '#!/bin/sh' > stackturn; chmod +x stackturn
         archive=stackturn-$(version_in {root})-$(platform).tar.gz; tar -czf $archive stackturn
         printf '%s  %s\\n# source %s\\n' $(sha256_of $archive) $archive $(source_digest {root}) > SHA256SUMS",
        root = project_root().display()
    );
    scene.command("bash", &["-ec", &script]).ok();
    let folder = scene.path("release");
    let serve = move |uri: Uri, headers: HeaderMap| std::future::ready(private_release(&folder, &uri, &headers));
    let (url, _server) = stackturn_tests::serve(axum::Router::new().fallback(serve));
    scene.set("GITHUB_SERVER_URL", &url).set("GITHUB_API_URL", format!("{url}/api/v3"));

    let without_token = install(&scene, "main", &[("JOB_TOKEN", "other")]).exits(1);
    has!(without_token, "could be downloaded", "'release-token'");
    lacks!(without_token, "checksum");
    install(&scene, "main", &[("JOB_TOKEN", "reader")]).exits(0);
    install(&scene, "main", &[("RELEASE_TOKEN", "reader")]).exits(0);
    let release_url = format!("{url}/tools/stackturn");
    let elsewhere = [("GITHUB_SERVER_URL", "https://github.test"), ("RELEASE_URL", &release_url)];
    install(&scene, "main", &[&elsewhere[..], &[("RELEASE_TOKEN", "reader")]].concat()).exits(0);
    install(&scene, "main", &[&elsewhere[..], &[("JOB_TOKEN", "reader")]].concat()).exits(1);

    std::fs::write(scene.path("_actions/tools/stackturn/main/core/src/newer.rs"), "// A later commit.").unwrap();
    has!(install(&scene, "main", &[("RELEASE_TOKEN", "reader")]).exits(1), "built from other code");
}
