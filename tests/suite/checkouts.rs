//! A checkout is whole, with its submodules, LFS files and history, or the run is refused.

use std::sync::{Arc, Mutex};

use sha2::{Digest, Sha256};
use stackturn_tests::{
    github::Grant,
    has, lacks,
    process::Run,
    sandbox::{Files, Sandbox, files, write_all},
    scene::Scene,
    until,
};

use crate::builds::unreachable_stack;

const BUILT: &str = "the stack `dev` does not exist";

/// Its build prints what `script` does, so that shows in the run's log.
fn showing(script: &str) -> Scene {
    let scene = Scene::new(Sandbox::default());
    let rule = serde_json::json!({"match": "*", "deploy": "merge", "build": format!("echo saw $({script})")});
    scene.write(&[unreachable_stack("nodejs"), files([("stackturn.yaml", &format!("stacks: [{rule}]"))])].concat());
    scene
}

/// Adds a commit to another repository on the stand-in, with `links` as its submodules.
pub fn commit_elsewhere(scene: &Scene, name: &str, content: &Files, links: &[(&str, &str)]) -> String {
    let dir = scene.path(&format!("github/{name}.git"));
    write_all(&dir, content);
    let git = |arguments: &[&str]| scene.git(&[&["-C", dir.to_str().unwrap()], arguments].concat());
    git(&["init", "--quiet", "--initial-branch=main"]);
    git(&["add", "--all"]);
    for (path, commit) in links {
        git(&["update-index", "--add", "--cacheinfo", &format!("160000,{commit},{path}")]);
    }
    git(&["commit", "--quiet", "--message", "Change"]);
    git(&["rev-parse", "HEAD"])
}

pub fn gitmodules(path: &str, url: &str) -> Files {
    files([(".gitmodules", &format!("[submodule \"{path}\"]\n\tpath = {path}\n\turl = {url}\n"))])
}

/// Stages a submodule for the next commit. Its empty folder keeps `git add` from taking it for deleted.
pub fn link(sandbox: &Sandbox, path: &str, commit: &str) {
    std::fs::create_dir_all(sandbox.repo().join(path)).unwrap();
    sandbox.git(&["update-index", "--add", "--cacheinfo", &format!("160000,{commit},{path}")]);
}

/// Puts `content` on the stand-in's LFS server, and returns the files that commit it.
pub fn in_lfs(scene: &Scene, path: &str, content: &str) -> Files {
    let oid = hex::encode(Sha256::digest(content));
    scene.github.state().lfs.insert(oid.clone(), content.into());
    let pointer = format!("version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize {}\n", content.len());
    files([(".gitattributes", "*.zip filter=lfs diff=lfs merge=lfs -text\n"), (path, &pointer)])
}

/// The log of the newest run, once there are `count` and it has ended.
fn last_log(scene: &Scene, count: usize) -> String {
    until("the run", || scene.runs("").len() == count);
    let id = scene.runs("").pop().unwrap()["id"].as_str().unwrap().to_owned();
    scene.ends(&id, "failed");
    format!("{}{}", scene.log(&id), scene.api(&format!("/runs/{id}/report")))
}

#[test]
#[ignore = "slow"]
fn private_submodules_are_fetched_at_any_depth_each_with_its_own_token() {
    let mut scene = showing("cat site/page site/theme/style site/logo.zip");
    let theme = commit_elsewhere(&scene, "acme/theme", &files([("style", "style\n")]), &[]);
    let content =
        [files([("page", "first\n")]), gitmodules("theme", "../theme.git"), in_lfs(&scene, "logo.zip", "logo")];
    let site = commit_elsewhere(&scene, "acme/site", &content.concat(), &[("theme", &theme)]);
    link(&scene, "site", &site);
    scene.begin(&gitmodules("site", "git@127.0.0.1:acme/site.git"));
    scene.serve();
    scene.open(&files([("comment", "1")]));
    has!(last_log(&scene, 1), "saw first style logo", BUILT);
    let grants = scene.github.state().fetches.clone();
    assert!(["acme/site", "acme/theme"].iter().all(|name| grants.contains(&Grant::ReadOther((*name).into()))));
    assert!(!grants.contains(&Grant::Installation));

    link(&scene, "site", &commit_elsewhere(&scene, "acme/site", &files([("page", "second\n")]), &[("theme", &theme)]));
    scene.commit(&Vec::new());
    scene.push_main();
    has!(last_log(&scene, 2), "saw second style logo");
}

#[test]
fn a_pull_request_cannot_reach_a_private_repository_that_its_base_does_not_name() {
    let mut scene = showing("cat lib/file");
    let secret = commit_elsewhere(&scene, "acme/payroll", &files([("file", "planted-payroll")]), &[]);
    let public = commit_elsewhere(&scene, "other/lib", &files([("file", "public")]), &[]);
    scene.github.state().public.insert("other/lib".into());
    // The default branch once named it, so the worker has it in its cache.
    scene.begin(&Vec::new());
    scene.serve();
    link(&scene, "lib", &secret);
    scene.commit(&gitmodules("lib", "../payroll.git"));
    scene.push_main();
    has!(last_log(&scene, 1), "saw planted-payroll");
    link(&scene, "lib", &public);
    scene.commit(&gitmodules("lib", "../../other/lib.git"));
    scene.push_main();
    has!(last_log(&scene, 2), "saw public");

    link(&scene, "lib", &secret);
    scene.open(&gitmodules("lib", "../payroll.git"));
    let log = last_log(&scene, 3);
    has!(
        log,
        "the checkout lacks the submodule `lib`",
        "only for submodules that its base and the default branch already name"
    );
    lacks!(log, "planted-payroll");

    // Nor through a submodule's own submodules.
    let inner =
        commit_elsewhere(&scene, "other/lib", &gitmodules("inner", "../../acme/payroll.git"), &[("inner", &secret)]);
    link(&scene, "lib", &inner);
    scene.open(&Vec::new());
    has!(last_log(&scene, 4), "the checkout lacks the submodule `lib/inner`");
}

#[test]
fn no_token_goes_to_a_repository_off_the_allow_list_or_to_another_host() {
    let headers = Arc::<Mutex<Vec<Option<String>>>>::default();
    let seen = headers.clone();
    let note = move |request: axum::extract::Request| {
        seen.lock().unwrap().push(request.headers().get("authorization").map(|value| format!("{value:?}")));
        std::future::ready(axum::http::StatusCode::UNAUTHORIZED)
    };
    let (elsewhere, _server) = stackturn_tests::serve(axum::Router::new().fallback(note));
    let mut scene = showing("cat lib/file");
    scene.git(&["config", "--global", "credential.helper", "!f() { echo username=a; echo password=the-workers; }; f"]);
    link(&scene, "lib", &commit_elsewhere(&scene, "other/private", &files([("file", "1")]), &[]));
    scene.begin(&gitmodules("lib", "../../other/private.git"));
    scene.serve();
    scene.open(&files([("comment", "1")]));
    has!(last_log(&scene, 1), "the checkout lacks the submodule `lib`", "add it to `STACKTURN_REPOS`");
    assert!(!scene.github.state().tokens.values().any(|grant| matches!(grant, Grant::ReadOther(_))));

    scene.open(&gitmodules("lib", &format!("{elsewhere}/acme/infra.git")));
    has!(last_log(&scene, 2), "the checkout lacks the submodule `lib`");
    let headers = headers.lock().unwrap();
    assert!(!headers.is_empty() && headers.iter().all(Option::is_none), "{headers:?}");
}

#[test]
fn a_submodule_with_no_address_is_refused_unless_it_is_switched_off() {
    let mut scene = showing("ls -a lib 2>&1");
    link(&scene, "lib", &"1".repeat(40));
    scene.begin(&Vec::new());
    scene.serve();
    scene.open(&files([("comment", "1")]));
    has!(last_log(&scene, 1), "the submodule `lib` is not in `.gitmodules`");
    scene.open(&files([(
        ".gitmodules",
        "[submodule \"lib\"]\r\n\tpath = lib\r\n\turl = ../gone\r\n\tupdate = none\r\n",
    )]));
    has!(last_log(&scene, 2), BUILT);
}

#[test]
#[ignore = "slow"]
fn an_lfs_file_is_its_content_and_is_downloaded_once() {
    let mut scene = showing("cat 'my code.zip'; git status --porcelain");
    scene.begin(&in_lfs(&scene, "my code.zip", "the real zip"));
    scene.serve();
    for count in [1, 2] {
        // A pull request has no say in where the objects come from.
        scene.open(&files([(".lfsconfig", &format!("[lfs]\nurl = {}/{count}\nfetchexclude = *\n", scene.url))]));
        has!(last_log(&scene, count), "saw the real zip\n");
    }
    assert_eq!(scene.github.state().lfs_downloads, 1);

    let never_pushed = in_lfs(&scene, "new.zip", "never pushed");
    scene.github.state().lfs.clear();
    scene.open(&never_pushed);
    let log = last_log(&scene, 3);
    has!(log, "the checkout lacks `new.zip` from Git LFS");
    lacks!(log, "saw");
}

#[test]
fn files_are_as_git_checks_them_out() {
    let mut scene = showing("wc -c < notes.bat; readlink link; ./run; ls odd* | wc -l");
    scene.write(&files([("notes.bat", "a\n"), ("run", "#!/bin/sh\necho ran\n")]));
    scene.command("sh", &["-ec", "chmod +x run; ln -s notes.bat link; echo 1 > \"$(printf 'odd\\377')\""]).ok();
    scene.begin(&Vec::new());
    scene.serve();
    scene.open(&files([("comment", "1")]));
    has!(last_log(&scene, 1), "saw 2 notes.bat ran 1\n");
    scene.open(&files([(".gitattributes", "*.bat text eol=crlf\n")]));
    has!(last_log(&scene, 2), "saw 3 notes.bat ran 1\n");
}

#[test]
fn a_program_can_read_the_history_and_the_tags() {
    let mut scene = showing("git log --oneline | wc -l; git describe --dirty; git remote get-url origin");
    scene.begin(&Vec::new());
    scene.git(&["tag", "--annotate", "--message", "First", "v1.0"]);
    scene.git(&["push", "--quiet", "origin", "v1.0"]);
    scene.serve();
    let head = scene.head(scene.open(&files([("comment", "1")])));
    has!(last_log(&scene, 1), format!("saw 2 v1.0-1-g{} {}/acme/infra.git\n", &head[..7], scene.github.url));
}

#[test]
fn a_merge_deploy_outlasts_an_outage_of_git() {
    let mut scene = showing("echo the checkout");
    scene.begin(&Vec::new());
    scene.set("STACKTURN_SLOTS", "0");
    scene.serve();
    scene.commit(&files([("comment", "1")]));
    scene.push_main();
    until("the deploy to be queued", || scene.runs("").first().is_some_and(|run| run["status"] == "queued"));
    // More than one fetch's own retries cover.
    scene.github.state().git_outages = 4;
    scene.set("STACKTURN_SLOTS", "1");
    scene.add_worker_with(scene.stackturn(&["worker"]));
    has!(last_log(&scene, 1), "saw the checkout");
}

#[test]
fn a_submodules_new_commit_affects_the_stacks_that_use_it() {
    let sandbox = Sandbox::default();
    let project = |name: &str| {
        files([
            (&format!("{name}/Pulumi.yaml"), &format!("name: {name}\nruntime: nodejs\n")),
            (&format!("{name}/Pulumi.dev.yaml"), "{}"),
        ])
    };
    let uses = files([
        ("named/index.js", "new FileArchive('../vendor/site/public');"),
        ("member/package.json", r#"{"dependencies": {"lib": "1"}}"#),
        ("package.json", r#"{"workspaces": ["member", "packages/*"]}"#),
        ("stackturn.yaml", "stacks: [{match: listed/*, paths: ['charts/web/templates/**']}]"),
    ]);
    let cases = [
        ("inside/site", "inside/dev"),
        ("vendor/site", "named/dev"),
        ("charts/web", "listed/dev"),
        ("packages/lib", "inside/dev listed/dev member/dev named/dev"),
        ("docs/theme", ""),
    ];
    for (path, _) in cases {
        link(&sandbox, path, &"1".repeat(40));
    }
    sandbox.commit(&[["inside", "named", "member", "listed"].map(project).concat(), uses].concat());
    for (path, expected) in cases {
        link(&sandbox, path, &"2".repeat(40));
        sandbox.commit(&Vec::new());
        assert_eq!(crate::discovery::listed(&sandbox, &["--since", "HEAD~1"]), expected, "{path}");
    }
}
