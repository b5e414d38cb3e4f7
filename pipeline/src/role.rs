//! An assumed AWS role for a run of any length.
//!
//! A session that a role assumes lasts an hour at most, and variables cannot change under a running Pulumi. So the
//! children get a `credential_process` that reads a file, and we keep that file fresh.

use std::time::Duration;

use anyhow::{Context, Result};
use aws_sdk_sts::{Client, primitives::DateTimeFormat};
use tokio_util::task::AbortOnDropHandle;

use crate::runner::Runner;

const FILE: &str = "secret-aws-credentials.json";
/// Soon enough that the file always has more than the 15 minutes at which SDKs look for new credentials.
const RENEW: Duration = Duration::from_secs(600);

/// Renewal goes on until the handle is dropped.
pub async fn assume(runner: &mut Runner, role: &str, session: &str) -> Result<AbortOnDropHandle<()>> {
    let config = stackturn_lock::aws::aws_config(None).await?;
    let client = Client::new(&config);
    let role = role.to_owned();
    let session = format!("stackturn-{session}");
    let path = renew(runner, &client, &role, &session).await?;
    let profile = format!("[default]\ncredential_process = cat \"{path}\"\n");
    let (profile, _) = runner.scratch_file("aws-config", profile.as_bytes())?;
    for name in [
        "AWS_ACCESS_KEY_ID",
        "AWS_SECRET_ACCESS_KEY",
        "AWS_SESSION_TOKEN",
        "AWS_PROFILE",
        "AWS_WEB_IDENTITY_TOKEN_FILE",
        "AWS_ROLE_ARN",
    ] {
        runner.env.remove(name);
    }
    runner.env.extend([("AWS_CONFIG_FILE".into(), profile), ("AWS_SDK_LOAD_CONFIG".into(), "1".into())]);
    runner.env.insert("AWS_SHARED_CREDENTIALS_FILE".into(), runner.scratch_file("aws-none", b"")?.0);
    runner.env.entry("AWS_REGION".into()).or_insert(config.region().map(ToString::to_string).unwrap_or_default());
    let runner = runner.clone();
    Ok(AbortOnDropHandle::new(tokio::spawn(async move {
        loop {
            tokio::time::sleep(RENEW).await;
            if let Err(error) = renew(&runner, &client, &role, &session).await {
                runner.say(&format!("warning: {error:#}"));
            }
        }
    })))
}

async fn renew(runner: &Runner, client: &Client, role: &str, session: &str) -> Result<String> {
    let reply = client.assume_role().role_arn(role).role_session_name(session).duration_seconds(3600).send().await;
    let reply = reply
        .with_context(|| format!("cannot assume the role `{role}`; its trust policy must name this worker's role"))?;
    let credentials = reply.credentials.context("STS gave no credentials")?;
    for secret in [&credentials.access_key_id, &credentials.secret_access_key, &credentials.session_token] {
        runner.mask(secret);
    }
    let file = serde_json::json!({
        "Version": 1,
        "AccessKeyId": credentials.access_key_id,
        "SecretAccessKey": credentials.secret_access_key,
        "SessionToken": credentials.session_token,
        "Expiration": credentials.expiration.fmt(DateTimeFormat::DateTime)?,
    });
    Ok(runner.scratch_file(FILE, file.to_string().as_bytes())?.0)
}
