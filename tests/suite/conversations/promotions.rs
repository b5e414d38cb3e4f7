//! Verification and promotion. `app/prod` is promoted from `app/dev`.

use stackturn_core::gates::Stance;
use stackturn_tests::{
    has, lacks,
    sim::conversation::{BOTH, Door, Talk, config, play},
};

use super::converse;

pub const DEV: &str = "{match: app/dev, deploy: merge, hooks: {verify: smoke}}";

pub fn chain(more: &str) -> String {
    format!("{DEV}\n{{match: app/prod, deploy: promote, promote: {{from: [dev]}}}}\n{{match: app/prod, {more}}}")
}

/// Merges a pull request with these edits. Its previews are left out of the transcript.
pub async fn merge(talk: &mut Talk, edits: &[(&str, &str)]) -> u64 {
    let pull = talk.outside.open("main", edits);
    talk.merge(pull, "lead").await;
    pull
}

/// The same value for `web` in both stacks.
pub async fn merge_web(talk: &mut Talk, value: &str) -> u64 {
    merge(talk, &[("app/dev/web", value), ("app/prod/web", value)]).await
}

pub async fn say_twice(talk: &mut Talk, pull: u64, line: &str) {
    talk.say(pull, "lead", line).await;
    talk.say(pull, "lead", line).await;
}

/// The comment that says which stacks the pull request has reached.
pub fn stages(talk: &Talk, pull: u64) -> String {
    let state = talk.outside.state();
    let found: Vec<_> =
        state.github.comments_on(pull).filter(|comment| comment.body.contains("this change is on")).collect();
    assert_eq!(found.len(), 1, "there is one such comment");
    found[0].body.clone()
}

/// The last comment that is not that one.
pub fn reply(talk: &Talk, pull: u64) -> String {
    let state = talk.outside.state();
    state
        .github
        .comments_on(pull)
        .filter(|comment| !comment.body.contains("this change is on"))
        .last()
        .unwrap()
        .body
        .clone()
}

#[test]
fn a_person_promotes_what_they_were_shown_once_it_has_soaked() {
    converse!(BOTH, &chain("promote: {soak: 30m}, allow: [lead]"), async |talk| {
        let pull = talk.open(&[("app/dev/web", "2"), ("app/prod/web", "2")]).await;
        talk.say(pull, "lead", "/pulumi up app/prod").await;
        talk.merge(pull, "lead").await;
        has!(stages(talk, pull), "✅ deployed and verified", "It must run on");
        talk.say(pull, "lead", "/pulumi promote").await;
        talk.wait(30).await;
        talk.say(pull, "writer", "/pulumi promote").await;
        talk.say(pull, "lead", "/pulumi promote").await;
        has!(reply(talk, pull), "which brings #\u{200b}1", "1 to update");
        assert_eq!(talk.live("app/prod/web"), "1");
        talk.say(pull, "lead", "/pulumi promote").await;
        assert_eq!(talk.live("app/prod/web"), "2");
        has!(stages(talk, pull), "on 2 of 2 stacks");
    });
}

#[test]
fn a_yes_does_not_cover_a_newer_commit() {
    play(BOTH, &chain("guard: []"), async |talk| {
        let first = merge_web(talk, "2").await;
        let shown = talk.outside.state().git.main().clone();
        talk.say(first, "lead", "/pulumi promote").await;
        merge_web(talk, "3").await;
        talk.say(first, "lead", "/pulumi promote").await;
        assert_eq!(talk.live("app/prod/web"), "1");
        say_twice(talk, first, &format!("/pulumi promote prod --sha {}", shown.short())).await;
        assert_eq!(talk.live("app/prod/web"), "2");
        say_twice(talk, first, "/pulumi promote prod").await;
        assert_eq!(talk.live("app/prod/web"), "3");
        talk.say(first, "lead", &format!("/pulumi promote prod --sha {}", shown.short())).await;
        has!(reply(talk, first), "To go back, use");
    });
}

#[test]
fn a_command_that_was_written_before_the_preview_deploys_nothing() {
    play(BOTH, &chain("guard: []"), async |talk| {
        let pull = merge_web(talk, "2").await;
        let early = talk.outside.comment(pull, "lead", "/pulumi promote --confirm");
        talk.pass_quietly().await;
        talk.say(pull, "lead", "/pulumi promote").await;
        talk.step("the early one arrives", vec![early]).await;
        has!(reply(talk, pull), "appeared after your comment");
        assert_eq!(talk.live("app/prod/web"), "1");
    });
}

#[test]
fn a_failed_verification_stops_the_chain_until_it_passes() {
    let rules = chain("promote: {auto: true}") + "\n{match: app/dev, notify: [{to: team, format: json, on: [failed]}]}";
    converse!(BOTH, &rules, async |talk| {
        let pull = merge_web(talk, "sick").await;
        has!(reply(talk, pull), "deployed, but verification failed");
        assert_eq!([talk.live("app/dev/web"), talk.live("app/prod/web")], ["sick", "1"]);
        has!(format!("{:?}", talk.outside.state().received["team"]), "verify_failed");
        talk.say(pull, "lead", "/pulumi promote").await;
        talk.tamper("app/dev/web", "well");
        let writes = talk.outside.state().writes["app/dev"];
        talk.say(pull, "lead", "/pulumi verify app/dev").await;
        assert_eq!(talk.outside.state().writes["app/dev"], writes);
        assert_eq!(talk.live("app/prod/web"), "sick");
    });
}

#[test]
fn a_replacement_that_no_from_stack_went_through_needs_confirm() {
    converse!(BOTH, &chain("promote: {auto: true}"), async |talk| {
        merge_web(talk, "key 1").await;
        assert_eq!(talk.live("app/prod/web"), "key 1");
        let pull = merge(talk, &[("app/prod/web", "key 2")]).await;
        has!(stages(talk, pull), "no earlier stage went through that");
        merge(talk, &[("net/dev/vpc", "2")]).await;
        say_twice(talk, pull, "/pulumi promote").await;
        assert_eq!(talk.live("app/prod/web"), "key 1");
        talk.say(pull, "lead", "/pulumi promote --confirm").await;
        assert_eq!(talk.live("app/prod/web"), "key 2");
    });
}

#[test]
fn waves_follow_each_other_and_a_failure_stops_the_later_ones() {
    let wave = |name: &str, from: &str| {
        format!(
            "{{match: 'app/{name}', deploy: promote, promote: {{from: [{from}], auto: true}}, hooks: {{verify: smoke}}}}"
        )
    };
    play(BOTH, &[DEV.into(), wave("eu-*", "dev"), wave("prod", "'eu-*'")].join("\n"), async |talk| {
        let edits =
            |a, b, rest| [("app/dev/web", rest), ("app/eu-1/web", a), ("app/eu-2/web", b), ("app/prod/web", rest)];
        merge(talk, &[&edits("2", "2", "2")[..], &[("app/eu-1", "app"), ("app/eu-2", "app")]].concat()).await;
        assert_eq!([talk.live("app/eu-2/web"), talk.live("app/prod/web")], ["2", "2"]);
        let pull = merge(talk, &edits("3", "sick", "3")).await;
        assert_eq!([talk.live("app/eu-1/web"), talk.live("app/prod/web")], ["3", "2"]);
        has!(stages(talk, pull), "Its verification has failed on `app/eu-2`");
    });
}

#[test]
fn a_soak_outlasts_a_restart_and_a_freeze_outlasts_the_soak() {
    let frozen = "promote: {auto: true, soak: 30m}, freeze: [{until: '2027-01-15T09:00', reason: the sale}]";
    play(BOTH, &chain(frozen), async |talk| {
        merge_web(talk, "2").await;
        talk.stop_servers();
        talk.wait(10).await;
        if talk.door == Door::Server {
            talk.start_servers(1);
        }
        talk.wait(30).await;
        assert_eq!(talk.live("app/prod/web"), "1");
        talk.wait(20).await;
        assert_eq!(talk.live("app/prod/web"), "2");
    });
}

#[test]
fn a_promotion_passes_the_gates_or_is_released() {
    converse!(BOTH, &chain("promote: {auto: true}, require: [approved], allow: [lead]"), async |talk| {
        let approved = talk.outside.open("main", &[("app/dev/web", "2"), ("app/prod/web", "2")]);
        talk.outside.review(approved, "lead", Stance::Approved);
        talk.merge(approved, "author").await;
        assert_eq!(talk.live("app/prod/web"), "2");
        let pull = merge_web(talk, "3").await;
        let unapproved = talk.outside.state().git.main().clone();
        say_twice(talk, pull, "/pulumi promote").await;
        assert_eq!(talk.live("app/prod/web"), "2");
        let has_run_for_prod = |talk: &Talk| {
            let state = talk.outside.state();
            let with_credentials =
                |run: &&stackturn_core::run::Run| talk.door == Door::Action || run.op().changes_state();
            state
                .job_runs
                .iter()
                .filter(with_credentials)
                .any(|run| run.stack.id.as_str() == "app/prod" && run.source.head == unapproved)
        };
        assert!(!has_run_for_prod(talk));
        talk.say(pull, "writer", "/pulumi promote --confirm").await;
        assert_eq!(talk.live("app/prod/web"), "2");
        say_twice(talk, pull, "/pulumi promote --confirm").await;
        assert!(has_run_for_prod(talk) && talk.live("app/prod/web") == "3");
    });
}

#[test]
fn an_unreviewed_change_cannot_shorten_the_soak_or_turn_auto_on() {
    play(BOTH, &chain("promote: {soak: 1d}, require: [approved]"), async |talk| {
        let pull = talk.outside.open("main", &[("app/dev/web", "2"), ("app/prod/web", "2")]);
        talk.outside.review(pull, "lead", Stance::Approved);
        talk.merge(pull, "author").await;
        talk.push_main(&[("stackturn.yaml", &config(&chain("promote: {auto: true}, require: [approved]")))]).await;
        talk.wait(10).await;
        say_twice(talk, pull, "/pulumi promote").await;
        assert_eq!(talk.live("app/prod/web"), "1");
    });
}

#[test]
fn the_token_cannot_go_round_a_promotion() {
    play(&[Door::Server], &chain("guard: []"), async |talk| {
        merge_web(talk, "sick").await;
        let tip = talk.outside.state().git.main().clone();
        talk.submit_up("app/prod", &tip).await;
        assert_eq!(talk.live("app/prod/web"), "1");
    });
}

#[test]
fn a_job_believes_no_verification_that_a_writer_has_made() {
    play(&[Door::Action], &chain("promote: {auto: true}"), async |talk| {
        let pull = merge_web(talk, "sick").await;
        {
            let github = &mut talk.outside.state().github;
            let mut forged = github.deployments.last().unwrap().clone();
            let entry = forged.payload.entry.as_mut().unwrap();
            entry.verification.as_mut().unwrap().verdict = stackturn_core::verification::Verdict::Passed;
            github.deployments.push(forged);
            github.deployment_times.push(*github.deployment_times.last().unwrap());
        }
        talk.wait(10).await;
        talk.workflow[0].record_key = None;
        talk.wait(10).await;
        say_twice(talk, pull, "/pulumi promote").await;
        assert_eq!(talk.live("app/prod/web"), "1");
        has!(reply(talk, pull), "record-key");
        lacks!(reply(talk, pull), "to update");
    });
}
