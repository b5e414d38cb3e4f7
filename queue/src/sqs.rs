//! One SQS queue for each pool, `PREFIX-POOL`, with its dead letters in `PREFIX-POOL-dead`.

use std::{collections::HashMap, time::Duration};

use anyhow::{Context, Result};
use async_trait::async_trait;
use aws_config::timeout::TimeoutConfig;
use aws_sdk_sqs::{Client, types::QueueAttributeName as Attribute};
use stackturn_core::Problem;
use tokio::sync::Mutex;

use crate::{Delivery, Depth, MAX_RECEIVES, Queue};

const LONGEST_POLL: Duration = Duration::from_secs(20);

pub struct SqsQueue {
    client: Client,
    /// With timeouts that outlast a long poll.
    poller: Client,
    prefix: String,
    urls: Mutex<HashMap<String, String>>,
}

impl SqsQueue {
    pub fn new(config: &aws_config::SdkConfig, prefix: &str) -> Self {
        let patient = TimeoutConfig::builder()
            .operation_attempt_timeout(LONGEST_POLL + Duration::from_secs(5))
            .operation_timeout(LONGEST_POLL * 2);
        let poller =
            Client::from_conf(aws_sdk_sqs::config::Builder::from(config).timeout_config(patient.build()).build());
        Self { client: Client::new(config), poller, prefix: prefix.to_owned(), urls: Mutex::default() }
    }

    pub fn names(&self, pool: &str) -> [String; 2] {
        [format!("{}-{pool}", self.prefix), format!("{}-{pool}-dead", self.prefix)]
    }

    /// Creates both of a pool's queues, or finishes an earlier try. True if the main one is new.
    pub async fn create(&self, pool: &str) -> Result<bool> {
        let [main, dead] = self.names(pool);
        let is_new = self.url(&main).await.is_err();
        for name in [&dead, &main] {
            if self.url(name).await.is_err() {
                let request =
                    self.client.create_queue().queue_name(name).attributes(Attribute::SqsManagedSseEnabled, "true");
                let request = request.attributes(Attribute::MessageRetentionPeriod, "1209600");
                request.send().await.with_context(|| format!("cannot create the SQS queue `{name}`"))?;
            }
        }
        let target = self.attribute(&dead, Attribute::QueueArn).await?;
        let policy = serde_json::json!({"deadLetterTargetArn": target, "maxReceiveCount": MAX_RECEIVES}).to_string();
        let request = self.client.set_queue_attributes().queue_url(self.url(&main).await?);
        request
            .attributes(Attribute::RedrivePolicy, policy)
            .send()
            .await
            .context("cannot set the dead-letter queue")?;
        Ok(is_new)
    }

    async fn url(&self, name: &str) -> Result<String> {
        if let Some(url) = self.urls.lock().await.get(name) {
            return Ok(url.clone());
        }
        let reply = match self.client.get_queue_url().queue_name(name).send().await {
            Err(error) if error.as_service_error().is_some_and(|error| error.is_queue_does_not_exist()) => {
                let hint = "Run `stackturn setup aws` with the same `STACKTURN_AWS_PREFIX` and `STACKTURN_POOLS`.";
                return Err(Problem::usage(format!("the SQS queue `{name}` does not exist"), hint).into());
            }
            other => other.with_context(|| format!("cannot find the SQS queue `{name}`"))?,
        };
        let url = reply.queue_url.context("SQS gave no queue URL")?;
        self.urls.lock().await.insert(name.to_owned(), url.clone());
        Ok(url)
    }

    async fn pool_url(&self, pool: &str) -> Result<String> {
        self.url(&self.names(pool)[0]).await
    }

    async fn attribute(&self, name: &str, attribute: Attribute) -> Result<String> {
        let request =
            self.client.get_queue_attributes().queue_url(self.url(name).await?).attribute_names(attribute.clone());
        let reply = request.send().await.with_context(|| format!("cannot read the SQS queue `{name}`"))?;
        reply.attributes.and_then(|mut all| all.remove(&attribute)).with_context(|| format!("SQS gave no {attribute}"))
    }
}

#[async_trait]
impl Queue for SqsQueue {
    async fn send(&self, pool: &str, body: &str) -> Result<()> {
        let request = self.client.send_message().queue_url(self.pool_url(pool).await?).message_body(body);
        request.send().await.map(drop).context("cannot send to SQS")
    }

    async fn receive(&self, pools: &[String], wait: Duration, hide: Duration) -> Result<Option<Delivery>> {
        // SQS waits on one queue at a time, so several take short turns.
        let wait = wait.min(if pools.len() == 1 { LONGEST_POLL } else { Duration::from_secs(1) });
        for pool in pools {
            let request = self.poller.receive_message().queue_url(self.pool_url(pool).await?).max_number_of_messages(1);
            let request =
                request.wait_time_seconds(wait.as_secs() as i32).visibility_timeout(hide.as_secs().max(1) as i32);
            if let Some(message) =
                request.send().await.context("cannot receive from SQS")?.messages.unwrap_or_default().pop()
            {
                let body = message.body.unwrap_or_default();
                let receipt = message.receipt_handle.unwrap_or_default();
                return Ok(Some(Delivery { pool: pool.clone(), body, receipt }));
            }
        }
        Ok(None)
    }

    async fn acknowledge(&self, delivery: &Delivery) -> Result<()> {
        let request = self.client.delete_message().queue_url(self.pool_url(&delivery.pool).await?);
        request.receipt_handle(&delivery.receipt).send().await.map(drop).context("cannot delete from SQS")
    }

    async fn depth(&self, pool: &str) -> Result<Depth> {
        let [main, dead] = self.names(pool);
        let count =
            async |name| anyhow::Ok(self.attribute(name, Attribute::ApproximateNumberOfMessages).await?.parse()?);
        Ok(Depth { waiting: count(&main).await?, dead: count(&dead).await? })
    }
}
