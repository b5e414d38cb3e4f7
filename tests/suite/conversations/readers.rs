//! Stacks that read each other's outputs. `../readers.rs` has the real Pulumi.

use stackturn_core::run::Cause;
use stackturn_tests::{
    has, lacks,
    sim::conversation::{BOTH, Door, Talk, play},
};

use super::converse;

const MERGED: &str = "{match: '*', deploy: merge, create: true, notify: [{to: all, format: json, on: [stale]}]}";

/// `app/dev` reads `net/dev` into the resource `name`.
async fn with_reader(talk: &mut Talk, name: &str) {
    talk.push_main(&[("net/dev/output", "key-1")]).await;
    talk.push_main(&[(&format!("app/dev/{name}"), "$net/dev")]).await;
    assert_eq!(talk.live(&format!("app/dev/{name}")), "key-1");
}

fn main_comment(talk: &Talk, number: u64) -> String {
    talk.outside.state().github.comments_on(number).next().unwrap().body.clone()
}

fn follows(talk: &Talk) -> Vec<String> {
    let mut runs = talk.outside.state().job_runs.clone();
    runs.retain(|run| matches!(run.cause, Cause::Follow { .. }) && run.op().changes_state());
    runs.iter().map(|run| run.stack.id.to_string()).collect()
}

#[test]
fn a_removed_output_needs_a_confirmation() {
    converse!(BOTH, "{match: '*', deploy: both}", async |talk: &mut Talk| {
        with_reader(talk, "web").await;
        let pull = talk.open(&[("net/dev/output", "")]).await;
        assert!(!talk.is_green(pull));
        talk.say(pull, "lead", "/pulumi up").await;
        assert_eq!(talk.live("net/dev/output"), "key-1");
        talk.say(pull, "lead", "/pulumi up --confirm").await;
        assert_eq!(talk.live("net/dev/output"), "");
        assert!(talk.is_green(pull));
    });
}

#[test]
fn a_reader_that_would_lose_data_holds_the_check_until_that_is_accepted() {
    play(BOTH, MERGED, async |talk| {
        with_reader(talk, "db").await;
        let pull = talk.open(&[("net/dev/output", "key-2")]).await;
        has!(main_comment(talk, pull), "It would lose data:** 1 to replace", "`/pulumi preview net/dev --confirm`");
        talk.say(pull, "lead", "/pulumi preview").await;
        assert!(!talk.is_green(pull));
        talk.say(pull, "lead", "/pulumi preview --confirm").await;
        assert!(talk.is_green(pull));
        talk.push(pull, &[("net/dev/output", "key-3")]).await;
        assert!(!talk.is_green(pull));
        assert_eq!(talk.live("app/dev/db"), "key-1");
    });
}

#[test]
fn readers_are_only_named_if_their_previews_are_turned_off() {
    play(&[Door::Server], &format!("{MERGED}\n{{match: net/dev, preview_readers: false}}"), async |talk| {
        with_reader(talk, "db").await;
        let pull = talk.open(&[("net/dev/output", "")]).await;
        has!(main_comment(talk, pull), "`app/dev` reads `net/dev`", "`preview_readers: false`");
        assert!(talk.is_green(pull));
    });
}

#[test]
fn a_pull_request_that_adds_an_output_and_its_reader_is_green() {
    converse!(BOTH, MERGED, async |talk: &mut Talk| {
        let pull = talk.open(&[("net/dev/output", "a"), ("app/dev/link", "$net/dev")]).await;
        assert!(talk.is_green(pull));
        talk.merge(pull, "lead").await;
        assert_eq!(talk.live("app/dev/link"), "a");
    });
}

#[test]
fn a_reader_becomes_stale_and_its_next_pull_request_shows_that_as_pending() {
    play(BOTH, MERGED, async |talk| {
        with_reader(talk, "link").await;
        talk.push_main(&[("net/dev/output", "key-2")]).await;
        assert_eq!(talk.live("app/dev/link"), "key-1");
        let heard = talk.outside.received("all");
        assert_eq!((heard.len(), &heard[0]["type"]), (1, &"stack.stale".into()));
        has!(heard[0]["data"]["summary"].to_string(), "`net/dev` has changed `output`", "/pulumi redeploy app/dev");
        let pull = talk.open(&[("app/dev/web", "2")]).await;
        has!(main_comment(talk, pull), "From this pull request: 1 to update", "Already pending");
        talk.merge(pull, "lead").await;
        if talk.door == Door::Server {
            let stacks =
                talk.server().records.store.list::<stackturn_core::stack_record::StackRecord>("").await.unwrap();
            assert!(stacks.iter().all(|(_, record)| record.stale.is_none()));
        }
    });
}

#[test]
fn a_diamond_follows_once_and_in_order() {
    play(BOTH, &format!("{MERGED}\n{{match: '*', follow: true}}"), async |talk| {
        talk.push_main(&[("net/dev/output", "1")]).await;
        talk.push_main(&[
            ("left/dev", "left"),
            ("left/dev/output", "$net/dev"),
            ("mid/dev", "mid"),
            ("mid/dev/output", "$net/dev"),
        ])
        .await;
        talk.push_main(&[("right/dev", "right"), ("right/dev/output", "$mid/dev")]).await;
        talk.push_main(&[("app/dev/a", "$left/dev"), ("app/dev/b", "$right/dev"), ("app/dev/c", "$net/dev")]).await;
        talk.push_main(&[("net/dev/output", "2")]).await;
        talk.wait(20).await;
        let mut order = follows(talk);
        assert_eq!(order.pop().unwrap(), "app/dev");
        order.sort();
        assert_eq!(order, ["left/dev", "mid/dev", "right/dev"]);
        assert_eq!(["a", "b", "c"].map(|name| talk.live(&format!("app/dev/{name}"))), ["2", "2", "2"]);
    });
}

#[test]
fn a_cycle_ends() {
    play(BOTH, &format!("{MERGED}\n{{match: '*', follow: true}}"), async |talk| {
        talk.push_main(&[("net/dev/output", "1")]).await;
        talk.push_main(&[("app/dev/output", "$net/dev")]).await;
        talk.push_main(&[("net/dev/link", "$app/dev"), ("net/dev/output", "time")]).await;
        talk.wait(60).await;
        assert_eq!(follows(talk), ["app/dev"]);
        has!(talk.outside.received("all")[0].to_string(), "net/dev", "its own deploy caused this change");
    });
}

#[test]
fn following_passes_the_guard_a_claim_and_a_freeze() {
    let rules = format!("{MERGED}\n{{match: app/dev, deploy: both, follow: true}}");
    play(BOTH, &rules, async |talk| {
        with_reader(talk, "db").await;
        talk.push_main(&[("net/dev/output", "key-2")]).await;
        talk.wait(5).await;
        assert_eq!(talk.live("app/dev/db"), "key-1");
        has!(talk.outside.received("all")[0].to_string(), "would lose data", "/pulumi redeploy app/dev");
    });
    play(&[Door::Server], &rules, async |talk| {
        with_reader(talk, "link").await;
        let pull = talk.open(&[("app/dev/web", "2")]).await;
        talk.say(pull, "lead", "/pulumi up").await;
        talk.push_main(&[("net/dev/output", "key-2")]).await;
        talk.wait(10).await;
        assert_eq!((talk.live("app/dev/link").as_str(), follows(talk).len()), ("key-1", 0));
        has!(talk.outside.received("all")[0].to_string(), "has claimed it");
    });
    let frozen = "{match: app/dev, freeze: [{from: '2027-01-15T08:30', until: '2027-01-15T10:00', reason: the sale}]}";
    play(&[Door::Server], &format!("{rules}\n{frozen}"), async |talk| {
        with_reader(talk, "link").await;
        talk.wait(40).await;
        talk.push_main(&[("net/dev/output", "key-2")]).await;
        talk.wait(10).await;
        assert_eq!(talk.live("app/dev/link"), "key-1");
        talk.wait(90).await;
        assert_eq!(talk.live("app/dev/link"), "key-2");
    });
}

#[test]
fn a_stack_that_is_still_read_is_destroyed_only_by_a_repeat() {
    converse!(BOTH, "{match: '*', deploy: both}", async |talk: &mut Talk| {
        with_reader(talk, "web").await;
        let pull = talk.open(&[("net/dev/vpc", "2")]).await;
        talk.say(pull, "lead", "/pulumi destroy net/dev --confirm").await;
        has!(talk.last_comment(pull), "is still read by `app/dev`");
        assert_eq!(talk.live("net/dev/vpc"), "1");
        talk.say(pull, "lead", "/pulumi destroy net/dev --confirm").await;
        assert_eq!(talk.live("net/dev/vpc"), "");
    });
}

#[test]
fn an_import_of_what_another_stack_manages_is_pointed_out() {
    play(BOTH, MERGED, async |talk| {
        let pull = talk.open(&[("app/dev/vpc", "import"), ("app/dev/free", "import")]).await;
        has!(main_comment(talk, pull), "imports `vpc` with the id `vpc`, which `net/dev` manages already");
        lacks!(main_comment(talk, pull), "imports `free`");
    });
}
