//! A stack's backend, variables, secrets and role.

use anyhow::Result;
use stackturn_core::{
    Problem,
    config::{Only, SecretRef, Settings},
    redact::{MIN_LENGTH, credentials_in},
    run::{Op, Repo},
};
use stackturn_workspace::SECRET_PREFIX;
use tokio_util::task::AbortOnDropHandle;

use crate::{role, runner::Runner, secrets::Secrets};

/// The fields are those of [`super::Preparation`].
pub struct Credentials<'a> {
    pub op: Op,
    pub settings: &'a Settings,
    pub secrets: Option<(&'a Secrets, &'a Repo)>,
    pub session: &'a str,
}

impl Credentials<'_> {
    /// The handle keeps the role's credentials fresh.
    pub async fn give_to(&self, runner: &mut Runner) -> Result<Option<AbortOnDropHandle<()>>> {
        let settings = self.settings;
        runner.env.extend(settings.backend.iter().map(|url| ("PULUMI_BACKEND_URL".into(), url.clone())));
        runner.env.extend(settings.env.clone());
        self.add_secrets(runner).await?;
        let role = if self.op.has_deploy_credentials() { &settings.role.up } else { &settings.role.preview };
        match role {
            Some(arn) => Ok(Some(role::assume(runner, arn, self.session).await?)),
            None => Ok(None),
        }
    }

    /// Masks the `only: up` secrets in a run that does not get them, since a deploy may have put them into the state.
    /// Call it before [`Self::give_to`]. False if one cannot be read here.
    pub(super) async fn mask_withheld(&self, runner: &Runner) -> bool {
        if self.op.has_deploy_credentials() {
            return true;
        }
        let mut has_all = true;
        for (variable, wanted) in self.settings.secrets.iter().filter(|(_, wanted)| wanted.only == Some(Only::Up)) {
            match self.read(variable, wanted, runner.env.get(variable).cloned()).await {
                Ok(value) => {
                    mask(runner, &value);
                    // A workflow may give its previews another value in the same variable.
                    has_all &= self.secrets.is_some();
                }
                Err(_) => has_all = false,
            }
        }
        has_all
    }

    /// `ambient` is what the variable has in our own environment.
    async fn read(&self, variable: &str, wanted: &SecretRef, ambient: Option<String>) -> Result<String> {
        if let Some((secrets, repo)) = self.secrets {
            return Ok(secrets.get(repo, &wanted.name).await?.expose().to_owned());
        }
        let missing =
            || Problem::usage(format!("the stack needs the secret `{variable}`"), "Set it under the step's `env`.");
        Ok(ambient.ok_or_else(missing)?)
    }

    async fn add_secrets(&self, runner: &mut Runner) -> Result<()> {
        let stage = if self.op.has_deploy_credentials() { Only::Up } else { Only::Preview };
        for (variable, wanted) in &self.settings.secrets {
            let ambient = runner.env.remove(variable);
            if wanted.only.is_some_and(|only| only != stage) {
                continue;
            }
            let value = self.read(variable, wanted, ambient).await?;
            if (1..MIN_LENGTH).contains(&value.trim().len()) {
                let cause =
                    format!("the secret `{variable}` has under {MIN_LENGTH} characters, so it cannot be masked");
                return Err(Problem::usage(cause, "Make it longer, or move it to `env` if it is no secret.").into());
            }
            mask(runner, &value);
            let value = if wanted.file {
                runner.scratch_file(&format!("{SECRET_PREFIX}{variable}"), value.as_bytes())?.0
            } else {
                // Editors end a file with a newline that is no part of the secret.
                value.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned()
            };
            runner.env.insert(variable.clone(), value);
        }
        Ok(())
    }
}

fn mask(runner: &Runner, secret: &str) {
    runner.mask(secret.trim_start_matches('\u{feff}'));
    for credential in credentials_in(secret) {
        runner.mask(credential);
    }
}
