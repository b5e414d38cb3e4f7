use stackturn_tests::sim::conversation::BOTH;

use super::converse;

const BY_COMMENT: &str = "{match: '*/*', deploy: comment}";

#[test]
fn the_check_waits_for_every_stack_that_waits_for_a_command() {
    converse!(BOTH, "{match: '*/*', preview: comment}", async |talk| {
        let pull = talk.open(&[("app/dev/web", "2"), ("app/prod/web", "2")]).await;
        assert!(!talk.is_green(pull));
        talk.say(pull, "writer", "/pulumi preview app/dev").await;
        assert!(!talk.is_green(pull));
        talk.say(pull, "writer", "/pulumi preview app/prod").await;
        assert!(talk.is_green(pull));
    });
}

#[test]
fn a_revert_after_up_previews_the_rollback() {
    converse!(BOTH, BY_COMMENT, async |talk| {
        let pull = talk.open(&[("app/dev/web", "2")]).await;
        talk.say(pull, "writer", "/pulumi up").await;
        talk.push(pull, &[("app/dev/web", "1")]).await;
        talk.say(pull, "writer", "/pulumi up").await;
        assert_eq!(talk.live("app/dev/web"), "1");
    });
}

#[test]
fn recover_and_refresh_do_not_hide_a_failed_preview() {
    converse!(BOTH, BY_COMMENT, async |talk| {
        let pull = talk.open(&[("app/dev/web", "broken")]).await;
        for line in ["/pulumi recover", "/pulumi refresh"] {
            talk.say(pull, "writer", line).await;
            assert!(!talk.is_green(pull), "after {line}");
        }
    });
}

#[test]
fn previewing_one_stack_after_a_conflict_leaves_the_other_waiting() {
    converse!(BOTH, BY_COMMENT, async |talk| {
        let pull = talk.outside.open("main", &[("app/dev/web", "2"), ("app/prod/web", "2")]);
        talk.outside.push_main(&[("app/dev/web", "3")]);
        talk.push(pull, &[]).await;
        talk.push_main(&[("app/dev/web", "1")]).await;
        talk.say(pull, "writer", "/pulumi preview app/dev").await;
        assert!(!talk.is_green(pull));
    });
}

#[test]
fn a_failed_up_is_red() {
    converse!(BOTH, BY_COMMENT, async |talk| {
        let pull = talk.open(&[("app/dev/queue", "rejected")]).await;
        assert!(talk.is_green(pull));
        talk.say(pull, "writer", "/pulumi up").await;
        assert!(!talk.is_green(pull));
    });
}
