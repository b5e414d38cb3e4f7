//! Stacks that deploy on a tag.

use stackturn_core::{CommitSha, gates::Stance};
use stackturn_tests::{
    has,
    sim::conversation::{BOTH, Door, Talk, play},
};

use super::promotions::{merge_web, say_twice, stages};

const TAGGED: &str = "{match: app/prod, deploy: tag, tags: ['app-v*']}";

async fn merged(talk: &mut Talk, value: &str) -> CommitSha {
    merge_web(talk, value).await;
    talk.outside.state().git.main().clone()
}

async fn tag(talk: &mut Talk, name: &str, commit: &CommitSha) {
    talk.step(&format!("{name} is pushed"), vec![talk.outside.push_tag(name, commit)]).await;
}

#[test]
fn only_a_new_matching_tag_of_the_branch_deploys() {
    play(BOTH, TAGGED, async |talk| {
        let oldest = merged(talk, "2").await;
        let middle = merged(talk, "3").await;
        let newest = merged(talk, "4").await;
        let unmerged = talk.outside.head(talk.outside.open("main", &[("app/prod/web", "9")]));
        tag(talk, "other-v1", &middle).await;
        tag(talk, "app-v9", &unmerged).await;
        assert_eq!(talk.live("app/prod/web"), "1");
        tag(talk, "app-v2", &middle).await;
        assert_eq!(talk.live("app/prod/web"), "3");
        has!(stages(talk, 2), "✅ deployed");
        tag(talk, "app-v1", &oldest).await;
        tag(talk, "app-v1", &newest).await;
        talk.outside.state().git.tags.remove("app-v2");
        tag(talk, "app-v2", &newest).await;
        assert_eq!(talk.live("app/prod/web"), "3");
        tag(talk, "app-v3", &newest).await;
        assert_eq!(talk.live("app/prod/web"), "4");
    });
}

#[test]
fn a_tag_whose_changes_have_not_passed_the_gates_is_held_until_someone_promotes_it() {
    play(BOTH, &format!("{TAGGED}\n{{match: app/prod, require: [approved]}}"), async |talk| {
        let approved = talk.outside.open("main", &[("app/prod/web", "2")]);
        talk.outside.review(approved, "lead", Stance::Approved);
        talk.merge(approved, "author").await;
        let commit = talk.outside.state().git.main().clone();
        tag(talk, "app-v1", &commit).await;
        assert_eq!(talk.live("app/prod/web"), "2");
        let commit = merged(talk, "3").await;
        tag(talk, "app-v2", &commit).await;
        talk.wait(10).await;
        assert_eq!(talk.live("app/prod/web"), "2");
        has!(stages(talk, 2), "merged without an approval");
        say_twice(talk, 2, "/pulumi promote --confirm").await;
        assert_eq!(talk.live("app/prod/web"), "3");
    });
}

#[test]
fn a_tag_waits_out_a_freeze_unless_it_is_deleted_meanwhile() {
    let frozen = format!("{TAGGED}\n{{match: app/prod, freeze: [{{until: '2027-01-15T09:00', reason: the sale}}]}}");
    for (is_deleted, expected) in [(false, "2"), (true, "1")] {
        play(&[Door::Server], &frozen, async |talk| {
            let commit = merged(talk, "2").await;
            tag(talk, "app-v1", &commit).await;
            assert_eq!(talk.live("app/prod/web"), "1");
            talk.outside.state().git.tags.retain(|_, _| !is_deleted);
            talk.wait(60).await;
            assert_eq!(talk.live("app/prod/web"), expected);
        });
    }
}
