//! In the Action, `identity` uses the tokens that GitHub issues.

use serde_json::json;
use stackturn_tests::{has, lacks, oidc, process::Run};

use super::{comments, pull_event, scene, step_on_new_runner};
use crate::organisation::identity::{KEEP_TOKEN, kept};

#[test]
fn a_job_needs_the_permission_and_then_gets_a_masked_token_for_the_audience() {
    let scene = scene(&["dev"], &format!("  - {{match: '*', identity: {{audience: my-service}}, {KEEP_TOKEN}}}\n"));
    let pull = scene.open(&scene.resources("app", json!({"thing": 1})));
    let preview = || step_on_new_runner(&scene, "pull_request", pull_event(&scene, pull), json!({}));
    preview().run().exits(1);
    has!(comments(&scene).concat(), "`id-token: write`");

    let (variables, _issuer) = oidc::start();
    let log = preview().envs(variables).ok().stdout;
    let token = kept(&scene, "token");
    assert_eq!(oidc::audience_of(&token), "my-service");
    has!(log, format!("::add-mask::{token}"));
    lacks!(log.lines().filter(|line| !line.starts_with("::add-mask::")).collect::<String>(), token);
}
