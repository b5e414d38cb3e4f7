//! Blobs in an S3 bucket.

use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use aws_sdk_s3::{
    Client,
    config::{Builder, timeout::TimeoutConfig},
    types::{BucketLocationConstraint, CreateBucketConfiguration, PublicAccessBlockConfiguration},
};

use crate::Blobs;

/// The shared timeouts suit small calls. Uploads above this size, such as the parts of a Go cache, get longer ones.
const LARGE: usize = 1 << 20;

pub struct S3Blobs {
    client: Client,
    bucket: String,
}

impl S3Blobs {
    pub fn new(config: &aws_config::SdkConfig, bucket: &str) -> Self {
        // Endpoints other than AWS's rarely have a DNS name for each bucket.
        let config = Builder::from(config).force_path_style(config.endpoint_url().is_some());
        Self { client: Client::from_conf(config.build()), bucket: bucket.to_owned() }
    }

    /// Makes the bucket private. True if it is new.
    pub async fn create(&self) -> Result<bool> {
        let missing = match self.client.head_bucket().bucket(&self.bucket).send().await {
            Err(error) if error.as_service_error().is_some_and(|error| error.is_not_found()) => true,
            other => other.map(|_| false).with_context(|| self.failed("check"))?,
        };
        if missing {
            // S3 refuses its default region as a constraint.
            let region = self.client.config().region().map(AsRef::as_ref).filter(|region| *region != "us-east-1");
            let place = region.map(|region| {
                CreateBucketConfiguration::builder().location_constraint(BucketLocationConstraint::from(region)).build()
            });
            let request = self.client.create_bucket().bucket(&self.bucket).set_create_bucket_configuration(place);
            request.send().await.with_context(|| self.failed("create"))?;
        }
        let private = PublicAccessBlockConfiguration::builder().block_public_acls(true).ignore_public_acls(true);
        let private = private.block_public_policy(true).restrict_public_buckets(true).build();
        let request =
            self.client.put_public_access_block().bucket(&self.bucket).public_access_block_configuration(private);
        request.send().await.with_context(|| self.failed("restrict"))?;
        Ok(missing)
    }

    fn failed(&self, action: &str) -> String {
        format!("cannot {action} the S3 bucket `{}`", self.bucket)
    }

    /// The paths below `folder`, without it, that sort after `after`.
    async fn walk(&self, folder: &str, after: &str) -> Result<Vec<String>> {
        let prefix = format!("{folder}/");
        let request = self.client.list_objects_v2().bucket(&self.bucket).prefix(&prefix);
        let mut pages = request.start_after(format!("{prefix}{after}")).into_paginator().send();
        let mut paths = Vec::new();
        while let Some(page) = pages.try_next().await.with_context(|| self.failed("list"))? {
            paths.extend(
                page.contents().iter().filter_map(|object| Some(object.key()?.strip_prefix(&prefix)?.to_owned())),
            );
        }
        Ok(paths)
    }
}

#[async_trait]
impl Blobs for S3Blobs {
    async fn put(&self, path: &str, bytes: Vec<u8>) -> Result<()> {
        let is_large = bytes.len() > LARGE;
        let mut request = self.client.put_object().bucket(&self.bucket).key(path).body(bytes.into()).customize();
        if is_large {
            let patient = TimeoutConfig::builder()
                .operation_attempt_timeout(Duration::from_secs(60))
                .operation_timeout(Duration::from_secs(150));
            request = request.config_override(Builder::default().timeout_config(patient.build()));
        }
        request.send().await.map(drop).with_context(|| self.failed("write to"))
    }

    async fn get(&self, path: &str) -> Result<Option<Vec<u8>>> {
        match self.client.get_object().bucket(&self.bucket).key(path).send().await {
            Err(error) if error.as_service_error().is_some_and(|error| error.is_no_such_key()) => Ok(None),
            other => Ok(Some(other.with_context(|| self.failed("read"))?.body.collect().await?.to_vec())),
        }
    }

    async fn list(&self, folder: &str) -> Result<Vec<String>> {
        self.list_after(folder, "").await
    }

    async fn list_after(&self, folder: &str, after: &str) -> Result<Vec<String>> {
        Ok(self.walk(folder, after).await?.into_iter().filter(|name| !name.contains('/')).collect())
    }

    async fn delete_folder(&self, folder: &str) -> Result<()> {
        for path in self.walk(folder, "").await? {
            let request = self.client.delete_object().bucket(&self.bucket).key(format!("{folder}/{path}"));
            request.send().await.with_context(|| self.failed("delete from"))?;
        }
        Ok(())
    }
}
