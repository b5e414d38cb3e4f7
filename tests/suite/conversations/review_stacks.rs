use stackturn_core::gates::PullState;
use stackturn_github::DeploymentState;
use stackturn_tests::{
    has,
    sim::{
        conversation::{BOTH, Door, Talk, config, play},
        job::Job,
    },
};

use super::converse;

pub const TEMPLATE: &str = "{match: app/dev, review: {}}";
const REVIEW_JOB: Job = Job { commands: "review", ..Job::ALL };

/// A pull request that changes `app/dev/web`, where the Action has the workflow for review stacks too.
pub async fn open(talk: &mut Talk, more: &[(&str, &str)]) -> u64 {
    talk.workflow = vec![Job::default(), REVIEW_JOB];
    talk.open(&[&[("app/dev/web", "2")], more].concat()).await
}

pub fn said(talk: &Talk, number: u64) -> String {
    talk.outside.state().github.comments_on(number).map(|comment| comment.body.as_str()).collect()
}

#[test]
fn a_review_stack_follows_its_pull_request_and_ends_with_it() {
    converse!(BOTH, TEMPLATE, async |talk| {
        let pull = open(talk, &[("app/dev/output", "https://pr.example.com")]).await;
        assert_eq!([talk.live("app/dev-pr-1/web"), talk.live("app/dev/web")], ["2", "1"]);
        assert!(talk.is_green(pull));
        talk.push(pull, &[("app/dev/web", "rejected")]).await;
        assert!(!talk.is_green(pull));
        talk.push(pull, &[("app/dev/web", "3")]).await;
        assert_eq!(talk.live("app/dev-pr-1/web"), "3");
        talk.merge(pull, "writer").await;
        assert!(!talk.exists("app/dev-pr-1"));
        let state = talk.outside.state();
        assert!(state.credentialed.is_empty());
        assert!(state.github.deployments.iter().all(|one| one.transient.is_some()));
        assert_eq!(state.github.deployments.last().unwrap().state, DeploymentState::Inactive);
        assert!(state.items.keys().all(|(kind, key)| kind != "review-stacks" && !key.contains("-pr-")));
        assert!(state.github.pulls[&pull].labels.is_empty());
    });
}

#[test]
fn the_sweep_finds_a_close_that_was_never_heard_even_with_the_rule_and_the_project_gone() {
    play(BOTH, TEMPLATE, async |talk| {
        let pull = open(talk, &[]).await;
        talk.outside.push_main(&[("stackturn.yaml", &config("")), ("app/dev", ""), ("app/dev/web", "")]);
        talk.outside.edit_pull(pull, |pull| pull.state = PullState::Closed);
        talk.wait(3).await;
        assert!(!talk.exists("app/dev-pr-1"));
        assert_eq!(talk.live("app/dev/web"), "1");
    });
}

#[test]
fn a_sweep_costs_the_server_one_call_however_many_review_stacks_there_are() {
    play(&[Door::Server], TEMPLATE, async |talk| {
        for _ in 0..5 {
            open(talk, &[]).await;
        }
        // By then the stacks' states have been read.
        talk.wait(4).await;
        let before = talk.outside.state().github.calls;
        talk.wait(18).await;
        let calls = talk.outside.state().github.calls - before;
        assert!((10..=12).contains(&calls), "{calls} calls in ten sweeps");
    });
}

#[test]
fn the_ttl_warns_first_and_can_be_extended() {
    converse!(BOTH, "{match: app/dev, review: {ttl: 1h}}", async |talk| {
        let pull = open(talk, &[]).await;
        talk.wait(45).await;
        has!(talk.last_comment(pull), "will be torn down at");
        talk.say(pull, "writer", "/pulumi review extend").await;
        talk.wait(45).await;
        assert!(talk.exists("app/dev-pr-1"));
        talk.wait(15).await;
        assert!(!talk.exists("app/dev-pr-1"));
        talk.push(pull, &[("app/dev/web", "3")]).await;
        assert_eq!(talk.live("app/dev-pr-1/web"), "3");
    });
}

#[test]
fn a_label_and_commands_turn_it_on_and_off() {
    converse!(BOTH, "{match: app/dev, review: {label: try}}", async |talk| {
        let pull = open(talk, &[]).await;
        talk.say(pull, "outsider", "/pulumi review up").await;
        talk.say(pull, "writer", "/pulumi review down").await;
        talk.say(pull, "writer", "/pulumi review app/dev").await;
        assert!(!talk.exists("app/dev-pr-1"));
        talk.edit(pull, "gets the label", |pull| pull.labels.push("try".into())).await;
        assert!(talk.exists("app/dev-pr-1"));
        talk.edit(pull, "loses the label", |pull| pull.labels.retain(|label| label != "try")).await;
        assert!(!talk.exists("app/dev-pr-1"));
        talk.say(pull, "writer", "/pulumi review up").await;
        assert!(talk.exists("app/dev-pr-1"));
        talk.say(pull, "writer", "/pulumi review down app/dev-pr-1").await;
        talk.push(pull, &[("app/dev/web", "3")]).await;
        assert!(!talk.exists("app/dev-pr-1"));
    });
}

#[test]
fn a_fork_gets_only_the_commit_that_a_writer_has_named() {
    play(BOTH, TEMPLATE, async |talk| {
        talk.workflow.push(REVIEW_JOB);
        let pull = talk.open_as(&[("app/dev/web", "2")], |pull| pull.fork = true).await;
        talk.say(pull, "writer", "/pulumi review up").await;
        assert!(!talk.exists("app/dev-pr-1"));
        talk.say(pull, "writer", &format!("/pulumi review up --sha {}", talk.outside.head(pull))).await;
        talk.push(pull, &[("app/dev/web", "3")]).await;
        talk.wait(5).await;
        assert_eq!(talk.live("app/dev-pr-1/web"), "2");
        talk.close(pull).await;
        talk.wait(5).await;
        assert!(!talk.exists("app/dev-pr-1"));
    });
}

#[test]
fn one_over_the_cap_waits_for_room() {
    play(BOTH, "{match: app/dev, review: {max: 1}}", async |talk| {
        let first = open(talk, &[]).await;
        let second = open(talk, &[]).await;
        has!(said(talk, second), "waits for room: `app/dev` has its `max` of 1");
        assert!(talk.is_green(second) && !talk.exists("app/dev-pr-2"));
        talk.close(first).await;
        talk.wait(3).await;
        assert!(talk.exists("app/dev-pr-2") && !talk.exists("app/dev-pr-1"));
    });
}

#[test]
fn a_program_that_reads_a_stack_of_its_own_name_gets_that_review_stack_first() {
    converse!(BOTH, "{match: '*/dev', review: {}}", async |talk| {
        talk.outside.push_main(&[("net/dev/output", "vpc-1")]);
        talk.outside.state().deployed.get_mut("net/dev").unwrap().insert("output".into(), "vpc-0".into());
        let pull = open(talk, &[("app/dev/subnet", "$net/own")]).await;
        assert_eq!(talk.live("app/dev-pr-1/subnet"), "vpc-1");
        assert!(talk.is_green(pull));
        talk.close(pull).await;
        let state = talk.outside.state();
        let removed: Vec<_> = state.trace.iter().filter(|line| line.ends_with("is removed")).collect();
        assert_eq!(removed, ["app/dev-pr-1 is removed", "net/dev-pr-1 is removed"]);
    });
}

#[test]
fn what_a_teardown_leaves_is_named_until_someone_deals_with_it() {
    converse!(BOTH, TEMPLATE, async |talk| {
        let pull = open(talk, &[("app/dev/protected", "1"), ("app/dev/retained", "1"), ("app/dev/stuck", "1")]).await;
        talk.close(pull).await;
        assert_eq!([talk.live("app/dev-pr-1/web"), talk.live("app/dev-pr-1/protected")], ["", "1"]);
        talk.outside.state().deployed.get_mut("app/dev-pr-1").unwrap().remove("stuck");
        talk.wait(6).await;
        talk.say(pull, "writer", "/pulumi review forget").await;
        talk.say(pull, "writer", "/pulumi review down --confirm").await;
        assert!(!talk.exists("app/dev-pr-1"));
        has!(talk.last_comment(pull), "`retained`");
        talk.say(pull, "writer", "/pulumi review forget").await;
        let state = talk.outside.state();
        assert!(
            state.items.keys().all(|(kind, _)| kind != "review-stacks") && state.github.pulls[&pull].labels.is_empty()
        );
    });
}

#[test]
fn a_stack_that_has_the_name_already_is_neither_deployed_nor_destroyed() {
    for resources in [vec![], vec![("web".to_owned(), "theirs".to_owned())]] {
        play(BOTH, TEMPLATE, async |talk| {
            talk.outside.state().deployed.insert("app/dev-pr-1".into(), resources.iter().cloned().collect());
            let pull = open(talk, &[]).await;
            has!(said(talk, pull), "Stackturn did not create");
            assert!(!talk.is_green(pull));
            talk.close(pull).await;
            assert_eq!(talk.outside.state().deployed["app/dev-pr-1"], resources.iter().cloned().collect());
        });
    }
}

#[test]
fn a_reopen_during_the_teardown_ends_with_a_working_stack() {
    play(BOTH, TEMPLATE, async |talk| {
        let pull = open(talk, &[]).await;
        let lock = talk.hold_lock("app/dev-pr-1");
        talk.pass_quietly().await;
        talk.close(pull).await;
        talk.edit(pull, "is reopened", |pull| pull.state = PullState::Open).await;
        drop(lock);
        talk.wait(1).await;
        assert!(talk.outside.state().trace.contains(&"app/dev-pr-1 is removed".to_owned()));
        assert_eq!(talk.live("app/dev-pr-1/web"), "2");
    });
}

#[test]
fn a_deploy_that_waited_for_the_lock_creates_nothing_once_the_pull_request_is_closed() {
    play(BOTH, TEMPLATE, async |talk| {
        let lock = talk.hold_lock("app/dev-pr-1");
        talk.pass_quietly().await;
        let pull = open(talk, &[]).await;
        talk.close(pull).await;
        drop(lock);
        talk.wait(1).await;
        assert!(talk.outside.state().review_stacks.is_empty());
    });
}

#[test]
fn a_job_with_other_credentials_never_deploys_one() {
    play(&[Door::Action], TEMPLATE, async |talk| {
        let pull = talk.open(&[("app/dev/web", "2")]).await;
        talk.say(pull, "writer", "/pulumi review up").await;
        assert!(!talk.exists("app/dev-pr-1"));
    });
}

#[test]
fn with_no_template_the_command_says_so() {
    play(BOTH, "", async |talk| {
        let pull = talk.open(&[("app/dev/web", "2")]).await;
        talk.say(pull, "writer", "/pulumi review").await;
        has!(talk.last_comment(pull), "No stack here has review stacks");
    });
}
