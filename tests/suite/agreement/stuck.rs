//! Each failure names a command, and that command ends it.

use stackturn_tests::{has, lacks, process::Run};

use super::{Cloudy, URN};

#[test]
fn a_resource_that_was_deleted_by_hand_and_a_protected_one_have_a_way_out() {
    let mut cloudy = Cloudy::deployed("", "thing('web', {value: '1'}); thing('old', {value: '1'}, {protect: true});");
    cloudy.scene.serve();
    let scene = &cloudy.scene;
    cloudy.remove("app.dev.web");
    let pull = scene.open(&cloudy.program("thing('web', {value: '2'});"));
    let comment = scene.previewed(pull);
    has!(comment, "because it is protected", "`/pulumi preview app/dev --ignore-protect`");
    lacks!(comment, "state unprotect");

    scene.say(pull, "writer", "/pulumi preview -s app --ignore-protect");
    has!(scene.main_comment(pull, "it is protected 🛑"), "`/pulumi up --ignore-protect --confirm`");
    has!(scene.say(pull, "writer", "/pulumi up --ignore-protect"), "add `--confirm`");
    let reply = scene.say(pull, "writer", "/pulumi up --ignore-protect --confirm");
    has!(reply, "NotFound", "`/pulumi preview app/dev --refresh --ignore-protect`");
    scene.say(pull, "writer", "/pulumi preview app/dev --refresh --ignore-protect");
    has!(scene.say(pull, "writer", "/pulumi up app/dev --refresh --ignore-protect --confirm"), "✅");
    assert_eq!([scene.deployed("app/dev/web"), scene.deployed("app/dev/old")], [Some("2".into()), None]);
}

#[test]
#[ignore = "slow"]
fn a_submission_takes_pulumis_options() {
    let body = "const net = thing('net', {value: '1'}); thing('web', {value: net.id}); thing('bad', {value: '1'}); \
                thing('kept', {value: '1'}, {protect: true});";
    let mut cloudy = Cloudy::deployed("", body);
    cloudy.scene.serve();
    let scene = &cloudy.scene;
    let destroy = |more: &[&str]| {
        scene.stackturn(&[&["submit", "destroy", "--repo", ".", "--stack", "app/dev", "--wait"], more].concat()).run()
    };
    let net = format!("{URN}::net");
    has!(destroy(&["--target", &net]).exits(1).stdout, "--target-dependents`");
    destroy(&["--target", &net, "--target-dependents", "--parallel", "1"]).exits(0);
    assert_eq!([scene.deployed("app/dev/web"), scene.deployed("app/dev/bad")], [None, Some("1".into())]);
    has!(destroy(&["--replace", &net]).exits(2).stderr, "`destroy` takes no `--replace`");

    cloudy.remove("app.dev.bad");
    has!(destroy(&["--exclude-protected"]).exits(1).stdout, "`--refresh --exclude-protected`");
    destroy(&["--exclude-protected", "--refresh"]).exits(0);
    destroy(&["--exclude-protected"]).exits(0);
    has!(destroy(&["--ignore-protect"]).exits(1).stdout, "held", "it is protected");
    assert!(scene.deployed("app/dev/kept").is_some());
    destroy(&["--ignore-protect", "--confirm"]).exits(0);
    assert!(scene.deployed("app/dev/kept").is_none());
}

#[test]
#[ignore = "slow"]
fn a_provider_that_is_still_waiting_is_named_as_the_cause() {
    let mut cloudy = Cloudy::deployed("", "");
    cloudy.scene.begin(&cloudy.program("thing('certificate', {value: 'waits'});"));
    cloudy.scene.serve();
    let run = cloudy.scene.ends(&cloudy.scene.submit("up", "app/dev", &[]), "failed");
    has!(run["detail"], "A provider is still waiting for `certificate`", "again later");
    lacks!(run["detail"], "--refresh");
}
