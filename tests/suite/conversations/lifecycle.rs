//! Pull requests that add a stack, remove one, or deploy one and are then given up.

use stackturn_core::gates::Stance;
use stackturn_tests::{
    has,
    sim::{
        conversation::{BOTH, Door, config, play},
        job::Job,
    },
};

use super::converse;

const ADD: [(&str, &str); 2] = [("app/qa", "app"), ("app/qa/web", "1")];
const REMOVE: [(&str, &str); 3] = [("app/prod", ""), ("app/prod/web", ""), ("app/prod/db", "")];
const DESTROY: &str = "/pulumi destroy app/prod --confirm";

#[test]
fn a_new_stack_is_previewed_against_empty_state_and_told_what_must_land() {
    converse!(BOTH, "", async |talk| {
        let pull = talk.open(&ADD).await;
        talk.say(pull, "writer", "/pulumi up").await;
        assert!(talk.is_green(pull) && !talk.exists("app/qa"));
        talk.push(pull, &[("stackturn.yaml", &config("{match: app/qa, create: true, deploy: merge}"))]).await;
        talk.merge(pull, "writer").await;
        assert_eq!(talk.live("app/qa/web"), "1");
    });
}

#[test]
fn a_removed_stack_is_destroyed_with_the_bases_code_and_goes_on_merge() {
    converse!(BOTH, "{match: app/prod, require: [approved]}", async |talk| {
        let base = talk.outside.state().git.main().clone();
        let pull = talk.open(&[&REMOVE[..], &[("stackturn.yaml", &config(""))]].concat()).await;
        talk.say(pull, "writer", "/pulumi up").await;
        talk.say(pull, "writer", DESTROY).await;
        talk.review(pull, "lead", Stance::Approved).await;
        talk.say(pull, "writer", DESTROY).await;
        assert_eq!(talk.live("app/prod/db"), "1");
        talk.say(pull, "writer", DESTROY).await;
        assert!(talk.exists("app/prod") && talk.live("app/prod/db").is_empty());
        talk.merge(pull, "writer").await;
        assert!(!talk.exists("app/prod"));
        assert!(talk.outside.state().credentialed.iter().all(|commit| *commit == base));
    });
}

#[test]
fn a_merge_alone_destroys_nothing_and_the_stack_can_still_be_destroyed_under_its_old_gates() {
    converse!(BOTH, "{match: app/prod, deploy: merge, allow: [lead]}", async |talk| {
        let pull = talk.open(&[&REMOVE[..], &[("stackturn.yaml", &config(""))]].concat()).await;
        talk.merge(pull, "writer").await;
        talk.say(pull, "writer", DESTROY).await;
        talk.say(pull, "lead", DESTROY).await;
        assert_eq!(talk.live("app/prod/web"), "1");
        talk.say(pull, "lead", DESTROY).await;
        assert!(!talk.exists("app/prod"));
    });
}

#[test]
fn a_stack_that_has_come_back_is_not_destroyed_from_the_merged_pull_request() {
    play(BOTH, "", async |talk| {
        let pull = talk.open(&[("net/dev", ""), ("net/dev/vpc", "")]).await;
        talk.merge(pull, "writer").await;
        talk.push_main(&[("net/dev", "net"), ("net/dev/vpc", "1")]).await;
        talk.say(pull, "writer", "/pulumi destroy net/dev --confirm").await;
        has!(talk.last_comment(pull), "🚫");
        assert_eq!(talk.live("net/dev/vpc"), "1");
    });
}

#[test]
fn a_destroy_whose_files_stay_warns_of_the_merge() {
    play(BOTH, "{match: net/dev, deploy: both}", async |talk| {
        let pull = talk.open(&[("net/dev/vpc", "2")]).await;
        talk.say(pull, "writer", "/pulumi destroy net/dev --confirm").await;
        has!(talk.last_comment(pull), "a merge will create everything again");
        talk.merge(pull, "writer").await;
        assert_eq!(talk.live("net/dev/vpc"), "2");
    });
}

#[test]
fn closing_a_pull_request_that_has_deployed_says_so_and_brings_the_branch_back() {
    converse!(BOTH, "{match: app/dev, deploy: both}", async |talk| {
        let pull = talk.open(&[("app/dev/web", "2"), ("net/dev/vpc", "2")]).await;
        talk.say(pull, "writer", "/pulumi up").await;
        talk.close(pull).await;
        assert_eq!([talk.live("app/dev/web"), talk.live("net/dev/vpc")], ["1", "2"]);
    });
}

#[test]
fn undoing_an_abandoned_change_loses_no_data_unconfirmed() {
    play(BOTH, "{match: app/dev, deploy: both}", async |talk| {
        let pull = talk.open(&[("app/dev/db", "1")]).await;
        talk.say(pull, "writer", "/pulumi up").await;
        talk.close(pull).await;
        has!(talk.last_comment(pull), "/pulumi up app/dev --confirm");
        talk.say(pull, "writer", "/pulumi up").await;
        assert_eq!(talk.live("app/dev/db"), "1");
        talk.say(pull, "writer", "/pulumi up --confirm").await;
        assert_eq!(talk.live("app/dev/db"), "");
    });
}

#[test]
fn an_unlock_abandons_the_change_too() {
    converse!(&[Door::Server], "{match: app/dev, deploy: both}", async |talk| {
        let pull = talk.open(&[("app/dev/web", "2")]).await;
        talk.say(pull, "writer", "/pulumi up").await;
        talk.say(pull, "writer", "/pulumi unlock").await;
        assert_eq!(talk.live("app/dev/web"), "1");
    });
}

#[test]
fn a_job_without_the_deploys_credentials_leaves_the_undoing_to_the_schedule() {
    play(&[Door::Action], "{match: app/dev, deploy: both}", async |talk| {
        let pull = talk.open(&[("app/dev/web", "2")]).await;
        talk.say(pull, "writer", "/pulumi up").await;
        talk.workflow = vec![Job { commands: "preview help", ..Job::default() }];
        talk.close(pull).await;
        has!(talk.last_comment(pull), "The next push or scheduled job deploys `main` again");
        assert!(talk.outside.state().github.deployments.last().unwrap().payload.abandoned);
        talk.workflow = vec![Job { commands: "up", ..Job::default() }];
        talk.wait(1).await;
        assert_eq!(talk.live("app/dev/web"), "1");
    });
}
