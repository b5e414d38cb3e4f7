//! A pull request's own changes, apart from those that were merged and never deployed.

use std::time::Duration;

use stackturn_core::run::Cause;
use stackturn_tests::{
    has, lacks,
    sim::conversation::{BOTH, Door, Talk, play},
};

use super::converse;

fn base_previews(talk: &Talk) -> usize {
    let state = talk.outside.state();
    match talk.door {
        Door::Server => state.runs().iter().filter(|run| run.cause == Cause::Base).count(),
        Door::Action => state.trace.iter().filter(|line| line.contains("what was pending before")).count(),
    }
}

#[test]
fn what_was_already_pending_is_shown_apart_and_deploys_too() {
    converse!(BOTH, "", async |talk| {
        talk.push_main(&[("app/prod/cache", "1"), ("app/prod/db", "")]).await;
        let pull = talk.open(&[("app/prod/web", "2")]).await;
        talk.say(pull, "writer", "/pulumi up").await;
        assert_eq!(talk.live("app/prod/db"), "1", "the guard covers what was pending");
        talk.say(pull, "writer", "/pulumi up --confirm").await;
        assert_eq!([talk.live("app/prod/web"), talk.live("app/prod/cache")], ["2", "1"]);
    });
}

#[test]
fn pull_requests_share_the_preview_of_one_base() {
    play(&[Door::Server], "", async |talk| {
        talk.push_main(&[("app/prod/cache", "1")]).await;
        let first = talk.open(&[("app/prod/web", "2")]).await;
        let second = talk.open(&[("app/prod/web", "3")]).await;
        talk.push(second, &[("app/prod/web", "4")]).await;
        has!(talk.last_comment(first), "Already pending");
        has!(talk.last_comment(second), "Already pending");
        assert_eq!(base_previews(talk), 1);
    });
}

#[test]
fn a_base_that_is_known_to_be_deployed_is_not_previewed() {
    for rule in ["{match: '*/*', deploy: merge}", "{match: '*/*', deploy: comment}"] {
        play(BOTH, rule, async |talk| {
            let earlier = talk.open(&[("app/prod/web", "2")]).await;
            talk.say(earlier, "writer", "/pulumi up").await;
            talk.merge(earlier, "writer").await;
            talk.push_main(&[("net/dev/vpc", "2")]).await;
            let before = base_previews(talk);
            talk.open(&[("app/prod/web", "3")]).await;
            assert_eq!(base_previews(talk), before, "{rule}");
        });
    }
}

#[test]
fn preview_base_turns_it_off() {
    play(BOTH, "{match: '*/*', preview_base: false}", async |talk| {
        talk.push_main(&[("app/prod/cache", "1")]).await;
        talk.open(&[("app/prod/web", "2")]).await;
        assert_eq!(base_previews(talk), 0);
    });
}

#[test]
fn the_bases_preview_delays_neither_the_comment_nor_a_command() {
    play(BOTH, "", async |talk| {
        talk.push_main(&[("app/prod/cache", "1")]).await;
        talk.outside.state().preview_time = Duration::from_secs(100);
        let pull = talk.open(&[("app/prod/web", "2")]).await;
        assert!(talk.is_green(pull));
        lacks!(talk.last_comment(pull), "Already pending");
        let late = talk.outside.comment(pull, "writer", "/pulumi up");
        talk.pass_quietly().await;
        has!(talk.last_comment(pull), "Already pending");
        talk.outside.state().preview_time = Duration::ZERO;
        talk.step("a command from before the second edit arrives", vec![late]).await;
        assert_eq!(talk.live("app/prod/web"), "2");
    });
}
