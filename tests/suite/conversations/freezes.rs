//! Freezes. A conversation begins on 2027-01-15 at 08:00.

use stackturn_server::{
    freezes::{NewFreeze, Unfreeze, freeze, unfreeze},
    release::{Release, release},
};
use stackturn_tests::{
    has,
    sim::{
        api,
        conversation::{BOTH, Door, config, play},
    },
};

use super::converse;

const WINDOW: &str = "freeze: [{until: '2027-01-15T10:00', reason: the sale, except: ['@acme/leads']}]";

fn frozen(deploy: &str) -> String {
    format!("{{match: app/prod, deploy: {deploy}, {WINDOW}}}")
}

pub fn incident() -> NewFreeze {
    NewFreeze { stacks: vec!["prod".into()], reason: "incident 42".into(), ..NewFreeze::default() }
}

#[test]
fn a_frozen_stack_refuses_state_changes_from_all_but_its_exceptions() {
    converse!(BOTH, &frozen("comment"), async |talk| {
        let pull = talk.open(&[("app/prod/web", "2")]).await;
        assert!(talk.is_green(pull));
        for command in ["up", "refresh", "destroy app/prod --confirm"] {
            talk.say(pull, "writer", &format!("/pulumi {command}")).await;
            has!(talk.last_comment(pull), "frozen until 2027-01-15T10:00:00Z (the sale)");
        }
        assert!(talk.is_green(pull) && talk.live("app/prod/web") == "1");
        talk.say(pull, "lead", "/pulumi up").await;
        assert_eq!(talk.live("app/prod/web"), "2");
    });
}

#[test]
fn recover_and_drift_checks_go_on_in_a_freeze() {
    play(BOTH, &frozen("comment"), async |talk| {
        let pull = talk.open(&[("app/prod/web", "2")]).await;
        for command in ["/pulumi recover", "/pulumi drift"] {
            talk.say(pull, "writer", command).await;
            has!(talk.last_comment(pull), "✅");
        }
    });
}

#[test]
fn merges_wait_out_a_freeze_and_only_the_newest_deploys() {
    converse!(BOTH, &frozen("merge"), async |talk| {
        for value in ["2", "3"] {
            let pull = talk.open(&[("app/prod/web", value)]).await;
            talk.merge(pull, "lead").await;
        }
        talk.wait(60).await;
        assert_eq!(talk.live("app/prod/web"), "1");
        talk.wait(60).await;
        assert_eq!(talk.live("app/prod/web"), "3");
        has!(talk.last_comment(2), "✅");
        let trace = talk.outside.state().trace.clone();
        assert_eq!(trace.iter().filter(|line| line.ends_with("writes app/prod")).count(), 1);
    });
}

#[test]
fn someone_who_is_excepted_deploys_a_merge_that_waits() {
    play(BOTH, &frozen("merge"), async |talk| {
        let pull = talk.open(&[("app/prod/web", "2")]).await;
        talk.merge(pull, "writer").await;
        talk.say(pull, "writer", "/pulumi up").await;
        assert_eq!(talk.live("app/prod/web"), "1");
        talk.say(pull, "lead", "/pulumi up").await;
        assert_eq!(talk.live("app/prod/web"), "2");
    });
}

#[test]
fn a_commit_that_lifts_the_freeze_lets_the_merge_deploy() {
    play(BOTH, &frozen("merge"), async |talk| {
        let pull = talk.open(&[("app/prod/web", "2")]).await;
        talk.merge(pull, "writer").await;
        talk.push_main(&[("stackturn.yaml", &config("{match: app/prod, deploy: merge}"))]).await;
        assert_eq!(talk.live("app/prod/web"), "2");
    });
}

#[test]
fn a_pull_request_cannot_lift_the_freeze_for_itself() {
    play(BOTH, &frozen("comment"), async |talk| {
        let pull = talk.open(&[("app/prod/web", "2"), ("stackturn.yaml", &config(""))]).await;
        talk.say(pull, "writer", "/pulumi up").await;
        assert_eq!(talk.live("app/prod/web"), "1");
    });
}

#[test]
fn a_freeze_that_begins_while_a_deploy_waits_for_the_lock_stops_it() {
    for deploy in ["comment", "merge"] {
        let rule = format!(
            "{{match: app/prod, deploy: {deploy}, freeze: [{{from: '2027-01-15T08:05', until: '2027-01-15T09:00', reason: x}}]}}"
        );
        play(BOTH, &rule, async |talk| {
            let pull = talk.open(&[("app/prod/web", "2")]).await;
            let lock = talk.hold_lock("app/prod");
            if deploy == "merge" {
                talk.merge(pull, "writer").await;
            } else {
                talk.say(pull, "writer", "/pulumi up").await;
            }
            talk.pass_quietly().await;
            drop(lock);
            talk.pass_quietly().await;
            assert_eq!(talk.live("app/prod/web"), "1");
            talk.wait(60).await;
            assert_eq!(talk.live("app/prod/web"), if deploy == "merge" { "2" } else { "1" });
        });
    }
}

#[test]
fn a_scheduled_repair_waits_for_the_end_of_a_freeze() {
    let rule = "{match: app/prod, deploy: merge, drift: {every: 1h, repair: true},";
    let rule = format!("{rule} freeze: [{{from: '2027-01-15T08:10', until: 2027-01-16, reason: the sale}}]}}");
    play(BOTH, &rule, async |talk| {
        talk.push_main(&[("app/prod/web", "2")]).await;
        talk.wait(10).await;
        talk.tamper("app/prod/web", "by hand");
        talk.next_checks().await;
        has!(talk.open_issues()[0], "the sale");
        assert_eq!(talk.live("app/prod/web"), "by hand");
        talk.wait(18 * 60).await;
        assert_eq!(talk.live("app/prod/web"), "2");
    });
}

#[test]
fn an_operators_freeze_holds_for_weeks_and_until_it_is_lifted() {
    play(&[Door::Server], "{match: '*', deploy: merge}", async |talk| {
        let pull = talk.open(&[("app/prod/web", "2"), ("net/dev/vpc", "2")]).await;
        freeze(&talk.server(), &incident(), &api()).await.unwrap();
        talk.merge(pull, "writer").await;
        has!(talk.outside.state().github.comments[0].1.body, "until further notice (incident 42)");
        let waiting = talk.outside.state().runs().into_iter().find(|run| run.ending().is_none()).unwrap();
        let refused = release(&talk.server(), &waiting, &Release::default(), api()).await.unwrap_err();
        has!(refused.to_string(), "Lift the freeze");

        talk.stop_servers();
        talk.wait(14 * 24 * 60).await;
        talk.start_servers(1);
        talk.pass_quietly().await;
        assert_eq!([talk.live("app/prod/web"), talk.live("net/dev/vpc")], ["1", "2"]);
        let misspelt = Unfreeze { stacks: vec!["prd".into()], ..Unfreeze::default() };
        has!(unfreeze(&talk.server(), &misspelt, &api()).await.unwrap_err().to_string(), "The server has `prod`");
        unfreeze(&talk.server(), &Unfreeze::default(), &api()).await.unwrap();
        talk.pass_quietly().await;
        assert_eq!(talk.live("app/prod/web"), "2");
    });
}
