//! The job's checkout: whole, and the same for each of its stacks.

use serde_json::json;
use stackturn_tests::{
    github::{Grant, REPO},
    has, lacks,
    process::Run,
    sandbox::files,
};

use super::{TOKEN, pull_event, scene, step};
use crate::{
    checkouts::{commit_elsewhere, gitmodules, in_lfs, link},
    workspaces::{BUILDS_FOR_ITS_STACK, DEPLOYS_THE_BUILD, FILE_SECRET, STORES_ITS_PATHS},
};

#[test]
#[ignore = "slow"]
fn each_stack_of_a_job_deploys_its_own_build() {
    let scene = scene(&["dev", "prod"], BUILDS_FOR_ITS_STACK);
    scene.commit(&files([("app/more.js", DEPLOYS_THE_BUILD)]));
    let mut job = step(&scene, "job", "push", scene.push_main(), json!({}));
    std::fs::write(scene.path("job/from-an-earlier-step"), "1").unwrap();
    job.ok();
    let deployed = ["app/dev/built", "app/prod/built"].map(|place| scene.deployed(place).unwrap());
    assert_eq!(deployed, ["dev-dev-dev", "prod-prod-prod"]);
    assert!(scene.path("job/from-an-earlier-step").exists());
}

#[test]
#[ignore = "slow"]
fn what_a_deploy_writes_in_the_jobs_checkout_stays_for_later_steps() {
    let rule = "  - {match: '*/*', deploy: merge, hooks: {after_up: 'touch ../deployed-$PULUMI_STACK'}}\n";
    let mut scene = scene(&["dev", "prod"], rule);
    let job = scene.path("job");
    scene
        .set("PULUMI_BACKEND_URL", format!("file://{}", job.display()))
        .set("STACKTURN_DATA_DIR", job.join("data").display());
    scene.commit(&scene.resources("app", json!({"thing": 1})));
    step(&scene, "job", "push", scene.push_main(), json!({})).ok();
    for stack in ["dev", "prod"] {
        assert!(job.join(format!("deployed-{stack}")).exists());
        has!(scene.pulumi(&["-C", "app", "stack", "export", "-s", stack]), "thing");
    }
}

#[test]
#[ignore = "slow"]
fn a_secret_file_has_the_same_path_in_the_next_job() {
    let mut scene = scene(&["dev"], FILE_SECRET);
    scene.set("KUBECONFIG", "planted-kubeconfig");
    scene.commit(&files([("app/more.js", STORES_ITS_PATHS)]));
    step(&scene, "job", "push", scene.push_main(), json!({})).ok();
    let pull = scene.open(&files([("app/comment.js", "// two")]));
    has!(step(&scene, "job", "pull_request", pull_event(&scene, pull), json!({})).ok().stdout, "unchanged");
    has!(std::fs::read_to_string(scene.path("summary")).unwrap(), "no changes");
    assert_eq!(scene.command("grep", &["-rl", "planted-kubeconfig", "../data", "../tmp"]).run().stdout, "");
}

#[test]
fn a_job_fetches_submodules_and_lfs_files() {
    let scene = scene(&["dev"], "  - {match: '*', build: 'echo saw $(cat site/page code.zip)'}\n");
    scene.github.state().public.insert("acme/site".into());
    link(&scene, "app/site", &commit_elsewhere(&scene, "acme/site", &files([("page", "page\n")]), &[]));
    scene.begin(&[gitmodules("app/site", "../site.git"), in_lfs(&scene, "app/code.zip", "first")].concat());
    let pull = scene.open(&files([("app/comment.js", "// one")]));
    has!(step(&scene, "job", "pull_request", pull_event(&scene, pull), json!({})).ok().stdout, "saw page first");
    // A self-hosted runner keeps its checkout.
    scene.push(pull, &in_lfs(&scene, "app/code.zip", "second"));
    has!(step(&scene, "job", "pull_request", pull_event(&scene, pull), json!({})).ok().stdout, "saw page second");
}

#[test]
fn a_pull_request_cannot_use_the_jobs_token_for_a_new_submodule() {
    let scene = scene(&["dev"], "  - {match: '*', build: 'cat lib/file'}\n");
    scene.github.state().tokens.insert(TOKEN.into(), Grant::Installation);
    link(&scene, "app/lib", &commit_elsewhere(&scene, "acme/payroll", &files([("file", "planted-payroll")]), &[]));
    let pull = scene.open(&gitmodules("app/lib", &format!("{}/acme/payroll", scene.github.url)));
    let log = step(&scene, "job", "pull_request", pull_event(&scene, pull), json!({})).run().exits(1);
    lacks!(log, "planted-payroll");
    has!(log, "the checkout lacks the submodule `app/lib`");
}

#[test]
fn a_sparse_checkout_with_no_stored_token_is_completed() {
    let scene = scene(&["dev"], "  - {match: '*', build: 'echo saw $(cat ../docs/page)'}\n");
    scene.begin(&files([("docs/page", "the-page")]));
    let pull = scene.open(&files([("app/comment.js", "// one")]));
    let script = format!(
        "git -C ../github/{REPO}.git config uploadpack.allowFilter true
         git clone -q --depth=1 --filter=blob:none --sparse file://$PWD/../github/{REPO}.git ../job
         git -C ../job remote set-url origin {}/{REPO}",
        scene.github.url
    );
    scene.command("sh", &["-ec", &script]).ok();
    has!(step(&scene, "job", "pull_request", pull_event(&scene, pull), json!({})).ok().stdout, "saw the-page");
}

#[test]
fn a_container_job_as_root_can_use_the_runners_workspace() {
    let scene = scene(&["dev"], "  - {match: '*', build: 'git status'}\n");
    let pull = scene.open(&scene.resources("app", json!({"thing": 1})));
    let mut job = step(&scene, "job", "pull_request", pull_event(&scene, pull), json!({}));
    std::os::unix::fs::chown(scene.path("job"), Some(1001), None).unwrap();
    job.ok();
}
