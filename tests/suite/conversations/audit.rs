//! What the server's audit trail records, and how it is searched.

use stackturn_core::{
    Timestamp,
    audit::{Action, Entry, Via},
    gates::Stance,
};
use stackturn_engine::db::audit::search::AuditFilter;
use stackturn_server::freezes::{Unfreeze, freeze, unfreeze};
use stackturn_tests::sim::{
    api,
    conversation::{Door, Talk, play},
};

use super::freezes::incident;

/// Oldest first.
async fn trail(talk: &Talk) -> String {
    let mut lines = Vec::new();
    for entry in talk.server().records.search_audit(&AuditFilter::default()).await.unwrap().entries.iter().rev() {
        let mut fields = serde_json::to_value(entry).unwrap().as_object().unwrap().clone();
        fields.retain(|name, value| {
            let is_empty = matches!(value.to_string().as_str(), "null" | "[]" | "{}" | r#""""#);
            !is_empty && !matches!(name.as_str(), "id" | "at" | "run" | "commit" | "repo")
        });
        lines.push(serde_json::to_string(&fields).unwrap());
    }
    lines.join("\n")
}

#[test]
fn the_trail_says_who_did_what_and_who_let_them() {
    let rule = "{match: app/prod, deploy: both, allow: [lead, writer], require: [approved], \
        policy: {packs: [rules], approvers: [lead-2]}}";
    play(&[Door::Server], rule, async |talk| {
        let pull = talk.open(&[("app/prod/web", "public"), ("app/prod/db", "")]).await;
        talk.say(pull, "outsider", "/pulumi up").await;
        talk.say(pull, "writer", "/pulumi up").await;
        talk.review(pull, "lead", Stance::Approved).await;
        talk.say(pull, "lead-2", "/pulumi approve").await;
        let lock = talk.hold_lock("app/prod");
        talk.say(pull, "writer", "/pulumi refresh").await;
        talk.say(pull, "lead", "/pulumi cancel").await;
        drop(lock);
        talk.say(pull, "writer", "/pulumi up --confirm").await;
        freeze(&talk.server(), &incident(), &api()).await.unwrap();
        talk.pass_quietly().await;
        talk.say(pull, "writer", "/pulumi refresh").await;
        unfreeze(&talk.server(), &Unfreeze::default(), &api()).await.unwrap();
        talk.pass_quietly().await;
        talk.merge(pull, "writer").await;

        let unapproved = talk.open(&[("app/prod/other", "1")]).await;
        talk.merge(unapproved, "writer").await;
        talk.say(unapproved, "lead", "/pulumi up").await;
        let other = talk.open(&[("net/dev/vpc", "2")]).await;
        talk.say(other, "writer", "/pulumi up").await;
        talk.say(other, "writer", "/pulumi unlock").await;
        let before = trail(talk).await;
        insta::with_settings!({prepend_module_to_snapshot => false, omit_expression => true}, {
            insta::assert_snapshot!(before);
        });

        talk.stop_servers();
        talk.wait(1001 * 60).await;
        talk.start_servers(1);
        talk.wait(10).await;
        assert!(talk.outside.state().runs().iter().all(|run| run.is_upkeep()), "the runs have not expired");
        assert_eq!(trail(talk).await, before);
    });
}

#[test]
fn each_filter_finds_its_entries_page_by_page_and_reads_few_others() {
    play(&[Door::Server], "", async |talk| {
        let server = talk.server();
        talk.stop_servers();
        let start = Timestamp::read("2026-01-01").unwrap();
        for number in 0..3000 {
            let at = Timestamp(start.0 + number * 60_000);
            let mut entry = Entry::new(Action::Change, &number.to_string(), at, &format!("p{}", number % 7), Via::Api);
            entry.repo = Some(format!("acme/r{}", number % 11));
            entry.stack = Some(format!("a{}/s{}", number % 5, number % 6));
            entry.pulls = vec![number];
            entry.approved_by = Vec::from_iter((number == 4).then(|| "Lead".to_owned()));
            server.records.audit(&entry).await.unwrap();
        }
        type Wanted = fn(&u64) -> bool;
        let cases: [(&str, Wanted); 8] = [
            ("stack: a1/s2", |n| n % 5 == 1 && n % 6 == 2),
            ("stack: s2", |n| n % 6 == 2),
            ("stack: 'a1/*'", |n| n % 5 == 1),
            ("person: lead", |n| *n == 4),
            ("repo: ACME/r3", |n| n % 11 == 3),
            ("person: p1, since: '2026-01-01T01:00'", |n| n % 7 == 1 && *n >= 60),
            ("since: '2026-01-01T01:00', until: '2026-01-01T04:00'", |n| (60..240).contains(n)),
            ("person: nobody", |_| false),
        ];
        for (text, is_wanted) in cases {
            let mut filter: AuditFilter = stackturn_core::yaml::parse("filter", &format!("{{{text}}}")).unwrap();
            let listed_before = talk.outside.state().items_listed;
            let mut found = Vec::new();
            loop {
                let page = server.records.search_audit(&filter).await.unwrap();
                found.extend(page.entries.iter().map(|entry| entry.pulls[0]));
                filter.after = page.next;
                if filter.after.is_none() {
                    break;
                }
            }
            assert_eq!(found, (0..3000).rev().filter(is_wanted).collect::<Vec<_>>(), "{text}");
            let listed = talk.outside.state().items_listed - listed_before;
            assert!(listed <= found.len() + 120, "{text} has read {listed}");
        }
    });
}

pub async fn entries(talk: &Talk, action: Action) -> Vec<Entry> {
    let mut all = talk.server().records.search_audit(&AuditFilter::default()).await.unwrap().entries;
    all.retain(|entry| entry.action == action);
    all.reverse();
    all
}

#[test]
fn a_teardown_and_an_undo_are_recorded_under_whoever_caused_them() {
    play(&[Door::Server], "{match: app/dev, review: {}}\n{match: app/prod, deploy: both}", async |talk| {
        let pull = talk.open(&[("app/dev/retained", "1"), ("app/prod/web", "2")]).await;
        for (who, command) in [("writer", "up app/prod"), ("lead", "review down --confirm"), ("lead-2", "unlock")] {
            talk.say(pull, who, &format!("/pulumi {command}")).await;
        }
        talk.say(pull, "lead-3", "/pulumi review forget --confirm").await;
        talk.say(pull, "writer", "/pulumi up app/prod").await;
        talk.close(pull).await;
        let who = |entry: &Entry| format!("{} {} {:?}", entry.stack.as_ref().unwrap(), entry.actor, entry.via);
        assert_eq!(
            entries(talk, Action::Change).await.iter().map(who).collect::<Vec<_>>(),
            [
                "app/dev-pr-1 author Automatic",
                "app/prod writer Comment",
                "app/dev-pr-1 lead Comment",
                "app/prod lead-2 Comment",
                "app/prod writer Comment",
                "app/prod stackturn Automatic",
            ]
        );
        let asked: Vec<_> = entries(talk, Action::Teardown).await.iter().map(who).collect();
        assert_eq!(asked, ["app/dev-pr-1 lead Comment", "app/dev-pr-1 lead-3 Comment"]);
    });
}

#[test]
fn an_entry_names_the_approved_commit_and_what_was_overruled() {
    let rules = "{match: app/prod, require: [approved], after: [app/dev], \
        freeze: [{from: 2020-01-01, until: 2099-01-01, reason: audit, except: [lead]}]}";
    play(&[Door::Server], rules, async |talk| {
        let pull = talk.open(&[("app/dev/web", "fails after_up"), ("app/prod/web", "2")]).await;
        let approved = talk.outside.head(pull);
        talk.review(pull, "lead-2", Stance::Approved).await;
        talk.push(pull, &[("notes", "1")]).await;
        talk.say(pull, "lead", "/pulumi up").await;
        talk.say(pull, "lead", "/pulumi up app/prod --confirm").await;

        let changes = entries(talk, Action::Change).await;
        assert_eq!(changes.len(), 2, "a skipped run is no change");
        let entry = serde_json::to_value(&changes[1]).unwrap();
        assert_eq!(entry["approvals"], serde_json::json!([{"by": "lead-2", "commit": approved}]));
        assert_eq!(entry["overruled"], serde_json::json!(["after", "freeze"]));
        let dev = super::operations::stack_record(talk, "app/dev").await;
        assert_eq!(dev.last_deploy.unwrap().commit, talk.outside.head(pull), "Pulumi has deployed it");
    });
}

#[test]
fn every_accepted_finding_is_in_the_trail() {
    play(&[Door::Server], "{match: app/dev, policy: {packs: [rules], approvers: [lead]}}", async |talk| {
        let paths: Vec<_> = (0..400).map(|number| format!("app/dev/bucket-{number:03}")).collect();
        let pull = talk.open(&paths.iter().map(|path| (path.as_str(), "public")).collect::<Vec<_>>()).await;
        talk.say(pull, "lead", "/pulumi approve").await;
        let details: String =
            entries(talk, Action::PolicyApproval).await.into_iter().map(|entry| entry.detail).collect();
        assert_eq!(details.matches("`bucket-").count(), 400);
    });
}
