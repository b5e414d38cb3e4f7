//! The task engine, in paused time.

use std::{sync::Mutex, time::Duration};

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use stackturn_tasks::{Failure, Handler, Next, Subject, Tasks};
use stackturn_tests::sim::{cluster::Cluster, world::Outside};
use tokio_util::sync::CancellationToken;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Inbox(String);

impl Subject for Inbox {
    type Message = char;

    fn key(&self) -> String {
        self.0.clone()
    }

    fn group(&self) -> String {
        String::new()
    }

    fn is_usually_new(&self) -> bool {
        false
    }
}

/// Panics at `!`, and notes what it has handled and what was dropped.
#[derive(Default)]
struct Fragile(Mutex<String>);

#[async_trait]
impl Handler<Inbox> for Fragile {
    async fn handle(&self, _: &Inbox, inbox: &[char]) -> Result<Next, Failure> {
        assert!(!inbox.contains(&'!'), "a handler's bug");
        self.0.lock().unwrap().extend(inbox);
        Ok(Next::Done)
    }

    async fn dropped(&self, _: &Inbox, message: &char) -> anyhow::Result<()> {
        self.0.lock().unwrap().push_str(&format!("[{message} dropped]"));
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn a_handlers_panic_ends_neither_the_server_nor_the_inbox() {
    let tasks = Tasks::new(Cluster::new(&Outside::new(0, &[], false, None)).store, Duration::from_secs(30));
    for message in "a!b".chars() {
        tasks.post(&Inbox("pull".into()), Some(message)).await.unwrap();
    }
    let handler = Fragile::default();
    let troubles = Inbox("chores".into());
    let never = CancellationToken::new();
    let ended = tokio::time::timeout(Duration::from_secs(600), tasks.work(&handler, &troubles, &never)).await;
    assert!(ended.is_err(), "it must still be working");
    assert_eq!(*handler.0.lock().unwrap(), "a[! dropped]b");
}
