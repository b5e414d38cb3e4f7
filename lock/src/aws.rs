//! The AWS settings that every client starts from.
//!
//! The timeouts are short, because a call that hangs must leave time for another before a lease ends. Long polls and
//! large uploads ask for more.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result};
use aws_config::{BehaviorVersion, Region, SdkConfig, timeout::TimeoutConfig};
use aws_sdk_dynamodb::config::{Credentials, ProvideCredentials};
use stackturn_core::Problem;

/// AWS's usual settings, with timeouts (the SDK has none) and a clear error where the region or credentials lack.
pub async fn aws_config(region: Option<&str>) -> Result<SdkConfig> {
    aws_config_with(region, &BTreeMap::new()).await
}

pub(crate) async fn aws_config_with(region: Option<&str>, variables: &BTreeMap<String, String>) -> Result<SdkConfig> {
    let timeouts = TimeoutConfig::builder()
        .connect_timeout(Duration::from_secs(3))
        .operation_attempt_timeout(Duration::from_secs(4))
        .operation_timeout(Duration::from_secs(9));
    let mut loader = aws_config::defaults(BehaviorVersion::latest()).timeout_config(timeouts.build());
    let variable = |name: &str| variables.get(name).map(String::as_str);
    if let Some((id, key)) = variable("AWS_ACCESS_KEY_ID").zip(variable("AWS_SECRET_ACCESS_KEY")) {
        loader = loader.credentials_provider(Credentials::new(
            id,
            key,
            variable("AWS_SESSION_TOKEN").map(Into::into),
            None,
            "given",
        ));
    }
    if let Some(url) = variable("AWS_ENDPOINT_URL") {
        loader = loader.endpoint_url(url);
    }
    if let Some(region) = region.or(variable("AWS_REGION")) {
        loader = loader.region(Region::new(region.to_owned()));
    }
    let config = loader.load().await;
    if config.region().is_none() {
        return Err(Problem::usage("no AWS region is set", "Set `AWS_REGION`, or a region in your AWS profile.").into());
    }
    if let Err(error) = config.credentials_provider().context("no AWS credentials")?.provide_credentials().await {
        let hint = "Set `AWS_PROFILE` (and run `aws sso login` if it uses SSO), or `AWS_ACCESS_KEY_ID` and `AWS_SECRET_ACCESS_KEY`.";
        return Err(Problem::usage(format!("found no AWS credentials: {error}"), hint).into());
    }
    Ok(config)
}
