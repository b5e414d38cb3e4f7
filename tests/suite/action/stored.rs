//! The Action's five records as version 0.2.0 wrote them, in `tests/stored/1-8d95936-action`: a preview's and a deploy's
//! comment, Deployments, the commit statuses' links, a drift issue and the comment of review stacks.
//!
//! `STORE_SAMPLE=FOLDER scripts/test action::stored` first writes a sample with the binary under test.

use std::path::Path;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use stackturn_core::{CommitSha, Timestamp};
use stackturn_github::{Comment, Deployment, DeploymentState, Issue, IssueText, Status};
use stackturn_tests::{
    has,
    process::Run,
    project_root,
    sandbox::files,
    sim::{
        conversation::{Door, Talk, play},
        job::Job,
    },
};

use super::{WORKFLOW_BOT, pull_event, scene, step_on_new_runner};
use crate::drift::tamper;

const RULES: [&str; 2] = [
    "{match: app/dev, deploy: both, create: true, review: {}, drift: {every: 1h}}",
    "{match: app/prod, deploy: merge, require: [approved]}",
];

/// #1 is open, has deployed `app/dev`, which has drifted since, and has a review stack. #2 was merged with no approval.
fn write_sample(to: &Path) {
    let scene = scene(&["dev", "prod"], &RULES.map(|rule| format!("  - {rule}\n")).concat());
    let job = |name: &str, event: Value, inputs: Value| step_on_new_runner(&scene, name, event, inputs).run();
    let main = scene.git(&["rev-parse", "main"]);
    let first = scene.open(&files([("app/more.js", include_str!("../../fixtures/drifting.js"))]));
    job("pull_request", pull_event(&scene, first), json!({})).exits(0);
    job("pull_request", pull_event(&scene, first), json!({"commands": "review"})).exits(0);
    job("issue_comment", scene.comment_payload(first, "writer", "/pulumi up app/dev"), json!({})).exits(0);
    tamper(&scene, "greeting", "goodbye");
    job("schedule", json!({}), json!({})).exits(0);
    let second = scene.open(&scene.resources("app", json!({"thing": 1})));
    job("push", scene.merge(second), json!({"stacks": "app/prod"})).exits(1);

    let commits = json!([main, scene.head(first), scene.git(&["rev-parse", "main"])]);
    let state = scene.github.state();
    let own = state.comments.iter().filter(|comment| comment.author == WORKFLOW_BOT);
    let comments: Vec<_> = own.map(|comment| json!({"on": comment.pull, "body": comment.body})).collect();
    let issues: Vec<_> =
        state.issues.iter().map(|issue| json!({"title": issue["title"], "body": issue["body"]})).collect();
    let sample = json!({"commits": commits, "comments": comments, "issues": issues, "deployments": state.deployments, "statuses": state.statuses});
    std::fs::create_dir_all(to).unwrap();
    std::fs::write(to.join("github.json"), format!("{sample:#}\n").replace(&scene.github.url, "https://github.test"))
        .unwrap();
}

/// Puts the sample on the simulation's GitHub, with that one's commits in the place of its own.
fn load(talk: &Talk, sample: &Value, commits: [&CommitSha; 3]) {
    let renamed = |text: &str| {
        let pairs = sample["commits"].as_array().unwrap().iter().zip(commits);
        pairs.fold(text.to_owned(), |text, (old, new)| text.replace(old.as_str().unwrap(), new.as_str()))
    };
    let body = |value: &Value| {
        let text = value["body"].as_str().unwrap();
        let encoded = text.split(' ').find(|word| word.starts_with("eyJ")).unwrap();
        let record = String::from_utf8(BASE64_STANDARD.decode(encoded).unwrap()).unwrap();
        renamed(&text.replace(encoded, &BASE64_STANDARD.encode(renamed(&record))))
    };
    let list = |name: &str| serde_json::from_str::<Vec<Value>>(&renamed(&sample[name].to_string())).unwrap();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let updated = Timestamp(talk.outside.now().0 - 60_000);
    let github = &mut talk.outside.state().github;
    for (id, comment) in list("comments").iter().enumerate() {
        github
            .comments
            .push((comment["on"].as_u64().unwrap(), Comment { id: id as u64, body: body(comment), updated }));
    }
    for issue in list("issues") {
        let written = IssueText { title: text(&issue["title"]), body: body(&issue), is_open: true };
        github.issues.push((Issue { number: 100, body: body(&issue), updated }, written));
    }
    for made in list("deployments") {
        github.deployments.push(Deployment {
            commit: text(&made["ref"]).parse().unwrap(),
            environment: text(&made["environment"]),
            state: DeploymentState::Success,
            payload: serde_json::from_value(made["payload"].clone()).unwrap(),
            link: None,
            transient: None,
        });
        github.deployment_times.push(updated);
    }
    for pair in list("statuses") {
        let state = serde_json::from_value(pair[1]["state"].clone()).unwrap();
        let status = Status { state, description: text(&pair[1]["description"]), link: text(&pair[1]["target_url"]) };
        github.statuses.entry(text(&pair[0]).parse().unwrap()).or_default().push(status);
    }
}

#[test]
fn the_comments_deployments_statuses_and_issue_of_the_released_action_open() {
    if let Some(to) = std::env::var_os("STORE_SAMPLE") {
        write_sample(&project_root().join(to));
    }
    let sample = std::fs::read(project_root().join("tests/stored/1-8d95936-action/github.json")).unwrap();
    let sample: Value = serde_json::from_slice(&sample).unwrap();
    play(&[Door::Action], &RULES.join("\n"), async |talk| {
        let main = talk.outside.state().git.main().clone();
        let first = talk.outside.open("main", &[("app/dev/web", "2"), ("app/prod/cache", "1")]);
        let second = talk.outside.open("main", &[("app/prod/web", "2")]);
        talk.outside.merge(second, "writer");
        let merge = talk.outside.state().git.main().clone();
        load(talk, &sample, [&main, &talk.outside.head(first), &merge]);
        talk.workflow = vec![Job { records_sealed_since: Some("2027-01-15T08:00"), ..Job::ALL }];

        talk.say(first, "writer", "/pulumi status").await;
        has!(talk.last_comment(first), "`app/dev` | ✅ deployed", "`app/prod` | ✅ previewed", "see drift issue #100");
        talk.say(first, "writer", "/pulumi up app/dev").await;
        has!(talk.last_comment(first), "No comment shows its preview");
        talk.say(first, "writer", "/pulumi preview app/dev").await;
        let head = talk.outside.head(first);
        let status = talk.outside.state().github.statuses[&head].last().unwrap().description.clone();
        assert_eq!(status, "3 stacks passed", "the links have the other stack and the review stack");

        talk.say(second, "lead", "/pulumi up").await;
        has!(talk.last_comment(second), "Pull request #2 was merged without an approval");
        talk.say(second, "lead", "/pulumi up").await;
        assert_eq!(talk.live("app/prod/web"), "2");

        talk.workflow.push(Job { commands: "review", ..Job::ALL });
        talk.close(first).await;
        let said = crate::conversations::review_stacks::said(talk, first);
        has!(said, "what it did to `app/dev` is still live. `main` is being deployed again");
        let trace = talk.outside.state().trace.join("\n");
        has!(trace, "destroy of app/dev-pr-1");
    });
}
