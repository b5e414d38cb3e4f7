//! What only the Action has: several jobs for one event.

use stackturn_tests::sim::{
    conversation::{Door, play},
    job::Job,
};

use super::converse;

const ACTION: &[Door] = &[Door::Action];
const BY_COMMENT: &str = "{match: '*/*', deploy: comment}";

fn matrix(stacks: &[&'static str]) -> Vec<Job> {
    stacks.iter().map(|stacks| Job { stacks, ..Job::default() }).collect()
}

#[test]
fn each_command_is_answered_by_one_job() {
    converse!(ACTION, BY_COMMENT, async |talk| {
        let pull = talk.open(&[("app/dev/web", "2")]).await;
        talk.workflow = ["preview status help", "up refresh"].map(|commands| Job { commands, ..Job::default() }).into();
        for line in ["/pulumi preview", "/pulumi dpeloy", "/pulumi cancel", "/pulumi help", "/pulumi up"] {
            talk.say(pull, "writer", line).await;
        }
        assert_eq!(talk.outside.state().github.comments.len(), 6);
    });
}

#[test]
fn a_deploys_job_does_not_preview_the_stacks_that_read_it() {
    converse!(ACTION, BY_COMMENT, async |talk| {
        let pull = talk.open(&[("net/dev/output", "7"), ("app/dev/web", "$net/dev")]).await;
        talk.workflow[0].commands = "up";
        talk.say(pull, "writer", "/pulumi up net/dev").await;
        assert!(!talk.is_green(pull));
    });
}

#[test]
fn the_status_is_green_only_when_every_job_of_a_matrix_has_passed() {
    play(ACTION, BY_COMMENT, async |talk| {
        let edits = [("app/dev/web", "2"), ("app/prod/web", "2"), ("net/dev", "moved")];
        talk.workflow = matrix(&["app/dev", "app/prod"]);
        let pull = talk.open(&edits).await;
        assert!(!talk.is_green(pull), "no job has seen to net/dev");
        talk.workflow = matrix(&["app/dev", "app/prod", "net/dev"]);
        talk.push(pull, &[]).await;
        assert!(talk.is_green(pull), "the three jobs ended at the same moment");
        talk.push(pull, &[("app/dev/web", "broken")]).await;
        assert!(!talk.is_green(pull));
    });
}

#[test]
fn a_job_does_not_deploy_ahead_of_another_that_it_comes_after() {
    converse!(ACTION, "{match: '*/*', deploy: merge}\n{match: app/dev, after: [net/dev]}", async |talk| {
        let push = talk.outside.push_main(&[("net/dev/vpc", "2"), ("app/dev/web", "2")]);
        for (stacks, expected) in [("app/dev", "1"), ("net/dev", "1"), ("app/dev", "2")] {
            talk.workflow = matrix(&[stacks]);
            talk.step(&format!("the job of {stacks} runs"), vec![push.clone()]).await;
            assert_eq!(talk.live("app/dev/web"), expected);
        }
    });
}

#[test]
fn a_merge_deploys_in_the_order_of_a_reference_that_it_adds() {
    play(ACTION, "{match: '*/*', deploy: merge}", async |talk| {
        talk.outside.push_main(&[("net/dev/output", "1")]);
        talk.outside.state().deployed.get_mut("net/dev").unwrap().insert("output".into(), "1".into());
        let pull = talk.open(&[("net/dev/output", "7"), ("app/dev/web", "$net/dev")]).await;
        talk.merge(pull, "writer").await;
        assert_eq!(talk.live("app/dev/web"), "7");
    });
}

#[test]
fn running_a_job_again_needs_the_same_rights_as_its_command() {
    converse!(ACTION, "{match: '*/*', allow: [lead]}", async |talk| {
        let pull = talk.open(&[("app/dev/web", "2")]).await;
        talk.workflow[0].rerun_by = Some("writer");
        talk.say(pull, "lead", "/pulumi up").await;
        assert_eq!(talk.live("app/dev/web"), "1");
    });
}

#[test]
fn a_failed_preview_of_dependabots_says_why_it_may_have_failed() {
    converse!(ACTION, BY_COMMENT, async |talk| {
        talk.open_as(&[("app/dev/web", "broken")], |pull| pull.author = "dependabot[bot]".into()).await;
    });
}
