//! Nothing automatic deletes what it did not create, and a refresh hides no loss.

use stackturn_tests::{
    has, lacks,
    sim::conversation::{BOTH, Talk, config, play},
};

use super::{
    converse,
    review_stacks::{TEMPLATE, open, said},
};

const BOTH_WAYS: &str = "{match: app/dev, deploy: both}";
const WATCHED: &str =
    "{match: app/prod, deploy: both, drift: {every: 2h, repair: true}, notify: [{to: all, format: json}]}";
const ISSUE: u64 = 100;

/// A repair needs a deploy whose code it can run.
async fn deploy(talk: &mut Talk, edits: &[(&str, &str)]) {
    talk.push_main(edits).await;
    talk.pass_quietly().await;
}

#[test]
fn a_review_stack_adopts_nothing_and_says_why() {
    converse!(BOTH, TEMPLATE, async |talk| {
        let pull = open(talk, &[("app/dev/zone", "import")]).await;
        has!(said(talk, pull), "A review stack imports nothing");
        assert_eq!(talk.live("app/dev-pr-1/zone"), "");
        talk.say(pull, "writer", "/pulumi review down").await;
        assert!(talk.is_green(pull) && !talk.exists("app/dev-pr-1"));
    });
}

#[test]
fn an_import_that_no_preview_saw_holds_the_teardown_and_is_never_deleted() {
    converse!(BOTH, TEMPLATE, async |talk| {
        let pull = open(talk, &[("app/dev/zone", "import late")]).await;
        talk.push(pull, &[("app/dev/zone", "")]).await;
        talk.close(pull).await;
        has!(talk.last_comment(pull), "`zone` (`test:index:Thing`, imported)");
        assert_eq!(talk.live("app/dev-pr-1/zone"), "import late");
        talk.say(pull, "writer", "/pulumi review down --confirm").await;
        assert!(!talk.exists("app/dev-pr-1"));
        assert!(talk.outside.state().trace.contains(&"app/dev-pr-1 lets zone go".to_owned()));
    });
}

#[test]
fn an_undo_is_held_at_a_resource_that_the_pull_request_imported() {
    converse!(BOTH, BOTH_WAYS, async |talk| {
        let pull = talk.open(&[("app/dev/zone", "import"), ("app/dev/cache", "1")]).await;
        talk.say(pull, "writer", "/pulumi up").await;
        talk.close(pull).await;
        has!(talk.last_comment(pull), "delete `zone`", "it existed before it was imported");
        talk.say(pull, "writer", "/pulumi up").await;
        assert_eq!(talk.live("app/dev/zone"), "import");
        talk.say(pull, "writer", "/pulumi up --confirm").await;
        assert_eq!([talk.live("app/dev/zone"), talk.live("app/dev/cache")], ["", ""]);
    });
}

#[test]
fn neither_a_removed_import_option_nor_a_later_merge_gets_round_that() {
    play(BOTH, BOTH_WAYS, async |talk| {
        let pull = talk.open(&[("app/dev/zone", "import")]).await;
        talk.say(pull, "writer", "/pulumi up").await;
        talk.push(pull, &[("app/dev/zone", "1")]).await;
        talk.say(pull, "writer", "/pulumi up").await;
        talk.close(pull).await;
        talk.push_main(&[("app/dev/web", "2")]).await;
        assert_eq!([talk.live("app/dev/zone"), talk.live("app/dev/web")], ["1", "1"]);
    });
}

#[test]
fn an_undo_deletes_what_its_pull_request_created_and_a_merge_what_its_branch_had() {
    play(BOTH, BOTH_WAYS, async |talk| {
        let abandoned = talk.open(&[("app/dev/cache", "1")]).await;
        talk.say(abandoned, "writer", "/pulumi up").await;
        talk.close(abandoned).await;
        assert_eq!(talk.live("app/dev/cache"), "");

        let merged = talk.open(&[("app/dev/zone", "import")]).await;
        talk.say(merged, "writer", "/pulumi up").await;
        talk.merge(merged, "writer").await;
        talk.push_main(&[("app/dev/zone", "1")]).await;
        talk.push_main(&[("app/dev/zone", "")]).await;
        assert_eq!(talk.live("app/dev/zone"), "");
    });
}

#[test]
fn a_repair_that_would_replace_a_resource_is_held_and_the_rest_is_repaired() {
    play(BOTH, WATCHED, async |talk| {
        deploy(talk, &[("app/prod/zone", "key 1")]).await;
        talk.tamper("app/prod/zone", "key 2");
        talk.tamper("app/prod/web", "7");
        talk.next_checks().await;
        has!(talk.open_issues()[0], "replace `zone`", "`/pulumi up --confirm`");
        talk.next_checks().await;
        assert_eq!([talk.live("app/prod/zone"), talk.live("app/prod/web")], ["key 2", "1"]);
        talk.say(ISSUE, "writer", "/pulumi up").await;
        assert_eq!(talk.live("app/prod/zone"), "key 2");
        talk.say(ISSUE, "writer", "/pulumi up --confirm").await;
        assert_eq!(talk.live("app/prod/zone"), "key 1");
    });
}

#[test]
fn stacks_are_destroyed_before_those_that_they_read_even_if_only_their_state_says_so() {
    play(BOTH, "{match: '*/*', preview: comment}", async |talk| {
        talk.outside.push_main(&[("net/dev/output", "vpc-1"), ("app/dev/subnet", "$net/dev")]);
        let pull = talk.open(&[("README", "1")]).await;
        let reader_is_busy = talk.hold_lock("app/dev");
        talk.say(pull, "writer", "/pulumi destroy net/dev app/dev --confirm").await;
        assert_eq!(talk.live("net/dev/vpc"), "1");
        drop(reader_is_busy);
        talk.wait(1).await;
        assert_eq!([talk.live("net/dev/vpc"), talk.live("app/dev/web")], ["", ""]);
    });
}

#[test]
fn a_review_stack_outlives_one_that_reads_it_and_is_stuck() {
    play(BOTH, "{match: '*/dev', review: {}}", async |talk| {
        talk.outside.push_main(&[("net/dev/output", "vpc-1")]);
        talk.outside.state().deployed.get_mut("net/dev").unwrap().insert("output".into(), "vpc-0".into());
        let pull = open(talk, &[("app/dev/subnet", "$net/own"), ("app/dev/stuck", "1")]).await;
        talk.close(pull).await;
        assert_eq!(talk.live("net/dev-pr-1/vpc"), "1");
        talk.outside.state().deployed.get_mut("app/dev-pr-1").unwrap().remove("stuck");
        talk.wait(6).await;
        assert!(!talk.exists("net/dev-pr-1") && !talk.exists("app/dev-pr-1"));
    });
}

#[test]
fn after_a_refresh_a_lost_database_is_still_guarded_and_drift_is_still_drift() {
    converse!(BOTH, WATCHED, async |talk| {
        deploy(talk, &[("app/prod/web", "2")]).await;
        let pull = talk.open(&[("app/prod/db-new", "1")]).await;
        talk.tamper("app/prod/db", "");
        talk.tamper("app/prod/web", "7");
        talk.say(pull, "writer", "/pulumi refresh").await;
        talk.say(pull, "writer", "/pulumi preview").await;
        has!(said(talk, pull), "**re-create** `db` (");
        lacks!(said(talk, pull), "create** `db-new`");
        talk.say(pull, "writer", "/pulumi up").await;
        talk.next_checks().await;
        assert_eq!([talk.live("app/prod/db"), talk.live("app/prod/web")], ["", "7"]);
        has!(talk.open_issues()[0], "1 changed, 1 gone");

        talk.say(ISSUE, "writer", "/pulumi up").await;
        assert_eq!([talk.live("app/prod/db"), talk.live("app/prod/web")], ["", "2"]);
        has!(talk.open_issues()[0], ": 1 gone");
        talk.say(ISSUE, "writer", "/pulumi up --confirm").await;
        assert_eq!(talk.live("app/prod/db"), "1");
        assert!(talk.open_issues().is_empty());
    });
}

#[test]
fn drift_past_what_an_issue_can_list_is_still_noticed() {
    play(BOTH, &WATCHED.replace("true", "false"), async |talk| {
        let paths: Vec<_> = (0..500).map(|number| format!("app/prod/a{number:03}")).collect();
        let mut edits: Vec<_> = paths.iter().map(|path| (path.as_str(), "1")).collect();
        edits.push(("app/prod/db-orders", "1"));
        deploy(talk, &edits).await;
        let heard = |talk: &Talk| {
            let state = talk.outside.state();
            let bodies = state.received["all"].iter().flatten().map(|message| message.body.clone());
            bodies.filter(|body| body.contains("stack.drift")).collect::<Vec<_>>()
        };
        talk.outside.state().by_hand.extend(paths.iter().map(|path| (path.clone(), String::new())));
        talk.next_checks().await;
        talk.next_checks().await;
        assert_eq!(heard(talk).len(), 1);

        talk.tamper("app/prod/web", "7");
        talk.next_checks().await;
        assert_eq!(heard(talk).len(), 2);

        talk.tamper("app/prod/db-orders", "");
        talk.next_checks().await;
        has!(heard(talk)[2], "Data may be lost with `db-orders`");
        has!(talk.open_issues()[0], "Repairing `db-orders` is held");
    });
}

#[test]
fn taking_review_off_the_default_branch_tears_down_at_once_even_with_a_conflict() {
    for other_edits in [vec![], vec![("app/dev/web", "3")]] {
        play(BOTH, TEMPLATE, async |talk| {
            open(talk, &[]).await;
            talk.push_main(&[("net/dev/vpc", "2")]).await;
            assert!(talk.exists("app/dev-pr-1"));
            talk.push_main(&[&[("stackturn.yaml", config("").as_str())], &other_edits[..]].concat()).await;
            assert!(!talk.exists("app/dev-pr-1"));
        });
    }
}

#[test]
fn a_teardown_on_another_backend_does_not_say_torn_down() {
    play(BOTH, TEMPLATE, async |talk| {
        let pull = open(talk, &[]).await;
        talk.outside.state().backend = "another".into();
        talk.close(pull).await;
        has!(said(talk, pull), "could not be torn down", "another backend");
        lacks!(said(talk, pull), "✅ torn down");
        talk.outside.state().backend.clear();
        talk.wait(6).await;
        assert!(!talk.exists("app/dev-pr-1"));
    });
}
