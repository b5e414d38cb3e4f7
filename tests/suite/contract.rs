//! One contract for each trait, run against both back ends.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use stackturn_lock::{LockTable, Row, dynamo::DynamoLocks, sqlite::SqliteLocks};
use stackturn_queue::{Depth, MAX_RECEIVES, Queue, sqlite::SqliteQueue, sqs::SqsQueue};
use stackturn_store::{Blobs, Range, Table, dynamo::DynamoTable, files::FileBlobs, s3::S3Blobs, sqlite::SqliteTable};
use stackturn_tests::{RUNTIME, aws::Aws, sandbox::Sandbox};

async fn table(table: &dyn Table) {
    let stamp = async |key: &str| table.get("p", key).await.unwrap().map(|item| item.stamp);
    assert!(table.swap("p", "k", None, Some("one")).await.unwrap());
    assert!(!table.swap("p", "k", None, Some("two")).await.unwrap());
    let first = stamp("k").await;
    let racers = join_all((0..8).map(|_| table.swap("p", "k", first.as_deref(), Some("two")))).await;
    assert_eq!(racers.into_iter().filter(|won| *won.as_ref().unwrap()).count(), 1);
    assert!(!table.swap("p", "k", first.as_deref(), None).await.unwrap());
    assert_eq!(table.get("p", "k").await.unwrap().unwrap().body, "two");
    assert!(table.swap("p", "k", stamp("k").await.as_deref(), None).await.unwrap());
    assert!(table.swap("p", "k", None, Some("one")).await.unwrap());
    assert_ne!(stamp("k").await, first, "a record that is made again must not pass for the old one");

    // Together these are over DynamoDB's page of 1 MB.
    for key in ["b", "é", "a", "d", "c"] {
        table.swap("list", key, None, Some(&"x".repeat(300_000))).await.unwrap();
    }
    let keys = async |after, descending, limit| {
        table
            .list("list", Range { after, descending, limit })
            .await
            .unwrap()
            .into_iter()
            .map(|item| item.key)
            .collect::<String>()
    };
    assert_eq!(
        [
            keys(None, false, 9).await,
            keys(Some("a"), false, 2).await,
            keys(None, true, 4).await,
            keys(Some("c"), true, 9).await
        ],
        ["abcdé", "bc", "édcb", "ba"]
    );
}

async fn blobs(blobs: &dyn Blobs) {
    assert_eq!(blobs.get("a/missing").await.unwrap(), None);
    for path in ["a/2", "a/1", "a/deeper/3", "ab/4", "a/1"] {
        blobs.put(path, path.into()).await.unwrap();
    }
    assert_eq!(blobs.list("a").await.unwrap(), ["1", "2"]);
    assert_eq!(blobs.list_after("a", "1").await.unwrap(), ["2"]);
    blobs.delete_folder("a").await.unwrap();
    assert_eq!(
        (blobs.get("a/deeper/3").await.unwrap(), blobs.get("ab/4").await.unwrap()),
        (None, Some(b"ab/4".to_vec()))
    );
}

async fn queue(queue: &dyn Queue) {
    let receive = async |pool: &str, wait| {
        queue.receive(&[pool.to_owned()], Duration::from_secs(wait), Duration::from_secs(1)).await.unwrap()
    };
    queue.send("standard", "first").await.unwrap();
    assert!(receive("large", 0).await.is_none());
    assert_eq!(queue.depth("standard").await.unwrap(), Depth { waiting: 1, dead: 0 });
    queue.acknowledge(&receive("standard", 20).await.unwrap()).await.unwrap();
    queue.send("standard", "never acknowledged").await.unwrap();
    for _ in 0..MAX_RECEIVES {
        assert_eq!(receive("standard", 20).await.unwrap().body, "never acknowledged");
    }
    assert!(receive("standard", 3).await.is_none());
    assert_eq!(queue.depth("standard").await.unwrap(), Depth { waiting: 0, dead: 1 });
}

async fn locks(table: Arc<dyn LockTable>) {
    let row =
        |guid: u8| Row { owner: "someone".into(), guid: vec![guid; 4], body: Some("{}".into()), fail_open: false };
    let rows: Vec<_> = (0..8).map(row).collect();
    let racers = join_all(rows.iter().map(|row| table.swap("id", None, Some(row)))).await;
    assert_eq!(racers.into_iter().filter(|won| *won.as_ref().unwrap()).count(), 1);
    let held = table.get("id").await.unwrap().unwrap();
    assert!(!table.swap("id", Some(&[99]), None).await.unwrap());
    assert!(table.swap("id", Some(&held.guid), Some(&row(9))).await.unwrap());
    assert_eq!(table.scan().await.unwrap(), [("id".to_owned(), row(9))]);
    assert!(table.swap("id", Some(&[9; 4]), None).await.unwrap());
    assert!(!table.swap("id", Some(&[9; 4]), Some(&row(10))).await.unwrap(), "a renewal must not bring a row back");
    assert_eq!(table.get("id").await.unwrap(), None);
}

#[test]
fn embedded() {
    let sandbox = Sandbox::default();
    RUNTIME.block_on(async {
        table(&SqliteTable::open(&sandbox.path("store.db")).unwrap()).await;
        blobs(&FileBlobs(sandbox.path("blobs"))).await;
        queue(&SqliteQueue::open(&sandbox.path("queue.db")).unwrap()).await;
        locks(Arc::new(SqliteLocks::open(&sandbox.path("locks.db")).unwrap())).await;
    });
}

#[test]
fn aws() {
    let mut sandbox = Sandbox::default();
    sandbox.set("STACKTURN_POOLS", "standard=1G,large=2G");
    let aws = Aws::with_tables(&mut sandbox);
    RUNTIME.block_on(async {
        table(&DynamoTable::new(&aws.config, "acme-records")).await;
        blobs(&S3Blobs::new(&aws.config, "acme-data")).await;
        queue(&SqsQueue::new(&aws.config, "acme")).await;
        locks(Arc::new(DynamoLocks::new(&aws.config, "acme-locks"))).await;
    });
}
