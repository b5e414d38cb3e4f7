//! Rollbacks, and the pause that follows.

use stackturn_core::{audit::Action, gates::PullState};
use stackturn_engine::db::audit::AuditFilter;
use stackturn_tests::{
    has,
    sim::conversation::{BOTH, Door, Talk, config, play},
};

use super::{
    converse,
    promotions::{chain, merge, merge_web, reply, say_twice, stages},
};

const PROD: &str = "{match: app/prod, deploy: both, allow: [lead], hooks: {verify: smoke}}";

fn automatic() -> String {
    format!("{PROD}\n{{match: app/prod, rollback: auto}}")
}

/// `web` is deployed as 2 and then as 3, and rolled back.
async fn roll_back(talk: &mut Talk) -> u64 {
    merge_web(talk, "2").await;
    let pull = merge_web(talk, "3").await;
    say_twice(talk, pull, "/pulumi rollback app/prod --reason outage").await;
    assert_eq!(talk.live("app/prod/web"), "2");
    pull
}

#[test]
fn a_rollback_stays_until_someone_resumes_the_stack() {
    converse!(BOTH, PROD, async |talk| {
        merge_web(talk, "2").await;
        let pull = merge_web(talk, "3").await;
        talk.say(pull, "writer", "/pulumi rollback app/prod").await;
        talk.say(pull, "lead", "/pulumi rollback app/prod --reason \"checkout is down, @everyone\"").await;
        assert_eq!(talk.live("app/prod/web"), "3");
        talk.say(pull, "lead", "/pulumi rollback app/prod").await;
        assert_eq!(talk.live("app/prod/web"), "2");
        let fix = merge_web(talk, "4").await;
        has!(reply(talk, fix), "It is paused", "checkout is down");
        talk.say(fix, "lead", "/pulumi up app/prod").await;
        talk.say(fix, "writer", "/pulumi resume app/prod").await;
        talk.say(fix, "lead", "/pulumi resume app/prod").await;
        assert_eq!(talk.live("app/prod/web"), "2");
        talk.say(fix, "lead", "/pulumi resume app/prod").await;
        assert_eq!(talk.live("app/prod/web"), "4");
        merge_web(talk, "5").await;
        assert_eq!(talk.live("app/prod/web"), "5");
    });
}

#[test]
fn no_pull_request_undo_or_repair_moves_a_paused_stack() {
    play(BOTH, &format!("{PROD}\n{{match: app/prod, drift: {{every: 2h, repair: true}}}}"), async |talk| {
        merge_web(talk, "2").await;
        merge_web(talk, "3").await;
        let good = talk.outside.state().github.pulls[&1].merge_commit.clone().unwrap();
        let pull = talk.open(&[("app/prod/web", "4")]).await;
        talk.say(pull, "lead", "/pulumi up").await;
        say_twice(talk, pull, &format!("/pulumi rollback app/prod --to {}", good.short())).await;
        assert_eq!(talk.live("app/prod/web"), "2");
        talk.say(pull, "lead", "/pulumi preview").await;
        talk.say(pull, "lead", "/pulumi up").await;
        has!(reply(talk, pull), "It is paused");
        talk.edit(pull, "is closed", |pull| pull.state = PullState::Closed).await;
        talk.next_checks().await;
        assert!(talk.open_issues().is_empty() && talk.live("app/prod/web") == "2");
        talk.tamper("app/prod/web", "7");
        talk.next_checks().await;
        assert_eq!(talk.live("app/prod/web"), "7");
        talk.say(100, "lead", "/pulumi up").await;
        assert_eq!(talk.live("app/prod/web"), "2");
    });
}

#[test]
fn a_rollback_obeys_the_guard() {
    play(BOTH, PROD, async |talk| {
        merge_web(talk, "2").await;
        let pull = merge(talk, &[("app/prod/db2", "1")]).await;
        say_twice(talk, pull, "/pulumi rollback app/prod").await;
        assert_eq!(talk.live("app/prod/db2"), "1");
        talk.say(pull, "lead", "/pulumi rollback app/prod --confirm").await;
        assert_eq!(talk.live("app/prod/db2"), "");
    });
}

#[test]
fn a_rollback_passes_a_freeze_with_a_reason_and_the_freezes_end_moves_nothing() {
    play(BOTH, PROD, async |talk| {
        merge_web(talk, "2").await;
        merge_web(talk, "3").await;
        let frozen = format!("{PROD}\n{{match: app/prod, freeze: [{{until: '2027-01-15T09:00', reason: the sale}}]}}");
        let pull = merge(talk, &[("stackturn.yaml", &config(&frozen)), ("app/prod/web", "4")]).await;
        talk.say(pull, "lead", "/pulumi rollback app/prod").await;
        has!(reply(talk, pull), "only with a reason");
        say_twice(talk, pull, "/pulumi rollback app/prod --reason outage").await;
        talk.wait(60).await;
        assert_eq!(talk.live("app/prod/web"), "2");
        if talk.door == Door::Server {
            let entries = talk.server().records.search_audit(&AuditFilter::default()).await.unwrap().entries;
            let asked = entries.iter().find(|entry| entry.action == Action::Rollback).unwrap();
            let done = entries.iter().find(|entry| entry.action == Action::Change && entry.run == asked.run).unwrap();
            assert_eq!(
                [&asked.actor, &asked.detail, &done.overruled.join(" ")],
                ["lead", "The reason: outage.", "freeze"]
            );
        }
    });
}

#[test]
fn a_failed_verification_rolls_back_by_itself() {
    converse!(BOTH, &automatic(), async |talk| {
        merge_web(talk, "2").await;
        merge(talk, &[("app/prod/web", "sick"), ("app/prod/queue", "1")]).await;
        assert_eq!([talk.live("app/prod/web"), talk.live("app/prod/queue")], ["2", ""]);
        merge_web(talk, "3").await;
        assert_eq!(talk.live("app/prod/web"), "2");
    });
}

#[test]
fn a_rollback_whose_verification_fails_is_not_rolled_back() {
    play(BOTH, PROD, async |talk| {
        merge_web(talk, "2").await;
        let pull = merge_web(talk, "sick").await;
        talk.tamper("app/prod/web", "well");
        talk.say(pull, "lead", "/pulumi verify app/prod").await;
        merge(talk, &[("stackturn.yaml", &config(&automatic()))]).await;
        merge(talk, &[("app/prod/web", "3"), ("app/prod/queue", "sick")]).await;
        talk.wait(10).await;
        assert_eq!([talk.live("app/prod/web"), talk.live("app/prod/queue")], ["sick", ""]);
    });
}

#[test]
fn an_automatic_rollback_never_passes_the_guard() {
    play(BOTH, &automatic(), async |talk| {
        merge_web(talk, "2").await;
        let pull = merge(talk, &[("app/prod/web", "sick"), ("app/prod/db2", "1")]).await;
        assert_eq!([talk.live("app/prod/web"), talk.live("app/prod/db2")], ["sick", "1"]);
        has!(reply(talk, pull), "would lose data", "/pulumi rollback app/prod");
    });
}

#[test]
fn an_automatic_rollback_deletes_nothing_that_was_imported() {
    play(BOTH, &automatic(), async |talk| {
        merge_web(talk, "2").await;
        merge(talk, &[("app/prod/web", "sick"), ("app/prod/zone", "import")]).await;
        assert_eq!(talk.live("app/prod/zone"), "import");
    });
}

#[test]
fn what_was_rolled_back_goes_no_further_down_the_chain() {
    play(BOTH, &chain("guard: []"), async |talk| {
        merge_web(talk, "2").await;
        let pull = merge_web(talk, "3").await;
        let bad = talk.outside.state().git.main().clone();
        talk.say(pull, "lead", "/pulumi promote").await;
        say_twice(talk, pull, "/pulumi rollback app/dev").await;
        has!(stages(talk, pull), "↩️ rolled back");
        talk.say(pull, "lead", &format!("/pulumi promote prod --sha {}", bad.short())).await;
        has!(reply(talk, pull), "It was rolled back on `app/dev`");
        say_twice(talk, pull, "/pulumi promote").await;
        assert_eq!(talk.live("app/prod/web"), "2");
    });
}

#[test]
fn no_promotion_moves_a_paused_stack_and_its_resume_shows_what_comes() {
    play(BOTH, &chain("promote: {auto: true}"), async |talk| {
        roll_back(talk).await;
        let fix = merge_web(talk, "4").await;
        talk.wait(10).await;
        say_twice(talk, fix, "/pulumi promote").await;
        talk.say(fix, "lead", "/pulumi resume app/prod").await;
        has!(reply(talk, fix), "which brings #\u{200b}2, #\u{200b}3");
        assert_eq!(talk.live("app/prod/web"), "2");
        talk.say(fix, "lead", "/pulumi resume app/prod").await;
        assert_eq!(talk.live("app/prod/web"), "4");
    });
}

#[test]
fn a_stack_that_deploys_by_comment_goes_back_to_a_pull_requests_code() {
    play(BOTH, "{match: app/prod, allow: [lead]}", async |talk| {
        let first = talk.open(&[("app/prod/web", "2")]).await;
        talk.say(first, "lead", "/pulumi up").await;
        talk.merge(first, "lead").await;
        let pull = talk.open(&[("app/prod/web", "3")]).await;
        talk.say(pull, "lead", "/pulumi up").await;
        let early = talk.outside.comment(pull, "lead", "/pulumi resume app/prod");
        talk.pass_quietly().await;
        say_twice(talk, pull, "/pulumi rollback app/prod").await;
        assert_eq!(talk.live("app/prod/web"), "2");
        talk.step("a resume from before the rollback arrives", vec![early]).await;
        has!(reply(talk, pull), "rolled back after your comment");
        talk.say(pull, "lead", "/pulumi resume app/prod").await;
        has!(reply(talk, pull), "no longer paused");
        talk.say(pull, "lead", "/pulumi preview").await;
        talk.say(pull, "lead", "/pulumi up").await;
        assert_eq!(talk.live("app/prod/web"), "3");
    });
}

#[test]
fn the_history_and_the_pause_outlive_the_runs_and_a_restart() {
    play(&[Door::Server], PROD, async |talk| {
        let pull = roll_back(talk).await;
        let records = &talk.server().records;
        while records.expire_runs(talk.outside.now()).await.unwrap() {}
        assert!(talk.outside.state().runs().is_empty());
        talk.start_servers(1);
        merge_web(talk, "4").await;
        assert_eq!(talk.live("app/prod/web"), "2");
        let third = talk.outside.state().github.pulls[&pull].merge_commit.clone().unwrap();
        say_twice(talk, pull, &format!("/pulumi rollback app/prod --to {}", third.short())).await;
        assert_eq!(talk.live("app/prod/web"), "3");
    });
}

#[test]
fn a_pull_request_is_not_told_to_merge_into_a_paused_stack() {
    play(&[Door::Server], "{match: app/prod, deploy: merge}", async |talk| {
        for value in ["2", "3"] {
            talk.push_main(&[("app/prod/web", value)]).await;
        }
        let pull = talk.open(&[("app/prod/web", "4")]).await;
        for _ in 0..2 {
            talk.say(pull, "lead", "/pulumi rollback app/prod").await;
        }
        talk.push(pull, &[("app/prod/web", "5")]).await;
        let comment = talk.outside.state().github.comments_on(pull).next().unwrap().body.clone();
        has!(comment, "cannot deploy yet. It is paused");
    });
}
