//! A preview's job never has the deploy job's secrets, and must mask them anyway.

use serde_json::json;
use stackturn_tests::{has, lacks, process::Run, sandbox::files};

use super::{comments, pull_event, scene, step_on_new_runner};
use crate::secrets::{DEPLOY_SECRET, ONLY_UP, leaking_program};

#[test]
#[ignore = "slow"]
fn a_preview_job_masks_what_the_deploy_job_left_in_the_state() {
    let scene = scene(&["dev"], ONLY_UP);
    scene.commit(&leaking_program(&scene));
    step_on_new_runner(&scene, "push", scene.push_main(), json!({})).env("DB_PASSWORD", DEPLOY_SECRET).ok();
    let pull = scene.open(&files([("app/notes", "1")]));
    let preview = || {
        let log = step_on_new_runner(&scene, "pull_request", pull_event(&scene, pull), json!({})).ok();
        let shown = log.stdout.lines().filter(|line| !line.starts_with("::add-mask::")).collect::<String>();
        lacks!(format!("{shown}{}{}", log.stderr, comments(&scene).concat()), DEPLOY_SECRET, "from-a-laptop");
        comments(&scene).concat()
    };
    has!(preview(), "pg://app:[secret]@db", "withheld");

    let by_hand = ["-C", "app", "up", "--yes", "--skip-preview", "-s", "dev"];
    scene.command("pulumi", &by_hand).env("DB_PASSWORD", "from-a-laptop").ok();
    has!(preview(), "Values from the state are hidden", "withheld");
}
