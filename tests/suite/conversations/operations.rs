//! The dashboard's actions obey the rules of the comments, and tell the pull request.

use std::time::Duration;

use stackturn_core::{
    StackRef,
    audit::{Action, Via},
    gates::Stance,
    health::Health,
    stack_record::StackRecord,
};
use stackturn_engine::db::audit::search::AuditFilter;
use stackturn_lock::Tables;
use stackturn_server::operations::{Answers, Kind, Operation, Operator, Performed, Target, perform};
use stackturn_tests::{
    has,
    sim::conversation::{Door, Talk, play},
};

use super::converse;

const SERVER: &[Door] = &[Door::Server];

pub async fn stack_record(talk: &Talk, stack: &str) -> StackRecord {
    let wanted = StackRef { id: stack.parse().unwrap(), dir: stack.split('/').next().unwrap().into() };
    let stack_records = talk.server().records.store.list::<StackRecord>("").await.unwrap();
    stack_records
        .into_iter()
        .map(|(_, stack_record)| stack_record)
        .find(|stack_record| stack_record.stack == wanted)
        .unwrap()
}

async fn health(talk: &Talk, stack: &str) -> Health {
    Health::of(&stack_record(talk, stack).await, Default::default())
}

/// Opens the action's page for `app/prod`, says yes, and returns `done` or why not.
async fn press(talk: &mut Talk, who: &str, kind: Kind, answers: Answers) -> String {
    let folder = tempfile::tempdir().unwrap();
    let tables = Tables::new(None, folder.path().join("locks.db"), Duration::from_secs(30));
    let server = talk.server();
    let target = Target {
        stack_record: StackRecord { lock: None, ..stack_record(talk, "app/prod").await },
        run: None,
        pull: Some(1),
    };
    let seen = Box::pin(Operation::load(&server, &tables, kind, target.clone())).await.map(|shown| shown.fingerprint());
    let mut answers = Answers { seen: seen.unwrap_or_default(), ..answers };
    let operator = if who == "token" { Operator::Token } else { Operator::Person(who.into()) };
    let mut result = Box::pin(perform(&server, &tables, &operator, kind, target.clone(), &answers)).await;
    if let Ok(Performed::Previewing(run)) = result {
        talk.step(&format!("{who} previews {kind:?}"), Vec::new()).await;
        answers.preview = Some(run);
        result = Box::pin(perform(&server, &tables, &operator, kind, target, &answers)).await;
    }
    let result = match result {
        Ok(Performed::Previewing(_)) => "previewing again".into(),
        Ok(Performed::Done(_)) => "done".into(),
        Ok(Performed::Refused(why)) => why,
        Err(error) => error.to_string(),
    };
    talk.step(&format!("{who} presses {kind:?}: {result}"), Vec::new()).await;
    result
}

fn yes() -> Answers {
    Answers::default()
}

fn confirmed() -> Answers {
    Answers { confirm: true, ..yes() }
}

#[test]
fn unlock_and_recover_obey_require_as_their_comments_do() {
    converse!(SERVER, "{match: app/prod, require: [approved]}", async |talk| {
        let pull = talk.open(&[("app/prod/web", "2")]).await;
        talk.review(pull, "lead", Stance::Approved).await;
        talk.say(pull, "writer", "/pulumi up").await;
        talk.review(pull, "lead", Stance::Dismissed).await;
        for kind in [Kind::Recover, Kind::Unlock] {
            has!(press(talk, "writer", kind, yes()).await, "The pull request needs an approval");
        }
        talk.review(pull, "lead", Stance::Approved).await;
        for kind in [Kind::Recover, Kind::Unlock] {
            assert_eq!(press(talk, "writer", kind, yes()).await, "done");
        }
        assert_eq!(health(talk, "app/prod").await, Health::Abandoned);

        let mut trail = talk.server().records.search_audit(&AuditFilter::default()).await.unwrap().entries;
        trail.retain(|entry| entry.via == Via::Dashboard);
        let actions: Vec<_> = trail.iter().rev().map(|entry| entry.action).collect();
        assert_eq!(actions, [Action::Refusal, Action::Refusal, Action::Change, Action::Unlock]);
    });
}

#[test]
fn a_recovery_is_judged_again_under_the_lock() {
    play(SERVER, "{match: app/prod, require: [approved]}", async |talk| {
        let pull = talk.open(&[("app/prod/web", "2")]).await;
        talk.review(pull, "lead", Stance::Approved).await;
        talk.say(pull, "writer", "/pulumi up").await;
        let lock = talk.hold_lock("app/prod");
        assert_eq!(press(talk, "writer", Kind::Recover, yes()).await, "done");
        talk.review(pull, "lead", Stance::ChangesRequested).await;
        drop(lock);
        talk.wait(1).await;
        has!(talk.last_comment(pull), "Nothing was changed. Changes were requested");
    });
}

#[test]
fn a_held_deploy_is_released_by_someone_allowed_who_confirms_the_loss() {
    converse!(SERVER, "{match: app/prod, deploy: merge, allow: [lead]}", async |talk| {
        let pull = talk.open(&[("app/prod/db", "")]).await;
        talk.merge(pull, "lead").await;
        assert_eq!(health(talk, "app/prod").await, Health::Held);
        has!(press(talk, "writer", Kind::Release, confirmed()).await, "not in its `allow` list");
        has!(press(talk, "lead", Kind::Release, yes()).await, "holds data");
        assert_eq!(talk.live("app/prod/db"), "1");
        assert_eq!(press(talk, "lead", Kind::Release, confirmed()).await, "done");
        assert_eq!((talk.live("app/prod/db").as_str(), health(talk, "app/prod").await), ("", Health::Deployed));
    });
}

#[test]
fn a_repair_obeys_allow_and_a_freeze_that_only_its_owner_lifts() {
    play(SERVER, "{match: app/prod, deploy: merge, allow: [lead, lead-2], drift: {every: 2h}}", async |talk| {
        let pull = talk.open(&[("app/prod/web", "2")]).await;
        talk.merge(pull, "lead").await;
        has!(press(talk, "lead", Kind::Repair, yes()).await, "No drift is known");
        talk.tamper("app/prod/web", "7");
        assert_eq!(press(talk, "writer", Kind::Check, yes()).await, "done");
        has!(press(talk, "writer", Kind::Repair, yes()).await, "`allow`");

        let incident = || Answers { reason: "incident 42".into(), ..yes() };
        has!(press(talk, "writer", Kind::Freeze, incident()).await, "`allow`");
        assert_eq!(press(talk, "lead", Kind::Freeze, incident()).await, "done");
        for who in ["lead", "token"] {
            has!(press(talk, who, Kind::Repair, yes()).await, "frozen until further notice (incident 42)");
        }
        has!(press(talk, "lead-2", Kind::Freeze, incident()).await, "a freeze of its own already");
        has!(press(talk, "lead-2", Kind::Unfreeze, yes()).await, "`lead` set this freeze");
        assert_eq!(press(talk, "lead", Kind::Unfreeze, yes()).await, "done");
        assert_eq!(press(talk, "token", Kind::Repair, yes()).await, "done");
        assert_eq!((talk.live("app/prod/web").as_str(), talk.open_issues().len()), ("2", 0));
    });
}

#[test]
fn a_review_stack_is_torn_down_by_a_writer() {
    converse!(SERVER, "{match: app/prod, review: {}}", async |talk| {
        talk.open(&[("app/prod/web", "2")]).await;
        has!(press(talk, "outsider", Kind::Teardown, yes()).await, "no write access");
        has!(press(talk, "writer", Kind::Forget, yes()).await, "Nothing of that review stack is left");
        assert!(talk.exists("app/prod-pr-1"));
        assert_eq!(press(talk, "writer", Kind::Teardown, yes()).await, "done");
        assert!(!talk.exists("app/prod-pr-1"));
    });
}

#[test]
fn a_stack_record_of_the_first_release_learns_from_its_runs_that_it_was_destroyed() {
    play(SERVER, "", async |talk| {
        let pull = talk.open(&[("net/dev/vpc", "2")]).await;
        talk.say(pull, "writer", "/pulumi up").await;
        talk.say(pull, "writer", "/pulumi destroy net/dev --confirm").await;
        assert_eq!(health(talk, "net/dev").await, Health::Destroyed);
        let old = stack_record(talk, "net/dev").await;
        let forget = |stack_record: &mut StackRecord| stack_record.troubles = None;
        talk.server().records.store.edit(&StackRecord::id(&old.repo, &old.stack), forget).await.unwrap();
        assert_eq!(health(talk, "net/dev").await, Health::Unknown);
        talk.push_main(&[("app/dev/web", "2")]).await;
        assert_eq!(health(talk, "net/dev").await, Health::Destroyed);
    });
}

#[test]
fn what_follows_from_a_button_is_recorded_under_whoever_pressed_it() {
    play(&[Door::Server], "{match: app/prod, deploy: both, review: {}}", async |talk| {
        let pull = talk.open(&[("app/prod/web", "2")]).await;
        talk.say(pull, "writer", "/pulumi up").await;
        assert_eq!(press(talk, "lead", Kind::Unlock, yes()).await, "done");
        assert_eq!(press(talk, "lead-2", Kind::Teardown, yes()).await, "done");
        let changes = super::audit::entries(talk, stackturn_core::audit::Action::Change).await;
        let who: Vec<_> = changes[2..]
            .iter()
            .map(|entry| format!("{:?} {} {:?}", entry.op.unwrap(), entry.actor, entry.via))
            .collect();
        assert_eq!(who, ["Up lead Dashboard", "Destroy lead-2 Dashboard"]);
    });
}
