//! Drift: checks, the issue, and repairs.

use std::time::Duration;

use stackturn_core::run::{Cause, Op, Outcome};
use stackturn_tests::{
    has, lacks,
    sim::conversation::{BOTH, Door, Talk, config, play},
};
use tokio::time::sleep;

use super::converse;

const SERVER: &[Door] = &[Door::Server];
const WATCHED: &str = "{match: app/prod, deploy: both, allow: [lead], drift: {every: 2h}}";
const REPAIRED: &str = "{match: app/prod, deploy: both, drift: {every: 2h, repair: true}}";
const ISSUE: u64 = 100;

/// A repair needs a deploy whose code it can run.
async fn deploy(talk: &mut Talk) {
    let pull = talk.outside.open("main", &[("app/prod/web", "2")]);
    for event in talk.outside.merge(pull, "lead") {
        talk.send(event);
    }
    sleep(Duration::from_secs(900)).await;
    talk.step("web is deployed as 2", Vec::new()).await;
    assert_eq!(talk.live("app/prod/web"), "2");
}

#[test]
fn one_issue_follows_the_drift_until_someone_allowed_repairs_it() {
    converse!(BOTH, WATCHED, async |talk| {
        deploy(talk).await;
        talk.next_checks().await;
        assert_eq!(talk.outside.state().github.issue_writes, 0);
        talk.tamper("app/prod/web", "7");
        talk.next_checks().await;
        talk.next_checks().await;
        assert_eq!(talk.outside.state().github.issue_writes, 1);
        assert_eq!(talk.outside.state().deployed["app/prod"]["web"], "2", "a check writes no state");
        talk.tamper("app/prod/db", "");
        talk.next_checks().await;
        talk.say(ISSUE, "writer", "/pulumi up").await;
        assert_eq!(talk.live("app/prod/web"), "7");
        talk.say(ISSUE, "lead", "/pulumi up").await;
        assert_eq!([talk.live("app/prod/web"), talk.live("app/prod/db")], ["2", ""]);
        talk.say(ISSUE, "lead", "/pulumi up").await;
        talk.say(ISSUE, "lead", "/pulumi up --confirm").await;
        assert_eq!(talk.live("app/prod/db"), "1");
        assert_eq!(talk.outside.state().github.issues.len(), 1);
        assert!(talk.open_issues().is_empty());
    });
}

#[test]
fn a_drift_issue_answers_every_command() {
    converse!(BOTH, WATCHED, async |talk| {
        talk.pass_quietly().await;
        talk.tamper("app/prod/web", "7");
        talk.next_checks().await;
        for line in ["/pulumi help", "/pulumi destroy prod --confirm", "/pulumi up net/dev", "/pulumi up"] {
            talk.say(ISSUE, "lead", line).await;
        }
        talk.say(ISSUE, "outsider", "/pulumi drift").await;
        talk.tamper("app/prod/web", "1");
        talk.say(ISSUE, "writer", "/pulumi drift").await;
        assert_eq!(talk.outside.state().github.comments_on(ISSUE).count(), 6);
        assert!(talk.open_issues().is_empty());
    });
}

#[test]
fn automatic_repair_stops_after_three_in_a_row() {
    play(BOTH, REPAIRED, async |talk| {
        deploy(talk).await;
        for _ in 0..3 {
            talk.tamper("app/prod/web", "7");
            talk.next_checks().await;
            assert_eq!((talk.live("app/prod/web").as_str(), talk.open_issues().len()), ("2", 0));
        }
        talk.tamper("app/prod/web", "8");
        talk.next_checks().await;
        assert_eq!(talk.live("app/prod/web"), "8");
        has!(talk.open_issues()[0], "something else is changing it");
        assert_eq!(talk.outside.state().github.issues.len(), 1);
    });
}

#[test]
fn a_repair_runs_the_deployed_code_and_not_the_branchs() {
    play(BOTH, "{match: app/prod, drift: {every: 2h, repair: true}}", async |talk| {
        let deployed = talk.open(&[("app/prod/web", "2")]).await;
        talk.say(deployed, "writer", "/pulumi up").await;
        talk.merge(deployed, "writer").await;
        talk.push_main(&[("app/prod/web", "3"), ("app/prod/cache", "1")]).await;
        talk.tamper("app/prod/web", "7");
        talk.next_checks().await;
        assert_eq!([talk.live("app/prod/web"), talk.live("app/prod/cache")], ["2", ""]);
    });
}

#[test]
fn a_repair_does_not_undo_a_deploy_from_a_laptop() {
    play(BOTH, REPAIRED, async |talk| {
        deploy(talk).await;
        talk.outside.state().deployed.get_mut("app/prod").unwrap().insert("web".into(), "from a laptop".into());
        talk.tamper("app/prod/web", "7");
        talk.next_checks().await;
        assert_eq!(talk.live("app/prod/web"), "7");
        has!(talk.open_issues()[0], "would also deploy changes other than the drift: update `web`");
    });
}

#[test]
fn a_repair_obeys_deploy_never() {
    play(BOTH, REPAIRED, async |talk| {
        deploy(talk).await;
        talk.push_main(&[("stackturn.yaml", &config(&REPAIRED.replace("both", "never")))]).await;
        talk.tamper("app/prod/web", "7");
        talk.next_checks().await;
        talk.say(ISSUE, "lead", "/pulumi up").await;
        assert_eq!(talk.live("app/prod/web"), "7");
        has!(talk.open_issues()[0], "It was not repaired. It has `deploy: never`, so it is only ever previewed.");
    });
}

#[test]
fn a_repair_obeys_a_claim() {
    play(SERVER, REPAIRED, async |talk| {
        let holder = talk.open(&[("app/prod/cache", "1")]).await;
        talk.say(holder, "writer", "/pulumi up").await;
        talk.tamper("app/prod/web", "7");
        talk.next_checks().await;
        assert_eq!(talk.live("app/prod/web"), "7");
        has!(talk.open_issues()[0], "Pull request #1 has claimed the stack.");
    });
}

#[test]
fn a_failed_check_keeps_what_was_known_and_silences_no_other_stack() {
    converse!(BOTH, "{match: 'app/*', drift: {every: 2h}}", async |talk| {
        sleep(Duration::from_secs(900)).await;
        talk.tamper("app/dev/web", "7");
        talk.next_checks().await;
        talk.tamper("app/dev/web", "denied");
        talk.tamper("app/prod/web", "7");
        talk.next_checks().await;
        let issues = talk.open_issues().join("\n");
        has!(issues, "the cloud denied a read", "`app/dev` has differed", "`app/prod` has differed");
    });
}

#[test]
fn a_pull_request_is_warned_of_drift_and_can_keep_it() {
    converse!(BOTH, "{match: app/prod, drift: {every: 2h}}", async |talk| {
        talk.pass_quietly().await;
        talk.tamper("app/prod/web", "7");
        talk.next_checks().await;
        let pull = talk.open(&[("app/prod/web", "7")]).await;
        has!(talk.last_comment(pull), "has drifted since");
        talk.say(pull, "writer", "/pulumi drift").await;
        talk.say(pull, "writer", "/pulumi up --refresh").await;
        assert_eq!(talk.outside.state().deployed["app/prod"]["web"], "1");
        talk.say(pull, "writer", "/pulumi preview --refresh").await;
        talk.say(pull, "writer", "/pulumi up").await;
        talk.say(pull, "writer", "/pulumi up --refresh").await;
        assert_eq!(talk.outside.state().deployed["app/prod"]["web"], "7");
        if talk.door == Door::Action {
            talk.next_checks().await;
        }
        assert!(talk.open_issues().is_empty());
    });
}

#[test]
fn a_refresh_does_not_re_create_data_without_confirm() {
    play(BOTH, "", async |talk| {
        let pull = talk.open(&[("app/prod/web", "2")]).await;
        talk.tamper("app/prod/db", "");
        talk.say(pull, "writer", "/pulumi preview --refresh").await;
        talk.say(pull, "writer", "/pulumi up --refresh").await;
        assert_eq!(talk.live("app/prod/db"), "");
        talk.say(pull, "writer", "/pulumi up --refresh --confirm").await;
        assert_eq!(talk.live("app/prod/db"), "1");
    });
}

#[test]
fn removing_drift_from_the_settings_closes_the_issue_and_ends_the_checks() {
    play(BOTH, WATCHED, async |talk| {
        talk.pass_quietly().await;
        talk.tamper("app/prod/web", "7");
        talk.next_checks().await;
        talk.push_main(&[("stackturn.yaml", &config(""))]).await;
        talk.next_checks().await;
        assert!(talk.open_issues().is_empty());
        let runs = talk.outside.state().runs().len();
        sleep(Duration::from_secs(3 * 3600)).await;
        assert_eq!(talk.outside.state().runs().len(), runs);
    });
}

#[test]
fn without_the_permission_drift_is_recorded_and_gets_its_issue_later() {
    play(SERVER, WATCHED, async |talk| {
        talk.pass_quietly().await;
        talk.outside.state().github.lacks_issues_permission = true;
        talk.tamper("app/prod/web", "7");
        talk.next_checks().await;
        let pull = talk.open(&[("app/prod/cache", "1")]).await;
        has!(talk.last_comment(pull), "has drifted since");
        lacks!(talk.last_comment(pull), "see drift issue #");
        talk.outside.state().github.lacks_issues_permission = false;
        talk.next_checks().await;
        has!(talk.last_comment(pull), "see drift issue #100");
    });
}

#[test]
fn checks_that_cannot_start_become_overdue_and_do_not_pile_up() {
    play(SERVER, "{match: app/prod, drift: {every: 10m}}", async |talk| {
        sleep(Duration::from_secs(900)).await;
        talk.outside.state().git_is_down = true;
        sleep(Duration::from_secs(2 * 3600)).await;
        has!(talk.open_issues()[0], "The check is overdue.");
        let runs = talk.outside.state().runs().len();
        talk.outside.state().git_is_down = false;
        sleep(Duration::from_secs(600)).await;
        assert_eq!(talk.outside.state().runs().len(), runs + 1);
        assert!(talk.open_issues().is_empty());
    });
}

#[test]
fn after_an_outage_two_servers_check_each_stack_once() {
    play(SERVER, "{match: '*/*', drift: {every: 1h}}", async |talk| {
        sleep(Duration::from_secs(900)).await;
        talk.stop_servers();
        sleep(Duration::from_secs(10 * 3600)).await;
        let start = talk.outside.now();
        talk.start_servers(2);
        sleep(Duration::from_secs(60)).await;
        let mut runs = talk.outside.state().runs();
        runs.retain(|run| run.created >= start);
        let mut stacks: Vec<_> = runs.iter().map(|run| run.stack.id.as_str()).collect();
        stacks.sort();
        assert_eq!(stacks, ["app/dev", "app/prod", "net/dev"]);
        assert_eq!(talk.outside.state().github.issue_writes, 0);
    });
}

#[test]
fn a_deploy_stops_its_stacks_check_which_then_comes_again() {
    play(SERVER, REPAIRED, async |talk| {
        deploy(talk).await;
        talk.outside.state().preview_time = Duration::from_secs(400);
        talk.next_checks().await;
        talk.outside.state().preview_time = Duration::ZERO;
        talk.push_main(&[("app/prod/web", "3")]).await;
        assert_eq!(talk.live("app/prod/web"), "3");
        sleep(Duration::from_secs(1200)).await;
        let mut checks = talk.outside.state().runs();
        checks.retain(|run| run.op() == Op::Drift && matches!(run.cause, Cause::Drift { is_scheduled: true, .. }));
        checks.sort_by_key(|run| run.created);
        let last: Vec<_> = checks[checks.len() - 2..].iter().map(|run| run.outcome().unwrap()).collect();
        assert_eq!(last, [Outcome::Superseded, Outcome::Succeeded]);
        assert_eq!(talk.outside.state().github.issue_writes, 0);
    });
}

#[test]
fn a_second_issue_that_a_stalled_server_has_opened_is_closed_with_the_first() {
    play(SERVER, WATCHED, async |talk| {
        deploy(talk).await;
        talk.tamper("app/prod/web", "7");
        talk.next_checks().await;
        let mut second = talk.outside.state().github.issues[0].clone();
        second.0.number += 1;
        talk.outside.state().github.issues.push(second);
        talk.say(ISSUE, "lead", "/pulumi up").await;
        assert_eq!(talk.open_issues(), Vec::<String>::new());
    });
}
