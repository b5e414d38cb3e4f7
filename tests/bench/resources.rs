//! The inventory with a million resources, on the embedded store.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use anyhow::Result;
use async_trait::async_trait;
use futures::StreamExt;
use stackturn_core::{StackRef, Timestamp, digest, outline::Resource, run::Repo};
use stackturn_engine::db::{
    Records,
    graph::{Knowledge, Node},
};
use stackturn_store::{Item, Range, Store, Table};
use stackturn_tests::{
    RUNTIME,
    sandbox::Sandbox,
    scene::{Scene, rules},
};

use crate::{repeat, server::cluster, timed};

const STACKS: usize = 2000;
const IN_A_STACK: usize = 500;

fn node(number: usize) -> Node {
    let stack =
        StackRef { id: format!("p{}/s{}", number / 4, number % 4).parse().unwrap(), dir: format!("p{}", number / 4) };
    Node::new(&Repo { url: format!("https://example.com/repo-{}", number / 100), github: None }, &stack)
}

/// Of thirty types, and one in a hundred thousand of another.
fn resource(number: usize) -> Resource {
    let kind = if number % 100_000 == 7 {
        "aws:rds/instance:Instance".into()
    } else {
        format!("aws:service{}/thing:Thing", number % 30)
    };
    let id = format!("arn:aws:service:eu-west-1:123456789012:{}", &digest([number.to_string()])[..20]);
    Resource { kind, name: format!("shop-backend-{number}"), id: Some(id), changed: Some(Timestamp(1_800_000_000_000)) }
}

pub fn search() {
    let mut scene = Scene::new(Sandbox::default());
    scene.begin(&rules(""));
    let engine = cluster(&scene).engine();
    let index = async |number: usize| {
        let resources: Vec<_> = (0..IN_A_STACK).map(|place| resource(number * IN_A_STACK + place)).collect();
        let node = node(number);
        engine.records.index_resources(&node, &resources).await.unwrap();
        engine.records.edit_node(&node.repo, &node.stack, |node| node.knowledge = Knowledge::Read).await.unwrap();
    };
    RUNTIME.block_on(futures::stream::iter(0..STACKS).for_each_concurrent(8, index));
    scene.serve();
    let by_id = format!("id={}", resource(777_777).id.unwrap());
    for (query, count) in [
        ("", 100),
        (by_id.as_str(), 1),
        ("type=aws:rds/*", 10),
        ("type=aws:service3/*", 100),
        ("name=shop-backend-777777", 1),
        ("name=*end-99999*", 11),
        ("name=*nowhere*", 0),
        ("stack=p499/*", 100),
    ] {
        repeat(&format!("GET /resources?{query}"), 5, |_| {
            timed(|| {
                let page = scene.api(&format!("/resources?{query}"));
                assert_eq!((page["resources"].as_array().unwrap().len(), page["next"].is_null()), (count, count < 100));
            })
        });
    }
}

struct Counting {
    table: Arc<dyn Table>,
    writes: AtomicUsize,
}

#[async_trait]
impl Table for Counting {
    async fn get(&self, partition: &str, key: &str) -> Result<Option<Item>> {
        self.table.get(partition, key).await
    }

    async fn swap(&self, partition: &str, key: &str, expected: Option<&str>, body: Option<&str>) -> Result<bool> {
        self.writes.fetch_add(1, Ordering::Relaxed);
        self.table.swap(partition, key, expected, body).await
    }

    async fn list(&self, partition: &str, range: Range<'_>) -> Result<Vec<Item>> {
        self.table.list(partition, range).await
    }
}

pub fn writes() {
    let store = Store::in_memory();
    let table = Arc::new(Counting { table: store.table.clone(), writes: AtomicUsize::new(0) });
    let records = Records { store: Store { table: table.clone(), ..store }, recall: None };
    let mut count = 0;
    for added in [10_000, 0, 1, 10, 100] {
        count += added;
        let resources: Vec<_> = (0..count).map(resource).collect();
        RUNTIME.block_on(records.index_resources(&node(0), &resources)).unwrap();
        println!("{added} more resources, {count} in all: {} writes", table.writes.swap(0, Ordering::Relaxed));
    }
}
