//! Reading the file that `STACKTURN_RULES` names, and reading it again while the server runs.

use std::sync::Arc;

use anyhow::{Context, Result};
use stackturn_core::{Problem, config::operator::OperatorRules, yaml::decode_text};
use stackturn_engine::Engine;
use stackturn_lock::aws::aws_config;
use stackturn_store::{Blobs, s3::S3Blobs};

pub struct RulesFile {
    name: String,
    /// For `s3://BUCKET/KEY`: the bucket and the key.
    object: Option<(S3Blobs, String)>,
}

impl RulesFile {
    /// `None` for no name, or an empty one.
    pub async fn named(name: Option<&String>) -> Result<Option<Self>> {
        let Some(name) = name.filter(|name| !name.is_empty()) else { return Ok(None) };
        let mut object = None;
        if let Some((bucket, key)) = name.strip_prefix("s3://").and_then(|rest| rest.split_once('/')) {
            object = Some((S3Blobs::new(&aws_config(None).await?, bucket), key.to_owned()));
        }
        Ok(Some(Self { name: name.clone(), object }))
    }

    async fn bytes(&self) -> Result<Vec<u8>> {
        match &self.object {
            Some((bucket, key)) => bucket.get(key).await?.context("there is no such object"),
            None => Ok(tokio::fs::read(&self.name).await?),
        }
    }

    pub async fn read(&self) -> Result<OperatorRules, Problem> {
        let unreadable =
            |error| Problem::usage(format!("cannot read `{}`: {error}", self.name), "Check `STACKTURN_RULES`.");
        OperatorRules::parse(&self.name, &decode_text(&self.bytes().await.map_err(unreadable)?))
    }

    /// It never ends. A change counts once two readings agree, so that a file which is half written never does.
    pub async fn watch(self, engine: Arc<Engine>) {
        let mark = |read: &Result<OperatorRules, Problem>| {
            read.as_ref().map(|rules| rules.version.clone()).map_err(Problem::sentence)
        };
        let mut told = Ok(engine.operator_rules().rules.version.clone());
        let mut last = told.clone();
        loop {
            tokio::time::sleep(engine.settings.lease / 6).await;
            let read = self.read().await;
            let present = mark(&read);
            if std::mem::replace(&mut last, present.clone()) != present || present == told {
                continue;
            }
            match &present {
                Ok(_) => tracing::info!("the operator's new rules are in force"),
                Err(why) => tracing::error!("the operator's last good rules stay in force: {why}"),
            }
            match engine.set_operator_rules(read).await {
                Ok(()) => told = present,
                Err(error) => tracing::warn!("{error:#}"),
            }
        }
    }
}

/// Those of the file, or none.
pub async fn read(file: Option<&RulesFile>) -> Result<OperatorRules, Problem> {
    match file {
        Some(file) => file.read().await,
        None => Ok(OperatorRules::default()),
    }
}
