use std::time::Duration;

use stackturn_core::gates::Stance;
use stackturn_tests::{
    has,
    sim::conversation::{BOTH, Door, config, play},
};

use super::converse;

const ON_MERGE: &str = "{match: '*/*', deploy: merge}";
const GATED: &str = "{match: app/prod, deploy: merge, require: [approved], allow: [lead]}";

#[test]
fn an_approved_merge_deploys_and_names_its_approver() {
    converse!(BOTH, GATED, async |talk| {
        let pull = talk.open(&[("app/prod/web", "2")]).await;
        talk.review(pull, "lead", Stance::Approved).await;
        talk.merge(pull, "writer").await;
        assert_eq!(talk.live("app/prod/web"), "2");
        assert_eq!(talk.outside.state().github.deployments.last().unwrap().payload.approved_by, ["lead"]);
    });
}

#[test]
fn a_merge_past_the_gates_is_held_until_someone_allowed_releases_it() {
    converse!(BOTH, GATED, async |talk| {
        let pull = talk.open(&[("app/prod/web", "2")]).await;
        talk.review(pull, "lead", Stance::ChangesRequested).await;
        talk.merge(pull, "writer").await;
        talk.say(pull, "writer", "/pulumi up").await;
        assert_eq!(talk.live("app/prod/web"), "1");
        assert!(talk.outside.state().credentialed.is_empty(), "code that is held must not be built");
        talk.say(pull, "lead", "/pulumi up").await;
        assert_eq!(talk.live("app/prod/web"), "2");
        assert_eq!(
            talk.outside.state().github.deployments.last().unwrap().payload.released_by.as_deref(),
            Some("lead")
        );
        talk.say(pull, "lead", "/pulumi up").await;
    });
}

#[test]
fn a_job_that_cannot_record_a_hold_deploys_no_gated_stack() {
    let unrecorded = GATED.replace("deploy: merge", "deploy: merge, deployments: false");
    for (rule, step) in [(GATED, "`deployments: write`"), (&unrecorded, "Remove `deployments: false`")] {
        play(&[Door::Action], rule, async |talk| {
            talk.outside.state().github.may_not_write_deployments = rule == GATED;
            talk.push_main(&[("app/prod/web", "2")]).await;
            let pull = talk.open(&[("app/prod/cache", "1")]).await;
            talk.review(pull, "lead", Stance::Approved).await;
            talk.merge(pull, "writer").await;
            assert_eq!(talk.live("app/prod/web"), "1");
            has!(talk.last_comment(pull), step);
        });
    }
}

#[test]
fn a_later_merge_does_not_lift_the_hold_on_a_direct_push() {
    converse!(BOTH, GATED, async |talk| {
        talk.push_main(&[("app/prod/web", "2")]).await;
        let pull = talk.open(&[("app/prod/cache", "1")]).await;
        talk.review(pull, "lead", Stance::Approved).await;
        talk.merge(pull, "lead").await;
        assert_eq!(talk.live("app/prod/web"), "1");
        talk.say(pull, "lead", "/pulumi up").await;
        assert_eq!(talk.live("app/prod/web"), "2");
        let next = talk.open(&[("app/prod/web", "3")]).await;
        talk.review(next, "lead", Stance::Approved).await;
        talk.merge(next, "writer").await;
        assert_eq!(talk.live("app/prod/web"), "3");
    });
}

#[test]
fn releasing_the_gates_does_not_confirm_a_loss_of_data() {
    converse!(BOTH, GATED, async |talk| {
        let pull = talk.open(&[("app/prod/db", "")]).await;
        talk.merge(pull, "writer").await;
        talk.say(pull, "lead", "/pulumi up --confirm").await;
        talk.say(pull, "lead", "/pulumi up").await;
        talk.say(pull, "lead", "/pulumi up --confirm --target urn:pulumi:prod::app::a:b:C::db").await;
        assert_eq!(talk.live("app/prod/db"), "1");
        talk.say(pull, "lead", "/pulumi up --confirm").await;
        assert_eq!(talk.live("app/prod/db"), "");
    });
}

#[test]
fn up_after_a_merge_into_another_branch_deploys_nothing() {
    converse!(BOTH, "{match: app/prod, deploy: merge, branch: main}", async |talk| {
        let pull = talk.open_as(&[("app/prod/web", "2")], |pull| pull.base_branch = "feature".into()).await;
        talk.say(pull, "writer", "/pulumi preview").await;
        talk.push(pull, &[("app/prod/web", "3")]).await;
        talk.merge(pull, "writer").await;
        talk.say(pull, "writer", "/pulumi up").await;
        assert_eq!(talk.live("app/prod/web"), "1");
    });
}

#[test]
fn a_waiting_merge_deploy_obeys_a_later_deploy_never() {
    converse!(BOTH, ON_MERGE, async |talk| {
        let pull = talk.open(&[("app/dev/web", "2")]).await;
        let lock = talk.hold_lock("app/dev");
        for event in talk.outside.merge(pull, "writer") {
            talk.send(event);
        }
        talk.pass_quietly().await;
        talk.send(talk.outside.push_main(&[("stackturn.yaml", &config("{match: '*/*', deploy: never}"))]));
        drop(lock);
        talk.step("it is merged and waits for the lock; main gets `deploy: never`; the lock is freed", Vec::new())
            .await;
        assert_eq!(talk.live("app/dev/web"), "1");
    });
}

#[test]
fn a_folder_that_moves_keeps_its_gates() {
    converse!(BOTH, "{match: '*/*', deploy: both}\n{match: '*/*', dir: app, require: [approved]}", async |talk| {
        let pull = talk.open(&[("app/dev", "elsewhere"), ("app/dev/web", "2")]).await;
        talk.say(pull, "writer", "/pulumi up").await;
        assert_eq!(talk.live("app/dev/web"), "1");
    });
}

#[test]
fn a_job_deploys_a_newer_tip_that_has_no_job() {
    converse!(&[Door::Action], ON_MERGE, async |talk| {
        let pull = talk.open(&[("app/dev/web", "2")]).await;
        let lock = talk.hold_lock("app/dev");
        talk.merge(pull, "writer").await;
        talk.outside.push_main(&[("app/dev/web", "3")]);
        drop(lock);
        talk.step("main gets a commit with [skip ci], and the lock is freed", Vec::new()).await;
        assert_eq!(talk.live("app/dev/web"), "3");
    });
}

#[test]
fn a_failed_merge_deploy_can_be_repeated() {
    converse!(BOTH, ON_MERGE, async |talk| {
        let pull = talk.open(&[("app/dev/web", "$net/dev")]).await;
        talk.merge(pull, "writer").await;
        talk.outside.state().deployed.get_mut("net/dev").unwrap().insert("output".into(), "7".into());
        talk.say(pull, "writer", "/pulumi up").await;
        assert_eq!(talk.live("app/dev/web"), "7");
    });
}

#[test]
fn a_pull_request_hears_of_its_held_deploy_when_github_names_it_late() {
    play(BOTH, "{match: '*/*', deploy: merge}", async |talk| {
        let pull = talk.open(&[("app/prod/db", "")]).await;
        talk.outside.state().github.merge_lag = Duration::from_secs(45);
        talk.merge(pull, "writer").await;
        has!(talk.last_comment(pull), "held");
        talk.say(pull, "writer", "/pulumi up --confirm").await;
        assert_eq!(talk.live("app/prod/db"), "");
    });
}

#[test]
fn a_held_deploy_can_be_confirmed_even_if_github_never_named_its_pull_request() {
    converse!(BOTH, "{match: '*/*', deploy: merge}", async |talk| {
        let pull = talk.open(&[("app/prod/db", "")]).await;
        talk.outside.state().github.merge_lag = Duration::from_secs(86_400);
        talk.merge(pull, "writer").await;
        talk.say(pull, "writer", "/pulumi up --confirm").await;
        assert_eq!(talk.live("app/prod/db"), "1", "the hold had not been shown");
        talk.say(pull, "writer", "/pulumi up --confirm").await;
        assert_eq!(talk.live("app/prod/db"), "");
    });
}

#[test]
fn a_late_pull_request_is_not_taken_for_a_direct_push() {
    play(BOTH, "{match: '*/*', deploy: merge, require: [approved]}", async |talk| {
        let pull = talk.open(&[("app/dev/web", "2")]).await;
        talk.review(pull, "lead", Stance::Approved).await;
        talk.outside.state().github.merge_lag = Duration::from_secs(45);
        talk.merge(pull, "writer").await;
        assert_eq!(talk.live("app/dev/web"), "2");
    });
}

#[test]
fn every_pull_request_of_a_queues_batch_hears_of_the_deploy() {
    play(BOTH, "{match: '*/*', deploy: merge}", async |talk| {
        let first = talk.open(&[("app/dev/queue", "rejected")]).await;
        let second = talk.open(&[("app/dev/web", "2")]).await;
        talk.merge_together(&[first, second]).await;
        for pull in [first, second] {
            has!(talk.last_comment(pull), "failed");
        }
    });
}

#[test]
fn recover_never_runs_code_that_could_not_deploy() {
    converse!(BOTH, "{match: '*/*', deploy: merge}", async |talk| {
        let pull = talk.open(&[("app/dev/queue", "rejected")]).await;
        talk.say(pull, "writer", "/pulumi recover").await;
        let main = talk.outside.state().git.main().clone();
        assert_eq!(talk.outside.state().credentialed, [main]);
        talk.merge(pull, "writer").await;
        talk.say(pull, "writer", "/pulumi recover").await;
    });
}
