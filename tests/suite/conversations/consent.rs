//! A person's yes covers exactly what that person was shown.

use stackturn_core::gates::Stance;
use stackturn_tests::{
    has, lacks,
    sim::conversation::{BOTH, Talk, config, play},
};

use super::{converse, review_stacks::said};

const GATED: &str = "{match: '*/*', deploy: both, require: [approved]}";

#[test]
fn an_approval_does_not_outlive_a_push_that_changes_the_stack() {
    converse!(BOTH, GATED, async |talk| {
        let pull = talk.open(&[("app/prod/web", "2")]).await;
        talk.review(pull, "lead", Stance::Approved).await;
        talk.push(pull, &[("app/prod/web", "3")]).await;
        talk.say(pull, "author", "/pulumi up").await;
        assert_eq!(talk.live("app/prod/web"), "1");
        has!(said(talk, pull), "`lead` approved `c000002`, but");
        talk.merge(pull, "author").await;
        assert_eq!(talk.live("app/prod/web"), "1");
    });
}

#[test]
fn an_approval_outlives_a_rebase_and_a_change_to_another_stack() {
    play(BOTH, GATED, async |talk| {
        let pull = talk.open(&[("app/prod/web", "2")]).await;
        talk.review(pull, "lead", Stance::Approved).await;
        let other = talk.open(&[("app/prod/cache", "1")]).await;
        talk.review(other, "lead", Stance::Approved).await;
        talk.merge(other, "writer").await;
        talk.step("it is rebased", vec![talk.outside.rebase(pull)]).await;
        talk.push(pull, &[("net/dev/vpc", "2")]).await;
        talk.say(pull, "author", "/pulumi up").await;
        assert_eq!([talk.live("app/prod/web"), talk.live("net/dev/vpc")], ["2", "1"]);
        talk.merge(pull, "author").await;
        assert_eq!(talk.live("net/dev/vpc"), "1");
        lacks!(talk.last_comment(pull), "`app/prod` was held", "`app/prod` | ✋");
    });
}

#[test]
fn an_approval_does_not_cover_a_later_change_to_the_gates() {
    play(BOTH, GATED, async |talk| {
        let pull = talk.open(&[("app/prod/web", "2")]).await;
        talk.review(pull, "lead", Stance::Approved).await;
        talk.push(pull, &[("stackturn.yaml", &config("{match: '*/*', deploy: both}"))]).await;
        talk.merge(pull, "author").await;
        assert_eq!(talk.live("app/prod/web"), "1");
    });
}

#[test]
fn a_stack_that_the_pull_request_does_not_change_needs_an_approval_of_what_was_shown() {
    converse!(BOTH, GATED, async |talk| {
        let pull = talk.open(&[("app/dev/web", "2")]).await;
        talk.review(pull, "lead", Stance::Approved).await;
        for _ in 0..2 {
            talk.say(pull, "author", "/pulumi destroy net/dev --confirm").await;
            assert_eq!(talk.live("net/dev/vpc"), "1");
        }
        talk.say(pull, "author", "/pulumi preview app/prod").await;
        talk.say(pull, "author", "/pulumi up app/prod").await;
        has!(talk.last_comment(pull), "approved it before this run was shown");
        talk.review(pull, "lead", Stance::Approved).await;
        talk.say(pull, "author", "/pulumi destroy net/dev --confirm").await;
        assert_eq!(talk.live("net/dev/vpc"), "");
    });
}

/// More than one comment can list.
pub fn many(prefix: &str) -> Vec<String> {
    (0..700).map(|number| format!("app/dev/{prefix}-{number:04}-{}", "x".repeat(60))).collect()
}

fn unlisted<'a>(talk: &Talk, pull: u64, paths: &'a [String]) -> Vec<&'a String> {
    let text = said(talk, pull);
    paths.iter().filter(|path| !text.contains(&format!("`{}`", &path["app/dev/".len()..]))).collect()
}

#[test]
fn every_resource_that_a_confirm_deletes_is_listed_in_some_comment() {
    play(BOTH, "{match: app/dev, deploy: both}", async |talk| {
        let tables = many("db");
        let with = |value| tables.iter().map(|path| (path.as_str(), value)).collect::<Vec<_>>();
        talk.push_main(&with("1")).await;
        let pull = talk.open(&with("")).await;
        assert_eq!(unlisted(talk, pull, &tables).len(), 0);
        talk.say(pull, "writer", "/pulumi up --confirm").await;
        assert_eq!(talk.live(&tables[699]), "");
    });
}

#[test]
fn every_finding_that_an_approver_accepts_is_listed_in_some_comment() {
    play(BOTH, "{match: app/dev, policy: {packs: [rules], approvers: [lead]}}", async |talk| {
        let buckets = many("bucket");
        let pull = talk.open(&buckets.iter().map(|path| (path.as_str(), "public")).collect::<Vec<_>>()).await;
        assert_eq!(unlisted(talk, pull, &buckets).len(), 0);
    });
}

#[test]
fn a_release_deploys_another_pull_requests_commit_only_if_it_names_it() {
    converse!(BOTH, "{match: app/prod, deploy: merge, require: [approved]}", async |talk| {
        let first = talk.open(&[("app/prod/web", "2")]).await;
        let second = talk.open(&[("app/prod/cache", "1")]).await;
        talk.merge(first, "writer").await;
        talk.merge(second, "writer").await;
        for _ in 0..2 {
            talk.say(first, "lead", "/pulumi up").await;
            assert_eq!(talk.live("app/prod/cache"), "");
        }
        let tip = talk.outside.state().git.main().clone();
        talk.say(first, "lead", &format!("/pulumi up --sha {}", tip.short())).await;
        assert_eq!(talk.live("app/prod/cache"), "1");
        has!(talk.last_comment(first), tip.short());
    });
}

#[test]
fn a_repair_stops_at_a_change_that_was_made_after_the_last_check() {
    converse!(BOTH, "{match: app/prod, deploy: merge, drift: {every: 6h}}", async |talk| {
        talk.push_main(&[("app/prod/web", "2")]).await;
        talk.tamper("app/prod/web", "7");
        talk.next_checks().await;
        talk.tamper("app/prod/web", "hotfix");
        let issue = talk.outside.state().github.issues[0].0.number;
        talk.say(issue, "writer", "/pulumi up").await;
        assert_eq!(talk.live("app/prod/web"), "hotfix");
        has!(talk.open_issues()[0], "hotfix");
        talk.say(issue, "writer", "/pulumi up").await;
        assert_eq!(talk.live("app/prod/web"), "2");
    });
}
