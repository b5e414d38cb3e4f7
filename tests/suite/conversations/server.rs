//! What only the server has: claims, a queue, the API, and an inbox that outlasts an outage.

use std::time::Duration;

use stackturn_core::run::Outcome;
use stackturn_github::DeploymentState;
use stackturn_server::release::{Release, release};
use stackturn_tests::sim::{
    api,
    conversation::{Door, Talk, play},
};
use tokio::time::{Instant, sleep};

use super::converse;

const SERVER: &[Door] = &[Door::Server];
const BOTH_WAYS: &str = "{match: '*/*', deploy: both}";

#[test]
fn a_folder_that_moves_keeps_its_claim_and_its_record() {
    converse!(SERVER, BOTH_WAYS, async |talk| {
        let holder = talk.open(&[("app/dev/web", "2")]).await;
        talk.say(holder, "writer", "/pulumi up").await;
        let mover = talk.open(&[("app/dev", "elsewhere"), ("app/dev/cache", "1")]).await;
        talk.say(mover, "writer", "/pulumi up").await;
        talk.merge(mover, "writer").await;
        assert_eq!([talk.live("app/dev/web"), talk.live("app/dev/cache")], ["2", ""]);
        let mut events = talk.outside.merge(holder, "writer");
        talk.step("#1 is merged, and the push's webhook is late", events.split_off(1)).await;
        assert_eq!(talk.live("app/dev/web"), "2", "the deploy that waited must not undo the holder's");
        talk.step("the push arrives", events).await;
        assert_eq!([talk.live("app/dev/web"), talk.live("app/dev/cache")], ["2", "1"]);
    });
}

#[test]
fn a_claim_adds_no_deploy_to_an_unrelated_merge() {
    converse!(SERVER, BOTH_WAYS, async |talk| {
        let holder = talk.open(&[("net/dev/vpc", "2")]).await;
        talk.say(holder, "writer", "/pulumi up").await;
        let other = talk.open(&[("app/dev/web", "2")]).await;
        talk.merge(other, "writer").await;
        assert!(talk.outside.state().runs().iter().all(|run| run.ending().is_some()));
    });
}

#[test]
fn commands_and_merges_outlast_an_hour_of_refusals() {
    play(SERVER, BOTH_WAYS, async |talk| {
        let asked = talk.open(&[("app/dev/web", "2")]).await;
        let merged = talk.open(&[("net/dev/vpc", "2")]).await;
        talk.outside.state().github.refuses_until = Some(Instant::now() + Duration::from_secs(3600));
        talk.say(asked, "writer", "/pulumi up").await;
        talk.merge(merged, "writer").await;
        sleep(Duration::from_secs(4000)).await;
        assert_eq!([talk.live("app/dev/web"), talk.live("net/dev/vpc")], ["2", "2"]);
        assert!(talk.last_comment(asked).contains("deployed: 1 updated"));
    });
}

#[test]
fn while_git_fails_help_status_and_cancel_are_answered() {
    converse!(SERVER, BOTH_WAYS, async |talk| {
        let pull = talk.open(&[("app/dev/web", "2")]).await;
        talk.outside.state().git_is_down = true;
        for line in ["/pulumi up", "/pulumi help", "/pulumi status", "/pulumi cancel"] {
            talk.say(pull, "writer", line).await;
        }
        talk.outside.state().git_is_down = false;
        talk.step("git works again", Vec::new()).await;
        assert_eq!(talk.live("app/dev/web"), "1");
        assert_eq!(talk.outside.state().github.comments.len(), 5);
    });
}

#[test]
fn a_long_deploy_asks_github_nothing_while_nothing_changes() {
    play(SERVER, "{match: '*/*', deploy: both}\n{match: app/prod, require: [approved, checks]}", async |talk| {
        // By then the stacks' states have been read.
        talk.wait(12).await;
        let pull = talk.open(&[("app/dev/web", "2"), ("app/prod/web", "2")]).await;
        let _lock = talk.hold_lock("app/dev");
        talk.say(pull, "writer", "/pulumi up app/dev").await;
        let calls = talk.outside.state().github.calls;
        sleep(Duration::from_secs(600)).await;
        assert_eq!(talk.outside.state().github.calls, calls);
    });
}

#[test]
fn the_api_releases_the_hold_on_a_direct_push_once() {
    play(SERVER, "{match: app/prod, deploy: merge, allow: [lead]}", async |talk| {
        talk.push_main(&[("app/prod/web", "2")]).await;
        let held = talk.outside.state().runs().remove(0);
        assert_eq!(held.outcome(), Some(Outcome::Held));
        let run = release(&talk.server(), &held, &Release::default(), api()).await.unwrap();
        talk.pass_quietly().await;
        assert_eq!(run.cause.released_by().map(String::as_str), Some("api"));
        assert_eq!(talk.live("app/prod/web"), "2");
        let again = release(&talk.server(), &held, &Release::default(), api()).await.unwrap_err();
        assert!(again.to_string().starts_with("a newer deploy has taken the place"), "{again}");
    });
}

#[test]
fn a_hotfix_goes_ahead_of_the_previews_that_a_merge_has_outdated() {
    play(&[Door::Server], "{match: '*/*', deploy: both}", async |talk| {
        let paths: Vec<_> = (0..12).map(|number| format!("app/dev/r{number}")).collect();
        for path in &paths {
            talk.open(&[(path, "1")]).await;
        }
        talk.outside.state().preview_time = Duration::from_secs(50);
        talk.merge(1, "writer").await;
        let hotfix = talk.open(&[("app/dev/web", "2")]).await;
        talk.say(hotfix, "writer", "/pulumi up").await;
        assert_eq!(talk.live("app/dev/web"), "2");
        assert!(!talk.outside.state().runs().iter().all(|run| run.ending().is_some()), "it had nothing to overtake");
        for _ in 0..6 {
            talk.pass_quietly().await;
        }
        assert!((2..=12).all(|pull| talk.is_green(pull)));
    });
}

#[test]
fn a_deployment_that_had_to_wait_does_not_pass_for_the_live_one() {
    play(&[Door::Server], "{match: '*/*', deploy: merge}", async |talk| {
        talk.outside.state().github.crowded_until = Some(tokio::time::Instant::now() + Duration::from_secs(300));
        for value in ["2", "3"] {
            talk.push_main(&[("app/dev/web", value)]).await;
        }
        assert_eq!((talk.live("app/dev/web").as_str(), talk.outside.state().github.deployments.len()), ("3", 0));
        talk.pass_quietly().await;
        let mut deployments = talk.outside.state().github.deployments.clone();
        deployments.sort_by_key(|deployment| deployment.commit.clone());
        let states: Vec<_> = deployments.iter().map(|deployment| deployment.state).collect();
        assert_eq!(states, [DeploymentState::Inactive, DeploymentState::Success]);
    });
}

#[test]
fn a_head_that_was_pushed_just_before_a_close_gets_no_check() {
    play(&[Door::Server], "", async |talk| {
        talk.outside.state().preview_time = Duration::from_secs(200);
        let pull = talk.open(&[("app/dev/web", "2")]).await;
        let previewed = talk.outside.head(pull);
        talk.outside.push(pull, &[("app/dev/web", "3")]);
        talk.close(pull).await;
        let checks = talk.outside.state().github.checks.clone();
        assert_eq!(checks.keys().collect::<Vec<_>>(), [&previewed]);
        assert!(checks[&previewed].conclusion.is_some());
    });
}

#[test]
fn a_stack_that_moves_before_its_first_run_keeps_its_drift_schedule() {
    play(&[Door::Server], "{match: net/dev, drift: {every: 1h}}", async |talk| {
        let schedules = |talk: &Talk| -> Vec<_> {
            talk.outside.state().items.keys().filter(|(kind, _)| kind == "drift-schedule").cloned().collect()
        };
        sleep(Duration::from_secs(1)).await;
        let before = schedules(talk);
        assert!(before.len() == 1 && talk.outside.state().runs().is_empty());
        talk.push_main(&[("net/dev", "network")]).await;
        assert_eq!(schedules(talk), before);
    });
}
