//! Signing a run in to its clouds with short-lived tokens.
//!
//! Variables cannot change under a running Pulumi, so each token is a file that we keep fresh. Its path is the same in
//! every run of the stack, because providers may store it in the state.

use std::{fmt, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use async_trait::async_trait;
use serde_json::{Value, json};
use stackturn_core::{
    Problem,
    config::{
        Settings,
        identity::{Azure, Gcp, Provider, PulumiCloud, Stage, Vault},
    },
    oidc::Grant,
    run::Ending,
    text::clip,
};
use stackturn_workspace::SECRET_PREFIX;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use crate::runner::Runner;

const AFTER_FAILURE: Duration = Duration::from_secs(5);
const FIRST_TRIES: usize = 12;

#[async_trait]
pub trait Issuer: Send + Sync {
    async fn grant(&self, providers: &[Provider]) -> Result<Grant>;
}

/// The run gets no tokens, because it may not go ahead.
#[derive(Debug)]
pub struct Refused(pub Ending);

impl fmt::Display for Refused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for Refused {}

struct Token {
    text: String,
    path: String,
}

/// Writes a new token for each provider, and says when to do so again.
async fn renew(runner: &Runner, issuer: &dyn Issuer, providers: &[Provider]) -> Result<(Vec<Token>, Duration)> {
    let (texts, life) = match issuer.grant(providers).await? {
        Grant::Tokens { tokens, life } => (tokens, life),
        Grant::Refused(ending) => bail!(Refused(ending)),
    };
    ensure!(texts.len() == providers.len(), "the stack's `identity` has changed");
    let mut tokens = Vec::new();
    for (provider, text) in providers.iter().zip(texts) {
        runner.mask(&text);
        let (path, _) = runner.scratch_file(&format!("{SECRET_PREFIX}oidc-{}", provider.key()), text.as_bytes())?;
        tokens.push(Token { text, path });
    }
    Ok((tokens, (life / 4).max(Duration::from_secs(1))))
}

/// It outlasts a restart of the server.
async fn first_tokens(runner: &Runner, issuer: &dyn Issuer, providers: &[Provider]) -> Result<(Vec<Token>, Duration)> {
    for _ in 1..FIRST_TRIES {
        match renew(runner, issuer, providers).await {
            Err(error) if !error.is::<Problem>() && !error.is::<Refused>() && !runner.cancel.is_cancelled() => {
                sleep(AFTER_FAILURE).await
            }
            result => return result,
        }
    }
    renew(runner, issuer, providers).await
}

/// Renewal goes on until the handle is dropped.
pub async fn sign_in(
    runner: &mut Runner,
    issuer: Arc<dyn Issuer>,
    settings: &Settings,
    stage: Stage,
    session: &str,
) -> Result<Option<AbortOnDropHandle<()>>> {
    let providers = settings.identity.providers(stage);
    if providers.is_empty() {
        return Ok(None);
    }
    let role = if stage == Stage::Preview { &settings.role.preview } else { &settings.role.up };
    if role.is_some() && matches!(providers[0], Provider::Aws(_)) {
        bail!(Problem::usage("this run has both a `role` and `identity.aws`", "Keep one of them in `stackturn.yaml`."));
    }
    let (tokens, mut pause) = first_tokens(runner, &*issuer, &providers).await?;
    let mut vault = None;
    for (provider, token) in providers.iter().zip(tokens) {
        match provider {
            Provider::Aws(aws) => use_aws(runner, &aws.role, session, &token),
            Provider::Gcp(gcp) => use_gcp(runner, gcp, &provider.audience(), &token)?,
            Provider::Azure(azure) => use_azure(runner, azure, &token),
            Provider::Vault(wanted) => vault = Some((wanted.clone(), use_vault(runner, wanted, &token).await?)),
            Provider::Pulumi(cloud) => {
                use_pulumi_cloud(runner, cloud, &provider.audience(), settings.timeout(), &token).await?
            }
            Provider::Audience(_) => set(runner, &[("STACKTURN_OIDC_TOKEN_FILE", &token.path)], &[]),
        }
    }
    let runner = runner.clone();
    Ok(Some(AbortOnDropHandle::new(tokio::spawn(async move {
        loop {
            sleep(pause).await;
            match renew(&runner, &*issuer, &providers).await {
                Ok((_, next)) => pause = next,
                // The check under the lock will end it, unless the gate opens again.
                Err(error) if error.is::<Refused>() => {}
                Err(error) => {
                    runner.say(&format!("warning: its tokens were not renewed: {error:#}"));
                    pause = AFTER_FAILURE;
                }
            }
            if let Some((vault, token)) = &vault
                && let Err(error) = ask_vault(vault, "token/renew-self", Some(token), json!({})).await
            {
                runner.say(&format!("warning: its Vault token was not renewed: {error:#}"));
            }
        }
    }))))
}

/// An SDK would prefer any of `rivals` to the token.
fn set(runner: &mut Runner, variables: &[(&str, &str)], rivals: &[&str]) {
    for name in rivals {
        runner.env.remove(*name);
    }
    runner.env.extend(variables.iter().map(|(name, value)| ((*name).to_owned(), (*value).to_owned())));
}

fn use_aws(runner: &mut Runner, role: &str, session: &str, token: &Token) {
    let session = format!("stackturn-{session}");
    let variables =
        [("AWS_ROLE_ARN", role), ("AWS_WEB_IDENTITY_TOKEN_FILE", &token.path), ("AWS_ROLE_SESSION_NAME", &session)];
    set(runner, &variables, &["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_PROFILE"]);
}

fn use_gcp(runner: &mut Runner, gcp: &Gcp, audience: &str, token: &Token) -> Result<()> {
    let mut account = json!({
        "type": "external_account",
        "audience": audience,
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": "https://sts.googleapis.com/v1/token",
        "credential_source": {"file": token.path},
    });
    if let Some(email) = &gcp.service_account {
        account["service_account_impersonation_url"] =
            format!("https://iamcredentials.googleapis.com/v1/projects/-/serviceAccounts/{email}:generateAccessToken")
                .into();
    }
    let (path, _) = runner.scratch_file("gcp-account.json", account.to_string().as_bytes())?;
    let rivals =
        ["GOOGLE_CREDENTIALS", "GOOGLE_CLOUD_KEYFILE_JSON", "GCLOUD_KEYFILE_JSON", "GOOGLE_OAUTH_ACCESS_TOKEN"];
    set(runner, &[("GOOGLE_APPLICATION_CREDENTIALS", &path)], &rivals);
    Ok(())
}

/// Providers read the `ARM_` variables, and Pulumi's own stores for state and keys the `AZURE_` ones.
fn use_azure(runner: &mut Runner, azure: &Azure, token: &Token) {
    let mut variables = vec![
        ("ARM_USE_OIDC", "true"),
        ("ARM_CLIENT_ID", &azure.client_id),
        ("ARM_TENANT_ID", &azure.tenant_id),
        ("ARM_OIDC_TOKEN_FILE_PATH", &token.path),
        ("AZURE_CLIENT_ID", &azure.client_id),
        ("AZURE_TENANT_ID", &azure.tenant_id),
        ("AZURE_FEDERATED_TOKEN_FILE", &token.path),
    ];
    variables.extend(azure.subscription_id.as_deref().map(|id| ("ARM_SUBSCRIPTION_ID", id)));
    set(runner, &variables, &["ARM_OIDC_TOKEN", "ARM_CLIENT_SECRET", "AZURE_CLIENT_SECRET"]);
}

fn client() -> Result<reqwest::Client> {
    Ok(reqwest::Client::builder().timeout(Duration::from_secs(30)).build()?)
}

async fn reply_to(request: reqwest::RequestBuilder, whose: &str) -> Result<Value> {
    let reply = request.send().await.with_context(|| format!("cannot reach {whose}"))?;
    let status = reply.status();
    let text = reply.text().await?;
    if !status.is_success() {
        let cause = format!("{whose} has refused the run's token: {}", clip(text.trim(), 300));
        bail!(Problem::new(cause, "`stackturn doctor` prints what it must trust."));
    }
    Ok(serde_json::from_str(&text)?)
}

async fn ask_vault(vault: &Vault, path: &str, token: Option<&str>, body: Value) -> Result<Value> {
    let mut request = client()?.post(format!("{}/v1/auth/{path}", vault.address.trim_end_matches('/'))).json(&body);
    if let Some(token) = token {
        request = request.header("X-Vault-Token", token);
    }
    reply_to(request, "Vault").await
}

/// Returns Vault's own token.
async fn use_vault(runner: &mut Runner, vault: &Vault, token: &Token) -> Result<String> {
    let login = format!("{}/login", vault.mount.as_deref().unwrap_or("jwt"));
    let reply = ask_vault(vault, &login, None, json!({"role": vault.role, "jwt": token.text})).await?;
    let granted = reply["auth"]["client_token"].as_str().context("Vault gave no token")?;
    runner.mask(granted);
    set(runner, &[("VAULT_ADDR", &vault.address), ("VAULT_TOKEN", granted)], &[]);
    Ok(granted.to_owned())
}

/// Pulumi reads its token only once, so that must last as long as the run may.
async fn use_pulumi_cloud(
    runner: &mut Runner,
    cloud: &PulumiCloud,
    audience: &str,
    timeout: Duration,
    token: &Token,
) -> Result<()> {
    let backend = runner.env.get("PULUMI_BACKEND_URL").filter(|url| url.starts_with("http"));
    let api = backend.map_or("https://api.pulumi.com", |url| url.trim_end_matches('/'));
    let kind = if cloud.team.is_some() { "team" } else { "organization" };
    let form = [
        ("audience", audience),
        ("grant_type", "urn:ietf:params:oauth:grant-type:token-exchange"),
        ("requested_token_type", &format!("urn:pulumi:token-type:access_token:{kind}")),
        ("scope", &cloud.team.as_ref().map(|team| format!("team:{team}")).unwrap_or_default()),
        ("subject_token_type", "urn:ietf:params:oauth:token-type:id_token"),
        ("subject_token", &token.text),
        ("expiration", &(timeout + runner.grace).as_secs().to_string()),
    ];
    let reply = reply_to(client()?.post(format!("{api}/api/oauth/token")).form(&form), "Pulumi Cloud").await?;
    let granted = reply["access_token"].as_str().context("Pulumi Cloud gave no token")?;
    runner.mask(granted);
    set(runner, &[("PULUMI_ACCESS_TOKEN", granted)], &[]);
    Ok(())
}
