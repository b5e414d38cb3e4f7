use stackturn_tests::sim::conversation::{BOTH, Door, play};

use super::converse;

const BY_COMMENT: &str = "{match: '*/*', deploy: comment}";

#[test]
fn up_deploys_what_was_previewed_for_a_writer_only() {
    converse!(BOTH, BY_COMMENT, async |talk| {
        let pull = talk.open(&[("app/dev/web", "2")]).await;
        talk.say(pull, "outsider", "/pulumi up").await;
        talk.say(pull, "writer", "/pulumi up app/dve").await;
        assert_eq!(talk.live("app/dev/web"), "1");
        talk.say(pull, "writer", "/pulumi up").await;
        assert_eq!(talk.live("app/dev/web"), "2");
    });
}

#[test]
fn a_filter_only_narrows_a_command() {
    converse!(&[Door::Action], BY_COMMENT, async |talk| {
        talk.workflow[0].stacks = "*/prod";
        let pull = talk.open(&[("app/dev/web", "2"), ("app/prod/web", "2")]).await;
        talk.say(pull, "writer", "/pulumi up app/dev").await;
        assert_eq!([talk.live("app/dev/web"), talk.live("app/prod/web")], ["1", "1"]);
        talk.say(pull, "writer", "/pulumi up").await;
        assert_eq!([talk.live("app/dev/web"), talk.live("app/prod/web")], ["1", "2"]);
    });
}

#[test]
fn a_value_that_the_base_has_changed_stops_the_deploy() {
    converse!(BOTH, BY_COMMENT, async |talk| {
        talk.outside.push_main(&[("app/dev/size", "small")]);
        let pull = talk.open(&[("app/dev/web", "2")]).await;
        talk.push_main(&[("app/dev/size", "huge")]).await;
        talk.say(pull, "writer", "/pulumi up").await;
        assert_eq!(talk.live("app/dev/size"), "");
        talk.say(pull, "writer", "/pulumi up").await;
        assert_eq!(talk.live("app/dev/size"), "huge");
    });
}

#[test]
fn a_value_that_differs_on_the_same_code_deploys_and_is_named() {
    converse!(BOTH, BY_COMMENT, async |talk| {
        let pull = talk.open(&[("app/dev/web", "time")]).await;
        talk.say(pull, "writer", "/pulumi up").await;
        assert_eq!(talk.live("app/dev/web"), "minute 2");
    });
}

#[test]
fn a_bare_up_runs_a_stack_with_no_changes_until_that_code_is_deployed() {
    converse!(BOTH, BY_COMMENT, async |talk| {
        let pull = talk.open(&[("app/dev", "elsewhere")]).await;
        for line in ["/pulumi preview", "/pulumi up", "/pulumi up"] {
            talk.say(pull, "writer", line).await;
        }
        assert_eq!(talk.outside.state().github.deployments.len(), 1);
    });
}

#[test]
fn losing_data_needs_confirm() {
    converse!(BOTH, BY_COMMENT, async |talk| {
        let pull = talk.open(&[("app/prod/db", "")]).await;
        talk.say(pull, "writer", "/pulumi up").await;
        assert_eq!(talk.live("app/prod/db"), "1");
        talk.say(pull, "writer", "/pulumi up --confirm").await;
        assert_eq!(talk.live("app/prod/db"), "");
    });
}

#[test]
fn confirm_works_on_a_change_too_large_to_keep_in_detail() {
    play(BOTH, BY_COMMENT, async |talk| {
        let paths: Vec<_> = (0..1100).map(|number| format!("app/prod/r{number}")).collect();
        let mut edits: Vec<_> = paths.iter().map(|path| (path.as_str(), "1")).collect();
        edits.push(("app/prod/db", ""));
        let pull = talk.open(&edits).await;
        talk.say(pull, "writer", "/pulumi up --confirm").await;
        assert_eq!([talk.live("app/prod/db"), talk.live("app/prod/r1099")], ["", "1"]);
    });
}

#[test]
fn a_half_failed_up_says_what_was_applied() {
    converse!(BOTH, BY_COMMENT, async |talk| {
        let pull = talk.open(&[("app/dev/web", "2"), ("app/dev/queue", "rejected")]).await;
        talk.say(pull, "writer", "/pulumi up").await;
        assert_eq!(talk.live("app/dev/web"), "2");
    });
}

#[test]
fn a_stack_waits_for_the_output_that_it_reads() {
    converse!(BOTH, BY_COMMENT, async |talk| {
        let pull = talk.open(&[("net/dev/output", "7"), ("app/dev/web", "$net/dev")]).await;
        assert!(talk.is_green(pull));
        talk.say(pull, "writer", "/pulumi up").await;
        talk.say(pull, "writer", "/pulumi up app/dev").await;
        assert_eq!(talk.live("app/dev/web"), "7");
    });
}

#[test]
fn destroy_is_held_until_the_data_that_it_would_lose_has_been_shown() {
    converse!(BOTH, BY_COMMENT, async |talk| {
        let pull = talk.open(&[("app/prod/web", "2")]).await;
        talk.say(pull, "writer", "/pulumi destroy app/prod --confirm").await;
        assert_eq!(talk.live("app/prod/db"), "1");
        talk.say(pull, "writer", "/pulumi destroy app/prod --confirm").await;
        assert_eq!(talk.live("app/prod/db"), "");
    });
}

#[test]
fn a_stack_that_was_destroyed_is_not_deployed_already() {
    play(BOTH, BY_COMMENT, async |talk| {
        let pull = talk.open(&[("app/dev/web", "2")]).await;
        for command in ["up", "preview", "destroy app/dev --confirm"] {
            talk.say(pull, "writer", &format!("/pulumi {command}")).await;
        }
        assert_eq!(talk.live("app/dev/web"), "");
        talk.say(pull, "writer", "/pulumi up").await;
        assert!(!talk.last_comment(pull).contains("deployed already"));
        talk.say(pull, "writer", "/pulumi preview").await;
        talk.say(pull, "writer", "/pulumi up").await;
        assert_eq!(talk.live("app/dev/web"), "2");
    });
}

#[test]
fn refresh_and_destroy_obey_the_gates() {
    converse!(BOTH, "{match: '*/*', require: [approved]}", async |talk| {
        let pull = talk.open(&[("app/dev/web", "2")]).await;
        talk.say(pull, "writer", "/pulumi refresh").await;
        talk.say(pull, "writer", "/pulumi destroy app/dev --confirm").await;
        assert!(talk.outside.state().credentialed.is_empty());
    });
}

#[test]
fn anyone_can_ask_for_the_status() {
    converse!(BOTH, "{match: app/prod, require: [approved]}\n{match: net/dev, preview: comment}", async |talk| {
        let pull = talk.open(&[("app/dev/web", "2"), ("app/prod/web", "2"), ("net/dev/vpc", "2")]).await;
        talk.say(pull, "writer", "/pulumi up app/dev").await;
        talk.say(pull, "outsider", "/pulumi status").await;
    });
}
