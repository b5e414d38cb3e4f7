//! Policy findings, and who may accept them. `../policy.rs` has a real pack.

use std::time::Duration;

use stackturn_tests::{
    has,
    sim::conversation::{BOTH, config, play},
};
use tokio::time::sleep;

use super::converse;

fn judged(deploy: &str) -> String {
    format!("{{match: app/dev, deploy: {deploy}, policy: {{packs: [rules], approvers: [lead, author]}}}}")
}

#[test]
fn a_mandatory_finding_closes_the_gate_until_an_approver_accepts_it() {
    converse!(BOTH, &judged("comment"), async |talk| {
        let pull = talk.open(&[("app/dev/web", "public")]).await;
        for (who, command) in [("writer", "up"), ("writer", "approve"), ("author", "approve"), ("lead", "up")] {
            talk.say(pull, who, &format!("/pulumi {command}")).await;
            assert!(!talk.is_green(pull) && talk.live("app/dev/web") == "1");
        }
        talk.say(pull, "lead", "/pulumi approve").await;
        assert!(talk.is_green(pull));
        talk.say(pull, "writer", "/pulumi up").await;
        assert_eq!(talk.live("app/dev/web"), "public");
    });
}

#[test]
fn a_new_or_changed_finding_needs_a_new_approval() {
    for edit in [("app/dev/other", "public"), ("app/dev/web", "public-2")] {
        play(BOTH, &judged("comment"), async |talk| {
            let pull = talk.open(&[("app/dev/web", "public")]).await;
            talk.say(pull, "lead", "/pulumi approve").await;
            talk.push(pull, &[edit]).await;
            talk.say(pull, "writer", "/pulumi up").await;
            assert!(!talk.is_green(pull) && talk.live("app/dev/web") == "1");
        });
    }
}

#[test]
fn an_approval_carries_to_the_merge_and_to_later_pull_requests_until_it_is_revoked() {
    play(BOTH, &judged("merge"), async |talk| {
        let first = talk.open(&[("app/dev/web", "public")]).await;
        talk.say(first, "lead", "/pulumi approve").await;
        talk.merge(first, "writer").await;
        assert_eq!(talk.live("app/dev/web"), "public");

        let second = talk.open(&[("app/dev/other", "1")]).await;
        assert!(talk.is_green(second));
        talk.say(second, "lead", "/pulumi approve --revoke").await;
        assert!(!talk.is_green(second));
        talk.merge(second, "writer").await;
        assert_eq!(talk.live("app/dev/other"), "");
    });
}

#[test]
fn a_merge_that_breaks_a_policy_is_held_and_can_be_accepted_afterwards() {
    converse!(BOTH, &judged("merge"), async |talk| {
        let pull = talk.open(&[("app/dev/web", "public")]).await;
        talk.merge(pull, "writer").await;
        talk.say(pull, "writer", "/pulumi up --confirm").await;
        assert_eq!(talk.live("app/dev/web"), "1");
        talk.say(pull, "lead", "/pulumi approve").await;
        talk.say(pull, "writer", "/pulumi up").await;
        assert_eq!(talk.live("app/dev/web"), "public");
    });
}

#[test]
fn a_pull_request_cannot_drop_its_packs_or_name_its_own_approver() {
    for rule in ["", "{match: app/dev, policy: {packs: [rules], approvers: [writer]}}"] {
        play(BOTH, &judged("comment"), async |talk| {
            let pull = talk.open(&[("app/dev/web", "public"), ("stackturn.yaml", &config(rule))]).await;
            talk.say(pull, "writer", "/pulumi approve").await;
            has!(talk.last_comment(pull), "is not in its `approvers` list");
            talk.say(pull, "writer", "/pulumi up").await;
            assert_eq!(talk.live("app/dev/web"), "1");
        });
    }
}

#[test]
fn an_approval_that_is_revoked_while_the_deploy_waits_for_the_lock_stops_it() {
    play(BOTH, &judged("comment"), async |talk| {
        let pull = talk.open(&[("app/dev/web", "public")]).await;
        talk.say(pull, "lead", "/pulumi approve").await;
        let lock = talk.hold_lock("app/dev");
        talk.say(pull, "writer", "/pulumi up").await;
        talk.say(pull, "lead", "/pulumi approve --revoke").await;
        drop(lock);
        talk.pass_quietly().await;
        assert_eq!(talk.live("app/dev/web"), "1");
    });
}

#[test]
fn an_approval_does_not_bring_back_what_is_revoked_at_the_same_moment() {
    play(BOTH, &judged("comment"), async |talk| {
        let first = talk.open(&[("app/dev/web", "public")]).await;
        let second = talk.open(&[("app/dev/other", "public")]).await;
        talk.say(first, "lead", "/pulumi approve").await;
        talk.outside.state().github.deployment_delay = Duration::from_secs(5);
        talk.send(talk.outside.comment(first, "lead", "/pulumi approve --revoke"));
        sleep(Duration::from_secs(1)).await;
        talk.say(second, "lead", "/pulumi approve").await;
        talk.say(first, "writer", "/pulumi up").await;
        assert_eq!(talk.live("app/dev/web"), "1");
        assert!(talk.is_green(second));
    });
}

#[test]
fn an_approval_that_was_written_before_the_finding_appeared_accepts_nothing() {
    play(BOTH, &judged("comment"), async |talk| {
        let pull = talk.open(&[("app/dev/web", "public")]).await;
        let late = talk.outside.comment(pull, "lead", "/pulumi approve");
        talk.pass_quietly().await;
        talk.push(pull, &[("app/dev/other", "public")]).await;
        talk.step("the approval arrives", vec![late]).await;
        has!(talk.last_comment(pull), "appeared after your comment");
        assert!(!talk.is_green(pull));
    });
}
