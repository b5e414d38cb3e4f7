//! Wherever a run stops for good, someone hears of it, and there is a way on.

use stackturn_core::run::Run;
use stackturn_github::CheckConclusion;
use stackturn_tests::{
    has,
    sim::conversation::{BOTH, Door, config, play},
};

use super::review_stacks::said;

#[test]
fn broken_settings_are_red_and_told_and_their_mending_deploys_what_they_kept_back() {
    const RULE: &str = "{match: '*/*', deploy: merge, notify: [{to: all, format: json}]}";
    play(BOTH, RULE, async |talk| {
        talk.push_main(&[("stackturn.yaml", &config(&RULE.replace("deploy:", "deplyo:")))]).await;
        let heard = talk.outside.received("all");
        assert_eq!(heard.len(), 1);
        has!(heard[0], "stack.failed", "unknown key `deplyo`");
        if talk.door == Door::Server {
            let state = talk.outside.state();
            let check = &state.github.checks[state.git.main()];
            assert_eq!(check.conclusion, Some(CheckConclusion::Failure));
            has!(check.summary, "Did you mean `deploy`?");
        }
        talk.push_main(&[("app/prod/web", "2")]).await;
        assert_eq!(talk.live("app/prod/web"), "1");
        talk.push_main(&[("stackturn.yaml", &config(RULE))]).await;
        assert_eq!(talk.live("app/prod/web"), "2");
    });
}

#[test]
fn the_advice_after_a_held_destroy_keeps_its_target() {
    play(BOTH, "{match: '*/*'}", async |talk| {
        let pull = talk.open(&[("app/prod/web", "2")]).await;
        let target = "--target urn:pulumi:prod::app::aws:rds/instance:Instance::db";
        talk.say(pull, "writer", &format!("/pulumi destroy app/prod {target} --confirm")).await;
        let said = said(talk, pull);
        has!(said, format!("`/pulumi destroy app/prod {target} --confirm`"));
        assert!(!said.contains("`/pulumi destroy app/prod --confirm`"), "{said}");
    });
}

#[test]
fn a_merge_deploy_is_repeated_with_a_refresh_behind_the_guard() {
    play(BOTH, "{match: '*/*', deploy: merge}", async |talk| {
        let pull = talk.open(&[("app/prod/web", "2"), ("app/prod/cache", "rejected")]).await;
        talk.merge(pull, "writer").await;
        talk.tamper("app/prod/db", "");
        talk.say(pull, "writer", "/pulumi up --refresh --continue-on-error").await;
        assert_eq!(talk.live("app/prod/db"), "");
        has!(talk.last_comment(pull), "`/pulumi up app/prod --refresh --continue-on-error --confirm`");
        talk.say(pull, "writer", "/pulumi up app/prod --refresh --continue-on-error --confirm").await;
        assert_eq!(talk.live("app/prod/db"), "1");
    });
}

#[test]
fn a_run_that_excludes_a_resource_is_no_full_preview() {
    play(BOTH, "{match: '*/*'}", async |talk| {
        let pull = talk.open(&[("app/prod/web", "2"), ("net/dev/vpc", "2")]).await;
        talk.say(pull, "writer", "/pulumi preview app --exclude urn:pulumi:prod::app::test:index:Thing::web").await;
        assert!(!talk.is_green(pull));
    });
}

#[test]
fn a_teardown_that_keeps_failing_is_given_up_aloud() {
    play(&[Door::Server], "{match: app/dev, review: {}}", async |talk| {
        let pull = talk.open(&[("app/dev/stuck", "1")]).await;
        talk.close(pull).await;
        talk.wait(5 * 24 * 60).await;
        has!(talk.last_comment(pull), "has stopped trying", "`/pulumi review forget --confirm`");
        let runs = talk.outside.state().runs();
        assert!(runs.iter().any(|run| run.options.flags.refresh));
        let count = |runs: Vec<Run>| runs.iter().filter(|run| !run.is_upkeep()).count();
        talk.wait(7 * 60).await;
        assert_eq!(count(talk.outside.state().runs()), count(runs));
    });
}

#[test]
fn what_a_review_deploy_was_allowed_is_not_allowed_to_the_teardown_that_comes_instead() {
    play(&[Door::Server], "{match: app/dev, review: {}}", async |talk| {
        let pull = talk.open(&[("app/dev/protected", "1")]).await;
        let lock = talk.hold_lock("app/dev-pr-1");
        talk.say(pull, "writer", "/pulumi review up --ignore-protect --confirm").await;
        talk.close(pull).await;
        drop(lock);
        talk.pass_quietly().await;
        assert_eq!([talk.live("app/dev-pr-1/web"), talk.live("app/dev-pr-1/protected")], ["", "1"]);
    });
}
