//! The operator's rules. `organisation/rules.rs` has the file that they come from.

use stackturn_core::{config::operator::OperatorRules, gates::Stance};
use stackturn_engine::db::audit::search::AuditFilter;
use stackturn_tests::{
    has,
    sim::conversation::{Door, Talk, play},
};

use super::converse;

async fn enforce(talk: &mut Talk, rule: &str) {
    let text = format!("repos: [{{match: 'acme/*', enforce: [{{match: '*/prod', {rule}}}]}}]");
    talk.server().set_operator_rules(OperatorRules::parse("rules.yaml", &text)).await.unwrap();
    talk.step(&format!("the operator enforces {rule}"), Vec::new()).await;
}

#[test]
fn a_repository_cannot_shed_what_is_enforced_and_the_refusal_says_whose_rule_it_is() {
    converse!(&[Door::Server], "{match: '*', require: [], guard: []}", async |talk| {
        enforce(talk, "require: [approved], allow: [lead]").await;
        let pull = talk.open(&[("app/prod/web", "2")]).await;
        for who in ["writer", "lead"] {
            talk.say(pull, who, "/pulumi up").await;
            has!(talk.last_comment(pull), "the operator's rule");
        }
        assert_eq!(talk.live("app/prod/web"), "1");
        talk.review(pull, "lead", Stance::Approved).await;
        talk.say(pull, "lead", "/pulumi up").await;
        assert_eq!(talk.live("app/prod/web"), "2");
    });
}

#[test]
fn a_new_rule_binds_a_run_that_waits_for_its_lock_and_one_that_waits_behind_it() {
    for (rule, says) in [
        ("require: [approved]", "the operator's rule"),
        ("allow: [lead]", "the operator's rule"),
        ("freeze: [{reason: an audit}]", "an audit, by the operator's rule"),
        ("role: [another]", "do not allow `deploy`"),
    ] {
        play(&[Door::Server], "{match: '*', role: {up: deploy}}", async |talk| {
            let pull = talk.open(&[("app/prod/web", "2")]).await;
            let lock = talk.hold_lock("app/prod");
            talk.say(pull, "writer", "/pulumi up").await;
            talk.say(pull, "writer", "/pulumi refresh").await;
            enforce(talk, rule).await;
            drop(lock);
            talk.wait(5).await;
            assert_eq!(talk.live("app/prod/web"), "1", "{rule}");
            let state = talk.outside.state();
            let endings = state.runs().into_iter().filter(|run| run.op().changes_state());
            let endings: Vec<_> = endings.map(|run| run.ending().unwrap().message.clone()).collect();
            assert_eq!(endings.len(), 2);
            for ending in endings {
                has!(ending, says);
            }
        });
    }
}

#[test]
fn a_merge_that_waits_in_the_operators_freeze_deploys_when_the_rule_goes() {
    play(&[Door::Server], "{match: '*', deploy: merge}", async |talk| {
        enforce(talk, "freeze: [{reason: an audit}]").await;
        let pull = talk.open(&[("app/prod/web", "2")]).await;
        talk.merge(pull, "lead").await;
        talk.wait(30).await;
        assert_eq!(talk.live("app/prod/web"), "1");
        enforce(talk, "guard: []").await;
        talk.wait(5).await;
        assert_eq!(talk.live("app/prod/web"), "2");
    });
}

#[test]
fn a_broken_file_leaves_the_last_rules_in_force_and_each_change_is_audited() {
    play(&[Door::Server], "", async |talk| {
        enforce(talk, "allow: [lead]").await;
        talk.server().set_operator_rules(OperatorRules::parse("rules.yaml", "repos: [")).await.unwrap();
        let pull = talk.open(&[("app/prod/web", "2")]).await;
        talk.say(pull, "writer", "/pulumi up").await;
        assert_eq!(talk.live("app/prod/web"), "1");
        enforce(talk, "allow: [writer]").await;
        talk.say(pull, "writer", "/pulumi up").await;
        assert_eq!(talk.live("app/prod/web"), "2");

        let filter: AuditFilter = serde_json::from_str(r#"{"action": "rules"}"#).unwrap();
        let entries = talk.server().records.search_audit(&filter).await.unwrap().entries;
        assert_eq!(entries.len(), 3);
        has!(entries[1].detail, "cannot be read");
        has!(entries[2].detail, "from none to version");
    });
}
