//! Who hears of what, and `hooks.on_failure`. `../notify.rs` has real requests.

use std::time::Duration;

use serde_json::Value;
use stackturn_core::run::{Op, Phase, Run};
use stackturn_server::receivers::views;
use stackturn_tests::{
    has,
    sim::conversation::{BOTH, Door, Talk, play},
};
use tokio::time::{Instant, sleep};

const NOTIFIED: &str = "{match: '*', deploy: both, create: true, hooks: {on_failure: ./page.sh}, \
    notify: [{to: all, format: json}, {to: chat, format: slack, on: [failed, deployed]}]}";

fn events(talk: &Talk) -> Vec<String> {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let event = |body: &Value| [&body["type"], &body["data"]["stack"], &body["data"]["actor"]].map(text).join(" ");
    talk.outside.received("all").iter().map(event).collect()
}

#[test]
fn each_receiver_hears_what_it_has_asked_for() {
    play(BOTH, NOTIFIED, async |talk| {
        let pull = talk.open(&[("app/dev/web", "rejected")]).await;
        talk.say(pull, "lead", "/pulumi up").await;
        talk.close(pull).await;
        talk.push_main(&[("app/prod/db", "")]).await;
        let heard = events(talk);
        assert_eq!(heard.len(), 3, "{heard:?}");
        assert_eq!(heard[0], "stack.failed app/dev lead");
        assert!(heard[1].starts_with("stack.deployed app/dev") && heard[2].starts_with("stack.held app/prod"));

        let chat = talk.outside.received("chat");
        assert_eq!(chat.len(), 2);
        assert_eq!(chat[0]["text"], "app/dev deploy failed in acme/infra");
        has!(chat[0]["blocks"][1].to_string(), "(lead, ", "#1", "the cloud rejected `web`", "|Details>");
        assert_eq!(talk.outside.state().failure_hooks, ["app/dev up failed"]);
    });
}

#[test]
fn a_preview_that_fails_is_no_news() {
    play(BOTH, NOTIFIED, async |talk| {
        let pull = talk.open(&[("app/dev/web", "broken")]).await;
        talk.say(pull, "lead", "/pulumi up").await;
        assert_eq!(events(talk), Vec::<String>::new());
        assert!(talk.outside.state().failure_hooks.is_empty());
    });
}

#[test]
fn the_same_drift_is_told_once() {
    play(BOTH, &format!("{NOTIFIED}\n{{match: app/dev, drift: {{every: 1h}}}}"), async |talk| {
        talk.push_main(&[("app/dev/web", "2")]).await;
        talk.tamper("app/dev/web", "by hand");
        talk.next_checks().await;
        talk.next_checks().await;
        assert_eq!(events(talk).iter().filter(|event| event.starts_with("stack.drift app/dev")).count(), 1);
    });
}

#[test]
fn many_stacks_share_a_few_chat_messages() {
    play(BOTH, NOTIFIED, async |talk| {
        let mut paths = Vec::new();
        for number in 0..40 {
            paths.extend([(format!("many/s{number}"), "many"), (format!("many/s{number}/web"), "1")]);
        }
        let edits: Vec<_> = paths.iter().map(|(path, value)| (path.as_str(), *value)).collect();
        talk.push_main(&edits).await;
        talk.wait(10).await;
        assert_eq!(events(talk).len(), 40);
        let chat = talk.outside.received("chat");
        assert!((1..=5).contains(&chat.len()), "{chat:#?}");
    });
}

#[test]
fn a_dead_receiver_delays_nothing_else() {
    play(BOTH, NOTIFIED, async |talk| {
        talk.outside.state().dead_receivers.insert("chat".into());
        let pull = talk.open(&[("app/dev/web", "2")]).await;
        talk.say(pull, "writer", "/pulumi up").await;
        assert!(talk.is_green(pull));
        assert_eq!(events(talk), ["stack.deployed app/dev writer"]);
        let tries = talk.outside.state().received["chat"].clone();
        assert!(tries.len() > 2 && tries.iter().all(|one| *one == tries[0]), "{tries:#?}");
    });
}

#[test]
fn a_notice_outlasts_a_restart_and_its_failures_can_be_seen() {
    play(&[Door::Server], NOTIFIED, async |talk| {
        talk.outside.state().dead_receivers.insert("chat".into());
        talk.push_main(&[("app/dev/web", "2")]).await;
        let all = views(&talk.server().records).await.unwrap();
        let chat = all.iter().find(|view| view.to == "chat").unwrap();
        assert_eq!((chat.waiting, chat.last_error.as_deref()), (1, Some("the receiver answered 503")));

        talk.stop_servers();
        talk.outside.state().dead_receivers.clear();
        talk.start_servers(1);
        talk.wait(10).await;
        let tries = talk.outside.state().received["chat"].clone();
        assert_eq!(tries.last().unwrap().as_ref().ok(), tries[0].as_ref().err());
        assert_eq!(talk.outside.received("chat").len(), 1);
    });
}

#[test]
fn a_chat_hears_which_resource_has_drifted_and_that_the_drift_has_ended() {
    let rules =
        "{match: app/prod, deploy: merge, drift: {every: 2h}, notify: [{to: chat, format: slack, on: [drift]}]}";
    play(BOTH, rules, async |talk| {
        talk.push_main(&[("app/prod/web", "2")]).await;
        talk.tamper("app/prod/web", "7");
        talk.next_checks().await;
        has!(talk.outside.received("chat")[0], "`web`: 1 changed", "/acme/infra/issues/");
        talk.tamper("app/prod/web", "2");
        talk.next_checks().await;
        has!(talk.outside.received("chat")[1], "free of drift");
    });
}

#[test]
fn drift_is_told_once_while_github_refuses_its_issue() {
    let rules = "{match: app/prod, drift: {every: 2h}, notify: [{to: all, format: json}]}";
    play(&[Door::Server], rules, async |talk| {
        talk.tamper("app/prod/web", "7");
        talk.outside.state().preview_time = Duration::from_secs(30);
        let is_checking = |run: &Run| run.op() == Op::Drift && run.began(Phase::Preview).is_some();
        while !talk.outside.state().runs().iter().any(is_checking) {
            sleep(Duration::from_secs(1)).await;
        }
        talk.outside.state().github.refuses_until = Some(Instant::now() + Duration::from_secs(1200));
        talk.wait(10).await;
        assert_eq!((events(talk).len(), talk.open_issues().len()), (1, 0));
        talk.wait(60).await;
        assert_eq!((events(talk).len(), talk.open_issues().len()), (1, 1));
    });
}
