//! Each kind of delete reads as itself.

use stackturn_tests::{has, process::Run};

use super::Cloudy;

/// The comment's list of deletes, for what plain Pulumi logs of `verb`.
fn deletes(cloudy: &Cloudy, verb: &[&str]) -> String {
    let scene = &cloudy.scene;
    let log = scene.path("events.json").display().to_string();
    let mut pulumi = scene.command("pulumi", &[&["-C", "app", "--event-log", &log], verb].concat());
    pulumi.env("PULUMI_DEBUG_COMMANDS", "true").run();
    listed(&scene.stackturn(&["render", &log]).run().stdout)
}

fn listed(comment: &str) -> String {
    let lines = comment.lines().filter_map(|line| line.strip_prefix("- `app/dev`: "));
    lines.map(|line| line.replace(" (`cloud:index:Thing`)", "")).collect::<Vec<_>>().join("\n")
}

fn network(key: u32, value: &str) -> String {
    format!(
        "const net = thing('net', {{value: '{value}', key: {key}}}, {{deleteBeforeReplace: true}}); \
         thing('db', {{value: '1', key: net.id}});"
    )
}

#[test]
#[ignore = "slow"]
fn a_replacement_that_deletes_first_says_so_and_names_what_forces_it() {
    let mut cloudy = Cloudy::deployed("", &network(1, "1"));
    cloudy.scene.serve();
    let scene = &cloudy.scene;
    let pull = scene.open(&cloudy.program(&network(2, "fail")));
    insta::assert_snapshot!(listed(&scene.previewed(pull)), @r"
    **delete first, then replace** `db`, forced by `key`, because of the replacement of `net`; the old one is deleted before the new one is created
    **delete first, then replace** `net`, forced by `key`; the old one is deleted before the new one is created
    ");
    has!(scene.say(pull, "writer", "/pulumi up"), "the cloud refused", "2 deleted");
    has!(
        scene.main_comment(pull, "before it stopped"),
        "`net` (`cloud:index:Thing`); it was to be replaced, and no new one"
    );
}

#[test]
fn an_old_copy_a_component_and_a_resource_that_is_only_read_are_no_plain_deletes() {
    let rest = "new pulumi.ComponentResource('a:b:Group', 'group'); thing('shared', {value: '1'}); thing('worn', {value: '1'});";
    let cloudy = Cloudy::deployed("", &format!("thing('db', {{value: '1', key: 1}}); {rest}"));
    let scene = &cloudy.scene;
    cloudy.put("no-deletes", "");
    scene.write(&cloudy.program(&format!("thing('db', {{value: '1', key: 2}}); {rest}")));
    scene.command("pulumi", &["-C", "app", "up", "--yes", "--skip-preview"]).run().exits(1);
    insta::assert_snapshot!(deletes(&cloudy, &["preview"]), @"**delete the old copy of** `db`; an earlier replacement has left this copy behind, and the present one stays");

    scene.pulumi(&["-C", "app", "state", "taint", "--yes", &format!("{}::worn", super::URN)]);
    let next = "thing('db', {value: '2', key: 2}); thing('shared', {}, {id: 'other'}); thing('worn', {value: '1'});";
    scene.write(&cloudy.program(next));
    insta::assert_snapshot!(deletes(&cloudy, &["preview"]), @r"
    **delete** `group` (`a:b:Group`); it is a component or a provider, and no real resource itself
    **update** `db`; the old copy that an earlier replacement has left behind is deleted too
    **delete** `shared`
    **replace** `worn`; it is tainted
    ");
}
