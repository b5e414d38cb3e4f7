//! `stackturn setup aws`.

use anyhow::Result;
use stackturn_core::Problem;
use stackturn_lock::{aws::aws_config, dynamo::DynamoLocks};
use stackturn_project::local;
use stackturn_queue::sqs::SqsQueue;
use stackturn_store::{dynamo::DynamoTable, s3::S3Blobs};

use crate::{args::SetupAws, backend, terminal::print};

fn report(kind: &str, name: &str, created: bool) -> Result<()> {
    print(format_args!("{} {kind} {name}", if created { "created" } else { "found  " }))
}

pub async fn run(arguments: SetupAws) -> Result<u8> {
    let prefix = arguments.locking.aws_prefix.as_deref();
    let from_block = || local::find_project(None).ok()?.1.lock.map(|block| (block.table, Some(block.region)));
    let lock_table = arguments
        .locking
        .table()
        .map(|name| (name, None))
        .or_else(from_block)
        .filter(|_| arguments.lock_only || prefix.is_some());
    let Some((lock_table, region)) = lock_table else {
        let hint = if arguments.lock_only {
            "Add `--lock-table NAME`."
        } else {
            "Add `--aws-prefix NAME`. It also begins the bucket's name, so make it your own."
        };
        return Err(Problem::usage("there is no name for what to create", hint).into());
    };
    let config = aws_config(region.as_deref()).await?;
    report("table", &lock_table, DynamoLocks::new(&config, &lock_table).create().await?)?;
    let Some(prefix) = prefix.filter(|_| !arguments.lock_only) else { return Ok(0) };
    let table = backend::records_table(prefix);
    let bucket = backend::bucket(prefix);
    let queue = SqsQueue::new(&config, prefix);
    report("table", &table, DynamoTable::new(&config, &table).create().await?)?;
    report("bucket", &bucket, S3Blobs::new(&config, &bucket).create().await?)?;
    for pool in arguments.pools.pools.all() {
        report("queues", &queue.names(&pool.name).join(" and "), queue.create(&pool.name).await?)?;
    }
    Ok(0)
}
