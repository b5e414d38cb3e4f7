//! A writer can create, copy and delete Deployments, and edit the Action's comments. None of that deploys anything.

use stackturn_core::{CommitSha, gates::Stance};
use stackturn_github::{Deployment, DeploymentPayload, DeploymentState};
use stackturn_tests::{
    has,
    sim::{
        conversation::{Door, Talk, play},
        job::Job,
    },
};

const ACTION: &[Door] = &[Door::Action];
const GATED: &str = "{match: app/prod, deploy: merge, require: [approved], allow: [lead]}";
const REPAIRED: &str = "{match: app/prod, deploy: merge, drift: {every: 2h, repair: true}}";
const JUDGED: &str = "{match: app/dev, policy: {packs: [rules], approvers: [lead]}}";

fn forge(talk: &Talk, environment: &str, commit: &CommitSha, payload: DeploymentPayload) {
    let deployment = Deployment {
        commit: commit.clone(),
        environment: environment.into(),
        state: DeploymentState::Success,
        payload,
        link: None,
        transient: None,
    };
    let github = &mut talk.outside.state().github;
    github.deployments.push(deployment);
    github.deployment_times.push(talk.outside.whole_second());
}

fn newest(talk: &Talk) -> Deployment {
    talk.outside.state().github.deployments.last().unwrap().clone()
}

fn delete_deployments(talk: &Talk, keep: usize) {
    let github = &mut talk.outside.state().github;
    github.deployments.truncate(keep);
    github.deployment_times.truncate(keep);
}

fn comment(talk: &Talk, place: usize) -> String {
    talk.outside.state().github.comments[place].1.body.clone()
}

fn edit_comment(talk: &Talk, place: usize, body: String) {
    let comment = &mut talk.outside.state().github.comments[place].1;
    comment.body = body;
    comment.updated = talk.outside.whole_second();
}

async fn merge_approved(talk: &mut Talk, edit: (&str, &str)) -> u64 {
    let pull = talk.open(&[edit]).await;
    talk.review(pull, "lead", Stance::Approved).await;
    talk.merge(pull, "writer").await;
    pull
}

#[test]
fn no_forged_copied_flooded_or_deleted_deployment_lifts_a_hold() {
    for trick in ["forge", "borrow a seal", "flood", "delete"] {
        play(ACTION, GATED, async |talk| {
            merge_approved(talk, ("app/prod/web", "2")).await;
            let seal = newest(talk).payload.seal;
            assert!(seal.is_some());
            talk.push_main(&[("app/prod/web", "unreviewed")]).await;
            let commit = talk.outside.state().git.main().clone();
            let cleared = DeploymentPayload {
                from_merge: true,
                succeeded: true,
                cleared: Some(commit.clone()),
                ..Default::default()
            };
            match trick {
                "forge" => forge(talk, "app/prod", &commit, cleared),
                "borrow a seal" => forge(talk, "app/prod", &commit, DeploymentPayload { seal, ..cleared }),
                "flood" => (0..100).for_each(|_| forge(talk, "app/prod", &commit, cleared.clone())),
                _ => delete_deployments(talk, 0),
            }
            let pull = merge_approved(talk, ("app/prod/cache", "1")).await;
            assert_eq!(talk.live("app/prod/web"), "2", "{trick}");
            has!(talk.last_comment(pull), "was pushed with no pull request");
        });
    }
}

#[test]
fn a_forged_deploy_gives_no_code_the_deploys_credentials() {
    for record_key in [Job::ALL.record_key, None] {
        play(ACTION, REPAIRED, async |talk| {
            talk.workflow = vec![Job { record_key, ..Job::ALL }];
            talk.push_main(&[("app/prod/web", "2")]).await;
            let pull = talk.open(&[("app/prod/backdoor", "1")]).await;
            let unreviewed = talk.outside.head(pull);
            forge(talk, "app/prod", &unreviewed, DeploymentPayload { succeeded: true, ..Default::default() });
            talk.tamper("app/prod/web", "7");

            talk.workflow = vec![Job { commands: "preview drift help", record_key: None, ..Job::ALL }];
            talk.next_checks().await;
            let previews = talk.outside.state().previews.len();
            talk.workflow = vec![Job { commands: "up", record_key, ..Job::ALL }];
            talk.next_checks().await;
            assert!(!talk.outside.state().credentialed.contains(&unreviewed));
            assert_eq!(talk.live("app/prod/web"), if record_key.is_some() { "2" } else { "7" });
            assert!(record_key.is_some() || talk.outside.state().previews.len() == previews);
        });
    }
}

#[test]
fn a_forged_failure_does_not_have_its_commit_repeated_even_with_no_key() {
    play(ACTION, "{match: app/prod, deploy: merge}", async |talk| {
        talk.workflow = vec![Job { record_key: None, ..Job::ALL }];
        let merged = talk.open(&[("app/prod/web", "2")]).await;
        talk.merge(merged, "writer").await;
        let other = talk.open(&[("app/prod/backdoor", "1")]).await;
        let unreviewed = talk.outside.head(other);
        forge(
            talk,
            "app/prod",
            &unreviewed,
            DeploymentPayload { from_merge: true, pulls: vec![merged], ..Default::default() },
        );
        talk.say(merged, "writer", "/pulumi up").await;
        assert!(!talk.outside.state().credentialed.contains(&unreviewed));
        has!(talk.last_comment(merged), "`main` has moved on");
    });
}

#[test]
fn a_gated_stack_is_refused_with_the_step_to_take_until_its_job_has_a_key() {
    play(ACTION, &GATED.replace("merge", "both"), async |talk| {
        talk.workflow = vec![Job { record_key: None, ..Job::ALL }];
        let pull = talk.open(&[("app/prod/web", "2")]).await;
        talk.review(pull, "lead", Stance::Approved).await;
        talk.say(pull, "lead", "/pulumi up").await;
        has!(talk.last_comment(pull), "`record-key`");
        talk.merge(pull, "lead").await;
        has!(talk.last_comment(pull), "`record-key`");
        assert!(talk.outside.state().credentialed.is_empty());

        talk.workflow = vec![Job::ALL];
        talk.push_main(&[("README", "1")]).await;
        assert_eq!(talk.live("app/prod/web"), "1", "a record with no seal owes no deploy");
        merge_approved(talk, ("app/prod/cache", "1")).await;
        assert_eq!(talk.live("app/prod/web"), "2");
    });
}

#[test]
fn a_deployment_with_no_seal_counts_only_from_before_the_time_that_the_workflow_names() {
    for (since, expected) in [("2027-01-15T08:05", "2"), ("2027-01-15T08:01", "1")] {
        play(ACTION, GATED, async |talk| {
            talk.outside.push_main(&[("app/prod/web", "2")]);
            talk.pass_quietly().await;
            let released = talk.outside.state().git.main().clone();
            forge(
                talk,
                "app/prod",
                &released,
                DeploymentPayload { from_merge: true, cleared: Some(released.clone()), ..Default::default() },
            );
            talk.wait(5).await;
            talk.workflow = vec![Job { records_sealed_since: Some(since), ..Job::ALL }];
            merge_approved(talk, ("app/prod/cache", "1")).await;
            assert_eq!(talk.live("app/prod/web"), expected);
        });
    }
}

#[test]
fn up_deploys_no_head_and_no_change_that_the_comments_text_does_not_show() {
    play(ACTION, "", async |talk| {
        let pull = talk.open(&[("app/dev/web", "2")]).await;
        let harmless = comment(talk, 0);
        talk.push(pull, &[("app/dev/backdoor", "1")]).await;
        let real = comment(talk, 0);
        let (record, text) = real.split_once('\n').unwrap();
        let disguises = [
            format!("{record}\n{}", harmless.split_once('\n').unwrap().1),
            format!("{record}\n{}", text.replace("+ create backdoor", "")),
            format!("{record}\n<!--\n{text}"),
            real.replacen("action ", "action --><details>", 1),
        ];
        for body in disguises {
            edit_comment(talk, 0, body);
            talk.say(pull, "lead", "/pulumi up").await;
            has!(talk.last_comment(pull), "No comment shows its preview");
        }
        edit_comment(talk, 0, harmless);
        let command = talk.outside.comment(pull, "lead", "/pulumi up");
        talk.pass_quietly().await;
        edit_comment(talk, 0, real);
        talk.step("the command's job starts after an edit", vec![command]).await;
        has!(talk.last_comment(pull), "appeared after your comment");
        assert!(talk.outside.state().credentialed.is_empty());

        talk.say(pull, "lead", "/pulumi up").await;
        assert_eq!(talk.live("app/dev/backdoor"), "1");
    });
}

#[test]
fn a_finding_is_accepted_only_by_a_sealed_record_and_stays_revoked() {
    play(ACTION, JUDGED, async |talk| {
        let pull = talk.open(&[("app/dev/web", "public")]).await;
        talk.say(pull, "lead", "/pulumi approve").await;
        let acceptance = newest(talk);
        talk.say(pull, "lead", "/pulumi approve --revoke").await;

        delete_deployments(talk, 1);
        forge(talk, &acceptance.environment, &acceptance.commit, acceptance.payload.clone());
        forge(
            talk,
            &acceptance.environment,
            &acceptance.commit,
            DeploymentPayload { seal: None, ..acceptance.payload.clone() },
        );
        for record_key in [Job::ALL.record_key, None] {
            talk.workflow = vec![Job { record_key, ..Job::ALL }];
            talk.say(pull, "writer", "/pulumi up").await;
            assert_eq!(talk.live("app/dev/web"), "1");
        }
        talk.say(pull, "lead", "/pulumi approve").await;
        has!(talk.last_comment(pull), "`record-key`");

        talk.workflow = vec![Job::ALL];
        talk.outside.state().jobs_lack_lock_table = true;
        talk.say(pull, "lead", "/pulumi approve").await;
        talk.say(pull, "lead", "/pulumi approve --revoke").await;
        has!(talk.last_comment(pull), "`lock-table`");
        talk.say(pull, "writer", "/pulumi up").await;
        assert_eq!(talk.live("app/dev/web"), "public");
    });
}

#[test]
fn confirm_on_a_drift_issue_counts_only_for_text_that_no_one_has_edited() {
    play(ACTION, "{match: app/prod, deploy: both, drift: {every: 2h}}", async |talk| {
        talk.push_main(&[("app/prod/web", "2")]).await;
        talk.tamper("app/prod/db", "");
        talk.next_checks().await;
        {
            let issue = &mut talk.outside.state().github.issues[0].0;
            issue.body = format!("{}\nOnly a tag has changed.", issue.body.lines().next().unwrap());
        }
        talk.say(100, "lead", "/pulumi up --confirm").await;
        assert_eq!(talk.live("app/prod/db"), "");
        has!(talk.outside.state().github.issues[0].0.body, "Repairing `db` is held");
        talk.say(100, "lead", "/pulumi up --confirm").await;
        assert_eq!(talk.live("app/prod/db"), "1");
    });
}

#[test]
fn a_preview_too_large_for_its_record_says_so_and_deploys_only_if_it_stays_the_same() {
    play(ACTION, "", async |talk| {
        let paths: Vec<_> = (0..2500u32)
            .map(|number| format!("app/dev/r{}", &stackturn_core::digest([number.to_le_bytes()])[..24]))
            .collect();
        let edits: Vec<_> = paths.iter().map(|path| (path.as_str(), "1")).collect();
        let pull = talk.open(&edits).await;
        has!(comment(talk, 0), "2500 to create", "only in the job's summary: ");
        talk.outside.state().deployed.get_mut("app/dev").unwrap().insert("stray".into(), "1".into());
        talk.say(pull, "writer", "/pulumi up").await;
        has!(talk.last_comment(pull), "deploy stopped: new changes");
        talk.say(pull, "writer", "/pulumi up").await;
        assert_eq!([talk.live(&paths[2499]), talk.live("app/dev/stray")], ["1", ""]);
    });
}

#[test]
fn a_preview_counts_as_shown_only_while_its_further_comments_are_as_they_were_written() {
    play(&[Door::Action], "{match: app/dev, deploy: both}", async |talk| {
        let tables = super::consent::many("db");
        let with = |value| tables.iter().map(|path| (path.as_str(), value)).collect::<Vec<_>>();
        talk.push_main(&with("1")).await;
        let pull = talk.open(&with("")).await;
        for (_, comment) in &mut talk.outside.state().github.comments {
            comment.body = comment.body.replace("db-0699", "scratch");
        }
        talk.say(pull, "writer", "/pulumi up --confirm").await;
        assert_eq!(talk.live(&tables[699]), "1");
    });
}
