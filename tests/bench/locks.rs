//! The lock, the wrapper and watch mode.

use std::{
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use stackturn_lock::{Lock, dynamo::DynamoLocks};
use stackturn_tests::{
    RUNTIME,
    aws::Aws,
    process::{Run, Signal},
    sandbox::Sandbox,
};

use crate::{repeat, report, timed};

const UP: [&str; 5] = ["up", "-C", "app", "--yes", "--skip-preview"];

fn with_table() -> (Aws, Sandbox) {
    let mut sandbox = Sandbox::with_stack();
    let aws = Aws::start(&mut sandbox);
    sandbox.set("STACKTURN_LOCK_TABLE", "locks").stackturn(&["setup", "aws", "--lock-only"]).ok();
    (aws, sandbox)
}

/// Releases are spread evenly over each client's polling period.
pub fn handover() {
    let (aws, sandbox) = with_table();
    let lock = Lock {
        table: Arc::new(DynamoLocks::new(&aws.config, "locks")),
        id: "ours".into(),
        lease: Duration::from_secs(30),
    };
    let acquire = async || {
        lock.acquire(
            stackturn_pipeline::holder(None, String::new()),
            &SystemTime::now,
            Duration::from_secs(60),
            &Default::default(),
            &|_| (),
        )
        .await
        .unwrap()
    };
    repeat("release to next acquire", 21, |round| {
        RUNTIME.block_on(async {
            let first = acquire().await.hold(async |_| {
                tokio::time::sleep(Duration::from_millis(300 + 5 * round as u64)).await;
                Instant::now()
            });
            let (released, acquired) =
                tokio::join!(first, async { acquire().await.hold(async |_| Instant::now()).await });
            acquired - released
        })
    });
    repeat("the same with dynamodb-lock-client at 5 s", 5, |round| {
        let start = || {
            sandbox
                .old_lock("closed", "locks", &round.to_string(), 12)
                .env("RETRY_PERIOD_MS", "5000")
                .start(sandbox.dir.path())
        };
        let mut holder = start();
        holder.wait_for("acquired");
        let mut waiter = start();
        waiter.wait_for("trying");
        std::thread::sleep(Duration::from_millis(500 + 1000 * round as u64));
        holder.send_line("");
        timed(|| waiter.wait_for("acquired"))
    });
    sandbox.hold();
    let holder = sandbox.start(&UP);
    sandbox.provider_starts("first");
    let mut waiter = sandbox.start(&UP);
    waiter.wait_for("in line");
    holder.signal(Signal::SIGKILL);
    report("kill -9 to the next holder's check of the state, 30 s lease", vec![timed(|| waiter.wait())]);
}

pub fn wrapper() {
    let (_aws, sandbox) = with_table();
    sandbox.pulumi(&UP);
    let (bare, ours) = (0..5).map(|_| (timed(|| sandbox.pulumi(&UP)), timed(|| sandbox.stackturn(&UP).ok()))).unzip();
    report("pulumi up, no changes", bare);
    report("stackturn up, nothing to build, DynamoDB lock", ours);

    let mut watch = sandbox.start(&["watch", "-C", "app"]);
    repeat("watch: save to the start of its build", 3, |round| {
        let count = |text: &str| watch.output().matches(text).count();
        stackturn_tests::until("the update", || count("Updated") > round);
        sandbox.write(&stackturn_tests::sandbox::files([("app/notes.txt", &round.to_string())]));
        timed(|| stackturn_tests::until("the build", || count("Building.") > round + 1))
    });
    watch.send_line("quit");
    watch.wait();
}
