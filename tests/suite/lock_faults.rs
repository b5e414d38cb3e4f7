//! One writer, whatever happens to the holder or to its way to the table. And recovery afterwards.

use std::time::{Duration, Instant};

use stackturn_tests::{
    aws::Aws,
    has, lacks,
    process::{Process, Run, Signal, is_alive},
    proxy::{Fate, Proxy},
    sandbox::Sandbox,
};

const UP: [&str; 5] = ["up", "-C", "app", "--yes", "--skip-preview"];
const THING: &str = "urn:pulumi:dev::app::pulumi-nodejs:dynamic/test:Thing::thing";

struct Setup {
    aws: Aws,
    /// Only the first holder goes through it.
    proxy: Proxy,
    sandbox: Sandbox,
}

impl Setup {
    fn new() -> Self {
        let mut sandbox = Sandbox::with_stack();
        let aws = Aws::start(&mut sandbox);
        sandbox
            .set("STACKTURN_LOCK_TABLE", "locks")
            .set("STACKTURN_LEASE", "8s")
            .stackturn(&["setup", "aws", "--lock-only"])
            .ok();
        Self { proxy: Proxy::start(&aws.url), aws, sandbox }
    }

    /// A holder in the middle of a create, and its provider's process id.
    fn holder(&self) -> (Process, u32) {
        self.sandbox.hold();
        let holder =
            self.sandbox.stackturn(&UP).env("AWS_ENDPOINT_URL", &self.proxy.url).start(self.sandbox.dir.path());
        (holder, self.sandbox.provider_starts("first"))
    }

    fn waiter(&self) -> Process {
        let mut waiter = self.sandbox.start(&UP);
        waiter.wait_for("place 1 in line");
        waiter
    }

    /// Watches the row, and asserts that `provider` is dead by the time that anyone else has it.
    fn dead_before_handover(&self, provider: u32) {
        let lease = || {
            let rows = self.aws.items("locks");
            let row = rows.iter().find(|row| row["id"].as_s().unwrap().starts_with("file:"))?;
            Some(
                serde_json::from_str::<serde_json::Value>(row["stackturn"].as_s().unwrap()).unwrap()["data"]["id"]
                    .clone(),
            )
        };
        let first = lease();
        assert!(first.is_some());
        stackturn_tests::until("the lock to change hands", || lease() != first);
        assert!(!is_alive(provider), "two writers");
    }
}

#[test]
fn after_kill_9_the_next_waiter_gets_the_lock_and_is_refused_until_recovery() {
    let setup = Setup::new();
    let (holder, provider) = setup.holder();
    let sandbox = &setup.sandbox;
    let mut waiter = setup.waiter();
    holder.signal(Signal::SIGKILL);
    setup.dead_before_handover(provider);
    has!(waiter.wait().exits(1), "an earlier update was interrupted", format!("creating {THING}"), "stackturn recover");
    sandbox.release();
    has!(sandbox.stackturn(&["preview", "-C", "app"]).ok().stderr, format!("creating {THING}"));

    let undecided = sandbox.stackturn(&["recover", "-C", "app"]).run().exits(1);
    has!(
        undecided.stdout,
        "A copy of the state is saved",
        "Pulumi's lock was cleared",
        "The state was refreshed",
        "Pulumi had begun to create",
        "--adopt URN=ID"
    );
    has!(
        std::fs::read_to_string(undecided.stdout.split('`').find(|name| name.ends_with(".json")).unwrap()).unwrap(),
        "pending_operations"
    );
    sandbox.stackturn(&UP).run().exits(1);
    has!(sandbox.stackturn(&["recover", "-C", "app", "--confirm"]).ok().stdout, "has forgotten 1 pending create");
    sandbox.stackturn(&UP).ok();
    has!(sandbox.stackturn(&["recover", "-C", "app"]).ok().stdout, "No operation was pending");
    assert_eq!(setup.aws.row_ids("locks"), Vec::<String>::new());
}

#[test]
#[ignore = "slow"]
fn a_frozen_holder_is_stopped_before_its_lease_ends_and_its_create_can_be_adopted() {
    let setup = Setup::new();
    let (mut holder, provider) = setup.holder();
    let sandbox = &setup.sandbox;
    let mut waiter = setup.waiter();
    holder.signal(Signal::SIGSTOP);
    setup.dead_before_handover(provider);
    waiter.wait().exits(1);
    sandbox.release();
    holder.signal(Signal::SIGCONT);
    has!(holder.wait(), "the lock was lost");

    has!(
        sandbox.stackturn(&["recover", "-C", "app", "--adopt", "urn:pulumi:dev::app::a:b:C::d=id"]).run().exits(1),
        "is not a pending create"
    );
    has!(
        sandbox.stackturn(&["recover", "-C", "app", "--adopt", &format!("{THING}=found-id")]).ok().stdout,
        "`found-id` was adopted"
    );
    has!(sandbox.stackturn(&UP).ok().stdout, "2 unchanged");
    assert_eq!(sandbox.journal().len(), 1, "it was created only once");
}

#[test]
#[ignore = "slow"]
fn a_table_that_hangs_or_is_unreachable_stops_pulumi_in_time() {
    for fate in [Fate::Hang, Fate::Drop] {
        let setup = Setup::new();
        let (mut holder, provider) = setup.holder();
        let _waiter = setup.waiter();
        setup.proxy.set(move |_| fate);
        setup.dead_before_handover(provider);
        has!(holder.wait(), "the lock was lost");
    }
}

#[test]
fn a_short_outage_and_lost_replies_disturb_nothing() {
    let setup = Setup::new();
    // Every write goes through, but only each fifth says so: more than the SDK's own retries can hide.
    let mut writes = 0;
    setup.proxy.set(move |call| {
        writes += usize::from(call.action == "dynamodb:PutItem");
        if call.action == "dynamodb:PutItem" && writes < 5 { Fate::LoseReply } else { Fate::Pass }
    });
    let (mut holder, provider) = setup.holder();
    let outage = Instant::now();
    setup.proxy.set(move |_| if outage.elapsed() < Duration::from_secs(2) { Fate::Drop } else { Fate::Pass });
    setup.sandbox.stackturn(&UP).args(["--lock-timeout", "10s"]).run().exits(75);
    assert!(is_alive(provider));
    setup.sandbox.release();
    lacks!(holder.wait().exits(0), "Waiting");
    assert_eq!(setup.aws.row_ids("locks"), Vec::<String>::new());
}

#[test]
#[ignore = "slow"]
fn a_clock_that_is_ten_minutes_off_takes_nothing_over() {
    let setup = Setup::new();
    let (mut holder, _) = setup.holder();
    let sandbox = &setup.sandbox;
    let waiters = ["+10m", "-10m"].map(|offset| {
        let mut skewed = sandbox.command(
            "faketime",
            &["-m", "--exclude-monotonic", "-f", offset, stackturn_tests::binary().to_str().unwrap()],
        );
        skewed.args(UP).args(["--lock-timeout", "10s"]).start(sandbox.dir.path())
    });
    for mut waiter in waiters {
        has!(waiter.wait().exits(75), "the lock is held by");
    }
    sandbox.release();
    holder.wait().exits(0);
}

#[test]
fn a_pulumi_lock_of_unknown_origin_is_cleared_only_with_confirm() {
    let sandbox = Sandbox::with_stack();
    let lock = r#"{"pid": 12, "username": "someone", "hostname": "elsewhere", "timestamp": "2026-01-01T00:00:00Z"}"#;
    stackturn_tests::sandbox::write_all(
        &sandbox.path("state"),
        &stackturn_tests::sandbox::files([(".pulumi/locks/organization/app/dev/a.json", lock)]),
    );
    has!(sandbox.stackturn(&["recover", "-C", "app"]).run().exits(1), "`someone` on `elsewhere`", "--confirm");
    has!(sandbox.stackturn(&["recover", "-C", "app", "--confirm"]).ok().stdout, "Pulumi's lock was cleared");
    sandbox.stackturn(&UP).ok();
}
