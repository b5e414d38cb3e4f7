//! No path goes round a gate.

use stackturn_core::gates::Stance;
use stackturn_server::freezes::{NewFreeze, freeze, list};
use stackturn_tests::{
    has,
    sim::{
        api,
        conversation::{BOTH, Door, config, play},
    },
};

use super::{converse, review_stacks::said};

const GUARDED: &str = "{match: app/prod, deploy: both, require: [approved], allow: [lead]}";
const OPEN: &str = "{match: app/prod, deploy: both}";

#[test]
fn a_change_that_removes_the_gates_must_pass_them_or_be_released() {
    converse!(BOTH, GUARDED, async |talk| {
        let pull = talk.open(&[("stackturn.yaml", &config(OPEN)), ("app/prod/web", "2")]).await;
        has!(said(talk, pull), "`require` loses `approved`", "`allow` is removed");
        talk.merge(pull, "writer").await;
        talk.say(pull, "writer", "/pulumi up").await;
        let later = talk.open(&[("app/prod/cache", "1")]).await;
        talk.say(later, "writer", "/pulumi up").await;
        assert_eq!([talk.live("app/prod/web"), talk.live("app/prod/cache")], ["1", ""]);

        talk.say(pull, "lead", "/pulumi up").await;
        assert_eq!(talk.live("app/prod/web"), "2");
        talk.merge(later, "writer").await;
        assert_eq!(talk.live("app/prod/cache"), "1");
    });
}

#[test]
fn a_merge_deploy_that_has_waited_is_still_held_for_a_loosening() {
    let rules = |more: &str| {
        format!("{{match: 'app/*', deploy: merge}}\n{{match: app/prod, after: [app/dev], require: [approved]{more}}}")
    };
    play(BOTH, &rules(", guard: ['test:*']"), async |talk| {
        let unapproved = talk.open(&[("stackturn.yaml", &config(&rules("")))]).await;
        talk.merge(unapproved, "writer").await;
        let pull = talk.open(&[("app/dev/web", "2"), ("app/prod/web", "2")]).await;
        talk.review(pull, "lead", Stance::Approved).await;
        talk.merge(pull, "lead").await;
        assert_eq!([talk.live("app/dev/web"), talk.live("app/prod/web")], ["2", "1"]);
        has!(said(talk, pull), "`guard` loses `test:*`");
    });
}

#[test]
fn a_release_does_not_take_the_place_of_a_newer_push_that_waits() {
    play(&[Door::Server], GUARDED, async |talk| {
        let pull = talk.open(&[("app/prod/web", "2")]).await;
        talk.merge(pull, "writer").await;
        // It waits a minute for GitHub to name a pull request.
        talk.send(talk.outside.push_main(&[("stackturn.yaml", &config(OPEN)), ("app/prod/cache", "1")]));
        tokio::time::sleep(std::time::Duration::from_secs(20)).await;
        talk.say(pull, "lead", "/pulumi up").await;
        let tip = talk.outside.state().git.main().clone();
        talk.say(pull, "lead", &format!("/pulumi up --sha {}", tip.short())).await;
        assert_eq!([talk.live("app/prod/web"), talk.live("app/prod/cache")], ["2", "1"]);
    });
}

#[test]
fn taking_the_gates_away_and_putting_them_back_clears_no_merge_that_has_no_record() {
    play(&[Door::Action], GUARDED, async |talk| {
        let unapproved = talk.open(&[("app/prod/web", "2")]).await;
        // None of these three has a job, as with `[skip ci]`.
        talk.outside.merge(unapproved, "writer");
        talk.outside.push_main(&[("stackturn.yaml", &config(OPEN))]);
        talk.outside.push_main(&[("stackturn.yaml", &config(GUARDED))]);
        let pull = talk.open(&[("app/prod/cache", "1")]).await;
        talk.review(pull, "lead", Stance::Approved).await;
        talk.merge(pull, "lead").await;
        assert_eq!(talk.live("app/prod/web"), "1");
        has!(said(talk, pull), "#1 was merged without an approval");
    });
}

#[test]
fn a_review_stack_obeys_a_policy_that_was_removed_past_the_gates() {
    let rule = |more: &str| format!("{{match: app/dev, require: [approved], review: {{}}{more}}}");
    play(BOTH, &rule(", policy: {packs: [rules]}"), async |talk| {
        talk.workflow.push(stackturn_tests::sim::job::Job { commands: "review", ..Default::default() });
        talk.push_main(&[("stackturn.yaml", &config(&rule("")))]).await;
        let pull = talk.open(&[("app/dev/web", "public")]).await;
        assert_eq!(talk.live("app/dev-pr-1/web"), "");
        talk.push(pull, &[("app/dev/web", "2")]).await;
        assert_eq!(talk.live("app/dev-pr-1/web"), "2");
    });
}

#[test]
fn gates_that_were_removed_with_an_approval_are_gone_at_once() {
    play(BOTH, GUARDED, async |talk| {
        let pull = talk.open(&[("stackturn.yaml", &config(OPEN))]).await;
        talk.review(pull, "lead", Stance::Approved).await;
        talk.merge(pull, "writer").await;
        let later = talk.open(&[("app/prod/web", "2")]).await;
        talk.say(later, "writer", "/pulumi up").await;
        assert_eq!(talk.live("app/prod/web"), "2");
    });
}

#[test]
fn every_loosened_rule_stays_in_force_whatever_is_approved_later() {
    let rule = |more: &str| format!("{{match: app/dev, require: [approved], {more}}}");
    let cases = [
        ("deploy: never", "deploy: comment", "2"),
        ("allow: [lead]", "allow: [lead, writer]", "2"),
        ("branch: release", "deploy: comment", "2"),
        ("policy: {packs: [rules]}", "deploy: comment", "public"),
        ("freeze: [{from: 2020-01-01, until: 2099-01-01, reason: audit}]", "deploy: comment", "2"),
    ];
    for (strict, loose, value) in cases {
        play(BOTH, &rule(strict), async |talk| {
            talk.push_main(&[("stackturn.yaml", &config(&rule(loose)))]).await;
            let unrelated = config(&format!("{}\n{{match: net/dev, timeout: 1h}}", rule(loose)));
            let pull = talk.open(&[("stackturn.yaml", &unrelated)]).await;
            talk.review(pull, "lead", Stance::Approved).await;
            talk.merge(pull, "lead").await;
            let pull = talk.open(&[("app/dev/web", value)]).await;
            talk.review(pull, "lead", Stance::Approved).await;
            talk.say(pull, "writer", "/pulumi up").await;
            assert_eq!(talk.live("app/dev/web"), "1", "{strict}");
        });
    }
}

#[test]
fn an_approver_whom_no_one_has_approved_accepts_nothing() {
    let rule = |approvers: &str| {
        format!("{{match: app/dev, allow: [writer], policy: {{packs: [rules], approvers: [{approvers}]}}}}")
    };
    play(BOTH, &rule("lead"), async |talk| {
        talk.push_main(&[("stackturn.yaml", &config(&rule("lead, writer")))]).await;
        let pull = talk.open(&[("app/dev/web", "public")]).await;
        talk.say(pull, "writer", "/pulumi approve").await;
        talk.say(pull, "writer", "/pulumi up").await;
        assert_eq!(talk.live("app/dev/web"), "1");
    });
}

#[test]
fn after_holds_for_a_command_until_someone_confirms() {
    for deploy in ["comment", "merge"] {
        let rules = format!("{{match: 'app/*', deploy: {deploy}}}\n{{match: app/prod, after: [app/dev]}}");
        play(BOTH, &rules, async |talk| {
            let pull = talk.open(&[("app/dev/web", "fails after_up"), ("app/prod/web", "2")]).await;
            if deploy == "merge" {
                talk.merge(pull, "writer").await;
            } else {
                talk.say(pull, "writer", "/pulumi up").await;
            }
            talk.say(pull, "writer", "/pulumi up app/prod").await;
            assert_eq!(talk.live("app/prod/web"), "1", "{deploy}");
            has!(talk.last_comment(pull), "It comes after `app/dev`", "--confirm");
            talk.say(pull, "writer", "/pulumi up app/prod --confirm").await;
            assert_eq!(talk.live("app/prod/web"), "2", "{deploy}");
        });
    }
}

#[test]
fn a_push_deploys_no_stack_that_it_does_not_affect() {
    play(&[Door::Server], "{match: '*/*', deploy: merge}", async |talk| {
        let good = talk.outside.state().git.main().clone();
        talk.push_main(&[("app/prod/web", "bad")]).await;
        talk.submit_up("app/prod", &good).await;
        assert_eq!(talk.live("app/prod/web"), "1");
        talk.push_main(&[("net/dev/vpc", "2")]).await;
        assert_eq!([talk.live("app/prod/web"), talk.live("net/dev/vpc")], ["1", "2"]);
    });
}

#[test]
fn a_review_stack_obeys_its_templates_policy() {
    play(BOTH, "{match: app/dev, review: {}, policy: {packs: [rules], approvers: [lead]}}", async |talk| {
        talk.workflow.push(stackturn_tests::sim::job::Job { commands: "review", ..Default::default() });
        let pull = talk.open(&[("app/dev/web", "public")]).await;
        assert_eq!(talk.live("app/dev-pr-1/web"), "");
        has!(said(talk, pull), "/pulumi review up");
        talk.say(pull, "lead", "/pulumi approve").await;
        talk.say(pull, "writer", "/pulumi review up").await;
        assert_eq!(talk.live("app/dev-pr-1/web"), "public");
    });
}

#[test]
fn freezes_add_up_and_one_that_covers_nothing_is_refused() {
    play(&[Door::Server], "{match: '*/*'}", async |talk| {
        talk.push_main(&[("net/dev/vpc", "2")]).await;
        let server = talk.server();
        let set = async |stacks: &str, repo: Option<&str>, until: Option<String>| {
            let repo = repo.map(str::to_owned);
            let wanted =
                NewFreeze { stacks: vec![stacks.into()], repo, until, reason: "audit".into(), ..Default::default() };
            freeze(&server, &wanted, &api()).await
        };
        let in_force = async || {
            let views = list(&server).await.unwrap();
            views.iter().map(|view| format!("{} {}", view.freeze.stacks, view.covers)).collect::<Vec<_>>()
        };
        set("app/prod", None, None).await.unwrap();
        let soon = talk.outside.now().plus(std::time::Duration::from_secs(30));
        set("app/prod", None, Some(soon.to_string())).await.unwrap();
        talk.pass_quietly().await;
        assert_eq!(in_force().await, ["app/prod 1"]);

        set("app/{dev,prod}, net/dev", Some("https://github.test/Acme/infra.git"), None).await.unwrap();
        assert_eq!(in_force().await, ["app/prod 1", "app/{dev,prod} 2", "net/dev 1"]);
        has!(set("app/dev,app/prd", None, None).await.unwrap_err(), "`app/prd`", "`app/prod`");
        has!(set("app/dev", Some("acme/infar"), None).await.unwrap_err(), "acme/infar");
        assert_eq!(in_force().await.len(), 3);
    });
}
