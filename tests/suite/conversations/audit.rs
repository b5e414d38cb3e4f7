//! What the server's audit trail records, and how it is searched.

use stackturn_core::{
    Timestamp,
    audit::{Action, Entry, Via},
    gates::Stance,
};
use stackturn_engine::db::audit::search::AuditFilter;
use stackturn_server::freezes::{Unfreeze, freeze, unfreeze};
use stackturn_tests::sim::conversation::{Door, Talk, play};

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
        freeze(&talk.server(), &incident(), stackturn_core::audit::Via::Api).await.unwrap();
        talk.pass_quietly().await;
        talk.say(pull, "writer", "/pulumi refresh").await;
        unfreeze(&talk.server(), &Unfreeze::default()).await.unwrap();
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
        assert!(talk.outside.state().runs().is_empty(), "the runs have not expired");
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
